"""Writes that no longer merge, and their sending: in order for each document, and in batches."""

import logging
import secrets
import time
from collections.abc import Hashable, Iterator
from contextlib import nullcontext

import pymongo
from pymongo.errors import AutoReconnect, ConnectionFailure, InvalidOperation, PyMongoError

from ..._time.zones import UTC
from ...errors import RefusedError, TrackingError
from ..history.upkeep import archive_if_due
from ..write import Write
from .delivery import BufferedWrite, deliver

# The most slots in one command. It bounds how long a command takes.
_BATCH_SLOTS = 5000

log = logging.getLogger("mongoengine_tracking")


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
        if write.ref.row and len(queue) > 1 and not queue[-1].attempts and queue[-1].size < 100:
            last = queue[-1]  # Or a row that keeps failing would fill the buffer, flush by flush.
            last.blocks |= write.blocks
            new = sum(
                last.add(t.fmt, *s) for t in write.tallies.values() for s in t.amounts.items()
            )
            last.size += new
            self.gone += write.size - new
        else:
            queue.append(write)

    def send(self, patience: float | None, failed: set[Write]) -> Iterator[BufferedWrite]:
        """Try each write that is not in `failed`, and yield those that end. An outage raises."""
        while batch := self._next_batch(failed):
            try:
                with nullcontext() if patience is None else pymongo.timeout(patience):
                    _deliver_or_blame(batch)
                self.batches_sent += 1
            finally:
                ended = [write for write in batch if write.ended and self._remove(write)]
            failed.update(write for write in batch if not write.ended)
            archive_if_due([write for write in ended if write.stored])
            yield from ended

    def _next_batch(self, failed: set[Write]) -> list[BufferedWrite]:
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
            if (
                slots := slots + sum(len(t.amounts) for t in write.tallies.values())
            ) > _BATCH_SLOTS:
                break
        return batch

    def _remove(self, write: BufferedWrite) -> bool:
        queue = self.queues.get(write.ref.identity, [])
        if write not in queue:  # A signal handler has flushed meanwhile.
            return False
        queue.remove(write)
        if not queue:
            del self.queues[write.ref.identity]
        self.gone += write.size
        if write.stored:
            for row in write.dependents(write.owner_id):
                row.size = sum(len(tally.amounts) for tally in row.tallies.values())
                self.gone -= row.size
                self.put(row)
        elif write.error is None:
            log.warning("Dropped %s: %s was not found.", describe(write), write.ref.label)
        else:
            log.error("Dropped %s: %s", describe(write), write.error)
            for block in write.blocks:
                block.refused.append(write)
        return True


def _deliver_or_blame(batch: list[BufferedWrite], retry: bool = True) -> None:
    """Deliver a batch. Raise only if the server is away, so that no write holds up another."""
    try:
        deliver(batch)
        return
    except InvalidOperation as error:
        cause: Exception = RefusedError(f"Call flush() before disconnect(). {error}")
    except PyMongoError as error:
        if isinstance(error, AutoReconnect) and not error.timeout and retry:
            # One broken connection says little about the next.
            _deliver_or_blame([write for write in batch if not write.ended], retry=False)
            return
        if isinstance(error, ConnectionFailure) or error.timeout:
            raise
        cause = error
    except TrackingError as error:  # An index that some of them need cannot be had.
        cause = error
    except Exception as error:
        cause = RefusedError(f"{batch[0].ref.label} cannot be sent: {error!r}")
    left = [write for write in batch if not write.ended]
    if len(left) > 1 and isinstance(cause, TrackingError):
        _deliver_or_blame(left[::2])
        _deliver_or_blame(left[1::2])
    else:
        for write in left:
            write.fail(cause)


def describe(write: Write) -> str:
    """Describe a write for the log, so that what is lost can be put back by hand."""
    return ", ".join(
        f"{fmt.path} {amount!r:.200} at {UTC.moment(start):%Y-%m-%d %H:%MZ}"
        for fmt, amounts in write.tallies.values()
        for start, amount in amounts.items()
    )
