"""The guard that keeps a quota's periods within their limits while other writers count.

The guard requires that the periods are stored as in the client's snapshot, except in some *open*
slots. Together, the open slots may have grown by as much as each period has to spare. At first only
the write's own slot is open, since that is where most other writers count. If they turn out to be
counting on other days too, every slot of those days is opened.

docs/internals.md says why the server does not simply add up the periods.

A counter has two hashes, each by UTC day. The *data* hash has a cell for each hour. The *parts*
hash has a cell for each slot that starts inside an hour, and the hour's cell includes that amount.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import cast

from ..._results.timeline import Number
from ..._time.slots import slot_at
from ..._time.spans import DAY, HOUR, MINUTE, Span
from ..encoding.codec import NOTHING
from ..encoding.request import Request
from ..reading.snapshot import Snapshot
from ..values.bson_values import Doc, equal_to, get_path, storable
from ..values.expressions import each, entries
from ..writing.write import Guard

# The path of each cell, with 1 if a total adds the cell and -1 if it subtracts the cell.
_Cells = frozenset[tuple[str, int]]


def quota_guard(snapshot: Snapshot, spare: Mapping[Span, Number], open_slots: set[int]) -> Guard:
    """Return a guard under which no period has grown by more than its spare since a snapshot.

    Args:
        snapshot: The counter, with all of its days that are not archived.
        spare: For each period, the room that is left after the write.
        open_slots: The starts of the slots that other writers may have changed.
    """
    fmt, holder = snapshot.fmt, snapshot.holder
    periods = Request(totals=list(spare))

    # First, no day may have been archived or created, since comparing days would not show that.
    # The history's revision would not do, because `clear` starts the revisions again.
    conditions: Doc = {fmt.history_path: equal_to(holder.get(fmt.history))}
    # `actual` has expressions for the server, and `expected` has the value that each must give.
    actual: list[Doc] = [each(entries(f"${fmt.main_path}"), "day", "$$day.k")]
    expected: list[object] = [list(holder.get(fmt.main, ()))]

    # Second, each day must be unchanged outside the open slots. Setting their cells to 0 on both
    # sides leaves them out of the comparison.
    zeros = fmt.encode(dict.fromkeys(open_slots, 0))
    for field, day in _days_to_compare(snapshot, periods):
        path = f"{fmt.prefix}{field}.{day}"
        cells = holder.get(field, NOTHING).get(day)
        if zeroed := zeros.get(field, NOTHING).get(day):
            # The zeros also go first, since the server compares the order of the cells too.
            mask = {"$literal": zeroed}
            actual.append({"$mergeObjects": [mask, f"${path}", mask]})
            expected.append({**zeroed, **(cells or NOTHING), **zeroed})
        else:
            conditions[path] = {"$eq": cells}

    # Third, the open slots must leave room. Periods with the same open cells share one check.
    least_spare: dict[_Cells, Number] = {}
    for span, room in spare.items():
        open_cells = frozenset(_cells_in_total(snapshot, span, open_slots))
        least_spare[open_cells] = min(room, least_spare.get(open_cells, room))
    bounds = [_grown_at_most(snapshot, cells, room) for cells, room in least_spare.items()]
    is_unchanged = {"$expr": {"$eq": [actual, {"$literal": expected}]}}
    return Guard(conditions | is_unchanged | {"$and": bounds}, receipt={})


def slots_of_changed_days(
    before: Snapshot, after: Snapshot, spans: Collection[Span], open_slots: set[int]
) -> set[int]:
    """Return every slot of each of the spans' days that has changed outside the open slots."""
    zeros = after.fmt.encode(dict.fromkeys(open_slots, 0))
    slots = set()
    for field, day in _days_to_compare(after, Request(totals=list(spans))):
        old_cells, new_cells, zeroed = (
            holder.get(field, NOTHING).get(day, NOTHING)
            for holder in (before.holder, after.holder, zeros)
        )
        if {**old_cells, **zeroed} != {**new_cells, **zeroed}:
            midnight = int(day) * DAY
            slots |= set(map(slot_at, range(midnight, midnight + DAY, 15 * MINUTE)))
    return slots


def _days_to_compare(snapshot: Snapshot, periods: Request) -> Iterator[tuple[str, str]]:
    """Yield the hash and the key of each stored day on which the periods' totals depend."""
    data, parts = snapshot.fmt.codec.hashes
    for day in snapshot.holder.get(data, ()):
        if int(day) in periods.days:
            yield data, day
        if int(day) in periods.cut_days:  # A period begins or ends inside an hour of this day.
            yield parts, day


def _cells_in_total(snapshot: Snapshot, span: Span, slots: set[int]) -> Iterator[tuple[str, int]]:
    """Yield the path of each of the slots' cells that a span's total includes, with its sign.

    The total has each hour that starts in the span. Where an edge of the span divides an hour, the
    later parts of that hour are added at the span's start, and subtracted at the span's end.
    """
    data, parts = snapshot.fmt.codec.hashes
    for start in slots:
        day, seconds = divmod(start, DAY)
        has_hour = span.start <= start - start % HOUR < span.end
        has_slot = span.start <= start < span.end
        if has_hour:
            yield f"{data}.{day}.{seconds // HOUR}", 1
        if has_slot != has_hour:
            yield f"{parts}.{day}.{seconds // MINUTE}", 1 if has_slot else -1


def _grown_at_most(snapshot: Snapshot, cells: _Cells, room: Number) -> Doc:
    """Return a filter under which some cells have added at most `room` since the snapshot.

    Unchanged cells always match, however the server rounds.
    """
    fmt = snapshot.fmt
    if len(cells) == 1:  # The usual case. The server parses this filter faster than an expression.
        ((path, _sign),) = cells
        cell = get_path(snapshot.holder, path)
        if cell is None:
            return {fmt.prefix + path: {"$not": {"$gt": storable(room)}}}  # It may still be absent.
        value = cast("Number", fmt.codec.amount({"total": cell}))
        most = storable(max(value, value + room)) if room else cell
        return {fmt.prefix + path: {"$lte": most}}

    growth = []
    for path, sign in cells:
        now = {"$sum": f"${fmt.prefix}{path}"}  # `$sum` turns a missing cell into 0.
        before = get_path(snapshot.holder, path) or 0
        growth.append({"$subtract": [now, before] if sign > 0 else [before, now]})
    return {"$expr": {"$lte": [{"$sum": growth}, storable(room)]}}
