"""The plan of a write: which amounts to add to which documents.

Making a plan does no I/O. `commit` sends a plan at once, and the buffer sends its plans later. Both
get their update documents from the `Write`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..._results.timeline import Amount
from ..encoding.format import TrackerFormat
from ..server.collections import ModelCollections
from ..server.gateway import Change, Gateway
from ..server.refs import DocumentRef, RowKey
from ..values.bson_values import Doc

# Maps the start of each slot to the amount for that slot.
Amounts = dict[int, Amount]
# What the buffer holds for one slot. For a counter or a gauge, this is the sum of the amounts so
# far. A sketch is costly to copy, so it also keeps here the values that wait to be added to it.
Accumulated = Amount


class WritingLayout(Protocol):
    """The part of a `StorageLayout` that writes use. `InDocument` and `InPacks` implement it."""

    def accumulate(self, so_far: Accumulated | None, value: Amount) -> Accumulated:
        """Return what the buffer holds for a slot after one more value. Change neither argument.

        `so_far` is what the buffer held before, or `None` for the slot's first value.
        """

    def amount_of(self, so_far: Accumulated) -> Amount:
        """Return the amount to store for the values that the buffer has accumulated."""

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        """Add to the owner's update the operators for a part that has no key."""

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway | None:
        """Return the collection of the side documents for a key, or for the total if it is `None`.

        The result is `None` if the amounts go only to the owner.
        """

    def side_documents(
        self, collections: ModelCollections, owner_id: object, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        """Return the side document that a part goes to, if any, with each share of the part.

        A part that is too large for one update has several shares, in time order.
        """

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        """Add to a side document's update the operators for its share of a part."""

    def upkeep(self, writes: Sequence[Write]) -> None:
        """Archive or pack what is due, after writes to one collection have been stored.

        A failure is logged, and is raised only if it has aborted the caller's transaction.
        """

    def make_room(self, write: Write) -> bool:
        """Archive or pack a document that was too large for a write. Return whether that helped."""


@dataclass(slots=True)
class WritePart:
    """The amounts that a write adds to one tracker's total, or to one of its aggregate keys."""

    storage: WritingLayout
    fmt: TrackerFormat
    key: RowKey | None  # `None` for the total.
    amounts: Amounts


@dataclass(frozen=True, slots=True)
class Guard:
    """A condition on a write, which the server checks in the update that applies the write.

    Quotas, `once` keys, the buffer's retries and the steps of a merge all use guards.

    Args:
        filter: What the document must match. If it does not match, nothing is written.
        receipt: Update operators that record the write in the document, so that a repeat of the
            write no longer matches `filter`.
        on_sides: The guard for each side document's update, if those updates need a guard.
    """

    filter: Doc
    receipt: Doc
    on_sides: Guard | None = None

    def __and__(self, other: Guard) -> Guard:
        """Return a guard that requires both filters. `other` must have nothing but a filter."""
        if not other.filter:
            return self
        combined = {"$and": [self.filter, other.filter]} if self.filter else other.filter
        return Guard(combined, self.receipt, self.on_sides)


NO_GUARD = Guard(filter={}, receipt={})


@dataclass(slots=True)
class Write:
    """The amounts to add to one document.

    The document is usually an owner. The write then also has the parts for the owner's side
    documents, and `side_writes` turns those parts into a `Write` for each side document.

    Args:
        ref: The document.
        parts: A part for each tracker's total, and a part for each aggregate key.
    """

    ref: DocumentRef
    parts: list[WritePart]

    def side_collections(self) -> list[Gateway]:
        """Return the collections of the side documents, whose indexes must be created first."""
        gateways = []
        if not self.ref.is_side_document:
            for part in self.parts:
                gateway = part.storage.side_collection(self.ref.collections, part.key)
                if gateway is not None and gateway not in gateways:
                    gateways.append(gateway)
        return gateways

    def update(self, guard: Guard) -> Doc:
        """Return MongoDB's update operators for the write's document, with the guard's receipt."""
        update: Doc = {}
        for part in self.parts:
            if self.ref.is_side_document:
                part.storage.add_to_side(update, part)
            elif part.key is None:  # A part with a key goes only to side documents.
                part.storage.add_to_owner(update, part)
        for operator, fields in guard.receipt.items():
            update.setdefault(operator, {}).update(fields)
        return update

    def change(self, guard: Guard = NO_GUARD, upsert: bool = True) -> Change:
        """Return the update as a `Change`, which a gateway can send in a bulk command."""
        return Change(self.ref, self.update(guard), guard.filter, upsert)

    def side_writes(self, owner_id: object) -> list[Write]:
        """Return the writes to the side documents, which is usually one for each document.

        Call this after the owner's update, which shows that the owner exists and supplies its id.
        """
        if self.ref.is_side_document:
            return []
        writes: dict[Hashable, Write] = {}
        for part in self.parts:
            shares = part.storage.side_documents(self.ref.collections, owner_id, part)
            for number, (ref, share) in enumerate(shares):
                # Several trackers can share a row. The first value of `match` is the owner's id,
                # which is left out because it is the same for all and may not be hashable.
                side_key = number, tuple(ref.match.values())[1:]
                writes.setdefault(side_key, Write(ref, [])).parts.append(share)
        return list(writes.values())
