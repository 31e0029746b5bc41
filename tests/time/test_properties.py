"""Random sequences of writes, held against a plain list of events."""

import random
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise
from statistics import fmean
from zoneinfo import ZoneInfo

import pytest
import pytz
from hypothesis import given
from hypothesis import strategies as st

from mongoengine_tracking import buffered, use_timezone
from mongoengine_tracking._time.zones import zone_of
from tests.support.helpers import fresh, stored
from tests.support.models import Page, Room
from tests.support.oracle import AWKWARD, Events, amounts, instants, local_date, zone_names


def around(day):
    return day - timedelta(4), day + timedelta(4)


def times(day):
    return instants(day) | instants(day, days=0) | st.dates(day - timedelta(1), day + timedelta(1))


@given(st.data(), st.sampled_from(AWKWARD), zone_names)
def test_add_set_and_erase(db, data, awkward, other_zone):
    (zone, day), page, events = awkward, Page().save(), Events()
    visits = page.visits.in_zone(zone)
    near = data.draw(instants(day, days=1))
    close = st.integers(-6, 6).map(lambda n: near + timedelta(minutes=15 * n))
    steps = st.tuples(st.just("add"), amounts, close | instants(day)) | st.tuples(
        st.sampled_from(["set", "erase"]), amounts, close | times(day)
    )
    for action, amount, at in data.draw(st.lists(steps, min_size=4, max_size=14)):
        if action == "add":
            visits.add(amount, at)
            events.add(amount, at)
        elif action == "set":
            visits.set(amount, at)
            events.set(amount, at, zone)
        else:
            visits.erase(at)
            events.erase(at, zone)

    for counter in (page.visits, fresh(page).visits):
        assert counter.sum == events.sum
        for name in (zone, other_zone):
            assert counter.in_zone(name).on(*around(day)) == events.totals(*around(day), name)
            for value in counter.in_zone(name).on(*around(day)):
                assert value.hourly == events.hourly(value.date, name)
    assert all(stored(page)["visits_data"].values())


def clock_changes(zone, year):
    noons = [datetime(year, 1, 1, 12, tzinfo=zone) + timedelta(n) for n in range(0, 378, 7)]
    for before, after in pairwise(noons):
        if before.utcoffset() != after.utcoffset():
            days = [before + timedelta(n) for n in range(8)]
            yield from (b.date() for a, b in pairwise(days) if a.utcoffset() != b.utcoffset())


def changes_off_the_cuts(name, day):
    """Whether a clock hour before this day's noon begins at a minute other than :00, :15 or :30.

    `clock_changes` finds a change between two noons. This goes two hours past each of them.
    """
    noon = int(datetime(day.year, day.month, day.day, 12, tzinfo=ZoneInfo(name)).timestamp())
    zone, instant = zone_of(name), noon - 26 * 3600
    while instant < noon + 2 * 3600:
        if (instant := zone.clock_hour(instant).end) % 3600 not in (0, 900, 1800):
            return True
    return False


def years_off_the_cuts(name):
    years = set()
    for year in range(1980, 2031):
        for day in (date(year, 1, 2), *clock_changes(ZoneInfo(name), year)):
            if changes_off_the_cuts(name, day):
                years.add(year)
    return years


# The manual names these, whose clocks changed at a minute past midnight, and the years.
EXCEPTIONS = {
    "America/St_Johns": range(1987, 2012),
    "Canada/Newfoundland": range(1987, 2012),
    "America/Goose_Bay": range(1987, 2012),
    "America/Moncton": range(1993, 2007),
    "Antarctica/Casey": range(2020, 2023),
    "Asia/Gaza": range(2010, 2012),
    "Asia/Hebron": range(2011, 2012),
}


def test_clock_hours_begin_on_the_cuts_in_every_zone_since_1980():
    found, years_by_rules = {}, {}
    for name in pytz.all_timezones:
        with pytz.open_resource(name) as file:
            rules = file.read()  # Many names are aliases, with the very same file of rules.
        if rules not in years_by_rules:
            years_by_rules[rules] = years_off_the_cuts(name)
        found[name] = years_by_rules[rules]
    assert {n: y for n, y in found.items() if not y <= set(EXCEPTIONS.get(n, ()))} == {}


