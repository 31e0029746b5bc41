"""Results for the kinds that keep readings, whose amounts have a min, a max, a sum and a count."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from ..errors import UsageError
from .day import Day, Piece
from .series import Series
from .timeline import Amount, Number, add_up

T = TypeVar("T", bound=Day | None)


def count_of(summary: Amount | None) -> int:
    return 0 if summary is None else int(summary["count"])


def min_of(summary: Amount | None) -> Number | None:
    return None if summary is None else summary["min"].real


def max_of(summary: Amount | None) -> Number | None:
    return None if summary is None else summary["max"].real


def mean_of(summary: Amount | None) -> float | None:
    return None if summary is None else float(summary["sum"] / summary["count"])


class OfReadings:
    """What is exact of any number of readings. Each is `None` if there are none."""

    _summary: Amount

    @property
    def readings(self) -> int:
        """How many there are."""
        return count_of(self._summary)

    @property
    def min(self) -> Number | None:
        return min_of(self._summary)

    @property
    def max(self) -> Number | None:
        return max_of(self._summary)

    @property
    def mean(self) -> float | None:
        return mean_of(self._summary)


class SummaryDay(OfReadings, Day):
    """One figure that stands for a day's readings. A day without any is `None`."""

    @classmethod
    def _figure(cls, summary: Amount) -> Number:
        raise NotImplementedError

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Any:
        if (summary := _merged(pieces)) is None:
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
    def _summary(self) -> Amount:
        return _merged(piece for _, pieces in self._pieces() for piece in pieces)


def _merged(pieces: Iterable[Piece]) -> Amount | None:
    return add_up(amount for _, _, amounts in pieces for amount in amounts)
