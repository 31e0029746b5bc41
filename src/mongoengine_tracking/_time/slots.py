"""Which slot an instant is stored in.

Counts are stored by UTC time, yet must add up to exact hours and days in any zone. Every zone's
clock hours begin at :00, :15 or :30 of a UTC hour. So each UTC hour is stored as three *slots*:
:00 to :15, :15 to :30, and :30 to :60.

A slot is identified by the instant at which it starts. A reader adds up the slots that start
inside a span, and so it needs no list of the boundaries.
"""

from .spans import DAY, HOUR, MINUTE, Span
from .zones import Zone

# At 10:00 UTC, every zone from Honolulu to Auckland has the same date.
_SAME_DATE_EVERYWHERE = 10 * HOUR


def slot_at(instant: float) -> int:
    """Return the start of the slot that holds an instant."""
    quarter = int(instant // 900)  # A quarter of an hour has 900 seconds.
    if quarter % 4 == 3:  # The last quarter of an hour shares a slot with the third.
        quarter -= 1
    return quarter * 900


def slot_in(instant: float, zone: Zone) -> int:
    """Return the start of the slot that holds an instant, for a write in a given zone.

    This differs from `slot_at` only under a historical offset that makes the zone's clock hour
    begin inside a slot. A new slot then starts with the clock hour.
    """
    return max(slot_at(instant), round_up_to_minute(zone.clock_hour(instant).start))


def slot_span(instant: float, zone: Zone) -> Span:
    """Return the span of the slot that holds an instant. It starts at `slot_in(instant, zone)`."""
    start = slot_at(instant)
    minutes = 30 if start % HOUR == 30 * MINUTE else 15
    end = min(start + minutes * MINUTE, zone.clock_hour(instant).end)
    return Span(slot_in(instant, zone), end)


def instant_for_day(day: int, zone: Zone) -> int:
    """Return the instant at which to store a value that has a date but no time.

    The instant is 10:00 UTC, so that the value has the same date in nearly every zone. If that is
    outside the local day, it is the nearest instant inside the day that can start a slot.
    """
    start, end = zone.day_span(day)
    return max(start, min(day * DAY + _SAME_DATE_EVERYWHERE, slot_at(end - 1)))


def round_up_to_minute(instant: int) -> int:
    """Round a boundary up to a whole minute, since slots are stored by minute.

    Under an offset such as -0:44:30, rounding down would move a day's start into the day before.
    """
    return instant + -instant % MINUTE


def stored_minutes(span: Span) -> range:
    """Return the minutes since 1970 at which a span's slots can start."""
    return range(round_up_to_minute(span.start) // MINUTE, round_up_to_minute(span.end) // MINUTE)
