"""Calendar periods, and the checked ranges of time that readers are asked for.

A *period* is one hour, day, week, month, quarter or year of a zone's calendar. A *bucket* is the
time that one value of a series covers: a period, or the part of a period that is in the range.

`month_start` is the day of the month on which a tracker's months begin, as for a billing cycle.
It is `None` when many documents are read together and each has its own.
"""

import time
from calendar import monthrange
from collections.abc import Iterator
from datetime import date
from numbers import Integral
from typing import Literal, get_args

from ..errors import InputError, UsageError
from .moments import When, day_of, is_date_only, span_of
from .settings import settings
from .spans import FOREVER, HOUR, Span, to_date, to_day
from .zones import Zone, day_start

Unit = Literal["hour", "day", "week", "month", "quarter", "year"]

# `(label, start, end)`: the date that a value is shown under, and the instants that the value
# covers. Pickled series contain buckets, so this stays a plain tuple.
Bucket = tuple[date, int, int]

MAX_RANGE_DAYS = 73_050  # 200 years.
_MAX_HOURS = 100_000
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}


def period_days(day: int, unit: Unit, month_start: int | None = 1) -> range:
    """Return all the days of the period that holds a day. The unit must not be "hour"."""
    if unit == "day":
        return range(day, day + 1)
    value = to_date(day)
    if unit == "week":
        first = day - (value.weekday() - settings.week_start) % 7
        return range(first, first + 7)

    # Months are numbered from January of the year 0, so that they can be added and rounded.
    # dateutil's `relativedelta` is nine times slower, and every `consume` comes through here.
    months = _MONTHS_PER_UNIT[unit]
    day_of_month = shared_month_start(month_start) if unit == "month" else 1
    first_month = (value.year * 12 + value.month - 1) // months * months
    if day < _day_in_month(first_month, day_of_month):  # This month's cycle has not begun yet.
        first_month -= 1
    return range(
        _day_in_month(first_month, day_of_month), _day_in_month(first_month + months, day_of_month)
    )


def shared_month_start(month_start: int | None) -> int:
    """Return `month_start`, and refuse `None`, which means that each document has its own."""
    if month_start is None:
        raise UsageError(
            "Each document has its own month_start, so a sum over many has no months. "
            "Name the days with on(first, last), or read each document."
        )
    return month_start


def _day_in_month(months_since_year_0: int, day_of_month: int) -> int:
    """Return the given day of a month, or the month's last day if the month is too short."""
    year = months_since_year_0 // 12
    month = months_since_year_0 % 12 + 1
    _, days_in_month = monthrange(year, month)
    return to_day(date(year, month, min(day_of_month, days_in_month)))


def period_at(instant: int, unit: Unit, zone: Zone, month_start: int | None) -> Span:
    """Return the span of the period that holds an instant."""
    if unit == "hour":
        return zone.clock_hour(instant)
    return days_span(period_days(zone.day_at(instant), unit, month_start), zone)


def split_into_periods(
    span: Span, unit: Unit, zone: Zone, month_start: int | None
) -> Iterator[tuple[int, Span]]:
    """Split a span into periods.

    For each period, yield the instant at which it starts, and the part of it that is in the span.
    The first period may start before the span does.
    """
    instant = span.start
    while instant < span.end:
        start, end = period_at(instant, unit, zone, month_start)
        yield start, Span(instant, min(end, span.end))
        instant = end


def period_label(start: int, unit: Unit, zone: Zone) -> date:
    """Return the date on which a period starts, or for an hour the datetime."""
    return zone.moment(start) if unit == "hour" else to_date(zone.day_at(start))


def buckets(span: Span, unit: Unit, zone: Zone, month_start: int | None = 1) -> list[Bucket]:
    """Return the buckets of a series that covers a span, with a value for each period."""
    check_unit(unit, span.end - span.start)
    return [
        (period_label(period_start, unit, zone), start, end)
        for period_start, (start, end) in split_into_periods(span, unit, zone, month_start)
    ]


