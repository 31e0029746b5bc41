"""Merging and ranking many holders on the server, so the client gets only the answer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from ..._results.timeline import Amount, Timeline
from ..._time.slots import stored_minutes, stored_start
from ..._time.spans import FOREVER, MINUTE, MINUTES_A_DAY, Span
from ..documents import Doc, storable
from ..format import TrackerFormat
from ..history import chunks
from ..scope import Group, Ranking, Scope
from .expressions import Expression, chunk_within, each, entries, is_empty, let, select, within
from .holders import explaining, field_of, holders_of

_UNWIND = {"$unwind": {"path": "$value", "preserveNullAndEmptyArrays": True}}
_ALL_AT_ONCE = 10**6


def timelines(scope: Scope, span: Span, group: Group, parts: bool) -> dict[Any, Timeline]:
    """Return each group's merged slots on the UTC days of a span."""
    fmt, days = scope.fmt, span.utc_days
    slot = {"minute": "$_id.minute", **{field: f"${field}" for field in fmt.codec.operators}}
    block = {"$floor": {"$divide": ["$_id.minute", 100_000]}}  # Keeps each result under 16 MB.
    stages = [*_by_minute(fmt), _group({"of": "$_id.of", "block": block}, slots={"$push": slot})]

    def extract(source: str) -> Expression:
        return _slots(fmt, source, days, days if parts else ())

    found: dict[Any, list[Doc]] = {}
    with explaining(scope):
        for result in _run(scope, field_of(scope, group), extract, span, lambda _: stages):
            slots = found.setdefault(result["_id"].get("of"), [])
            slots += (slot for slot in result["slots"] if slot.get("minute") is not None)
        for slots in found.values():
            slots.sort(key=lambda slot: slot["minute"])
        return {
            key: Timeline([s["minute"] * MINUTE for s in slots], [*map(fmt.codec.amount, slots)])
            for key, slots in found.items()
        }


