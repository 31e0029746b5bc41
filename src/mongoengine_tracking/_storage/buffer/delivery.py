"""Sending one batch of buffered writes, so that each write is applied exactly once.

A client cannot tell a lost request from a lost reply, so a write that failed is simply sent again.
Its *stamp* makes that safe. A document's `WRITERS` field has this bookkeeping:

    seen       each writer's name, with the sequence number of its last write to the document
    flushes    how many buffered writes the document has had since its stamps were last pruned
    floor      the highest sequence number that has been pruned from `seen`

An update stores its write's sequence number in `seen`, and matches only while the number there is
lower. A bulk write reports only how many of its updates matched. If some did not, the documents
are read, and their stamps show which writes are stored.

A batch is sent in at most two *rounds*. A write needs the second round only if the first found
that its document had to be created, or that its document's stamps were due for pruning. A lost
reply does not cause another round. It causes another *attempt*, which starts with the first round.
"""

import time
from collections.abc import Mapping, Sequence

from bson.errors import BSONError
from pymongo.errors import (
    AutoReconnect,
    ConnectionFailure,
    InvalidOperation,
    OperationFailure,
    PyMongoError,
)

from ..._time.spans import DAY
from ...errors import DeclarationError, RefusedError, TrackingError
from ..encoding.format import WRITERS
from ..server.failures import translate_error
from ..server.gateway import Change
from ..server.refs import DocumentRef
from ..values.bson_values import BsonValue, Doc, get_path
from ..writing.write import Guard
from .writes import BufferedWrite

# A document's stamps are pruned after this many buffered writes. The newest `ALWAYS_KEPT` stamps
# stay. Older stamps go once they are a week old, or at once if `MOST_KEPT` stamps are newer.
PRUNE_AFTER = 100
ALWAYS_KEPT = 32
MOST_KEPT = 1000
_MICROSECONDS_PER_WEEK = 7 * DAY * 10**6

_SEEN = f"{WRITERS}.seen"
_FLUSHES = f"{WRITERS}.flushes"
_FLOOR = f"{WRITERS}.floor"


def deliver(batch: list[BufferedWrite], *, may_reconnect: bool = True) -> None:
    """Send a batch, and record in each write's `status` and `error` what became of the write.

    Only an outage raises. Any other error is recorded in the writes that it concerns, so that one
    bad write holds up no other.

    Args:
        batch: Stamped writes whose refs have the same `shape`.
        may_reconnect: Whether to try once more if the connection breaks.
    """
    batch = [write for write in batch if not write.has_ended]
    if not batch:
        return
    try:
        _send_in_rounds(batch)
    except Exception as error:
        if isinstance(error, AutoReconnect) and not error.timeout and may_reconnect:
            # One broken connection does not show that the server is away.
            deliver(batch, may_reconnect=False)
            return
        if _is_outage(error):
            raise
        cause = _translate_if_final(batch[0].ref.label, error)
        if isinstance(cause, PyMongoError) or len(batch) == 1:
            for write in batch:
                if not write.has_ended:
                    write.mark_failed(cause)
        else:
            # Any one write may have caused the error. Halve the batch until that write is alone.
            deliver(batch[::2])
            deliver(batch[1::2])


def _send_in_rounds(writes: Sequence[BufferedWrite]) -> None:
    """Make one attempt at some writes. A write that has not ended afterwards may be sent again."""
    gateway = writes[0].ref.gateway
    try:
        writes[0].ref.collections.prepare(gateway)
    except (DeclarationError, RefusedError) as fault:
        # The fault is the collection's, such as a missing index, so the writes wait for its repair.
        for write in writes:
            write.error = fault
        return
    for write in writes:
        write.attempts += 1
        write.error = None

    for is_first_round in (True, False):
        result = gateway.apply([_stamped_change(write, is_first_round) for write in writes])
        for index, error in result.failures.items():
            writes[index].mark_failed(translate_error(writes[index].ref.label, error))
        sent = [write for write in writes if write.error is None]
        all_applied = result.applied == len(sent)
        for write in sent:
            has_side_documents = bool(write.plan.side_collections())
            if has_side_documents and write.owner_id is None:
                write.owner_id = write.ref.owner_id  # This is `None` if only the server can tell.
            if all_applied and (write.owner_id is not None or not has_side_documents):
                write.mark_stored()

        # Read the document of each write that may not have matched, or still lacks its owner's id.
        unresolved = [write for write in sent if not write.has_ended]
        documents = gateway.find_each([write.ref for write in unresolved], {WRITERS: 1})
        for write in unresolved:
            _resolve_outcome(write, documents.get(write.ref), all_applied, is_first_round)

        writes = [write for write in unresolved if not write.has_ended and not write.error]
        if not writes:
            return
        prunings = []
        for write in writes:
            if _number_at(documents.get(write.ref), _FLUSHES) >= PRUNE_AFTER:
                prunings.append(_pruning_change(write.ref, documents[write.ref]))
        if prunings:
            gateway.apply(prunings)


