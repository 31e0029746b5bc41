"""A write that waits in the buffer, and the `buffered()` blocks that wait to hear of it."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence

from ..._results.timeline import Amount
from ..._time.zones import UTC
from ...errors import TrackingError
from ..format import TrackerFormat
from ..refs import DocumentRef, RowKey
from ..write import Accumulated, Write, WritePart, WriteStorage

# One call's write: its tracker, the start of its slot, its amount and its aggregate keys.
Addition = tuple[WriteStorage, TrackerFormat, int, Amount, Sequence[RowKey]]
# Where one amount goes: a tracker's path, a key or `None` for the total, and a slot's start.
Cell = tuple[str, RowKey | None, int]


class Block:
    """One `with buffered():`. A task that began in it may outlive it, and then writes directly."""

    __slots__ = ("buffers", "has_ended", "pid", "refused")

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.has_ended = False
        self.buffers: set[Hashable] = set()  # The identities of the collections that it wrote to.
        self.refused: dict[BufferedWrite, Exception] = {}

    def is_open(self) -> bool:
        """A forked child is outside its parent's blocks, whose ends it may never reach."""
        return not self.has_ended and self.pid == os.getpid()


class BufferedWrite:
    """The amounts for one document. They merge while it is open, and then it is sent.

    It ends as stored, as dropped with an error, or as dropped because its document is gone.
    """

    def __init__(self, ref: DocumentRef) -> None:
        self.ref = ref
        self.pid = os.getpid()
        self.cells: dict[Cell, Accumulated] = {}
        self.trackers: dict[str, tuple[WriteStorage, TrackerFormat]] = {}  # By their paths.
        # The blocks that must hear of a refusal, each with the path and the key that it wrote to.
        self.blocks: set[tuple[Block, str, RowKey | None]] = set()
        self.size = 0  # Its share of the buffer's capacity.
        self.path_bytes = 0  # About what the paths of its update take.

        self.is_open = True
        self.version = 0  # Rises with each amount that is merged in.
        self.stamp, self.sequence = "", 0  # Given when it is first sent.
        self.attempts = 0
        self.ended = self.stored = False
        self.owner_id: object = None  # Known once it is stored, if it has side documents.
        self.error: Exception | None = None  # Until it has ended, why it failed the last time.
        self.is_refused = False  # Whether it ended by an error that shows it was not applied.
        # Set as it leaves the buffer: the writes that try its trackers again after a refusal.
        self.retries: list[BufferedWrite] | None = None
        self._plan: Write | None = None

    @classmethod
    def closed(cls, plan: Write) -> BufferedWrite:
        """Return a write that is ready to be sent."""
        write = cls(plan.ref)
        write.is_open, write._plan = False, plan
        for part in plan.parts:
            write.trackers[part.fmt.main_path] = part.storage, part.fmt
            write.size += len(part.amounts)
        return write

    @property
    def plan(self) -> Write:
        """What is to be sent. Once the write is no longer open, that is worked out only once."""
        if self._plan is not None:
            return self._plan
        is_final = not self.is_open
        parts: dict[tuple[str, RowKey | None], WritePart] = {}
        for (path, key, start), gathered in self.cells.copy().items():
            storage, fmt = self.trackers[path]
            if (path, key) not in parts:
                parts[path, key] = WritePart(storage, fmt, key, {})
            parts[path, key].amounts[start] = storage.amount_of(gathered)
        plan = Write(self.ref, list(parts.values()))
        if is_final:
            self._plan = plan
        return plan

    def end(self, error: Exception | None = None, *, stored: bool = False) -> None:
        self.stored, self.error, self.ended = stored, error, True

    def fail(self, error: Exception) -> None:
        """End it if the error is one of ours, which are final, and otherwise keep it."""
        is_final = isinstance(error, TrackingError)
        self.error, self.is_refused, self.ended = error, is_final, is_final

    def outcome(self, path: str) -> bool | None:
        """Return whether one tracker's amounts were stored, or `None` while they still wait."""
        if self.stored:
            return True
        if self.retries is None:
            # In a forked child, they go on counting, since the parent will store them.
            return None if self.pid == os.getpid() else True
        for retry in self.retries:
            if path in retry.trackers:
                return retry.outcome(path)
        return False

    def concerns(self, block: Block) -> bool:
        return any(each is block for each, _, _ in self.blocks.copy())

    def describe(self) -> str:
        """Describe the amounts for the log, so that what is lost can be put back by hand."""
        return ", ".join(
            f"{part.fmt.path} {amount!r:.200} at {UTC.moment(start):%Y-%m-%d %H:%MZ}"
            for part in self.plan.parts
            if part.key is None or self.ref.is_side_document
            for start, amount in part.amounts.items()
        )
