"""The interface through which each kind of sketch stores and reads the amount of a slot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Generic

from ..._results.timeline import AmountT, Number
from ..encoding.codec import Holder
from ..values.bson_values import Doc


class SketchCodec(ABC, Generic[AmountT]):
    """How one kind of sketch is stored.

    Most slots have only a few values. Such a slot is stored as those values, because a reader can
    add up the values of many slots in one step. Any other slot is stored as the fields of a sketch.
    """

    # The names of a stored sketch's fields.
    fields: tuple[str, ...]

    @abstractmethod
    def from_values(self, values: Collection[Number]) -> AmountT:
        """Return a new amount of one or more values, as the kind's writer gave them."""

    @abstractmethod
    def to_values(self, amount: AmountT) -> Collection[Number] | None:
        """Return values that `from_values` turns into the same amount, or `None` if unknown."""

    @abstractmethod
    def from_fields(self, fields: Holder) -> AmountT:
        """Return the amount of a stored sketch. Raise a built-in error if the sketch is corrupt."""

    @abstractmethod
    def to_fields(self, amount: AmountT) -> Doc:
        """Return the fields that store an amount as a sketch."""

    def compacted(self, amount: AmountT) -> AmountT:
        """Return an amount that gives the same figures, in the form that is smallest to store."""
        return amount

    def fingerprint(self, amount: AmountT) -> object:
        """Return what a merge's digest covers of an amount. Compacting must not change it."""
        return amount
