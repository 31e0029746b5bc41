"""A counter's write with an idempotency key, as in `add(n, once=key)`, and its refund.

Both read the ledger, and then commit with the ledger's guard. ledger/ledger.py has the terms.
"""

from __future__ import annotations

from datetime import timedelta
from hashlib import blake2b
from typing import cast

from ..._results.timeline import Number
from ..._time.spans import DAY
from ...errors import InputError, UsageError
from ..in_document.document_store import DocumentStore
from ..ledger.ledger import Ledger, charged_amount, new_entry, now_in_milliseconds, read_ledger
from ..stores.store import TrackerStore
from ..values.bson_values import Doc
from ..writing.contention import MAX_ATTEMPTS, Backoff, contention_error
from ..writing.write import NO_GUARD, Guard, Write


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
        self._key = key
        self._earlier_write: Doc = {}  # The write that was found to have used the key.
        self._backoff = Backoff()

    def guard(self, store: TrackerStore) -> Guard | None:
        """Return the guard that records the key, or `None` if the key has already counted.

        If the ledger is full, this spills the ledger, or waits for the writer that is doing so.
        """
        for _ in range(MAX_ATTEMPTS):
            ledger = self.read_ledger_or_finish_repeat(store)
            if ledger is None:
                return None
            guard = ledger.prepare_entry(self.entry)
            if guard is not None:
                return guard
            self._backoff.wait()
        raise contention_error(store.locate())

    def read_ledger_or_finish_repeat(self, store: TrackerStore) -> Ledger | None:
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
                self._earlier_write = ledger.counted_write
                return None
        raise contention_error(ref)

    def check_repeat(self, store: TrackerStore) -> None:
        """Once the key is known to have counted, refuse a repeat that asks for a larger amount.

        A key that was charged 0 was used only to block its repeats, and so ignores all of them.
        """
        stored_charge = charged_amount(self._earlier_write)
        if stored_charge is None:
            return
        charged, asked = _number(store, stored_charge), _number(store, self.entry["amount"])
        if charged != 0 and asked > charged:
            raise InputError(
                f"The once key {self._key!r:.100} was charged {charged}, so a repeat cannot ask "
                f"for {asked}. Nothing was counted. Give each different request a key of its own."
            )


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
        guard = key.guard(store)
        if guard is None:
            return None
        document = store.commit(write, guard, days)
        if document is not None:
            return document
    raise contention_error(write.ref)


def refund(store: DocumentStore, key: str) -> Number:
    """Undo the write that was made with an idempotency key, and release the key.

    Return that write's amount, or 0 if the key is unknown, has expired or was already released.
    The result is also 0 if a `set` has replaced the write, and the key then stays in use.
    """
    ref = store.locate()
    key_hash = _hash_key(key)
    backoff = Backoff()
    for _ in range(MAX_ATTEMPTS):
        ledger = read_ledger(store, key_hash)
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
            if "replaced" in counted:
                return 0
            raise UsageError(
                f"Cannot refund the key {key!r:.100}: version 0.2.0 recorded it without its "
                "amount, so nothing was changed. Subtract the amount with add(-n, at=the time of "
                "that write), and give the job a new key."
            )

        start = counted["start"]
        amount = _number(store, counted["amount"])
        opposite = 0 - amount  # A decimal's unary minus would round to the application's precision.
        rows = counted.get("rows", [])
        entry = new_entry(key_hash, until=0, start=start, amount=opposite, rows=rows)
        write = store.plan({start: opposite}, ())  # `refund_rows` changes the rows afterwards.
        guard = ledger.prepare_entry(entry)
        if guard is None:
            backoff.wait()
            continue
        day = start // DAY
        if store.commit(write, guard, range(day, day + 1)) is not None:
            ledger.refund_rows(entry, guard)
            return amount
    raise contention_error(ref)


def _number(store: TrackerStore, stored_amount: object) -> Number:
    return cast("Number", store.fmt.codec.amount({"total": stored_amount}))


def _hash_key(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=16).digest()


def _milliseconds_rounded_up(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))
