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
from collections.abc import Sequence
from datetime import timedelta
from hashlib import blake2b

import bson
from bson import ObjectId

from ..._time.spans import DAY
from ..._time.zones import UTC
from ..direct import apply_all
from ..documents import Doc, dig, storable
from ..failures import after_total, is_final
from ..format import TrackerFormat
from ..gateway import Change
from ..refs import DocumentRef
from ..write import Write

LEDGER_ENTRIES = 32
_LEDGER_BYTES = 4000  # Entries that name many rows fill it sooner.

_log = logging.getLogger("mongoengine_tracking")


class Once:
    """One write's key, and what it has learned of the ledger."""

    def __init__(self, write: Write, fmt: TrackerFormat, key: str, within: timedelta) -> None:
        self._ref, self._fmt, self._now = write.ref, fmt, round(time.time() * 1000)
        self._key = blake2b(key.encode(), digest_size=16).digest()
        self._entry: Doc = {"key": self._key, "until": self._now + _milliseconds(within)}
        if write.rows:
            ((start, amount),) = write.tallies[fmt.main_path].amounts.items()
            self._entry |= {
                "start": start,
                "amount": storable(amount),
                "rows": [*map(list, write.rows)],
            }
        self._ledger: Doc = {}

    def is_repeat(self, conditions: Doc) -> bool | None:
        """Read the ledger, and finish the key's write if it has one. `None`: no such document."""
        ref, path = self._ref, self._fmt.once_path
        # The server kills a lookup if its collection is created meanwhile, as by a racing spill.
        ref.collections.prepare(ref.collections.once)
        lookup = {"from": ref.collections.once.name, "localField": "wanted", "foreignField": "_id"}
        wanted = {"ledger": {"$ifNull": [f"${path}.id", 0]}, "key": {"$literal": self._key}}
        pipeline: list[Doc] = [
            {"$match": ref.filter | conditions},
            {"$project": {"ledger": f"${path}", "wanted": wanted}},
            {"$lookup": {**lookup, "as": "spilled"}},
        ]
        for _ in range(100):
            found = list(ref.gateway.aggregate(pipeline, commutes=True, **ref.options))
            if not found:
                return None
            owner_id, ledger = found[0]["_id"], found[0].get("ledger", {})
            self._ledger, entries = ledger, ledger.get("keys", [])
            if any(spilled["until"] > self._now for spilled in found[0]["spilled"]):
                return True
            own = [e for e in entries if e["key"] == self._key and e["until"] > self._now]
            if own and "rows" in own[0]:
                with after_total(ref.label, "adding to its aggregate rows"):
                    apply_all(_unfinished(ref, self._fmt, owner_id, ledger, own))
                return True
            # An update that changes nothing still waits until what it saw is safe from a rollback.
            if (
                own
                and ref.update({}, {f"{path}.id": ledger["id"], **self._has_key()}, commutes=True)
                is not None
            ):
                return True
            if (
                not own
                and len(entries) < LEDGER_ENTRIES
                and len(bson.encode(ledger)) < _LEDGER_BYTES
            ):
                return False
            if not own:
                _spill(ref, self._fmt, owner_id, ledger)
        return False  # The update will match only if that is true.

    def guard(self, update: Doc) -> Doc:
        """Have an update record the key, and return the conditions under which it may."""
        path, ledger = self._fmt.once_path, self._ledger
        update["$push"] = {f"{path}.keys": self._entry}
        if "id" not in ledger:
            update["$set"] = {f"{path}.id": ObjectId()}
        return {
            f"{path}.id": ledger.get("id"),
            f"{path}.epoch": ledger.get("epoch"),
            f"{path}.keys.{LEDGER_ENTRIES - 1}": {"$exists": False},
            "$nor": [self._has_key()],
        }

    def send_rows(self, owner_id: object) -> None:
        with after_total(self._ref.label, "adding to its aggregate rows"):
            apply_all(_row_changes(self._ref, self._fmt, owner_id, self._ledger, [self._entry]))

    def _has_key(self) -> Doc:
        entry = {"key": self._key, "until": {"$gt": self._now}}
        return {f"{self._fmt.once_path}.keys": {"$elemMatch": entry}}


def close(ref: DocumentRef, fmt: TrackerFormat, document: Doc, *, forget: bool = False) -> None:
    """Before rows are erased, see that no repeat adds to them again. Or `forget` every key."""
    for _ in range(100):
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
        if _spill(ref, fmt, document["_id"], ledger):
            return
        document = ref.find({fmt.once_path: 1}) or {}


def _spill(ref: DocumentRef, fmt: TrackerFormat, owner_id: object, ledger: Doc) -> bool:
    """Move a ledger's keys out. Any number of callers may, and may stop at any step."""
    collections, entries, path = ref.collections, ledger["keys"], fmt.once_path
    if unfinished := _unfinished(ref, fmt, owner_id, ledger, entries):
        for index, error in collections.rows.apply(unfinished, commutes=True).failures.items():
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
        {"$project": {"now": {"$toLong": "$$NOW"}}},
    ]
    if not (found := list(ref.gateway.aggregate(clock, commutes=True, **ref.options))):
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
        match = {"_id": {"ledger": ledger["id"], "key": entry["key"]}}
        changes.append(
            Change(DocumentRef(collections, collections.once, match, "a key"), update, {}, True)
        )
    apply_all(changes)
    update = {"$set": {f"{path}.keys": []}, "$inc": {f"{path}.epoch": 1}}
    return ref.update(update, unchanged, commutes=True) is not None


def _unfinished(
    ref: DocumentRef, fmt: TrackerFormat, owner_id: object, ledger: Doc, entries: Sequence[Doc]
) -> list[Change]:
    """Return the changes that add some entries to those of their rows that lack them."""
    changes, taken = _row_changes(ref, fmt, owner_id, ledger, entries), f"{fmt.once_path}.taken"
    rows = ref.collections.rows.find_each([change.ref for change in changes], {taken: 1})
    return [
        c for c in changes if c.conditions[taken]["$ne"] not in (dig(rows.get(c.ref), taken) or ())
    ]


def _row_changes(
    ref: DocumentRef, fmt: TrackerFormat, owner_id: object, ledger: Doc, entries: Sequence[Doc]
) -> list[Change]:
    path, epoch, changes = fmt.once_path, ledger.get("epoch", 0), []
    for entry in entries:
        # A key can count again once its window has passed, so the key alone names no write.
        token = blake2b(entry["key"] + b"%d" % entry["until"], digest_size=8).digest()
        for ns, key in entry.get("rows", ()):
            update: Doc = {
                "$max": {f"{path}.epoch": epoch},
                "$push": {f"{path}.taken": {"$each": [token], "$slice": -LEDGER_ENTRIES}},
            }
            fmt.add_to(update, {entry["start"]: fmt.codec.amount({"total": entry["amount"]})})
            conditions = {
                f"{path}.epoch": {"$not": {"$gt": epoch}},
                f"{path}.taken": {"$ne": token},
            }
            changes.append(
                Change(ref.collections.row(owner_id, (ns, key)), update, conditions, True)
            )
    return changes


def _milliseconds(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))
