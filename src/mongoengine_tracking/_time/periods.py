"""Calendar periods: the buckets of a series, and the ranges that readers are asked for."""

import time
from collections.abc import Iterator
from datetime import date
from numbers import Integral
from typing import Literal

from ..errors import InputError, UsageError
from .moments import When, day_of
from .settings import settings
from .spans import FOREVER, Span, to_date, to_day
from .zones import Zone, day_start

Unit = Literal["hour", "day", "week", "month", "quarter", "year"]

LONGEST_RANGE_DAYS = 73_050
_MOST_HOURS = 100_000


def period_days(day: int, unit: Unit) -> range:
    """Return the days of the day, week, month, quarter or year that holds a day."""
    if unit == "day":
        return range(day, day + 1)
    value = to_date(day)
    if unit == "week":
        first = day - (value.weekday() - settings.week_start) % 7
        return range(first, first + 7)
    length = {"month": 1, "quarter": 3, "year": 12}[unit]
    month = (value.year * 12 + value.month - 1) // length * length
    return range(_first_day(month), _first_day(month + length))


def _first_day(month: int) -> int:
    """Return the first day of a month that is counted from the year 0."""
    return to_day(date(month // 12, month % 12 + 1, 1))


def periods(span: Span, unit: Unit, zone: Zone) -> Iterator[tuple[int, Span]]:
    """Cut a span at each period's end. Yield the period's start and its share of the span."""
    instant = span.start
    while instant < span.end:
        if unit == "hour":
            start, end = zone.clock_hour(instant)
        else:
            start, end = days_span(period_days(zone.day_at(instant), unit), zone)
        yield start, Span(instant, min(end, span.end))
        instant = end


def days_span(days: range, zone: Zone) -> Span:
    return Span(day_start(zone, days.start), day_start(zone, days.stop))


def last_days(n: int, zone: Zone) -> range:
    """Return the `n` days that end with today. Zero means today too, as in Trackoid."""
    today = zone.day_at(time.time())
    return day_range(today - max(whole_number(n, "The number of days"), 1) + 1, today)


def day_range(first: int, last: int) -> range:
    if last < first:
        raise InputError(
            f"The range ends on {to_date(last)}, before it starts on {to_date(first)}. "
            "Give the earlier day first."
        )
    if last - first >= LONGEST_RANGE_DAYS:
        raise InputError(
            f"A range of {last - first + 1:,} days is more than 200 years. Ask for a shorter one."
        )
    return range(first, last + 1)


def check_hours(count: int) -> int:
    if count > _MOST_HOURS:
        raise InputError(
            f"A series holds at most {_MOST_HOURS:,} hours, not {count:,}. Ask for a shorter range."
        )
    return count


def chosen_span(days: int | None, first: When | None, last: When | None, zone: Zone) -> Span:
    """Return the span of `days=`, or of `first=` and `last=`, either of which may be open."""
    if days is not None:
        if first is not None or last is not None:
            raise UsageError("Give days=, or first= and last=, but not both.")
        return days_span(last_days(days, zone), zone)
    if first is not None and last is not None:
        return days_span(day_range(day_of(first, zone), day_of(last, zone)), zone)
    return Span(
        FOREVER.start if first is None else day_start(zone, day_of(first, zone)),
        FOREVER.end if last is None else day_start(zone, day_of(last, zone) + 1),
    )


def whole_number(value: int, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
    """Check a count of days, hours or entries."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"{what} must be a whole number, not {value!r}.")
    if not least <= value <= most:
        raise InputError(f"{what} must be from {least} to {most:,}, not {value}.")
    return int(value)
