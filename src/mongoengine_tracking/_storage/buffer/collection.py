"""The buffered writes of one collection: merging them, and deciding when they are sent."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from os import getpid

from pymongo.errors import PyMongoError

from ..._results.timeline import Amount
from ...errors import FlushError
from ..collections import ModelCollections
from ..gateway import Gateway, Target
from ..refs import DocumentRef, document_ref
from ..sessions import detached, in_transaction
from ..write import Amounts, WriteStorage
from .outbox import Failures, Outbox, log
from .writes import Addition, Block, BufferedWrite, Cell

# The most slots that wait for one collection. A long aggregate key counts as several.
CAPACITY = 20_000
RETRY_SECONDS = 1.0
# How long to wait for the server where a longer wait would do harm.
SHORT_TIMEOUT = 1.0
# An update spells out a path for each field of each slot. This keeps it far below 16 MB.
_LONGEST_PATHS = 100_000

# Set once the last flush has begun. Any later write is sent at once.
exiting = threading.Event()


@dataclass(slots=True)
class Repeat:
    """The buffer's one shortcut, for a store that counts in the same slot as it last did."""

    lock: threading.RLock
    storage: WriteStorage
    write: BufferedWrite
    ref: DocumentRef
    cell: Cell
    block: Block | None
    own: Amounts  # The instance's share of the write. Nothing reads it if there is no cache.
    has_cache: bool

    def add(self, ref: DocumentRef, start: int, amount: Amount, block: Block | None) -> bool:
        """Add an amount that has no keys. Return `False` if it must take the usual route."""
        write, cell, own = self.write, self.cell, self.own
        if ref is not self.ref or start != cell[2] or block is not self.block:
            return False
        if write.pid != getpid() or (block is not None and block.has_ended):
            return False
        with self.lock:
            version = write.version
            total = self.storage.accumulate(write.cells[cell], amount)
            own_sum = own[start] + amount if self.has_cache else 0
            if write.is_open and write.version == version:  # See `CollectionBuffer._merge`.
                write.version += 1
                write.cells[cell] = total
                own[start] = own_sum
                return True
        return False


