"""How a slot's document holds an amount, and how a write reaches it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from ..._results.timeline import Amount
from ..codec import Codec, Holder
from ..documents import Doc
from ..format import TrackerFormat


class SketchCodec(Codec):
    """An amount as the top-level fields of a slot's document."""

    # The fields of a slot's document that hold its amount.
    fields: tuple[str, ...]
    # Whether adding the same amount again changes nothing.
    is_repeatable = False
    # Matches a slot that `compacted` would make smaller, if any can be.
    crowded: Doc | None = None

    def __init__(self, name: str) -> None:
        self.hashes = (f"{name}_sketches",)  # Only a name: the owner stores nothing.

    @abstractmethod
    def update(self, amount: Amount) -> Doc:
        """Return the update that adds an amount to a slot."""

    @abstractmethod
    def amount(self, fields: Holder) -> Amount: ...

    def compacted(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Return an update, and its conditions, that makes a slot smaller and loses nothing."""
        raise NotImplementedError

    def weight(self, amount: Amount) -> int:
        """How many single writes an amount stands for, in crowding a slot."""
        return 0


class _SlotFormat(TrackerFormat):
    def add_to(self, update: Doc, amounts: Mapping[int, Amount]) -> None:
        assert isinstance(self.codec, SketchCodec)
        for amount in amounts.values():  # There is one.
            update |= self.codec.update(amount)


class SketchFormat(TrackerFormat):
    """A write leaves the owner as it is, and only shows that it exists."""

    def __init__(
        self, name: str, codecs: Sequence[Codec], keep_days: int | None, by_size: bool = False
    ) -> None:
        super().__init__(name, codecs, None)
        self.hashes = {}
        self.slot_format = _SlotFormat(name, codecs, None)

    def add_to(self, update: Doc, amounts: Mapping[int, Amount]) -> None:
        pass
