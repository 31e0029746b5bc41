"""A real number that also knows its date and its hours."""

from __future__ import annotations

import datetime as dt
from functools import cached_property, reduce
from operator import add
from typing import TYPE_CHECKING, Any

from .._time.zones import Zone
from .timeline import Amount, Number, Readings

# The slots behind a value: the zone it was read in, their starts and their amounts.
Piece = tuple[Zone, list[int], list[Amount]]

if TYPE_CHECKING:
    _Number = float
else:
    _Number = object  # The subclasses below add `int` or `float`.


class Day(_Number):
    """The total of a day, or of another bucket of a `Series`. It is an `int` or a `float`."""

    date: dt.date
    """The local date; the first of a longer bucket; an aware datetime for a shorter one."""

    _pieces: tuple[Piece, ...]

    @cached_property
    def hourly(self) -> list[Any]:
        """The 24 totals by local clock hour. A repeated hour is summed, a skipped one is 0."""
        return [sum(amounts) for amounts in self._by_hour()]

    def _by_hour(self) -> list[list[Amount]]:
        hours: list[list[Amount]] = [[] for _ in range(24)]
        for zone, starts, amounts in self._pieces:
            for start, amount in zip(starts, amounts, strict=True):
                hours[zone.moment(start).hour].append(amount)
        return hours

    def __add__(self, other: Any) -> Any:
        """Add two days hour by hour, under the first one's date. Anything else adds as usual."""
        if isinstance(self, Reading) or isinstance(other, Reading) or not isinstance(other, Day):
            return super().__add__(other)
        return counted(self.date, self.real + other.real, self._pieces + other._pieces)


class Reading(Day):
    """The last reading that a gauge took in a day, or in another bucket."""

    _readings: Readings

    @property
    def min(self) -> Number:
        return self._readings.min

    @property
    def max(self) -> Number:
        return self._readings.max

    @property
    def mean(self) -> float:
        return self._readings.sum / self._readings.count

    @cached_property
    def hourly(self) -> list[Any]:
        """The last reading of each of the 24 local clock hours, or `None`."""
        return [reduce(add, hour).latest[2] if hour else None for hour in self._by_hour()]


if TYPE_CHECKING:
    _DAYS, _READINGS = (Day, Day), (Reading, Reading)
else:

    class IntDay(Day, int): ...

    class FloatDay(Day, float): ...

    class IntReading(Reading, int): ...

    class FloatReading(Reading, float): ...

    _DAYS = IntDay, FloatDay
    _READINGS = IntReading, FloatReading


def counted(date: dt.date, total: Number, pieces: tuple[Piece, ...]) -> Day:
    day = _DAYS[isinstance(total, float)](total)
    day.date, day._pieces = date, pieces
    return day


def bucket_value(date: dt.date, pieces: tuple[Piece, ...], gauge: bool) -> Any:
    """Return the `Day` of some slots or, for a gauge, their `Reading` if they hold one."""
    amounts = [amount for piece in pieces for amount in piece[2]]
    if not gauge:
        return counted(date, sum(amounts), pieces)
    if not amounts:
        return None
    readings = reduce(add, amounts)
    reading = _READINGS[isinstance(readings.latest[2], float)](readings.latest[2])
    reading.date, reading._pieces, reading._readings = date, pieces, readings
    return reading
