"""Adding to a counter only within some limits: the storage side of `consume`.

The client adds up each period first. One of two guards then keeps the write within the limits.

`unchanged` is the cheap one. It matches while the periods are stored as the client saw them, except
for the cell that is being counted in, to which other writers may add as much as there is room for.

`has_room` has the server add up the periods. It is for when others keep changing other cells.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ..._results.timeline import Number
from ..._time.slots import stored_minutes
from ..._time.spans import ALL_DAYS, DAY, FOREVER, HOUR, MINUTE, MINUTES_A_DAY, Span
from ..codec import NOTHING
from ..document_store import DocumentStore
from ..documents import Doc, equal_to, get_path, storable
from ..expressions import Expression, each, entries, inside
from ..format import TrackerFormat
from ..request import Request
from ..snapshot import Snapshot, with_chunks
from ..trackoid import TrackoidCodec
from ..write import NO_GUARD, Guard, Write
from .contention import ATTEMPTS, contention_error
from .once import Once, add_once

# Past this many stored days, comparing them costs the server more than adding them up.
_MOST_COMPARED = 100

State = Literal["applied", "repeat", "declined", "looked"]


class Outcome(NamedTuple):
    state: State
    used: dict[Span, Number]  # What each period holds after the call.


def consume(
    store: DocumentStore,
    write: Write,
    key: Once | None,
    limits: Mapping[Span, Number],
    just_read: Doc | None,
) -> Outcome:
    """Commit a write of one slot, unless its key has counted or it would pass a limit.

    `just_read` is the stored counter, if the caller has had to read its document anyway.
    """
    ((start, amount),) = write.parts[0].amounts.items()
    if not limits:
        if not amount:
            return Outcome("looked", {})
        return Outcome("repeat" if add_once(store, write, key, None) is None else "applied", {})

    ref, conflicts = write.ref, 0
    store.adopt_inline_counts()
    ref.gateway.flush_for_write(ref)
    at_hand = None if just_read is None else store.snapshot_of(just_read, {})
    if not amount:
        return Outcome("looked", _totals(_known(store, limits, at_hand), limits))
    for attempt in range(ATTEMPTS):
        # The cache may be stale. The guard finds that out, and a refusal is checked by a query.
        cached = None if attempt else _cached(store)
        known, is_fresh = _known(store, limits, at_hand or cached), cached is None
        used, at_hand = _totals(known, limits), None
        spare = {span: limit - (used[span] + amount) for span, limit in limits.items()}
        # Only now, since a racing caller may have taken the room for this very key.
        ledger = key.ledger_if_unused(store) if key else None
        if key and ledger is None:
            return Outcome("repeat", _totals(_known(store, limits, None), limits))
        if min(spare.values()) < 0:
            if not is_fresh:
                continue
            if ref.can_create and not known.holder:
                ref.create()  # Any write through `upsert` creates its document.
            return Outcome("declined", used)

        guard = ledger.prepare(key.entry) if key and ledger else NO_GUARD
        if guard is None:
            continue
        within_limits, days = _limits_guard(known, start, spare, conflicts)
        returning = store.fmt.projection_of_day(days[0]) if len(days) == 1 else None
        document = store.commit(write, guard & within_limits, days, returning)
        if document is not None:
            holder = store.fmt.with_days(known.holder, store.fmt.holder(document), days)
            return Outcome("applied", _totals(store.snapshot_of(holder, known.chunks), limits))
        conflicts += is_fresh
    raise contention_error(ref)


def _limits_guard(
    known: Snapshot, start: int, spare: Mapping[Span, Number], conflicts: int
) -> tuple[Guard, range]:
    """Return a guard, and the days that it allows to differ from the snapshot's.

    The two guards take turns, as the server may round a sum of floats otherwise than the client.
    """
    days, stored = days_of(spare), known.holder.get(known.fmt.main, ())
    is_long = min(len(days), len(stored)) > _MOST_COMPARED
    is_first_choice = conflicts % 2 == 0
    adds_on_server = is_long if is_first_choice else not is_long
    if adds_on_server:
        return has_room(known, spare), days
    return unchanged(known, start, spare), range(start // DAY, start // DAY + 1)


def _cached(store: DocumentStore) -> Snapshot | None:
    """Return what an instance takes to be stored, if it has every day."""
    with store.lock:
        cache = store.cache
        if cache is None or cache.days != ALL_DAYS:
            return None
        return store.snapshot_of(cache.stored().holder, cache.chunks)


def _known(
    store: DocumentStore, periods: Mapping[Span, Number], at_hand: Snapshot | None
) -> Snapshot:
    """Return a snapshot that can add up some periods: the one at hand, or else a new one."""

    def fetch() -> Snapshot:
        return store.fetch(Request(totals=[*periods, FOREVER]), store.conditions)

    with store.lock:
        return with_chunks(store.locate, Request(totals=list(periods)), at_hand or fetch(), fetch)


def _totals(snapshot: Snapshot, periods: Mapping[Span, Number]) -> dict[Span, Number]:
    return {span: snapshot.total(span) or 0 for span in periods}


def unchanged(known: Snapshot, start: int, spare: Mapping[Span, Number]) -> Guard:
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
    conditions = _same_history(known)
    actual: list[Doc] = [each(entries(f"${fmt.main_path}"), "day", "$$day.k")]
    expected: list[object] = [list(stored_days)]

    all_days = days_of(spare)
    compared = {(codec.data, int(day)) for day in stored_days if int(day) in all_days}
    compared.add((codec.data, today))
    # The parts of hours matter only on a day when a period begins or ends inside an hour.
    cut_days = {edge // DAY for span in spare for edge in span if edge % HOUR}
    compared |= {(codec.parts, day) for day in cut_days if (codec.data, day) in compared}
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
        conditions[fmt.prefix + path] = _at_most(codec, get_path(holder, path), room)
    return Guard(conditions, {})


def has_room(known: Snapshot, spare: Mapping[Span, Number]) -> Guard:
    """Return the guard that no period has grown by more than its spare room since a snapshot."""
    bounds = []
    for span, room in spare.items():
        most = (known.decoders[0].total(span) or 0) + room  # Without the chunks, which are fixed.
        bounds.append({"$lte": [_sum_on_server(known.fmt, span), storable(most)]})
    return Guard(_same_history(known) | {"$expr": {"$and": bounds}}, {})


def days_of(periods: Collection[Span]) -> range:
    """Return the UTC days from the start of the first period to the end of the last."""
    return Span(min(periods).start, max(span.end for span in periods)).utc_days


def _same_history(known: Snapshot) -> Doc:
    """The revision alone would not do, since `clear` starts it again."""
    fmt = known.fmt
    return {fmt.prefix + fmt.history: equal_to(known.holder.get(fmt.history))}


def _sum_on_server(fmt: TrackerFormat, span: Span) -> Doc:
    """Add up the hours that start in a span, and correct that by the parts of the cut hours."""
    data, parts = (f"${fmt.prefix}{hash_}" for hash_ in fmt.codec.hashes)
    whole_days, minutes = span.whole_utc_days, stored_minutes(span)
    day_sums = each(inside(data, whole_days), "day", _sum_of(entries("$$day.v")))
    terms: list[Doc] = [{"$sum": day_sums}]
    for day in {edge // DAY for edge in span if edge % DAY}:
        first, stop = minutes.start - day * MINUTES_A_DAY, minutes.stop - day * MINUTES_A_DAY
        terms.append(_sum_of(inside(f"{data}.{day}", range(_hour_from(first), _hour_from(stop)))))
    for edge, sign in ((minutes.start, 1), (minutes.stop, -1)):
        day, minute = divmod(edge, MINUTES_A_DAY)
        if minute % 60:
            rest_of_hour = inside(f"{parts}.{day}", range(minute, _hour_from(minute) * 60))
            terms.append({"$multiply": [sign, _sum_of(rest_of_hour)]})
    return {"$add": terms}


def _hour_from(minute: int) -> int:
    """Return the first hour that starts at a minute of the day, or after it."""
    return -(-minute // 60)


def _sum_of(cells: Expression) -> Doc:
    return {"$sum": each(cells, "cell", "$$cell.v")}


def _at_most(codec: TrackoidCodec, cell: object, room: Number) -> Doc:
    """Return the condition that a cell has grown by no more than `room`."""
    if cell is None:
        return {"$not": {"$gt": storable(room)}}
    if not room:
        return {"$lte": cell}  # As it is stored, so that no conversion can round it down.
    value = codec.amount({"total": cell})
    return {"$lte": storable(max(value, value + room))}
