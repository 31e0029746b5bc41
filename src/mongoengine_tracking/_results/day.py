"""`Day`: a number that also knows its date and its hours."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from .._time.zones import Zone
from .timeline import Amount, Figure, Number

# A *piece* is the slots that one read gave to one value: the zone of the read, the starts of the
# slots, and their amounts. A value has several pieces after days have been added or regrouped.
Piece = tuple[Zone, list[int], list[Amount]]


def amounts_in(pieces: Iterable[Piece]) -> list[Amount]:
    """Return the amounts of all the pieces in a single list."""
    all_amounts: list[Amount] = []
    for _, _, amounts in pieces:
        all_amounts += amounts
    return all_amounts


# A class cannot be both an `int` and a `float`, so at run time each subclass of `Day` adds one of
# the two. A type checker is told `float`, which allows the same arithmetic.
if TYPE_CHECKING:
    _NumberBase = float
else:
    _NumberBase = object


class Day(_NumberBase):
    """The value of one day, or of another period of a `Series`. For a counter, it is the total.

    A `Day` is a real `int` or `float`, or a real `Decimal` for a decimal counter, so it compares,
    prints and serializes as a plain number does. Adding two days also adds their hours.

    Examples:
        >>> page.visits.add(3)
        >>> day = page.visits.today
        >>> day, day.date, day.hourly[12]
        (3, datetime.date(2025, 6, 15), 3)
    """

    date: dt.date
    """The local date. A longer period has its first date, and an hour has its aware start."""

    _pieces: tuple[Piece, ...]

    @property
    def hourly(self) -> list[Number]:
        """The 24 totals by local clock hour.

        When the clocks change, a repeated hour holds both of its runs, and a skipped hour is 0.
        """
        return cast("list[Number]", self._hourly_figures())

    def __add__(self, other: float) -> float:
        if isinstance(self, IntDay | FloatDay) and isinstance(other, IntDay | FloatDay):
            return Day._new(self.real + other.real, self.date, self._pieces + other._pieces)
        return super().__add__(other)

    def _hourly_figures(self) -> list[Figure | None]:
        pieces_by_hour: list[list[Piece]] = [[] for _ in range(24)]
        for zone, starts, amounts in self._pieces:
            for start, amount in zip(starts, amounts, strict=True):
                pieces_by_hour[zone.moment(start).hour].append((zone, [start], [amount]))
        figures = []
        for pieces in pieces_by_hour:
            value = self._from_slots(self.date, tuple(pieces))
            figures.append(None if value is None else self._plain(value))
        return figures

    @classmethod
    def _new(cls, number: Figure, date: dt.date, pieces: tuple[Piece, ...]) -> Day:
        day = cls._from_number(number)
        day.date = date
        day._pieces = pieces
        return day

    # A kind of tracker overrides the next two methods. Only the decimal counter overrides `_plain`.

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Day | None:
        """Return the value of the slots in `pieces`, which is empty for a period with no data."""
        total: Number = 0
        for _, _, amounts in pieces:
            total += sum(cast("list[Number]", amounts))
        return cls._new(total, date, pieces)

    @classmethod
    def _from_number(cls, number: Figure) -> Day:
        """Return an instance of the subclass that matches the number's type."""
        return IntDay(number) if isinstance(number, int) else FloatDay(number)

    @classmethod
    def _plain(cls, number: Figure) -> Figure:
        """Convert a `Day`, or BSON's subclass of `int`, to the built-in type of number."""
        return number.real


class IntDay(Day, int):  # type: ignore[misc]
    pass


class FloatDay(Day, float):
    pass
