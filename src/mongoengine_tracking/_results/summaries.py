"""Results for the kinds that keep readings, whose amounts have a min, a max, a sum and a count."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from functools import reduce
from operator import iadd
from typing import Any, NoReturn, TypeVar

from ..errors import UsageError
from .day import Day, Piece
from .series import Series
from .timeline import Amount, Number

T = TypeVar("T", bound=Day | None)


class OfReadings:
    """What is exact of any number of readings. Each is `None` if there are none."""

    _summary: Amount

    @property
    def readings(self) -> int:
        """How many there are."""
        return int(self._field("count") or 0)

    @property
    def min(self) -> Number | None:
        return self._field("min")

    @property
    def max(self) -> Number | None:
        return self._field("max")

    @property
    def mean(self) -> float | None:
        summary = self._summary
        return summary and float(summary["sum"] / summary["count"])

    def _field(self, name: str) -> Number | None:
        summary = self._summary
        return summary and summary[name]  # type: ignore[no-any-return]


class SummaryDay(OfReadings, Day):
    """One figure that stands for a day's readings. A day without any is `None`."""

    @classmethod
    def _figure(cls, summary: Amount) -> Number:
        raise NotImplementedError

    @classmethod
    def _of(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Any:
        if (summary := merged(pieces)) is None:
            return None
        day = cls._new(cls._figure(summary), date, pieces)
        day._summary = summary
        return day


class SummarySeries(OfReadings, Series[T]):
    """Its minimum, maximum and mean are those of all the readings behind it."""

    @property
    def sum(self) -> NoReturn:
        raise UsageError(
            "The readings of a gauge or a histogram have no sum. Use min, max or mean."
        )

    @property
    def _overall(self) -> Any:
        return self.mean

    @property
    def _summary(self) -> Amount:
        return merged(piece for _, pieces in self._pieces() for piece in pieces)


def merged(pieces: Iterable[Piece]) -> Amount:
    amounts = [amount for piece in pieces for amount in piece[2]]
    return reduce(iadd, amounts[1:], +amounts[0]) if amounts else None