class CollectionBuffer:
    """One collection's writes in one process. A flush closes the open ones, and sends them."""

    def __init__(self, collections: ModelCollections, on_timer: Callable[[], None]) -> None:
        self.name = collections.documents.collection.full_name
        self.outbox = Outbox()
        self._on_timer = on_timer
        self._client = collections.client
        self._open: dict[Hashable, BufferedWrite] = {}  # An index, which may list closed ones too.
        self._added = 0
        # No thread waits for `merging` while it holds `_sending`, so a signal handler that
        # flushes in the middle of a write cannot deadlock. Only the latter is held during I/O.
        self.merging = threading.RLock()
        self._sending = threading.RLock()
        self._outage: tuple[PyMongoError, float | None] | None = None  # And that try's patience.
        self._outages = 0
        self._timer: threading.Thread | None = None
        self._timer_seconds = math.inf

    @property
    def size(self) -> int:
        return self._added - self.outbox.gone

    @property
    def is_full(self) -> bool:
        return self.size >= CAPACITY

    def unsent(self) -> list[BufferedWrite]:
        return [write for write in list(self.outbox.writes) if write.size]

    def add(
        self,
        ref: DocumentRef,
        addition: Addition,
        block: Block | None,
        seconds: float | None,
        shares: dict[BufferedWrite, Amounts] | None,
    ) -> Repeat | None:
        """Merge an amount in, to be sent when `block` ends or else within `seconds`.

        `shares` is where an instance keeps its own amounts in each write.
        """
        if self._added - self.outbox.gone >= CAPACITY:
            self._make_room()
        if ref.can_create and ref.identity not in self._open:
            _ = ref.on_insert  # So that the writer hears of invalid defaults, and not a flush.
        self._client = ref.collections.client  # The application may have connected anew.
        with self.merging:
            if block is not None:
                block.buffers.add(ref.collections.identity)
            while True:
                write = self._open.get(ref.identity)
                if write is None or not write.is_open:
                    write = BufferedWrite(ref)
                    self.outbox.writes[write] = None
                    self._open[ref.identity] = write
                own = None if shares is None else shares.setdefault(write, {})
                if self._merge(write, addition, block, own):
                    break
        if block is not None:
            seconds = 0 if block.has_ended else None  # Another thread may have just ended it.
        if seconds is not None and seconds < self._timer_seconds:
            self._flush_within(seconds)
        storage, fmt, start, _, keys = addition
        if keys:
            return None
        cell = fmt.main_path, None, start
        return Repeat(self.merging, storage, write, ref, cell, block, own or {}, own is not None)

    def _merge(
        self, write: BufferedWrite, addition: Addition, block: Block | None, own: Amounts | None
    ) -> bool:
        """Add an amount to a write's total, its keys and the instance's share, or to none.

        Python runs a signal handler only at a call or a jump, and in 3.10 any branch that is
        skipped is a jump. So the sums are worked out first. Then a check that no handler has
        changed the write falls straight through to statements with no call and no branch.
        """
        storage, fmt, start, amount, keys = addition
        path, cells, version = fmt.main_path, write.cells, write.version
        sums, blocks, size = {}, set(), 0
        for key in (None, *keys):
            cell = path, key, start
            sums[cell] = storage.accumulate(cells.get(cell), amount)
            if cell not in cells:
                size += 1 if key is None else 1 + (len(key[0]) + len(key[1])) // 256
            if block is not None:
                blocks.add((block, path, key))
        own_sum = {}
        if own is None:
            own = {}
        else:
            own_sum[start] = own[start] + amount if start in own else amount
        path_bytes = 0 if (path, None, start) in cells else len(path) + 20

        if write.is_open and write.version == version:
            write.version += 1
            write.trackers[path] = storage, fmt
            write.blocks |= blocks
            cells |= sums
            own |= own_sum
            write.size += size
            self._added += size
            write.path_bytes += path_bytes
            write.is_open = write.path_bytes <= _LONGEST_PATHS
            return True
        return False

    def flush(self, timeout: float | None = None) -> Failures:
        """Try to send everything, and return the writes that failed: dropped, or else kept.

        An outage raises `FlushError`. `timeout` limits each wait for the server, in seconds.
        """
        failed: Failures = {}
        if not self.outbox.writes:
            return failed
        if timeout is None and in_transaction(self._client):
            timeout = SHORT_TIMEOUT  # A write to a document that it has changed waits for its end.
        try:
            self._send(timeout, failed)  # During an outage, open writes go on merging.
            self._close_open_writes()
            self._send(timeout, failed)
        finally:
            if self.outbox.closed():
                self.retry_soon()
        return failed

    def flush_before(self, gateway: Gateway, ref: Target | None) -> None:
        """Flush ahead of a command. A write that stays holds up only those about its document."""
        try:
            failed = self.flush()
            stuck = [write.ref for write in failed if not write.ended]
            if ref and stuck and _is_among(gateway, ref, stuck):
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
        advice = ""
        if in_transaction(self._client):
            advice = " This transaction may hold their documents: flush() outside it."
        return FlushError(
            f"Could not send the writes buffered for {self.name}. They are kept and will be sent "
            f"again, so do not repeat them.{advice} The cause: {cause}"
        )

    def _close_open_writes(self) -> None:
        """Close all, except the next write of a document whose last one keeps failing."""
        with self.merging:
            failing = {write.ref.identity for write in self.outbox.closed()}
            self._open = {}
            for write in list(self.outbox.writes):
                if write.ref.identity not in failing:
                    write.is_open = False
                elif write.is_open:
                    self._open[write.ref.identity] = write

    def _take_turn(self, timeout: float | None) -> bool:
        """Wait for another thread's flush, for as long as it gets answers."""
        while True:
            sent_before = self.outbox.batches_sent
            if self._sending.acquire(timeout=-1 if timeout is None else timeout):
                return True
            if self.outbox.batches_sent == sent_before:
                return False

    def _send(self, timeout: float | None, failed: Failures) -> None:
        # No local may hold an earlier error: each traceback would keep the last, and its batch.
        earlier = self._outages
        try:
            if not self._take_turn(timeout):
                raise self._kept("another flush is still waiting for the server")
            # Those who waited for an attempt share its failure, unless they would wait longer.
            shared = self._outage if self._outages != earlier else None
            if shared and (shared[1] is None or timeout is not None):
                raise self._kept(shared[0]) from shared[0]
            shared = self._outage = None
            detached(lambda: self.outbox.send(timeout, failed))
        except PyMongoError as error:
            self._outage, self._outages = (error, timeout), self._outages + 1
            raise self._kept(error) from error
        finally:
            # An interrupt can come just before the lock is taken, or just after. `suppress` would
            # be a call, at which another could.
            try:  # noqa: SIM105
                self._sending.release()
            except RuntimeError:
                pass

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
            self._flush_and_log(SHORT_TIMEOUT)

    def _start_timer(self, seconds: float) -> bool:
        """See that a flush begins within some seconds, or when the main thread ends."""
        if _is_uwsgi_master():
            return False
        with suppress(RuntimeError), self.merging:  # Raised if it is too late for a thread.
            if seconds < self._timer_seconds and not exiting.is_set():
                self._on_timer()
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
        if self.outbox.closed():
            self.retry_soon()
        elif self.size:
            self._flush_within(seconds)

    def _flush_and_log(self, timeout: float | None = None) -> None:
        try:
            self.raise_if_kept(self.flush(timeout))
        except FlushError as error:
            log.warning("%s", error)


def _is_uwsgi_master() -> bool:
    """That process runs no thread and no exit hook once it has imported the application."""
    master_pid = getattr(sys.modules.get("uwsgi"), "masterpid", None)
    return master_pid is not None and master_pid() == getpid()


def _is_among(gateway: Gateway, ref: Target, others: list[DocumentRef]) -> bool:
    """Whether one of `others` is that document or a row of it. Each may name it by another key."""
    filters = [other.filter for other in others]
    for other in others:
        if other.is_side_document:
            filters.append(document_ref(other.collections, other.owner_id).filter)
    if ref.filter in filters:
        return True
    return detached(lambda: gateway.find_one(ref, {"_id": 1}, {"$or": filters})) is not None
