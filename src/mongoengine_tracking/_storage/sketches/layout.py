"""`InPacks`: the storage of unique counts and histograms, whose amounts are *sketches*.

A sketch is a summary of many values in a few kilobytes, which is too large to keep in the user's
document. So the tracker's total, and each aggregate key, has an *open document* in a side
collection. Writes append to that document, and upkeep moves what they have appended into *packs*.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from ..._results.timeline import Amount, AmountT, Number, Timeline
from ..._time.spans import FOREVER, Span
from ..encoding.format import TrackerFormat
from ..encoding.request import EVERY_SLOT, Answer, AnswerSum, Request
from ..reading.scope import Scope
from ..server.collections import ModelCollections
from ..server.gateway import Gateway
from ..server.refs import DocumentRef, RowKey, document_ref
from ..server.rows import RowFilter
from ..stores.erasing import Erasure
from ..stores.store import LoadedDocument, Locate, StorageLayout, TrackerStore
from ..values.bson_values import Doc
from ..writing.commit import commit
from ..writing.write import Amounts, Write, WritePart
from .codec import SketchCodec
from .contents import encode, portions
from .converting import convert_all
from .documents import open_ref
from .erasing import SketchErasure
from .packing import make_room, pack_by_chance
from .scanning import scan_sketches

# How many values the buffer keeps for a slot before it adds them to the slot's sketch.
_MAX_WAITING_VALUES = 64
# The most that one update appends to a log. A larger write is sent as several updates, between
# which the log is packed, so that the open document stays far below MongoDB's 16 MB.
_BYTES_PER_UPDATE = 500_000

# What the buffer holds for a slot: the sketch of its earlier values, if it has had many, and the
# values that are still to be added to that sketch.
_Waiting = tuple[Amount | None, tuple[Number, ...]]


class InPacks:
    """A `StorageLayout`. That protocol and its bases describe each method.

    Args:
        codec: Says how the kind's amounts are stored.
    """

    def __init__(self, codec: SketchCodec[AmountT]) -> None:
        # The codec only ever gets back the amounts that it made, so their type can be forgotten.
        self._codec = cast("SketchCodec", codec)

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        return TrackerFormat(name, [], None)

    def store(
        self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> SketchStore:
        return SketchStore(self, self._codec, fmt, locate, is_loaded=loaded is not None)

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        return scan_sketches(self._codec, scope, request)

    def accumulate(self, so_far: Amount | None, value: Amount) -> Amount:
        """A sketch is costly to copy, so values wait beside it and are added many at a time."""
        if so_far is None:
            return None, (value,)
        sketch, values = cast("_Waiting", so_far)
        if len(values) < _MAX_WAITING_VALUES:
            return sketch, (*values, value)
        return self.amount_of(so_far), (value,)

    def amount_of(self, so_far: Amount) -> Amount:
        sketch, values = cast("_Waiting", so_far)
        amount = self._codec.from_values(values)
        if sketch is not None:
            amount += sketch
        return amount

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        """The owner does not change. Its empty update only checks that the owner exists."""

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        lists = encode(self._codec, part.amounts)
        update["$push"] = {f"log.{name}": {"$each": items} for name, items in lists.items()}
        update["$max"] = {"last": max(part.amounts)}

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway:
        return collections.sketches

    def side_documents(
        self, collections: ModelCollections, owner_id: object, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        amounts = {start: self._codec.compacted(amount) for start, amount in part.amounts.items()}
        shares = []
        for share in portions(self._codec, amounts, _BYTES_PER_UPDATE):
            ref = open_ref(collections, owner_id, part.fmt.name, part.key)
            shares.append((ref, WritePart(self, part.fmt, part.key, share)))
        return shares

    def upkeep(self, writes: Sequence[Write]) -> None:
        # An open document is for one tracker and one key, so a write to it has a single part.
        pack_by_chance(
            self._codec,
            {write.ref: write.parts[0].amounts for write in writes if self._appends(write)},
        )

    def make_room(self, write: Write) -> bool:
        return self._appends(write) and make_room(self._codec, write.ref)

    def archive(
        self, collections: ModelCollections, fmt: TrackerFormat, owner_id: object = None
    ) -> Iterator[bool]:
        query = {} if owner_id is None else {"tracked_id": owner_id}
        return convert_all(self._codec, collections, fmt, query)

    def fingerprint(self, amount: Amount) -> object:
        return self._codec.fingerprint(amount)

    def owners_to_erase(self, erasure: Erasure, ids: list[object]) -> Iterator[object]:
        return SketchErasure(self._codec, erasure, ids).owners_to_erase()

    def erase_many(self, erasure: Erasure, refs: list[DocumentRef]) -> None:
        SketchErasure(self._codec, erasure, [ref.match["_id"] for ref in refs]).run()

    def _appends(self, write: Write) -> bool:
        """Return whether a write goes to an open document of this storage."""
        return write.ref.is_side_document and write.parts[0].storage is self


class SketchStore(TrackerStore):
    """One sketch tracker of one document. Nothing is cached, so every read sends a query.

    `is_loaded` is true for the tracker of an instance, which proves that the document has existed.
    """

    def __init__(
        self,
        storage: StorageLayout,
        codec: SketchCodec,
        fmt: TrackerFormat,
        locate: Locate,
        *,
        is_loaded: bool,
    ) -> None:
        super().__init__(storage, fmt, locate)
        self._codec = codec
        self._is_loaded = is_loaded

    def read(self, request: Request) -> Answer:
        total = AnswerSum(request)
        has_slots = False
        for answer in self._scan(request):
            total.add(answer)
            has_slots = True
        if not has_slots and not self._is_loaded:  # The document itself may be missing.
            ref = self.locate()
            if ref.find({"_id": 1}) is None and not ref.can_create:
                raise ref.missing_error()
        return Answer(None, None, total.timeline, total.totals)

    def plan(self, amounts: Amounts, keys: Sequence[RowKey]) -> Write:
        """The kind's writer gives a bare value, which first has to become a sketch."""
        values = cast("dict[int, Number]", amounts)
        sketches = {start: self._codec.from_values([value]) for start, value in values.items()}
        return super().plan(sketches, keys)

    def commit(self, write: Write) -> Doc | None:
        return commit(write)

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        """A sketch has no `set`, so this only ever erases a span, under every key."""
        ref = self.locate()
        document = ref.find({"_id": 1})
        if document is None:
            if not ref.can_create:
                raise ref.missing_error()
            return
        self._erase(document["_id"], span, rows=None)

    def clear_rows(self, chosen: RowFilter) -> None:
        scope = self.scope()
        if scope is not None:
            self._erase(scope.owner_id, FOREVER, chosen)

    def every_slot(self) -> Iterator[Timeline]:
        for answer in self._scan(EVERY_SLOT):
            yield answer.timeline

    def _scan(self, request: Request) -> Iterable[Answer]:
        scope = self.scope()
        return [] if scope is None else scan_sketches(self._codec, scope, request)

    def _erase(self, owner_id: object, span: Span, rows: RowFilter | None) -> None:
        collections = self.locate().collections
        erasure = Erasure(Scope(collections, self.fmt, None, owner_id=owner_id), span, rows)
        self.storage.erase_many(erasure, [document_ref(collections, owner_id)])
