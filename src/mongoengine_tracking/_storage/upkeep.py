"""Deciding when a write should also archive, so that documents stop growing on their own."""

import logging
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from pymongo.errors import PyMongoError

from .._time.spans import DAY
from ..errors import TrackingError
from .archiving import archive, matching_rows, with_old_days
from .cache import ALL_DAYS, Cache
from .layout import Layout
from .targets import Target, find_all

# Old days move once this many have gathered, so that a chunk is worth its list entry.
GATHERED_DAYS = 30
# How many holders one write archives. The rest wait for the next writes to that document.
HOLDERS_A_WRITE = 10
_MOST_WATCHED = 10_000

_log = logging.getLogger("mongoengine_tracking")


@dataclass(slots=True)
class _Watch:
    """What this process knows about one tracker of one document."""

    checked_for: int | None = None  # The first kept day at the last check.
    backfilled: set[int] = field(default_factory=set)  # Old days written since.
    waiting: list[Target] = field(default_factory=list)


_watches: dict[Hashable, _Watch] = {}


def keep_up(
    layout: Layout,
    written: Iterable[tuple[Target, Iterable[int]]],
    *,
    cache: Cache | None = None,
) -> None:
    """Archive what is due, given the targets just written to and the starts of their slots.

    A document is checked once a day, and again after a month's worth of backfilled days. A
    failure is logged and not raised, since the write itself has succeeded.
    """
    if len(_watches) > _MOST_WATCHED:
        _watches.clear()
    kept = layout.first_kept_day()
    watches, unchecked = {}, []
    for target, starts in written:
        key = target.home.address, target.identity, layout.path
        watch = watches[target] = _watches.get(key) or _watches.setdefault(key, _Watch())
        watch.backfilled.update(start // DAY for start in starts if start < kept * DAY)
        if watch.checked_for != kept or len(watch.backfilled) >= GATHERED_DAYS:
            watch.checked_for, watch.backfilled = kept, set()
            unchecked.append(target)

    try:
        if unchecked and not (cache and _shows_nothing_due(cache, kept)):
            due = with_old_days(layout, GATHERED_DAYS)
            for target, document in find_all(unchecked, {"_id": 1}, due).items():
                own = {target.home.owner_field: {"$eq": document["_id"]}}
                # The document goes last: while it is due, any process takes up its rows.
                watches[target].waiting = [
                    target,
                    *matching_rows(target.home, own | due),
                ]
        for watch in watches.values():
            some, watch.waiting = watch.waiting[-HOLDERS_A_WRITE:], watch.waiting[:-HOLDERS_A_WRITE]
            for holder in reversed(some):
                archive(holder, layout)
    except (PyMongoError, TrackingError):
        _log.exception("Could not archive old days of %s; they stay where they are.", layout.path)


def _shows_nothing_due(cache: Cache, kept: int) -> bool:
    return cache.covers(ALL_DAYS) and (
        sum(day < kept for day in cache.live.filled_days()) < GATHERED_DAYS
    )
