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

    __slots__ = ("owner_id", "ref", "rows", "tallies")

    def __init__(self, ref: DocumentRef) -> None:
        self.ref = ref
        self.tallies: dict[str, Tally] = {}  # By the tracker's path.
        self.rows: dict[Row, Write] = {}  # Their `ref` is the document's until its id is known.
        self.owner_id: Any = None

    def add(self, fmt: TrackerFormat, start: int, amount: Amount, rows: Sequence[Row] = ()) -> int:
        """Merge in an amount. Return how many slots are new; a long key counts as several."""
        tally = self.tallies.get(fmt.main_path)
        if tally is None:
            tally = self.tallies[fmt.main_path] = Tally(fmt, {})
        amounts, new = tally.amounts, 0
        if start in amounts:
            amounts[start] += amount
        else:
            amounts[start], new = amount, 1
        for row in rows:
            write = self.rows.get(row) or self.rows.setdefault(row, type(self)(self.ref))
            new += write.add(fmt, start, amount) * (1 + len(row[1]) // 256)
        return new

    def update(self) -> Doc:
        update: Doc = {}
        for fmt, amounts in self.tallies.values():
            fmt.extend_update(update, fmt.encode(amounts))
        return update

    def prepare(self) -> None:
        """Create the indexes that it relies on, so that a lack of one stops it before it begins."""
        if self.rows:
            self.ref.collections.prepare(self.ref.collections.rows)

    def dependents(self, owner_id: Any) -> list[Any]:
        """Return the writes that follow this one, once it has shown that its document exists."""
        self.owner_id = owner_id
        for row, write in self.rows.items():
            write.ref = self.ref.collections.row(owner_id, row)
        return list(self.rows.values())
