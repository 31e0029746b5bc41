"""The buffered writes of one collection: merging them, and sending them in order."""

import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Hashable, Sequence

from pymongo.errors import (
    AutoReconnect,
    InvalidOperation,
    PyMongoError,
    ServerSelectionTimeoutError,
)

from .._results.timeline import Amount
from ..errors import FlushError, TrackingError
from .delivery import Batch, Outcome, Tally, Write, deliver
from .layout import Layout
from .targets import Row, Target
from .upkeep import keep_up

# The most amounts that wait for one collection. A long aggregate key counts as several.
CAPACITY = 20_000
RETRY_SECONDS = 1.0

_log = logging.getLogger("mongoengine_tracking")


class Lane:
    """New writes merge in `_open`; a flush seals them as a batch behind any that has failed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.size = 0
        self._open: dict[Hashable, Write] = {}
        self._open_size = 0
        self._sealed: deque[Batch] = deque()
        self._merging = threading.RLock()  # Never held across a command.
        self._sending = threading.RLock()

        self._id = secrets.token_hex(6)
        self._writers: dict[Hashable, str] = {}
        self._sequence = 0

        self._timer: threading.Thread | None = None
        self.timer_seconds = math.inf

    def add(
        self, target: Target, layout: Layout, start: int, amount: Amount, rows: Sequence[Row]
    ) -> None:
        if self.size >= CAPACITY:
            self._make_room()
        with self._merging:
            write = self._open.get(target.identity) or self._open_write(target)
            try:
                write.tallies[layout.path].amounts[start] += amount
            except KeyError:
                self._open_slot(write.tallies, layout, start, amount, 1)
            for row in rows:
                tallies = write.rows.setdefault(row, {})
                try:
                    tallies[layout.path].amounts[start] += amount
                except KeyError:
                    self._open_slot(tallies, layout, start, amount, 1 + len(row[1]) // 256)

    def flush(self) -> list[TrackingError]:
        """Send everything. Return the server's refusals, which are logged and dropped."""
        outcomes: list[Outcome] = []
        try:
            with self._sending:
                self._drain(outcomes)
                with self._merging:
                    writes, self._open, self._open_size = list(self._open.values()), {}, 0
                    self._sealed += self._seal(writes)
                self._drain(outcomes)
        except (PyMongoError, TrackingError) as error:
            if threading.main_thread().is_alive():
                self.flush_within(RETRY_SECONDS)
            raise FlushError(
                f"Could not send the writes buffered for {self.name}. They are kept and will be "
                f"sent again, so do not repeat them. The cause: {error}"
            ) from error
        _keep_up([write for outcome in outcomes for write in outcome.stored])
        return [error for outcome in outcomes for _, error in outcome.refused]

    def flush_within(self, seconds: float) -> None:
        """See that a flush begins within some seconds, or when the main thread ends."""
        if not threading.main_thread().is_alive():  # Too late for a new thread.
            self._flush_and_log()
            return
        with self._merging:
            if seconds < self.timer_seconds:
                # Not a daemon: Python waits for it even in a `multiprocessing` child, where
                # `atexit` does not run.
                timer = threading.Thread(
                    target=self._run_timer, args=(seconds,), name="tracking-flush", daemon=False
                )
                timer.start()
                self._timer, self.timer_seconds = timer, seconds

    def _run_timer(self, seconds: float) -> None:
        threading.main_thread().join(seconds)
        with self._merging:
            if self._timer is not threading.current_thread():
                return  # A shorter timer has taken over.
        try:
            sent = self._flush_and_log()
        finally:
            with self._merging:
                if self._timer is threading.current_thread():
                    self._timer, self.timer_seconds = None, math.inf
        if self.size and (sent or threading.main_thread().is_alive()):
            self.flush_within(seconds)

    def _flush_and_log(self) -> bool:
        try:
            self.flush()
        except FlushError as error:
            _log.warning("%s", error)
            return False
        return True

    def _make_room(self) -> None:
        try:
            self.flush()
        except FlushError as error:
            raise FlushError(
                f"This write was not counted: the buffer for {self.name} is full, at {CAPACITY:,} "
                f"amounts, and cannot be sent. Earlier ones are kept. The cause: {error.__cause__}"
            ) from error

    def _open_write(self, target: Target) -> Write:
        # Targets of different shapes can be one document, so each shape stamps under its own name.
        writer = self._writers.setdefault(target.shape, f"w{self._id}{len(self._writers)}")
        write = self._open[target.identity] = Write(target, writer)
        return write

    def _open_slot(
        self, tallies: dict[str, Tally], layout: Layout, start: int, amount: Amount, weight: int
    ) -> None:
        tallies.setdefault(layout.path, Tally(layout, {})).amounts[start] = amount
        self.size += weight
        self._open_size += weight

    def _seal(self, writes: Sequence[Write]) -> list[Batch]:
        by_collection: dict[str, list[Write]] = {}
        for write in writes:
            by_collection.setdefault(write.target.collection.name, []).append(write)
        # Rising whatever the clock does, and near enough to the time to tell a stamp's age.
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        return [Batch(some, self._sequence) for some in by_collection.values()]

    def _drain(self, outcomes: list[Outcome]) -> None:
        while self._sealed:
            batch = self._sealed[0]
            outcome = _deliver_or_drop(batch)
            with self._merging:
                # A signal handler may have flushed this very batch in the meantime.
                if self._sealed and self._sealed[0] is batch:
                    self._sealed += self._seal(outcome.row_writes)
                    self._sealed.popleft()
                if not self._sealed:
                    self.size = self._open_size
            outcomes.append(outcome)
            for write in outcome.deleted:
                _log.warning("Dropped %s: %s was not found.", _show(write), write.target.label)
            for write, error in outcome.refused:
                _log.error("Dropped %s: %s", _show(write), error)


def _deliver_or_drop(batch: Batch) -> Outcome:
    try:
        return deliver(batch)
    except ServerSelectionTimeoutError:
        raise
    except AutoReconnect:  # One broken connection says little about the next.
        return deliver(batch)
    except InvalidOperation as error:
        closed = FlushError(f"The connection was closed: call flush() before disconnect(). {error}")
        return Outcome([], [], [], [(write, closed) for write in batch.writes])


def _keep_up(writes: Sequence[Write]) -> None:
    by_tracker: dict[str, list[tuple[Write, Tally]]] = {}
    for write in writes:
        for path, tally in write.tallies.items():
            if tally.layout.keep_days is not None and write.target.row is None:
                by_tracker.setdefault(path, []).append((write, tally))
    for written in by_tracker.values():
        keep_up(written[0][1].layout, [(write.target, tally.amounts) for write, tally in written])


def _show(write: Write) -> str:
    """Describe a write for the log, so that what is dropped can be put back by hand."""
    return f"the buffered { ({path: tally.amounts for path, tally in write.tallies.items()}) }"