def _stamped_change(write: BufferedWrite, is_first_round: bool) -> Change:
    """Return a write's update, which stores its stamp and matches only if the stamp is new."""
    stamp_path = f"{_SEEN}.{write.writer}"
    is_lower_or_absent = {"$not": {"$gte": write.sequence}}
    conditions: Doc = {stamp_path: is_lower_or_absent}
    if write.attempts > 1:
        # An earlier attempt may have been applied, and its stamp may have been pruned since.
        conditions[_FLOOR] = is_lower_or_absent
    if is_first_round:
        # A document that is due for pruning does not match, and so it is read and pruned.
        conditions[_FLUSHES] = {"$not": {"$gte": PRUNE_AFTER}}
    guard = Guard(conditions, {"$set": {stamp_path: write.sequence}, "$inc": {_FLUSHES: 1}})
    return write.plan.change(guard, upsert=is_first_round and write.ref.plain_upsert_is_safe)


def _resolve_outcome(
    write: BufferedWrite, document: Doc | None, was_applied: bool, is_first_round: bool
) -> None:
    """Work out from its document what became of a write, or leave the write for the second round.

    Args:
        write: A write whose update met no error.
        document: The document's `_id` and bookkeeping, or `None` if the document is missing.
        was_applied: Whether the server's reply has shown that the update matched.
        is_first_round: Whether a second round can follow.
    """
    if document is None:
        if was_applied or not is_first_round or not write.ref.can_create:
            write.mark_dropped()
            return
        try:
            write.ref.create()
        except (OperationFailure, TrackingError) as error:
            write.mark_failed(error)
    elif was_applied or _number_at(document, f"{_SEEN}.{write.writer}") >= write.sequence:
        write.owner_id = document["_id"]
        write.mark_stored()
    elif write.attempts > 1 and _number_at(document, _FLOOR) >= write.sequence:
        write.mark_dropped(
            RefusedError(
                f"Cannot tell whether {write.ref.label} got an earlier copy of this write, because "
                "other writers have since pruned its stamps. It was not sent again."
            )
        )
    elif not is_first_round:
        # The stamps allowed the update, so the ref's own condition on the class did not match.
        write.mark_dropped(write.ref.missing_error("is of another class, without this tracker"))


def _pruning_change(ref: DocumentRef, document: Doc) -> Change:
    """Return the change that removes a document's old stamps, and raises its floor to match."""
    seen = get_path(document, _SEEN)
    writers = seen if isinstance(seen, Mapping) else {}
    newest_first = sorted(((_number_at(seen, writer), writer) for writer in writers), reverse=True)
    week_ago = time.time_ns() // 1000 - _MICROSECONDS_PER_WEEK
    old_stamps = {}
    for rank, (sequence, writer) in enumerate(newest_first):
        is_old = rank >= MOST_KEPT or (rank >= ALWAYS_KEPT and sequence < week_ago)
        if sequence and is_old:
            old_stamps[f"{_SEEN}.{writer}"] = sequence

    update: Doc = {"$set": {_FLUSHES: 0}}
    if old_stamps:
        update["$unset"] = dict.fromkeys(old_stamps, 1)
        update["$max"] = {_FLOOR: max(old_stamps.values())}
    # The old stamps are also the filter, so a stamp that was renewed since the read is not lost.
    return Change(ref, update, old_stamps)


def _number_at(document: BsonValue, path: str) -> float:
    """Return a number of the bookkeeping, or 0 if it is absent or was overwritten by hand."""
    value = get_path(document, path)
    return value if isinstance(value, int | float) else 0


def _is_outage(error: Exception) -> bool:
    if isinstance(error, ConnectionFailure):
        return True
    return isinstance(error, PyMongoError) and error.timeout


def _translate_if_final(label: str, error: Exception) -> Exception:
    """Return a `TrackingError` for an error that is known to be final, and any other unchanged.

    The difference matters because a `TrackingError` ends a write, and any other error keeps it.
    """
    if isinstance(error, OperationFailure):
        return translate_error(label, error)
    if isinstance(error, InvalidOperation):
        return RefusedError(f"Call flush() before disconnect(). {error}")
    if isinstance(error, OverflowError):
        return RefusedError(f"The buffered amounts of one hour of {label} add up to past ±2**63.")
    if isinstance(error, BSONError | UnicodeError):
        return RefusedError(f"The write to {label} cannot be encoded: {error!r}")
    return error
