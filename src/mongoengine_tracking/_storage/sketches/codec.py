"""The interface through which each kind of sketch stores and reads the document of a slot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from ..._results.timeline import AmountT, Number
from ..encoding.codec import Holder
from ..values.bson_values import Doc

# What a codec, or the library of sketches, raises for a slot that is not in the format.
CORRUPT_SLOT_ERRORS = (AttributeError, KeyError, TypeError, ValueError, RuntimeError, IndexError)


class SketchCodec(ABC, Generic[AmountT]):
    """How one kind of sketch is stored, as top-level fields of a slot's document."""

    # The fields of a slot's document that hold the sketch.
    fields: tuple[str, ...]
    # A filter for the slots that `compaction` would make smaller. `None` if slots never need that.
    needs_compaction: Doc | None = None

    @abstractmethod
    def from_values(self, values: Sequence[Number]) -> AmountT:
        """Return a new sketch of one or more values, as the kind's writer gave them."""

    @abstractmethod
    def update(self, amount: AmountT) -> Doc:
        """Return the update that adds a sketch to a slot's document."""

    @abstractmethod
    def amount(self, fields: Holder) -> AmountT:
        """Return the sketch that a slot's document holds."""

    def compaction(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Return a pipeline update that makes a slot smaller without loss, and its conditions."""
        raise NotImplementedError

    def weight(self, amount: AmountT) -> int:
        """Return how many single values would make a slot grow as much as this sketch does."""
        return 0
