"""Deciding when a write also archives, so that documents stay small without a scheduled job.

A *check* is a query that asks the server whether a holder has days to archive. A check after every
write would double the number of commands. So a write makes a check in one of two ways:

- By chance. This is for a tracker on "auto" in a holder of unknown size, such as a row or a
  document that was not loaded. About one write in a hundred makes a check.
- By schedule. In every other case, the process checks each document once a day, and again once it
  has written to a month's worth of old days. A loaded instance can often skip even that check.
"""

import logging
import os
import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pymongo.errors import PyMongoError

from ..._time.spans import DAY
from ...errors import CorruptDataError, TrackingError
from ..decoding import Decoder
from ..format import TrackerFormat
from ..refs import DocumentRef, matching_rows
from ..sessions import detached, in_transaction
from ..write import Write, WritePart, WriteStorage
from .archiving import archive, first_kept_day, first_kept_day_if_crowded, may_be_due_filter

# A tracker that archives by age waits until it has this many old days, so a chunk is worth listing.
MIN_DAYS_TO_ARCHIVE = 30
# How many holders one direct write archives by age. The rest wait for the owner's next writes.
HOLDERS_A_WRITE = 10
# A holder of unknown size is checked once in this many written slots, on average. The check is left
# to chance and not counted, since a process may end long before it has made that many writes.
_SLOTS_PER_CHECK = 100
# The process forgets its schedules when it has more than this, which only causes extra checks.
_MAX_WATCHES = 10_000

_log = logging.getLogger("mongoengine_tracking")
# The library has its own generator, because an application may seed the global generator.
chance = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=chance.seed)


@dataclass(slots=True)
class _Watch:
    """What this process remembers in order to schedule the checks of one tracker of one owner."""

    # The UTC day of the last check.
    checked_on: int | None = None
    # The days that have been written to since that check, and are old enough to be archived.
    backfilled_days: set[int] = field(default_factory=set)
    # The rows and the owner that a check found to be due, and that are not archived yet.
    due_holders: list[DocumentRef] = field(default_factory=list)


class _Check(NamedTuple):
    """One tracker of one holder that the server is to be asked about."""

    ref: DocumentRef
    fmt: TrackerFormat
    watch: _Watch


# The keys are the identity of an owner's ref, and the path of a tracker.
_watches: dict[Hashable, _Watch] = {}


def archive_if_due(storage: WriteStorage, writes: Sequence[Write], is_direct: bool) -> None:
    """Archive what is due in one storage's trackers, after writes to one collection are stored.

    This is the `upkeep` method of `InDocument`. `is_direct` is `False` in a buffer's flush.
    """
    # All of the writes use the same random number, so that their checks can share one query.
    draw = chance.random() * _SLOTS_PER_CHECK
    checks = []
    for write in writes:
        for part in write.parts:
            if part.storage is storage:
                watch = _watch_if_check_is_due(write, part, draw)
                if watch is not None:
                    checks.append(_Check(write.ref, part.fmt, watch))
    if checks and not in_transaction(checks[0].ref.collections.client):
        _run_checks(checks, max_holders=HOLDERS_A_WRITE if is_direct else None)


def make_room(write: Write) -> bool:
    """Archive the trackers of a write that was too large. Return whether any day moved."""
    formats = [part.fmt for part in write.parts if _can_archive(write, part)]
    if not formats or in_transaction(write.ref.collections.client):
        return False
    return _run_and_log_failure(partial(_archive_all_but_corrupt, write.ref, formats), formats[0])


def has_days_to_archive(tracker: Decoder, size: int) -> bool:
    """Return whether a loaded tracker is due for archiving, given the size of its document."""
    try:
        first_kept = first_kept_day_if_crowded(tracker, size) or first_kept_day(tracker, size)
        if first_kept is None:
            return False
        old_day_count = sum(day < first_kept for day in tracker.filled_days())
    except CorruptDataError:  # The write has succeeded. A read reports the corruption.
        return False
    return old_day_count >= (1 if tracker.fmt.by_size else MIN_DAYS_TO_ARCHIVE)


def _can_archive(write: Write, part: WritePart) -> bool:
    """Return whether a part's tracker archives, and the part goes into the write's own document."""
    return part.fmt.keep_days is not None and (part.key is None or write.ref.is_side_document)