@pytest.mark.mongod("takes minutes over this much data")
def test_hours_days_set_and_erase_in_every_zone(db):
    """Each zone reads, and then changes, a day that was written in some other zone."""
    chance = random.Random(1)
    for name in pytz.all_timezones:
        year = chance.choice([y for y in range(1980, 2031) if y not in EXCEPTIONS.get(name, ())])
        day = chance.choice([*clock_changes(ZoneInfo(name), year)] or [date(year, 6, 1)])
        noon = datetime(day.year, day.month, day.day, 12, tzinfo=ZoneInfo(name))
        page, events = Page().save(), Events()
        writer = page.visits.in_zone(chance.choice(pytz.all_timezones))
        with buffered():
            for quarter in range(-56, 56):
                at = noon.astimezone(timezone.utc) + timedelta(minutes=15 * quarter)
                at += timedelta(seconds=chance.choice([0, 450, 899]))
                writer.add(amount := chance.randrange(1, 99), at)
                events.add(amount, at)
        visits, (replaced, _), (erased, _) = (
            page.visits.in_zone(name),
            *chance.sample(events.events, 2),
        )
        visits.set(1000, replaced)
        events.set(1000, replaced, name)
        visits.erase(erased)
        events.erase(erased, name)

        days = visits.on(day - timedelta(1), day + timedelta(1))
        assert days == events.totals(day - timedelta(1), day + timedelta(1), name), (name, day)
        assert days[1].hourly == events.hourly(day, name), (name, day)
        assert sum(days.by("hour")) == days.sum


@given(st.data(), st.sampled_from(AWKWARD))
def test_breakdowns_and_sums_over_many(db, data, awkward):
    zone, day = awkward
    pages = [Page().save() for _ in range(2)]
    by_page, by_key, total = [Events(), Events()], {"a": Events(), "b": Events()}, Events()
    hits = st.tuples(st.integers(0, 1), st.sampled_from("ab"), amounts, instants(day))
    for index, key, amount, at in data.draw(st.lists(hits, min_size=1, max_size=10)):
        pages[index].visits(browsers=key).add(amount, at)
        for events in (by_page[index], by_key[key], total):
            events.add(amount, at)
    erased = data.draw(st.dates(day - timedelta(1), day + timedelta(1)))

    with use_timezone(zone):
        for page in pages:
            page.visits.erase(erased)
        for events in (*by_page, *by_key.values(), total):
            events.erase(erased, zone)
        across = Page.visits.across(Page.objects(pk__in=[page.pk for page in pages]))
        assert across.on(*around(day)) == total.totals(*around(day), zone)
        for key, events in by_key.items():
            assert across.browsers(key).on(*around(day)) == events.totals(*around(day), zone)
        assert {k: total for k, total in across.browsers.sum.items() if total} == {
            k: events.sum for k, events in by_key.items() if events.sum
        }

        def ranked(pairs):
            totals = [(name, sum(e.totals(day, day + timedelta(1), zone))) for name, e in pairs]
            return sorted((pair for pair in totals if pair[1]), key=lambda pair: -pair[1])

        span = {"first": day, "last": day + timedelta(1)}
        assert across.top(**span) == ranked(zip(pages, by_page, strict=True))
        assert across.browsers.top(**span) == ranked(by_key.items())


@given(st.data(), st.sampled_from(AWKWARD))
def test_gauges(db, data, awkward):
    (zone, day), room, events = awkward, Room().save(), Events()
    for value, at in data.draw(
        st.lists(st.tuples(amounts, instants(day, 1)), min_size=1, max_size=12)
    ):
        room.temperature.set(value, at)
        events.add(value, at)
    erased = local_date(data.draw(instants(day)), zone)
    room.temperature.in_zone(zone).erase(erased)
    events.erase(erased, zone)

    for each in (room, fresh(room)):
        series = each.temperature.in_zone(zone).on(*around(day))
        found = {d: (r, r.min, r.max, r.mean) for d, r in series.items() if r is not None}
        assert found == {
            d: (values[-1], min(values), max(values), pytest.approx(fmean(values)))
            for d, values in events.by_day(zone).items()
        }
        assert series.max == max((value for _, value in events.events), default=None)
