"""Readings instead of counts."""

import pickle

import pytest

from mongoengine_tracking import CorruptDataError, Reading, UsageError, buffered
from tests.support.helpers import NOW, TODAY, ago, fresh, insert, key, stored
from tests.support.models import Room


def both(room):
    return room.temperature, fresh(room).temperature


def test_a_day_is_its_last_reading(room, commands):
    with commands() as sent:
        for hour, value in ((9, 20), (10, 30), (11, 22)):
            room.temperature.set(value, NOW.replace(hour=hour))
    assert sent == ["update"] * 3
    for temperature in both(room):
        day = pickle.loads(pickle.dumps(temperature.today))
        assert isinstance(day, Reading)
        assert (day, day.min, day.max, day.mean, day + day) == (22, 20, 30, 24, 44)
        assert day.hourly[8:13] == [None, 20, 30, 22, None]
        assert (temperature.first_value, temperature.last_value) == (20, 22)


def test_every_reading_counts_in_any_order(room):
    for minute, value in ((50, -1.5), (10, -9), (30, -1.5), (20, -4)):
        room.temperature.set(value, ago(1).replace(minute=minute))
    room.temperature.set(-8, ago(3))
    for temperature in both(room):
        days = temperature.last_days(5)
        assert days == [None, -8, None, -1.5, None]
        assert (days.min, days.max, days.mean) == (-9, -1.5, -24 / 5)
        assert (days.by("month"), days.by("month")[0].min) == ([-1.5], -9)
        assert days[::-1].to_dict()["2025-06-13"] is None
        assert days.sparkline().count("M") == 2


def test_of_two_readings_at_one_instant_the_later_written_is_last(room):
    room.temperature.set(9)
    room.temperature.set(5)
    assert [t.today for t in both(room)] == [5, 5]
    with buffered():
        room.temperature.set(7)
        room.temperature.set(1)
    assert [(t.today, t.today.mean) for t in both(room)] == [(1, 5.5)] * 2


def test_without_readings(room):
    days = room.temperature.last_days(2)
    assert (room.temperature.today, days, room.temperature.last_date) == (None, [None, None], None)
    assert days.min is days.max is days.mean is None
    assert days.by("hour") == [None] * 48


def test_a_gauge_has_no_sums(room):
    assert not any(hasattr(room.temperature, name) for name in ("inc", "add", "sum"))
    days = room.temperature.last_days()
    for misuse in (lambda: days.sum, lambda: days.plus(days)):
        with pytest.raises(UsageError, match="gauge"):
            misuse()


def test_erase_and_clear(room):
    kolkata = room.temperature.in_zone("Asia/Kolkata")
    kolkata.set(1, "2025-06-01 23:50")
    kolkata.set(2, "2025-06-02 00:10")
    kolkata.erase("2025-06-02")
    assert [t.all_values.max for t in both(room)] == [1, 1]
    room.temperature.clear()
    assert stored(room) == {"_id": room.pk}


def test_what_a_counters_set_left_is_one_reading_an_hour(db):
    room = insert(Room, temperature_data={key(TODAY): {"9": 20, "10": 30}})
    room.temperature.set(22)
    assert [(t.today, t.today.max, t.today.mean) for t in both(room)] == [(22, 30, 24)] * 2
    room.temperature.erase(NOW.replace(hour=10))
    assert [t.today.max for t in both(room)] == [22, 22]


def test_readings_without_loading(db):
    temperature = Room.temperature.upsert(name="lab")
    temperature.set(20)
    Room.temperature.of(Room.objects.get().pk).set(24)
    assert temperature.today.mean == 22


def test_a_corrupt_reading_is_refused(db):
    with pytest.raises(CorruptDataError):
        _ = insert(Room, temperature_readings={key(TODAY): {"0": 5}}).temperature.today


def test_readings_are_counted_and_ranked_across_documents(db):
    cold, warm = insert(Room, temperature_data={key(TODAY): {"9": -4, "10": 0}}), Room().save()
    for value in (30, 10, 20):
        warm.temperature.set(value)
    Room().save()
    across = Room.temperature.across(Room.objects)
    assert (across.today.readings, across.last_days(7).readings, across.today.mean) == (5, 5, 11.2)
    assert (across.last_days(2)[:1].readings, warm.temperature.today.readings) == (0, 3)
    assert across.top(days=7) == [(warm, 20), (cold, -2)]
    assert Room.temperature.top(by="last") == [(warm, 20), (cold, 0)]
    with pytest.raises(UsageError, match="gauge has no 'sum'"):
        _ = across.sum


def test_a_reading_for_todays_date_is_never_later_than_now(room, clock):
    temperature = room.temperature.in_zone("Asia/Tokyo")
    clock("2025-06-14 15:05")  # 00:05 on 15 June in Tokyo.
    temperature.set(3, at=TODAY)
    clock("2025-06-15 08:00")
    temperature.set(9)
    assert temperature.today == 9
