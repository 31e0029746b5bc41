"""One tracker of one document, whose slots are in the side collection. Nothing is cached."""

from collections.abc import Collection, Sequence
from typing import Any

from ..._time.spans import MINUTE, Span
from ..commit import commit, upkeep
from ..documents import Doc, batches, dig
from ..format import TrackerFormat
from ..refs import Row, slot_ref
from ..request import Found, Merged, Request
from ..scope import Scope
from ..store import Locate, Store
from ..write import Amounts, Guard, Layout, Part, Write
from . import reading
from .codec import SketchCodec


class SketchStore(Store):
    """`is_loaded` says whether an instance shows that the document has existed."""

    def __init__(
        self,
        layout: Layout,
        codec: SketchCodec,
        fmt: TrackerFormat,
        locate: Locate,
        is_loaded: bool,
    ) -> None:
        super().__init__(layout, fmt, locate)
        self._codec = codec
        self._is_loaded = is_loaded

    def read(self, request: Request) -> Found:
        merged, answered = Merged(request), False
        if (scope := self.scope()) is not None:
            for found in reading.scan_slots(self._codec, scope, request):
                merged.add(found)
                answered = True
        if not answered and not self._is_loaded:
            self.address()  # Raises if there is nothing because there is no such document.
        return Found(None, None, merged.timeline, merged.totals)

    def plan(self, amounts: Amounts, keys: Sequence[Row]) -> Write:
        """The kind's writer gives a bare value, which first has to become an amount."""
        of_values = self._codec.of_values
        write = super().plan({start: of_values([value]) for start, value in amounts.items()}, keys)
        write.may_grow = False  # The owner stays as it is.
        return write

    def commit(self, write: Write) -> Doc | None:
        return commit(write)

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[Row] = (), *, every_row: bool = False
    ) -> None:
        ref = self.locate()
        if (document := ref.find({"_id": 1})) is not None:
            self._delete(document["_id"], {"tracker": self.fmt.name, **reading.starting_in(span)})
        elif not ref.can_create:
            raise ref.missing()

    def clear_rows(self, ns: str, keys: Sequence[str] | None) -> None:
        if scope := self.scope():
            self._delete(scope.owner_id, reading.slot_query(scope._replace(ns=ns, keys=keys)))

    def merge_from(self, source: Store, mark: str, aggregates: Collection[str]) -> bool:
        """Each slot records the source that it took, with that slot's fingerprint."""
        theirs, collections = source.locate().collections, self.locate().collections
        scope, owner_id = Scope(theirs, source.fmt, None, source.owner_id()), self.owner_id()
        own = {"tracked_id": {"$eq": scope.owner_id}, "tracker": source.fmt.name}
        slots = theirs.sketches.find({**own, "ns": {"$in": [None, *aggregates]}}, batch_size=200)
        collections.prepare(collections.sketches)
        path, unchanged = f"merged.{mark}", True
        for some in batches(slots, 200):
            writes = []
            for slot in some:
                row, start = slot["ns"] and (slot["ns"], slot["key"]), slot["minute"] * MINUTE
                amounts = {start: reading.amount_of(self._codec, scope, slot)}
                ref = slot_ref(collections, owner_id, self.fmt.name, row, start)
                writes.append(Write(ref, [Part(self.layout, self.fmt, row, amounts)]))
            found = collections.sketches.find_each([write.ref for write in writes], {path: 1})
            changes = []
            for write, slot in zip(writes, some, strict=True):
                fingerprint = [slot.get(field) for field in ("count", "sum", "min", "max")]
                if self._codec.is_repeatable:
                    changes.append(write.change())
                elif (taken := dig(found.get(write.ref), path)) is None:
                    changes.append(write.change(Guard({path: None}, {"$set": {path: fingerprint}})))
                else:
                    unchanged &= taken == fingerprint
            collections.sketches.apply_all(changes)
            upkeep(writes, is_direct=True)
        return unchanged

    def _delete(self, owner_id: Any, query: Doc) -> None:
        self.locate().collections.sketches.delete_many({"tracked_id": {"$eq": owner_id}, **query})
