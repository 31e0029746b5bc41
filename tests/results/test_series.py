"""`Day` and `Series` as numbers and lists."""

import copy
import json
import pickle
from datetime import date
from xml.etree import ElementTree

import bson
import pytest

from mongoengine_tracking import Day, InputError, Series, UsageError
from tests.support.helpers import NOW, TODAY, ago, key
from tests.support.models import Page


def counter(*totals):
    """A counter whose days end today, with each total at noon. It needs no server."""
    days = {key(ago(n)): {"12": total} for n, total in enumerate(reversed(totals)) if total}
    return Page._from_son({"_id": bson.ObjectId(), "visits_data": days}).visits


def series(*totals):
    return counter(*totals).last_days(len(totals))


@pytest.mark.parametrize("number", [1234, 1234.5])
def test_a_day_is_a_real_number(number):
    day = counter(number).today
    assert isinstance(day, Day)
    assert isinstance(day, type(number))
    assert (repr(day), f"{day:,}", hash(day)) == (repr(number), f"{number:,}", hash(number))
    assert json.dumps(day) == json.dumps(number)
    assert bson.encode({"n": day}) == bson.encode({"n": number})
    assert (day + 1, 1 + day, day + 0.5) == (number + 1, number + 1, number + 0.5)
    for clone in (pickle.loads(pickle.dumps(day)), copy.deepcopy(day)):
        assert (clone, clone.date, clone.hourly[12]) == (number, TODAY, number)


def test_adding_days_adds_their_hours():
    visits = counter(1.5, 2)
    total = visits.today + visits.yesterday + visits.in_zone("Asia/Tokyo").today
    assert (total, total.hourly[12], total.hourly[21], total.date) == (5.5, 3.5, 2, TODAY)
    assert visits.today.hourly[12] == 2


def test_a_day_does_not_change_with_later_writes(page):
    page.visits.inc()
    day = page.visits.today
    page.visits.inc()
    assert (day, sum(day.hourly)) == (1, 1)


def test_a_series_is_a_real_list():
    values = series(1, 0, 5)
    assert isinstance(values, list)
    assert json.dumps(values) == "[1, 0, 5]"
    assert (values.sum, values.min, values.max, values.mean) == (6, 0, 5, 2)
    assert values.to_dict() == {"2025-06-13": 1, "2025-06-14": 0, "2025-06-15": 5}
    assert pickle.loads(pickle.dumps(values)).items() == values.items()
    empty = values[:0]
    assert (empty.sum, empty.min, empty.max, empty.mean, empty.by("week")) == (
        0,
        None,
        None,
        None,
        [],
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s[::-1],
        lambda s: s[1:],
        lambda s: s.copy(),
        lambda s: s.reverse() or s,
        lambda s: s.sort() or s,
        lambda s: s.sort(key=lambda n: n % 3, reverse=True) or s,
        lambda s: s.pop(0) and s,
        lambda s: s.remove(13) or s,
    ],
)
def test_values_keep_their_dates(change):
    changed = change(series(14, 13, 15).plus(series(-1, 1, 0)))
    assert isinstance(changed, Series)
    assert changed == change([13, 14, 15])
    assert [day.day for day in changed.dates] == changed


def test_added_values_have_no_dates():
    values = series(1)
    values.append(2)
    with pytest.raises(UsageError, match="no dates"):
        values.items()


def test_plus_adds_day_by_day():
    total = series(1, 0, 2).plus(series(0, 4, 1))
    assert (total, total[2].hourly[12], total.by("hour").max) == ([1, 4, 3], 3, 4)
    with pytest.raises(InputError, match="different dates"):
        total.plus(series(1, 2))
    with pytest.raises(UsageError, match="another Series"):
        total.plus([1, 2, 3])


def test_days_of_different_zones_add_up_but_do_not_split():
    far = counter(1, 2, 3).in_zone("Pacific/Kiritimati").on(ago(1).date(), TODAY)
    total = series(10, 20).plus(far)
    assert (total, total.by("week")) == ([11, 22], [33])
    with pytest.raises(InputError, match="different zones"):
        total.by("hour")


def test_a_week_runs_across_new_year(page):
    for day in ("2024-12-30", "2025-01-02"):
        page.visits.inc(day)
    weeks = page.visits.all_values.by("week")
    assert weeks.items() == [(date(2024, 12, 30), 2)]
    assert weeks.by("month").items() == [(date(2024, 12, 1), 1), (date(2025, 1, 1), 1)]
    assert weeks.by("year").dates == [date(2024, 1, 1), date(2025, 1, 1)]
    assert weeks.by("quarter").items() == [(date(2024, 10, 1), 1), (date(2025, 1, 1), 1)]
    assert weeks.by("day") == page.visits.all_values


def test_hours_regroup_into_days():
    hours = counter(1, 2).last_hours(25)
    assert (hours[0].date, hours[-1].date) == (ago(1), NOW)
    assert hours[::-1].by("day").items() == [(ago(1).date(), 1), (TODAY, 2)]
    with pytest.raises(InputError, match="hour, day, week"):
        hours.by("fortnight")


@pytest.mark.parametrize(
    ("totals", "path"),
    [((0, 5, 10), "M2.0 22.0h0L60.0 12.0L118.0 2.0"), ((3, 3), "M2.0 22.0h0L118.0 22.0")],
)
def test_a_sparkline_is_svg(totals, path):
    svg = series(*totals).sparkline()
    assert ElementTree.fromstring(svg)[0].get("d") == path
    with pytest.raises(UsageError):
        series(1).sparkline(width='"><script>')
