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


def _as_compared(value: Any) -> Any:
    """MongoDB compares two documents field by field, in order."""
    return list(value.values()) if isinstance(value, Mapping) else value


SUM = Operator("$inc", add)
MIN = Operator("$min", min)
MAX = Operator("$max", lambda a, b: max(a, b, key=_as_compared))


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
