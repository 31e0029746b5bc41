"""Writing to a counter and reading it back, on the instance and on a fresh one."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import bson
import freezegun
import pytest

from mongoengine_tracking import (
    CorruptDataError,
    InputError,
    NotSavedError,
    RefusedError,
    TrackingError,
    UsageError,
    configure,
)
from tests.support.helpers import (
    NOW,
    TODAY,
    ago,
    collection,
    fresh,
    insert,
    key,
    store,
    stored,
    utc,
)
from tests.support.models import Page
from tests.support.servers import PADS_ARRAYS


def both(page):
    return page.visits, fresh(page).visits


def test_nothing_written(page):
    for visits in both(page):
        assert visits.today == visits.sum == 0
        assert visits.last_days() == [0] * 7
        assert visits.all_values == []
        assert visits.first_date is visits.last_date is None
        assert visits.first_value is visits.last_value is None
    assert "visits" not in str(collection(Page).index_information())


def test_counts_go_to_their_days(page):
    for at in (None, None, ago(1), ago(1)):
        page.visits.inc(at)
    for visits in both(page):
        assert visits.last_days(2) == [2, 2]
        assert visits.yesterday == 2
        assert visits.last_days(0) == [2]
    assert stored(page)["visits_data"] == {key(TODAY): {"12": 2}, key(ago(1)): {"12": 2}}
    assert "visits_parts" not in stored(page)


def test_set_then_add(page):
    page.visits.set(5)
    page.visits.add(5)
    page.visits.set(5, "2010-05-01")
    page.visits.add(5, "2010-05-01")
    for visits in both(page):
        assert visits.today == 10
        assert visits.on("2010-04-30", "2010-05-02") == [0, 10, 0]


def test_all_values_fills_the_gaps(page):
    page.visits.set(5, "2010-07-01")
    page.visits.set(10, "2010-07-30")
    for visits in both(page):
        assert visits.all_values == [5, *[0] * 28, 10]
        assert (visits.first_value, visits.last_value, visits.sum) == (5, 10, 15)


def test_dec_subtracts(page):
    page.visits.add(5)
    page.visits.dec()
    assert page.reload().visits.today == 4


def test_three_is_not_more_than_three(page):
    page.visits.add(3)
    assert (page.visits.today > 3) is False


def test_hours_sort_as_numbers(page):
    page.visits.add(2, utc("2025-06-01 10:00"))
    page.visits.inc(utc("2025-06-01 09:20"))
    for visits in both(page):
        assert (visits.first_date, visits.first_value) == (utc("2025-06-01 09:00"), 1)
        assert (visits.last_date, visits.last_value) == (utc("2025-06-01 10:00"), 2)


def test_days_before_1970(page):
    page.visits.inc(utc("1969-12-31 23:30"))
    page.visits.set(4, "1969-12-22")
    assert stored(page)["visits_data"] == {"-1": {"23": 1}, "-10": {"10": 4}}
    assert fresh(page).visits.all_values == [4, *[0] * 8, 1]


def test_calendar_readers(page, clock):
    clock("2025-03-05 12:00")  # A Wednesday.
    for day in ("2024-12-31", "2025-02-01", "2025-02-24", "2025-03-02", "2025-03-05"):
        page.visits.inc(day)
    assert page.visits.this_week == [0, 0, 1]
    assert page.visits.last_week == [1, 0, 0, 0, 0, 0, 1]
    assert page.visits.this_month == [0, 1, 0, 0, 1]
    assert (len(page.visits.last_month), page.visits.last_month.sum) == (28, 2)
    assert (len(page.visits.this_year), page.visits.this_year.sum) == (64, 4)
    assert (len(page.visits.last_year), page.visits.last_year.sum) == (366, 1)
    assert page.visits.last_hours(13) == [*[0] * 10, 1, 0, 0]
    assert page.visits.last_hours().dates[-1] == utc("2025-03-05 12:00")
    configure(week_start="Sunday")
    assert page.visits.this_week == [1, 0, 0, 1]


def test_set_replaces_an_hour_or_a_whole_day(page):
    for hour in (9, 15):
        page.visits.add(hour, NOW.replace(hour=hour))
    page.visits.set(1, NOW.replace(hour=9, minute=59))
    assert [visits.today for visits in both(page)] == [16, 16]
    page.visits.set(2, TODAY)
    assert stored(page)["visits_data"] == {key(TODAY): {"10": 2}}
    assert page.visits.today == 2


@pytest.mark.parametrize(
    ("arguments", "options", "left"),
    [
        ([date(2025, 6, 14)], {}, [2, 0, 2]),
        ([utc("2025-06-14 09:30")], {}, [2, 1, 2]),
        (["2025-06-13", "2025-06-14"], {}, [0, 0, 2]),
        (["2025-06-13 15:00", "2025-06-15 09:00"], {}, [1, 0, 1]),
        ([], {"before": "2025-06-15"}, [0, 0, 2]),
        ([], {"before": "2025-06-14 15:30"}, [0, 1, 2]),
    ],
)
def test_erase_leaves_no_empty_day(page, arguments, options, left):
    for days in range(3):
        for hour in (9, 15):
            page.visits.inc(ago(days).replace(hour=hour))
    page.visits.erase(*arguments, **options)
    assert [visits.last_days(3) for visits in both(page)] == [left, left]
    assert len(stored(page)["visits_data"]) == sum(map(bool, left))


def test_reset_none_and_clear(page):
    page.visits.inc()
    page.visits.inc(utc("2025-06-01 18:45"))
    page.shares.inc()
    page.visits.reset(None)
    assert page.visits.sum == 1
    page.visits.clear()
    assert [visits.sum for visits in both(page)] == [0, 0]
    assert (list(stored(page)), page.shares.sum) == (["_id", "shares_data"], 1)
    assert "visits_parts" not in stored(page)


def test_padded_hours_count_and_are_replaced(db):
    page = insert(Page, visits_data={key(TODAY): {"07": 2, "7": 3, "08": 1}})
    assert page.visits.today.hourly[7:9] == [5, 1]
    page.visits.set(1, NOW.replace(hour=7))
    page.visits.erase(NOW.replace(hour=8))
    assert stored(page)["visits_data"] == {key(TODAY): {"7": 1}}


def test_refresh_returns_the_day_as_stored(page, commands):
    fresh(page).visits.add(10, ago(hours=3))
    with commands() as sent:
        day = page.visits.inc(refresh=True)
        assert (day, day.hourly[9], page.visits.today) == (11, 10, 11)
    assert sent == ["findAndModify"]
    assert page.visits.dec(refresh=True) == 10
    assert page.visits.add(2, ago(3), refresh=True).date == ago(3).date()


def test_a_write_is_one_command_and_a_read_is_none(book, commands):
    visits = fresh(book).visits
    for write in (visits.inc, visits.dec, lambda: visits.set(3), lambda: visits.erase(ago(1))):
        with commands() as sent:
            write()
        assert len(sent) == 1
    with commands() as sent:
        assert visits.today == visits.sum == visits.last_days(400).sum == visits.last_value == 3
    assert sent == []


def test_a_tracker_added_to_stored_documents(db, commands):
    page = insert(Page, title="old")
    with commands() as sent:
        assert page.visits.today == 0
    assert sent == []
    page.visits.inc()
    assert [visits.today for visits in both(page)] == [1, 1]


def test_freezegun_moves_the_clock(page):
    with freezegun.freeze_time("2030-01-02 03:00", ignore=["pymongo"]):
        page.visits.inc()
        page.visits.inc(datetime(2030, 1, 1, tzinfo=ZoneInfo("UTC")))
        assert page.visits.last_days(2) == [1, 1]
    assert page.visits.on("2030-01-02").hourly[3] == 1


def test_other_kinds_of_number_are_stored_plain(page):
    page.visits.add(Fraction(1, 2))
    page.shares.add(page.visits.today)
    assert stored(page)["shares_data"] == {key(TODAY): {"12": 0.5}}


BAD_CALLS = {
    "NaN": (lambda v: v.add(float("nan")), InputError, "nan"),
    "infinity": (lambda v: v.set(float("inf")), InputError, "inf"),
    "past int64": (lambda v: v.add(2**63), InputError, r"2\*\*63"),
    "enormous": (lambda v: v.reset(10**5000), InputError, r"2\*\*63"),
    "bool": (lambda v: v.add(True), UsageError, "bool"),
    "text": (lambda v: v.add("5"), UsageError, "str"),
    "decimal": (lambda v: v.add(Decimal(1)), UsageError, "Decimal"),
    "None": (lambda v: v.set(None), UsageError, "NoneType"),
    "number as time": (lambda v: v.inc(5), UsageError, r"add\(5\)"),
    "unclear date": (lambda v: v.inc("03/04/2026"), InputError, "either way round"),
    "unknown zone": (lambda v: v.in_zone("Mars").inc(), InputError, "Unknown time zone"),
    "long range": (lambda v: v.on("1800-01-01", "2025-01-01"), InputError, "200 years"),
    "many days": (lambda v: v.last_days(10**9), InputError, "200 years"),
    "many hours": (lambda v: v.last_hours(10**9), InputError, "hours"),
    "negative days": (lambda v: v.last_days(-1), InputError, "from 0"),
    "text days": (lambda v: v.last_days("7"), UsageError, "whole number"),
    "backwards": (lambda v: v.on(TODAY, ago(1)), InputError, "before it starts"),
    "erase backwards": (lambda v: v.erase(TODAY, ago(1).date()), InputError, "earlier one first"),
    "erase long": (lambda v: v.erase("1800-01-01", TODAY), InputError, "200 years"),
    "erase nothing": (lambda v: v.erase(), UsageError, "clear"),
    "erase both": (lambda v: v.erase(TODAY, before=TODAY), UsageError, "Say what"),
}


@pytest.mark.parametrize(("call", "error", "cause"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_input_is_refused_before_anything_is_sent(page, commands, call, error, cause):
    page.visits.inc()
    with commands() as sent, pytest.raises(error, match=cause) as raised:
        call(page.visits)
    assert isinstance(raised.value, TrackingError)
    assert (sent, page.visits.sum) == ([], 1)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param([], marks=PADS_ARRAYS),
        pytest.param({key(TODAY): []}, marks=PADS_ARRAYS),
        "text",
        {key(TODAY): None},
        {key(TODAY): 5},
        {key(TODAY): {"12": "5"}},
        {key(TODAY): {"12": None}},
    ],
    ids=str,
)
def test_a_corrupt_hash_is_neither_read_nor_written(page, data):
    store(page, visits_data=data)
    for read in (lambda visits: visits.today, lambda visits: visits.sum):
        for visits in (fresh(page).visits, Page.visits.of(page.pk)):
            with pytest.raises(CorruptDataError, match="clear"):
                read(visits)
    with pytest.raises(CorruptDataError):
        page.visits.inc()
    assert (stored(page)["visits_data"], page.visits.today) == (data, 0)

    page.reload().visits.clear()
    page.visits.inc()
    assert [visits.today for visits in both(page)] == [1, 1]


@pytest.mark.parametrize(
    "data", [{key(TODAY): {"12": float("nan")}}, {key(TODAY): {"24": 1}}, {"x": {"1": 1}}], ids=str
)
def test_a_corrupt_key_or_value_is_not_read(db, data):
    with pytest.raises(CorruptDataError):
        _ = insert(Page, visits_data=data).visits.all_values


def test_a_corrupt_cache_does_not_fail_writes_that_the_server_takes(db):
    page = insert(Page, visits_data=[])
    store(page, visits_data={})
    for _ in range(101):
        page.visits.inc()
    with pytest.raises(CorruptDataError):
        _ = page.visits.today
    assert page.reload().visits.today == 101


def test_floats_round_alike_in_the_cache_and_on_the_server(page):
    for amount in (0.1, 1, 1, 0.7, 1e-9, 3):
        page.visits.add(amount)
    assert page.visits.today == fresh(page).visits.today


@pytest.mark.mongod("does not refuse an integer overflow")
def test_an_overflow_is_refused(page):
    page.visits.add(2**63 - 1)
    with pytest.raises(RefusedError, match="refused"):
        page.visits.inc()
    assert [visits.today for visits in both(page)] == [2**63 - 1] * 2


@pytest.mark.mongod("reports a full document as an internal error")
def test_a_full_document_is_refused(page):
    store(page, title="x" * (2**24 - len(bson.encode({**stored(page), "title": ""})) - 5))
    for write in (page.visits.inc, lambda: page.visits.set(1)):
        with pytest.raises(RefusedError, match=r"16 MB.*keep_days"):
            write()
    assert page.visits.today == Page.visits.of(page.pk).today == 0


def test_an_unsaved_document_reads_zero_and_refuses_writes(db):
    page = Page()
    assert (page.visits.today, page.visits.browsers.today, page.browsers.keys()) == (0, {}, [])
    visits = page.visits
    with pytest.raises(NotSavedError, match=r"save\(\)"):
        visits.inc()
    page.save()
    visits.inc()
    assert page.visits.today == 1


def test_a_deleted_document_is_not_brought_back(page):
    fresh(page).delete()
    visits = page.visits
    for write in (visits.inc, visits("Firefox").inc, visits.clear, lambda: visits.set(1)):
        with pytest.raises(Page.DoesNotExist) as raised:
            write()
        assert isinstance(raised.value, TrackingError)
    assert (Page.objects.count(), page.visits.today) == (0, 0)
    assert collection(Page, "_aggregates").count_documents({}) == 0


def test_an_aware_time_picks_the_day_in_its_own_zone(page):
    page.visits.inc(utc("2025-06-01 20:00"))
    tokyo = datetime(2025, 6, 2, 23, tzinfo=timezone(timedelta(hours=9)))
    assert (page.visits.on(tokyo), page.visits.on(tokyo).date) == (1, date(2025, 6, 2))
    assert page.visits.in_zone("UTC").on(tokyo) == 0
    configure(timezone="Asia/Tokyo")
    assert page.visits.on(utc("2025-06-01 20:00")).date == date(2025, 6, 2)


@pytest.mark.parametrize("amounts", [(1, 1.0), (1.0, 1), (0, 0.0)], ids=str)
def test_an_instance_has_the_type_of_number_that_the_server_has(page, amounts):
    for amount in amounts:
        page.visits.add(amount)
    for visits in both(page):
        assert repr(visits.today) == repr(visits.sum) == repr(float(sum(amounts)))
