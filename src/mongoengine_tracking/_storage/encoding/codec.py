"""Codecs, which convert between amounts and the hashes in which a document stores them.

format.py explains hashes and their cells.

A counter uses `CounterCodec`, in `counter_codec.py`. Any other kind with small amounts subclasses
`Fields`, and uses `FieldsCodec`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from math import isfinite
from operator import add
from typing import TYPE_CHECKING, ClassVar, NamedTuple, SupportsFloat, TypeVar, cast

from ..._results.timeline import Amount, Number
from ..._time.spans import DAY, MINUTE, MINUTES_PER_DAY
from ..values.bson_values import BsonValue, Doc
from ..values.expressions import Expression, outside
from ..values.lazy_document import LazyDocument, decoded

if TYPE_CHECKING:
    from typing_extensions import Self

NumberT = TypeVar("NumberT", bound=SupportsFloat)

Holder = Mapping[str, BsonValue]
NOTHING: Holder = {}
# For each valid key of a cell, the seconds from midnight to the start of that minute.
MINUTE_STARTS = {str(minute): minute * MINUTE for minute in range(MINUTES_PER_DAY)}


class Codec(ABC):
    """How one kind of amount is stored in a holder.

    The methods that read raise `KeyError`, `TypeError` and the like for data that is not in the
    format. `Decoder` turns those into `CorruptDataError`.
    """

    # The names of the holder's fields that this codec uses. The first is the main hash.
    hashes: tuple[str, ...]
    # The hashes that a reader needs only if the reader has to divide an hour.
    sub_hour_hashes: tuple[str, ...] = ()
    # Whether an amount is a single number. If so, a holder's list of archived chunks also has the
    # total of each chunk.
    has_totals = False

    @abstractmethod
    def encode(self, day: str, minute: int, amount: Amount) -> Doc:
        """Return a holder that has one amount, in the slot that starts at a minute of a UTC day."""

    @abstractmethod
    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        """Put the amounts of one UTC day into `slots`, keyed by the starts of their slots.

        Unless `sub_hour` is true, the codec may give each hour as a single slot.
        """

    @abstractmethod
    def amount(self, fields: Holder) -> Amount:
        """Return the amount that stored fields describe. A single number is under `"total"`."""

    @abstractmethod
    def merge_cells(self, cell: BsonValue, other: BsonValue) -> BsonValue:
        """Add two stored cells in memory, with the result that the server would give."""

    @abstractmethod
    def extend_update(self, update: Doc, path: str, cell: BsonValue) -> None:
        """Add to `update` the operators that add `cell` to the stored cell at `path`."""

    def total(self, holder: Holder, days: range) -> Number:
        """Add up whole UTC days without decoding their slots. Only called if `has_totals`."""
        return 0

    def check(self, holder: Holder) -> None:  # noqa: B027  # Most codecs have nothing to check.
        """Raise if the holder has amounts that a read of only a few days would overlook."""

    def days_to_load(self, hash_: str, days: range) -> Collection[int]:
        """Return the keys of one hash that a read of `days` has to fetch."""
        return days

    def replaceable(self, source: str) -> Expression:
        """Return a server expression that is true if `set` and `erase` may change the holder.

        `source` is the prefix of the holder's fields in an expression, such as `"$"`.
        """
        return True

    def left_on_server(self, source: str, hash_: str, day: int, minutes: range) -> Expression:
        """Return a server expression for what is left of one day after `minutes` are erased.

        The result has the day's remaining cells in one hash, as `[{k, v}]`.
        """
        return outside(f"{source}{hash_}.{day}", minutes)


def finite(number: NumberT) -> NumberT:
    """Return a stored number, or raise `ValueError` if the number is infinite or NaN."""
    if not isfinite(number):
        raise ValueError(number)
    return number


class Operator(NamedTuple):
    """One way to combine two values of a field: an update operator, and the same in Python."""

    update: str
    merge: Callable[[BsonValue, BsonValue], BsonValue]


def _greater(first: BsonValue, second: BsonValue) -> BsonValue:
    """Do as `$max` does, which compares two embedded documents field by field, in order."""
    if isinstance(first, (int, float)):
        return second if second > first else first
    return second if list(second.values()) > list(first.values()) else first


SUM = Operator("$inc", add)
MIN = Operator("$min", min)
MAX = Operator("$max", _greater)


class Fields(dict[str, BsonValue]):
    """An amount that has several named fields, such as the minimum and the maximum of readings.

    A subclass sets `operators`, which says how each field combines. Both `+` and the update that
    is sent to the server follow from that table.
    """

    __slots__ = ()
    operators: ClassVar[Mapping[str, Operator]]

    def __copy__(self) -> Self:
        return self  # `+=` makes a new amount for this class, so sharing the original is safe.

    def __add__(self, other: Self) -> Self:
        merged = type(self)(self)
        for field, value in other.items():
            merged[field] = self.operators[field].merge(self[field], value)
        return merged


class FieldsCodec(Codec):
    """Stores a `Fields` amount in one hash, as `{day: {first minute of the slot: fields}}`."""

    def __init__(self, hash_name: str, amount_class: type[Fields]) -> None:
        self.hashes = (hash_name,)
        self._operators = amount_class.operators
        self._amount_class = amount_class

    def encode(self, day: str, minute: int, amount: Amount) -> Doc:
        return {self.hashes[0]: {day: {str(minute): dict(cast("Fields", amount))}}}

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        cells = holder.get(self.hashes[0], NOTHING).get(str(day), NOTHING)
        if type(cells) is LazyDocument:
            cells = decoded(cells)
        for minute, cell in cells.items():
            slots[day * DAY + MINUTE_STARTS[minute]] = self.amount(cell)

    def amount(self, fields: Holder) -> Fields:
        amount = self._amount_class()
        for field in self._operators:
            value = fields[field]
            if isinstance(value, (int, float)):
                amount[field] = finite(value)
            else:  # An embedded document of numbers.
                amount[field] = decoded(value)
                finite(sum(amount[field].values()))
        return amount

    def merge_cells(self, cell: BsonValue, other: BsonValue) -> BsonValue:
        return dict(self._amount_class(cell) + other)

    def extend_update(self, update: Doc, path: str, cell: BsonValue) -> None:
        for field, value in cell.items():
            update.setdefault(self._operators[field].update, {})[f"{path}.{field}"] = value
