"""Answering a request from sketches. The client adds up what the server finds, as it streams in."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ..._results.timeline import NO_SLOTS, Timeline
from ..._time.spans import DAY, FOREVER, HOUR, MINUTE, Span
from ..encoding.request import Answer, Request
from ..reading.scope import BATCH, Owners, Scope
from ..server.refs import DocumentRef, RowKey
from ..values.bson_values import BsonValue, Doc, hashable
from .codec import SketchCodec
from .contents import Contents
from .documents import FIELDS, OPEN, OpenDocument, old_slots_in, ref_of
from .pieces import PieceReader


def scan_sketches(codec: SketchCodec, scope: Scope, request: Request) -> Iterator[Answer]:
    """Yield the answers of each group and key. Answers that tell documents apart are adjacent.

    The answers of one document's key are in time order, and no slot is in two of them.
    """
    row_query = {"ns": None, "key": None} if scope.rows is None else scope.rows.query
    for owners in scope.owners():
        query = {"tracked_id": {"$in": owners.ids}, "tracker": scope.fmt.name, **row_query}
        narrowed = request
        if request.end is not None:
            narrowed = Request(_span_around_ends(codec, scope, request, query), sub_hour=True)
        for batch in PieceReader(codec, scope, narrowed).read(query, partial(_subject_of, owners)):
            for subject, contents in batch.items():
                yield _answer(scope, narrowed, subject.group, subject.row, contents)

        # A key or a document with no slot in the range gives an empty answer, if that is wanted.
        if scope.with_empty and scope.has_every_key:
            for found in _grouped(scope, query, {"ns": "$ns", "key": "$key"}):
                row = found["_id"]["ns"], found["_id"]["key"]
                yield _answer(scope, narrowed, None, row, Contents(codec))
        elif scope.with_empty:
            for _, group in owners.not_found():
                yield _answer(scope, narrowed, group, None, Contents(codec))


@dataclass(frozen=True, slots=True)
class _Subject:
    """What one answer is about. A group may be an id that cannot be hashed as it is."""

    group: BsonValue = field(compare=False)
    hashable_group: Hashable
    row: RowKey | None


def _subject_of(owners: Owners, ref: DocumentRef) -> _Subject:
    group = owners.note_found(ref.owner_id)
    return _Subject(group, hashable(group), ref.row)


def _answer(
    scope: Scope, request: Request, group: BsonValue, row: RowKey | None, contents: Contents
) -> Answer:
    key = None if scope.rows is None or row is None else scope.rows.key_of(row)
    totals = [contents.total(span) for span in request.totals]
    timeline = NO_SLOTS
    if request.slots is not None:
        timeline = Timeline.of(contents.by_slot(partial(_place_in_timeline, request)))
    return Answer(group, key, timeline, totals, row)


def _place_in_timeline(request: Request, start: int) -> int | None:
    """Move a slot to the start of its hour where possible, which saves two amounts in three."""
    assert request.slots is not None
    if not request.slots.start <= start < request.slots.end:
        return None
    return start if start // DAY in request.sub_hour_days else start - start % HOUR


def _span_around_ends(codec: SketchCodec, scope: Scope, request: Request, query: Doc) -> Span:
    """Return a span that contains the first, or the last, clock hour of every group and key."""
    choose = min if request.end == "first" else max
    group_id = {"ns": "$ns", "key": "$key"}
    if scope.tells_documents_apart:
        group_id["tracked_id"] = "$tracked_id"
    ends: dict[Hashable, int] = {}

    def note(stored: Doc, start: int) -> None:
        place = hashable([stored[name] for name in group_id])
        ends[place] = choose(ends.get(place, start), start)

    end = {"$min" if request.end == "first" else "$max": "$minute"}
    for group in _grouped(scope, query | old_slots_in(FOREVER), group_id, minute=end):
        note(group["_id"], group["minute"] * MINUTE)
    for stored in scope.gateway(scope.collections.sketches).find(
        query | {"minute": OPEN}, FIELDS, batch_size=BATCH + 1, max_time_ms=scope.max_time_ms
    ):
        document = OpenDocument(ref_of(scope.collections, scope.fmt.name, stored), stored)
        if starts := document.known_starts(codec):
            note(stored, choose(starts))
    if not ends:
        return Span(0, 0)
    return Span(min(ends.values()) - HOUR, max(ends.values()) + HOUR)


def _grouped(scope: Scope, query: Doc, group_id: Doc, **accumulators: Doc) -> Iterator[Doc]:
    """Run a `$group` over the indexed fields, so that the sketches stay on the server."""
    pipeline = [{"$match": query}, {"$group": {"_id": group_id, **accumulators}}]
    sketches = scope.gateway(scope.collections.sketches)
    return sketches.aggregate(pipeline, batchSize=BATCH, **scope.pipeline_options)
