"""Sending a write now: the document's update, and then one command for all of its rows."""

from pymongo.errors import AutoReconnect, ServerSelectionTimeoutError, WriteConcernError

from .documents import Doc
from .failures import after_total, explained, is_transient, partial_write
from .gateway import Change
from .write import Write


def send(write: Write, conditions: Doc, returning: Doc | None = None) -> Doc | None:
    """Update the document, and return `returning` of it. `None` if it is missing or declines."""
    ref, commutes = write.ref, returning is None
    if not write.rows:
        return ref.update(write.update(), conditions, returning, create=True, commutes=commutes)
    write.prepare()
    if returning is None and ref.owner_id is None:
        returning = {"_id": 1}
    try:
        return ref.update(write.update(), conditions, returning, create=True, commutes=commutes)
    except (AutoReconnect, WriteConcernError) as error:
        unsent = isinstance(error, ServerSelectionTimeoutError)
        if unsent or error.has_error_label("NoWritesPerformed") or is_transient(error):
            raise
        what = f"The total of {ref.label} may have been changed, and its aggregate rows were not"
        raise partial_write(what, error) from error


def send_dependents(write: Write, document: Doc) -> None:
    """Finish a write that `send` has applied, given the document that it returned."""
    with after_total(write.ref.label, "adding to its aggregate rows"):
        writes = write.dependents(document.get("_id", write.ref.match.get("_id")))
        changes = [Change(each.ref, each.update(), {}, upsert=True) for each in writes]
        for index, error in writes[0].ref.gateway.apply(changes, commutes=True).failures.items():
            raise explained(writes[index].ref.label, error)
