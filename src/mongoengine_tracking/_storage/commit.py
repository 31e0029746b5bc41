"""The one route of a direct write: the owner, then its side documents, then upkeep."""

from collections.abc import Sequence

from pymongo.errors import (
    AutoReconnect,
    PyMongoError,
    ServerSelectionTimeoutError,
    WriteConcernError,
)

from ..errors import TrackingError
from .documents import Doc
from .failures import TooLargeError, is_transient, partial_write, reporting_partial_write
from .history.upkeep import make_room
from .refs import DocumentRef
from .write import NO_GUARD, Guard, Write


def commit(write: Write, guard: Guard = NO_GUARD, returning: Doc | None = None) -> Doc | None:
    """Store a write.

    Return the `returning` fields of the document as the write left them. The result is `None`,
    and nothing is written, if the document is missing or the guard declines.
    """
    ref, update = write.ref, write.update(guard)
    side_collections = write.side_collections()
    for gateway in side_collections:
        ref.collections.prepare(gateway)
    # Adding commutes with the buffered writes, unless the caller is to see the result.
    flush_first = returning is not None
    if side_collections and returning is None and ref.owner_id is None:
        returning = {"_id": 1}

    try:
        document = ref.update(update, guard.filter, returning, create=True, flush_first=flush_first)
    except TooLargeError:
        if not make_room(write):
            raise
        return commit(write, guard, returning)
    except (AutoReconnect, WriteConcernError) as error:
        if side_collections and update and _may_be_applied(error):
            what = (
                f"The total of {ref.label} may have been changed, and its aggregate rows were not"
            )
            raise partial_write(what, error) from error
        raise
    if document is None:
        return None

    if side_collections:
        sides = write.sides(document.get("_id", ref.match.get("_id")))
        _commit_sides(ref, sides, guard.on_sides or NO_GUARD, changed_total=bool(update))
    if write.may_grow:
        upkeep([write], is_direct=True)
    return document


def _commit_sides(
    owner: DocumentRef, sides: list[Write], guard: Guard, *, changed_total: bool
) -> None:
    try:
        sides[0].ref.gateway.apply_all([side.change(guard) for side in sides])
    except (PyMongoError, TrackingError):
        with reporting_partial_write(
            owner.label, "adding to its aggregate rows", only_if=changed_total
        ):
            raise
    upkeep(sides, is_direct=True)


def upkeep(writes: Sequence[Write], *, is_direct: bool) -> None:
    """Archive and compact what is due, after some stored writes to one collection."""
    done = []
    for write in writes:
        for part in write.parts:
            if part.storage not in done:
                done.append(part.storage)
                part.storage.upkeep(writes, is_direct)


def _may_be_applied(error: AutoReconnect | WriteConcernError) -> bool:
    if isinstance(error, ServerSelectionTimeoutError) or is_transient(error):
        return False
    return not error.has_error_label("NoWritesPerformed")
