"""Deciding when a write should also archive, so that documents stop growing on their own."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from pymongo.errors import PyMongoError

from ..._time.spans import DAY
from ...errors import TrackingError
from ..decoding import Decoder
from ..format import TrackerFormat
from ..gateway import detached, in_transaction
from ..refs import DocumentRef
from ..write import Write
from .archiving import archive, with_old_days

# Old days move once this many have gathered, so that a chunk is worth its list entry.
GATHERED_DAYS = 30
# How many holders a direct write archives. The rest wait for the next writes to that document.
HOLDERS_A_WRITE = 10
_MOST_WATCHED = 10_000

_log = logging.getLogger("mongoengine_tracking")


@dataclass(slots=True)
class _Watch:
    """What this process knows about one tracker of one document."""

    checked_for: int | None = None  # The first kept day at the last check.
    backfilled: set[int] = field(default_factory=set)  # Old days written since.
    waiting: list[DocumentRef] = field(default_factory=list)


_watches: dict[Hashable, _Watch] = {}


def archive_if_due(
    writes: Sequence[Write], loaded: Decoder | None = None, *, in_request: bool = False
) -> None:
    """Archive what is due after some stored writes of one shape. `loaded` is the cached holder.

    A document is checked once a day, and again after a month's worth of backfilled days. A
    failure is logged and not raised, since the write itself has succeeded.
    """
    if len(_watches) > _MOST_WATCHED:
        _watches.clear()
    by_tracker: dict[Hashable, tuple[TrackerFormat, dict[Write, _Watch]]] = {}
    for write in writes:
        for path, (fmt, amounts) in write.tallies.items():
            if fmt.keep_days is None or write.ref.row:
                continue
            watch, kept = (
                _watches.setdefault((write.ref.identity, path), _Watch()),
                fmt.first_kept_day(),
            )
            watch.backfilled.update(start // DAY for start in amounts if start < kept * DAY)
            if watch.checked_for != kept or len(watch.backfilled) >= GATHERED_DAYS or watch.waiting:
                watch.checked_for, watch.backfilled = kept, set()
                by_tracker.setdefault((path, fmt.keep_days), (fmt, {}))[1][write] = watch
    for fmt, watches in by_tracker.values():
        try:
            if not in_transaction() and (loaded is None or _may_be_due(loaded)):
                detached(lambda: _archive(fmt, watches, HOLDERS_A_WRITE if in_request else None))  # noqa: B023
        except (PyMongoError, TrackingError):
            _log.exception("Could not archive old days of %s; they stay where they are.", fmt.path)


def _archive(fmt: TrackerFormat, watches: dict[Write, _Watch], most: int | None) -> None:
    due, refs = (
        with_old_days(fmt, GATHERED_DAYS),
        [w.ref for w in watches if not watches[w].waiting],
    )
    found = refs[0].gateway.find_each(refs, {"_id": 1}, due) if refs else {}
    for write, watch in watches.items():
        if document := found.get(write.ref):
            collections = write.ref.collections
            own = {collections.owner_field: {"$eq": document["_id"]}}
            # The document goes last: while it is due, any process takes up its rows.
            watch.waiting = [*collections.matching(collections.rows, own | due), write.ref]
        some, watch.waiting = watch.waiting[:most], watch.waiting[most or len(watch.waiting) :]
        for holder in some:
            archive(holder, fmt)


def _may_be_due(loaded: Decoder) -> bool:
    kept = loaded.fmt.first_kept_day()
    return sum(day < kept for day in loaded.filled_days()) >= GATHERED_DAYS
