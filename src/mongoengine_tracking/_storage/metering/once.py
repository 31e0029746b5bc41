"""Counting once for a key, with no transaction.

The update that counts also adds the key to a *ledger* in the document, and matches only if it is
not there. A full ledger takes no more, until some writer has *spilled* it: copied its keys to a
side collection, and then emptied it and raised its epoch. A writer reads the ledger and then the
side collection, and its update needs the epoch that it read, so no key can slip between the two.

An entry also says what the write adds to its rows, so any later caller can finish it. A row
remembers the entries of the latest epoch that it has taken, and takes none of an earlier one.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from hashlib import blake2b

import bson
from bson import ObjectId

from ..._time.spans import DAY
from ..._time.zones import UTC
from ...errors import RefusedError, TrackingError
from ..documents import Doc, dig, storable
from ..failures import after_total, is_final
from ..format import TrackerFormat
from ..gateway import Change
from ..refs import DocumentRef, row_ref
from ..write import Guard, Layout, Part, Write

LEDGER_ENTRIES = 32
_LEDGER_BYTES = 4000  # Entries that name many rows fill it sooner.
# Each attempt that fails does so because another writer's has succeeded.
_ATTEMPTS = 200
_SERVER_TIME = {"$toLong": "$$NOW"}  # In milliseconds.

_log = logging.getLogger("mongoengine_tracking")


class Once:
    """One write's key, and what it has learned of the ledger."""

    def __init__(self, write: Write, key: str, within: timedelta) -> None:
        total, *keyed = write.parts
        self._ref, self._layout, self._fmt = write.ref, total.layout, total.fmt
        self._now = round(time.time() * 1000)
        self._key = blake2b(key.encode(), digest_size=16).digest()
        self._entry: Doc = {"key": self._key, "until": self._now + _milliseconds(within)}
        if keyed:
            ((start, amount),) = total.amounts.items()
            rows = [list(part.key) for part in keyed if part.key]
            self._entry |= {"start": start, "amount": storable(amount), "rows": rows}

    def guard(self, conditions: Doc, missing: Callable[[], TrackingError]) -> Guard | None:
        """Return the guard under which the write may count, or `None` if its key has counted.

        On the way, this finishes the rows of the key's first write, and spills a full ledger.
        """
        ref, layout, fmt = self._ref, self._layout, self._fmt
        for attempt in range(_ATTEMPTS):
            found = self._read_ledger(conditions)
            if found is None:
                if not ref.can_create or attempt:
                    raise missing()
                ref.create()
                continue
            owner_id, ledger = found["_id"], found.get("ledger", {})
            entries = ledger.get("keys", [])
            own = [e for e in entries if e["key"] == self._key and e["until"] > self._now]
            if any(spilled["until"] > self._now for spilled in found["spilled"]):
                return None
            if own and "rows" in own[0]:
                with after_total(ref.label, "adding to its aggregate rows"):
                    changes = _unfinished(ref, layout, fmt, owner_id, ledger, own)
                    ref.collections.rows.apply_all(changes)
                return None
            if own:
                # An empty update still waits until what it matched is safe from a rollback.
                still_there = {f"{fmt.once_path}.id": ledger["id"], **self._has_key()}
                if ref.update({}, still_there, flush_first=False) is not None:
                    return None
            elif len(entries) >= LEDGER_ENTRIES or len(bson.encode(ledger)) >= _LEDGER_BYTES:
                _spill(ref, layout, fmt, owner_id, ledger)
            else:
                return self._guard(ledger, found["now"])
        raise contended(ref)

    def _read_ledger(self, conditions: Doc) -> Doc | None:
        """Return the ledger, the key's spilled copy in a list, and the server's time."""
        ref, path, once = self._ref, self._fmt.once_path, self._ref.collections.once
        # The server kills a lookup if its collection is created meanwhile, as by a racing spill.
        ref.collections.prepare(once)
        wanted = {"ledger": {"$ifNull": [f"${path}.id", 0]}, "key": {"$literal": self._key}}
        pipeline: list[Doc] = [
            {"$match": ref.filter | conditions},
            {"$project": {"ledger": f"${path}", "wanted": wanted, "now": _SERVER_TIME}},
        ]
        # A lookup would inherit the collation, and could then not use the index of the keys.
        is_collated = ref.options or ref.collections.is_collated
        if not is_collated:
            lookup = {"from": once.name, "localField": "wanted", "foreignField": "_id"}
            pipeline.append({"$lookup": {**lookup, "as": "spilled"}})
        found = list(ref.gateway.aggregate(pipeline, flush_first=False, **ref.options))
        if found and is_collated:
            key = _key_ref(ref, found[0]["wanted"]["ledger"], self._key)
            spilled = once.find_one(key, None, {}, flush_first=False)
            found[0]["spilled"] = [spilled] if spilled else []
        return found[0] if found else None

    def _guard(self, ledger: Doc, server_time: int) -> Guard:
        path, epoch = self._fmt.once_path, ledger.get("epoch", 0)
        conditions = {
            f"{path}.id": ledger.get("id"),
            f"{path}.epoch": ledger.get("epoch"),
            f"{path}.keys.{LEDGER_ENTRIES - 1}": {"$exists": False},
            "$nor": [self._has_key()],
        }
        receipt: Doc = {"$push": {f"{path}.keys": self._entry}}
        if "id" not in ledger:
            # Rows may have outlived an earlier document with this id. Starting from the time puts
            # the new ledger past any epoch that they remember.
            epoch = max(epoch, server_time)
            receipt["$set"] = {f"{path}.id": ObjectId(), f"{path}.epoch": epoch}
        return Guard(conditions, receipt, _row_guard(self._fmt, epoch, self._entry))

    def _has_key(self) -> Doc:
        entry = {"key": self._key, "until": {"$gt": self._now}}
        return {f"{self._fmt.once_path}.keys": {"$elemMatch": entry}}


