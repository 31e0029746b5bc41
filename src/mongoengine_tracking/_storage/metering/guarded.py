"""A counter's writes that the server may decline: `once=` and `consume`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..._results.timeline import Number
from ..._time.spans import ALL_DAYS, DAY, FOREVER, Span
from ..document_store import DocumentStore
from ..documents import Doc
from ..fetching import with_chunks
from ..request import Request
from ..snapshot import Snapshot
from ..write import NO_GUARD, Guard, Write
from .once import Once, contended
from .quota_guard import days_of, has_room, unchanged

# Each attempt that fails does so because another writer's has succeeded.
_ATTEMPTS = 200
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
    for _ in range(_ATTEMPTS):
        guard = key.guard(store.conditions, store.missing) if key else NO_GUARD
        if guard is None:
            return None
        if (document := store.commit(write, guard, days)) is not None:
            return document
        if key is None:
            raise store.missing()
    raise contended(write.ref)


def consume(
    store: DocumentStore, write: Write, key: Once | None, limits: Mapping[Span, Number]
) -> Outcome:
    """Commit a write of one slot, unless its key has counted or it would pass a limit."""
    ((start, amount),) = write.parts[0].amounts.items()
    if not amount:
        return Outcome("looked", usage(store, limits))
    if not limits:
        return Outcome("repeat" if add_once(store, write, key, None) is None else "applied", {})

    ref, conflicts = write.ref, 0
    store.gather()
    ref.gateway.flush_for_write(ref)
    for attempt in range(_ATTEMPTS):
        # The cache may be stale. The guard finds that out, and a refusal is checked by a query.
        known, is_fresh = _known(store, limits, use_cache=attempt == 0)
        used = _totals(known, limits)
        spare = {span: limit - (used[span] + amount) for span, limit in limits.items()}
        # Only now, since a racing caller may have taken the room for this very key.
        guard = key.guard(store.conditions, store.missing) if key else NO_GUARD
        if guard is None:
            return Outcome("repeat", usage(store, limits))
        if min(spare.values()) < 0:
            if not is_fresh:
                continue
            if ref.can_create and not known.holder:
                ref.create()  # Any write through `upsert` creates its document.
            return Outcome("declined", used)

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
    if (conflicts + is_long) % 2:
        return has_room(known, spare), days
    return unchanged(known, start, spare), range(start // DAY, start // DAY + 1)


def usage(store: DocumentStore, periods: Mapping[Span, Number]) -> dict[Span, Number]:
    """Return what the server now holds in each of some periods."""
    if not periods:
        return {}
    store.gather()
    return _totals(_known(store, periods, use_cache=False)[0], periods)


def _known(
    store: DocumentStore, periods: Mapping[Span, Number], *, use_cache: bool
) -> tuple[Snapshot, bool]:
    """Return a snapshot of what is stored, and whether it has only just been read."""
    with store.lock:
        cache, request = store.cache, Request(totals=list(periods))
        everything = Request(totals=[*periods, FOREVER])

        def fetch() -> Snapshot:
            return store.fetch(everything, store.conditions)

        if use_cache and cache is not None and cache.days == ALL_DAYS:
            cached = store.snapshot_of(cache.stored().holder, cache.chunks)
            return with_chunks(store.locate, request, cached, fetch), False
        return with_chunks(store.locate, request, fetch(), fetch), True


def _totals(snapshot: Snapshot, periods: Mapping[Span, Number]) -> dict[Span, Number]:
    return {span: snapshot.total(span) or 0 for span in periods}
