"""Adding to a counter only within limits. This is the storage side of `consume`.

A limit applies to a *period*, which is a span of time that contains the write's slot. The client
adds up each period from a snapshot of the counter. A period's *spare* is the room that would be
left under its limit after the write. If no spare is negative, the write is sent with one of two
guards, so that other writers cannot take the periods past their limits meanwhile:

- `_comparing_guard` is cheap for the server. It matches while the periods are stored exactly as in
  the snapshot, except for the cell that the write adds to, which may have grown by the spare.
- `_summing_guard` has the server add up each period. It is for periods with very many days, and
  for when other writers keep changing other cells.

A counter has two hashes, each by UTC day. The *data* hash has a cell for each hour. The *parts*
hash has a cell for each slot that starts inside an hour, and the hour's cell includes that amount.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ..._results.timeline import Number
from ..._time.slots import stored_minutes
from ..._time.spans import ALL_DAYS, DAY, FOREVER, HOUR, MINUTE, MINUTES_PER_DAY, Span
from ..codec import NOTHING
from ..document_store import DocumentStore
from ..documents import Doc, equal_to, get_path, storable
from ..expressions import Expression, each, entries, inside
from ..format import TrackerFormat
from ..request import Request
from ..snapshot import Snapshot, with_chunks
from ..trackoid import TrackoidCodec
from ..write import NO_GUARD, Guard, Write
from .contention import MAX_ATTEMPTS, contention_error
from .once import Once, add_once

# Past this many stored days, comparing the days costs the server more than adding them up.
_MAX_COMPARED_DAYS = 100

# What a call of `consume` did:
#   "applied"   The amount was added.
#   "repeat"    Nothing was added, because the idempotency key had already counted.
#   "declined"  Nothing was added, because the amount would have passed a limit.
#   "checked"    The amount was 0, so the call only read the usage.
State = Literal["applied", "repeat", "declined", "checked"]


class Outcome(NamedTuple):
    """What a call of `consume` did, and how much each period holds after the call."""

    state: State
    used: dict[Span, Number]


def consume(
    store: DocumentStore,
    write: Write,
    key: Once | None,
    limits: Mapping[Span, Number],
    just_read: Doc | None,
) -> Outcome:
    """Commit a write, unless its idempotency key has counted or it would pass a limit.

    Args:
        store: The counter.
        write: A write of one slot, with an amount that is not negative.
        key: The idempotency key, if there is one.
        limits: The most that each period may hold.
        just_read: The counter's stored fields, if the caller has had to read its document anyway.
    """
    amount: Number  # A counter's amounts are numbers, and `cast` would add a call to this path.
    ((start, amount),) = write.parts[0].amounts.items()  # type: ignore[assignment]
    if not limits:
        if not amount:
            return Outcome("checked", {})
        if add_once(store, write, key, days=None) is not None:
            return Outcome("applied", {})
        assert key is not None
        return _repeat(store, key, limits)

    ref = write.ref
    store.adopt_inline_counts()
    ref.gateway.flush_for_write(ref)
    callers_snapshot = None if just_read is None else store.snapshot_of(just_read, {})
    if not amount:
        return Outcome("checked", _totals(_snapshot_for(store, limits, callers_snapshot), limits))

    conflicts = 0  # How often a guard that was built from a fresh read has not matched.
    for attempt in range(MAX_ATTEMPTS):
        # Only the first attempt may do without a query. The instance's cache may be stale, but the
        # guard then does not match, and a call is never declined on the word of the cache alone.
        cached = _cached_snapshot(store) if attempt == 0 else None
        is_fresh = cached is None
        snapshot = _snapshot_for(store, limits, callers_snapshot or cached)
        callers_snapshot = None
        used = _totals(snapshot, limits)
        spare = {span: limit - (used[span] + amount) for span, limit in limits.items()}

        if min(spare.values()) < 0:
            if not is_fresh:
                continue
            # The key is checked after the counts are read. A racing call with the same key may
            # have used up the room, and this call is then a repeat, which must not be declined.
            if key:
                ledger = key.check_unused(store)
                if ledger is None:
                    return _repeat(store, key, limits)
                ledger.finish_claimed_spill()  # Other writers would wait for the claim to lapse.
            if ref.can_create and not snapshot.holder:
                ref.create()  # Any write through `upsert` creates its document.
            return Outcome("declined", used)

        key_guard = key.guard(store) if key else NO_GUARD
        if key_guard is None:
            assert key is not None
            return _repeat(store, key, limits)
        limits_guard, days = _choose_guard(snapshot, start, spare, conflicts)
        returning = store.fmt.projection_of_day(days[0]) if len(days) == 1 else None
        document = store.commit(write, key_guard & limits_guard, days, returning)
        if document is not None:
            holder = store.fmt.with_days(snapshot.holder, store.fmt.holder(document), days)
            return Outcome("applied", _totals(store.snapshot_of(holder, snapshot.chunks), limits))
        if is_fresh:
            conflicts += 1
    raise contention_error(ref)


def _repeat(store: DocumentStore, key: Once, limits: Mapping[Span, Number]) -> Outcome:
    """Return the outcome of a call whose key has already counted, or refuse the call."""
    key.check_repeat(store)
    if not limits:
        return Outcome("repeat", {})
    return Outcome("repeat", _totals(_snapshot_for(store, limits, None), limits))


def _cached_snapshot(store: DocumentStore) -> Snapshot | None:
    """Return the stored counts in an instance's cache, or `None` unless it has every day."""
    with store.lock:
        cache = store.cache
        if cache is None or cache.days != ALL_DAYS:
            return None
        return store.snapshot_of(cache.stored().holder, cache.chunks)


