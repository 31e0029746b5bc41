"""Calendar periods: the buckets of a series, and the ranges that readers are asked for."""

import time
from calendar import monthrange
from collections.abc import Iterator
from datetime import date
from numbers import Integral
from typing import Literal, get_args

from ..errors import InputError, UsageError
from .moments import When, day_of, is_day, span_of
from .settings import settings
from .spans import FOREVER, HOUR, Span, to_date, to_day
from .zones import Zone, day_start

Unit = Literal["hour", "day", "week", "month", "quarter", "year"]

# A value's date, and the start and end of the time that it covers.
Bucket = tuple[date, int, int]

LONGEST_RANGE_DAYS = 73_050
_MOST_HOURS = 100_000


def period_days(day: int, unit: Unit, month_start: int | None = 1) -> range:
    """Return the days of the day, week, month, quarter or year that holds a day."""
    if unit == "day":
        return range(day, day + 1)
    value = to_date(day)
    if unit == "week":
        first = day - (value.weekday() - settings.week_start) % 7
        return range(first, first + 7)
    length = {"month": 1, "quarter": 3, "year": 12}[unit]
    start = shared_month_start(month_start) if unit == "month" else 1
    month = (value.year * 12 + value.month - 1) // length * length
    month -= day < _day_in(month, start)
    return range(_day_in(month, start), _day_in(month + length, start))


def shared_month_start(month_start: int | None) -> int:
    """Return the day on which months start. `None` says that the documents have no one such day."""
    if month_start is None:
        raise UsageError(
            "Each document has its own month_start, so a sum over many has no months. "
            "Name the days with on(first, last), or read each document."
        )
    return month_start


def _day_in(month: int, number: int) -> int:
    """Return a day of a month that is counted from the year 0; its last, if it is shorter."""
    year, month = month // 12, month % 12 + 1
    return to_day(date(year, month, min(number, monthrange(year, month)[1])))


def period_at(instant: int, unit: Unit, zone: Zone, month_start: int | None) -> Span:
    """Return the clock hour, day, week, month, quarter or year that holds an instant."""
    if unit == "hour":
        return zone.clock_hour(instant)
    return days_span(period_days(zone.day_at(instant), unit, month_start), zone)


def periods(
    span: Span, unit: Unit, zone: Zone, month_start: int | None
) -> Iterator[tuple[int, Span]]:
    """Cut a span at each period's end. Yield the period's start and its share of the span."""
    instant = span.start
    while instant < span.end:
        start, end = period_at(instant, unit, zone, month_start)
        yield start, Span(instant, min(end, span.end))
        instant = end


def label(start: int, unit: Unit, zone: Zone) -> date:
    return zone.moment(start) if unit == "hour" else to_date(zone.day_at(start))


def buckets(span: Span, unit: Unit, zone: Zone, month_start: int | None = 1) -> list[Bucket]:
    check_unit(unit, span.end - span.start)
    return [
        (label(start, unit, zone), *own) for start, own in periods(span, unit, zone, month_start)
    ]


def check_unit(unit: Unit, seconds: int) -> None:
    if unit not in get_args(Unit):
        raise InputError(f"Cannot group by {unit!r}. Use one of {', '.join(get_args(Unit))}.")
    if unit == "hour":
        check_hours(seconds // HOUR)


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
    """Return the span of `days=`, or of `first=` and `last=`, either of which may be left open.

    Both bounds are included. A date stands for its whole day, and an instant for its clock hour.
    """
    if days is not None:
        if first is not None or last is not None:
            raise UsageError("Give days=, or first= and last=, but not both.")
        return days_span(last_days(days, zone), zone)
    opening = FOREVER if first is None else _day_or_hour(first, zone)
    closing = FOREVER if last is None else _day_or_hour(last, zone)
    if first is not None and last is not None:
        # A day that the zone skipped ends where it starts, and is still a fair range.
        if closing.end <= opening.start and closing != opening:
            raise InputError(
                f"The range ends on {last}, before it starts on {first}. "
                "Give the earlier one first."
            )
        check_length(Span(opening.start, closing.end), zone)
    return Span(opening.start, closing.end)


def _day_or_hour(at: When, zone: Zone) -> Span:
    """Unlike `span_of`, this gives an empty span for a day that the zone skipped."""
    return zone.day_span(day_of(at, zone)) if is_day(at) else span_of(at, zone)


def check_length(span: Span, zone: Zone) -> None:
    """Refuse a span that touches more days than a range may have."""
    if span.start < span.end:
        day_range(zone.day_at(span.start), zone.day_at(span.end - 1))


def cuts_utc_hours(span: Span, zone: Zone) -> bool:
    """Whether a span, or the zone's clock hours during it, may begin inside an hour of UTC.

    A span with an open end may, since nearly every zone was once a few minutes off the hour.
    """
    if span.is_open or span.cuts_an_hour:
        return True
    days = range(zone.day_at(span.start), zone.day_at(span.end - 1) + 2)
    return any(day_start(zone, day) % HOUR for day in days)


def whole_number(value: int, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
    """Check a count of days, hours or entries."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"{what} must be a whole number, not {value!r}.")
    if not least <= value <= most:
        raise InputError(f"{what} must be from {least} to {most:,}, not {value}.")
    return int(value)


def span_to_erase(first: When | None, last: When | None, before: When | None, zone: Zone) -> Span:
    """Return the span that the arguments of `erase` name."""
    if before is not None and first is None and last is None:
        return Span(FOREVER.start, span_of(before, zone).start)
    if first is None or before is not None:
        raise UsageError(
            "Say what to erase: erase(at), erase(first, last) or erase(before=day). "
            "To remove everything, use clear()."
        )
    span = span_of(first, zone)
    if last is not None:
        span = Span(span.start, span_of(last, zone).end)
        if span.end <= span.start:
            raise InputError(f"{last} is before {first}. Give the earlier one first.")
        check_length(span, zone)
    return span
