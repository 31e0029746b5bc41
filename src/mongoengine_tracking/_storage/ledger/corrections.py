"""What `set`, `erase` and `clear` do to the idempotency keys of the counts that they change.

An erase releases its keys, so that the same events can be imported again. A `set` leaves its keys
in use, so that a redelivered event cannot undo the correction. ledger.py explains the terms.
"""

import os

from ..._time.spans import FOREVER
from ..server.rows import RowFilter, expression_to_clear
from ..stores.store import TrackerStore
from ..values.bson_values import Doc, get_path
from ..values.expressions import select
from ..writing.contention import MAX_ATTEMPTS, Backoff, contention_error
from ..writing.replacing import Replacement
from .ledger import read_ledger, spilled_keys_filter


def ledger_fields(replacement: Replacement) -> Doc:
    """Return the fields with which a replacement's pipeline also records itself in the ledger.

    A limited span adds a correction to the ledger's entries. Erasing everything replaces the ledger
    with a `cleared` field that names it. Call `finish_correction` after that update.
    """
    path, span = replacement.fmt.once_path, replacement.span
    ledger = f"${path}"
    new_ledger: Doc
    if span == FOREVER:
        new_ledger = {"cleared": f"{ledger}.id"}
    else:
        entry = {"key": None, "until": 0, "id": os.urandom(8), "from": span.start, "to": span.end}
        if replacement.amounts:
            entry["set"] = True
        entries = {"$concatArrays": [f"{ledger}.keys", {"$literal": [entry]}]}
        new_ledger = {"$mergeObjects": [ledger, {"keys": entries}]}
    ledger_exists = {"$ifNull": [f"{ledger}.id", False]}
    return {path: {"$cond": [ledger_exists, new_ledger, ledger]}}


def finish_correction(store: TrackerStore, document: Doc) -> None:
    """Apply a correction to the spilled keys too. `document` is as the replacement left it.

    This also starts a new epoch, so that a repeat of a replaced write cannot add to its rows again.
    """
    ledger = get_path(document, store.fmt.once_path) or {}
    if "cleared" in ledger:
        spilled_keys = spilled_keys_filter(document["_id"], ledger["cleared"])
        store.locate().collections.once.delete_many(spilled_keys)
    if "id" in ledger:
        _start_new_epoch(store)


def detach_keys_from_rows(store: TrackerStore, chosen: RowFilter) -> None:
    """Remove the chosen rows and their pairs from every key's list of rows.

    Call this before those rows are cleared, so that no repeat or refund changes them again.
    """
    id_path = f"{store.fmt.once_path}.id"
    if get_path(store.locate().find({id_path: 1}), id_path) is None:
        return
    _start_new_epoch(store)  # Every key is then in the side collection, where it can be changed.
    ledger = read_ledger(store, None)
    if ledger is None or not ledger.exists:
        return
    ns = {"$arrayElemAt": ["$$this", 0]}
    key_text = {"$arrayElemAt": ["$$this", 1]}
    is_cleared = expression_to_clear(chosen, ns, key_text)
    other_rows = select("$rows", {"$not": [is_cleared]})
    lists_a_cleared_row = {"rows": {"$exists": True}, "$expr": {"$ne": ["$rows", other_rows]}}
    ledger.update_spilled_keys(lists_a_cleared_row, [{"$set": {"rows": other_rows}}])
    _start_new_epoch(store)  # This stops any refund that has already read the old list of rows.


def _start_new_epoch(store: TrackerStore) -> None:
    """Spill the ledger, unless another writer does so first."""
    first_epoch = None
    backoff = Backoff()
    for _ in range(MAX_ATTEMPTS):
        ledger = read_ledger(store, None)
        if ledger is None or not ledger.exists:
            return
        if first_epoch is None:
            first_epoch = ledger.epoch
        if ledger.epoch != first_epoch or ledger.spill():
            return
        backoff.wait()
    raise contention_error(store.locate())
