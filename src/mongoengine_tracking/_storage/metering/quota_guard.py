"""The guard that keeps a write within some limits, without having the server add anything up.

The client adds up each period from a snapshot. The guard then matches only while those periods
are stored as the snapshot has them, except for the cell that is being counted in. Other writers
may add to that cell as much as the limits have room for, so that they rarely get in each other's
way.
"""

from collections.abc import Mapping

from ..._results.timeline import Number
from ..._time.spans import DAY, HOUR, MINUTE, Span
from ..codec import NOTHING
from ..documents import Doc, dig, storable
from ..pipelines.expressions import each, entries
from ..snapshot import Snapshot
from ..trackoid.codec import TrackoidCodec
from ..write import Guard


def within_limits(known: Snapshot, start: int, spare: Mapping[Span, Number]) -> Guard:
    """Return the guard of a write to the slot at `start`.

    Args:
        known: The counter, with all of its days that are not archived.
        start: The start of the slot, which lies in every period.
        spare: For each period, the room that is left after the write.
    """
    fmt, holder, codec = known.fmt, known.holder, known.fmt.codec
    assert isinstance(codec, TrackoidCodec)
    today, second = divmod(start, DAY)
    open_cells = {codec.data: str(second // HOUR), codec.parts: str(second // MINUTE)}
    stored_days = holder.get(codec.data, NOTHING)

    # Days that have been archived or created since would not show in the days that are compared.
    conditions: Doc = {fmt.rev_path: dig(holder, f"{fmt.history}.rev")}
    actual: list[Doc] = [each(entries(f"${fmt.main_path}"), "day", "$$day.k")]
    expected: list[object] = [list(stored_days)]

    all_days = Span(min(spare).start, max(span.end for span in spare)).utc_days
    compared = {(codec.data, int(day)) for day in stored_days if int(day) in all_days}
    compared.add((codec.data, today))
    # The parts of hours matter only on a day when a period begins or ends inside an hour.
    compared.update((codec.parts, edge // DAY) for span in spare for edge in span if edge % HOUR)
    for hash_, day in compared:
        path, cells = f"{fmt.prefix}{hash_}.{day}", holder.get(hash_, NOTHING).get(str(day))
        if day != today:
            conditions[path] = {"$eq": cells}
        else:
            blank = {open_cells[hash_]: 0}
            actual.append({"$mergeObjects": [f"${path}", {"$literal": blank}]})
            expected.append({**(cells or NOTHING), **blank})
    conditions["$expr"] = {"$eq": [actual, {"$literal": expected}]}

    # A period that begins inside this hour counts the slot's part, and any other the hour's total.
    least_spare: dict[str, Number] = {}
    for span, room in spare.items():
        hash_ = codec.parts if span.start > start - start % HOUR else codec.data
        least_spare[hash_] = min(room, least_spare.get(hash_, room))
    for hash_, room in least_spare.items():
        path = f"{hash_}.{today}.{open_cells[hash_]}"
        conditions[fmt.prefix + path] = _at_most(codec, dig(holder, path), room)
    return Guard(conditions, {})


def _at_most(codec: TrackoidCodec, cell: object, room: Number) -> Doc:
    """Return the condition that a cell has grown by no more than `room`."""
    if cell is None:
        return {"$not": {"$gt": storable(room)}}
    if not room:
        return {"$lte": cell}  # As it is stored, so that no conversion can round it down.
    value = codec.amount({"total": cell})
    return {"$lte": storable(max(value, value + room))}
