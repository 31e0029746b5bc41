"""The gauge: an amount sums up some readings, and a day is its last one."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._api.declarations import Declared, KeepDays, MonthStart, TimezoneOption
from .._api.kind import Kind, number, writer
from .._api.tracker import Tracker
from .._results.summaries import SummaryDay, SummarySeries, count_of, max_of, mean_of, min_of
from .._results.timeline import Amount, Number
from .._storage.codec import MAX, MIN, SUM, Codec, Fields, Holder
from .._storage.in_document import InDocument
from .._storage.trackoid import TrackoidCodec
from .._time.moments import When, instant_of


class Summary(Fields):
    operators = {"last": MAX, "min": MIN, "max": MAX, "sum": SUM, "count": SUM}

    @classmethod
    def of(cls, value: Number, microseconds: int, order: int = 0) -> Summary:
        # `$max` compares `last` field by field, so the order of these three matters.
        last = {"at": microseconds, "order": order, "value": value}
        total = float(value)  # So that it cannot overflow.
        return cls(last=last, min=value, max=value, sum=total, count=1)


class _SetOnACounter(TrackoidCodec):
    """Trackoid has no gauges, so its users `set` a counter. Each such slot is one reading."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.sub_hour_hashes = ()  # An hour's total is no reading, if the hour has parts.

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        values: dict[int, Number] = {}
        super().decode(holder, day, True, values)
        for start, value in values.items():
            reading = Summary.of(value, start * 10**6)
            slots[start] = slots[start] + reading if start in slots else reading


def _last_of(summary: Amount | None) -> Number | None:
    return None if summary is None else Reading._figure(summary).real


class Reading(SummaryDay):
    """The last reading that a gauge took in a day, or in another bucket."""

    @classmethod
    def _figure(cls, summary: Amount) -> Number:
        value: Number = summary["last"]["value"]
        return value


if not TYPE_CHECKING:

    class IntReading(Reading, int): ...

    class FloatReading(Reading, float): ...


class ReadingSeries(SummarySeries[Reading | None]):
    _day = Reading


class Gauge(Tracker[Reading | None, ReadingSeries]):
    """Keeps readings: each slot's latest, least, greatest and mean."""

    __slots__ = ()

    @writer
    def set(self, value: float, at: When | None = None) -> None:
        """Add a reading. Each one counts, even several in an hour or out of order."""
        global _order
        value, instant, zone = number(value), time.time(), None
        if at is not None:
            zone = self._zone()
            instant = instant_of(at, zone)
        _order = max(_order + 1, time.time_ns())  # Of two for one instant, the later written wins.
        self._write(Summary.of(value, round(instant * 1e6), _order), at, zone)

    def _shown(self) -> Reading | None:
        return self.last_value


_order = 0
_KIND = Kind(
    "gauge",
    InDocument(lambda name: [Codec(f"{name}_readings", Summary), _SetOnACounter(name)]),
    ReadingSeries,
    measures={"mean": mean_of, "max": max_of, "min": min_of, "last": _last_of},
    columns={"mean": mean_of, "min": min_of, "max": max_of, "last": _last_of, "readings": count_of},
    is_level=True,
    details=("min", "max", "mean", "readings"),
)


def gauge(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: KeepDays = "auto",
    month_start: MonthStart = 1,
) -> Declared[Gauge, Reading | None, ReadingSeries]:
    """Declare a gauge, which keeps readings instead of counts. The options are `track()`'s."""
    return Declared(Gauge, _KIND, name, timezone, buffer_seconds, keep_days, month_start)