def _snapshot_for(
    store: DocumentStore, periods: Mapping[Span, Number], available: Snapshot | None
) -> Snapshot:
    """Return a snapshot with the archived chunks that `periods` need.

    The counter is fetched only if no snapshot is `available`, or if its chunks have been replaced.
    """

    def fetch() -> Snapshot:
        # `FOREVER` fetches every day that is not archived, which the comparing guard needs.
        return store.fetch(Request(totals=[*periods, FOREVER]), store.conditions)

    with store.lock:
        return with_chunks(store.locate, Request(totals=list(periods)), available or fetch(), fetch)


def _totals(snapshot: Snapshot, periods: Mapping[Span, Number]) -> dict[Span, Number]:
    return {span: snapshot.total(span) or 0 for span in periods}  # type: ignore[misc]  # Numbers.


def _choose_guard(
    snapshot: Snapshot, start: int, spare: Mapping[Span, Number], conflicts: int
) -> tuple[Guard, range]:
    """Return a guard for the limits, and the days in which it allows the snapshot to be stale.

    The cheaper guard comes first. After each conflict the guards take turns, because either may
    keep failing: the comparing guard under other writers, and the summing guard if the server
    rounds a sum of floats differently from the client.
    """
    period_days = _days_of(spare)
    stored_days = snapshot.holder.get(snapshot.fmt.main, ())
    use_sums = min(len(period_days), len(stored_days)) > _MAX_COMPARED_DAYS
    if conflicts % 2 == 1:
        use_sums = not use_sums
    if use_sums:
        return _summing_guard(snapshot, spare), period_days
    day = start // DAY
    return _comparing_guard(snapshot, start, spare), range(day, day + 1)


