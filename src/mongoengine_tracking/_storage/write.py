"""The plan of a write, made without I/O. `commit` sends a plan now, and the buffer later."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .._results.timeline import Amount
from .collections import ModelCollections
from .documents import Doc
from .format import TrackerFormat
from .gateway import Change, Gateway
from .refs import DocumentRef, RowKey

# Amounts by the starts of their slots.
Amounts = dict[int, Amount]
# The values that writers gave for one slot, in whatever form its layout can cheaply extend.
Accumulated = Any


class WriteStorage(Protocol):
    """Where a kind keeps its amounts: `InDocument` or `InSlots`.

    A *side document* is an aggregate row, or a sketch's slot. It belongs to an owner.
    """

    def accumulate(self, cell: Accumulated | None, value: Any) -> Accumulated:
        """Return what the buffer holds for a slot with one more value. Change neither."""

    def amount_of(self, cell: Accumulated) -> Amount:
        """Return the amount of the values that have been gathered."""

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        """Extend the owner's update with a part that has no key."""

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway | None:
        """Return the collection that a part also goes to, if any."""

    def side_documents(
        self, collections: ModelCollections, owner_id: Any, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        """Return each side document that a part goes to, with its share of the part."""

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        """Extend a side document's update with its share."""

    def upkeep(self, writes: Sequence[Write], is_direct: bool) -> None:
        """Keep documents small, after stored writes to one collection. This never raises."""


@dataclass(slots=True)
class WritePart:
    """What a write adds to one tracker: to its total, or with a `key` to one aggregate key."""

    storage: WriteStorage
    fmt: TrackerFormat
    key: RowKey | None
    amounts: Amounts


@dataclass(frozen=True, slots=True)
class Guard:
    """Makes a write conditional: a limit, a `once` key, a buffer's stamp or a merge's step.

    Args:
        filter: What the document must match.
        receipt: Update operators that record the write, so that a repeat no longer matches.
        on_sides: The guard of each side document's update.
    """

    filter: Doc
    receipt: Doc
    on_sides: Guard | None = None

    def __and__(self, other: Guard) -> Guard:
        """Combine with a guard that only filters."""
        if not other.filter:
            return self
        both = {"$and": [self.filter, other.filter]} if self.filter else other.filter
        return Guard(both, self.receipt, self.on_sides)


NO_GUARD = Guard({}, {})


@dataclass(slots=True)
class Write:
    """What is to be added to one document and, if that is an owner, to its side documents."""

    ref: DocumentRef
    parts: list[WritePart]
    # Given by an instance that loaded the tracker. It tells without a query if upkeep can wait.
    may_be_due: Callable[[], bool] | None = None
    # `False` if the document is known to gain no slot, and so needs no upkeep.
    may_grow: bool = True

    def side_collections(self) -> list[Gateway]:
        """Return the collections of the side documents, whose indexes must exist first."""
        found = []
        if not self.ref.is_side_document:
            for part in self.parts:
                gateway = part.storage.side_collection(self.ref.collections, part.key)
                if gateway is not None and gateway not in found:
                    found.append(gateway)
        return found

    def update(self, guard: Guard) -> Doc:
        """Return the update of this write's own document, with a guard's receipt."""
        update: Doc = {}
        for part in self.parts:
            if self.ref.is_side_document:
                part.storage.add_to_side(update, part)
            elif part.key is None:
                part.storage.add_to_owner(update, part)
        for operator, fields in guard.receipt.items():
            update.setdefault(operator, {}).update(fields)
        return update

    def change(self, guard: Guard = NO_GUARD, upsert: bool = True) -> Change:
        """Return the same update, to be sent in one command with others."""
        return Change(self.ref, self.update(guard), guard.filter, upsert)

    def sides(self, owner_id: Any) -> list[Write]:
        """Return the writes to rows and slots. They follow the owner's, which supplies its id."""
        if self.ref.is_side_document:
            return []
        writes: dict[Hashable, Write] = {}
        for part in self.parts:
            for ref, share in part.storage.side_documents(self.ref.collections, owner_id, part):
                place = tuple(ref.match.values())[1:]  # All have the same owner, which comes first.
                writes.setdefault(place, Write(ref, [])).parts.append(share)
        return list(writes.values())
