"""Summing and ranking many holders on the server, so the client gets only the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from .._results.timeline import Number, Timeline
from .._time.slots import stored_minutes
from .._time.spans import FOREVER, Span
from ..errors import RefusedError
from . import buffer, history
from .decoding import Hashes, corrupt
from .expressions import (
    Expression,
    chunk_within,
    day_entries,
    each,
    entries,
    is_rounding,
    let,
    select,
    within,
)
from .failures import is_refusal
from .layout import Doc, Layout
from .targets import Home


@dataclass(frozen=True)
class Holders:
    """The documents or rows that some pipeline stages select."""

    home: Home
    collection: Collection[Doc]
    stages: list[Doc]
    options: Doc = field(default_factory=dict)

    def rows(self, layout: Layout, ns: str, key: str | None) -> "Holders":
        """Return these documents' rows of one aggregate, or of one of its keys."""
        lookup = {
            "from": self.home.rows.name,
            "localField": "_id",
            "foreignField": self.home.owner_field,
            "pipeline": [{"$match": _row_query(layout, ns, key)}],
            "as": "row",
        }
        stages: list[Doc] = [
            {"$project": {"_id": 1}},
            {"$lookup": lookup},
            {"$unwind": "$row"},
            {"$replaceWith": "$row"},
        ]
        return Holders(self.home, self.collection, self.stages + stages, self.options)


def own_rows(home: Home, owner_id: Any, layout: Layout, ns: str, key: str | None) -> Holders:
    """Return one document's rows of an aggregate, or of one of its keys."""
    query = {home.owner_field: {"$eq": owner_id}, **_row_query(layout, ns, key)}
    return Holders(home, home.rows, [{"$match": query}])


def _row_query(layout: Layout, ns: str, key: str | None) -> Doc:
    return {"ns": ns, layout.data: {"$exists": True}, **({} if key is None else {"key": key})}


def timelines(
    holders: Holders, layout: Layout, span: Span, group: str | None, parts: bool
) -> dict[Any, Timeline]:
    """Return the summed slots of a span, for each value of the field that `group` refers to."""
    tagged = [
        each(f"${source}", "day", {"hash": key, "k": "$$day.k", "v": entries("$$day.v")})
        for source, key in (("data", layout.data), ("parts", layout.parts))
    ]
    day = {"group": "$group", "hash": "$days.hash", "day": "$days.k"}
    stages = [
        {"$project": {"group": 1, "missing": 1, "days": {"$concatArrays": tagged}}},
        {"$unwind": {"path": "$days", "preserveNullAndEmptyArrays": True}},
        {"$unwind": {"path": "$days.v", "preserveNullAndEmptyArrays": True}},
        _group({"day": day, "cell": "$days.v.k"}, amount={"$sum": _checked("$days.v.v", 1)}),
        _group("$_id.day", cells={"$push": {"k": "$_id.cell", "v": "$amount"}}),
    ]
    sums: dict[Any, Doc] = {}
    for result in _run(holders, layout, span, group, stages, range(0), parts):
        key = result["_id"]
        holder = sums.setdefault(key.get("group"), {})
        if cells := {cell["k"]: cell["v"] for cell in result["cells"] if cell.get("k")}:
            holder.setdefault(key["hash"], {})[key["day"]] = cells
    return {key: Hashes(layout, holder).timeline(span.utc_days) for key, holder in sums.items()}


def totals(
    holders: Holders, layout: Layout, span: Span, group: str | None, top: int | None = None
) -> list[tuple[Any, Number]]:
    """Return a span's total for each group. With `top`, only the largest that are not zero."""
    minutes = stored_minutes(span)

    def inside(minute: Expression) -> Expression:
        return {"$cond": [within(minute, minutes), 1, 0]}

    def moved(minute: Expression) -> Expression:
        """A part counts at its own start, and no longer at its hour's."""
        hour = {"$subtract": [minute, {"$mod": [{"$toInt": "$$cell.k"}, 60]}]}
        return {"$subtract": [inside(minute), inside(hour)]}

    hours = _weighted_sum("$data", 60, None if span == FOREVER else inside)
    cut = span.cuts_an_hour
    parts = _weighted_sum("$parts", 1, moved) if cut else 0
    noise = is_rounding("$total", {"$abs": "$hours"})
    stages = [
        {
            "$project": {
                "group": 1,
                "missing": 1,
                "hours": hours,
                "rest": {"$add": [parts, "$archived"]},
            }
        },
        _group("$group", hours={"$sum": "$hours"}, rest={"$sum": "$rest"}),
        {"$set": {"total": {"$add": ["$hours", "$rest"]}}},
        {"$project": {"missing": 1, "total": {"$cond": [noise, 0, "$total"]}}},
    ]
    if top is not None:
        stages += [
            {"$match": {"$or": [{"total": {"$ne": 0}}, {"missing": True}]}},
            {"$sort": {"missing": -1, "total": -1, "_id": 1}},
            {"$limit": top},
        ]
    results = _run(holders, layout, span, group, stages, span.whole_utc_days, cut)
    if not all(isfinite(result["total"]) for result in results):
        raise corrupt(layout, "a value is not a finite number")
    return [(result["_id"], result["total"].real) for result in results]


