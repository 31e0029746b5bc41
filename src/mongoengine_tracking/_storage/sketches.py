"""The storage of sketches, whose amounts are too large to keep in the owner.

Each slot is a document of its own in a side collection. The server finds the slots, and the client
merges their amounts as they stream in.
"""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from pymongo.errors import PyMongoError

from .._results.timeline import NO_SLOTS, Amount, Number, Timeline
from .._time.slots import stored_minutes
from .._time.spans import DAY, FOREVER, HOUR, MINUTE, Span
from .._time.zones import UTC
from ..errors import CorruptDataError, TrackingError
from .codec import Holder
from .collections import ModelCollections
from .commit import commit
from .documents import Doc, batches, hashable
from .format import TrackerFormat
from .gateway import Change, Gateway
from .history.upkeep import chance
from .refs import DocumentRef, RowKey, slot_ref
from .request import EVERY_SLOT, Answer, AnswerSum, Request
from .rows import RowFilter, any_of
from .scope import BATCH, Scope
from .sessions import detached, in_transaction
from .store import LoadedDocument, Locate, Storage, Store
from .write import Amounts, Write, WritePart, WriteStorage


class SketchCodec(ABC):
    """An amount as the top-level fields of a slot's document."""

    # The fields of a slot's document that hold its amount.
    fields: tuple[str, ...]
    # Matches a slot that `compacted` would make smaller, if any can be.
    crowded: Doc | None = None

    @abstractmethod
    def of_values(self, values: Sequence[Any]) -> Amount:
        """Return a new amount of one or more values, which are what the kind's writer gives."""

    @abstractmethod
    def update(self, amount: Amount) -> Doc:
        """Return the update that adds an amount to a slot."""

    @abstractmethod
    def amount(self, fields: Holder) -> Amount:
        """Return the amount of a stored slot."""

    def compacted(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Return an update, and its conditions, that makes a slot smaller and loses nothing."""
        raise NotImplementedError

    def weight(self, amount: Amount) -> int:
        """How many single writes an amount stands for, in crowding a slot."""
        return 0


# The amount of a slot's earlier values, if any, and the values that are yet to be added to it.
_Accumulated = tuple[Amount | None, tuple[Number, ...]]
_MOST_WAITING = 64


class InSlots:
    """A `Storage`, whose `codec` says how a slot's document holds an amount."""

    def __init__(self, codec: SketchCodec) -> None:
        self._codec = codec

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        return TrackerFormat(name, [], None)

    def store(
        self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> SketchStore:
        return SketchStore(self, self._codec, fmt, locate, loaded is not None)

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        return scan_slots(self._codec, scope, request)

    def accumulate(self, cell: _Accumulated | None, value: Number) -> _Accumulated:
        """A sketch is costly to copy, so values wait beside it and are added many at a time."""
        if cell is None:
            return None, (value,)
        earlier, values = cell
        if len(values) < _MOST_WAITING:
            return earlier, (*values, value)
        return self.amount_of(cell), (value,)

    def amount_of(self, cell: _Accumulated) -> Amount:
        earlier, values = cell
        amount = self._codec.of_values(values)
        if earlier is not None:
            amount += earlier
        return amount

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        """The owner stays as it is. Its empty update only shows that it exists."""

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        (amount,) = part.amounts.values()
        update |= self._codec.update(amount)

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway:
        return collections.sketches

    def side_documents(
        self, collections: ModelCollections, owner_id: Any, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        slots = []
        for start, amount in part.amounts.items():
            ref = slot_ref(collections, owner_id, part.fmt.name, part.key, start)
            slots.append((ref, WritePart(self, part.fmt, part.key, {start: amount})))
        return slots

    def upkeep(self, writes: Sequence[Write], is_direct: bool) -> None:
        if self._codec.crowded and writes[0].ref.gateway is writes[0].ref.collections.sketches:
            compact_if_due(self, self._codec, writes)


class SketchStore(Store):
    """`is_loaded` says whether an instance shows that the document has existed."""

    def __init__(
        self,
        storage: Storage,
        codec: SketchCodec,
        fmt: TrackerFormat,
        locate: Locate,
        is_loaded: bool,
    ) -> None:
        super().__init__(storage, fmt, locate)
        self._codec = codec
        self._is_loaded = is_loaded

    def read(self, request: Request) -> Answer:
        merged, answered = AnswerSum(request), False
        if (scope := self.scope()) is not None:
            for found in scan_slots(self._codec, scope, request):
                merged.add(found)
                answered = True
        if not answered and not self._is_loaded:
            ref = self.locate()
            if ref.find({"_id": 1}) is None and not ref.can_create:
                raise ref.missing()
        return Answer(None, None, merged.timeline, merged.totals)

    def plan(self, amounts: Amounts, keys: Sequence[RowKey]) -> Write:
        """The kind's writer gives a bare value, which first has to become an amount."""
        of_values = self._codec.of_values
        write = super().plan({start: of_values([value]) for start, value in amounts.items()}, keys)
        write.may_grow = False  # The owner stays as it is.
        return write

    def commit(self, write: Write) -> Doc | None:
        return commit(write)

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        ref = self.locate()
        document = ref.find({"_id": 1})
        if document is None:
            if not ref.can_create:
                raise ref.missing()
            return
        self._delete(document["_id"], {"tracker": self.fmt.name, **starting_in(span)})
        if span == FOREVER:
            ref.update({"$unset": {self.fmt.merged_path: 1}}, {})

    def clear_rows(self, filters: Sequence[RowFilter]) -> None:
        if scope := self.scope():
            self._delete(scope.owner_id, {"tracker": self.fmt.name, **any_of(filters)})

    def every_slot(self) -> Iterator[Timeline]:
        if (scope := self.scope()) is not None:
            for found in scan_slots(self._codec, scope, EVERY_SLOT):
                yield found.timeline

    def _delete(self, owner_id: Any, query: Doc) -> None:
        self.locate().collections.sketches.delete_many({"tracked_id": {"$eq": owner_id}, **query})


# The most slots in one answer. A document that has more answers several times.
_SLOTS_AN_ANSWER = 200


def scan_slots(codec: SketchCodec, scope: Scope, request: Request) -> Iterator[Answer]:
    """Yield the answers of each document's slots, or each key's. A document's come together."""
    for owners in scope.owners():
        query = {"tracked_id": {"$in": owners.ids}, **_slot_query(scope)}
        spans = request.spans if request.end is None else _around_ends(scope, request, query)
        slots = _find(codec, scope, query, spans)
        for _, own in groupby(slots, itemgetter("tracked_id", *_row_fields(scope))):
            for some in batches(own, _SLOTS_AN_ANSWER):
                group = owners.note_found(some[0]["tracked_id"])
                starts = [slot["minute"] * MINUTE for slot in some]
                amounts = [amount_of(codec, scope, slot) for slot in some]
                yield _answer(scope, request, group, some[0], Timeline(starts, amounts))

        if scope.with_empty and scope.has_every_key:
            for row in _every_row(scope, query):
                yield _answer(scope, request, None, row, NO_SLOTS)
        elif scope.with_empty:
            for _, group in owners.not_found():
                yield _answer(scope, request, group, None, NO_SLOTS)


def _slot_query(scope: Scope) -> Doc:
    """Match a scope's slots, whoever their owner is."""
    rows = {"ns": None, "key": None} if scope.rows is None else scope.rows.query
    return {"tracker": scope.fmt.name, **rows}


def starting_in(span: Span) -> Doc:
    """Match the slots that start in a span."""
    minutes = stored_minutes(span)
    return {"minute": {"$gte": minutes.start, "$lt": minutes.stop}}


def amount_of(codec: SketchCodec, scope: Scope, slot: Doc) -> Amount:
    try:
        return codec.amount(slot)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, IndexError) as error:
        under = "" if slot["key"] is None else f" under the key {slot['key']!r:.100}"
        raise CorruptDataError(
            f"The slot of {scope.fmt.name} at {UTC.moment(slot['minute'] * MINUTE)}{under} in "
            f"{scope.collections.sketches.name}, which belongs to "
            f"{hashable(slot['tracked_id'])!r:.200}, is corrupt: {error!r}. Restore it from a "
            "backup, or erase() its hour."
        ) from error


def _find(codec: SketchCodec, scope: Scope, query: Doc, spans: Iterable[Span]) -> Iterator[Doc]:
    """Stream the slots of some spans, in the order of their index."""
    clauses = [query | starting_in(span) for span in _joined(spans)]
    if not clauses:
        return iter([])
    fields = dict.fromkeys(("tracked_id", *_row_fields(scope), "minute", *codec.fields), 1)
    return scope.gateway(scope.collections.sketches).find(
        {"$or": clauses},
        {"_id": 0, **fields},
        sort=[(field, 1) for field in ("tracked_id", "tracker", "ns", "key", "minute")],
        batch_size=BATCH,
        max_time_ms=scope.max_time_ms,
    )


def _row_fields(scope: Scope) -> tuple[str, ...]:
    """Return the fields that tell the slots of one row from those of another."""
    return ("key",) if scope.rows is None else scope.rows.fields


def _answer(
    scope: Scope, request: Request, group: Any, slot: Doc | None, timeline: Timeline
) -> Answer:
    """Return the answer of some slots. `slot` is any of them, and says whose they are."""
    key: str | None = None
    row: RowKey | None = None
    if scope.rows is not None and slot is not None:
        row = scope.rows.row_of(slot)
        key = scope.rows.key_of(row)
    totals = [timeline.total(span) for span in request.totals]
    if request.slots is None:
        return Answer(group, key, NO_SLOTS, totals, row)
    if not request.sub_hour:  # Whole hours take a third of the memory, once they are merged.
        cut_days, starts = request.cut_days, timeline.starts
        hours = [start if start // DAY in cut_days else start - start % HOUR for start in starts]
        timeline = Timeline(hours, timeline.amounts)
    return Answer(group, key, timeline, totals, row)


def _around_ends(scope: Scope, request: Request, query: Doc) -> list[Span]:
    """Return spans that hold the first, or the last, clock hour of each group."""
    apart = _by_row(scope)
    if scope.tells_documents_apart:
        apart["owner"] = "$tracked_id"
    end = {"$min" if request.end == "first" else "$max": "$minute"}
    starts = [found["minute"] * MINUTE for found in _grouped(scope, query, apart, minute=end)]
    return [Span(min(starts) - HOUR, max(starts) + HOUR)] if starts else []


def _every_row(scope: Scope, query: Doc) -> list[Doc]:
    return [found["_id"] for found in _grouped(scope, query, _by_row(scope))]


def _by_row(scope: Scope) -> Doc:
    """Return the `_id` of a `$group` that has one group for each row."""
    return {field: f"${field}" for field in _row_fields(scope)}


def _grouped(scope: Scope, query: Doc, by: Doc, **accumulators: Doc) -> Iterator[Doc]:
    """Run a `$group` over the slots' keys and times, so that their amounts stay on the server."""
    options: Doc = {} if scope.max_time_ms is None else {"maxTimeMS": scope.max_time_ms}
    pipeline = [{"$match": query}, {"$group": {"_id": by, **accumulators}}]
    return scope.gateway(scope.collections.sketches).aggregate(pipeline, batchSize=BATCH, **options)


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Return the same time as spans that neither overlap nor touch."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start <= joined[-1].end:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


# A slot is checked once in this many additions, on average.
ADDITIONS_A_CHECK = 32

_log = logging.getLogger("mongoengine_tracking")


def compact_if_due(storage: WriteStorage, codec: SketchCodec, writes: Sequence[Write]) -> None:
    """After stored writes to some slots, compact those of one layout that are crowded."""
    draw = chance.random() * ADDITIONS_A_CHECK  # One for all, so that they share a query.
    refs = []
    for write in writes:
        (part,) = write.parts
        if part.storage is storage and draw < sum(map(codec.weight, part.amounts.values())):
            refs.append(write.ref)
    if not refs:
        return
    try:
        if in_transaction(refs[0].collections.client):  # Nothing outside it can change its slots.
            _compact(codec, refs)
        else:
            detached(lambda: _compact(codec, refs))
    except (PyMongoError, TrackingError):
        _log.exception("Could not compact %s; it stays as it is.", refs[0].label)


def _compact(codec: SketchCodec, refs: list[DocumentRef]) -> None:
    gateway, changes = refs[0].gateway, []
    for ref, slot in gateway.find_each(refs, None, codec.crowded).items():
        try:
            changes.append(Change(ref, *codec.compacted(slot)))
        except (KeyError, TypeError, ValueError, RuntimeError, IndexError):
            _log.exception("%s is corrupt, and stays as it is.", ref.label)
    if changes:
        gateway.apply(changes, flush_first=False)
