"""Django template filters for the readers that take arguments.

A Django template can read `page.visits.today`, but cannot pass an argument to a method. These
filters do that: `{{ page.visits|last_days:30|sparkline }}`. To use them, add
`"mongoengine_tracking"` to `INSTALLED_APPS` and put `{% load tracking %}` in the template.

Every filter returns an empty string for an undefined variable or `None`, and raises `UsageError`
for a value that it does not apply to. A number may be given as text. No Django template can write
to a tracker.
"""

from collections.abc import Sequence
from datetime import date, tzinfo
from typing import Protocol, TypeVar, cast

from django import template

from ..errors import UsageError

register = template.Library()

_TRACKER = "a tracker"
_SERIES = "a series, such as page.visits|last_days:30"

FunctionT = TypeVar("FunctionT")


class _Function(Protocol):
    __name__: str

    def __call__(self, *args: object, **kwargs: object) -> object: ...


def _filter(function: FunctionT) -> FunctionT:
    """Register a function as the filter of the same name, and let undefined variables through."""
    call = cast(_Function, function)

    def apply(value: object, argument: object = ...) -> object:
        if isinstance(value, str) or value is None:  # Django passes these for undefined variables.
            return ""
        return call(value) if argument is ... else call(value, argument)

    register.filter(call.__name__, apply)
    return function


def _reader(value: object, name: str, expected: str) -> _Function:
    """Return the attribute of a value that has the filter's name, or say what the filter takes."""
    reader: _Function | None = getattr(value, name, None)  # Only once, since a property may query.
    if reader is None:
        raise UsageError(f"The {name} filter takes {expected}, not {value!r:.100}.")
    return reader


def _number(argument: object) -> object:
    """Convert text such as "30" to a number. Other values are left for the reader to check."""
    return int(argument) if isinstance(argument, str) and argument.isdecimal() else argument


@_filter
def last_days(tracker: object, n: int | str = 7) -> object:
    """Read the days that end with today: `{{ page.visits|last_days:30 }}`.

    Args:
        tracker: A tracker, a breakdown or an `across()`.
        n: The number of days.

    Returns:
        The result of `tracker.last_days(n)`.
    """
    return _reader(tracker, "last_days", _TRACKER)(_number(n))


@_filter
def last_hours(tracker: object, n: int | str = 24) -> object:
    """Read the clock hours that end with the current hour: `{{ page.visits|last_hours:12 }}`.

    Args:
        tracker: A tracker, a breakdown or an `across()`.
        n: The number of hours.

    Returns:
        The result of `tracker.last_hours(n)`.
    """
    return _reader(tracker, "last_hours", _TRACKER)(_number(n))


@_filter
def on(tracker: object, day: date | str | Sequence[date | str]) -> object:
    """Read one day or a range of days: `{{ page.visits|on:day }}`.

    Args:
        tracker: A tracker, a breakdown or an `across()`.
        day: One day, as a date, a datetime or text. For a range that includes both ends, give a
            pair of days, or text such as `"2026-03-01..2026-03-31"`.

    Returns:
        The result of `tracker.on(day)` or `tracker.on(first, last)`.
    """
    read = _reader(tracker, "on", _TRACKER)
    if isinstance(day, str):
        return read(*day.split("..", 1))
    return read(*day) if isinstance(day, list | tuple) else read(day)


@_filter
def in_zone(tracker: object, zone: str | tzinfo | None) -> object:
    """Choose the time zone to read in: `{{ page.visits|in_zone:"Asia/Tokyo"|last_days:7 }}`.

    Args:
        tracker: A tracker, a breakdown or an `across()`.
        zone: A zone's name or a `tzinfo`. An empty string or `None` changes nothing.

    Returns:
        The result of `tracker.in_zone(zone)`, for another filter to read.
    """
    return _reader(tracker, "in_zone", _TRACKER)(zone or None)


@_filter
def by(series: object, unit: str) -> object:
    """Regroup a series by a calendar unit: `{{ page.visits.this_year|by:"week" }}`.

    Args:
        series: A series, such as the result of `last_days`.
        unit: `"hour"`, `"day"`, `"week"`, `"month"`, `"quarter"` or `"year"`.

    Returns:
        The result of `series.by(unit)`.
    """
    return _reader(series, "by", _SERIES)(_number(unit))


@_filter
def sum(series: object) -> object:
    """Add up a series: `{{ page.visits|last_days:30|sum }}`.

    Args:
        series: A series, or anything else that has a `sum`, such as a counter.

    Returns:
        The value of `series.sum`.
    """
    return _reader(series, "sum", _SERIES)  # It is a property, so there is nothing to call.


@_filter
def sparkline(series: object, width: int | str = 120) -> object:
    """Draw a series as a small line chart: `{{ page.visits|last_days:30|sparkline }}`.

    Args:
        series: A series, such as the result of `last_days`.
        width: The width of the chart in pixels.

    Returns:
        An SVG element, which Django does not escape.
    """
    return _reader(series, "sparkline", _SERIES)(_number(width))


@_filter
def percentile(readings: object, percent: float | str) -> object:
    """Read a percentile of a histogram: `{{ page.load_time.today|percentile:99 }}`.

    Args:
        readings: A day or a series of a histogram.
        percent: A number from 0 to 100.

    Returns:
        The result of `readings.percentile(percent)`.
    """
    return _reader(readings, "percentile", "a histogram's day or series")(float(percent))


@_filter
def top(breakdown: object, n: int | str = 10) -> object:
    """Rank keys or documents: `{% for browser, visits in page.visits.browsers|top:5 %}`.

    Args:
        breakdown: A breakdown, such as `page.visits.browsers`, or an `across()`.
        n: How many entries to return, ranked over all time. To rank over recent days, give text
            with both numbers: `"5,7"` is the top 5 of the last 7 days.

    Returns:
        The result of `breakdown.top(n, days=days)`.
    """
    rank = _reader(breakdown, "top", "a breakdown, such as page.visits.browsers, or an across()")
    count, comma, days = str(n).replace(" ", "").partition(",")
    return rank(_number(count), days=_number(days) if comma else None)