def _watch_if_check_is_due(write: Write, part: WritePart, draw: float) -> _Watch | None:
    """Return the watch of a part's tracker if it is time for a check, and otherwise `None`.

    `draw` is a random number from 0 up to `_SLOTS_PER_CHECK`.
    """
    fmt = part.fmt
    if fmt.by_size and fmt.child is None and write.may_be_due is None:
        # The size is unknown, so the check is by chance. Such a check has nothing to remember.
        return _Watch() if draw < len(part.amounts) and _can_archive(write, part) else None
    # A row that archives by age is checked together with its owner.
    if write.ref.is_side_document or not _can_archive(write, part):
        return None

    key = write.ref.identity, fmt.path
    watch = _watches.get(key)
    if watch is None:
        if len(_watches) > _MAX_WATCHES:
            _watches.clear()
        watch = _watches[key] = _Watch()

    today = int(time.time() // DAY)
    for start in part.amounts:
        # Most writes are to today, and the first comparison spares them the second.
        if start < today * DAY and start < fmt.first_kept_day() * DAY:
            watch.backfilled_days.add(start // DAY)
    if watch.due_holders:
        return watch
    is_backfilled = len(watch.backfilled_days) >= MIN_DAYS_TO_ARCHIVE
    if watch.checked_on == today and not is_backfilled:
        return None

    watch.checked_on = today
    watch.backfilled_days = set()
    if is_backfilled or write.may_be_due is None or write.may_be_due():
        return watch
    return None


def _run_checks(checks: list[_Check], max_holders: int | None) -> None:
    """Make the checks with as few queries as possible, and archive the holders that are due."""
    # All checks by size have the same filter. Checks by age have a filter for each tracker.
    formats_by_size: dict[DocumentRef, list[TrackerFormat]] = {}
    checks_by_age: dict[Hashable, list[_Check]] = {}
    for check in checks:
        if check.fmt.by_size:
            formats_by_size.setdefault(check.ref, []).append(check.fmt)
        else:
            checks_by_age.setdefault((check.fmt.path, check.fmt.keep_days), []).append(check)

    if formats_by_size:
        _run_and_log_failure(partial(_archive_by_size, formats_by_size), checks[0].fmt)
    for checks_of_tracker in checks_by_age.values():
        fmt = checks_of_tracker[0].fmt
        watches = {check.ref: check.watch for check in checks_of_tracker}
        _run_and_log_failure(partial(_archive_by_age, fmt, watches, max_holders), fmt)


def _run_and_log_failure(work: Callable[[], bool | None], fmt: TrackerFormat) -> bool:
    """Run archiving outside the caller's session, and return whether it reports that days moved.

    A failure is logged and not raised, because the caller's write does not depend on archiving.
    """
    try:
        return bool(detached(work))
    except (PyMongoError, TrackingError):
        _log.exception("Could not archive old days of %s; they stay where they are.", fmt.path)
        return False


def _archive_by_size(formats: dict[DocumentRef, list[TrackerFormat]]) -> None:
    """Find the large holders among the given refs, and archive the given trackers of each."""
    first_ref = next(iter(formats))
    is_large = may_be_due_filter(first_ref.collections, formats[first_ref][0])
    for ref in first_ref.gateway.find_each(list(formats), {"_id": 1}, is_large):
        _archive_all_but_corrupt(ref, formats[ref])


def _archive_all_but_corrupt(ref: DocumentRef, formats: list[TrackerFormat]) -> bool:
    """Archive the trackers of one holder, and return whether any day moved.

    A corrupt tracker must not hold up the others. So after an error each half of the trackers is
    tried by itself, until the corrupt tracker is alone and can be logged.
    """
    try:
        return archive(ref, formats)
    except CorruptDataError:
        if len(formats) == 1:
            _log.exception("Could not archive old days of %s in %s.", formats[0].path, ref.label)
            return False
        moved_in_first_half = _archive_all_but_corrupt(ref, formats[::2])
        moved_in_second_half = _archive_all_but_corrupt(ref, formats[1::2])
        return moved_in_first_half or moved_in_second_half


def _archive_by_age(
    fmt: TrackerFormat, watches: dict[DocumentRef, _Watch], max_holders: int | None
) -> None:
    """Find the owners in which a tracker has enough old days, and archive them and their rows.

    For each owner, at most `max_holders` holders are archived now, or all if that is `None`. The
    rest stay in the owner's watch until its next write.
    """
    collections = next(iter(watches)).collections
    is_due = may_be_due_filter(collections, fmt, MIN_DAYS_TO_ARCHIVE)
    unchecked_refs = [ref for ref, watch in watches.items() if not watch.due_holders]
    due_owners = collections.documents.find_each(unchecked_refs, {"_id": 1}, is_due)
    for ref, watch in watches.items():
        if ref in due_owners:
            # The owner goes last. If this process stops halfway, the owner is still due, so another
            # process's check finds the remaining rows.
            of_owner = {collections.owner_field: {"$eq": due_owners[ref]["_id"]}}
            watch.due_holders = [*matching_rows(collections, of_owner | is_due), ref]
        holders = watch.due_holders[:max_holders]
        watch.due_holders = watch.due_holders[len(holders) :]
        for holder in holders:
            archive(holder, [fmt])
