"""Deciding when a write should also archive, so that documents stop growing on their own."""

from __future__ import annotations

import logging
import os
import random
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from pymongo.errors import PyMongoError

from ..._time.spans import DAY
from ...errors import TrackingError
from ..format import TrackerFormat
from ..gateway import detached, in_transaction
from ..refs import DocumentRef
from ..write import Write
from .archiving import LARGE_BYTES, archive, with_old_days

if TYPE_CHECKING:
    from ..cache import Cache

# Under a number of days, old ones move once this many have gathered, so a chunk is worth listing.
GATHERED_DAYS = 30
# How many holders a direct write archives. The rest wait for the next writes to that document.
HOLDERS_A_WRITE = 10
# A holder of unknown size is looked at once in this many slots written, on average. It is left to
# chance, since a process may end long before it has made that many writes.
SLOTS_A_LOOK = 100
_MOST_WATCHED = 10_000

_log = logging.getLogger("mongoengine_tracking")
chance = random.Random()  # Not the shared one, which an application may seed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=chance.seed)


@dataclass(slots=True)
class _Watch:
    """What this process knows about one tracker of one document."""

    checked_for: int | None = None  # The first kept day at the last check.
    backfilled: set[int] = field(default_factory=set)  # Old days written since.
    waiting: list[DocumentRef] = field(default_factory=list)


_watches: dict[Hashable, _Watch] = {}


def archive_if_due(
    writes: Sequence[Write],
    cache: Cache | None = None,
    *,
    few: bool = False,
    draw: float | None = None,
) -> None:
    """Archive what is due, or a `few` holders, after some stored writes of one shape.

    `cache` is that of a wholly loaded document. A failure is logged and not raised, since the
    writes themselves have succeeded.
    """
    draw = draw or chance.random() * SLOTS_A_LOOK  # One for all, so that they share a query.
    by_tracker: dict[Hashable, tuple[TrackerFormat, dict[DocumentRef, _Watch]]] = {}
    for write in writes:
        for path, (fmt, amounts) in write.tallies.items():
            if fmt.by_size and cache is None:
                watch = _Watch() if draw < len(amounts) else None
            elif fmt.by_size and cache and cache.size <= LARGE_BYTES:
                continue
            else:
                watch = _daily_watch(write.ref, fmt, amounts)
            if watch is not None:
                alike = path, fmt.keep_days, fmt.by_size
                by_tracker.setdefault(alike, (fmt, {}))[1][write.ref] = watch
    for fmt, watches in by_tracker.values():
        try:
            if not in_transaction() and (cache is None or _may_be_due(cache)):
                detached(partial(_archive, fmt, watches, HOLDERS_A_WRITE if few else None))
        except (PyMongoError, TrackingError):
            _log.exception("Could not archive old days of %s; they stay where they are.", fmt.path)


def _daily_watch(ref: DocumentRef, fmt: TrackerFormat, starts: Iterable[int]) -> _Watch | None:
    """A document is checked once a day, and again after a month's worth of backfilled days."""
    if fmt.keep_days is None or ref.row:
        return None
    if len(_watches) > _MOST_WATCHED:
        _watches.clear()
    watch, kept = _watches.setdefault((ref.identity, fmt.path), _Watch()), fmt.first_kept_day()
    watch.backfilled.update(start // DAY for start in starts if start < kept * DAY)
    if watch.checked_for == kept and len(watch.backfilled) < GATHERED_DAYS and not watch.waiting:
        return None
    watch.checked_for, watch.backfilled = kept, set()
    return watch


def _archive(fmt: TrackerFormat, watches: dict[DocumentRef, _Watch], most: int | None) -> None:
    due = with_old_days(fmt, _enough_days(fmt))
    refs = [ref for ref, watch in watches.items() if not watch.waiting]
    found = refs[0].gateway.find_each(refs, {"_id": 1}, due) if refs else {}
    for ref, watch in watches.items():
        if ref in found:
            watch.waiting = [ref]
            if not fmt.by_size:  # Rows age with it, and go first: while it is due, any process may.
                own = {ref.collections.owner_field: {"$eq": found[ref]["_id"]}}
                watch.waiting[:0] = ref.collections.matching(ref.collections.rows, own | due)
        some, watch.waiting = watch.waiting[:most], watch.waiting[most or len(watch.waiting) :]
        for holder in some:
            archive(holder, fmt)


def _may_be_due(cache: Cache) -> bool:
    kept = cache.fmt.first_kept_day()
    return sum(day < kept for day in cache.live.filled_days()) >= _enough_days(cache.fmt)


def _enough_days(fmt: TrackerFormat) -> int:
    return 1 if fmt.by_size else GATHERED_DAYS
