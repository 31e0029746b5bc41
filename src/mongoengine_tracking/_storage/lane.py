"""The buffered writes of one collection: merging them, and sending them in order."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from pymongo.errors import (
    AutoReconnect,
    InvalidOperation,
    PyMongoError,
    ServerSelectionTimeoutError,
)

from .._results.timeline import Amount
from .._time.zones import UTC
from ..errors import FlushError, TrackingError
from .delivery import Batch, Outcome, Tally, Write, deliver
from .layout import Layout
from .targets import Row, Target
from .upkeep import keep_up

# The most amounts that wait for one collection. A long aggregate key counts as several.
CAPACITY = 20_000
RETRY_SECONDS = 1.0

# Set once the last flush has begun. Any later write is sent at once.
exiting = threading.Event()

_log = logging.getLogger("mongoengine_tracking")


class Lane:
    """New writes merge in `_open`; a flush seals them as a batch behind any that has failed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._open: dict[Hashable, Write] = {}
        self._open_size = 0
        self._sealed: list[Batch] = []
        # No thread waits for `_merging` while it holds `_sending`, so a signal handler that
        # flushes in the middle of a write cannot deadlock.
        self._merging = threading.RLock()
        self._sending = threading.RLock()

        self._id = secrets.token_hex(6)
        self._writers: dict[Hashable, str] = {}
        self._sequence = 0

        self._timer: threading.Thread | None = None
        self.timer_seconds = math.inf

    @property
    def size(self) -> int:
        """How many amounts are waiting."""
        return self._open_size + sum(batch.size for batch in tuple(self._sealed))

    def add(
        self, target: Target, layout: Layout, start: int, amount: Amount, rows: Sequence[Row]
    ) -> None:
        if (self.size if self._sealed else self._open_size) >= CAPACITY:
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
            self._drain(outcomes)
            with self._merging:
                batches = _batches(self._open.values(), self._open_size)
                # No call between these two lines, so Ctrl-C cannot come between them.
                self._sealed += batches
                self._open, self._open_size = {}, 0
            self._drain(outcomes)
        except (PyMongoError, TrackingError) as error:
            if threading.main_thread().is_alive():  # Afterwards, retrying would stop the exit.
                self.flush_within(RETRY_SECONDS)
            raise FlushError(
                f"Could not send the writes buffered for {self.name}. They are kept and will be "
                f"sent again, so do not repeat them. The cause: {error}"
            ) from error
        _keep_up([write for outcome in outcomes for write in outcome.stored])
        return [error for outcome in outcomes for _, error in outcome.refused]

    def flush_within(self, seconds: float) -> None:
        """See that a flush begins within some seconds, or when the main thread ends."""
        if not exiting.is_set():
            with suppress(RuntimeError), self._merging:  # Raised if it is too late for a thread.
                if seconds < self.timer_seconds:
                    # Not a daemon: Python waits for it even in a `multiprocessing` child, where
                    # `atexit` does not run.
                    timer = threading.Thread(target=self._run_timer, args=(seconds,), daemon=False)
                    timer.start()
                    self._timer, self.timer_seconds = timer, seconds
                return
        self._flush_and_log()

    def _run_timer(self, seconds: float) -> None:
        if threading.main_thread().is_alive():
            threading.main_thread().join(seconds)
        else:  # Other threads may work on for long, or this one may be all that holds up the exit.
            time.sleep(min(seconds, RETRY_SECONDS))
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
        self._open_size += weight

    def _drain(self, outcomes: list[Outcome]) -> None:
        with self._sending:
            while self._sealed:
                batch = self._sealed[0]
                if not batch.sequence:
                    # Rising whatever the clock does, and near enough to it to tell a stamp's age.
                    self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
                    batch.sequence = self._sequence
                outcome = _deliver_or_drop(batch)
                rows = _batches(outcome.row_writes, batch.size)
                if self._sealed[:1] == [batch]:  # Unless a signal handler has sent it meanwhile.
                    self._sealed[:1] = rows
                outcomes.append(outcome)
                for write in outcome.deleted:
                    _log.warning("Dropped %s: %s was not found.", _show(write), write.target.label)
                for write, error in outcome.refused:
                    _log.error("Dropped %s: %s", _show(write), error)


def _batches(writes: Iterable[Write], size: int) -> list[Batch]:
    by_collection: dict[str, list[Write]] = {}
    for write in writes:
        by_collection.setdefault(write.target.collection.name, []).append(write)
    return [Batch(some, size) for some in by_collection.values()]


def _deliver_or_drop(batch: Batch) -> Outcome:
    """Deliver a batch, or give it up if no retry could succeed and it would block all others."""
    try:
        return deliver(batch)
    except ServerSelectionTimeoutError:
        raise
    except AutoReconnect:  # One broken connection says little about the next.
        return deliver(batch)
    except InvalidOperation as error:
        reason: TrackingError = FlushError(f"Call flush() before disconnect(). {error}")
    except TrackingError as error:  # The rows' index cannot be built.
        reason = error
    return Outcome([], [], [], [(write, reason) for write in batch.writes])


def _keep_up(writes: Sequence[Write]) -> None:
    by_tracker: dict[Hashable, list[tuple[Write, Tally]]] = {}
    for write in writes:
        for tally in write.tallies.values():
            layout = tally.layout
            if layout.keep_days is not None and write.target.row is None:
                alike = layout.path, layout.gauge, layout.keep_days
                by_tracker.setdefault(alike, []).append((write, tally))
    for written in by_tracker.values():
        keep_up(written[0][1].layout, [(write.target, tally.amounts) for write, tally in written])


def _show(write: Write) -> str:
    """Describe a write for the log, so that what is dropped can be put back by hand."""
    return ", ".join(
        f"{path} {amount} at {UTC.moment(start):%Y-%m-%d %H:%MZ}"
        for path, tally in write.tallies.items()
        for start, amount in tally.amounts.items()
    )
