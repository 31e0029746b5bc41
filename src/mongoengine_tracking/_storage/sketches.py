"""`InSlots`: the storage of unique counts and histograms, whose amounts are *sketches*.

A sketch is a summary of many values in a few kilobytes, which is too large to keep in the user's
document. So each slot, of the total or of an aggregate key, is a document of its own in a side
collection. To read a range, the server finds the slots, and the client merges their sketches as
they stream in.
"""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Generic, cast

from pymongo.errors import PyMongoError

from .._results.timeline import NO_SLOTS, Amount, AmountT, Number, Timeline
from .._time.slots import stored_minutes
from .._time.spans import DAY, FOREVER, HOUR, MINUTE, Span
from .._time.zones import UTC
from ..errors import CorruptDataError, TrackingError
from .codec import Holder
from .collections import ModelCollections
from .commit import commit
from .documents import BsonValue, Doc, batches, hashable
from .erasing import Erasure
from .format import TrackerFormat
from .gateway import Change, Gateway
from .history.upkeep import chance
from .refs import DocumentRef, RowKey, document_ref, slot_ref
from .request import EVERY_SLOT, Answer, AnswerSum, Request
from .rows import RowFilter
from .scope import BATCH, Scope
from .sessions import detached, in_transaction
from .store import LoadedDocument, Locate, StorageLayout, TrackerStore
from .write import Amounts, Write, WritePart

# How many values the buffer keeps for a slot before it adds them to the slot's sketch.
_MAX_WAITING_VALUES = 64
# A slot is checked for compaction once in this many additions, on average.
_ADDITIONS_PER_CHECK = 32
# The most slots in one answer. A document that has more slots gives several answers.
_SLOTS_PER_ANSWER = 200
# What a codec, or the library of sketches, raises for a slot that is not in the format.
_CORRUPT_SLOT_ERRORS = (AttributeError, KeyError, TypeError, ValueError, RuntimeError, IndexError)

# What the buffer holds for a slot: the sketch of its earlier values, if it has had many, and the
# values that are still to be added to that sketch.
_Waiting = tuple[Amount | None, tuple[Number, ...]]

_log = logging.getLogger("mongoengine_tracking")


