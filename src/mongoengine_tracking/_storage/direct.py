"""Sending a write now: the document's update, and then one command for all of its rows."""

from collections.abc import Sequence

from pymongo.errors import AutoReconnect, ServerSelectionTimeoutError, WriteConcernError

from .documents import Doc
from .failures import after_total, explained, is_transient, partial_write
from .gateway import Change
from .write import Write


def send(
    write: Write, conditions: Doc, returning: Doc | None = None, more: Doc | None = None
) -> Doc | None:
    """Update the document, and return `returning` of it. `None` if it is missing or declines."""
    ref, commutes, update = write.ref, returning is None, write.update()
    if more:
        update |= more
    if not write.has_dependents:
        return ref.update(update, conditions, returning, create=True, commutes=commutes)
    write.prepare()
    if returning is None and ref.owner_id is None:
        returning = {"_id": 1}
    try:
        return ref.update(update, conditions, returning, create=True, commutes=commutes)
    except (AutoReconnect, WriteConcernError) as error:
        unsent = isinstance(error, ServerSelectionTimeoutError)
        if (
            unsent
            or not update
            or error.has_error_label("NoWritesPerformed")
            or is_transient(error)
        ):
            raise
        what = f"The total of {ref.label} may have been changed, and its aggregate rows were not"
        raise partial_write(what, error) from error


def send_dependents(write: Write, document: Doc, more: Sequence[Change] = ()) -> None:
    """Finish a write that `send` has applied, given the document that it returned."""
    changed_total = any(fmt.slot_format is None for fmt, _ in write.tallies.values())
    writes = write.dependents(document.get("_id", write.ref.match.get("_id"))).values()
    with after_total(write.ref.label, "adding to its aggregate rows", only_if=changed_total):
        apply_all([*more, *(Change(each.ref, each.update(), {}, upsert=True) for each in writes)])


def apply_all(changes: Sequence[Change]) -> None:
    """Send changes that need not follow the buffered writes, and raise for any that fails."""
    if changes:
        for index, error in changes[0].ref.gateway.apply(changes, commutes=True).failures.items():
            raise explained(changes[index].ref.label, error)
