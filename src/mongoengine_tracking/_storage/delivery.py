"""Sending a batch of buffered writes so that each is applied exactly once.

A lost request and a lost reply look alike, so a failed batch is simply sent again. What makes
that safe is a *stamp*: each update also records its writer's sequence number on the document,
and matches only while the number there is lower.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from .._results.timeline import Amount
from ..errors import RefusedError, TrackingError
from .failures import DUPLICATE_KEY, is_passing, refusal
from .layout import WRITERS, Doc, Layout
from .targets import Row, Target, dig, find_all

# After this many flushes to a document, a writer prunes its stamps: those past the newest
# ALWAYS_KEPT go when they are a week old, and those past MOST_KEPT go at once.
PRUNE_AFTER = 100
ALWAYS_KEPT = 32
MOST_KEPT = 1000
_WEEK_MICROSECONDS = 7 * 86_400 * 10**6

_SEEN, _FLUSHES, _FLOOR = (f"{WRITERS}.{key}" for key in ("seen", "flushes", "floor"))


class Tally(NamedTuple):
    """One tracker's merged amounts, by the start of their slot."""

    layout: Layout
    amounts: dict[int, Amount]


@dataclass(eq=False, slots=True)
class Write:
    """All that is buffered for one target, and for its rows. Tallies are keyed by their path."""

    target: Target
    writer: str
    tallies: dict[str, Tally] = field(default_factory=dict)
    rows: dict[Row, dict[str, Tally]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Batch:
    """Writes to one collection. A writer's next batch waits until this one is acknowledged."""

    writes: list[Write]
    size: int
    sequence: int = 0  # Given when it is first sent.
    attempts: int = 0


class Outcome(NamedTuple):
    """The writes that are now stored, and why each of the others never will be."""

    stored: list[Write]
    row_writes: list[Write]
    deleted: list[Write]
    refused: list[tuple[Write, TrackingError]]


def deliver(batch: Batch) -> Outcome:
    """Send a batch. If this raises, the same batch can be sent again."""
    batch.attempts += 1
    refused: dict[Write, TrackingError] = {}
    deleted: list[Write] = []
    collisions: dict[Write, TrackingError] = {}
    owner_ids = {w: w.target.key["_id"] for w in batch.writes if "_id" in w.target.key}
    for home, of_rows in {(w.target.home, bool(w.target.row)) for w in batch.writes}:
        (home.prepare_rows if of_rows else home.prepare_documents)()

    unsent = batch.writes
    for first_round in (True, False):
        complete = _send(batch, unsent, first_round, refused, collisions)
        unsure = [
            write
            for write in unsent
            if write not in refused and (not complete or (write.rows and write not in owner_ids))
        ]
        found = find_all([write.target for write in unsure], {WRITERS: 1})
        unsent = []
        for write in unsure:
            if (document := found.get(write.target)) is None:
                if write in collisions:  # Not with itself, then, but on another unique index.
                    refused[write] = collisions[write]
                else:
                    deleted.append(write)
                continue
            owner_ids[write] = document["_id"]
            if complete or (dig(document, f"{_SEEN}.{write.writer}") or 0) >= batch.sequence:
                continue
            if batch.attempts > 1 and (dig(document, _FLOOR) or 0) >= batch.sequence:
                refused[write] = _too_late(write)
            elif first_round:  # It lost the race to create the document, or pruning is due.
                unsent.append(write)
            else:
                refused[write] = write.target.missing("is of another class, without this tracker")
        if not unsent:
            break
        _prune({write.target: found[write.target] for write in unsent})

    failed = {*deleted, *refused}
    stored = [write for write in batch.writes if write not in failed]
    return Outcome(stored, _row_writes(stored, owner_ids), deleted, list(refused.items()))


def _send(
    batch: Batch,
    writes: Sequence[Write],
    first_round: bool,
    refused: dict[Write, TrackingError],
    collisions: dict[Write, TrackingError],
) -> bool:
    """Send one bulk write, and note its refusals. Return whether it applied all the rest."""
    operations = [_operation(batch, write, first_round) for write in writes]
    try:
        result = writes[0].target.collection.bulk_write(operations, ordered=False).bulk_api_result
    except BulkWriteError as error:
        result = dict(error.details)
        if result["writeConcernErrors"] or any(
            is_passing(e["code"]) for e in result["writeErrors"]
        ):
            raise
    for details in result["writeErrors"]:
        write = writes[details["index"]]
        errors = collisions if details["code"] == DUPLICATE_KEY else refused
        errors[write] = refusal(write.target.label, details)
    rest = sum(write not in refused for write in writes)
    return bool(result["nMatched"] + result["nUpserted"] == rest)


def _operation(batch: Batch, write: Write, first_round: bool) -> UpdateOne:
    stamp, lower = f"{_SEEN}.{write.writer}", {"$not": {"$gte": batch.sequence}}
    conditions = {**write.target.filter, stamp: lower}
    if batch.attempts > 1:  # A stamp from the earlier attempt may have been pruned.
        conditions[_FLOOR] = lower
    if first_round:
        conditions[_FLUSHES] = {"$not": {"$gte": PRUNE_AFTER}}
    update: Doc = {"$set": {stamp: batch.sequence}, "$inc": {_FLUSHES: 1}}
    for layout, amounts in write.tallies.values():
        layout.extend_update(update, layout.slots(amounts))
    if first_round and write.target.on_insert is not None:
        return UpdateOne(conditions, write.target.creating(update), upsert=True)
    return UpdateOne(conditions, update)


def _prune(documents: dict[Target, Doc]) -> None:
    """Drop old stamps where that is due, and record the highest dropped as the floor."""
    week_ago = time.time_ns() // 1000 - _WEEK_MICROSECONDS
    operations = []
    for target, document in documents.items():
        if (dig(document, _FLUSHES) or 0) < PRUNE_AFTER:
            continue
        newest_first = sorted(dig(document, _SEEN).items(), key=lambda stamp: -stamp[1])
        old = {
            f"{_SEEN}.{writer}": sequence
            for rank, (writer, sequence) in enumerate(newest_first)
            if rank >= MOST_KEPT or (rank >= ALWAYS_KEPT and sequence < week_ago)
        }
        update: Doc = {"$set": {_FLUSHES: 0}}
        if old:
            update |= {"$unset": dict.fromkeys(old, 1), "$max": {_FLOOR: max(old.values())}}
        # Matching the old stamps spares one that its writer has renewed since we read it.
        operations.append(UpdateOne(target.filter | old, update))
    if operations:
        next(iter(documents)).collection.bulk_write(operations, ordered=False)


def _row_writes(stored: Sequence[Write], owner_ids: dict[Write, object]) -> list[Write]:
    """Rows go after their owner: only then is its id known, and that it still exists."""
    return [
        Write(write.target.home.row(owner_ids[write], row), write.writer, tallies)
        for write in stored
        for row, tallies in write.rows.items()
    ]


def _too_late(write: Write) -> TrackingError:
    return RefusedError(
        f"Cannot tell whether {write.target.label} got an earlier copy of this write, because "
        "other writers have since pruned its stamps. It was not sent again."
    )
