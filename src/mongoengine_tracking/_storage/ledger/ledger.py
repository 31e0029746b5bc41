"""The ledger, which stores the idempotency keys of `once=` without a transaction.

In this module, a *key* is the hash of an idempotency key. A key *holds* from the write that used it
until its `until` time passes, or until a refund or an erase *releases* it.

A document has a short log for each tracker, its *ledger*. The update that changes the counts also
adds an *entry* to the ledger, so the counts and the keys always agree. There are three kinds:

    a write       has its key, its `until`, and the slot, the amount and the rows that it added to
    a refund      is like a write, but has the opposite amount and an `until` of 0
    a correction  has no key, and has the span of time that an erase or a `set` has emptied

An erase releases the keys of its span. After a `set` those keys still hold, but each has its amount
under `replaced` and has no rows, because nothing is left to refund.

A full ledger is *spilled*. The latest state of each of its keys is copied to a side collection, and
then one update empties the ledger and raises its *epoch*. A writer reads the ledger first and the
side collection second, and its update matches only in the epoch that it read. So a writer cannot
miss a key that is moving from one to the other.

No entry can be added to a full ledger, so every writer of a busy document needs the same spill at
the same moment. The first writer *claims* the spill, and the others wait. The claim only saves
work: a spill is still correct if its claim has lapsed, and other writers are repeating the spill.

Aggregate rows are updated after their owner, so a crash can leave an entry *unfinished*: counted in
the total, but not in all of its rows. The entry lists its rows, so any later caller can finish it.
A row stores a *token* for each of the last entries that it has received, and rejects the entries of
earlier epochs. So finishing an entry twice adds nothing twice.

"Format 2" is the stored format of version 0.2.0, whose entries have fewer fields.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Sequence
from hashlib import blake2b

import bson
from bson import ObjectId

from ..._time.spans import DAY
from ..._time.zones import UTC
from ..server.failures import is_final, reporting_partial_write
from ..server.gateway import Change
from ..server.refs import DocumentRef, row_ref
from ..server.sessions import in_transaction
from ..stores.store import TrackerStore
from ..values.bson_values import Doc, get_path, storable
from ..writing.write import Guard, Write, WritePart

# A ledger is full at this many entries, or sooner at this many bytes if its entries list many rows.
MAX_LEDGER_ENTRIES = 32
_MAX_LEDGER_BYTES = 4800
# How long other writers wait for a claimed spill, whose writer may have died.
CLAIM_MILLISECONDS = 1000
# A spilled key's `version` is the epoch times this number, plus the number of entries that the
# spill saw. A lower version never replaces a higher one, so a slow spill cannot undo a later spill.
_VERSIONS_PER_EPOCH = 2**16
# The fields of a key's state that say what its write added.
_ADDITION_FIELDS = ("start", "amount", "rows", "replaced")
_RELEASED: Doc = {"until": 0}
_SERVER_MILLISECONDS = {"$toLong": "$$NOW"}

_log = logging.getLogger("mongoengine_tracking")


class Ledger:
    """One tracker's ledger as `read_ledger` found it, and what the ledger says about one key.

    Args:
        store: The tracker.
        document: The owner's `_id`, its `ledger`, the server's time as `now`, the time of any
            claim as `claimed_at`, and as `spilled` a list that has the key's document from the
            side collection, if there is one.
        key: The key, or `None` if the caller is interested in no particular key.

    Attributes:
        epoch: The ledger's epoch.
        counted_write: The entry or spilled state of the write for which the key still holds, or
            `None` if the key is free to be used.
    """

    def __init__(self, store: TrackerStore, document: Doc, key: bytes | None) -> None:
        self._store = store
        self._ref = store.locate()
        self._path = store.fmt.once_path
        self._key = key
        self._owner_id = document["_id"]
        self._server_milliseconds: int = document["now"]
        self._claimed_at: int | None = document["claimed_at"]
        self._stored: Doc = document.get("ledger", {})
        self._entries: list[Doc] = self._stored.get("keys", [])
        self.epoch: int = self._stored.get("epoch", 0)

        # The entries that can change the key's state: its own entries, and every correction.
        self._key_entries = [entry for entry in self._entries if entry["key"] in (key, None)]
        spilled = {key: document["spilled"][0]} if document["spilled"] else {}
        state = _states_after(spilled, self._key_entries).get(key)
        self.counted_write = state if state and state["until"] > now_in_milliseconds() else None
        self._was_released = state is not None and _is_released(state)

    @property
    def exists(self) -> bool:
        """Whether the ledger is stored. The tracker's first write with a key creates it."""
        return "id" in self._stored

    def prepare_entry(self, entry: Doc) -> Guard | None:
        """Do what must come before a new entry for the key, and return the guard that adds it.

        The guard matches only while the ledger says the same about the key as when it was read.
        If the ledger is full, its keys are copied to the side collection now, and the guarded
        update completes the spill.

        Return `None` if the ledger has changed or is about to, and has to be read again.
        """
        path = self._path
        epoch = self.epoch
        is_reused = self._was_released or _is_released(entry)
        if is_reused:
            entry = entry | {"reused": True}  # `_token` reads this.

        is_full = (
            len(self._entries) >= MAX_LEDGER_ENTRIES
            or len(bson.encode(self._stored)) >= _MAX_LEDGER_BYTES
        )
        if is_full:
            if not self._copy_to_side_collection():
                return None
            receipt = self._next_epoch_update([entry])
            return Guard(self._unchanged_filter(), receipt, _row_guard(path, epoch + 1, entry))

        # An interrupted call is usually finished by the caller who repeats it. But nobody repeats
        # a write after its refund, or a refund after its key is used again. So this call has to
        # finish the key's earlier entries.
        has_rows = any("rows" in earlier for earlier in self._key_entries)
        if is_reused and has_rows and not self.finish_key_entries():
            return None

        # Other keys' entries may arrive meanwhile, as long as they leave room for this entry.
        known_ids = [earlier.get("id") for earlier in self._key_entries]
        newer_key_entry = {"key": {"$in": [self._key, None]}, "id": {"$nin": known_ids}}
        conditions = self._has_entries_filter(self._key_entries) | {
            f"{path}.keys.{MAX_LEDGER_ENTRIES - 1}": {"$exists": False},
            "$nor": [{f"{path}.keys": {"$elemMatch": newer_key_entry}}],
        }
        receipt = {"$push": {f"{path}.keys": entry}}
        if not self.exists:
            # Rows may have outlived an earlier document with this id. Starting from the time puts
            # the new ledger past any epoch that those rows remember.
            epoch = max(epoch, self._server_milliseconds)
            receipt["$set"] = {f"{path}.id": ObjectId(), f"{path}.epoch": epoch}
        return Guard(conditions, receipt, _row_guard(path, epoch, entry))

    def finish_key_entries(self) -> bool:
        """Make sure that the key's entries are durable, and have reached all of their rows.

        Return `False` if the ledger has changed, and has to be read again.
        """
        if not self._key_entries:
            return True
        with reporting_partial_write(self._ref.label, "adding to its aggregate rows"):
            changes = self._missing_row_changes(self._key_entries)
        if not changes and "rows" in self._key_entries[-1]:
            return True  # Rows are written only after their entry is durable, so this entry is.
        if not self._confirm_durable(self._has_entries_filter(self._key_entries)):
            return False
        with reporting_partial_write(self._ref.label, "adding to its aggregate rows"):
            self._ref.collections.rows.apply_all(changes)
        return True

    def refund_rows(self, entry: Doc, guard: Guard) -> None:
        """Apply a refund's entry to its rows, after the update with `guard` has stored it."""
        assert guard.on_sides is not None
        # A missing row is not created: it has been erased, together with the write's amount.
        changes = [write.change(guard.on_sides, upsert=False) for write in self._row_writes(entry)]
        with reporting_partial_write(self._ref.label, "changing its aggregate rows"):
            self._ref.collections.rows.apply_all(changes)

    def spill(self) -> bool:
        """Spill the ledger. Return `False` if another writer has changed it, or is spilling it."""
        if not self._copy_to_side_collection():
            return False
        update = self._next_epoch_update([])
        return self._ref.update(update, self._unchanged_filter(), flush_first=False) is not None

    def finish_claimed_spill(self) -> None:
        """Spill the ledger if the key's writer has claimed the spill, but will add no entry."""
        if self._has_own_claim():
            self.spill()

    def update_spilled_keys(self, query: Doc, pipeline: list[Doc]) -> None:
        """Apply an update pipeline to the keys that earlier epochs spilled and that match `query`.

        The update raises the keys' version, so that a slow spill of an earlier epoch cannot change
        the keys back.
        """
        version = self.epoch * _VERSIONS_PER_EPOCH
        earlier_keys = spilled_keys_filter(self._owner_id, self._stored["id"])
        earlier_keys["version"] = {"$lte": version}
        self._ref.collections.once.update_many(
            earlier_keys | query, [*pipeline, {"$set": {"version": version}}]
        )

    def _copy_to_side_collection(self) -> bool:
        """Take the first step of a spill: finish every entry, and store each key's state.

        Any number of callers may do this at once, and each may stop at any point. Return `False`
        if the ledger has changed or another writer has claimed the spill.
        """
        if self._is_claimed_by_another_writer():
            return False
        collections = self._ref.collections
        row_changes = self._missing_row_changes(self._entries)
        # A row that an erase has deleted also looks unfinished. An erase changes the ledger first,
        # so checking the ledger after reading the rows keeps such a row from being written again.
        if not self._claim_spill():
            return False
        if row_changes:
            failures = collections.rows.apply(row_changes, flush_first=False).failures
            for index, error in failures.items():
                if not is_final(error):
                    raise error
                # The entry's writer has had this error. Raising it here too would let one row
                # keep the ledger full for good.
                _log.error("Dropped a count under %s: %s", row_changes[index].ref.label, error)

        states = _states_after({}, self._entries)
        collections.once.apply_all(
            [self._spilled_key_change(key, state) for key, state in states.items()]
        )
        for entry in self._entries:
            if _is_correction(entry):
                in_span = {"start": {"$gte": entry["from"], "$lt": entry["to"]}}
                self.update_spilled_keys(in_span, _corrected_on_server(entry))
        return True

    def _has_own_claim(self) -> bool:
        """A claim names its writer's key, so a repeat of an interrupted call need not wait."""
        return self._claimed_at is not None and self._stored["claim"]["key"] == self._key

    def _is_claimed_by_another_writer(self) -> bool:
        if self._claimed_at is None or self._has_own_claim():
            return False
        age = self._server_milliseconds - self._claimed_at
        return abs(age) < CLAIM_MILLISECONDS  # A new primary's clock may be behind.

    def _claim_spill(self) -> bool:
        """Claim the spill, unless the ledger or its claim has changed since it was read.

        Like `_confirm_durable`, this update waits until no failover can undo the entries.
        """
        path = f"{self._path}.claim"
        update = {"$set": {f"{path}.key": self._key}, "$currentDate": {f"{path}.at": True}}
        same_claim = {f"{path}.key": get_path(self._stored, "claim.key")}
        conditions = self._unchanged_filter() | same_claim
        return self._ref.update(update, conditions, flush_first=False) is not None

    def _next_epoch_update(self, entries: list[Doc]) -> Doc:
        """Return the update that completes a spill, and starts the next epoch with `entries`."""
        path = self._path
        return {
            "$set": {f"{path}.keys": entries, f"{path}.epoch": self.epoch + 1},
            "$unset": {f"{path}.claim": 1},
        }

    def _spilled_key_change(self, key: bytes | None, state: Doc) -> Change:
        """Return the change that stores a key's state, unless a later spill has stored the key."""
        version = self.epoch * _VERSIONS_PER_EPOCH + len(self._entries)
        fields = {"tracked_id": self._owner_id, "ns": None, "until": state["until"]}
        if not _is_released(state):
            fields |= {field: state[field] for field in _ADDITION_FIELDS if field in state}

        # The server deletes the key's document by the server's own clock. It does so a day late,
        # in case a writer's clock is behind, and at a midnight, so that racing spills agree.
        milliseconds_left = max(state["until"] - now_in_milliseconds(), 0)
        until_on_server = (self._server_milliseconds + milliseconds_left) / 1000
        midnight_before = until_on_server // DAY * DAY
        update: Doc = {
            "$set": {**fields, "version": version},
            "$max": {"expires_at": UTC.moment(midnight_before + 2 * DAY)},
        }
        absent_fields = [field for field in _ADDITION_FIELDS if field not in fields]
        if absent_fields:
            update["$unset"] = dict.fromkeys(absent_fields, 1)
        ref = _spilled_key_ref(self._ref, self._stored["id"], key)
        return Change(ref, update, {"version": {"$not": {"$gt": version}}}, upsert=True)

    def _missing_row_changes(self, entries: Sequence[Doc]) -> list[Change]:
        """Read the rows of some entries, and return a change for each row that lacks an entry."""
        writes = [(write, entry) for entry in entries for write in self._row_writes(entry)]
        tokens_path = f"{self._path}.taken"
        refs = [write.ref for write, _entry in writes]
        rows = self._ref.collections.rows.find_each(refs, {tokens_path: 1})
        changes = []
        for write, entry in writes:
            tokens = get_path(rows.get(write.ref), tokens_path) or ()
            if _token(entry) not in tokens:
                changes.append(write.change(_row_guard(self._path, self.epoch, entry)))
        return changes

    def _row_writes(self, entry: Doc) -> list[Write]:
        """Return the write of an entry's amount to each of the rows that the entry lists."""
        storage, fmt = self._store.storage, self._store.fmt
        writes = []
        for ns, key_text in entry.get("rows", ()):
            amounts = {entry["start"]: fmt.codec.amount({"total": entry["amount"]})}
            ref = row_ref(self._ref.collections, self._owner_id, (ns, key_text))
            writes.append(Write(ref, [WritePart(storage, fmt, ref.row, amounts)]))
        return writes

    def _confirm_durable(self, conditions: Doc) -> bool:
        """Return whether the document matches `conditions`, and no failover can undo that.

        A read may see a write that a failover later undoes. An empty update changes nothing, but
        like any write it waits until what it matched is replicated.
        """
        return self._ref.update({}, conditions, flush_first=False) is not None

    def _has_entries_filter(self, entries: Sequence[Doc]) -> Doc:
        """Return a filter for this epoch of this ledger, with `entries` still in their positions.

        The epoch and the length are not enough. After a failover, the entries that were undone may
        be added again in any order, or not at all.
        """
        path = self._path
        conditions = {f"{path}.{field}": self._stored.get(field) for field in ("id", "epoch")}
        for position, entry in enumerate(self._entries):
            if entry in entries:
                field = "id" if "id" in entry else "key"  # Format 2 gave an entry no id.
                conditions[f"{path}.keys.{position}.{field}"] = entry[field]
        return conditions

    def _unchanged_filter(self) -> Doc:
        """Return a filter that matches while the ledger is exactly as it was read."""
        next_entry = f"{self._path}.keys.{len(self._entries)}"
        return self._has_entries_filter(self._entries) | {next_entry: {"$exists": False}}