def contended(ref: DocumentRef) -> RefusedError:
    return RefusedError(
        f"Other writers kept changing {ref.label}, so nothing was counted. Try again."
    )


def close(
    ref: DocumentRef, layout: Layout, fmt: TrackerFormat, document: Doc, *, forget: bool = False
) -> None:
    """Before rows are erased, see that no repeat adds to them again. Or `forget` every key."""
    for _ in range(_ATTEMPTS):
        ledger = dig(document, fmt.once_path) or {}
        if forget and "id" in ledger:
            update = {
                "$unset": {f"{fmt.once_path}.id": 1, f"{fmt.once_path}.keys": 1},
                "$inc": {f"{fmt.once_path}.epoch": 1},
            }
            ref.update(update, {})
            ref.collections.once.delete_many(
                {"tracked_id": {"$eq": document["_id"]}, "_id.ledger": ledger["id"]}
            )
        if forget or not any("rows" in entry for entry in ledger.get("keys", [])):
            return
        if _spill(ref, layout, fmt, document["_id"], ledger):
            return
        document = ref.find({fmt.once_path: 1}) or {}


def _spill(
    ref: DocumentRef, layout: Layout, fmt: TrackerFormat, owner_id: object, ledger: Doc
) -> bool:
    """Move a ledger's keys out. Any number of callers may, and may stop at any step."""
    collections, entries, path = ref.collections, ledger["keys"], fmt.once_path
    if unfinished := _unfinished(ref, layout, fmt, owner_id, ledger, entries):
        for index, error in collections.rows.apply(unfinished, flush_first=False).failures.items():
            if not is_final(error):
                raise error
            # Its writer was told. Or that one row would keep the ledger full for good.
            _log.error("Dropped a count under %s: %s", unfinished[index].ref.label, error)
    collections.prepare(collections.once)
    unchanged = {
        f"{path}.id": ledger["id"],
        f"{path}.epoch": ledger.get("epoch"),
        f"{path}.keys": {"$size": len(entries)},
    }
    clock: list[Doc] = [
        {"$match": ref.filter | unchanged},
        {"$project": {"now": _SERVER_TIME}},
    ]
    if not (found := list(ref.gateway.aggregate(clock, flush_first=False, **ref.options))):
        return False  # Another writer has done it.
    ahead, changes = found[0]["now"] / 1000 - time.time(), []
    for entry in entries:
        # The server deletes it by its own clock: a day late, in case a writer's is behind, and at
        # a midnight, so that racing spills agree.
        expiry = UTC.moment((entry["until"] / 1000 + ahead) // DAY * DAY + 2 * DAY)
        update: Doc = {
            "$set": {"tracked_id": owner_id, "ns": None},
            "$max": {"until": entry["until"], "expires_at": expiry},
        }
        changes.append(Change(_key_ref(ref, ledger["id"], entry["key"]), update, {}, True))
    collections.once.apply_all(changes)
    update = {"$set": {f"{path}.keys": []}, "$inc": {f"{path}.epoch": 1}}
    return ref.update(update, unchanged, flush_first=False) is not None


def _key_ref(owner: DocumentRef, ledger_id: object, key: bytes) -> DocumentRef:
    match = {"_id": {"ledger": ledger_id, "key": key}}
    return DocumentRef(owner.collections, owner.collections.once, match, "a key")


def _unfinished(
    ref: DocumentRef,
    layout: Layout,
    fmt: TrackerFormat,
    owner_id: object,
    ledger: Doc,
    entries: Sequence[Doc],
) -> list[Change]:
    """Return the changes that add some entries to those of their rows that lack them."""
    writes = []
    for entry in entries:
        for ns, key in entry.get("rows", ()):
            amounts = {entry["start"]: fmt.codec.amount({"total": entry["amount"]})}
            row = row_ref(ref.collections, owner_id, (ns, key))
            writes.append((Write(row, [Part(layout, fmt, row.row, amounts)]), entry))
    taken = f"{fmt.once_path}.taken"
    rows = ref.collections.rows.find_each([write.ref for write, _ in writes], {taken: 1})
    return [
        write.change(_row_guard(fmt, ledger.get("epoch", 0), entry))
        for write, entry in writes
        if _token(entry) not in (dig(rows.get(write.ref), taken) or ())
    ]


def _row_guard(fmt: TrackerFormat, epoch: int, entry: Doc) -> Guard:
    path, token = fmt.once_path, _token(entry)
    return Guard(
        {f"{path}.epoch": {"$not": {"$gt": epoch}}, f"{path}.taken": {"$ne": token}},
        {
            "$max": {f"{path}.epoch": epoch},
            "$push": {f"{path}.taken": {"$each": [token], "$slice": -LEDGER_ENTRIES}},
        },
    )


def _token(entry: Doc) -> bytes:
    """Name one write. Its key alone would not, as a key counts again after its window."""
    return blake2b(entry["key"] + b"%d" % entry["until"], digest_size=8).digest()


def _milliseconds(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))