def _run(
    holders: Holders,
    layout: Layout,
    span: Span,
    group: str | None,
    stages: list[Doc],
    summed: range,
    parts: bool,
) -> list[Doc]:
    """Run `stages` over `{group, data, parts, archived, missing}` for each holder and chunk.

    Chunks within the `summed` days give only their listed total, as `archived`. The others are
    looked up, but only once it is known or likely that some are needed.
    """
    buffer.settle(holders.home)
    days = span.utc_days
    listed = {"$ifNull": [f"${layout.chunks_path}", []]}
    inside = chunk_within(summed)
    overlaps = [{"$lt": ["$$this.first", days.stop]}, {"$gte": ["$$this.last", days.start]}]
    wanted = each(select(listed, {"$and": [*overlaps, {"$not": [inside]}]}), "entry", "$$entry.id")
    own = {
        "group": group or {"$literal": None},
        "data": day_entries(f"${layout.data}", days),
        "parts": day_entries(f"${layout.parts}", days) if parts else {"$literal": []},
        "archived": {"$sum": each(select(listed, inside), "entry", "$$entry.total")},
    }
    shallow = [{"$project": {**own, "missing": {"$gt": [{"$size": wanted}, 0]}}}]

    def either(live: Expression, chunk: Expression) -> Expression:
        return {"$cond": [{"$eq": ["$piece", 0]}, live, let("chunk", {"$first": "$chunk"}, chunk)]}

    lookup = {"from": holders.home.history.name, "localField": "piece", "foreignField": "_id"}
    pieces = {
        "group": 1,
        "data": either("$data", day_entries(f"$$chunk.{layout.data}", days)),
        "parts": either("$parts", day_entries(f"$$chunk.{layout.parts}", days) if parts else []),
        "archived": either("$archived", 0),
        "missing": either(False, {"$eq": [{"$size": "$chunk"}, 0]}),
    }
    deep = [
        {"$project": {**own, "piece": {"$concatArrays": [[0], wanted]}}},  # 0 is the holder.
        {"$unwind": "$piece"},
        {"$lookup": {**lookup, "as": "chunk"}},
        {"$project": pieces},
    ]

    likely = layout.keep_days is not None and days.start < layout.first_kept_day()
    likely = likely and summed != FOREVER.utc_days
    for attempt in range(history.ATTEMPTS):
        pipeline = [*holders.stages, *(deep if attempt or likely else shallow), *stages]
        if group == "$_id" and not (attempt or likely):
            # Each document is a group already, so a ranking can stream.
            pipeline = [stage for stage in pipeline if "$group" not in stage]
        try:
            results = list(
                holders.collection.aggregate(pipeline, batchSize=10**6, **holders.options)
            )
        except OperationFailure as error:
            if not is_refusal(error):
                raise
            raise RefusedError(
                f"The server could not sum {layout.name}: {(error.details or {}).get('errmsg')}. "
                "If a document is corrupt, repair or clear() it; if it is in the layout of "
                f"Trackoid before 0.3, run Model.{layout.name}.migrate(zone)."
            ) from error
        if not any(result["missing"] for result in results):
            return results
    raise history.lost(holders.home, layout)


def _group(key: Expression, **accumulators: Doc) -> Doc:
    return {"$group": {"_id": key, "missing": {"$max": "$missing"}, **accumulators}}


def _weighted_sum(
    days: str, minutes_a_cell: int, weight: Callable[[Expression], Expression] | None
) -> Doc:
    """Sum the cells of some day entries, each times the weight of its minute since 1970."""
    minute = {
        "$add": [
            {"$multiply": [{"$toLong": "$$day.k"}, 1440]},
            {"$multiply": [{"$toInt": "$$cell.k"}, minutes_a_cell]},
        ]
    }
    factor = 1 if weight is None else let("minute", minute, weight("$$minute"))
    cells = each(entries("$$day.v"), "cell", _checked("$$cell.v", factor))
    return {"$sum": each(days, "day", {"$sum": cells})}


def _checked(value: Expression, factor: Expression) -> Doc:
    """`$sum` skips what is not a number, which would read as 0. `$multiply` refuses it."""
    return {"$multiply": [value, factor]}
