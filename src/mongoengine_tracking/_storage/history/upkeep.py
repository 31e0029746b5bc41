"""Deciding when a write should also archive, so that documents stop growing on their own."""

import logging
import os
import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

from pymongo.errors import PyMongoError

from ..._time.spans import DAY
from ...errors import CorruptDataError, TrackingError
from ..decoding import Decoder
from ..format import TrackerFormat
from ..refs import DocumentRef, matching_rows
from ..sessions import detached, in_transaction
from ..write import Write, WritePart, WriteStorage
from .archiving import archive, first_kept_day, first_kept_day_if_crowded, worth_reading

# Under a number of days, old ones move once this many have gathered, so a chunk is worth listing.
GATHERED_DAYS = 30
# How many holders a direct write archives. The rest wait for the next writes to that document.
HOLDERS_A_WRITE = 10
# A holder of unknown size is checked once in this many slots written, on average. It is left to
# chance, since a process may end long before it has made that many writes.
SLOTS_A_CHECK = 100
_MOST_WATCHED = 10_000

_log = logging.getLogger("mongoengine_tracking")
chance = random.Random()  # Not the shared one, which an application may seed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=chance.seed)


@dataclass(slots=True)
class _Watch:
    """What this process knows about one tracker of one document."""

    checked_on: int | None = None  # The UTC day of the last check.
    backfilled: set[int] = field(default_factory=set)  # Old days written since.
    waiting: list[DocumentRef] = field(default_factory=list)  # Holders that are known to be due.


_watches: dict[Hashable, _Watch] = {}


def archive_if_due(storage: WriteStorage, writes: Sequence[Write], is_direct: bool) -> None:
    """Archive what is due of one layout's trackers, after stored writes to one collection."""
    draw = chance.random() * SLOTS_A_CHECK  # One for all, so that they share a query.
    checks = []
    for write in writes:
        for part in write.parts:
            if part.storage is storage and (watch := _watch_to_check(write, part, draw)):
                checks.append((write.ref, part.fmt, watch))
    if not checks or in_transaction(checks[0][0].collections.client):
        return

    by_size: dict[DocumentRef, list[TrackerFormat]] = {}
    by_age: dict[Hashable, tuple[TrackerFormat, dict[DocumentRef, _Watch]]] = {}
    for ref, fmt, watch in checks:
        if fmt.by_size:
            by_size.setdefault(ref, []).append(fmt)
        else:
            by_age.setdefault((fmt.path, fmt.keep_days), (fmt, {}))[1][ref] = watch
    if by_size:
        _try(partial(_archive_by_size, by_size), checks[0][1])
    for fmt, watches in by_age.values():
        _try(partial(_archive_by_age, fmt, watches, HOLDERS_A_WRITE if is_direct else None), fmt)


def make_room(write: Write) -> bool:
    """Archive the trackers of a write that did not fit. Return whether any days moved."""
    formats = [part.fmt for part in write.parts if _can_archive(write, part)]
    if not formats or in_transaction(write.ref.collections.client):
        return False
    return _try(partial(_archive_each, write.ref, formats), formats[0])


def is_due(tracker: Decoder, size: int) -> bool:
    """Whether a tracker has days to archive, in a document of some size."""
    try:
        kept = first_kept_day_if_crowded(tracker, size) or first_kept_day(tracker, size)
        old = 0 if kept is None else sum(day < kept for day in tracker.filled_days())
    except CorruptDataError:  # That is for a reader to report.
        return False
    return old >= (1 if tracker.fmt.by_size else GATHERED_DAYS)


def _can_archive(write: Write, part: WritePart) -> bool:
    """Whether a part goes into the write's own document, from which its days can move."""
    return part.fmt.keep_days is not None and (part.key is None or write.ref.is_side_document)


def _watch_to_check(write: Write, part: WritePart, draw: float) -> _Watch | None:
    """Return a tracker's watch if it is time to ask the server whether its days are due."""
    fmt = part.fmt
    if fmt.by_size and fmt.child is None and write.may_be_due is None:
        return _Watch() if draw < len(part.amounts) and _can_archive(write, part) else None
    # Under a number of days, a row is archived with its owner.
    if write.ref.is_side_document or not _can_archive(write, part):
        return None

    # A document is checked once a day, and again after a month's worth of backfilled days.
    key = write.ref.identity, fmt.path
    watch = _watches.get(key)
    if watch is None:
        if len(_watches) > _MOST_WATCHED:
            _watches.clear()
        watch = _watches[key] = _Watch()
    today = int(time.time() // DAY)
    for start in part.amounts:
        if start < today * DAY and start < fmt.first_kept_day() * DAY:
            watch.backfilled.add(start // DAY)
    if watch.waiting:
        return watch
    if watch.checked_on == today and len(watch.backfilled) < GATHERED_DAYS:
        return None
    is_backfilled = len(watch.backfilled) >= GATHERED_DAYS
    watch.checked_on, watch.backfilled = today, set()
    return watch if is_backfilled or write.may_be_due is None or write.may_be_due() else None


def _try(work: Callable[[], bool | None], fmt: TrackerFormat) -> bool:
    """Archive outside the caller's session. A failure is only logged, as no write depends on it."""
    try:
        return bool(detached(work))
    except (PyMongoError, TrackingError):
        _log.exception("Could not archive old days of %s; they stay where they are.", fmt.path)
        return False


def _archive_by_size(formats: dict[DocumentRef, list[TrackerFormat]]) -> None:
    first = next(iter(formats))
    large = worth_reading(first.collections, formats[first][0])
    for ref in first.gateway.find_each(list(formats), {"_id": 1}, large):
        _archive_each(ref, formats[ref])


def _archive_each(ref: DocumentRef, formats: list[TrackerFormat]) -> bool:
    """Archive some trackers of a document, so that a corrupt one holds up no other."""
    try:
        return archive(ref, formats)
    except CorruptDataError:
        if len(formats) == 1:
            _log.exception("Could not archive old days of %s in %s.", formats[0].path, ref.label)
            return False
        return _archive_each(ref, formats[::2]) | _archive_each(ref, formats[1::2])


def _archive_by_age(
    fmt: TrackerFormat, watches: dict[DocumentRef, _Watch], most: int | None
) -> None:
    collections = next(iter(watches)).collections
    due = worth_reading(collections, fmt, GATHERED_DAYS)
    refs = [ref for ref, watch in watches.items() if not watch.waiting]
    found = collections.documents.find_each(refs, {"_id": 1}, due)
    for ref, watch in watches.items():
        if ref in found:
            # Rows age with their owner, and go first: while the owner is due, any process may.
            own = {collections.owner_field: {"$eq": found[ref]["_id"]}}
            watch.waiting = [*matching_rows(collections, own | due), ref]
        some, watch.waiting = watch.waiting[:most], watch.waiting[most or len(watch.waiting) :]
        for holder in some:
            archive(holder, [fmt])
