"""An amount with several fields, and the one table from which all merging of it follows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import add
from typing import Any, ClassVar, NamedTuple, TypeVar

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

    def __pos__(self: FieldsT) -> FieldsT:
        return self  # A copy is wanted only of an amount that `+=` changes.

    def __add__(self: FieldsT, other: Mapping[str, Any]) -> FieldsT:
        merged = type(self)(self)
        for field, value in other.items():
            merged[field] = self.operators[field].merge(self[field], value)
        return merged
