"""The histogram, which gives percentiles of readings such as response times.

Its amount counts readings in buckets whose sizes grow geometrically, as DDSketch does. Two amounts
merge by adding their buckets.
"""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from fractions import Fraction
from functools import partial
from math import ceil, log
from typing import cast

from .._api.declarations import Declared
from .._api.kind import Kind, Measure, checked_number, writer
from .._api.options import MonthStart, TimezoneOption
from .._api.tracker import Tracker
from .._results.summaries import (
    ReadingStatistics,
    SummaryDay,
    SummaryLike,
    SummarySeries,
    count_of,
    max_of,
    mean_of,
    min_of,
)
from .._results.timeline import Figure, Number
from .._storage.encoding.codec import Holder, finite
from .._storage.sketches.codec import SketchCodec
from .._storage.sketches.layout import InPacks
from .._storage.values.bson_values import BsonValue, Doc
from .._time.moments import When
from ..errors import InputError

# Bucket n counts the readings above _ZERO * _GROWTH ** (n - 1), up to _ZERO * _GROWTH ** n. The
# middle of a bucket is within 1% of each of its readings. Bucket -n counts the negative readings of
# the same sizes, and bucket 0 counts the readings whose size is at most _ZERO.
_ZERO = 1e-9
_GROWTH = 1.02
_LOG_ZERO = log(_ZERO)
_BUCKETS_PER_LOG = 1 / log(_GROWTH)


class Readings(dict[str, BsonValue]):
    """The amount: `min`, `max`, `sum`, `count`, and `buckets`, a dict of counts by bucket."""

    __slots__ = ("declared_percentile",)
    declared_percentile: float  # The percentile that the tracker was declared with.

    def __repr__(self) -> str:
        return f"{self['count']} readings from {self['min']} to {self['max']}"

    def __copy__(self) -> Readings:
        duplicate = Readings(self, buckets=dict(self["buckets"]))
        duplicate.declared_percentile = self.declared_percentile
        return duplicate

    def __add__(self, other: Readings) -> Readings:
        total = copy(self)
        total += other
        return total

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
        rank = ceil(Fraction(str(percent)) * self["count"] / 100)
        if rank <= 1:
            return float(self["min"])
        if rank >= self["count"]:
            return float(self["max"])
        seen = 0
        for bucket in sorted(self["buckets"]):
            seen += self["buckets"][bucket]
            if seen >= rank:
                break
        return float(min(max(_middle_of(bucket), self["min"]), self["max"]))


def _middle_of(bucket: int) -> float:
    if bucket == 0:
        return 0
    size = _ZERO * _GROWTH ** abs(bucket) * 2 / (_GROWTH + 1)
    return size if bucket > 0 else -size


class _HistogramCodec(SketchCodec[Readings]):
    fields = ("min", "max", "sum", "count", "buckets")

    def __init__(self, declared_percentile: float) -> None:
        self._declared_percentile = declared_percentile

    def from_values(self, values: Collection[Number]) -> Readings:
        buckets: dict[int, int] = {}
        for value in values:
            size = abs(value)
            bucket = 0
            if size > _ZERO:
                bucket = max(ceil((log(size) - _LOG_ZERO) * _BUCKETS_PER_LOG), 1)
            if value < 0:
                bucket = -bucket
            buckets[bucket] = buckets.get(bucket, 0) + 1
        total = sum(map(float, values))
        readings = Readings(
            min=min(values), max=max(values), sum=total, count=len(values), buckets=buckets
        )
        readings.declared_percentile = self._declared_percentile
        return readings

    def to_values(self, amount: Readings) -> Collection[Number] | None:
        """The smallest and the largest reading are exact, so up to two readings are known."""
        count = amount["count"]
        return [amount["min"], amount["max"]][:count] if count <= 2 else None

    def to_fields(self, amount: Readings) -> Doc:
        buckets = {str(bucket): count for bucket, count in amount["buckets"].items()}
        return {**amount, "buckets": buckets}

    def fingerprint(self, amount: Readings) -> object:
        """The last digits of the sum depend on the order in which the readings were added."""
        return {field: value for field, value in amount.items() if field != "sum"}

    def from_fields(self, fields: Holder) -> Readings:
        readings = Readings({name: finite(fields[name]) for name in ("min", "max", "sum", "count")})
        readings["buckets"] = {int(bucket): count for bucket, count in fields["buckets"].items()}
        if sum(readings["buckets"].values()) != readings["count"]:
            raise ValueError("its buckets do not add up to its count")
        readings.declared_percentile = self._declared_percentile
        return readings


