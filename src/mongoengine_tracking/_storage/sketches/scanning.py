"""Reading sketches. The server finds the slots, and the client merges them as they stream in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from ..._results.timeline import NO_SLOTS, Amount, Timeline
from ..._time.slots import stored_minutes
from ..._time.spans import DAY, HOUR, MINUTE, Span
from ..._time.zones import UTC
from ...errors import CorruptDataError
from ..encoding.request import Answer, Request
from ..reading.scope import BATCH, Scope
from ..server.refs import RowKey
from ..values.bson_values import BsonValue, Doc, batches, hashable
from .codec import CORRUPT_SLOT_ERRORS, SketchCodec

# The most slots in one answer. A document that has more slots gives several answers.
_SLOTS_PER_ANSWER = 200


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
    except CORRUPT_SLOT_ERRORS as error:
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
