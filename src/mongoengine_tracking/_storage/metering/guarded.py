"""A counter's writes that the server may decline: `once=`, `consume` and `refund`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..._results.timeline import Number
from ..._time.spans import ALL_DAYS, DAY, FOREVER, Span
from ...errors import UsageError
from ..document_store import DocumentStore
from ..documents import Doc
from ..fetching import with_chunks
from ..request import Request
from ..snapshot import Snapshot
from ..write import NO_GUARD, Guard, Write
from .once import ATTEMPTS, Once, contended, hashed, new_entry, read_ledger
from .quota_guard import days_of, has_room, unchanged

# Past this many stored days, comparing them costs the server more than adding them up.
_MOST_COMPARED = 100

State = Literal["applied", "repeat", "declined", "looked"]


class Outcome(NamedTuple):
    state: State
    used: dict[Span, Number]  # What each period holds after the call.


def add_once(
    store: DocumentStore, write: Write, key: Once | None, days: range | None
) -> Doc | None:
    """Commit a write, and return `days` as it left them. Return `None` if its key has counted."""
    if key is None:
        if (document := store.commit(write, NO_GUARD, days)) is None:
            raise store.missing()
        return document
    for _ in range(ATTEMPTS):
        if (ledger := key.ledger_if_unused(store)) is None:
            return None
        if (guard := ledger.prepare(key.entry)) is None:
            continue
        if (document := store.commit(write, guard, days)) is not None:
            return document
    raise contended(write.ref)


def refund(store: DocumentStore, key: str) -> Number:
    """Undo the write that holds a key, and release the key. Return that write's amount."""
    ref = store.locate()
    for _ in range(ATTEMPTS):
        ledger = read_ledger(store, hashed(key), may_wait=True)
        if ledger is None:
            if not ref.can_create:
                raise store.missing()
            return 0
        counted = ledger.counted
        if counted is None:
            if ledger.finish():  # An earlier refund may have stopped halfway.
                return 0
            continue
        if "amount" not in counted:
            raise UsageError(
                f"Cannot refund the key {key!r:.100}: version 0.2.0 recorded it without its "
                "amount, so nothing was changed. Subtract the amount with add(-n, at=the time of "
                "that write), and give the job a new key."
            )

        start, amount = counted["start"], store.fmt.codec.amount({"total": counted["amount"]})
        opposite = 0 - amount  # A decimal's unary minus would round to the application's precision.
        entry = new_entry(hashed(key), 0, start, opposite, counted.get("rows", []))
        write = store.plan({start: opposite}, ())
        write.may_grow = False  # Upkeep can wait for the next write that counts.
        if (guard := ledger.prepare(entry)) is None:
            continue
        if store.commit(write, guard, range(start // DAY, start // DAY + 1)) is not None:
            ledger.refund_rows(entry, guard)
            refunded: Number = amount
            return refunded
    raise contended(ref)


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
    store.gather()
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
    raise contended(ref)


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
