"""A counter's write with an idempotency key, as in `add(n, once=key)`, and its refund.

Both read the ledger, and then commit with the ledger's guard. ledger.py explains the terms.
"""

from __future__ import annotations

from datetime import timedelta
from hashlib import blake2b
from typing import cast

from ..._results.timeline import Number
from ..._time.spans import DAY
from ...errors import UsageError
from ..document_store import DocumentStore
from ..documents import Doc
from ..store import Store
from ..write import NO_GUARD, Write
from .contention import MAX_ATTEMPTS, contention_error
from .ledger import Ledger, new_entry, now_in_milliseconds, read_ledger


class Once:
    """The idempotency key of one write, with the ledger `entry` that will record the write.

    Args:
        write: A write of one slot, to the total and to any aggregate keys.
        key: The idempotency key, as text.
        within: How long the key holds after the write.
    """

    def __init__(self, write: Write, key: str, within: timedelta) -> None:
        total_part, *row_parts = write.parts
        ((start, amount),) = total_part.amounts.items()
        until = now_in_milliseconds() + _milliseconds_rounded_up(within)
        rows = [list(part.key) for part in row_parts if part.key]
        self.entry = new_entry(_hash_key(key), until=until, start=start, amount=amount, rows=rows)

    def check_unused(self, store: Store) -> Ledger | None:
        """Read the ledger, and return it if the key is free to be used.

        Return `None` if an earlier write has counted with this key. That write may have been
        interrupted, so it is finished first. A missing document is created, if the ref allows it.
        """
        ref = store.locate()
        for attempt in range(MAX_ATTEMPTS):
            ledger = read_ledger(store, self.entry["key"])
            if ledger is None:
                if not ref.can_create or attempt > 0:
                    raise store.missing_error()
                ref.create()
            elif ledger.counted_write is None:
                return ledger
            elif ledger.finish_key_entries():
                return None
        raise contention_error(ref)


def add_once(
    store: DocumentStore, write: Write, key: Once | None, days: range | None
) -> Doc | None:
    """Commit a write, unless an earlier write has counted with the same idempotency key.

    Args:
        store: The counter.
        write: A write of one slot.
        key: The idempotency key. With `None`, the write is always committed.
        days: The UTC days to read back, if any.

    Returns:
        The document with `days` as the write left them, or `None` if the key has already counted.
    """
    if key is None:
        document = store.commit(write, NO_GUARD, days)
        if document is None:
            raise store.missing_error()
        return document
    for _ in range(MAX_ATTEMPTS):
        ledger = key.check_unused(store)
        if ledger is None:
            return None
        guard = ledger.prepare_entry(key.entry)
        if guard is None:
            continue
        document = store.commit(write, guard, days)
        if document is not None:
            return document
    raise contention_error(write.ref)


def refund(store: DocumentStore, key: str) -> Number:
    """Undo the write that was made with an idempotency key, and release the key.

    Return that write's amount, or 0 if the key is unknown, has expired or was already released.
    """
    ref = store.locate()
    key_hash = _hash_key(key)
    for _ in range(MAX_ATTEMPTS):
        ledger = read_ledger(store, key_hash, may_wait=True)
        if ledger is None:
            if not ref.can_create:
                raise store.missing_error()
            return 0
        counted = ledger.counted_write
        if counted is None:
            if ledger.finish_key_entries():  # An earlier refund may have stopped halfway.
                return 0
            continue
        if "amount" not in counted:
            raise UsageError(
                f"Cannot refund the key {key!r:.100}: version 0.2.0 recorded it without its "
                "amount, so nothing was changed. Subtract the amount with add(-n, at=the time of "
                "that write), and give the job a new key."
            )

        start = counted["start"]
        amount = cast("Number", store.fmt.codec.amount({"total": counted["amount"]}))
        opposite = 0 - amount  # A decimal's unary minus would round to the application's precision.
        rows = counted.get("rows", [])
        entry = new_entry(key_hash, until=0, start=start, amount=opposite, rows=rows)
        write = store.plan({start: opposite}, ())  # `refund_rows` changes the rows afterwards.
        write.may_grow = False  # Upkeep can wait for the next write that counts.
        guard = ledger.prepare_entry(entry)
        if guard is None:
            continue
        day = start // DAY
        if store.commit(write, guard, range(day, day + 1)) is not None:
            ledger.refund_rows(entry, guard)
            return amount
    raise contention_error(ref)


def _hash_key(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=16).digest()


def _milliseconds_rounded_up(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))