def _comparing_guard(snapshot: Snapshot, start: int, spare: Mapping[Span, Number]) -> Guard:
    """Return a guard that compares the stored periods with a snapshot.

    Args:
        snapshot: The counter, with all of its days that are not archived.
        start: The start of the write's slot, which lies in every period.
        spare: For each period, the room that is left after the write.
    """
    fmt, holder, codec = snapshot.fmt, snapshot.holder, snapshot.fmt.codec
    assert isinstance(codec, TrackoidCodec)
    write_day, second_of_day = divmod(start, DAY)
    # The name of the cell that the write adds to, in each hash.
    write_cells = {
        codec.data: str(second_of_day // HOUR),
        codec.parts: str(second_of_day // MINUTE),
    }
    stored_days = holder.get(codec.data, NOTHING)

    # First, no day may have been archived or created, since comparing days would not show that.
    # `actual` has expressions for the server, and `expected` has the value that each must give.
    conditions = _same_history_filter(snapshot)
    actual: list[Doc] = [each(entries(f"${fmt.main_path}"), "day", "$$day.k")]
    expected: list[object] = [list(stored_days)]

    # Second, each day of the periods must be unchanged, apart from the write's own cells.
    period_days = _days_of(spare)
    compared = {(codec.data, int(day)) for day in stored_days if int(day) in period_days}
    compared.add((codec.data, write_day))
    # The parts of hours matter only on a day when a period begins or ends inside an hour.
    cut_days = {edge // DAY for span in spare for edge in span if edge % HOUR}
    compared |= {(codec.parts, day) for day in cut_days if (codec.data, day) in compared}
    for hash_name, day in compared:
        path = f"{fmt.prefix}{hash_name}.{day}"
        cells = holder.get(hash_name, NOTHING).get(str(day))
        if day != write_day:
            conditions[path] = {"$eq": cells}
        else:
            # Setting the write's cell to 0 on both sides leaves that cell out of the comparison.
            zeroed = {write_cells[hash_name]: 0}
            actual.append({"$mergeObjects": [f"${path}", {"$literal": zeroed}]})
            expected.append({**(cells or NOTHING), **zeroed})
    conditions["$expr"] = {"$eq": [actual, {"$literal": expected}]}

    # Third, the write's cells may have grown by no more than the spare. A period that begins inside
    # the write's hour counts the slot's cell, and any other period counts the hour's cell.
    hour_start = start - start % HOUR
    least_spare: dict[str, Number] = {}
    for span, room in spare.items():
        hash_name = codec.parts if span.start > hour_start else codec.data
        least_spare[hash_name] = min(room, least_spare.get(hash_name, room))
    for hash_name, room in least_spare.items():
        path = f"{hash_name}.{write_day}.{write_cells[hash_name]}"
        conditions[fmt.prefix + path] = _grown_at_most(codec, get_path(holder, path), room)
    return Guard(conditions, {})


def _grown_at_most(codec: TrackoidCodec, cell: object, room: Number) -> Doc:
    """Return the condition that a cell, which was read as `cell`, has grown by at most `room`."""
    if cell is None:
        return {"$not": {"$gt": storable(room)}}  # This also matches if the cell is still absent.
    if not room:
        return {"$lte": cell}  # The value as it is stored, so that no conversion can round it down.
    value: Number = codec.amount({"total": cell})  # type: ignore[assignment]
    return {"$lte": storable(max(value, value + room))}


def _summing_guard(snapshot: Snapshot, spare: Mapping[Span, Number]) -> Guard:
    """Return a guard under which no period's sum has grown by more than its spare."""
    bounds = []
    for span, room in spare.items():
        # The server sums only the document's own days. Archived days are left out on both sides,
        # which is right as long as the history is the same.
        unarchived_sum = snapshot.decoders[0].total(span) or 0
        bounds.append(
            {"$lte": [_sum_on_server(snapshot.fmt, span), storable(unarchived_sum + room)]}
        )
    return Guard(_same_history_filter(snapshot) | {"$expr": {"$and": bounds}}, {})


def _sum_on_server(fmt: TrackerFormat, span: Span) -> Doc:
    """Return the expression that adds up a counter's unarchived amounts in a span."""
    data, parts = (f"${fmt.prefix}{hash_name}" for hash_name in fmt.codec.hashes)
    minutes = stored_minutes(span)

    # Add up the hours that start in the span: the whole days, and then the days at its two edges.
    day_sums = each(inside(data, span.whole_utc_days), "day", _sum_of(entries("$$day.v")))
    terms: list[Doc] = [{"$sum": day_sums}]
    for day in {edge // DAY for edge in span if edge % DAY}:
        midnight = day * MINUTES_PER_DAY
        hours = range(_next_hour(minutes.start - midnight), _next_hour(minutes.stop - midnight))
        terms.append(_sum_of(inside(f"{data}.{day}", hours)))

    # If the span starts inside an hour, add the rest of that hour. If the span ends inside an
    # hour, that whole hour was counted above, so subtract the rest of that hour.
    for edge, sign in ((minutes.start, 1), (minutes.stop, -1)):
        day, minute = divmod(edge, MINUTES_PER_DAY)
        if minute % 60:
            rest_of_hour = inside(f"{parts}.{day}", range(minute, _next_hour(minute) * 60))
            terms.append({"$multiply": [sign, _sum_of(rest_of_hour)]})
    return {"$add": terms}


def _sum_of(cells: Expression) -> Doc:
    return {"$sum": each(cells, "cell", "$$cell.v")}


def _next_hour(minute: int) -> int:
    """Return the first hour of the day that starts at or after a minute of the day."""
    return -(-minute // 60)


def _days_of(periods: Collection[Span]) -> range:
    """Return the UTC days from the earliest start of the periods to their latest end."""
    return Span(min(periods).start, max(span.end for span in periods)).utc_days


def _same_history_filter(snapshot: Snapshot) -> Doc:
    """Return a filter that matches while the list of archived chunks is as in the snapshot.

    Comparing only the history's revision would not do, because `clear` starts the revisions again.
    """
    fmt = snapshot.fmt
    return {fmt.prefix + fmt.history: equal_to(snapshot.holder.get(fmt.history))}
