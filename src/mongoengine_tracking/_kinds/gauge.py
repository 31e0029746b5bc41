"""The gauge: an amount sums up some readings, and a day is its last one."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from .._api.declarations import Declared, KeepDays, MonthStart, TimezoneOption
from .._api.kind import Kind, number, writer
from .._api.tracker import Tracker
from .._results.summaries import SummaryDay, SummarySeries
from .._results.timeline import Amount, Number, Timeline
from .._storage.amounts import MAX, MIN, SUM, Fields
from .._storage.codec import Codec, Holder
from .._storage.pipelines.expressions import Expression, each
from .._storage.trackoid.codec import TrackoidCodec
from .._time.moments import When, instant_of


class Summary(Fields):
    operators = {"last": MAX, "min": MIN, "max": MAX, "sum": SUM, "count": SUM}

    @classmethod
    def of(cls, value: Expression, microseconds: Expression, order: int = 0) -> Summary:
        # `$max` compares `last` field by field, so the order of these three matters.
        last = {"at": microseconds, "order": order, "value": value}
        total = float(value) if isinstance(value, int) else value  # It may not overflow.
        return cls(last=last, min=value, max=value, sum=total, count=1)


class _SetOnACounter(TrackoidCodec):
    """Trackoid has no gauges, so its users `set` a counter. Each such slot is one reading."""

    def decode(self, holder: Holder, day: int, parts: bool) -> Timeline:
        starts, values = super().decode(holder, day, True)
        return Timeline(
            starts, [Summary.of(v, s * 10**6) for s, v in zip(starts, values, strict=True)]
        )

    def slots_on_server(self, source: str, days: range, cut: Collection[int]) -> Expression:
        reading = Summary.of("$$slot.total", {"$multiply": ["$$slot.minute", 60 * 10**6]})
        slots = each("$$slots", "slot", {"minute": "$$slot.minute", **reading})
        return each(super().slots_on_server(source, days, days), "slots", slots)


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
        value, instant = number(value), time.time() if at is None else instant_of(at, self._zone())
        _order = max(_order + 1, time.time_ns())  # Of two for one instant, the later written wins.
        self._write(Summary.of(value, round(instant * 1e6), _order), at)

    def _shown(self) -> Reading | None:
        return self.last_value


_order = 0
_KIND = Kind(
    "gauge",
    lambda name: [Codec(f"{name}_readings", Summary), _SetOnACounter(name)],
    ReadingSeries,
    {
        "mean": {"$cond": ["$$it.count", {"$divide": ["$$it.sum", "$$it.count"]}, None]},
        "max": "$$it.max",
        "min": "$$it.min",
        "last": "$$it.last.value",
    },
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
