"""What each release stored must read the same for good. Add fixtures; never edit one."""

from datetime import date

import pytest

from mongoengine_tracking import buffered
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from tests.support.helpers import fixture_text, insert_fixture
from tests.support.models import Blog, Book, Page, Room


@pytest.fixture(autouse=True)
def _format_1(db, clock):
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-1.json"))


def test_a_counter_its_parts_and_its_rows():
    visits = Page.objects.get().visits
    for reader in (visits, visits.browsers("firefox")):
        assert reader.on("2099-12-30").hourly[18] == 5.5
        assert reader.in_zone("Asia/Kolkata").all_values.to_dict() == {
            "2099-12-30": 3,
            "2099-12-31": 2.5,
        }


def test_buffer_bookkeeping():
    page = Page.objects.get()
    with buffered():
        page.shares(browsers="chrome").inc()
    assert page.reload().shares.today == page.shares.browsers("chrome").today == 5


def test_history():
    visits = Blog.objects.get().visits
    for reader in (visits, visits.browsers("a"), Blog.visits.across(Blog.objects)):
        days = reader.in_zone("Asia/Kolkata").all_values.to_dict()
        assert {d: n for d, n in days.items() if n} == {
            "2099-01-02": 1,
            "2099-06-01": 2,
            "2099-12-31": 4,
        }
        assert reader.sum == 7


def test_a_gauge_and_its_history():
    temperature = Room.objects.get().temperature
    day = temperature.yesterday
    assert (day, day.min, day.max, day.mean) == (20, 20, 30, 24)
    assert temperature.all_values.items()[0] == (date(2099, 1, 1), -1)


def test_children():
    book = Book.objects.get()
    first, second = book.sections
    children = book.cover, first, first.paragraphs[0].words[0], second
    assert [child.clicks.sum for child in children] == [5, 3, 7, 11]


def test_rollups_tails_and_live_counters():
    rollup, tail = Rollup("github", dimensions={"types": "type"}), Tail("commands", size=2)
    assert (rollup.total.today, rollup.types.today) == (1, {"Push": 1})
    assert (tail.last(), tail.scoped("ann").last()) == ([{"n": 1}, {"n": 2}], [{"n": 3}])
    assert LiveCounter("requests").last_minutes(2) == [0, 6]


def test_its_hours_take_new_writes():
    page, room = Page.objects.get(), Room.objects.get()
    for minute in (5, 20, 40):
        page.visits(browsers="firefox").inc(f"2099-12-30 18:{minute:02}Z")
    room.temperature.set(40, "2099-12-31 10:25Z")
    for reader in (page.visits, page.reload().visits, page.visits.browsers("firefox")):
        assert reader.on("2099-12-30").hourly[18] == 8.5
        assert reader.in_zone("Asia/Kolkata").all_values == [5, 3.5]
        assert reader.in_zone("Asia/Kathmandu").all_values == [4, 4.5]
    assert (room.reload().temperature.yesterday.mean, room.temperature.yesterday.readings) == (
        28,
        4,
    )
