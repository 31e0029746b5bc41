"""Which slot an instant is stored in.

Every zone's clock hours begin at :00, :15 or :30 of a UTC hour, so those cut each hour into three
slots. A slot is known by its start, so readers need no list of cuts.
"""

from .spans import DAY, HOUR, MINUTE, Span
from .zones import Zone

# It is one date at 10:00 UTC from Honolulu to Auckland.
_SAME_DATE_EVERYWHERE = 10 * HOUR


def slot_at(instant: float) -> int:
    """Return the start of the slot that holds an instant."""
    quarter = int(instant // 900)
    return (quarter - 1 if quarter % 4 == 3 else quarter) * 900


def slot_in(instant: float, zone: Zone) -> int:
    """`slot_at`, cut again where the zone's own hour begins, as some did elsewhere long ago."""
    return max(slot_at(instant), stored_start(zone.clock_hour(instant).start))


def slot_span(instant: float, zone: Zone) -> Span:
    """Return the whole of the slot that `slot_in` gives the start of."""
    start = slot_at(instant)
    minutes = 30 if start % HOUR == 30 * MINUTE else 15
    end = min(start + minutes * MINUTE, zone.clock_hour(instant).end)
    return Span(slot_in(instant, zone), end)


def instant_for_day(day: int, zone: Zone) -> int:
    """Return where a value for a whole local day goes, so that it keeps its date in other zones."""
    start, end = zone.day_span(day)
    return max(start, min(day * DAY + _SAME_DATE_EVERYWHERE, slot_at(end - 1)))


def stored_start(instant: int) -> int:
    """Round a cut up to the minute, which keeps it in its day under offsets like -0:44:30."""
    return instant + -instant % MINUTE


def stored_minutes(span: Span) -> range:
    """Return the minutes since 1970 at which a span's slots can start."""
    return range(stored_start(span.start) // MINUTE, stored_start(span.end) // MINUTE)
