"""Sending a `Write` to the server at once. This is a *direct* write, as opposed to a buffered one.

Every direct write takes the same three steps:

1. Update the owner. If the owner is missing, stop.
2. Update the side documents (rows, or open documents) in one more command, if there are any.
3. Do any *upkeep* that is due: archive old days, or pack a sketch's log.

Steps 1 and 2 are not atomic together, so a failure between them is a `PartialWriteError`.
"""

from collections.abc import Sequence

from pymongo.errors import (
    AutoReconnect,
    PyMongoError,
    ServerSelectionTimeoutError,
    WriteConcernError,
)

from ...errors import TrackingError
from ..server.failures import (
    TooLargeError,
    is_transient,
    partial_write_error,
    reporting_partial_write,
)
from ..server.refs import DocumentRef
from ..values.bson_values import Doc
from .write import NO_GUARD, Guard, Write


def commit(write: Write, guard: Guard = NO_GUARD, returning: Doc | None = None) -> Doc | None:
    """Store a write in its owner and in its side documents.

    Args:
        write: What to add.
        guard: A condition that the owner must meet for the write to be applied.
        returning: A projection of the owner's fields to return, as the write left them.

    Returns:
        The fields that were asked for, which may be an empty dict. The result is `None`, and
        nothing is written, if the owner is missing or does not meet the guard.
    """
    ref = write.ref
    update = write.update(guard)
    side_collections = write.side_collections()
    for gateway in side_collections:
        ref.collections.prepare(gateway)

    # Additions give the same result in any order. So buffered writes have to be sent first only if
    # the caller is going to see the result.
    flush_first = returning is not None
    # Side documents name their owner by its id. After an upsert, only the server knows that id.
    if side_collections and returning is None and ref.owner_id is None:
        returning = {"_id": 1}

    try:
        document = ref.update(update, guard.filter, returning, create=True, flush_first=flush_first)
    except TooLargeError:
        if not make_room(write):
            raise
        return commit(write, guard, returning)
    except (AutoReconnect, WriteConcernError) as error:
        if side_collections and update and _may_have_been_applied(error):
            outcome = (
                f"The total of {ref.label} may have been changed, and its aggregate rows were not"
            )
            raise partial_write_error(outcome, error) from error
        raise
    if document is None:
        return None

    if side_collections:
        owner_id = document.get("_id", ref.match.get("_id"))
        # A sketch stores nothing in its owner, so the owner's update is then empty.
        _commit_side_writes(
            ref, write.side_writes(owner_id), guard.on_sides or NO_GUARD, changed_owner=bool(update)
        )
    upkeep([write])
    return document


def _commit_side_writes(
    owner: DocumentRef, side_writes: list[Write], guard: Guard, *, changed_owner: bool
) -> None:
    """Send the writes to an owner's side documents in one command, and then do their upkeep."""
    gateway = side_writes[0].ref.gateway
    try:
        gateway.apply_all([write.change(guard) for write in side_writes])
    except (PyMongoError, TrackingError):
        # The context is entered only after a failure, so that a successful write does not pay for
        # building the label. It turns the error into a `PartialWriteError`.
        step = "adding to its aggregate rows"
        with reporting_partial_write(owner.label, step, only_if=changed_owner):
            raise
    upkeep(side_writes)


def upkeep(writes: Sequence[Write]) -> None:
    """Archive and pack whatever is due, after writes to one collection have been stored.

    Each storage that the writes use is called once.
    """
    called_storages = []
    for write in writes:
        for part in write.parts:
            if part.storage not in called_storages:
                called_storages.append(part.storage)
                part.storage.upkeep(writes)


def make_room(write: Write) -> bool:
    """Have each storage shrink the document of a write that did not fit. Return whether any did."""
    has_shrunk = False
    for storage in dict.fromkeys(part.storage for part in write.parts):
        has_shrunk |= storage.make_room(write)
    return has_shrunk


def _may_have_been_applied(error: AutoReconnect | WriteConcernError) -> bool:
    """Return `False` only if the error shows that the server has not kept the update."""
    if isinstance(error, ServerSelectionTimeoutError) or is_transient(error):
        return False
    return not error.has_error_label("NoWritesPerformed")
