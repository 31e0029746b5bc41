"""Sending buffered writes so that each is applied exactly once.

A lost request and a lost reply look alike, so a write that failed is simply sent again. What makes
that safe is a *stamp*: each update also records its writer's sequence number on the document,
and matches only while the number there is lower.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from bson.errors import BSONError
from pymongo.errors import (
    AutoReconnect,
    ConnectionFailure,
    InvalidOperation,
    OperationFailure,
    PyMongoError,
)

from ...errors import RefusedError, TrackingError
from ..documents import Doc, get_path
from ..failures import translate_error
from ..format import WRITERS
from ..gateway import Change
from ..refs import DocumentRef
from ..write import Guard
from .writes import BufferedWrite

# After this many flushes to a document, a writer prunes its stamps: those past the newest
# ALWAYS_KEPT go when they are a week old, and those past MOST_KEPT go at once.
PRUNE_AFTER = 100
ALWAYS_KEPT = 32
MOST_KEPT = 1000
_WEEK_MICROSECONDS = 7 * 86_400 * 10**6

_SEEN, _FLUSHES, _FLOOR = (f"{WRITERS}.{key}" for key in ("seen", "flushes", "floor"))


def deliver(writes: Sequence[BufferedWrite]) -> None:
    """Send writes of one shape. Those that have not ended afterwards can be sent again."""
    gateway = writes[0].ref.gateway
    writes[0].ref.collections.prepare(gateway)
    for write in writes:
        write.attempts, write.error = write.attempts + 1, None

    for first_round in (True, False):
        result = gateway.apply([_change(write, first_round) for write in writes])
        for index, error in result.failures.items():
            writes[index].fail(translate_error(writes[index].ref.label, error))
        sent = [write for write in writes if write.error is None]
        all_applied = result.applied == len(sent)
        for write in sent:
            has_sides = write.plan.side_collections()
            if has_sides and write.owner_id is None:
                write.owner_id = write.ref.owner_id
            if all_applied and (write.owner_id is not None or not has_sides):
                write.end(stored=True)

        unsure = [write for write in sent if not write.ended]
        found = gateway.find_each([write.ref for write in unsure], {WRITERS: 1})
        for write in unsure:
            _judge(write, found.get(write.ref), all_applied, first_round)
        if not (writes := [write for write in unsure if not write.ended and not write.error]):
            return
        if prunings := [change for write in writes for change in _pruning(write.ref, found)]:
            gateway.apply(prunings)


def _change(write: BufferedWrite, first_round: bool) -> Change:
    stamp, lower = f"{_SEEN}.{write.stamp}", {"$not": {"$gte": write.sequence}}
    conditions: Doc = {stamp: lower}
    if write.attempts > 1:  # A stamp from the earlier attempt may have been pruned.
        conditions[_FLOOR] = lower
    if first_round:
        conditions[_FLUSHES] = {"$not": {"$gte": PRUNE_AFTER}}
    guard = Guard(conditions, {"$set": {stamp: write.sequence}, "$inc": {_FLUSHES: 1}})
    return write.plan.change(guard, upsert=first_round and write.ref.upserts)


def _judge(write: BufferedWrite, document: Doc | None, applied: bool, first_round: bool) -> None:
    """Tell from its document what became of a write, or leave it for the second round."""
    if document is None:
        if applied or not first_round or not write.ref.can_create:
            write.end()
            return
        try:
            write.ref.create()
        except (OperationFailure, TrackingError) as error:
            write.fail(error)
    elif applied or _number(document, f"{_SEEN}.{write.stamp}") >= write.sequence:
        write.owner_id = document["_id"]
        write.end(stored=True)
    elif write.attempts > 1 and _number(document, _FLOOR) >= write.sequence:
        write.end(
            RefusedError(
                f"Cannot tell whether {write.ref.label} got an earlier copy of this write, because "
                "other writers have since pruned its stamps. It was not sent again."
            )
        )
    elif not first_round:
        write.end(write.ref.missing("is of another class, without this tracker"))


def _pruning(ref: DocumentRef, found: Mapping[DocumentRef, Doc]) -> list[Change]:
    """Drop old stamps if that is due, and record the highest dropped as the floor."""
    if _number(found.get(ref), _FLUSHES) < PRUNE_AFTER:
        return []
    seen, week_ago = get_path(found[ref], _SEEN), time.time_ns() // 1000 - _WEEK_MICROSECONDS
    stamps = [(_number(seen, name), name) for name in seen] if isinstance(seen, Mapping) else []
    old = {
        f"{_SEEN}.{name}": sequence
        for rank, (sequence, name) in enumerate(sorted(stamps, reverse=True))
        if sequence and (rank >= MOST_KEPT or (rank >= ALWAYS_KEPT and sequence < week_ago))
    }
    update: Doc = {"$set": {_FLUSHES: 0}}
    if old:
        update |= {"$unset": dict.fromkeys(old, 1), "$max": {_FLOOR: max(old.values())}}
    # Matching the old stamps spares one that its writer has renewed since we read it.
    return [Change(ref, update, old)]


def _number(document: Any, path: str) -> float:
    """Read the bookkeeping, in which someone may have changed anything by hand."""
    value = get_path(document, path)
    return value if isinstance(value, int | float) else 0


def _deliver_or_blame(batch: list[BufferedWrite], retry: bool = True) -> None:
    """Deliver a batch. Raise only if the server is away, so that no write holds up another."""
    if not (batch := [write for write in batch if not write.ended]):
        return
    try:
        deliver(batch)
    except Exception as error:
        if isinstance(error, AutoReconnect) and not error.timeout and retry:
            _deliver_or_blame(batch, retry=False)  # One broken connection says little of the next.
        elif isinstance(error, ConnectionFailure) or (
            isinstance(error, PyMongoError) and error.timeout
        ):
            raise
        elif isinstance(cause := _cause(batch[0].ref.label, error), PyMongoError) or not batch[1:]:
            for write in batch:
                if not write.ended:
                    write.fail(cause)
        else:  # Any one of them may be the cause.
            _deliver_or_blame(batch[::2])
            _deliver_or_blame(batch[1::2])


def _cause(label: str, error: Exception) -> Exception:
    """Return one of our errors, which drops a write, only for what is known to be final."""
    if isinstance(error, OperationFailure):
        return translate_error(label, error)
    if isinstance(error, InvalidOperation):
        return RefusedError(f"Call flush() before disconnect(). {error}")
    if isinstance(error, OverflowError):
        return RefusedError(f"The buffered amounts of one hour of {label} add up to past ±2**63.")
    if isinstance(error, BSONError | UnicodeError):
        return RefusedError(f"The write to {label} cannot be encoded: {error!r}")
    return error
