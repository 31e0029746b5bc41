"""One write under its guards: a key that may count once, and limits that must hold afterwards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from ..._results.timeline import Amount, Number
from ..._time.spans import Span
from ...errors import RefusedError
from .. import direct
from ..documents import Doc, dig, storable
from ..history.chunks import straddling
from ..refs import Row
from ..snapshot import Snapshot
from ..store import TrackerStore
from .once import Once
from .usage import used_in

# Each attempt that fails does so because another writer's has succeeded.
_ATTEMPTS = 200


class Outcome(NamedTuple):
    state: str  # "applied", "repeat" or "declined"
    snapshot: Snapshot | None  # The days that were asked for, as they were at that point.


def add(
    store: TrackerStore,
    start: int,
    amount: Amount,
    keys: Sequence[Row],
    *,
    once: tuple[str, timedelta] | None = None,
    limits: Mapping[Span, Number] | None = None,
    read: Span | None = None,
) -> Outcome:
    """Add an amount unless a guard declines it. With limits, `read` must cover their spans."""
    fmt, limits = store.fmt, limits or {}
    if limits:
        store.gather()
    write = store.plan(start, amount, keys)
    key = Once(write, fmt, *once) if once else None
    days = read.utc_days if read else None
    # Until a read shows otherwise, no chunk is taken to lie across an end of a period.
    archived: dict[Span, Number] = {}
    history: Doc = {"$nor": [{fmt.chunks_path: straddling(span)} for span in limits]}
    used: list[Number] | None = None
    snapshot: Snapshot | None = None
    fits = True

    for _ in range(_ATTEMPTS):
        if key and (repeat := key.is_repeat(store.conditions)) is not False:
            if repeat:
                return Outcome("repeat", store.snapshot(days, list(limits)) if days else None)
            if write.ref.on_insert is None:
                raise store.missing()
        if not fits:  # Only now, since a racing caller may have taken the room for this very key.
            return Outcome("declined", snapshot)

        guards: Doc = {}
        conditions = [key.guard(guards)] if key else []
        if limits:
            conditions.append(history)
            for span, limit in limits.items():
                after = {
                    "$add": [used_in(fmt, span), storable(archived.get(span, 0)), storable(amount)]
                }
                conditions.append({"$expr": {"$lte": [after, storable(limit)]}})
        document = store.send(write, {"$and": conditions} if conditions else {}, days, guards)
        if document is not None:
            if key and keys:
                write.dependents(document.get("_id", write.ref.match.get("_id")))
                key.send_rows(write.owner_id)
            elif keys:
                direct.send_dependents(write, document)
            store.archive_if_due(write)
            left = store.snapshot_of(document) if days else None
            if left and snapshot:
                left.chunks = snapshot.chunks
            return Outcome("applied", left)
        if not limits:
            if not key or not write.ref.find({"_id": 1}, store.conditions):
                raise store.missing()
            continue

        assert days is not None
        before, snapshot = used, store.snapshot(days, list(limits))
        used = [snapshot.total(span) or 0 for span in limits]
        fits = all(n + amount <= limit for n, limit in zip(used, limits.values(), strict=True))
        if used == before and any(isinstance(n, float) for n in (*used, amount)):
            fits = False  # The server rounds a sum of floats otherwise, and it has the last word.
        archived = {span: _straddling(snapshot, span) for span in limits}
        history = {fmt.rev_path: dig(snapshot.holder, f"{fmt.history}.rev")}
    raise RefusedError(
        f"Other writers kept changing {write.ref.label}, so nothing was counted. Try again."
    )


def _straddling(snapshot: Snapshot, span: Span) -> Number:
    """Return a span's share of the chunks whose listed totals the server cannot use."""
    own = (snapshot.chunks[entry["id"]] for entry in snapshot.chunks_for(span))
    return sum(chunk.total(span) or 0 for chunk in own)
