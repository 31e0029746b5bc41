"""Counting once for a key, and taking that count back, with no transaction.

A document has a short log for each tracker, its *ledger*. An update that changes the counts also
adds an entry to the ledger, so the counts and the keys always agree. There are three entries:

    a write    its key, until when the key holds, and the slot, amount and rows that it went to
    a refund   the same with the opposite amount, and a key that does not hold
    an erase   no key, and the span of time whose keys are released

A full ledger is *spilled*: the latest state of each key is copied to a side collection, and then
the ledger is emptied and its epoch is raised. A writer reads the ledger and then the side
collection, and its update needs the epoch that it read, so no key can slip between the two.

Since an entry names its rows, any later caller can finish it. A row remembers the tokens of the
entries that it has taken in the latest epoch, and takes no entry of an earlier epoch.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Sequence
from hashlib import blake2b

import bson
from bson import ObjectId

from ..._time.spans import DAY, FOREVER, Span
from ..._time.zones import UTC
from ..documents import Doc, get_path, storable
from ..expressions import select
from ..failures import is_final, reporting_partial_write
from ..format import TrackerFormat
from ..gateway import Change
from ..refs import DocumentRef, row_ref
from ..rows import RowFilter
from ..store import Store
from ..write import Guard, Write, WritePart
from .contention import ATTEMPTS, contention_error

LEDGER_ENTRIES = 32
_LEDGER_BYTES = 4800  # Entries that name many rows fill it sooner.
_SERVER_TIME = {"$toLong": "$$NOW"}  # In milliseconds.
_VERSIONS_AN_EPOCH = 2**16
# The fields of an entry that say what its write added.
_ADDITION = ("start", "amount", "rows")
_RELEASED: Doc = {"until": 0}

_log = logging.getLogger("mongoengine_tracking")


class Ledger:
    """A ledger as it was read, and what it says of one key."""

    def __init__(self, store: Store, found: Doc, key: bytes | None, was_read_safely: bool) -> None:
        self._store, self._ref, self._path = store, store.locate(), store.fmt.once_path
        self._was_read_safely = was_read_safely
        self._owner_id, self._server_time = found["_id"], found["now"]
        self._stored: Doc = found.get("ledger", {})
        self._entries: list[Doc] = self._stored.get("keys", [])
        self.epoch: int = self._stored.get("epoch", 0)
        # The entries that bear on the key: its own, and those of erases.
        self._relevant = [entry for entry in self._entries if entry["key"] in (key, None)]
        self._key = key
        spilled = {key: found["spilled"][0]} if found["spilled"] else {}
        latest = _replayed(spilled, self._relevant).get(key)
        # The write that holds the key now, if there is one.
        self.counted = latest if latest and latest["until"] > now_in_milliseconds() else None
        self._was_released = latest is not None and _is_released(latest)

    @property
    def exists(self) -> bool:
        return "id" in self._stored

    def prepare(self, entry: Doc) -> Guard | None:
        """Make way for an entry of the key, and return the guard of the update that adds it.

        The guard matches while the ledger says the same of the key. If the ledger is full, its
        keys are copied out now, and the update empties it. Return `None` if the ledger has to be
        read again.
        """
        path, epoch = self._path, self.epoch
        is_reused = self._was_released or _is_released(entry)
        if is_reused:
            entry = entry | {"reused": True}
        if len(self._entries) >= LEDGER_ENTRIES or len(bson.encode(self._stored)) >= _LEDGER_BYTES:
            if not self._copy_out():
                return None
            receipt: Doc = {"$set": {f"{path}.keys": [entry], f"{path}.epoch": epoch + 1}}
            return Guard(self._unchanged(), receipt, _row_guard(path, epoch + 1, entry))

        # A repeat is what completes an interrupted call. But nobody repeats a write after its
        # refund, or a refund after its job's retry, so this caller completes them.
        has_rows = any("rows" in each for each in self._relevant)
        if is_reused and has_rows and not self.finish():
            return None
        seen = [each.get("id") for each in self._relevant]
        newer = {"key": {"$in": [self._key, None]}, "id": {"$nin": seen}}
        conditions = self._still_has(self._relevant) | {
            f"{path}.keys.{LEDGER_ENTRIES - 1}": {"$exists": False},
            "$nor": [{f"{path}.keys": {"$elemMatch": newer}}],
        }
        receipt = {"$push": {f"{path}.keys": entry}}
        if not self.exists:
            # Rows may have outlived an earlier document with this id. Starting from the time puts
            # the new ledger past any epoch that they remember.
            epoch = max(epoch, self._server_time)
            receipt["$set"] = {f"{path}.id": ObjectId(), f"{path}.epoch": epoch}
        return Guard(conditions, receipt, _row_guard(path, epoch, entry))

    def finish(self) -> bool:
        """Complete the key's entries. Return `False` if the ledger has to be read again."""
        if not self._relevant:
            return True
        with reporting_partial_write(self._ref.label, "adding to its aggregate rows"):
            changes = self._unfinished(self._relevant)
        if not changes and "rows" in self._relevant[-1]:
            return True  # Rows are written only after their entry is safe.
        if not self._is_safe(self._still_has(self._relevant)):
            return False
        with reporting_partial_write(self._ref.label, "adding to its aggregate rows"):
            self._ref.collections.rows.apply_all(changes)
        return True

    def refund_rows(self, entry: Doc, guard: Guard) -> None:
        """Add a refund to its rows, after the update that had this guard."""
        assert guard.on_sides is not None
        # A row that is missing has been erased since, together with the write's amount.
        changes = [write.change(guard.on_sides, upsert=False) for write in self._row_writes(entry)]
        with reporting_partial_write(self._ref.label, "changing its aggregate rows"):
            self._ref.collections.rows.apply_all(changes)

    def spill(self) -> bool:
        """Empty the ledger. Return `False` if another writer has changed it meanwhile."""
        if not self._copy_out():
            return False
        update = {"$set": {f"{self._path}.keys": [], f"{self._path}.epoch": self.epoch + 1}}
        return self._ref.update(update, self._unchanged(), flush_first=False) is not None

    def change_spilled(self, query: Doc, update: list[Doc]) -> None:
        """Change some keys that earlier epochs spilled, so that no late spill changes them back."""
        version = self.epoch * _VERSIONS_AN_EPOCH
        own = _spilled_keys(self._owner_id, self._stored["id"]) | {"version": {"$lte": version}}
        self._ref.collections.once.update_many(
            own | query, [*update, {"$set": {"version": version}}]
        )

    def _copy_out(self) -> bool:
        """Finish every entry, and store each key's state in the side collection.

        Any number of callers may do this, and may stop at any step.
        """
        collections = self._ref.collections
        unfinished = self._unfinished(self._entries)
        # A row that an erase has deleted also looks unfinished. An erase changes the ledger first,
        # so checking the ledger after reading the rows keeps such a row from being written again.
        needs_check = unfinished or not self._was_read_safely
        if needs_check and not self._is_safe(self._unchanged()):
            return False
        if unfinished:
            failures = collections.rows.apply(unfinished, flush_first=False).failures
            for index, error in failures.items():
                if not is_final(error):
                    raise error
                # Its writer was told. Or that one row would keep the ledger full for good.
                _log.error("Dropped a count under %s: %s", unfinished[index].ref.label, error)

        latest = _replayed({}, self._entries)
        collections.once.apply_all([self._copy_of(key, state) for key, state in latest.items()])
        for entry in self._entries:
            if _is_erase(entry):
                erased = {"start": {"$gte": entry["from"], "$lt": entry["to"]}}
                self.change_spilled(erased, [{"$set": _RELEASED}, {"$unset": list(_ADDITION)}])
        return True

    def _copy_of(self, key: bytes | None, state: Doc) -> Change:
        """Return the change that stores a key's state, unless a later spill has stored its own."""
        version = self.epoch * _VERSIONS_AN_EPOCH + len(self._entries)
        fields = {"tracked_id": self._owner_id, "ns": None, "until": state["until"]}
        if not _is_released(state):
            fields |= {field: state[field] for field in _ADDITION if field in state}
        # The server deletes it by its own clock: a day late, in case a writer's is behind, and at
        # a midnight, so that racing spills agree.
        seconds = (self._server_time + max(state["until"] - now_in_milliseconds(), 0)) / 1000
        update: Doc = {
            "$set": {**fields, "version": version},
            "$max": {"expires_at": UTC.moment(seconds // DAY * DAY + 2 * DAY)},
        }
        if absent := [field for field in _ADDITION if field not in fields]:
            update["$unset"] = dict.fromkeys(absent, 1)
        ref = _key_ref(self._ref, self._stored["id"], key)
        return Change(ref, update, {"version": {"$not": {"$gt": version}}}, upsert=True)

    def _unfinished(self, entries: Sequence[Doc]) -> list[Change]:
        """Return the changes that add some entries to those of their rows that lack them."""
        writes = [(write, entry) for entry in entries for write in self._row_writes(entry)]
        taken = f"{self._path}.taken"
        rows = self._ref.collections.rows.find_each([write.ref for write, _ in writes], {taken: 1})
        return [
            write.change(_row_guard(self._path, self.epoch, entry))
            for write, entry in writes
            if _token(entry) not in (get_path(rows.get(write.ref), taken) or ())
        ]

    def _row_writes(self, entry: Doc) -> list[Write]:
        storage, fmt, writes = self._store.storage, self._store.fmt, []
        for ns, key in entry.get("rows", ()):
            amounts = {entry["start"]: fmt.codec.amount({"total": entry["amount"]})}
            row = row_ref(self._ref.collections, self._owner_id, (ns, key))
            writes.append(Write(row, [WritePart(storage, fmt, row.row, amounts)]))
        return writes

    def _is_safe(self, conditions: Doc) -> bool:
        """Whether what was read is still there. A failover can undo a write that a read has seen.

        An empty update waits, as any write does, until what it matched is safe from that.
        """
        return self._ref.update({}, conditions, flush_first=False) is not None

    def _still_has(self, entries: Sequence[Doc]) -> Doc:
        """Match this epoch of this ledger, if some of its entries are still in their places.

        After a failover, the entries that were undone may come back in any order, or not at all.
        """
        path = self._path
        conditions = {f"{path}.{field}": self._stored.get(field) for field in ("id", "epoch")}
        for place, entry in enumerate(self._entries):
            if entry in entries:
                field = "id" if "id" in entry else "key"  # Format 2 gave an entry no id.
                conditions[f"{path}.keys.{place}.{field}"] = entry[field]
        return conditions

    def _unchanged(self) -> Doc:
        beyond = f"{self._path}.keys.{len(self._entries)}"
        return self._still_has(self._entries) | {beyond: {"$exists": False}}


def read_ledger(store: Store, key: bytes | None, *, may_wait: bool = False) -> Ledger | None:
    """Read a ledger and a key's spilled state. Return `None` if the document is missing.

    Without a collation, one command reads both. Under a collation, the key needs a second command.

    `may_wait` matters only under a collation, where it keeps a refund within six commands. The
    ledger is then read by an empty update, which waits until no failover can undo what it read, so
    a spill need not send `Ledger._is_safe`. Other callers do without, as the wait slows each call.
    """
    ref, path = store.locate(), store.fmt.once_path
    once = ref.collections.once
    # The server kills a lookup if its collection is created meanwhile, as by a racing spill.
    ref.collections.prepare(once)
    wanted = {"ledger": {"$ifNull": [f"${path}.id", 0]}, "key": {"$literal": key}}
    fields = {"ledger": f"${path}", "wanted": wanted, "now": _SERVER_TIME}

    if not ref.options and not ref.collections.is_collated:
        lookup = {"from": once.name, "localField": "wanted", "foreignField": "_id", "as": "spilled"}
        match = ref.filter | store.conditions
        pipeline: list[Doc] = [{"$match": match}, {"$project": fields}, {"$lookup": lookup}]
        documents = list(ref.gateway.aggregate(pipeline, flush_first=False))
        return Ledger(store, documents[0], key, was_read_safely=False) if documents else None

    # A lookup would inherit the collation, and could then not use the index of the keys.
    if may_wait:
        found = ref.update({}, store.conditions, fields, flush_first=False)
    else:
        found = ref.gateway.find_one(ref, fields, store.conditions, flush_first=False)
    if found is None:
        return None
    key_ref = _key_ref(ref, found["wanted"]["ledger"], key)
    spilled = once.find_one(key_ref, None, {}, flush_first=False)
    found["spilled"] = [spilled] if spilled else []
    return Ledger(store, found, key, was_read_safely=may_wait)


def new_entry(key: bytes, until: int, start: int, amount: object, rows: list[list[str]]) -> Doc:
    """Return the entry of a write or, if `until` is 0, of a refund."""
    entry = {"key": key, "until": until, "id": os.urandom(8)}
    entry |= {"start": start, "amount": storable(amount)}
    if rows:
        entry["rows"] = rows
    return entry


def key_release_fields(fmt: TrackerFormat, span: Span) -> Doc:
    """Return the pipeline's fields that release a span's keys, in the update that erases it.

    `finish_key_release` has to follow that update.
    """
    ledger = f"${fmt.once_path}"
    changed: Doc
    if span == FOREVER:
        changed = {"cleared": f"{ledger}.id"}
    else:
        entry = {"key": None, **_RELEASED, "id": os.urandom(8)}
        entry |= {"from": span.start, "to": span.end}
        keys = {"$concatArrays": [f"{ledger}.keys", {"$literal": [entry]}]}
        changed = {"$mergeObjects": [ledger, {"keys": keys}]}
    return {fmt.once_path: {"$cond": [{"$ifNull": [f"{ledger}.id", False]}, changed, ledger]}}


def finish_key_release(store: Store, document: Doc) -> None:
    """Carry an erase to the spilled keys, and see that no repeat adds to its rows again."""
    stored = get_path(document, store.fmt.once_path) or {}
    if "cleared" in stored:
        own = _spilled_keys(document["_id"], stored["cleared"])
        store.locate().collections.once.delete_many(own)
    if "id" in stored:
        _spill(store)


def detach_keys_from_rows(store: Store, filters: Sequence[RowFilter]) -> None:
    """Before some rows are cleared, see that no repeat or refund changes them again."""
    id_path = f"{store.fmt.once_path}.id"
    if get_path(store.locate().find({id_path: 1}), id_path) is None:
        return
    _spill(store)
    if (ledger := read_ledger(store, None)) is None or not ledger.exists:
        return
    ns, key = {"$arrayElemAt": ["$$this", 0]}, {"$arrayElemAt": ["$$this", 1]}
    is_cleared = {"$or": [each.expression(ns, key) for each in filters]}
    left = select("$rows", {"$not": [is_cleared]})
    naming = {"rows": {"$exists": True}, "$expr": {"$ne": ["$rows", left]}}
    ledger.change_spilled(naming, [{"$set": {"rows": left}}])
    _spill(store)  # A new epoch stops any refund that has read those rows.


def _spill(store: Store) -> None:
    """Spill the ledger, unless another writer does so first."""
    first_epoch = None
    for _ in range(ATTEMPTS):
        ledger = read_ledger(store, None)
        if ledger is None or not ledger.exists:
            return
        if first_epoch is None:
            first_epoch = ledger.epoch
        if ledger.epoch != first_epoch or ledger.spill():
            return
    raise contention_error(store.locate())


def _replayed(states: dict[bytes | None, Doc], entries: Sequence[Doc]) -> dict[bytes | None, Doc]:
    """Return the state of each key after some entries."""
    for entry in entries:
        if not _is_erase(entry):
            states[entry["key"]] = entry
            continue
        for key, state in states.items():
            # Format 2 did not record every key's slot. Such a key holds until it expires.
            if "start" in state and entry["from"] <= state["start"] < entry["to"]:
                states[key] = _RELEASED
    return states


def _is_erase(entry: Doc) -> bool:
    return entry["key"] is None


def _is_released(state: Doc) -> bool:
    """Whether an entry, or a spilled key, is the work of a refund or an erase."""
    return bool(state["until"] == 0)


def _spilled_keys(owner_id: object, ledger_id: object) -> Doc:
    return {"tracked_id": {"$eq": owner_id}, "_id.ledger": ledger_id}


def _key_ref(owner: DocumentRef, ledger_id: object, key: bytes | None) -> DocumentRef:
    match = {"_id": {"ledger": ledger_id, "key": key}}
    return DocumentRef(owner.collections, owner.collections.once, match, "a key")


def _row_guard(path: str, epoch: int, entry: Doc) -> Guard:
    token = _token(entry)
    return Guard(
        {f"{path}.epoch": {"$not": {"$gt": epoch}}, f"{path}.taken": {"$ne": token}},
        {
            "$max": {f"{path}.epoch": epoch},
            "$push": {f"{path}.taken": {"$each": [token], "$slice": -LEDGER_ENTRIES}},
        },
    )


def _token(entry: Doc) -> bytes:
    """Return what a row knows an entry by.

    The key and `until` tell writes apart, unless the key was released and used again at once.
    """
    if entry.get("reused"):
        return bytes(entry["id"])
    return blake2b(entry["key"] + b"%d" % entry["until"], digest_size=8).digest()


def now_in_milliseconds() -> int:
    return round(time.time() * 1000)
