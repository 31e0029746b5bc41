"""The writes of one buffer, and their sending: one at a time for each document, in batches.

A flush takes the steps of `commit`: owners, then their side documents, then upkeep. A signal
handler may flush or raise at any call or jump here. So each change to the outbox is worked out
first, and then made by statements that have neither.
"""

import logging
import secrets
import time
from collections.abc import Hashable, Sequence
from contextlib import nullcontext

import pymongo

from ..commit import upkeep
from ..failures import TooLargeError
from ..history.upkeep import make_room
from ..refs import RowKey
from ..write import Write, WritePart
from .delivery import _deliver_or_blame
from .writes import Block, BufferedWrite

# The most slots in one command. It bounds how long a command takes.
_BATCH_SLOTS = 5000
# Side documents' writes that wait behind a failing one are joined up to this size.
_JOINED_SLOTS = 100

log = logging.getLogger("mongoengine_tracking")

# What one flush met. A write's own `error` may be cleared meanwhile, by the next flush.
Failures = dict[BufferedWrite, Exception]


class Outbox:
    """Only one write to each document is under way, since its stamp covers earlier ones."""

    def __init__(self) -> None:
        self.writes: dict[BufferedWrite, None] = {}  # Open ones too, in the order of their arrival.
        self.gone = 0  # The slots that have left the buffer, for good or by being joined.
        self.batches_sent = 0
        self._salt = secrets.randbits(60)
        self._sequence = 0

    def closed(self) -> list[BufferedWrite]:
        return [write for write in list(self.writes) if not write.is_open]

    def send(self, timeout: float | None, failed: Failures) -> None:
        """Try each closed write that is not in `failed`, and add those that fail.

        An outage raises.
        """
        while batch := self._next_batch(failed):
            with nullcontext() if timeout is None else pymongo.timeout(timeout):
                _deliver_or_blame(batch)
            self.batches_sent += 1
            for write in batch:
                if write.ended:
                    self._finish(write)
                if write.error and not write.retries:
                    failed[write] = write.error
            upkeep([write.plan for write in batch if write.stored], is_direct=False)
        if failed:
            self._join_waiting()

    def _next_batch(self, failed: Failures) -> list[BufferedWrite]:
        heads: dict[Hashable, BufferedWrite] = {}
        for write in self.closed():
            if write.sequence or write.ref.identity not in heads:
                heads[write.ref.identity] = write
        batch: list[BufferedWrite] = []
        slots = 0
        for write in heads.values():
            if write in failed or (batch and write.ref.shape != batch[0].ref.shape):
                continue
            if not write.sequence:
                self._stamp(write)
            if write.sequence:
                batch.append(write)
            slots += write.size
            if slots > _BATCH_SLOTS:
                break
        return batch

    def _stamp(self, write: BufferedWrite) -> None:
        # Two refs can be one document, so each stamps under a name of its own.
        stamp = f"w{hash((self._salt, write.ref.identity)) % 2**56:x}"
        while write in self.writes and not write.sequence:
            last = self._sequence
            # Rising whatever the clock does, and near enough to it to tell a stamp's age.
            sequence = max(last + 1, time.time_ns() // 1000)
            if write in self.writes and not write.sequence and self._sequence == last:
                self._sequence = write.sequence = sequence
                write.stamp = stamp
                write.ended = not write.size  # An interrupted call may have left it empty.

    def _finish(self, write: BufferedWrite) -> None:
        """Replace a write that has ended with the writes that follow from it, if there are any."""
        sides, retries = [], []
        if write.stored:
            sides = _with_blocks(write.plan.sides(write.owner_id), write)
        elif write.is_refused:
            retries = _with_blocks(_worth_retrying(write), write)
        if not write.stored and not retries and write.size:
            _report_dropped(write)
        following = dict.fromkeys(sides + retries)
        freed = write.size - sum(each.size for each in following)
        if write in self.writes:
            self.writes |= following
            del self.writes[write]
            self.gone += freed
            write.retries = retries

    def _join_waiting(self) -> None:
        """Keep a row that fails in every flush from filling the buffer with small writes."""
        waiting: dict[Hashable, BufferedWrite] = {}
        for write in self.closed():
            if write.sequence or not write.ref.is_side_document:
                continue
            earlier = waiting.get(write.ref.identity)
            waiting[write.ref.identity] = write
            if earlier is None or earlier.size >= _JOINED_SLOTS:
                continue
            both = _joined(earlier, write)
            writes = self.writes
            if earlier in writes and write in writes and earlier.sequence + write.sequence == 0:
                self.writes[both] = None
                del self.writes[earlier], self.writes[write]
                self.gone += earlier.size + write.size - both.size
                waiting[write.ref.identity] = both


def _with_blocks(plans: Sequence[Write], origin: BufferedWrite) -> list[BufferedWrite]:
    """Return the writes of some plans, each with the blocks that wrote its share of `origin`."""
    blocks: dict[tuple[str, RowKey | None], list[Block]] = {}
    for block, path, key in origin.blocks:
        blocks.setdefault((path, key), []).append(block)
    writes = [BufferedWrite.closed(plan) for plan in plans]
    for write in writes:
        for part in write.plan.parts:
            place = part.fmt.main_path, part.key
            write.blocks.update((block, *place) for block in blocks.get(place, ()))
    return writes


def _joined(one: BufferedWrite, other: BufferedWrite) -> BufferedWrite:
    parts: dict[str, WritePart] = {}  # A side document has one key, so a tracker has one part.
    for part in one.plan.parts + other.plan.parts:
        empty = WritePart(part.storage, part.fmt, part.key, {})
        amounts = parts.setdefault(part.fmt.main_path, empty).amounts
        for start, amount in part.amounts.items():
            amounts[start] = amounts[start] + amount if start in amounts else amount
    both = BufferedWrite.closed(Write(one.ref, list(parts.values())))
    both.blocks = one.blocks | other.blocks
    return both


def _worth_retrying(write: BufferedWrite) -> list[Write]:
    """Return what may succeed after a refusal: the same write with more room, or its halves."""
    plan = write.plan
    if isinstance(write.error, TooLargeError) and make_room(plan):
        return [plan]
    paths = list(dict.fromkeys(part.fmt.main_path for part in plan.parts))
    if len(paths) == 1:
        return []
    halves = set(paths[::2]), set(paths[1::2])  # One tracker may be the cause.
    return [Write(plan.ref, [p for p in plan.parts if p.fmt.main_path in half]) for half in halves]


def _report_dropped(write: BufferedWrite) -> None:
    if write.error is None:
        log.warning("Dropped %s: %s was not found.", write.describe(), write.ref.label)
        return
    log.error("Dropped %s: %s", write.describe(), write.error)
    for block, _, _ in write.blocks:
        block.refused[write] = write.error