def read_ledger(store: TrackerStore, key: bytes | None) -> Ledger | None:
    """Read a tracker's ledger and a key's spilled state. Return `None` if the document is missing.

    One command usually reads both. Under a collation or in a transaction, the key needs a second.

    Args:
        store: The tracker.
        key: The key, or `None` to read only the ledger.
    """
    ref = store.locate()
    path = store.fmt.once_path
    side_collection = ref.collections.once
    # The server kills a `$lookup` if its collection is created meanwhile, as by a racing spill.
    ref.collections.prepare(side_collection)
    spilled_id = {"ledger": {"$ifNull": [f"${path}.id", 0]}, "key": {"$literal": key}}
    fields = {
        "ledger": f"${path}",
        "wanted": spilled_id,
        "now": _SERVER_MILLISECONDS,
        "claimed_at": {"$toLong": f"${path}.claim.at"},
    }

    # A `$lookup` would inherit a collation, and could then not use the side collection's index.
    # Before MongoDB 8.0, a `$lookup` in a transaction cannot read a sharded collection.
    is_collated = ref.options or ref.collections.is_collated
    if not is_collated and not in_transaction(ref.collections.client):
        lookup = {
            "from": side_collection.name,
            "localField": "wanted",
            "foreignField": "_id",
            "as": "spilled",
        }
        match = ref.filter | store.conditions
        pipeline: list[Doc] = [{"$match": match}, {"$project": fields}, {"$lookup": lookup}]
        documents = list(ref.gateway.aggregate(pipeline, flush_first=False))
        return Ledger(store, documents[0], key) if documents else None

    document = ref.gateway.find_one(ref, fields, store.conditions, flush_first=False)
    if document is None:
        return None
    key_ref = _spilled_key_ref(ref, document["wanted"]["ledger"], key)
    spilled = side_collection.find_one(key_ref, None, {}, flush_first=False)
    document["spilled"] = [spilled] if spilled else []
    return Ledger(store, document, key)


