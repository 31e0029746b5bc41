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
        for value in counter.in_zone(zone).on(*around(day)):
            assert value.hourly == events.hourly(value.date, zone)
    assert all(stored(page)["visits_data"].values())


def transitions(zone, years):
    """Yield each local date on which a zone's offset at noon differs from the day before's."""
    for year in years:
        noons = [datetime(year, 1, 1, 12, tzinfo=zone) + timedelta(n) for n in range(366)]
        yield from (b.date() for a, b in pairwise(noons) if a.utcoffset() != b.utcoffset())


def test_day_totals_in_every_zone(page):
    """One document written in UTC, with hits on both sides of every zone's awkward midnights."""
    chance, checks, hits = random.Random(1), {}, set()
    for name in pytz.all_timezones:
        days = [
            date(chance.randrange(2019, 2027), 1, 15),
            *transitions(ZoneInfo(name), [2019, 2025]),
        ]
        checks[name] = days
        for day in (day + timedelta(shift) for day in days for shift in (-1, 0, 1)):
            midnight = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(name))
            hits |= {midnight.astimezone(timezone.utc) + timedelta(seconds=s) for s in (-1, 0)}
    by_utc_day = {}
    with buffered():
        for hit in sorted(hits):
            by_utc_day.setdefault(hit.date(), []).append((hit, amount := chance.randrange(1, 99)))
            page.visits.add(amount, hit)

    visits = fresh(page).visits
    for name, days in checks.items():
        for day in days:
            events = Events()
            events.events = [
                e for n in range(-2, 3) for e in by_utc_day.get(day + timedelta(n), [])
            ]
            span = day - timedelta(1), day + timedelta(1)
            assert visits.in_zone(name).on(*span) == events.totals(*span, name), (name, day)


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
