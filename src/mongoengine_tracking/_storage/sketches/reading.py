"""Reading sketches. The server finds the slots, and the client merges them as they stream in."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..._results.timeline import NO_SLOTS, Amount, Timeline
from ..._time.slots import stored_minutes
from ..._time.spans import DAY, HOUR, MINUTE, Span
from ..._time.zones import UTC
from ...errors import CorruptDataError
from ..documents import Doc, batches, frozen
from ..refs import Row
from ..request import Found, Request
from ..scope import BATCH, Scope
from .codec import SketchCodec

# The most slots in one answer. A document that has more answers several times.
_SLOTS_AN_ANSWER = 200


def scan_slots(codec: SketchCodec, scope: Scope, request: Request) -> Iterator[Found]:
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
            f"{frozen(slot['tracked_id'])!r:.200}, is corrupt: {error!r}. Restore it from a "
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
) -> Found:
    """Return the answer of some slots. `slot` is any of them, and says whose they are."""
    key: str | None = None
    row: Row | None = None
    if scope.rows is not None and slot is not None:
        row = scope.rows.row_of(slot)
        key = scope.rows.key_of(row)
    totals = [timeline.total(span) for span in request.totals]
    if request.slots is None:
        return Found(group, key, NO_SLOTS, totals, row)
    if not request.sub_hour:  # Whole hours take a third of the memory, once they are merged.
        cut_days, starts = request.cut_days, timeline.starts
        hours = [start if start // DAY in cut_days else start - start % HOUR for start in starts]
        timeline = Timeline(hours, timeline.amounts)
    return Found(group, key, timeline, totals, row)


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
