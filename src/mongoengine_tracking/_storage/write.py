"""The plan of a write, made without I/O. `direct` sends it now, and `buffer` later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._results.timeline import Amount
from .documents import Doc
from .format import TrackerFormat
from .refs import DocumentRef, Row


class Tally(NamedTuple):
    """One tracker's merged amounts, by the start of their slot."""

    fmt: TrackerFormat
    amounts: dict[int, Amount]


class Write:
    """What is to be added to one document, and then to some of its rows."""

    __slots__ = ("has_dependents", "owner_id", "ref", "rows", "tallies")

    def __init__(self, ref: DocumentRef) -> None:
        self.ref = ref
        self.tallies: dict[str, Tally] = {}  # By the tracker's path.
        # The writes that follow it. Their `ref` is the document's until its id is known.
        self.rows: dict[Any, Write] = {}
        self.has_dependents = False
        self.owner_id: Any = None

    def add(self, fmt: TrackerFormat, start: int, amount: Amount, rows: Sequence[Row] = ()) -> int:
        """Merge in an amount. Return how many slots are new; a long key counts as several."""
        tally = self.tallies.get(fmt.main_path)
        if tally is None:
            tally = self.tallies[fmt.main_path] = Tally(fmt, {})
            self.has_dependents |= fmt.slot_format is not None
        amounts, new = tally.amounts, 0
        if start in amounts:
            amounts[start] += amount
        else:
            amounts[start], new = +amount, 1  # A copy, of one that `+=` changes.
        for row in rows:
            self.has_dependents = True
            write = self.rows.get(row) or self.rows.setdefault(row, type(self)(self.ref))
            new += write.add(fmt, start, amount) * (1 + len(row[1]) // 256)
        return new

    def update(self) -> Doc:
        update: Doc = {}
        for fmt, amounts in self.tallies.values():
            fmt.add_to(update, amounts)
        return update

    def prepare(self) -> None:
        """Create the indexes that it relies on, so that a lack of one stops it before it begins."""
        collections = self.ref.collections
        for fmt, _ in self.tallies.values() if self.has_dependents else ():
            collections.prepare(collections.sketches if fmt.slot_format else collections.rows)

    def dependents(self, owner_id: Any) -> dict[Any, Any]:
        """Aim the writes that follow this one, once it has shown that its document exists."""
        self.owner_id, collections = owner_id, self.ref.collections
        for row, write in [(None, self), *self.rows.items()]:
            for path, (fmt, amounts) in list(write.tallies.items()):
                for start, amount in amounts.items() if fmt.slot_format else ():
                    slot = write.follower(collections.slot(owner_id, fmt.name, row, start))
                    slot.tallies[path] = Tally(fmt.slot_format or fmt, {start: amount})
                    self.rows[row, path, start] = slot
                if fmt.slot_format:
                    del write.tallies[path]
            if row and not write.tallies:
                del self.rows[row]
            elif row and write.ref is self.ref:
                write.ref = collections.row(owner_id, row)
        return dict(self.rows)

    def follower(self, ref: DocumentRef) -> Write:
        return Write(ref)
