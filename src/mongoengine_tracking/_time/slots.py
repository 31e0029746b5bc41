"""Which slot an instant is stored in.

A slot is a UTC hour, or a part of one where some zone's day or hour begins inside it. It is
known by its start, so readers need no list of cuts.
"""

from functools import lru_cache
from itertools import pairwise

from .spans import DAY, HOUR, MINUTE, Span
from .zones import Zone

# The UTC times at which some zone's midnight has fallen inside an hour since 2019.
MIDNIGHT_CUTS = (
    (2, 30), (3, 30), (9, 30), (10, 15), (11, 15), (13, 30), (14, 30),
    (15, 15), (17, 30), (18, 15), (18, 30), (19, 30), (20, 30),
)  # fmt: skip


def slot_at(instant: float, zone: Zone, application: Zone) -> int:
    """Return the start of the slot that holds an instant."""
    for slot in _slots(instant // HOUR, zone, application):
        if instant < slot[1]:
            break
    return slot[0]


def stored_start(instant: int) -> int:
    """Round a cut up to the minute, which keeps it in its day under offsets like -0:44:30."""
    return instant + -instant % MINUTE


def stored_minutes(span: Span) -> range:
    """Return the minutes since 1970 at which a span's slots can start."""
    return range(stored_start(span.start) // MINUTE, stored_start(span.end) // MINUTE)


@lru_cache(maxsize=4096)
def _slots(hour: float, *zones: Zone) -> tuple[tuple[int, int], ...]:
    """Return the stored start, and the end, of each slot of a UTC hour."""
    start, end = int(hour) * HOUR, (int(hour) + 1) * HOUR
    cuts = {start, end}
    cuts.update(start + minute * MINUTE for h, minute in MIDNIGHT_CUTS if h * HOUR == start % DAY)
    for zone in set(zones):
        cut = start
        while (cut := zone.clock_hour(cut).end) < end:
            cuts.add(cut)
    return tuple((stored_start(first), last) for first, last in pairwise(sorted(cuts)))
