"""Which slot an instant is stored in.

A slot is a UTC hour, or a part of one where some zone's day or hour begins inside it. It is
known by its start, so readers need no list of cuts.
"""

from functools import lru_cache

from .spans import DAY, HOUR, MINUTE, Span
from .zones import Zone

# The UTC times at which some zone's midnight has fallen inside an hour since 2019.
MIDNIGHT_CUTS = (
    (2, 30), (3, 30), (9, 30), (10, 15), (11, 15), (13, 30), (14, 30),
    (15, 15), (17, 30), (18, 15), (18, 30), (19, 30), (20, 30),
)  # fmt: skip


def slot_at(instant: float, zone: Zone, application: Zone) -> Span:
    """Return the instants that share a slot with this one. `stored_start` names the slot."""
    for slot in _slots(int(instant // HOUR), zone, application):
        if instant < slot.end:
            break
    return slot


def stored_start(instant: int) -> int:
    """Round a cut up to the minute, which keeps it in its day under offsets like -0:44:30."""
    return instant + -instant % MINUTE


@lru_cache(maxsize=4096)
def _slots(hour: int, *zones: Zone) -> tuple[Span, ...]:
    start, end = hour * HOUR, (hour + 1) * HOUR
    cuts = {start, end}
    cuts.update(start + minute * MINUTE for h, minute in MIDNIGHT_CUTS if h * HOUR == start % DAY)
    for zone in set(zones):
        cut = start
        while (cut := zone.clock_hour(cut).end) < end:
            cuts.add(cut)
    edges = sorted(cuts)
    return tuple(map(Span, edges, edges[1:]))
