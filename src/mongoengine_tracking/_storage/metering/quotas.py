"""Adding to a counter only within limits. This is the storage side of `consume`.

A limit applies to a *period*, which is a span of time that contains the write's slot. The client
adds up each period from a snapshot of the counter. A period's *spare* is the room that would be
left under its limit after the write. If no spare is negative, the write is sent with a guard, so
that other writers cannot take a period past its limit meanwhile. quota_guard.py builds the guard.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, cast

from ..._results.timeline import Number
from ..._time.spans import ALL_DAYS, DAY, FOREVER, Span
from ..encoding.request import Request
from ..in_document.document_store import DocumentStore
from ..reading.snapshot import Snapshot, with_chunks
from ..values.bson_values import Doc
from ..writing.contention import MAX_ATTEMPTS, contention_error
from ..writing.write import NO_GUARD, Write
from .once import Once, add_once
from .quota_guard import quota_guard, slots_of_changed_days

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
    ((start, amount),) = cast("dict[int, Number]", write.parts[0].amounts).items()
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

    open_slots = {start}  # The slots in which other writers may count without a conflict.
    last_read: Snapshot | None = None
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
                ledger = key.read_ledger_or_finish_repeat(store)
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
        if last_read is not None:
            open_slots |= slots_of_changed_days(last_read, snapshot, spare, open_slots)
        limits_guard = quota_guard(snapshot, spare, open_slots)
        days = range(min(open_slots) // DAY, max(open_slots) // DAY + 1)
        returning = store.fmt.projection_of_day(days[0]) if len(days) == 1 else None
        document = store.commit(write, key_guard & limits_guard, days, returning)
        if document is not None:
            holder = store.fmt.with_days(snapshot.holder, store.fmt.holder(document), days)
            return Outcome("applied", _totals(store.snapshot_of(holder, snapshot.chunks), limits))
        if is_fresh:
            last_read = snapshot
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
        return store.snapshot_of(cache.settled_decoder().holder, cache.chunks)


def _snapshot_for(
    store: DocumentStore, periods: Mapping[Span, Number], available: Snapshot | None
) -> Snapshot:
    """Return a snapshot with the archived chunks that `periods` need.

    The counter is fetched only if no snapshot is `available`, or if its chunks have been replaced.
    """

    def fetch() -> Snapshot:
        # With `FOREVER`, the server sends the whole hash, which is quicker than picking out days.
        return store.fetch(Request(totals=[*periods, FOREVER]), store.conditions)

    with store.lock:
        return with_chunks(store.locate, Request(totals=list(periods)), available or fetch(), fetch)


def _totals(snapshot: Snapshot, periods: Mapping[Span, Number]) -> dict[Span, Number]:
    return {span: cast("Number", snapshot.total(span) or 0) for span in periods}
