"""Writes that no longer merge, and their sending: in order for each document, and in batches."""

import logging
import secrets
import time
from collections.abc import Hashable, Iterator
from contextlib import nullcontext

import pymongo
from bson.errors import BSONError
from pymongo.errors import (
    AutoReconnect,
    ConnectionFailure,
    InvalidOperation,
    OperationFailure,
    PyMongoError,
)

from ..._time.zones import UTC
from ...errors import RefusedError
from ..failures import explained
from ..history.upkeep import archive_if_due
from ..sketches.compacting import compact_if_due
from ..write import Write
from .delivery import BufferedWrite, deliver

# The most slots in one command. It bounds how long a command takes.
_BATCH_SLOTS = 5000

log = logging.getLogger("mongoengine_tracking")

# What one flush met. A write's own `error` may be cleared meanwhile, by the next flush.
Failures = dict[BufferedWrite, Exception]


class Outbox:
    """Only the first write to each document is under way, since its stamp covers earlier ones."""

    def __init__(self) -> None:
        self.queues: dict[Hashable, list[BufferedWrite]] = {}
        self.gone = 0  # The slots that have left the buffer, for good or by merging.
        self.batches_sent = 0
        self._salt = secrets.randbits(60)
        self._sequence = 0

    def __iter__(self) -> Iterator[BufferedWrite]:
        return (write for queue in list(self.queues.values()) for write in queue)

    def put(self, write: BufferedWrite) -> None:
        queue = self.queues.setdefault(write.ref.identity, [])
        if (
            write.ref.is_dependent
            and len(queue) > 1
            and not queue[-1].attempts
            and queue[-1].size < 100
        ):
            last = queue[-1]  # Or a row that keeps failing would fill the buffer, flush by flush.
            last.blocks |= write.blocks
            new = sum(
                last.add(t.fmt, *s) for t in write.tallies.values() for s in t.amounts.items()
            )
            last.size += new
            self.gone += write.size - new
        else:
            queue.append(write)

    def send(self, patience: float | None, failed: Failures) -> None:
        """Try each write that is not in `failed`, and add those that fail. An outage raises."""
        while batch := self._next_batch(failed):
            try:
                with nullcontext() if patience is None else pymongo.timeout(patience):
                    _deliver_or_blame(batch)
                self.batches_sent += 1
            finally:
                ended = [write for write in batch if write.ended and self._remove(write)]
            failed.update((write, write.error) for write in batch if write.error)
            archive_if_due(stored := [write for write in ended if write.stored])
            compact_if_due(stored)

    def _next_batch(self, failed: Failures) -> list[BufferedWrite]:
        batch: list[BufferedWrite] = []
        slots = 0
        for write, *_ in list(self.queues.values()):
            if write in failed or (batch and write.ref.shape != batch[0].ref.shape):
                continue
            if not write.sequence:
                # Rising whatever the clock does, and near enough to it to tell a stamp's age.
                self._sequence = write.sequence = max(self._sequence + 1, time.time_ns() // 1000)
                # Two refs can be one document, so each stamps under a name of its own.
                write.stamp = f"w{hash((self._salt, write.ref.identity)) % 2**56:x}"
            batch.append(write)
            slots += write.slots
            if slots > _BATCH_SLOTS:
                break
        return batch

    def _remove(self, write: BufferedWrite) -> bool:
        """The write leaves last, so that neither Ctrl-C nor another thread finds this half done."""
        queue = self.queues.get(write.ref.identity, [])
        if write not in queue:  # A signal handler has flushed meanwhile.
            return False
        if write.stored:
            for key, row in write.dependents(write.owner_id).items():
                row.size = row.slots
                self.gone -= row.size
                self.put(write.rows.pop(key))
        elif write.error is None:
            log.warning("Dropped %s: %s was not found.", describe(write), write.ref.label)
        else:
            log.error("Dropped %s: %s", describe(write), write.error)
            for block in write.blocks:
                block.refused.append(write)
        if len(queue) > 1:
            queue.remove(write)
        else:
            del self.queues[write.ref.identity]
        self.gone += write.size
        return True


def _deliver_or_blame(batch: list[BufferedWrite], retry: bool = True) -> None:
    """Deliver a batch. Raise only if the server is away, so that no write holds up another."""
    if not (batch := [write for write in batch if not write.ended]):
        return
    try:
        deliver(batch)
    except Exception as error:
        if isinstance(error, AutoReconnect) and not error.timeout and retry:
            _deliver_or_blame(batch, retry=False)  # One broken connection says little of the next.
        elif isinstance(error, ConnectionFailure) or (
            isinstance(error, PyMongoError) and error.timeout
        ):
            raise
        elif isinstance(cause := _cause(batch[0].ref.label, error), PyMongoError) or not batch[1:]:
            for write in batch:
                if not write.ended:
                    write.fail(cause)
        else:  # Any one of them may be the cause.
            _deliver_or_blame(batch[::2])
            _deliver_or_blame(batch[1::2])


def _cause(label: str, error: Exception) -> Exception:
    """Return one of our errors, which drops a write, only for what is known to be final."""
    if isinstance(error, OperationFailure):
        return explained(label, error)
    if isinstance(error, InvalidOperation):
        return RefusedError(f"Call flush() before disconnect(). {error}")
    if isinstance(error, BSONError | OverflowError | UnicodeError):
        return RefusedError(f"The write to {label} cannot be encoded: {error!r}")
    return error


def describe(write: Write) -> str:
    """Describe a write for the log, so that what is lost can be put back by hand."""
    return ", ".join(
        f"{fmt.path} {amount!r:.200} at {UTC.moment(start):%Y-%m-%d %H:%MZ}"
        for fmt, amounts in write.tallies.values()
        for start, amount in amounts.items()
    )
