"""Deciding when a write also archives, so that documents stay small without a scheduled job.

A *check* is a query that asks the server whether a holder has days to archive. A check after every
write would double the number of commands, so a write makes a check by chance. The chance is in
proportion to the slots that the write adds to, and so to how much the holder may have grown.
Writes are not counted instead, since a process may end long before it has made many.
"""

import logging
import os
import random
from collections.abc import Callable, Sequence
from functools import partial

from pymongo.errors import PyMongoError

from ...errors import CorruptDataError, TrackingError
from ..encoding.format import TrackerFormat
from ..history.archiving import archive, may_be_due_filter
from ..server.refs import DocumentRef
from ..server.sessions import detached, in_transaction
from .write import Write, WritePart, WritingLayout

# A holder is checked once in this many written slots, on average.
SLOTS_PER_CHECK = 100
# A child's slot counts as this many, because any number of children fill the same document.
_WEIGHT_OF_CHILD = 10
# A tracker that archives by age waits until it has this many old days, so a chunk is worth listing.
MIN_DAYS_TO_ARCHIVE = 30

_log = logging.getLogger("mongoengine_tracking")
# The library has its own generator, because an application may seed the global generator.
chance = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=chance.seed)


def archive_if_due(storage: WritingLayout, writes: Sequence[Write]) -> None:
    """Now and then, archive one storage's trackers, after writes to one collection are stored."""
    # All of the writes use the same random number, so that their checks can share one query.
    threshold = chance.random() * SLOTS_PER_CHECK
    to_check: dict[DocumentRef, list[TrackerFormat]] = {}
    for write in writes:
        formats = []
        weight = 0
        for part in write.parts:
            if part.storage is storage and _can_archive(write, part):
                formats.append(part.fmt)
                weight += len(part.amounts) * (1 if part.fmt.child is None else _WEIGHT_OF_CHILD)
        if threshold < weight:
            to_check[write.ref] = formats
    if to_check:
        _run_and_log_failure(writes[0].ref, partial(_check_and_archive, to_check))


def archive_to_make_room(storage: WritingLayout, write: Write) -> bool:
    """Archive one storage's trackers after a write was too large. Return whether any day moved."""
    parts = [part for part in write.parts if part.storage is storage]
    formats = [part.fmt for part in parts if _can_archive(write, part)]
    return _run_and_log_failure(write.ref, partial(_archive_all_but_corrupt, write.ref, formats))


def _can_archive(write: Write, part: WritePart) -> bool:
    """Return whether a part's tracker archives, and the part goes into the write's own document."""
    return part.fmt.keep_days is not None and (part.key is None or write.ref.is_side_document)


def _run_and_log_failure(ref: DocumentRef, work: Callable[[], bool | None]) -> bool:
    """Run archiving outside the caller's session, and return whether it reports that days moved.

    A failure is logged and not raised, because the caller's write does not depend on archiving.
    Nothing is archived during a transaction, which may hold the document.
    """
    if in_transaction(ref.collections.client):
        return False
    try:
        return bool(detached(work))
    except (PyMongoError, TrackingError):
        _log.exception("Could not archive old days in %s; they stay there.", ref.gateway.name)
        return False


def _check_and_archive(formats: dict[DocumentRef, list[TrackerFormat]]) -> None:
    """Find the holders that may be due with one query, and archive the given trackers of each."""
    first_ref = next(iter(formats))
    # All trackers on "auto" share one filter. Any other tracker has a filter of its own.
    by_filter = {
        None if fmt.by_size else (fmt.path, fmt.keep_days): fmt
        for of_holder in formats.values()
        for fmt in of_holder
    }
    filters = [
        may_be_due_filter(first_ref.collections, fmt, MIN_DAYS_TO_ARCHIVE)
        for fmt in by_filter.values()
    ]
    for ref in first_ref.gateway.find_each(list(formats), {"_id": 1}, {"$or": filters}):
        _archive_all_but_corrupt(ref, formats[ref])


def _archive_all_but_corrupt(ref: DocumentRef, formats: list[TrackerFormat]) -> bool:
    """Archive the trackers of one holder, and return whether any day moved.

    A corrupt tracker must not hold up the others, so after an error each tracker is tried alone.
    """
    try:
        return archive(ref, formats)
    except CorruptDataError:
        moved = False
        for fmt in formats:
            try:
                moved |= archive(ref, [fmt])
            except CorruptDataError:
                _log.exception("Could not archive old days of %s in %s.", fmt.path, ref.label)
        return moved
