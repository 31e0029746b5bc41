"""The buffered writes of one collection: merging them, and deciding when they are sent."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from pymongo.errors import PyMongoError

from ..._results.timeline import Amount
from ...errors import FlushError
from ..format import TrackerFormat
from ..gateway import detached, in_transaction
from ..refs import DocumentRef, Row
from .delivery import Block, BufferedWrite
from .outbox import Failures, Outbox, log

# The most slots that wait for one collection. A long aggregate key counts as several.
CAPACITY = 20_000
RETRY_SECONDS = 1.0
# How long to wait for the server where a longer wait would do harm.
BRIEFLY = 1.0
# An update spells out a path for each field of each slot. This keeps it far below 16 MB.
_LONGEST_PATHS = 100_000

# Set once the last flush has begun. Any later write is sent at once.
exiting = threading.Event()


class CollectionBuffer:
    """New writes merge in `_open`. A flush moves them to the outbox, and sends that."""

    def __init__(self, name: str, on_first_write: Callable[[], None] = lambda: None) -> None:
        self.name = name
        self._on_first_write = on_first_write
        self._reset()

    def _reset(self) -> None:
        self.outbox = Outbox()
        self._open: dict[Hashable, BufferedWrite] = {}
        self._closed: deque[BufferedWrite] = deque()  # On their way from there to the outbox.
        self._added = 0
        # No thread waits for `merging` while it holds `_sending`, so a signal handler that
        # flushes in the middle of a write cannot deadlock. Only the latter is held during I/O.
        self.merging = threading.RLock()
        self._sending = threading.RLock()
        self._outage: tuple[PyMongoError, float | None] | None = None  # And that try's patience.
        self._outages = 0
        self._timer: threading.Thread | None = None
        self._timer_seconds = math.inf

    def leave_to_parent(self) -> None:
        """In a forked child. Its instances go on showing the counts that the parent will store."""
        for write in self.unsent():
            write.end(stored=True)
        self._reset()

    @property
    def size(self) -> int:
        return self._added - self.outbox.gone

    @property
    def is_full(self) -> bool:
        return self.size >= CAPACITY

    def unsent(self) -> list[BufferedWrite]:
        return [*list(self._open.values()), *self._closed.copy(), *self.outbox]

    def add(
        self,
        ref: DocumentRef,
        fmt: TrackerFormat,
        start: int,
        amount: Amount,
        rows: Sequence[Row],
        block: Block | None,
        seconds: float | None,
    ) -> BufferedWrite:
        """Merge an amount in, to be sent when `block` ends or else within `seconds`."""
        if self._added - self.outbox.gone >= CAPACITY:
            self._make_room()
        with self.merging:
            write = self._open.get(ref.identity) or self._open_write(ref)
            if new := write.add(fmt, start, amount, rows):
                self._grow(write, fmt, new)
            if block is not None:
                write.blocks.add(block)
                for row in rows:
                    write.rows[row].blocks.add(block)
                block.buffers.add(self)
                seconds = None if block.open else 0  # Another thread ended the block just now.
        if seconds is not None and seconds < self._timer_seconds:
            self._flush_within(seconds)
        return write

    def flush(self, patience: float | None = None) -> Failures:
        """Try to send everything, and return the writes that failed: dropped, or else kept.

        An outage raises `FlushError`. `patience` limits each wait for the server, in seconds.
        """
        if patience is None and in_transaction():
            patience = BRIEFLY  # A write to a document that it has changed waits for its end.
        failed: Failures = {}
        try:
            self._send(patience, failed)  # During an outage, open writes go on merging.
            with self.merging:
                # So does the next write of a document whose last one keeps failing.
                for identity in [key for key in self._open if key not in self.outbox.queues]:
                    self._close(identity)
            self._send(patience, failed)
        finally:
            if self.outbox.queues:
                self.retry_soon()
        return failed

    def flush_before(self, ref: DocumentRef | None) -> None:
        """Flush ahead of a command. A write that stays holds up only those about its document."""
        if not self.size:
            return
        try:
            failed = self.flush()
            stuck = [write for write in failed if not write.ended]
            if ref and stuck and _is_among(ref, [write.ref for write in stuck]):
                self.raise_if_kept(failed)
        except FlushError as error:
            raise FlushError(
                f"This call did nothing, as it must follow a flush. {error}"
            ) from error

    def raise_if_kept(self, failed: Failures) -> None:
        for write, error in failed.items():
            if not write.ended:
                raise self._kept(error) from error

    def retry_soon(self) -> None:
        if threading.main_thread().is_alive():  # Or the timers would hold up the exit for good.
            self._start_timer(RETRY_SECONDS)

    def _kept(self, cause: object) -> FlushError:
        advice = " This transaction may hold their documents: flush() outside it."
        return FlushError(
            f"Could not send the writes buffered for {self.name}. They are kept and will be sent "
            f"again, so do not repeat them.{advice if in_transaction() else ''} The cause: {cause}"
        )

    def _open_write(self, ref: DocumentRef) -> BufferedWrite:
        self._on_first_write()
        return self._open.setdefault(ref.identity, BufferedWrite(ref))

    def _close(self, identity: Hashable) -> None:
        self._open[identity].is_open = False
        self._closed.append(self._open.pop(identity))

    def _grow(self, write: BufferedWrite, fmt: TrackerFormat, new: int) -> None:
        write.size += new
        self._added += new
        if write.slots * (len(fmt.main_path) + 20) > _LONGEST_PATHS:
            self._close(write.ref.identity)

    def _take_turn(self, patience: float | None) -> bool:
        """Wait for another thread's flush, for as long as it gets answers."""
        progress = None
        while progress != (progress := self.outbox.batches_sent):
            if self._sending.acquire(timeout=-1 if patience is None else patience):
                return True
        return False

    def _send(self, patience: float | None, failed: Failures) -> None:
        # No local may hold an earlier error: each traceback would keep the last, and its batch.
        earlier = self._outages
        if not self._take_turn(patience):
            raise self._kept("another flush is still waiting for the server")
        try:
            while self._closed:
                self.outbox.put(self._closed.popleft())
            # Those who waited for an attempt share its failure, unless they would wait longer.
            shared = self._outage if self._outages != earlier else None
            if shared and (shared[1] is None or patience is not None):
                raise self._kept(shared[0]) from shared[0]
            shared = self._outage = None
            detached(lambda: self.outbox.send(patience, failed))
        except PyMongoError as error:
            self._outage, self._outages = (error, patience), self._outages + 1
            raise self._kept(error) from error
        finally:
            self._sending.release()

    def _make_room(self) -> None:
        try:
            self.raise_if_kept(self.flush())
        except FlushError as error:
            if self.is_full:
                cause = error.__cause__ or error
                raise FlushError(
                    f"This write was not counted: the buffer for {self.name} is full, at "
                    f"{CAPACITY:,} amounts, and cannot be sent. Earlier ones are kept. "
                    f"The cause: {cause}"
                ) from cause

    def _flush_within(self, seconds: float) -> None:
        if not self._start_timer(seconds):
            self._flush_and_log(BRIEFLY)

    def _start_timer(self, seconds: float) -> bool:
        """See that a flush begins within some seconds, or when the main thread ends."""
        with suppress(RuntimeError), self.merging:  # Raised if it is too late for a thread.
            if seconds < self._timer_seconds and not exiting.is_set():
                timer = threading.Thread(target=self._wait, args=(seconds,), daemon=False)
                timer.start()
                self._timer, self._timer_seconds = timer, seconds
            return not exiting.is_set()
        return False

    def _wait(self, seconds: float) -> None:
        """Python waits for this thread before it exits, so the flush itself runs in a daemon."""
        if threading.main_thread().is_alive():
            threading.main_thread().join(seconds)
        else:  # Other threads may work on for long, or this one may be all that holds up the exit.
            time.sleep(min(seconds, RETRY_SECONDS))
        with self.merging:
            if self._timer is not threading.current_thread():
                return  # A shorter timer has taken over.
        sender = threading.Thread(target=self._flush_on_time, args=(seconds,), daemon=True)
        with suppress(RuntimeError):
            sender.start()
            sender.join(0.5)  # For PyMongo to start its own threads, which it cannot do at exit.

    def _flush_on_time(self, seconds: float) -> None:
        timer = self._timer
        self._flush_and_log()
        with self.merging:
            if self._timer is timer:
                self._timer, self._timer_seconds = None, math.inf
        if self.outbox.queues:
            self.retry_soon()
        elif self.size:
            self._flush_within(seconds)

    def _flush_and_log(self, patience: float | None = None) -> None:
        try:
            self.raise_if_kept(self.flush(patience))
        except FlushError as error:
            log.warning("%s", error)


def _is_among(ref: DocumentRef, others: list[DocumentRef]) -> bool:
    """Whether one of `others` is that document or a row of it. Each may name it by another key."""
    owners = [
        o.collections.document(o.owner_id).filter if o.is_dependent else o.filter for o in others
    ]
    if ref.filter in owners or any(ref.identity == other.identity for other in others):
        return True
    return detached(lambda: ref.find({"_id": 1}, {"$or": owners})) is not None
