"""The results that gauges and histograms share.

The amount of both kinds is a *summary* of readings: a dict with at least their `min`, `max`, `sum`
and `count`. A period with no readings has no summary, which is written as `None`.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from typing import NoReturn, Protocol, cast

from ..errors import UsageError
from .day import Day, Piece, amounts_in
from .series import Series, ValueT
from .timeline import Number, add_up


class SummaryLike(Protocol):
    """The amount of a gauge or of a histogram, as far as the two are alike."""

    def __getitem__(self, field: str, /) -> Number: ...


def count_of(summary: SummaryLike | None) -> int:
    return 0 if summary is None else int(summary["count"])


def min_of(summary: SummaryLike | None) -> Number | None:
    return None if summary is None else summary["min"].real  # `real` turns an Int64 into an int.


def max_of(summary: SummaryLike | None) -> Number | None:
    return None if summary is None else summary["max"].real


def mean_of(summary: SummaryLike | None) -> float | None:
    return None if summary is None else float(summary["sum"] / summary["count"])


class ReadingStatistics:
    """The statistics that a gauge's or a histogram's `Day` and `Series` both have.

    Each statistic is exact, and covers every reading in the day or the series.
    """

    def _merged_summary(self) -> SummaryLike | None:
        raise NotImplementedError

    @property
    def readings(self) -> int:
        """The number of readings."""
        return count_of(self._merged_summary())

    @property
    def min(self) -> Number | None:
        """The smallest reading, or `None` if there are no readings."""
        return min_of(self._merged_summary())

    @property
    def max(self) -> Number | None:
        """The largest reading, or `None` if there are no readings."""
        return max_of(self._merged_summary())

    @property
    def mean(self) -> float | None:
        """The average of the readings, or `None` if there are no readings."""
        return mean_of(self._merged_summary())


class SummaryDay(ReadingStatistics, Day):
    """The one number that stands for a day's readings. A day without readings is `None`."""

    _summary: SummaryLike

    @property
    def hourly(self) -> list[Number | None]:  # type: ignore[override]
        """The 24 values by local clock hour. An hour without readings is `None`."""
        return cast("list[Number | None]", self._hourly_figures())

    def _merged_summary(self) -> SummaryLike:
        return self._summary

    @classmethod
    def _number_of(cls, summary: SummaryLike) -> Number:
        """Return the number that stands for the readings, such as the last reading."""
        raise NotImplementedError

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Day | None:
        summary = _summary_of(pieces)
        if summary is None:
            return None
        day = cast("SummaryDay", cls._new(cls._number_of(summary), date, pieces))
        day._summary = summary
        return day


class SummarySeries(ReadingStatistics, Series[ValueT, Number | None]):
    """A series whose `min`, `max` and `mean` cover all of its readings, not only its values."""

    @property
    def sum(self) -> NoReturn:
        """Raises `UsageError`, because readings do not add up."""
        raise UsageError(
            "The readings of a gauge or a histogram have no sum. Use min, max or mean."
        )

    def _merged_summary(self) -> SummaryLike | None:
        return _summary_of(self._all_pieces())


def _summary_of(pieces: Iterable[Piece]) -> SummaryLike | None:
    return cast("SummaryLike | None", add_up(amounts_in(pieces)))
