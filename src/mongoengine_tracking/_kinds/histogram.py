"""Percentiles: an amount counts readings in logarithmic buckets, as DDSketch does."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from fractions import Fraction
from functools import partial
from math import ceil, log
from typing import TYPE_CHECKING, Any

from .._api.declarations import Declared, MonthStart, TimezoneOption
from .._api.kind import Kind, number, writer
from .._api.tracker import Tracker
from .._results.summaries import (
    OfReadings,
    SummaryDay,
    SummarySeries,
    count_of,
    max_of,
    mean_of,
    min_of,
)
from .._results.timeline import Number
from .._storage.codec import Holder, finite
from .._storage.documents import Doc
from .._storage.sketches import InSlots, SketchCodec
from .._time.moments import When
from ..errors import InputError

# Bucket n holds the sizes above _ZERO * _GROWTH ** (n - 1), up to the next. Its middle is within
# 1/101 of each. Negative readings have the negative numbers, and 0 has all up to _ZERO.
_ZERO, _GROWTH = 1e-9, 1.02
_PER_LOG, _LOG_ZERO = 1 / log(_GROWTH), log(_ZERO)


class Readings(dict[str, Any]):
    """`min`, `max`, `sum`, `count`, and `buckets` by their numbers. `shown` is a percentile."""

    __slots__ = ("shown",)

    shown: float

    def __repr__(self) -> str:
        return f"{self['count']} readings from {self['min']} to {self['max']}"

    def __copy__(self) -> Readings:
        same = Readings(self, buckets=dict(self["buckets"]))
        same.shown = getattr(self, "shown", 50)
        return same

    def __add__(self, other: Readings) -> Readings:
        return copy(self).__iadd__(other)

    def __iadd__(self, other: Readings) -> Readings:
        if other["min"] < self["min"]:
            self["min"] = other["min"]
        if other["max"] > self["max"]:
            self["max"] = other["max"]
        self["sum"] += other["sum"]
        self["count"] += other["count"]
        buckets = self["buckets"]
        for bucket, count in other["buckets"].items():
            buckets[bucket] = buckets.get(bucket, 0) + count
        return self

    def percentile(self, percent: float) -> float:
        """Return the reading at the nearest rank, within 1%. The first and the last are exact."""
        rank, seen = ceil(Fraction(str(percent)) * self["count"] / 100), 0
        if not 1 < rank < self["count"]:
            return float(self["min" if rank <= 1 else "max"])
        for bucket in sorted(self["buckets"]):
            if (seen := seen + self["buckets"][bucket]) >= rank:
                break
        size = _ZERO * _GROWTH ** abs(bucket) * 2 / (_GROWTH + 1)
        middle = size if bucket > 0 else -size if bucket else 0
        return float(min(max(middle, self["min"]), self["max"]))


class _Codec(SketchCodec):
    fields = ("min", "max", "sum", "count", "buckets")

    def __init__(self, shown: float) -> None:
        self._shown = shown

    def of_values(self, values: Sequence[Number]) -> Readings:
        buckets: dict[int, int] = {}
        for value in values:
            size = abs(value)
            bucket = max(ceil((log(size) - _LOG_ZERO) * _PER_LOG), 1) if size > _ZERO else 0
            if value < 0:
                bucket = -bucket
            buckets[bucket] = buckets.get(bucket, 0) + 1
        total = sum(map(float, values))
        return Readings(
            min=min(values), max=max(values), sum=total, count=len(values), buckets=buckets
        )

    def update(self, amount: Readings) -> Doc:
        buckets = {f"buckets.{bucket}": count for bucket, count in amount["buckets"].items()}
        return {
            "$inc": {"sum": amount["sum"], "count": amount["count"], **buckets},
            "$min": {"min": amount["min"]},
            "$max": {"max": amount["max"]},
        }

    def amount(self, fields: Holder) -> Readings:
        readings = Readings({name: finite(fields[name]) for name in ("min", "max", "sum", "count")})
        readings["buckets"] = {int(bucket): count for bucket, count in fields["buckets"].items()}
        if sum(readings["buckets"].values()) != readings["count"]:
            raise ValueError("its buckets do not add up to its count")
        readings.shown = self._shown
        return readings


def _percent(value: object) -> Number:
    if not 0 <= (percent := number(value)) <= 100:
        raise InputError(f"A percentile is from 0 to 100, such as 95, not {value}.")
    return percent


def _percentile_of(percent: float, summary: Readings | None) -> float | None:
    return None if summary is None else summary.percentile(percent)


class _WithPercentiles(OfReadings):
    def percentile(self, percent: float) -> float | None:
        """Return any percentile of all the readings, within 1%."""
        return _percentile_of(_percent(percent), self._summary)


class Percentile(_WithPercentiles, SummaryDay):
    """The declared percentile of a day's readings, or of another bucket's."""

    @classmethod
    def _figure(cls, summary: Readings) -> Number:
        return summary.percentile(summary.shown)


if not TYPE_CHECKING:

    class FloatPercentile(Percentile, float): ...


class PercentileSeries(_WithPercentiles, SummarySeries[Percentile | None]):
    _day = Percentile


class Histogram(Tracker[Percentile | None, PercentileSeries]):
    """Keeps the spread of its readings, in a size that their number does not change."""

    __slots__ = ()

    @writer
    def observe(self, value: float, at: When | None = None) -> None:
        """Add a reading."""
        self._write(number(value), at)


def histogram(
    name: str | None = None,
    *,
    percentile: float = 50,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    month_start: MonthStart = 1,
) -> Declared[Histogram, Percentile | None, PercentileSeries]:
    """Declare a histogram, whose days are one `percentile`. The other options are `track()`'s."""
    shown = _percent(percentile)
    kind = Kind(
        "histogram",
        InSlots(_Codec(shown)),
        PercentileSeries,
        measures={
            "percentile": partial(_percentile_of, shown),
            "mean": mean_of,
            "max": max_of,
            "min": min_of,
        },
        columns={
            **{f"p{percent:g}": partial(_percentile_of, percent) for percent in (shown, 50, 99)},
            "max": max_of,
            "readings": count_of,
        },
        details=("min", "max", "mean", "readings"),
        options={"percentile": shown},
    )
    return Declared(Histogram, kind, name, timezone, buffer_seconds, None, month_start)
