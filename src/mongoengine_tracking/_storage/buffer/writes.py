"""What waits in the buffer: a document's merged write, and the blocks that contributed to it."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from typing import Literal

from ..._results.timeline import Amount
from ..._time.zones import UTC
from ...errors import TrackingError
from ..encoding.format import TrackerFormat
from ..server.refs import DocumentRef, RowKey
from ..writing.write import Accumulated, Write, WritePart, WritingLayout

# These two are plain tuples because every buffered call builds them, and a NamedTuple is slower.
# Unpack them by the names that are given here.

# (storage, fmt, start, amount, keys): what one call such as `inc()` adds. `storage` and `fmt` are
# the tracker's, `start` is the start of the slot, and `keys` are the call's aggregate keys.
BufferedCall = tuple[WritingLayout, TrackerFormat, int, Amount, Sequence[RowKey]]
# (path, key, start): the place in a write at which amounts are added up. `path` is the tracker's
# `main_path`, `key` is an aggregate key or `None` for the total, and `start` is the slot's start.
SlotKey = tuple[str, RowKey | None, int]

# A write is "waiting" until it ends in one of three ways:
#   "stored"   The server has applied the write.
#   "refused"  A final error shows that the write was not applied. A part of it may be tried again.
#   "dropped"  The write is given up, as when its document is gone or its outcome cannot be told.
Status = Literal["waiting", "stored", "refused", "dropped"]

# A sum for a long aggregate key uses one more unit of capacity per this many characters.
_KEY_CHARACTERS_PER_SUM = 256
# An update spells out a path for each field of each slot. A write closes when its paths reach this
# size, which keeps its update far below MongoDB's limit of 16 MB.
_MAX_PATH_BYTES = 100_000
_EXTRA_BYTES_PER_PATH = 20  # What a slot adds to its tracker's path, roughly.


class Block:
    """One `with buffered():` statement, or one call of a function that `@buffered()` decorates.

    A task that was created inside a block may outlive the block, and is then outside any block.
    """

    __slots__ = ("collection_ids", "has_ended", "pid", "refused")

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.has_ended = False
        # The identities of the collections that the block wrote to, and so has to flush.
        self.collection_ids: set[Hashable] = set()
        # The block's writes that were dropped with an error, whichever thread flushed them.
        self.refused: dict[BufferedWrite, Exception] = {}

    def is_open(self) -> bool:
        """Return whether writes may still join this block.

        A forked child is outside its parent's blocks, because it may never reach their ends.
        """
        return not self.has_ended and self.pid == os.getpid()


class BufferedWrite:
    """The buffered amounts for one document, of any of its trackers.

    A write is first open, and accepts amounts. A flush closes it, stamps it, and sends it until
    its `status` shows that it has ended. It then leaves the outbox.
    """

    def __init__(self, ref: DocumentRef) -> None:
        self.ref = ref
        self.pid = os.getpid()

        # Merging changes these fields, while the write is open.
        self.is_open = True
        self.sums: dict[SlotKey, Accumulated] = {}
        self.trackers: dict[str, tuple[WritingLayout, TrackerFormat]] = {}  # By `main_path`.
        # (block, path, key) for each block that must be told if that path and key are refused.
        self.blocks: set[tuple[Block, str, RowKey | None]] = set()
        self.size = 0  # How much of the buffer's capacity the write uses: about one for each sum.
        self.path_bytes = 0  # An estimate of the length of all the field paths in its update.

        # Sending changes these fields, after the write is closed.
        self.writer = ""  # The writer's name and the sequence number are the write's stamp.
        self.sequence = 0  # This is 0 until the write is stamped, just before it is first sent.
        self.attempts = 0
        self.status: Status = "waiting"
        self.error: Exception | None = None  # Why the last attempt failed.
        self.owner_id: object = None  # The stored document's `_id`, which its side documents need.
        # The writes that try this write's trackers again after a refusal. This is `None` while
        # the write is in the outbox, and a list, usually empty, once the write has left.
        self.retries: list[BufferedWrite] | None = None
        self._plan: Write | None = None

    @classmethod
    def from_plan(cls, plan: Write) -> BufferedWrite:
        """Return a closed write that sends `plan`."""
        write = cls(plan.ref)
        write.is_open = False
        write._plan = plan
        for part in plan.parts:
            write.trackers[part.fmt.main_path] = part.storage, part.fmt
            write.size += len(part.amounts)
        return write

    def add(self, call: BufferedCall, block: Block | None) -> int:
        """Add one call's amount to the total and to its keys. Return how much `size` has grown."""
        storage, fmt, start, amount, keys = call
        path = fmt.main_path
        # Every sum is worked out first, because `accumulate` may refuse the amount.
        new_sums = {}
        growth = 0
        for key in (None, *keys):  # `None` stands for the total.
            slot_key = path, key, start
            so_far = self.sums.get(slot_key)
            new_sums[slot_key] = storage.accumulate(so_far, amount)
            if block is not None:
                self.blocks.add((block, path, key))
            if so_far is not None:
                continue
            if key is None:
                growth += 1
                self.path_bytes += len(path) + _EXTRA_BYTES_PER_PATH
            else:
                growth += 1 + sum(map(len, key)) // _KEY_CHARACTERS_PER_SUM

        self.trackers[path] = storage, fmt
        self.size += growth
        self.sums |= new_sums
        self.is_open = self.path_bytes <= _MAX_PATH_BYTES
        return growth

    @property
    def plan(self) -> Write:
        """The sums as a `Write`, which builds the update. A closed write works this out once."""
        if self._plan is not None:
            return self._plan
        was_closed = not self.is_open  # Read first, as the write may grow and close meanwhile.
        parts: dict[tuple[str, RowKey | None], WritePart] = {}
        for (path, key, start), accumulated in self.sums.copy().items():
            storage, fmt = self.trackers[path]
            if (path, key) not in parts:
                parts[path, key] = WritePart(storage, fmt, key, {})
            parts[path, key].amounts[start] = storage.amount_of(accumulated)
        plan = Write(self.ref, list(parts.values()))
        if was_closed:
            self._plan = plan
        return plan

    @property
    def has_ended(self) -> bool:
        return self.status != "waiting"

    def mark_stored(self) -> None:
        self.status, self.error = "stored", None

    def mark_dropped(self, error: Exception | None = None) -> None:
        """Give the write up. Without an `error`, the reason is that its document is gone."""
        self.status, self.error = "dropped", error

    def mark_failed(self, error: Exception) -> None:
        """Record a failed attempt. A `TrackingError` is final, and any other keeps the write."""
        self.error = error
        self.status = "refused" if isinstance(error, TrackingError) else "waiting"

    def was_stored(self, path: str) -> bool | None:
        """Return whether the amounts of the tracker at `path` were stored.

        The result is `False` if the amounts were dropped, and `None` while they still wait.
        """
        if self.status == "stored":
            return True
        if self.retries is None:
            # A forked child treats the amounts as stored, because its parent will store them.
            return None if self.pid == os.getpid() else True
        for retry in self.retries:
            if path in retry.trackers:
                return retry.was_stored(path)
        return False

    def has_amounts_from(self, block: Block) -> bool:
        return any(contributor is block for contributor, _path, _key in self.blocks.copy())

    def describe(self) -> str:
        """Describe the amounts for the log, so that a person can put back what is lost."""
        descriptions = []
        for part in self.plan.parts:
            if part.key is not None and not self.ref.is_side_document:
                continue  # The owner's total already includes the amounts under its keys.
            for start, amount in part.amounts.items():
                moment = UTC.moment(start)
                descriptions.append(f"{part.fmt.path} {amount!r:.200} at {moment:%Y-%m-%d %H:%MZ}")
        return ", ".join(descriptions)
