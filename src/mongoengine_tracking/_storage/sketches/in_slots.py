"""The storage of large amounts: each slot in a side document of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..._results.timeline import Amount, Number
from ..collections import ModelCollections
from ..documents import Doc
from ..format import TrackerFormat
from ..gateway import Gateway
from ..refs import DocumentRef, Row, slot_ref
from ..request import Found, Request
from ..scope import Scope
from ..store import Loaded, Locate
from ..write import Part, Write
from .codec import SketchCodec
from .compacting import compact_if_due
from .reading import scan_slots
from .store import SketchStore

# The amount of a slot's earlier values, if any, and the values that are yet to be added to it.
_Gathered = tuple[Amount | None, tuple[Number, ...]]
_MOST_WAITING = 64


class InSlots:
    """A `Storage`, whose `codec` says how a slot's document holds an amount."""

    def __init__(self, codec: SketchCodec) -> None:
        self._codec = codec

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        return TrackerFormat(name, [], None)

    def store(self, fmt: TrackerFormat, locate: Locate, loaded: Loaded | None) -> SketchStore:
        return SketchStore(self, self._codec, fmt, locate, loaded is not None)

    def scan(self, scope: Scope, request: Request) -> Iterator[Found]:
        return scan_slots(self._codec, scope, request)

    def gather(self, cell: _Gathered | None, value: Number) -> _Gathered:
        """A sketch is costly to copy, so values wait beside it and are added many at a time."""
        if cell is None:
            return None, (value,)
        earlier, values = cell
        if len(values) < _MOST_WAITING:
            return earlier, (*values, value)
        return self.amount_of(cell), (value,)

    def amount_of(self, cell: _Gathered) -> Amount:
        earlier, values = cell
        amount = self._codec.of_values(values)
        if earlier is not None:
            amount += earlier
        return amount

    def add_to_owner(self, update: Doc, part: Part) -> None:
        """The owner stays as it is. Its empty update only shows that it exists."""

    def add_to_side(self, update: Doc, part: Part) -> None:
        (amount,) = part.amounts.values()
        update |= self._codec.update(amount)

    def side_collection(self, collections: ModelCollections, key: Row | None) -> Gateway:
        return collections.sketches

    def side_documents(
        self, collections: ModelCollections, owner_id: Any, part: Part
    ) -> list[tuple[DocumentRef, Part]]:
        slots = []
        for start, amount in part.amounts.items():
            ref = slot_ref(collections, owner_id, part.fmt.name, part.key, start)
            slots.append((ref, Part(self, part.fmt, part.key, {start: amount})))
        return slots

    def upkeep(self, writes: Sequence[Write], is_direct: bool) -> None:
        if self._codec.crowded and writes[0].ref.gateway is writes[0].ref.collections.sketches:
            compact_if_due(self, self._codec, writes)
