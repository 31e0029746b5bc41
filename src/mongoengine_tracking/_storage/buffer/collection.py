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
from ..gateway import detached
from ..refs import DocumentRef, Row
from ..write import Write
from .delivery import Block, BufferedWrite
from .outbox import Outbox, log

# The most slots that wait for one collection. A long aggregate key counts as several.
CAPACITY = 20_000
RETRY_SECONDS = 1.0
# An update spells out a path for each field of each slot. This keeps it far below 16 MB.
_LONGEST_PATHS = 100_000

# Set once the last flush has begun. Any later write is sent at once.
exiting = threading.Event()


class CollectionBuffer:
    """New writes merge in `_open`. A flush moves them to the outbox, and sends that."""

    def __init__(self, name: str, on_first_write: Callable[[], None] = lambda: None) -> None:
        self.name = name
        self._on_first_write = on_first_write
        self.reset()

    def reset(self) -> None:
        """Start empty, as a forked child does."""
        self.outbox = Outbox()
        self._open: dict[Hashable, BufferedWrite] = {}
        self._closed: deque[BufferedWrite] = deque()  # On their way from there to the outbox.
        self._added = 0
        # No thread waits for `_merging` while it holds `_sending`, so a signal handler that
        # flushes in the middle of a write cannot deadlock. Only the latter is held during I/O.
        self._merging = threading.RLock()
        self._sending = threading.RLock()
        self._outages: tuple[int, Exception | None] = 0, None
        self._timer: threading.Thread | None = None
        self._timer_seconds = math.inf

    @property
    def size(self) -> int:
        return self._added - self.outbox.gone

    @property
    def is_full(self) -> bool:
        return self.size >= CAPACITY

    def unsent(self) -> list[BufferedWrite]:
        return [*self.outbox, *self._closed.copy(), *list(self._open.values())]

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
        with self._merging:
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

    def flush(self, patience: float | None = None) -> list[BufferedWrite]:
        """Try to send everything, and return the writes that were dropped with an error.

        An outage raises `FlushError`. `patience` limits each wait for the server, in seconds.
        """
        failed: set[Write] = set()
        try:
            ended = self._send(patience, failed)  # During an outage, open writes go on merging.
            with self._merging:
                # So does the next write of a document whose last one keeps failing.
                for identity in [key for key in self._open if key not in self.outbox.queues]:
                    self._closed.append(self._open.pop(identity))
            ended += self._send(patience, failed)
        finally:
            if self.outbox.queues and threading.main_thread().is_alive() and not exiting.is_set():
                self._flush_within(RETRY_SECONDS)
        return [write for write in ended if write.error]

    def flush_before(self, ref: DocumentRef | None) -> None:
        """Flush ahead of a command. A write that stays holds up only those about its document."""
        if not self.size:
            return
        try:
            self.flush()
            for write in self.outbox if ref else ():
                ids = write.ref.owner_id, ref and ref.owner_id
                if write.error and (None in ids or ids[0] == ids[1]):
                    raise self.kept(write.error)
        except FlushError as error:
            raise FlushError(
                f"This call did nothing, as it must follow a flush. {error}"
            ) from error

    def kept(self, cause: object) -> FlushError:
        error = FlushError(
            f"Could not send the writes buffered for {self.name}. They are kept and will be "
            f"sent again, so do not repeat them. The cause: {cause}"
        )
        error.__cause__ = cause if isinstance(cause, Exception) else None
        return error

    def _open_write(self, ref: DocumentRef) -> BufferedWrite:
        self._on_first_write()
        return self._open.setdefault(ref.identity, BufferedWrite(ref))

    def _grow(self, write: BufferedWrite, fmt: TrackerFormat, new: int) -> None:
        write.size += new
        self._added += new
        slots = sum(len(tally.amounts) for tally in write.tallies.values())
        if slots * (len(fmt.main_path) + 20) > _LONGEST_PATHS:
            self._closed.append(self._open.pop(write.ref.identity))

    def _take_turn(self, patience: float | None) -> bool:
        """Wait for another thread's flush, for as long as it gets answers."""
        progress = None
        while progress != (progress := self.outbox.batches_sent):
            if self._sending.acquire(timeout=-1 if patience is None else patience):
                return True
        return False

    def _send(self, patience: float | None, failed: set[Write]) -> list[BufferedWrite]:
        outages = self._outages[0]
        if not self._take_turn(patience):
            raise self.kept("another flush is still waiting for the server")
        try:
            while self._closed:
                self.outbox.put(self._closed.popleft())
            if self._outages[0] != outages:  # Those who waited for that attempt share its failure.
                raise self.kept(self._outages[1])
            return detached(lambda: list(self.outbox.send(patience, failed)))
        except PyMongoError as error:
            self._outages = outages + 1, error
            raise self.kept(error) from error
        finally:
            self._sending.release()

    def _make_room(self) -> None:
        try:
            self.flush()
            cause = next((write.error for write in self.outbox), None)
        except FlushError as error:
            cause = error.__cause__ or error  # type: ignore[assignment]
        if cause and self.is_full:
            raise FlushError(
                f"This write was not counted: the buffer for {self.name} is full, at {CAPACITY:,} "
                f"amounts, and cannot be sent. Earlier ones are kept. The cause: {cause}"
            ) from cause

    def _flush_within(self, seconds: float) -> None:
        """See that a flush begins within some seconds, or when the main thread ends."""
        if not exiting.is_set():
            with suppress(RuntimeError), self._merging:  # Raised if it is too late for a thread.
                if seconds < self._timer_seconds:
                    timer = threading.Thread(target=self._wait, args=(seconds,), daemon=False)
                    timer.start()
                    self._timer, self._timer_seconds = timer, seconds
                return
        self._flush_and_log(patience=RETRY_SECONDS)

    def _wait(self, seconds: float) -> None:
        """Python waits for this thread before it exits, so the flush itself runs in a daemon."""
        if threading.main_thread().is_alive():
            threading.main_thread().join(seconds)
        else:  # Other threads may work on for long, or this one may be all that holds up the exit.
            time.sleep(min(seconds, RETRY_SECONDS))
        with self._merging:
            if self._timer is not threading.current_thread():
                return  # A shorter timer has taken over.
        sender = threading.Thread(target=self._flush_on_time, args=(seconds,), daemon=True)
        with suppress(RuntimeError):
            sender.start()
            sender.join(0.5)  # For PyMongo to start its own threads, which it cannot do at exit.

    def _flush_on_time(self, seconds: float) -> None:
        timer = self._timer
        self._flush_and_log()
        with self._merging:
            if self._timer is timer:
                self._timer, self._timer_seconds = None, math.inf
        if self.outbox.queues:
            seconds = min(seconds, RETRY_SECONDS)
        if self.size and (threading.main_thread().is_alive() or not self.outbox.queues):
            self._flush_within(seconds)

    def _flush_and_log(self, patience: float | None = None) -> None:
        try:
            self.flush(patience)
            for write in self.outbox:
                raise self.kept(write.error)
        except FlushError as error:
            log.warning("%s", error)