def _checked_percent(value: object) -> Number:
    percent = checked_number(value)
    if not 0 <= percent <= 100:
        raise InputError(f"A percentile is from 0 to 100, such as 95, not {value}.")
    return percent


def _percentile_of(percent: float, readings: Readings | None) -> float | None:
    return None if readings is None else readings.percentile(percent)


class _WithPercentiles(ReadingStatistics):
    def percentile(self, percent: float) -> float | None:
        """Compute any percentile of all the readings. No query is sent.

        Args:
            percent: A number from 0 to 100, such as 99.

        Returns:
            The reading at that rank, within 1%, or `None` if there are no readings.

        Raises:
            InputError: `percent` is out of range.
        """
        percent = _checked_percent(percent)
        return _percentile_of(percent, cast("Readings | None", self._merged_summary()))


class Percentile(_WithPercentiles, SummaryDay):
    """A histogram's declared percentile for a day, or for another period.

    A `Percentile` is a real `float`, and has the statistics of all of the period's readings. A
    period with no readings is `None` instead.

    Examples:
        >>> for seconds in (0.1, 0.2, 0.9):
        ...     page.load_time.observe(seconds)
        >>> day = page.load_time.today
        >>> day, round(day.percentile(50), 1), day.readings
        (0.9, 0.2, 3)
    """

    @classmethod
    def _number_of(cls, summary: SummaryLike) -> Number:
        readings = cast("Readings", summary)
        return readings.percentile(readings.declared_percentile)

    @classmethod
    def _from_number(cls, number: Figure) -> Percentile:
        return FloatPercentile(number)


class FloatPercentile(Percentile, float):
    pass


class PercentileSeries(_WithPercentiles, SummarySeries[Percentile | None]):
    """A histogram's `Series`. Its statistics cover every reading, and it has no `sum`."""

    _day = Percentile


class Histogram(Tracker[Percentile | None, PercentileSeries, Number | None]):
    """One document's histogram, such as `page.load_time`.

    Each day is a `Percentile`, or `None` if the day has no readings. The stored size of an hour
    hardly grows with its readings. Every read sends a query.
    """

    __slots__ = ()

    @writer
    def observe(self, value: float, at: When | None = None) -> None:
        """Record a reading.

        Args:
            value: The reading, as an `int` or a `float`.
            at: When the reading was taken, as a date, a datetime or text. The default is now.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The value is not finite, or the time is ambiguous.
            UsageError: The value is not a number.

        Examples:
            >>> page.load_time.observe(0.231)
            >>> page.load_time.last_days(2)
            [None, 0.231]
        """
        self._write(checked_number(value), at)


def histogram(
    name: str | None = None,
    *,
    percentile: float = 50,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    month_start: MonthStart = 1,
) -> Declared[Histogram, Percentile | None, PercentileSeries, Number | None]:
    """Declare a histogram, which gives percentiles of readings such as response times.

    Args:
        name: The name to store the histogram under. The default is the attribute's name.
        percentile: The percentile, from 0 to 100, that is the value of each day and the figure in
            rankings. Any other percentile can still be read.
        timezone: As in `track`.
        buffer_seconds: As in `track`.
        month_start: As in `track`.

    Returns:
        The declaration, to assign to an attribute of the model. On a document, that attribute is
        a `Histogram`.

    Raises:
        DeclarationError: An option is not valid, or the model is an embedded document.
        InputError: `percentile` is out of range.

    Examples:
        >>> class Endpoint(Tracking, Document):
        ...     latency = histogram(percentile=99)
        >>> endpoint = Endpoint().save()
        >>> endpoint.latency.observe(0.25)
        >>> endpoint.latency.today
        0.25
    """
    declared_percentile = _checked_percent(percentile)
    columns: dict[str, Measure[Readings]] = {}
    for percent in (declared_percentile, 50, 99):
        columns[f"p{percent:g}"] = partial(_percentile_of, percent)
    kind: Kind[Readings] = Kind(
        "histogram",
        InPacks(_HistogramCodec(declared_percentile)),
        PercentileSeries,
        measures={
            "percentile": partial(_percentile_of, declared_percentile),
            "mean": mean_of,
            "max": max_of,
            "min": min_of,
        },
        columns={**columns, "max": max_of, "readings": count_of},
        details=("min", "max", "mean", "readings"),
        options={"percentile": declared_percentile},
    )
    return Declared(Histogram, kind, name, timezone, buffer_seconds, None, month_start)