def check_unit(unit: Unit, seconds: int) -> None:
    """Refuse an unknown unit, and refuse "hour" for a range of too many seconds."""
    if unit not in get_args(Unit):
        raise InputError(f"Cannot group by {unit!r}. Use one of {', '.join(get_args(Unit))}.")
    if unit == "hour":
        check_hours(seconds // HOUR)


def days_span(days: range, zone: Zone) -> Span:
    """Return the span of a range of local days."""
    return Span(day_start(zone, days.start), day_start(zone, days.stop))


def last_days(n: int, zone: Zone) -> range:
    """Return the `n` days that end with today. Zero means today too, as in Trackoid."""
    today = zone.day_at(time.time())
    count = max(whole_number(n, "The number of days"), 1)
    return day_range(today - count + 1, today)


def day_range(first: int, last: int) -> range:
    """Return the days from `first` to `last` inclusive, unless they are reversed or too many."""
    if last < first:
        raise InputError(
            f"The range ends on {to_date(last)}, before it starts on {to_date(first)}. "
            "Give the earlier day first."
        )
    if last - first >= MAX_RANGE_DAYS:
        raise InputError(
            f"A range of {last - first + 1:,} days is more than 200 years. Ask for a shorter one."
        )
    return range(first, last + 1)


def check_hours(count: int) -> int:
    """Return a number of hours, unless it is more than a series can hold."""
    if count > _MAX_HOURS:
        raise InputError(
            f"A series holds at most {_MAX_HOURS:,} hours, not {count:,}. Ask for a shorter range."
        )
    return count


def chosen_span(days: int | None, first: When | None, last: When | None, zone: Zone) -> Span:
    """Return the span that a caller names with `days=`, or with `first=` and `last=`.

    `first` and `last` are both included. A date stands for its whole day, and a time for its clock
    hour. If either is `None`, the span is open at that end.
    """
    if days is not None:
        if first is not None or last is not None:
            raise UsageError("Give days=, or first= and last=, but not both.")
        return days_span(last_days(days, zone), zone)
    first_span = FOREVER if first is None else _day_or_hour(first, zone)
    last_span = FOREVER if last is None else _day_or_hour(last, zone)
    if first is not None and last is not None:
        # A day that the zone skipped has an empty span, but is valid as both `first` and `last`.
        if last_span.end <= first_span.start and last_span != first_span:
            raise InputError(
                f"The range ends on {last}, before it starts on {first}. "
                "Give the earlier one first."
            )
        check_length(Span(first_span.start, last_span.end), zone)
    return Span(first_span.start, last_span.end)


def _day_or_hour(at: When, zone: Zone) -> Span:
    """Return what `span_of` does, but an empty span instead of an error for a skipped day."""
    return zone.day_span(day_of(at, zone)) if is_date_only(at) else span_of(at, zone)


def check_length(span: Span, zone: Zone) -> None:
    """Refuse a span that touches more days than a range may have."""
    if span.start < span.end:
        day_range(zone.day_at(span.start), zone.day_at(span.end - 1))  # Called for its checks.


def cuts_utc_hours(span: Span, zone: Zone) -> bool:
    """Return whether a span's ends, or the zone's days within it, may fall inside a UTC hour.

    If not, a reader needs only the totals of whole UTC hours, and can skip their slots. For an
    open span the answer is yes, since nearly every zone was once a few minutes off the hour.
    """
    if span.is_open or span.cuts_an_hour:
        return True
    days = range(zone.day_at(span.start), zone.day_at(span.end - 1) + 2)
    return any(day_start(zone, day) % HOUR for day in days)


def whole_number(value: int, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
    """Return an argument as an `int`, if it is a whole number from `least` to `most`.

    `what` names the argument in the error.
    """
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"{what} must be a whole number, not {value!r}.")
    if not least <= value <= most:
        raise InputError(f"{what} must be from {least} to {most:,}, not {value}.")
    return int(value)


def span_to_erase(first: When | None, last: When | None, before: When | None, zone: Zone) -> Span:
    """Return the span that `erase(at)`, `erase(first, last)` or `erase(before=...)` removes."""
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
