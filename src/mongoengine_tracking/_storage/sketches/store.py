"""One tracker of one document, whose slots are in the side collection. Nothing is cached."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..._results.timeline import Amount
from ..._time.spans import MINUTE, Span
from .. import direct
from ..cache import Cache
from ..documents import Doc, batches, dig
from ..format import TrackerFormat
from ..gateway import Change
from ..history.upkeep import chance
from ..refs import DocumentRef, Row
from ..request import Found, Merged, Request
from ..scope import Scope
from ..snapshot import Snapshot
from ..store import TrackerStore
from ..write import Write
from . import reading
from .compacting import ADDITIONS_A_LOOK, compact_if_due, compactions
from .format import SketchCodec


class SketchStore(TrackerStore):
    def __init__(
        self,
        fmt: TrackerFormat,
        locate: Callable[[], DocumentRef],
        cache: Cache | None = None,
        *,
        remembers: bool = True,
    ) -> None:
        super().__init__(fmt, locate, remembers=False)
        self._is_loaded = remembers
        assert isinstance(fmt.codec, SketchCodec)
        self._codec = fmt.codec

    def read(self, request: Request, snapshot: Snapshot | None = None) -> Found:
        merged, answered = Merged(request), False
        if (scope := self.scope()) is not None:
            for found in reading.scan_slots(scope, request):
                merged.add(found)
                answered = True
        if not answered and not self._is_loaded:
            self.address()  # Raises if there is nothing because there is no such document.
        return Found(None, None, merged.timeline, merged.totals)

    def add_now(self, start: int, amount: Amount, keys: Sequence[Row]) -> None:
        """One command shows that the owner exists, and a second writes all the slots."""
        write = self.plan(start, amount, keys)
        ref, document = write.ref, None
        extra: list[Change] = []
        if self._codec.crowded and chance.random() * ADDITIONS_A_LOOK < 1:
            document, extra = self._owner_and_compactions(write, start)
        if document is None and (document := direct.send(write, {})) is None:
            raise ref.missing()
        direct.send_dependents(write, document, extra)

    def replace(
        self,
        span: Span,
        amounts: dict[int, Amount],
        keys: Sequence[Row] = (),
        *,
        every_row: bool = False,
    ) -> None:
        ref = self.locate()
        if (document := ref.find({"_id": 1})) is not None:
            self._delete(document["_id"], {"tracker": self.fmt.name, **reading.starting_in(span)})
        elif ref.on_insert is None:
            raise ref.missing()

    def clear_rows(self, ns: str, keys: Sequence[str] | None) -> None:
        if scope := self.scope():
            self._delete(scope.owner_id, reading.slot_query(scope._replace(ns=ns, keys=keys)))

    def merge_from(self, source: TrackerStore, mark: str, aggregates: Collection[str]) -> bool:
        """Each slot records the source that it took, with that slot's fingerprint."""
        theirs, collections = source.locate().collections, self.locate().collections
        scope, owner_id = Scope(theirs, source.fmt, None, source.owner_id()), self.owner_id()
        own = {"tracked_id": {"$eq": scope.owner_id}, "tracker": source.fmt.name}
        slots = theirs.sketches.find({**own, "ns": {"$in": [None, *aggregates]}}, batch_size=200)
        collections.prepare(collections.sketches)
        path, unchanged = f"merged.{mark}", True
        for some in batches(slots, 200):
            writes = {}
            for slot in some:
                row, start = slot["ns"] and (slot["ns"], slot["key"]), slot["minute"] * MINUTE
                write = Write(collections.slot(owner_id, self.fmt.name, row, start))
                write.add(self.fmt.slot_format or self.fmt, start, reading.amount_of(scope, slot))
                writes[write] = [slot.get(field) for field in ("count", "sum", "min", "max")]
            found = collections.sketches.find_each([write.ref for write in writes], {path: 1})
            changes = []
            for write, fingerprint in writes.items():
                if self._codec.is_repeatable:
                    changes.append(Change(write.ref, write.update(), {}, True))
                elif (taken := dig(found.get(write.ref), path)) is None:
                    update = write.update() | {"$set": {path: fingerprint}}
                    changes.append(Change(write.ref, update, {path: None}, True))
                else:
                    unchanged &= taken == fingerprint
            direct.apply_all(changes)
            compact_if_due(list(writes))
        return unchanged

    def _delete(self, owner_id: Any, query: Doc) -> None:
        self.locate().collections.sketches.delete_many({"tracked_id": {"$eq": owner_id}, **query})

    def _owner_and_compactions(self, write: Write, start: int) -> tuple[Doc | None, list[Change]]:
        """Find the owner together with its crowded slots, so that compacting costs no command."""
        ref, collections = write.ref, write.ref.collections
        write.prepare()
        rows = [{"ns": ns, "key": key} for ns, key in [(None, None), *write.rows]]
        query = {"tracker": self.fmt.name, "minute": start // MINUTE, "$or": rows}
        lookup = {
            "from": collections.sketches.name,
            "localField": "_id",
            "foreignField": "tracked_id",
            "pipeline": [{"$match": {"$and": [query, self._codec.crowded]}}, {"$limit": 100}],
            "as": "slots",
        }
        pipeline: list[Doc] = [
            {"$match": ref.filter},
            {"$project": {"_id": 1}},
            {"$lookup": lookup},
        ]
        for owner in ref.gateway.aggregate(pipeline, commutes=True, **ref.options):
            refs = (
                collections.slot(
                    owner["_id"], self.fmt.name, s["ns"] and (s["ns"], s["key"]), start
                )
                for s in owner["slots"]
            )
            return owner, compactions(self._codec, zip(refs, owner["slots"], strict=True))
        return None, []