class SketchCodec(ABC, Generic[AmountT]):
    """How one kind of sketch is stored, as top-level fields of a slot's document."""

    # The fields of a slot's document that hold the sketch.
    fields: tuple[str, ...]
    # A filter for the slots that `compaction` would make smaller. `None` if slots never need that.
    needs_compaction: Doc | None = None

    @abstractmethod
    def from_values(self, values: Sequence[Number]) -> AmountT:
        """Return a new sketch of one or more values, as the kind's writer gave them."""

    @abstractmethod
    def update(self, amount: AmountT) -> Doc:
        """Return the update that adds a sketch to a slot's document."""

    @abstractmethod
    def amount(self, fields: Holder) -> AmountT:
        """Return the sketch that a slot's document holds."""

    def compaction(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Return a pipeline update that makes a slot smaller without loss, and its conditions."""
        raise NotImplementedError

    def weight(self, amount: AmountT) -> int:
        """Return how many single values would make a slot grow as much as this sketch does."""
        return 0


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
            except _CORRUPT_SLOT_ERRORS:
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


def scan_slots(codec: SketchCodec, scope: Scope, request: Request) -> Iterator[Answer]:
    """Yield the answers of each document, or of each key. One document's answers are adjacent."""
    row_query = {"ns": None, "key": None} if scope.rows is None else scope.rows.query
    for owners in scope.owners():
        query = {"tracked_id": {"$in": owners.ids}, "tracker": scope.fmt.name, **row_query}
        spans = request.spans if request.end is None else _spans_around_ends(scope, request, query)
        all_slots = _find_slots(codec, scope, query, spans)
        for _, slots_of_row in groupby(all_slots, itemgetter("tracked_id", *_row_fields(scope))):
            for slots in batches(slots_of_row, _SLOTS_PER_ANSWER):
                group = owners.note_found(slots[0]["tracked_id"])
                starts = [slot["minute"] * MINUTE for slot in slots]
                amounts = [_decode(codec, scope, slot) for slot in slots]
                yield _answer(scope, request, group, slots[0], Timeline(starts, amounts))

        # A key or a document with no slot in the range gives an empty answer, if that is wanted.
        if scope.with_empty and scope.has_every_key:
            for row in _group_slots(scope, query, _row_id(scope)):
                yield _answer(scope, request, None, row["_id"], NO_SLOTS)
        elif scope.with_empty:
            for _, group in owners.not_found():
                yield _answer(scope, request, group, None, NO_SLOTS)


def starting_in(span: Span) -> Doc:
    """Return a filter for the slots that start in a span."""
    minutes = stored_minutes(span)
    return {"minute": {"$gte": minutes.start, "$lt": minutes.stop}}


def _find_slots(
    codec: SketchCodec, scope: Scope, query: Doc, spans: Iterable[Span]
) -> Iterable[Doc]:
    """Stream the slots that match a query and start in any of the spans, in index order."""
    clauses = [query | starting_in(span) for span in _union_of(spans)]
    if not clauses:
        return []
    fields = ("tracked_id", *_row_fields(scope), "minute", *codec.fields)
    return scope.gateway(scope.collections.sketches).find(
        {"$or": clauses},
        {"_id": 0, **dict.fromkeys(fields, 1)},
        sort=[(field, 1) for field in ("tracked_id", "tracker", "ns", "key", "minute")],
        batch_size=BATCH,
        max_time_ms=scope.max_time_ms,
    )


def _decode(codec: SketchCodec, scope: Scope, slot: Doc) -> Amount:
    try:
        return codec.amount(slot)
    except _CORRUPT_SLOT_ERRORS as error:
        under = "" if slot["key"] is None else f" under the key {slot['key']!r:.100}"
        raise CorruptDataError(
            f"The slot of {scope.fmt.name} at {UTC.moment(slot['minute'] * MINUTE)}{under} in "
            f"{scope.collections.sketches.name}, which belongs to "
            f"{hashable(slot['tracked_id'])!r:.200}, is corrupt: {error!r}. Restore it from a "
            "backup, or erase() its hour."
        ) from error


def _answer(
    scope: Scope, request: Request, group: BsonValue, slot: Doc | None, timeline: Timeline
) -> Answer:
    """Return the answer for a timeline. `slot` is any of its documents, and tells its key."""
    key: str | None = None
    row: RowKey | None = None
    if scope.rows is not None and slot is not None:
        row = scope.rows.row_of(slot)
        key = scope.rows.key_of(row)
    totals = [timeline.total(span) for span in request.totals]
    if request.slots is None:
        return Answer(group, key, NO_SLOTS, totals, row)
    if not request.sub_hour:
        # Move each slot to the start of its hour. Once they are merged, whole hours take a third
        # of the memory.
        cut_days, starts = request.cut_days, timeline.starts
        hours = [start if start // DAY in cut_days else start - start % HOUR for start in starts]
        timeline = Timeline(hours, timeline.amounts)
    return Answer(group, key, timeline, totals, row)


def _spans_around_ends(scope: Scope, request: Request, query: Doc) -> list[Span]:
    """Return spans that contain the first, or the last, clock hour of every group."""
    group_id = _row_id(scope)
    if scope.tells_documents_apart:
        group_id["owner"] = "$tracked_id"
    end = {"$min" if request.end == "first" else "$max": "$minute"}
    groups = _group_slots(scope, query, group_id, minute=end)
    starts = [group["minute"] * MINUTE for group in groups]
    if not starts:
        return []
    return [Span(min(starts) - HOUR, max(starts) + HOUR)]


def _row_fields(scope: Scope) -> tuple[str, ...]:
    """Return the fields that tell the slots of one key from the slots of another key."""
    return ("key",) if scope.rows is None else scope.rows.fields


def _row_id(scope: Scope) -> Doc:
    """Return the `_id` of a `$group` stage that makes one group for each key."""
    return {field: f"${field}" for field in _row_fields(scope)}


def _group_slots(scope: Scope, query: Doc, group_id: Doc, **accumulators: Doc) -> Iterator[Doc]:
    """Run a `$group` over the keys and times of slots, so that the sketches stay on the server."""
    pipeline = [{"$match": query}, {"$group": {"_id": group_id, **accumulators}}]
    sketches = scope.gateway(scope.collections.sketches)
    return sketches.aggregate(pipeline, batchSize=BATCH, **scope.pipeline_options)


def _union_of(spans: Iterable[Span]) -> list[Span]:
    """Return spans that cover the same time, and that neither overlap nor touch."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start <= joined[-1].end:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined
