"""Interprets the times that callers pass, as in `inc(at)` and `on(day)`.

Such an argument is a `When`: a date, a datetime or text. What it means depends on the zone, and
on whether the caller needs an instant, a span or a day. Each of those has a function here.
"""

import time
from datetime import date, datetime, timezone

from ..errors import InputError, UsageError
from .parsing import parse
from .settings import application_zone, machine_zone, settings
from .slots import instant_for_day, slot_span
from .spans import Span, to_day
from .zones import Zone, to_instant, zone_of

When = date | datetime | str

# These years leave room for a range of 200 years on either side, within what `datetime` can hold.
_ALLOWED_YEARS = range(1000, 9001)


def instant_of(at: When, zone: Zone) -> float:
    """Return the instant at which to store a value that is written with `at`.

    A date stands for the instant that `instant_for_day` chooses. For today's date, the result is
    never later than now.
    """
    value = _normalise(at)
    if not isinstance(value, datetime):
        day = _span_of_date(value, zone)
        now = time.time()
        instant = instant_for_day(to_day(value), zone)
        return min(instant, now) if day.start <= now else instant
    if value.tzinfo is not None:
        return to_instant(value)

    instants = zone.instants_at(value)
    # If the clocks repeated the time, a datetime's `fold` says which is meant, but text cannot.
    is_ambiguous = len(instants) > 1 and isinstance(at, str)
    if not instants or is_ambiguous:
        raise InputError(
            f"Clocks in {zone.info} {'repeated' if instants else 'skipped'} {value}. "
            "Give the time with its offset from UTC."
        )
    return instants[-1] if value.fold else instants[0]


def span_of(at: When, zone: Zone) -> Span:
    """Return the clock hour that holds a time, or the whole local day of a date."""
    value = _normalise(at)
    if isinstance(value, datetime):
        return zone.clock_hour(instant_of(at, zone))
    return _span_of_date(value, zone)


def is_date_only(at: When | None) -> bool:
    """Return whether an argument is a date without a time of day."""
    return at is not None and not isinstance(_normalise(at), datetime)


def bound_of(at: When, zone: Zone) -> int:
    """Return the instant that a caller gives as the start or the end of a range.

    A date means its first instant. A time must be on a boundary between slots, because the counts
    inside a slot cannot be divided.
    """
    span = span_of(at, zone)
    if is_date_only(at):
        return span.start
    instant = instant_of(at, zone)
    slot = slot_span(instant, zone)
    if instant not in (span.start, slot.start):
        before = zone.moment(slot.start).isoformat(" ", "minutes")
        after = zone.moment(slot.end).isoformat(" ", "minutes")
        raise InputError(
            f"Counts are divided at :00, :15 and :30 of each UTC hour, and {at} is between two "
            f"of those. Give {before} or {after}."
        )
    return int(instant)


def day_of(at: When, zone: Zone) -> int:
    """Return the local day that a date or a time falls on."""
    value = _normalise(at)
    if isinstance(value, datetime) and value.tzinfo is not None:
        return zone.day_at(to_instant(value))
    return to_day(value)


def zone_carried_by(at: When) -> Zone | None:
    """Return the zone that an aware time carries, or `None` if it has no zone or is in UTC.

    Applications keep times in UTC wherever their users are, so UTC does not say whose day is meant.
    """
    value = _normalise(at)
    if isinstance(value, datetime) and value.tzinfo is not None:
        zone = zone_of(value.tzinfo)
        return None if zone.is_utc else zone
    return None


def _span_of_date(value: date, zone: Zone) -> Span:
    """Return the span of a local date, and refuse a date that the zone skipped."""
    span = zone.day_span(to_day(value))
    if span.start == span.end:
        raise InputError(f"{zone.info} skipped {value} altogether. Give another day.")
    return span


def _normalise(at: When) -> date | datetime:
    """Check an argument, and return it as a date or a datetime.

    A naive datetime in the result means wall-clock time in the caller's zone.
    """
    if isinstance(at, str):
        value = parse(at)
    elif isinstance(at, datetime):
        value = _interpret_naive(at) if at.utcoffset() is None else at
    elif isinstance(at, date):
        value = at
    elif isinstance(at, int | float):
        raise UsageError(
            f"The number {at!r} is not a time. To count that much, use add({at!r}); "
            "for a Unix time, pass datetime.fromtimestamp(seconds, timezone.utc)."
        )
    else:
        raise UsageError(f"A time is a date, a datetime or text, not {type(at).__name__}.")

    if value.year not in _ALLOWED_YEARS:
        raise InputError(
            f"The year of {value} is outside {_ALLOWED_YEARS[0]} to {_ALLOWED_YEARS[-1]}."
        )
    # No zone has used local mean time (LMT) since 1972.
    if isinstance(at, datetime) and at.year > 1972 and at.tzname() == "LMT":
        raise InputError(
            f"{at} has a pytz zone as a plain tzinfo, which gives it a 19th-century offset. "
            "Use zone.localize(...) or zoneinfo."
        )
    return value


def _interpret_naive(at: datetime) -> datetime:
    """Apply the `naive` setting.

    If it is not set, a naive datetime is accepted only where local time and UTC are the same.
    """
    if settings.naive == "local":
        return at
    if settings.naive == "utc" or (machine_zone().is_utc and application_zone().is_utc):
        return at.replace(tzinfo=timezone.utc)
    raise InputError(
        f"{at} has no time zone, and could be UTC or local time here. "
        "Give it a tzinfo, or call configure(naive='utc') or configure(naive='local')."
    )