def new_entry(key: bytes, *, until: int, start: int, amount: object, rows: list[list[str]]) -> Doc:
    """Return the entry of a write or of a refund.

    Args:
        key: The hash of the idempotency key.
        until: When the key stops holding, in milliseconds. A refund has 0.
        start: The start of the slot that the amount is added to.
        amount: The number that is added.
        rows: The aggregate's name and the aggregate key of each row that the amount is added to.
    """
    entry = {"key": key, "until": until, "id": os.urandom(8)}
    entry |= {"start": start, "amount": storable(amount)}
    if rows:
        entry["rows"] = rows
    return entry


def _states_after(
    states: dict[bytes | None, Doc], entries: Sequence[Doc]
) -> dict[bytes | None, Doc]:
    """Apply entries in order to `states`, which has the state of each key, and return `states`."""
    for entry in entries:
        if not _is_correction(entry):
            states[entry["key"]] = entry
            continue
        for key, state in states.items():
            # Format 2 did not record every key's slot. Such a key holds until it expires.
            if "start" in state and entry["from"] <= state["start"] < entry["to"]:
                states[key] = _corrected(state, entry)
    return states


def _corrected(state: Doc, correction: Doc) -> Doc:
    """Return the state of a key after an erase or a `set` has emptied the key's slot."""
    if "set" not in correction or _is_released(state):
        return _RELEASED
    return {"until": state["until"], "start": state["start"], "replaced": charged_amount(state)}


