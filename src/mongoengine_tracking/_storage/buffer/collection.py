"""One collection's buffer: it merges amounts into open writes, and closes them for a flush."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial

from ...errors import FlushError
from ..interrupts.deferring import defer, is_interrupting, run_exclusively
from ..interrupts.locks import new_lock
from ..server.collections import ModelCollections
from ..server.gateway import Gateway, Target
from ..server.refs import DocumentRef, document_ref
from ..server.sessions import detached, in_transaction
from ..writing.write import Amounts
from .background import background_seconds
from .outbox import Failures, Outbox, log
from .sender import Sender
from .timer import FlushTimer
from .writes import Block, BufferedCall, BufferedWrite

# The most that one collection's buffer holds. `BufferedWrite.size` is what one write uses.
CAPACITY = 50_000
# A write takes as much memory as a dozen amounts do, so the number of writes has a limit too.
_MOST_WRITES = 20_000
# How long after a failed flush the timer tries again.
RETRY_SECONDS = 1.0
# How many seconds to wait for the server where a longer wait would do harm.
SHORT_TIMEOUT = 1.0


class CollectionBuffer:
    """The buffered writes to one collection from one process.

    There are two locks. `merge_lock` guards the open writes and the timer, and is never held during
    I/O. The `Sender` has the other lock, which lets one thread send at a time. No thread waits
    for `merge_lock` while it holds the sender's lock.

    Args:
        collections: The model's collections.
        on_delay: Called whenever a flush is put off, by a timer or by a signal handler.
    """

    def __init__(self, collections: ModelCollections, on_delay: Callable[[], None]) -> None:
        self.name = collections.documents.collection.full_name
        self.merge_lock = new_lock()
        self._client = collections.client
        self._on_delay = on_delay
        self._outbox = Outbox()
        # The write that each document's amounts go to, by the identity of the document's ref. The
        # write may have closed since it was listed here.
        self._current_writes: dict[Hashable, BufferedWrite] = {}
        # How much of `CAPACITY` is in use. Each merge adds to this, and each flush recounts it.
        self.size = 0
        self._sender = Sender(self._outbox, self._kept_error)
        self._timer = FlushTimer(
            self.merge_lock,
            on_start=on_delay,
            flush=self._flush_and_log,
            after_flush=self._schedule_next_flush,
        )

    @property
    def is_full(self) -> bool:
        return self.size >= CAPACITY or len(self._outbox.writes) >= _MOST_WRITES

    def unsent(self) -> list[BufferedWrite]:
        return [write for write in list(self._outbox.writes) if write.size]

    def add(
        self,
        ref: DocumentRef,
        call: BufferedCall,
        block: Block | None,
        seconds: float | None,
        shares: dict[BufferedWrite, Amounts] | None,
    ) -> None:
        """Merge one call's amount into the open write of a document.

        Args:
            ref: The document.
            call: The tracker, the slot, the amount and the aggregate keys.
            block: The block whose end sends the amount, if the call was made inside one.
            seconds: Without a block, the longest that the amount may wait for the timer.
            shares: The calling instance's *share* of each write, which is what that instance has
                added to the tracker's total. An instance reads its own buffered counts from its
                shares. This is `None` if the caller has no cache.
        """
        if is_interrupting():
            defer(partial(self.add, ref, call, block, seconds, shares))
            return
        if self.is_full:
            if block is None and background_seconds.get() is not None:
                self._check_spare_room()
            else:
                self._make_room()
        self._client = ref.collections.client  # The application may have reconnected.
        run_exclusively(self._merge, ref, call, block, shares)

        if block is not None:
            # The block's end flushes, unless another thread has just ended the block.
            seconds = 0 if block.has_ended else None
        if seconds is not None and seconds < self._timer.seconds:
            self._flush_within(seconds)

    def _merge(
        self,
        ref: DocumentRef,
        call: BufferedCall,
        block: Block | None,
        shares: dict[BufferedWrite, Amounts] | None,
    ) -> None:
        with self.merge_lock:
            write = self._current_writes.get(ref.identity)
            if write is None or not write.is_open:
                write = BufferedWrite(ref)
                self._outbox.writes[write] = None
                self._current_writes[ref.identity] = write
            if block is not None:
                block.collection_ids.add(ref.collections.identity)
            self.size += write.add(call, block)

            if shares is not None:
                _storage, _fmt, start, amount, _keys = call
                share = shares.setdefault(write, {})
                share[start] = share[start] + amount if start in share else amount

    def _check_spare_room(self) -> None:
        """Raise `FlushError` if a full buffer has no room even for a write that cannot wait.

        Such writes may fill the buffer to twice its size. So none is lost merely because a flush is
        under way, or because an import in another thread keeps the buffer full.
        """
        if self.size >= 2 * CAPACITY or len(self._current_writes) >= 2 * _MOST_WRITES:
            raise FlushError(f"The buffer for {self.name} is full, and cannot be sent.")

    def _make_room(self) -> None:
        """Flush a full buffer. Raise `FlushError` if the flush fails and the buffer stays full."""
        try:
            self.raise_if_kept(self.flush())
        except FlushError as error:
            if self.is_full:
                cause = error.__cause__ or error
                raise FlushError(
                    f"This write was not counted: the buffer for {self.name} is full, at "
                    f"{self.size:,} amounts, and cannot be sent. Earlier ones are kept. "
                    f"The cause: {cause}"
                ) from cause

    def flush(self, timeout: float | None = None) -> Failures:
        """Close the open writes, and try to send every write.

        Args:
            timeout: The longest wait for each answer from the server, in seconds. With `None`,
                PyMongo's own timeouts apply.

        Returns:
            The writes that failed, with their errors. A write that `has_ended` was dropped, and
            any other is kept for the next flush.

        Raises:
            FlushError: The server cannot be reached. The unsent writes are kept.
        """
        if is_interrupting():
            self._on_delay()
            defer(partial(self._flush_and_log, timeout))
            return {}
        if not self._outbox.writes and not self.size:
            return {}
        if timeout is None and in_transaction(self._client):
            # A write to a document that the caller's transaction has changed would wait for the
            # end of that transaction.
            timeout = SHORT_TIMEOUT
        return run_exclusively(self._send_all, timeout)

    def _send_all(self, timeout: float | None) -> Failures:
        failed: Failures = {}
        try:
            # First send what earlier flushes left. During an outage this raises, so the open
            # writes go on merging and do not pile up as many small closed writes.
            self._sender.send(timeout, failed)
            self._close_open_writes()
            self._sender.send(timeout, failed)
        finally:
            with self.merge_lock:
                self.size = sum(write.size for write in self.unsent())
            if self._outbox.closed_writes():
                self.retry_soon()
        return failed

    def _close_open_writes(self) -> None:
        """Close each open write, unless an earlier write to its document is still failing."""
        with self.merge_lock:
            failing = {write.ref.identity for write in self._outbox.closed_writes()}
            self._current_writes = {}
            for write in list(self._outbox.writes):
                if write.ref.identity not in failing:
                    write.is_open = False
                elif write.is_open:
                    self._current_writes[write.ref.identity] = write

    def flush_before(self, gateway: Gateway, ref: Target | None) -> None:
        """Flush ahead of a command that must see the buffered writes.

        An outage stops any command with `FlushError`. A single write that is kept stops only a
        command about the same document.

        Args:
            gateway: The gateway that is about to send the command.
            ref: The document that the command is about, or `None` if there is no single document.
        """
        try:
            if is_interrupting():
                raise FlushError(
                    "A signal handler cannot wait for a flush while it interrupts the buffer. Make "
                    "the call after the handler has returned."
                )
            failed = self.flush()
            kept_refs = [write.ref for write in failed if not write.has_ended]
            if ref and kept_refs and _is_affected(gateway, ref, kept_refs):
                self.raise_if_kept(failed)
        except FlushError as error:
            raise FlushError(
                f"This call did nothing, as it must follow a flush. {error}"
            ) from error

    def raise_if_kept(self, failed: Failures) -> None:
        """Raise `FlushError` if any of the failed writes is kept for the next flush."""
        for write, error in failed.items():
            if not write.has_ended:
                raise self._kept_error(error) from error

    def _kept_error(self, cause: Exception | str) -> FlushError:
        advice = ""
        if in_transaction(self._client):
            advice = " This transaction may hold their documents: flush() outside it."
        return FlushError(
            f"Could not send the writes buffered for {self.name}. They are kept and will be sent "
            f"again, so do not repeat them.{advice} The cause: {cause}"
        )

    def retry_soon(self) -> None:
        """Have the timer flush within `RETRY_SECONDS`."""
        # After the main thread has ended, one retry after another would keep the process alive.
        if threading.main_thread().is_alive():
            self._timer.start(RETRY_SECONDS)

    def _flush_within(self, seconds: float) -> None:
        """Have the timer flush within `seconds`, or flush now if no timer can run."""
        if not self._timer.start(seconds):
            self._flush_and_log(SHORT_TIMEOUT)

    def _schedule_next_flush(self, seconds: float) -> None:
        """After the timer's flush, start the timer again if any writes failed or have arrived."""
        if self._outbox.closed_writes():
            self.retry_soon()
        elif self.size:
            self._flush_within(seconds)

    def _flush_and_log(self, timeout: float | None = None) -> None:
        """Flush where there is no caller to whom a failure could be raised."""
        try:
            self.raise_if_kept(self.flush(timeout))
        except FlushError as error:
            log.warning("%s", error)


def _is_affected(gateway: Gateway, ref: Target, kept_refs: list[DocumentRef]) -> bool:
    """Return whether any of `kept_refs` is the document `ref`, or one of its side documents."""
    filters = [kept.filter for kept in kept_refs]
    for kept in kept_refs:
        if kept.is_side_document:
            filters.append(document_ref(kept.collections, kept.owner_id).filter)
    if ref.filter in filters:
        return True
    # Two refs may find one document by different fields, which only the server can tell.
    return detached(lambda: gateway.find_one(ref, {"_id": 1}, {"$or": filters})) is not None
