"""The outbox: the list of a buffer's writes, and the order in which a flush sends them.

A flush takes the same steps as `commit` does for a direct write, but in batches. It updates the
owners, then their side documents, and archives or packs what is due after each batch.
"""

import logging
import secrets
import time
from collections.abc import Hashable, Sequence
from contextlib import nullcontext

import pymongo

from ..server.failures import TooLargeError
from ..server.refs import RowKey
from ..writing.commit import make_room, upkeep
from ..writing.write import Write, WritePart
from .delivery import deliver
from .writes import Block, BufferedWrite

# A batch ends once the size of its writes passes this, which limits how long one command takes.
_MAX_BATCH_SIZE = 5000
# Writes to a side document that wait behind a failing write are joined until they have this size.
_MAX_JOINED_SIZE = 100

log = logging.getLogger("mongoengine_tracking")

# The writes that failed in one flush, with their errors. The flush keeps its own record, because
# another thread's flush may clear a write's `error` at any time.
Failures = dict[BufferedWrite, Exception]


class Outbox:
    """All the writes of one buffer, open or closed, until they end.

    Only one write to each document is stamped at a time. A document stores just the highest
    sequence number of a writer, so a later write that overtook an earlier write would make the
    earlier write look as if it had been applied.
    """

    def __init__(self) -> None:
        self.writes: dict[BufferedWrite, None] = {}  # A set that keeps the order of arrival.
        self.batches_sent = 0
        self._salt = secrets.randbits(60)  # Makes the writer names differ from other processes'.
        self._last_sequence = 0
        # The writes to remove and the writes to add in their place, while `_swap` is under way.
        self._unfinished_swap: tuple[list[BufferedWrite], list[BufferedWrite]] = [], []

    def closed_writes(self) -> list[BufferedWrite]:
        return [write for write in list(self.writes) if not write.is_open]

    def send(self, timeout: float | None, failed: Failures) -> None:
        """Send the closed writes, and the writes that follow from them, until none can be sent.

        Args:
            timeout: The longest that one batch may take, in seconds, or `None` for no limit.
            failed: The writes that have failed in this flush, which are not tried again. Each
                write that fails here is added.

        Raises:
            PyMongoError: The server cannot be reached.
        """
        self._swap(*self._unfinished_swap)
        while batch := self._next_batch(failed):
            with nullcontext() if timeout is None else pymongo.timeout(timeout):
                deliver(batch)
            self.batches_sent += 1
            for write in batch:
                if write.has_ended:
                    self._remove(write)
                if write.error and not write.retries:
                    failed[write] = write.error
            upkeep([write.plan for write in batch if write.status == "stored"])
        if failed:
            self._join_waiting_writes()

    def _next_batch(self, failed: Failures) -> list[BufferedWrite]:
        """Choose and stamp writes that can share one command, with at most one for a document."""
        # A document's next write is its stamped write if it has one, and otherwise its oldest.
        next_writes: dict[Hashable, BufferedWrite] = {}
        for write in self.closed_writes():
            if write.sequence or write.ref.identity not in next_writes:
                next_writes[write.ref.identity] = write

        batch: list[BufferedWrite] = []
        batch_size = 0
        for write in next_writes.values():
            if write in failed or (batch and write.ref.shape != batch[0].ref.shape):
                continue
            if not write.sequence:
                self._stamp(write)
            batch.append(write)
            batch_size += write.size
            if batch_size > _MAX_BATCH_SIZE:
                break
        return batch

    def _stamp(self, write: BufferedWrite) -> None:
        """Give a write its writer's name and its sequence number."""
        if not write.size:  # The call that made the write failed, or was interrupted.
            write.mark_dropped()
        # Two refs may find the same document, and their writes are not ordered. So each ref has a
        # writer's name of its own.
        write.writer = f"w{hash((self._salt, write.ref.identity)) % 2**56:x}"
        # The number rises even if the clock goes back. It stays close to the time in microseconds,
        # so that pruning can tell the age of a stamp.
        self._last_sequence = max(self._last_sequence + 1, time.time_ns() // 1000)
        write.sequence = self._last_sequence  # This comes last, as it marks the write as stamped.

    def _remove(self, write: BufferedWrite) -> None:
        """Remove a write that has ended, and add the writes that follow from it.

        A stored write is followed by the writes to its side documents. A refused write is
        followed by retries of the parts that may still succeed.
        """
        side_writes, retries = [], []
        if write.status == "stored":
            side_writes = _follow_up_writes(write.plan.side_writes(write.owner_id), write)
        elif write.status == "refused":
            retries = _follow_up_writes(_plans_to_retry(write), write)
        if write.status != "stored" and not retries and write.size:
            _report_dropped(write)
        write.retries = retries
        self._swap([write], side_writes + retries)

    def _swap(self, old_writes: list[BufferedWrite], new_writes: list[BufferedWrite]) -> None:
        """Put new writes in the place of old writes.

        A flush may be interrupted at any point, as by Ctrl+C. Half of a swap would lose amounts or
        send them twice, so the swap is noted first, and the next flush finishes it.
        """
        self._unfinished_swap = old_writes, new_writes
        self.writes.update(dict.fromkeys(new_writes))
        for write in old_writes:
            self.writes.pop(write, None)
        self._unfinished_swap = [], []

    def _join_waiting_writes(self) -> None:
        """Join the unstamped writes to each side document.

        Each flush of an owner adds a small write to its row. If the row fails in every flush,
        those writes would otherwise fill the buffer.
        """
        latest_writes: dict[Hashable, BufferedWrite] = {}
        for write in self.closed_writes():
            if write.sequence or not write.ref.is_side_document:
                continue
            earlier = latest_writes.get(write.ref.identity)
            latest_writes[write.ref.identity] = write
            if earlier is None or earlier.size >= _MAX_JOINED_SIZE:
                continue
            joined = _join(earlier, write)
            self._swap([earlier, write], [joined])
            latest_writes[write.ref.identity] = joined


def _follow_up_writes(plans: Sequence[Write], origin: BufferedWrite) -> list[BufferedWrite]:
    """Return a closed write for each plan, where each plan has some of the amounts of `origin`.

    Each new write inherits the blocks that wrote to its trackers and keys, so that a refusal is
    raised only in the blocks that it concerns.
    """
    blocks: dict[tuple[str, RowKey | None], list[Block]] = {}
    for block, path, key in origin.blocks:
        blocks.setdefault((path, key), []).append(block)
    writes = [BufferedWrite.from_plan(plan) for plan in plans]
    for write in writes:
        for part in write.plan.parts:
            path, key = part.fmt.main_path, part.key
            for block in blocks.get((path, key), ()):
                write.blocks.add((block, path, key))
    return writes


def _join(earlier: BufferedWrite, later: BufferedWrite) -> BufferedWrite:
    """Return a new write with the amounts of two writes to one side document."""
    parts: dict[str, WritePart] = {}  # A side document has one key, so each tracker has one part.
    for part in earlier.plan.parts + later.plan.parts:
        empty_part = WritePart(part.storage, part.fmt, part.key, {})
        amounts = parts.setdefault(part.fmt.main_path, empty_part).amounts
        for start, amount in part.amounts.items():
            amounts[start] = amounts[start] + amount if start in amounts else amount
    joined = BufferedWrite.from_plan(Write(earlier.ref, list(parts.values())))
    joined.blocks = earlier.blocks | later.blocks
    return joined


def _plans_to_retry(write: BufferedWrite) -> list[Write]:
    """Return the plans that may succeed after the server has refused a write.

    If the document was too large and archiving makes room, that is the same plan again. Otherwise
    one tracker may be the cause, so each tracker gets a plan of its own. If such a plan is refused
    too, only that tracker's amounts are dropped.
    """
    plan = write.plan
    if isinstance(write.error, TooLargeError) and make_room(plan):
        return [plan]
    parts_by_tracker: dict[str, list[WritePart]] = {}
    for part in plan.parts:
        parts_by_tracker.setdefault(part.fmt.main_path, []).append(part)
    if len(parts_by_tracker) == 1:
        return []
    return [Write(plan.ref, parts) for parts in parts_by_tracker.values()]


def _report_dropped(write: BufferedWrite) -> None:
    """Log a dropped write's amounts and, if an error is the cause, tell the write's blocks."""
    if write.error is None:
        log.warning("Dropped %s: %s was not found.", write.describe(), write.ref.label)
        return
    log.error("Dropped %s: %s", write.describe(), write.error)
    for block, _path, _key in write.blocks:
        block.refused[write] = write.error
