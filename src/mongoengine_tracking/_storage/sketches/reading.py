"""Merging and ranking sketches. The server finds and orders them, and the client streams them."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from ..._results.timeline import Amount, Timeline
from ..._time.slots import stored_minutes, stored_start
from ..._time.spans import FOREVER, MINUTE, MINUTES_A_DAY, Span
from ...errors import CorruptDataError
from ..documents import Doc, frozen
from ..format import WRITERS
from ..scope import Group, Ranking, Scope
from ..selection import Selection

_FIELDS: dict[Group, str] = {"owner": "tracked_id", "key": "key", None: "tracker"}


def slots_in(scope: Scope, span: Span = FOREVER) -> Doc:
    """Match a scope's slots that start in a span, whoever their owner is."""
    minutes = stored_minutes(span)
    keys = scope.keys if scope.ns else {"key": None}
    within = {"$gte": minutes.start, "$lt": minutes.stop}
    return {"tracker": scope.fmt.name, "ns": scope.ns, **keys, "minute": within}


def timelines(scope: Scope, span: Span, group: Group, parts: bool) -> dict[Any, Timeline]:
    """Return each group's merged slots in a span."""
    found: dict[Any, dict[int, Amount]] = {}
    # One owner's slots are all kept, so they may as well come at once.
    batch = 10**6 if scope.documents is None else None
    for slot in _stream(scope, span, every_key=group == "key", batch=batch):
        amounts = found.setdefault(slot["key"] if group else None, {})
        if "minute" in slot:
            _add(amounts, slot["minute"] * MINUTE, amount_of(scope, slot))
    return {
        key: Timeline(starts := sorted(amounts), [amounts[start] for start in starts])
        for key, amounts in found.items()
    }


def periods(scope: Scope, bounds: Sequence[int]) -> Iterator[tuple[Any, str | None, int, Amount]]:
    """Stream the owner, the key, the period's index and its amount, for each that has one."""
    minutes = [stored_start(bound) // MINUTE for bound in bounds]

    def period(slot: Doc) -> tuple[Any, str | None, int]:
        return slot["tracked_id"], slot["key"], bisect_right(minutes, slot["minute"]) - 1

    for where, slots in groupby(_stream(scope, Span(bounds[0], bounds[-1]), "owner"), period):
        yield *where, _merged(scope, slots, [FOREVER])[0]


def end_days(scope: Scope, group: Group, end: int) -> list[int]:
    """Return the first (0) or the last (-1) UTC day with data, of each group that has one."""
    edge = {"$group": {"_id": f"${_FIELDS[group]}", "minute": {("$min", "$max")[end]: "$minute"}}}
    slots = _selection(scope, [{"$match": slots_in(scope)}, {"$project": {"key": 1, "minute": 1}}])
    found = slots.gateway.aggregate([*slots.stages, edge], **slots.options)
    return [result["minute"] // MINUTES_A_DAY for result in found]


def figures(
    scope: Scope,
    spans: Sequence[Span],
    group: Group,
    measure: Callable[[Amount], Any],
    ranking: Ranking | None,
) -> list[tuple[Any, ...]]:
    """Return each group with its figure in each span. `measure` gets `None` for an empty one."""
    whole = Span(min(span.start for span in spans), max(span.end for span in spans))
    empty_too = ranking is None or ranking.zeros
    slots = _stream(
        scope,
        whole,
        group,
        every_key=empty_too and group == "key",
        every_owner=empty_too and group == "owner",
    )
    found = (
        (key, *map(measure, _merged(scope, own, spans)))
        for key, own in groupby(slots, lambda slot: group and slot[_FIELDS[group]])
    )
    return list(found) if ranking is None else _ranked(found, ranking)


def amount_of(scope: Scope, slot: Doc) -> Amount:
    try:
        return scope.fmt.codec.amount(slot)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, IndexError) as error:
        raise CorruptDataError(
            f"The slot {slot['_id']} of {scope.fmt.name} in {scope.collections.sketches.name}, "
            f"which belongs to {frozen(slot['tracked_id'])!r:.200}, is corrupt: {error!r}. Restore "
            "it from a backup, or erase() its hour."
        ) from error


def _ranked(found: Iterable[tuple[Any, ...]], ranking: Ranking) -> list[tuple[Any, ...]]:
    def order(entry: tuple[Any, ...]) -> tuple[bool, Any]:
        _, now, *before = entry
        empty = None in (now, *before) or all(figure == ranking.nothing for figure in entry[1:])
        return empty, 0 if empty else sum(before) - now

    kept = (
        entry
        for entry in found
        if (ranking.zeros or not order(entry)[0])
        and (ranking.at_least is None or (entry[1] is not None and entry[1] >= ranking.at_least))
    )
    # Both are stable, and the groups come in the order that settles a tie.
    return (
        sorted(kept, key=order)
        if ranking.limit is None
        else heapq.nsmallest(ranking.limit, kept, order)
    )


def _merged(scope: Scope, slots: Iterable[Doc], spans: Sequence[Span]) -> list[Amount]:
    amounts: dict[int, Amount] = {}
    minutes = list(map(stored_minutes, spans))
    for slot in slots:
        for index, own in enumerate(minutes if "minute" in slot else ()):
            if own.start <= slot["minute"] < own.stop:
                _add(amounts, index, amount_of(scope, slot))
    return [amounts.get(index) for index in range(len(spans))]


def _add(amounts: dict[int, Amount], key: int, amount: Amount) -> None:
    if key in amounts:
        amounts[key] += amount
    else:
        amounts[key] = amount


def _stream(
    scope: Scope,
    span: Span,
    order: Group = None,
    *,
    every_key: bool = False,
    every_owner: bool = False,
    batch: int | None = None,
) -> Iterator[Doc]:
    """Yield the slots of a span. A key or an owner may also come by itself, with no `minute`."""
    own: list[Doc] = [
        {"$match": slots_in(scope, span)},
        {"$sort": {"key": 1, "minute": 1}},
        {"$project": {WRITERS: 0, "merged": 0}},
    ]
    slots = _selection(scope, own, in_order=order == "owner", keep_owners=every_owner)
    stages = list(slots.stages)
    if every_key:
        query = {"tracker": scope.fmt.name, "ns": scope.ns, **scope.keys}
        keys = _selection(
            scope, [{"$match": query}, {"$group": {"_id": "$key"}}, {"$set": {"key": "$_id"}}]
        )
        stages.append({"$unionWith": {"coll": keys.gateway.name, "pipeline": keys.stages}})
    if order == "key" and (every_key or scope.documents):
        stages.append({"$sort": {"key": 1}})
    return slots.gateway.aggregate(stages, batchSize=batch or 1000, **slots.options)


def _selection(
    scope: Scope, stages: list[Doc], *, in_order: bool = False, keep_owners: bool = False
) -> Selection:
    """Run some stages over each owner's slots."""
    sketches = scope.collections.sketches
    if scope.documents is None:
        owner = {"$match": {"tracked_id": {"$eq": scope.owner_id}}}
        return Selection(scope.collections, sketches, [owner, *stages])
    return scope.documents.joined(sketches, "tracked_id", stages, keep_owners, in_order)
