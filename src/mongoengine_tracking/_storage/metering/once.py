"""Writes that count once for an idempotency key, and their refunds."""

from __future__ import annotations

from datetime import timedelta
from hashlib import blake2b

from ..._results.timeline import Number
from ..._time.spans import DAY
from ...errors import UsageError
from ..document_store import DocumentStore
from ..documents import Doc
from ..store import Store
from ..write import NO_GUARD, Write
from .contention import ATTEMPTS, contention_error
from .ledger import (
    Ledger,
    new_entry,
    now_in_milliseconds,
    read_ledger,
)


class Once:
    """One write's key."""

    def __init__(self, write: Write, key: str, within: timedelta) -> None:
        total, *keyed = write.parts
        ((start, amount),) = total.amounts.items()
        until = now_in_milliseconds() + _milliseconds(within)
        rows = [list(part.key) for part in keyed if part.key]
        self.entry = new_entry(hashed(key), until, start, amount, rows)

    def ledger_if_unused(self, store: Store) -> Ledger | None:
        """Return the ledger, or `None` if the key has counted. Then that write is finished."""
        ref = store.locate()
        for attempt in range(ATTEMPTS):
            ledger = read_ledger(store, self.entry["key"])
            if ledger is None:
                if not ref.can_create or attempt:
                    raise store.missing()
                ref.create()
            elif ledger.counted is None:
                return ledger
            elif ledger.finish():
                return None
        raise contention_error(ref)


def _milliseconds(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))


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
    raise contention_error(write.ref)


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
    raise contention_error(ref)


def hashed(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=16).digest()
