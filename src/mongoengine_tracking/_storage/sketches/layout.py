"""`InSlots`: the storage of unique counts and histograms, whose amounts are *sketches*.

A sketch is a summary of many values in a few kilobytes, which is too large to keep in the user's
document. So each slot, of the total or of an aggregate key, is a document of its own in a side
collection.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from pymongo.errors import PyMongoError

from ..._results.timeline import Amount, AmountT, Number, Timeline
from ..._time.spans import FOREVER, Span
from ...errors import TrackingError
from ..encoding.format import TrackerFormat
from ..encoding.request import EVERY_SLOT, Answer, AnswerSum, Request
from ..reading.scope import Scope
from ..server.collections import ModelCollections
from ..server.gateway import Change, Gateway
from ..server.refs import DocumentRef, RowKey, document_ref, slot_ref
from ..server.rows import RowFilter
from ..server.sessions import detached, in_transaction
from ..stores.erasing import Erasure
from ..stores.store import LoadedDocument, Locate, StorageLayout, TrackerStore
from ..values.bson_values import Doc
from ..writing.commit import commit
from ..writing.upkeep import chance
from ..writing.write import Amounts, Write, WritePart
from .codec import CORRUPT_SLOT_ERRORS, SketchCodec
from .scanning import scan_slots, starting_in

# How many values the buffer keeps for a slot before it adds them to the slot's sketch.
_MAX_WAITING_VALUES = 64
# A slot is checked for compaction once in this many additions, on average.
_ADDITIONS_PER_CHECK = 32

# What the buffer holds for a slot: the sketch of its earlier values, if it has had many, and the
# values that are still to be added to that sketch.
_Waiting = tuple[Amount | None, tuple[Number, ...]]

_log = logging.getLogger("mongoengine_tracking")


class InSlots:
    """A `StorageLayout`. That protocol and its bases describe each method.

    Args:
        codec: Says how a slot's document holds the kind's sketch.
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
        return scan_slots(self._codec, scope, request)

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
        (amount,) = part.amounts.values()
        update |= self._codec.update(amount)

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway:
        return collections.sketches

    def side_documents(
        self, collections: ModelCollections, owner_id: object, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        slots = []
        for start, amount in part.amounts.items():
            ref = slot_ref(collections, owner_id, part.fmt.name, part.key, start)
            slots.append((ref, WritePart(self, part.fmt, part.key, {start: amount})))
        return slots

    def upkeep(self, writes: Sequence[Write]) -> None:
        """Now and then, compact those of the written slots that have grown large."""
        first = writes[0].ref
        if not self._codec.needs_compaction or first.gateway is not first.collections.sketches:
            return
        # One random number serves all of the slots, so that their checks share a query.
        threshold = chance.random() * _ADDITIONS_PER_CHECK
        to_check = []
        for write in writes:
            (part,) = write.parts
            if part.storage is not self:
                continue
            if threshold < sum(map(self._codec.weight, part.amounts.values())):
                to_check.append(write.ref)
        if not to_check:
            return
        try:
            if in_transaction(first.collections.client):
                self._compact(to_check)  # Only the transaction can change the slots that it wrote.
            else:
                detached(lambda: self._compact(to_check))
        except (PyMongoError, TrackingError):
            _log.exception("Could not compact %s; it stays as it is.", to_check[0].label)

    def owners_to_erase(self, erasure: Erasure, ids: list[object]) -> Iterator[object]:
        collections = erasure.scope.collections
        slots = _slots_to_erase(erasure)
        yield from erasure.owners_matching(collections.sketches, "tracked_id", ids, slots)
        if _clears_everything(erasure):
            has_merges = {erasure.scope.fmt.merged: {"$exists": True}}
            yield from erasure.owners_matching(collections.documents, "_id", ids, has_merges)

    def erase_many(self, erasure: Erasure, refs: list[DocumentRef]) -> None:
        collections = erasure.scope.collections
        in_batch = {"$in": [ref.match["_id"] for ref in refs]}
        collections.sketches.delete_many({"tracked_id": in_batch, **_slots_to_erase(erasure)})
        if _clears_everything(erasure):
            forget_merges = {"$unset": {erasure.scope.fmt.merged: 1}}
            collections.documents.update_many({"_id": in_batch}, forget_merges)

    def _compact(self, refs: list[DocumentRef]) -> None:
        gateway = refs[0].gateway
        changes = []
        for ref, slot in gateway.find_each(refs, None, self._codec.needs_compaction).items():
            try:
                pipeline, conditions = self._codec.compaction(slot)
            except CORRUPT_SLOT_ERRORS:
                _log.exception("%s is corrupt, and stays as it is.", ref.label)
            else:
                changes.append(Change(ref, pipeline, conditions))
        if changes:
            gateway.apply(changes, flush_first=False)


def _slots_to_erase(erasure: Erasure) -> Doc:
    return {"tracker": erasure.scope.fmt.name, **starting_in(erasure.span), **erasure.rows_query}


def _clears_everything(erasure: Erasure) -> bool:
    return erasure.span == FOREVER and erasure.rows is None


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
        return [] if scope is None else scan_slots(self._codec, scope, request)

    def _erase(self, owner_id: object, span: Span, rows: RowFilter | None) -> None:
        collections = self.locate().collections
        erasure = Erasure(Scope(collections, self.fmt, None, owner_id=owner_id), span, rows)
        self.storage.erase_many(erasure, [document_ref(collections, owner_id)])
