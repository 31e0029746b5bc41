"""How a slot's document holds an amount."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..._results.timeline import Amount
from ..codec import Holder
from ..documents import Doc


class SketchCodec(ABC):
    """An amount as the top-level fields of a slot's document."""

    # The fields of a slot's document that hold its amount.
    fields: tuple[str, ...]
    # Matches a slot that `compacted` would make smaller, if any can be.
    crowded: Doc | None = None

    @abstractmethod
    def of_values(self, values: Sequence[Any]) -> Amount:
        """Return a new amount of one or more values, which are what the kind's writer gives."""

    @abstractmethod
    def update(self, amount: Amount) -> Doc:
        """Return the update that adds an amount to a slot."""

    @abstractmethod
    def amount(self, fields: Holder) -> Amount:
        """Return the amount of a stored slot."""

    def compacted(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Return an update, and its conditions, that makes a slot smaller and loses nothing."""
        raise NotImplementedError

    def weight(self, amount: Amount) -> int:
        """How many single writes an amount stands for, in crowding a slot."""
        return 0
