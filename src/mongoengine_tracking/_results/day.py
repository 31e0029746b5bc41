"""A real number that also knows its date and its hours."""

from __future__ import annotations

import datetime as dt
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar

from .._time.zones import Zone
from .timeline import Amount

# The slots behind a value: the zone it was read in, their starts and their amounts.
Piece = tuple[Zone, list[int], list[Amount]]

if TYPE_CHECKING:
    _Number = float
else:
    _Number = object  # Each kind's subclasses add `int` or `float`.


class Day(_Number):
    """The total of a day, or of another bucket of a `Series`. It is an `int` or a `float`."""

    date: dt.date
    """The local date; the first of a longer bucket; an aware datetime for a shorter one."""

    _pieces: tuple[Piece, ...]
    _by_type: ClassVar[dict[type, Any]]  # The subclass that is a real number of each type.

    def __init_subclass__(cls) -> None:
        """`class IntDay(Day, int)` makes itself the class of each `Day` that is an `int`."""
        kind, *others = cls.__bases__
        if others and issubclass(others[0], Number):
            assert issubclass(kind, Day)
            kind._by_type = {**vars(kind).get("_by_type", {}), others[0]: cls}

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Any:
        """Return the value of some slots. A kind whose amounts are not numbers overrides this."""
        total = 0
        for _, _, amounts in pieces:
            total += sum(amounts)
        return cls._new(total, date, pieces)

    @classmethod
    def _new(cls, number: Any, date: dt.date, pieces: tuple[Piece, ...]) -> Any:
        number = cls._plain(number)
        day = cls._by_type[type(number)](number)
        day.date, day._pieces = date, pieces
        return day

    @classmethod
    def _plain(cls, number: Any) -> Any:
        """Return a number as its built-in type: no `Day`, and not BSON's subclass of `int`."""
        return number.real

    @property
    def hourly(self) -> list[Any]:
        """The 24 values by local clock hour. A repeated hour is merged, a skipped one is empty."""
        hours: list[list[Piece]] = [[] for _ in range(24)]
        for zone, starts, amounts in self._pieces:
            for start, amount in zip(starts, amounts, strict=True):
                hours[zone.moment(start).hour].append((zone, [start], [amount]))
        values = (self._from_slots(self.date, tuple(pieces)) for pieces in hours)
        return [value if value is None else self._plain(value) for value in values]

    def __add__(self, other: Any) -> Any:
        """Add two totals hour by hour, under the first one's date. Anything else adds as usual."""
        if type(self) in Day._by_type.values() and type(other) in Day._by_type.values():
            return Day._new(self.real + other.real, self.date, self._pieces + other._pieces)
        return super().__add__(other)


if not TYPE_CHECKING:

    class IntDay(Day, int): ...

    class FloatDay(Day, float): ...