def _corrected_on_server(correction: Doc) -> list[Doc]:
    """Return the update pipeline that does to spilled keys what `_corrected` does."""
    if "set" not in correction:
        return [{"$set": _RELEASED}, {"$unset": list(_ADDITION_FIELDS)}]
    charged = {"$ifNull": ["$amount", "$replaced"]}
    return [{"$set": {"replaced": charged}}, {"$unset": ["amount", "rows"]}]


def charged_amount(state: Doc) -> object:
    """Return the stored amount of a key's write, or `None` if format 2 did not record it."""
    return state.get("amount", state.get("replaced"))


def _is_correction(entry: Doc) -> bool:
    return entry["key"] is None


def _is_released(state: Doc) -> bool:
    """Return whether an entry, or a spilled key's state, comes from a refund or an erase."""
    return bool(state["until"] == 0)


def spilled_keys_filter(owner_id: object, ledger_id: object) -> Doc:
    return {"tracked_id": {"$eq": owner_id}, "_id.ledger": ledger_id}


def _spilled_key_ref(owner: DocumentRef, ledger_id: object, key: bytes | None) -> DocumentRef:
    match = {"_id": {"ledger": ledger_id, "key": key}}
    return DocumentRef(owner.collections, owner.collections.once, match, "a key")


def _row_guard(path: str, epoch: int, entry: Doc) -> Guard:
    """Return the guard that lets a row receive an entry once, and only until a later epoch."""
    token = _token(entry)
    return Guard(
        {f"{path}.epoch": {"$not": {"$gt": epoch}}, f"{path}.taken": {"$ne": token}},
        {
            "$max": {f"{path}.epoch": epoch},
            "$push": {f"{path}.taken": {"$each": [token], "$slice": -MAX_LEDGER_ENTRIES}},
        },
    )


def _token(entry: Doc) -> bytes:
    """Return the token by which a row recognises an entry.

    The key and `until` usually tell entries apart. They may not if the key was released and used
    again at once, so a refund and any write after a release use the entry's random id.
    """
    if entry.get("reused"):
        return bytes(entry["id"])
    return blake2b(entry["key"] + b"%d" % entry["until"], digest_size=8).digest()


def now_in_milliseconds() -> int:
    return round(time.time() * 1000)
