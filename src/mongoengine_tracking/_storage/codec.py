"""How amounts are spelled in a holder's hashes, which are keyed by UTC day."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from math import isfinite
from operator import add
from typing import Any, ClassVar, NamedTuple, TypeVar

from .._results.timeline import Amount, Number
from .._time.spans import DAY, MINUTE, MINUTES_A_DAY
from .documents import Doc
from .expressions import Expression, outside
from .lazy_document import LazyDocument, decoded

FieldsT = TypeVar("FieldsT", bound="Fields")


class Operator(NamedTuple):
    """One way to merge a field: in an update, and in memory."""

    update: str
    merge: Callable[[Any, Any], Any]


def _greater(one: Any, other: Any) -> Any:
    """MongoDB compares two documents field by field, in order."""
    if isinstance(one, (int, float)):
        return other if other > one else one
    return other if list(other.values()) > list(one.values()) else one


SUM = Operator("$inc", add)
MIN = Operator("$min", min)
MAX = Operator("$max", _greater)


class Fields(dict[str, Any]):
    """Subclass it with `operators`. Amounts then add up as a counter's numbers do."""

    __slots__ = ()

    operators: ClassVar[Mapping[str, Operator]]

    def __copy__(self: FieldsT) -> FieldsT:
        return self  # It has no `+=` of its own, so nothing ever changes it.

    def __add__(self: FieldsT, other: Mapping[str, Any]) -> FieldsT:
        merged = type(self)(self)
        for field, value in other.items():
            merged[field] = self.operators[field].merge(self[field], value)
        return merged


Holder = Mapping[str, Any]

NOTHING: Holder = {}
MINUTE_STARTS = {str(minute): minute * MINUTE for minute in range(MINUTES_A_DAY)}


class Codec:
    """One hash of `{day: {the slot's first minute: an amount's fields}}`.

    It suits any kind. A counter has `TrackoidCodec` instead, to stay readable by the gem.
    """

    # Whether an amount is one number, which a list of chunks then holds for each chunk.
    has_totals = False
    # Those of its hashes that a reader can do without, unless it has to divide an hour.
    sub_hour_hashes: tuple[str, ...] = ()

    def __init__(self, field: str, amount: type[Fields]) -> None:
        self.hashes: tuple[str, ...] = (field,)
        self.operators = amount.operators
        self._amount = amount

    def encode(self, day: str, minute: int, amount: Amount) -> Doc:
        """Return a holder with one amount."""
        return {self.hashes[0]: {day: {str(minute): dict(amount)}}}

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        """Put one day's amounts in `slots` by their starts. Without `sub_hour`, hours will do."""
        cells = holder.get(self.hashes[0], NOTHING).get(str(day), NOTHING)
        if type(cells) is LazyDocument:
            cells = decoded(cells)
        for minute, cell in cells.items():
            slots[day * DAY + MINUTE_STARTS[minute]] = self.amount(cell)

    def amount(self, fields: Holder) -> Amount:
        """Return the amount of a stored cell."""
        amount = self._amount()
        for field in self.operators:
            value = fields[field]
            if isinstance(value, (int, float)):
                amount[field] = finite(value)
            else:
                amount[field] = decoded(value)
                finite(sum(amount[field].values()))
        return amount

    def merge_cells(self, cell: Any, other: Any) -> Any:
        return dict(self._amount(cell) + other)

    def extend_update(self, update: Doc, path: str, cell: Any) -> None:
        for field, value in cell.items():
            update.setdefault(self.operators[field].update, {})[f"{path}.{field}"] = value

    def total(self, holder: Holder, days: range) -> Number:
        """Add up some whole UTC days without decoding their slots, if the codec `has_totals`."""
        return 0

    def check(self, holder: Holder) -> None:
        """Refuse what would hide amounts from a reader that asks only for some days."""

    def days_to_load(self, hash_: str, days: range) -> Collection[int]:
        """Return the keys of one hash that a read of some days has to fetch."""
        return days

    def replaceable(self, source: str) -> Expression:
        """Whether the holder whose fields begin with `source` may have a span removed."""
        return True

    def left_on_server(self, source: str, hash_: str, day: int, minutes: range) -> Expression:
        """One day's cells of one hash, as `[{k, v}]`, without the slots in some of its minutes."""
        return outside(f"{source}{hash_}.{day}", minutes)


def finite(number: Number) -> Number:
    if not isfinite(number):
        raise ValueError(number)
    return number
