"""Merging and ranking many holders on the server, so the client gets only the answer.

`group` is the field whose values are kept apart, such as "$key", or `None` to merge all.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pymongo.errors import OperationFailure

from ..._results.timeline import Timeline
from ..._time.slots import stored_minutes
from ..._time.spans import FOREVER, MINUTE, Span
from ...errors import CorruptDataError, RefusedError
from ..codec import finite
from ..decoding import Decoder
from ..documents import Doc
from ..failures import has_retry_label, message
from ..format import TrackerFormat
from ..history import chunks
from ..selection import Selection
from .expressions import Expression, chunk_within, each, entries, is_empty, let, select, within

# A value for one holder, given what its fields' paths begin with.
Extract = Callable[[str], Expression]

_UNWIND = {"$unwind": {"path": "$value", "preserveNullAndEmptyArrays": True}}


def timelines(
    selection: Selection, fmt: TrackerFormat, span: Span, group: str | None, parts: bool
) -> dict[Any, Timeline]:
    """Return each group's merged slots on the UTC days of a span."""
    days = span.utc_days
    slot = {"minute": "$_id.minute", **{field: f"${field}" for field in fmt.codec.operators}}
    block = {"$floor": {"$divide": ["$_id.minute", 100_000]}}  # Keeps each result under 16 MB.
    stages = [
        _UNWIND,
        _UNWIND,
        _group({"group": "$group", "minute": "$value.minute"}, **_accumulators(fmt)),
        _group({"group": "$_id.group", "block": block}, slots={"$push": slot}),
    ]

    def extract(source: str) -> Expression:
        return _slots(fmt, source, days, days if parts else ())

    found: dict[Any, list[Doc]] = {}
    with _explaining(selection, fmt):
        for result in _run(selection, fmt, group, extract, days, lambda _: stages):
            slots = found.setdefault(result["_id"].get("group"), [])
            slots += (slot for slot in result["slots"] if slot.get("minute") is not None)
        for slots in found.values():
            slots.sort(key=lambda slot: slot["minute"])
        return {
            key: Timeline([s["minute"] * MINUTE for s in slots], [*map(fmt.codec.amount, slots)])
            for key, slots in found.items()
        }


def end_days(selection: Selection, fmt: TrackerFormat, group: str | None, end: int) -> list[int]:
    """Return the first (0) or the last (-1) UTC day with data, of each group that has one."""
    pick, edge = (("$min", "first"), ("$max", "last"))[end]
    filled = (select(entries(f"${h}"), {"$ne": ["$$this.v", {"$literal": {}}]}) for h in fmt.hashes)
    days = each({"$concatArrays": list(filled)}, "day", {"$toInt": "$$day.k"})
    ends = [{pick: days}, {pick: f"${fmt.chunks_path}.{edge}"}]
    stages: list[Doc] = [
        {"$group": {"_id": group, "day": {pick: {pick: ends}}}},
        {"$group": {"_id": "$day"}},
    ]
    with _explaining(selection, fmt):
        found = selection.gateway.aggregate([*selection.stages, *stages], **selection.options)
        return [result["_id"] for result in found if result["_id"] is not None]


def measures(
    selection: Selection,
    fmt: TrackerFormat,
    span: Span,
    group: str | None,
    measure: Expression,
    ranking: tuple[int, Any] | None = None,
) -> list[tuple[Any, Any]]:
    """Return a measure of each group's merged amount in a span.

    `ranking` is how many of the largest to return, and the value that means "nothing".
    """
    if group == "$_id":
        selection = selection.exact()
    last: list[Doc] = [{"$project": {"missing": 1, "score": measure}}]
    if ranking is not None:
        last += [
            {"$match": {"$or": [{"score": {"$nin": [None, ranking[1]]}}, {"missing": True}]}},
            # NaN, which only corrupt data gives, would sort last and go unseen.
            {"$set": {"broken": {"$eq": ["$score", float("nan")]}}},
            {"$sort": {"missing": -1, "broken": -1, "score": -1, "_id": 1}},
            {"$limit": ranking[0]},
        ]

    def stages(with_chunks: bool) -> list[Doc]:
        if group == "$_id" and not with_chunks:  # Each is a group already, so a ranking streams.
            return [{"$set": {field: f"$value.{field}" for field in fmt.codec.operators}}, *last]
        return [_group("$group", **_accumulators(fmt)), *last]

    summed = span.whole_utc_days if fmt.codec.has_totals else range(0)
    with _explaining(selection, fmt):
        results = _run(
            selection, fmt, group, lambda s: merged(fmt, s, span), span.utc_days, stages, summed
        )
        scores = ((result["_id"], result.get("score")) for result in results)
        return [(key, score if score is None else finite(score.real)) for key, score in scores]