def periods(scope: Scope, bounds: Sequence[int]) -> Iterator[tuple[Any, str | None, int, Amount]]:
    """Stream the owner, the key, the period's index and its amount, for each that has one."""
    fmt, span = scope.fmt, Span(bounds[0], bounds[-1])
    minutes = [stored_start(bound) // MINUTE for bound in bounds]
    index = {minute: n for n, minute in enumerate(minutes)}
    longest = max(end - start for start, end in pairwise(minutes))
    first = {"$min": each("$$day", "slot", "$$slot.minute")}
    near = let("first", first, select(minutes, _is_near("$$this", "$$first", longest)))
    start = {"$max": select("$$near", {"$lte": ["$$this", "$$slot.minute"]})}
    slot = {"minute": start, **{field: f"$$slot.{field}" for field in fmt.codec.operators}}

    def extract(source: str) -> Expression:
        slots = _within(fmt, source, span, span.utc_days if any(m % 60 for m in minutes) else ())
        return each(slots, "day", let("near", near, each("$$day", "slot", slot)))

    stages = [
        *_by_minute(fmt),
        {"$match": {"$or": [{"_id.minute": {"$ne": None}}, {"missing": True}]}},
        {"$sort": {"missing": -1, "_id.of": 1, "_id.minute": 1}},
    ]
    group = {"owner": field_of(scope, "owner"), "key": "$key" if scope.ns else {"$literal": None}}
    with explaining(scope):
        for result in _run(scope, group, extract, span, lambda _: stages, batch=2000):
            of, minute = result["_id"]["of"], result["_id"]["minute"]
            yield of["owner"], of["key"], index[minute], fmt.codec.amount(result)


def end_days(scope: Scope, group: Group, end: int) -> list[int]:
    """Return the first (0) or the last (-1) UTC day with data, of each group that has one."""
    fmt, (pick, edge) = scope.fmt, (("$min", "first"), ("$max", "last"))[end]
    filled = (select(entries(f"${h}"), {"$ne": ["$$this.v", {"$literal": {}}]}) for h in fmt.hashes)
    days = each({"$concatArrays": list(filled)}, "day", {"$toInt": "$$day.k"})
    listing = {"$ifNull": [f"${fmt.chunks_path}", []]}
    ends = [{pick: days}, {pick: each(listing, "entry", f"$$entry.{edge}")}]
    stages: list[Doc] = [
        {"$group": {"_id": field_of(scope, group), "day": {pick: {pick: ends}}}},
        {"$group": {"_id": "$day"}},
    ]
    with explaining(scope):
        holders = holders_of(scope)
        found = holders.gateway.aggregate([*holders.stages, *stages], **holders.options)
        return [result["_id"] for result in found if result["_id"] is not None]


def figures(
    scope: Scope, spans: Sequence[Span], group: Group, measure: Expression, ranking: Ranking | None
) -> list[tuple[Any, ...]]:
    """Return each group with its figure in each span: `measure` of its merged amount, `$$it`."""
    fmt, by = scope.fmt, field_of(scope, group)
    operators = {f"{f}{n}": op for n in range(len(spans)) for f, op in fmt.codec.operators.items()}
    scores = {
        f"score{n}": let("it", {field: f"${field}{n}" for field in fmt.codec.operators}, measure)
        for n in range(len(spans))
    }
    last = [{"$project": {"missing": 1, **scores}}, *(_ranked(ranking, scores) if ranking else ())]

    def extract(source: str) -> Expression:
        return {f"span{n}": merged(fmt, source, span) for n, span in enumerate(spans)}

    def stages(with_chunks: bool) -> list[Doc]:
        paths = {name: f"$value.span{name[-1]}.{name[:-1]}" for name in operators}
        if group == "owner" and not with_chunks:  # Each is a group already, so a ranking streams.
            return [{"$set": {"_id": "$group", **paths}}, *last]
        merges = {name: {operators[name].accumulator: path} for name, path in paths.items()}
        return [_group("$group", **merges), *last]

    whole = Span(min(span.start for span in spans), max(span.end for span in spans))
    summed = [span.whole_utc_days for span in spans] if fmt.codec.has_totals else []
    with explaining(scope):
        return [
            (result["_id"], *(fmt.codec.figure(result.get(name)) for name in scores))
            for result in _run(scope, by, extract, whole, stages, summed)
        ]


def merged(fmt: TrackerFormat, source: str, span: Span) -> Expression:
    """The fields of all that one holder has in a span, with the listed totals of its chunks."""
    days = span.utc_days
    slots = _within(fmt, source, span, sorted({days[0], days[-1]}) if span.cuts_an_hour else ())
    if fmt.codec.has_totals:
        listing = {"$ifNull": [f"{source}{fmt.history}.chunks", []]}
        slots = {"$concatArrays": [slots, [select(listing, chunk_within(span.whole_utc_days))]]}
    fields = {
        field: {merge: each("$$days", "day", {merge: each("$$day", "slot", f"$$slot.{field}")})}
        for field, (_, merge, _) in fmt.codec.operators.items()
    }
    return let("days", slots, fields)


def _slots(fmt: TrackerFormat, source: str, days: range, cut: Collection[int]) -> Expression:
    return {"$concatArrays": [codec.slots_on_server(source, days, cut) for codec in fmt.codecs]}


def _within(fmt: TrackerFormat, source: str, span: Span, cut: Collection[int]) -> Expression:
    slots, inside = _slots(fmt, source, span.utc_days, cut), stored_minutes(span)
    return (
        slots
        if span == FOREVER
        else each(slots, "day", select("$$day", within("$$this.minute", inside)))
    )


def _is_near(bound: Expression, first: Expression, longest: int) -> Doc:
    """Whether a period that starts at `bound` can hold a slot of the day that `first` is in."""
    return within({"$ifNull": [{"$subtract": [bound, first]}, 0]}, range(-longest, MINUTES_A_DAY))


def _by_minute(fmt: TrackerFormat) -> list[Doc]:
    merges = {f: {op.accumulator: f"$value.{f}"} for f, op in fmt.codec.operators.items()}
    return [_UNWIND, _UNWIND, _group({"of": "$group", "minute": "$value.minute"}, **merges)]


def _ranked(ranking: Ranking, scores: Collection[str]) -> list[Doc]:
    now, *before = (f"${name}" for name in scores)
    rank = {"$subtract": [now, *before]} if before else now
    empty = {
        "$and": [
            {"$eq": [{"$ifNull": [s, None]}, storable(ranking.nothing)]} for s in (now, *before)
        ]
    }
    wanted: Doc = {} if ranking.zeros else {"empty": False, "rank": {"$ne": None}}
    if ranking.at_least is not None:
        wanted["rank"] = {"$gte": storable(ranking.at_least)}
    # NaN, which only corrupt data gives, would sort last and go unseen.
    marks = {"rank": rank, "empty": empty, "broken": {"$eq": [rank, float("nan")]}}
    return [
        {"$set": marks},
        {"$match": {"$or": [wanted, {"missing": True}, {"broken": True}]}},
        {"$sort": {"missing": -1, "broken": -1, "empty": 1, "rank": -1, "_id": 1}},
        *([] if ranking.limit is None else [{"$limit": ranking.limit}]),
    ]


def _run(
    scope: Scope,
    group: Expression,
    extract: Callable[[str], Expression],
    span: Span,
    stages: Callable[[bool], list[Doc]],
    summed: Sequence[range] = (),
    batch: int = _ALL_AT_ONCE,
) -> Iterator[Doc]:
    """Run `stages` over `{group, value, missing}` for each holder and each chunk of a span.

    `extract` gives the value, from what the paths of a holder's fields begin with. Chunks within
    the `summed` days are left to it, as it has their totals. The others are looked up, but only
    once it is known or likely that some are needed. Results in batches must have `missing` first.
    """
    fmt, days, holders = scope.fmt, span.utc_days, holders_of(scope, exact=group is not None)
    overlaps = [{"$lt": ["$$this.first", days.stop]}, {"$gte": ["$$this.last", days.start]}]
    needed = {"$and": [*overlaps, *({"$not": [chunk_within(whole)]} for whole in summed)]}
    wanted = each(select({"$ifNull": [f"${fmt.chunks_path}", []]}, needed), "entry", "$$entry.id")
    own = {"group": group or {"$literal": None}, "value": extract("$")}
    shallow = [{"$project": {**own, "missing": {"$not": [is_empty(wanted)]}}}]

    lookup = {"from": scope.collections.history.name, "localField": "piece", "as": "chunk"}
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

    likely = fmt.by_age and days.start < fmt.first_kept_day() and FOREVER.utc_days not in summed
    for attempt in range(chunks.ATTEMPTS):
        with_chunks = attempt > 0 or likely
        pipeline = [*holders.stages, *(deep if with_chunks else shallow), *stages(with_chunks)]
        results = holders.gateway.aggregate(pipeline, batchSize=batch, **holders.options)
        first = list(results if batch == _ALL_AT_ONCE else islice(results, 1))
        if not any(result["missing"] for result in first):
            return chain(first, results)
    raise chunks.lost(scope.collections, fmt)


def _group(key: Expression, **accumulators: Doc) -> Doc:
    return {"$group": {"_id": key, "missing": {"$max": "$missing"}, **accumulators}}
