"""Bounds that are instants, and the earlier range that a range is compared with."""

from datetime import timedelta
from decimal import Decimal

import pytest

from mongoengine_tracking import InputError, buffered
from tests.kinds.cases import every_kind
from tests.support.helpers import TODAY, utc
from tests.support.models import Account, Meter, Page


@every_kind
def test_a_bound_that_is_an_instant_is_its_clock_hour(db, case):
    document, (outside, inside, _) = case.model().save(), case.samples
    for value, at in (
        (outside, "03:00"),
        (outside, "13:59"),
        (inside, "16:59"),
        (outside, "17:00"),
    ):
        case.write(document.it(browsers="a"), value, f"2025-06-10 {at}Z")
    figure, across = case.ranks[None]([inside]), case.model.it.across(case.model.objects)
    hours = {"first": utc("2025-06-10 14:20"), "last": "2025-06-10 16:00"}
    for reader in (document.it, across, across.browsers("a")):
        assert reader.overall(**hours) == figure
        assert [(r["date"], r["value"]) for r in reader.records(by="hour", **hours)] == [
            (utc("2025-06-10 16:00"), case.figure([inside]))
        ]
        assert [r["value"] for r in reader.records(**hours)] == [case.figure([inside])]
    assert across.browsers.top(**hours) == [("a", figure)]
    assert across.top(**hours) == [(document, figure)]


def test_an_afternoon_is_not_billed_for_the_night(db):
    calls = Account().save().calls
    calls(endpoints="a").add(100, "2025-06-10 03:00Z")
    calls(endpoints="a").add(1, "2025-06-10 15:00Z")
    first, last = utc("2025-06-10 14:00"), utc("2025-06-10 16:00")
    assert calls.overall(first=first, last=last) == calls.overall(first=first) == 1
    assert calls.overall(last=first) == 100
    assert calls.endpoints.top(first=first, last=last) == [("a", 1)]
    assert [r["value"] for r in calls.records(first=first, last=last, by="hour")] == [1]
    assert calls.overall(first=first, last=first.date()) == 1
    with pytest.raises(InputError, match="earlier one first"):
        calls.overall(first=last, last=first)


@every_kind
def test_between_takes_the_start_of_any_slot_in_any_zone(db, case):
    document, (outside, inside, _) = case.model().save(), case.samples
    for value, at in ((outside, "13:45"), (inside, "14:00"), (inside, "15:59"), (outside, "16:00")):
        case.write(document.it, value, f"2025-06-10 {at}Z")
    for reader in (document.it, case.model.it.across(case.model.objects)):
        days = reader.in_zone("Asia/Kolkata").between("2025-06-10 14:00Z", "2025-06-10 16:00Z")
        assert days == [case.figure([inside, inside])]
        assert days.by("hour") == [case.figure(v) for v in ([inside], [], [inside])]
        assert reader.between("2025-06-10 13:30Z", "2025-06-10 14:15Z") == [
            case.figure([outside, inside])
        ]


def steadily(write, until, days=2):
    """Write once a minute, at half past, until some time."""
    end = utc(until)
    with buffered():
        for minutes in range(days * 24 * 60):
            write(end - timedelta(minutes=minutes, seconds=30))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "Asia/Kathmandu"])
@pytest.mark.parametrize("now", ["00:01", "01:00", "01:14", "01:22", "01:55", "18:31", "23:59"])
def test_steady_traffic_is_no_change_at_any_minute(db, clock, now, zone):
    clock(f"2025-06-15 {now}")
    page = Page().save()
    steadily(page.visits(browsers="a").inc, f"2025-06-15 {now}")
    visits = Page.visits.across(Page.objects).in_zone(zone)
    today = visits.today
    assert visits.trending(days=1) == [(page, today, today)]
    assert visits.browsers.trending(days=1) == [("a", today, today)]


def test_a_share_is_rounded_as_the_counters_amounts_are(db, clock):
    clock("2025-06-15 01:40")  # A third of the way through the slot from 01:30.
    account = Account().save()
    account.calls.add(10, "2025-06-14 01:50Z")
    account.brief.add(10.0, "2025-06-14 01:50Z")
    account.owed.add(Decimal("10.00"), "2025-06-14 01:50Z")
    earlier = [
        tracker.across(Account.objects).trending(days=1)[0][2]
        for tracker in (Account.calls, Account.brief, Account.owed)
    ]
    assert list(map(repr, earlier)) == ["3", repr(10.0 * (1 / 3)), "Decimal('3.33')"]


def test_a_share_is_rounded_once_for_a_group_and_not_for_each_document(db, clock):
    clock("2025-06-15 01:40")
    for _ in range(9):
        Page().save().visits(browsers="a").inc("2025-06-14 01:50Z")
    assert Page.visits.across(Page.objects).browsers.trending(days=1) == [("a", 0, 3)]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("UTC", "2025-06-15"),
        ("Asia/Kathmandu", "2025-06-15"),
        ("Australia/Lord_Howe", "2025-10-05"),
    ],
)
def test_a_kind_that_cannot_divide_a_slot_compares_whole_slots(db, clock, zone, day):
    meter, start = Meter().save(), utc(f"{day} 05:00")
    steadily(lambda at: meter.visitors.add(at, at), f"{day} 05:00")
    visitors = Meter.visitors.across(Meter.objects).in_zone(zone)
    skipped = 30 if zone == "Australia/Lord_Howe" else 0  # Its clocks went forward that night.
    for minutes in range(0, 60, 7):
        clock(now := start + timedelta(minutes=minutes + 1))
        for past in range(min(minutes + 1, 7)):
            meter.visitors.add(at := now - timedelta(minutes=past, seconds=30), at)
        ((_, figure, before),) = visitors.trending(days=1)
        assert figure == before - skipped
        assert 0 <= visitors.today - figure < 30


@pytest.mark.parametrize(
    ("arguments", "figures"),
    [
        ({"first": "2025-12-01", "last": "2025-12-31"}, (400, 1000)),
        ({"first": "2025-12-01"}, (400, 100)),
        ({"days": 15}, (400, 100)),
        ({"first": "2025-11-01", "last": "2025-11-30"}, (1100, 7)),
        ({"first": "2025-11-20 12:00", "last": "2025-11-20 14:00"}, (0, 100)),
    ],
)
def test_what_trending_compares_a_range_with(page, clock, arguments, figures):
    clock("2025-12-15 12:00")
    for day, count in [("10-01", 7), ("11-05", 1000), ("11-20", 100), ("12-05", 400)]:
        page.visits.add(count, f"2025-{day}")
    assert Page.visits.across(Page.objects).trending(**arguments) == [(page, *figures)]


def test_the_hours_since_an_instant_are_compared_with_as_many_before(page, clock):
    clock("2025-06-15 15:10")
    steadily(page.visits.inc, "2025-06-15 15:10", days=1)
    assert Page.visits.across(Page.objects).trending(first="2025-06-15 14:00") == [(page, 70, 70)]


def test_nothing_falls_in_a_range_that_has_not_begun(page):
    page.visits.add(5)
    tomorrow = TODAY + timedelta(1)
    visits = Page.visits.across(Page.objects)
    assert visits.trending(first=tomorrow, last=tomorrow) == visits.trending(first=tomorrow) == []
