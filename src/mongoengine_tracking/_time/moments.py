"""What an `at` or `day` argument means in a zone."""

import time
from datetime import date, datetime, timezone

from ..errors import InputError, UsageError
from .parsing import parse
from .settings import application_zone, machine_zone, settings
from .slots import instant_for_day, slot_span
from .spans import Span, to_day
from .zones import Zone, to_instant, zone_of

When = date | datetime | str

# Leaves room for 200 years on either side within what `datetime` can hold.
_YEARS = range(1000, 9001)


def instant_of(at: When, zone: Zone) -> float:
    """Return the instant that a value written `at` goes to.

    A date has an instant of its own, but today's date is never later than now.
    """
    value = _read(at)
    if not isinstance(value, datetime):
        day, now = _existing_day(value, zone), time.time()
        instant = instant_for_day(to_day(value), zone)
        return min(instant, now) if day.start <= now else instant
    if value.tzinfo is not None:
        return to_instant(value)
    instants = zone.instants_at(value)
    if not instants or (len(instants) > 1 and isinstance(at, str)):
        raise InputError(
            f"Clocks in {zone.info} {'repeated' if instants else 'skipped'} {value}. "
            "Give the time with its offset from UTC."
        )
    return instants[-1] if value.fold else instants[0]


def span_of(at: When, zone: Zone) -> Span:
    """Return the clock hour of an instant, or the whole local day of a date."""
    value = _read(at)
    if isinstance(value, datetime):
        return zone.clock_hour(instant_of(at, zone))
    return _existing_day(value, zone)


def is_day(at: When | None) -> bool:
    return at is not None and not isinstance(_read(at), datetime)


def bound_of(at: When, zone: Zone) -> int:
    """Return the instant at which a period begins or ends. A date means its first instant."""
    span = span_of(at, zone)
    if is_day(at):
        return span.start
    instant = instant_of(at, zone)
    slot = slot_span(instant, zone)
    if instant not in (span.start, slot.start):
        before, after = (zone.moment(end).isoformat(" ", "minutes") for end in slot)
        raise InputError(
            f"Counts are divided at :00, :15 and :30 of each UTC hour, and {at} is between two "
            f"of those. Give {before} or {after}."
        )
    return int(instant)


def day_of(at: When, zone: Zone) -> int:
    value = _read(at)
    if isinstance(value, datetime) and value.tzinfo is not None:
        return zone.day_at(to_instant(value))
    return to_day(value)


def own_zone(at: When) -> Zone | None:
    """Return the zone of an aware time, unless it is UTC, which says nothing of whose day it is."""
    value = _read(at)
    if isinstance(value, datetime) and value.tzinfo is not None:
        zone = zone_of(value.tzinfo)
        return None if zone.is_utc else zone
    return None


def _existing_day(value: date, zone: Zone) -> Span:
    span = zone.day_span(to_day(value))
    if span.start == span.end:
        raise InputError(f"{zone.info} skipped {value} altogether. Give another day.")
    return span


def _read(at: When) -> date | datetime:
    """Return a date, an aware datetime, or a naive one that stands for wall-clock time."""
    if isinstance(at, str):
        value = parse(at)
    elif isinstance(at, datetime):
        value = _settle_naive(at) if at.utcoffset() is None else at
    elif isinstance(at, date):
        value = at
    elif isinstance(at, int | float):
        raise UsageError(
            f"The number {at!r} is not a time. To count that much, use add({at!r}); "
            "for a Unix time, pass datetime.fromtimestamp(seconds, timezone.utc)."
        )
    else:
        raise UsageError(f"A time is a date, a datetime or text, not {type(at).__name__}.")

    if value.year not in _YEARS:
        raise InputError(f"The year of {value} is outside {_YEARS[0]} to {_YEARS[-1]}.")
    if isinstance(at, datetime) and at.year > 1972 and at.tzname() == "LMT":
        raise InputError(
            f"{at} has a pytz zone as a plain tzinfo, which gives it a 19th-century offset. "
            "Use zone.localize(...) or zoneinfo."
        )
    return value


def _settle_naive(at: datetime) -> datetime:
    if settings.naive == "local":
        return at
    if settings.naive == "utc" or (machine_zone().is_utc and application_zone().is_utc):
        return at.replace(tzinfo=timezone.utc)
    raise InputError(
        f"{at} has no time zone, and could be UTC or local time here. "
        "Give it a tzinfo, or call configure(naive='utc') or configure(naive='local')."
    )
