"""The gauge, which keeps readings of a level, such as a temperature or a queue's length.

Its amount is a summary of the readings in one slot, and the value of a day is the last reading.
"""

from __future__ import annotations

import time
from typing import cast

from .._api.declarations import Declared
from .._api.kind import Kind, checked_number, writer
from .._api.options import KeepDays, MonthStart, TimezoneOption
from .._api.tracker import Tracker
from .._results.summaries import (
    SummaryDay,
    SummaryLike,
    SummarySeries,
    count_of,
    max_of,
    mean_of,
    min_of,
)
from .._results.timeline import Amount, Figure, Number
from .._storage.encoding.codec import MAX, MIN, SUM, Fields, FieldsCodec, Holder
from .._storage.encoding.counter_codec import CounterCodec
from .._storage.in_document.layout import InDocument
from .._time.moments import When, instant_of

# The order of this process's latest reading. Of two readings for the same instant, the reading
# that was written later has the higher order, and counts as the last.
_latest_order = 0


class Summary(Fields):
    """The readings of one slot: their last, smallest and largest, their sum and their count."""

    operators = {"last": MAX, "min": MIN, "max": MAX, "sum": SUM, "count": SUM}

    @classmethod
    def of_reading(cls, value: Number, microseconds: int, order: int = 0) -> Summary:
        # `$max` compares `last` field by field, so the order of these three fields matters.
        last = {"at": microseconds, "order": order, "value": value}
        total = float(value)  # A float cannot overflow as readings are added.
        return cls(last=last, min=value, max=value, sum=total, count=1)


class _CounterAsReadings(CounterCodec):
    """Reads each slot of a counter as one reading.

    Trackoid has no gauges, so its users `set` a counter. This codec lets a gauge take over that
    data. Nothing is written through it.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.sub_hour_hashes = ()  # The parts are always needed, as their sum is not a reading.

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        values: dict[int, Amount] = {}
        super().decode(holder, day, True, values)
        for start, value in values.items():
            reading = Summary.of_reading(cast("Number", value), start * 10**6)
            slots[start] = slots[start] + reading if start in slots else reading


def _last_of(amount: Summary | None) -> Number | None:
    if amount is None:
        return None
    return Reading._number_of(amount).real


class Reading(SummaryDay):
    """A gauge's last reading in a day, or in another period.

    A `Reading` is a real `int` or `float`, and has the statistics of all of the period's readings.
    A period with no readings is `None` instead.

    Examples:
        >>> page.readers_online.set(40)
        >>> page.readers_online.set(10)
        >>> reading = page.readers_online.today
        >>> reading, reading.max, reading.mean, reading.readings
        (10, 40, 25.0, 2)
    """

    @classmethod
    def _number_of(cls, summary: SummaryLike) -> Number:
        value: Number = cast("Summary", summary)["last"]["value"]
        return value

    @classmethod
    def _from_number(cls, number: Figure) -> Reading:
        return IntReading(number) if isinstance(number, int) else FloatReading(number)


class IntReading(Reading, int):  # type: ignore[misc]
    pass


class FloatReading(Reading, float):
    pass


class ReadingSeries(SummarySeries[Reading | None]):
    """A gauge's `Series`. Its `min`, `max` and `mean` cover every reading, and it has no `sum`."""

    _day = Reading


class Gauge(Tracker[Reading | None, ReadingSeries, Number | None]):
    """One document's gauge, such as `page.readers_online`.

    Each day is a `Reading`, or `None` if the day has no readings. The gauge's figure in `overall`
    and in rankings is the mean. As text, a gauge is its last reading.
    """

    __slots__ = ()

    @writer
    def set(self, value: float, at: When | None = None) -> None:
        """Record a reading. Every reading counts, even if several share an hour or come late.

        Args:
            value: The reading, as an `int` or a `float`.
            at: When the reading was taken, as a date, a datetime or text. The default is now.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The value is not finite, or the time is ambiguous.
            UsageError: The value is not a number.

        Examples:
            >>> page.readers_online.set(12)
            >>> page.readers_online.last_days(2)
            [None, 12]
        """
        global _latest_order
        value = checked_number(value)
        zone = None
        instant = time.time()
        if at is not None:
            zone = self._zone()
            instant = instant_of(at, zone)
        _latest_order = max(_latest_order + 1, time.time_ns())
        self._write(Summary.of_reading(value, round(instant * 1e6), _latest_order), at, zone)

    def _figure_as_text(self) -> Reading | None:
        return self.last_value


_GAUGE: Kind[Summary] = Kind(
    "gauge",
    InDocument(lambda name: [FieldsCodec(f"{name}_readings", Summary), _CounterAsReadings(name)]),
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
) -> Declared[Gauge, Reading | None, ReadingSeries, Number | None]:
    """Declare a gauge, which keeps readings of a level instead of adding up counts.

    Args:
        name: The name to store the gauge under. The default is the attribute's name.
        timezone: As in `track`.
        buffer_seconds: As in `track`.
        keep_days: As in `track`.
        month_start: As in `track`.

    Returns:
        The declaration, to assign to an attribute of the model. On a document, that attribute is
        a `Gauge`.

    Raises:
        DeclarationError: An option is not valid.

    Examples:
        >>> class Room(Tracking, Document):
        ...     temperature = gauge()
        >>> room = Room().save()
        >>> room.temperature.set(21.5)
        >>> room.temperature.today
        21.5
    """
    return Declared(Gauge, _GAUGE, name, timezone, buffer_seconds, keep_days, month_start)