def merged(fmt: TrackerFormat, source: str, span: Span) -> Expression:
    """The fields of all that one holder has in a span, with the listed totals of its chunks."""
    days, minutes = span.utc_days, stored_minutes(span)
    slots = _slots(fmt, source, days, sorted({days[0], days[-1]}) if span.cuts_an_hour else ())
    if span != FOREVER:
        slots = each(slots, "day", select("$$day", within("$$this.minute", minutes)))
    if fmt.codec.has_totals:
        listing = {"$ifNull": [f"{source}{fmt.history}.chunks", []]}
        slots = {"$concatArrays": [slots, [select(listing, chunk_within(span.whole_utc_days))]]}
    fields = {
        field: {merge: each("$$days", "day", {merge: each("$$day", "slot", f"$$slot.{field}")})}
        for field, (_, merge, _) in fmt.codec.operators.items()
    }
    return let("days", slots, fields)


def _slots(fmt: TrackerFormat, source: str, days: range, cut: Any) -> Expression:
    return {"$concatArrays": [codec.slots_on_server(source, days, cut) for codec in fmt.codecs]}


def _run(
    selection: Selection,
    fmt: TrackerFormat,
    group: str | None,
    extract: Extract,
    days: range,
    stages: Callable[[bool], list[Doc]],
    summed: range = range(0),
) -> list[Doc]:
    """Run `stages` over `{group, value, missing}` for each holder and each chunk of some days.

    Chunks within the `summed` days are left to `extract`, which has their totals. The others are
    looked up, but only once it is known or likely that some are needed.
    """
    overlaps = [{"$lt": ["$$this.first", days.stop]}, {"$gte": ["$$this.last", days.start]}]
    needed = {"$and": [*overlaps, {"$not": [chunk_within(summed)]}]}
    wanted = each(select({"$ifNull": [f"${fmt.chunks_path}", []]}, needed), "entry", "$$entry.id")
    own = {"group": group or {"$literal": None}, "value": extract("$")}
    shallow = [{"$project": {**own, "missing": {"$not": [is_empty(wanted)]}}}]

    lookup = {"from": selection.collections.history.name, "localField": "piece", "as": "chunk"}
    is_holder, archived = {"$eq": ["$piece", 0]}, let("c", {"$first": "$chunk"}, extract("$$c."))
    pieces = {
        "group": 1,
        "value": {"$cond": [is_holder, "$value", archived]},
        "missing": {"$cond": [is_holder, False, is_empty("$chunk")]},
    }
    deep = [
        {"$project": {**own, "piece": {"$concatArrays": [[0], wanted]}}},  # 0 is the holder.
        {"$unwind": "$piece"},
        {"$lookup": {**lookup, "foreignField": "_id"}},
        {"$project": pieces},
    ]

    likely = fmt.keep_days is not None and not fmt.by_size and days.start < fmt.first_kept_day()
    for attempt in range(chunks.ATTEMPTS):
        with_chunks = attempt > 0 or (likely and summed != FOREVER.utc_days)
        pipeline = [*selection.stages, *(deep if with_chunks else shallow), *stages(with_chunks)]
        results = list(selection.gateway.aggregate(pipeline, batchSize=10**6, **selection.options))
        if not any(result["missing"] for result in results):
            return results
    raise chunks.lost(selection.collections, fmt)


def _group(key: Expression, **accumulators: Doc) -> Doc:
    return {"$group": {"_id": key, "missing": {"$max": "$missing"}, **accumulators}}


def _accumulators(fmt: TrackerFormat) -> dict[str, Doc]:
    return {f: {op.accumulator: f"$value.{f}"} for f, op in fmt.codec.operators.items()}


@contextmanager
def _explaining(selection: Selection, fmt: TrackerFormat) -> Iterator[None]:
    """The server does not say which document it failed on, so look for one that is corrupt."""
    try:
        yield
    except CorruptDataError:
        raise
    except (OperationFailure, KeyError, TypeError, ValueError) as error:
        if isinstance(error, OperationFailure) and (error.timeout or has_retry_label(error)):
            raise
        try:
            _name_the_corrupt(selection, fmt)
        except OperationFailure as cause:  # The selection itself is refused.
            error = cause
        why = message(error) if isinstance(error, OperationFailure) else repr(error)
        raise RefusedError(f"The server could not sum {fmt.name}: {why}.") from error


def _name_the_corrupt(selection: Selection, fmt: TrackerFormat) -> None:
    collections = selection.collections
    fields = fmt.projection() | {collections.owner_field: 1, "ns": 1, "key": 1}
    for found in selection.gateway.aggregate(
        [*selection.stages, {"$project": fields}], **selection.options
    ):
        try:
            Decoder(fmt, fmt.holder(found)).timeline(FOREVER.utc_days)
        except CorruptDataError as error:
            ref = collections.ref_of(found)
            raise CorruptDataError(f"In {ref.label}: {error}") from error
