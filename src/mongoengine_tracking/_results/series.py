"""A real list of values that also knows their dates."""

from __future__ import annotations

import datetime as dt
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, SupportsIndex, TypeVar, get_args, overload

from .._time.periods import Unit, periods
from .._time.spans import Span, to_date
from .._time.zones import Zone
from ..errors import InputError, UsageError
from .day import Day, Piece, bucket_value, counted
from .sparkline import Svg, sparkline
from .timeline import Number, Timeline

T = TypeVar("T", bound=Day | None)

# A value's date, and the start and end of the time that it covers.
Bucket = tuple[dt.date, int, int]


class Series(list[T]):
    """Values in time order. Slicing, reversing, sorting and removing keep each with its date."""

    def __init__(
        self, values: Iterable[T], buckets: Iterable[Bucket], zone: Zone, gauge: bool
    ) -> None:
        super().__init__(values)
        self._buckets = tuple(buckets)
        self._zone = zone
        self._gauge = gauge

    @property
    def dates(self) -> list[dt.date]:
        """Each value's date, or its aware start if the buckets are shorter than a day."""
        return [date for date, _ in self.items()]

    def items(self) -> list[tuple[dt.date, T]]:
        return [(bucket[0], value) for bucket, value in self._pairs()]

    def to_dict(self) -> dict[str, Number | None]:
        """Return plain numbers by ISO date, for a chart or pandas."""
        return {date.isoformat(): None if v is None else v.real for date, v in self.items()}

    def sparkline(self, width: int = 120, height: int = 24) -> Svg:
        """Return a small line chart in the text's colour, which templates do not escape."""
        return sparkline(self, width, height)

    @property
    def sum(self) -> Number:
        self._refuse_gauge("sum")
        return sum(self._numbers())

    @property
    def min(self) -> Number | None:
        """The least value, or a gauge's least reading. `None` if there is none."""
        return min(self._numbers("min"), default=None)

    @property
    def max(self) -> Number | None:
        """The greatest value, or a gauge's greatest reading. `None` if there is none."""
        return max(self._numbers("max"), default=None)

    @property
    def mean(self) -> float | None:
        """The mean of the values, or of all of a gauge's readings. `None` if there is none."""
        if not self._numbers():
            return None
        if not self._gauge:
            return self.sum / len(self)
        readings = reduce(add, self._numbers("_readings"))
        return float(readings.sum / readings.count)

    def plus(self, other: Series[Day]) -> Series[Day]:
        """Add another series with the same dates, value by value."""
        if not isinstance(other, Series):
            raise UsageError(f"plus() takes another Series, not {type(other).__name__}.")
        for series in (self, other):
            series._refuse_gauge("plus")
        if self.dates != other.dates:
            raise InputError("These series have different dates. Read both over the same range.")
        return Series(map(add, self, other), self._buckets, self._zone, False)

    def by(self, unit: Unit) -> Series[T]:
        """Regroup into calendar buckets, oldest first, each dated by its period's start."""
        if unit not in get_args(Unit):
            raise InputError(f"Cannot group by {unit!r}. Use one of {', '.join(get_args(Unit))}.")
        zone = self._zone
        spans: dict[int, Span] = {}
        pieces: dict[int, list[Piece]] = {}
        for (_, start, end), value in sorted(self._pairs(), key=lambda pair: pair[0][1]):
            shares = list(periods(Span(start, end), unit, zone))
            for period, share in shares:
                spans[period] = Span(spans.get(period, share).start, share.end)
                pieces.setdefault(period, [])
                for piece in () if value is None else value._pieces:
                    whole = len(shares) == 1
                    pieces[period].append(piece if whole else _share(piece, share, start, end))

        def label(start: int) -> dt.date:
            return zone.moment(start) if unit == "hour" else to_date(zone.day_at(start))

        buckets = [(label(period), span.start, span.end) for period, span in spans.items()]
        values = (
            bucket_value(bucket[0], tuple(group), self._gauge)
            for bucket, group in zip(buckets, pieces.values(), strict=True)
        )
        return Series(values, buckets, zone, self._gauge)

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Series[T]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> T | Series[T]:
        if isinstance(index, slice):
            return Series(super().__getitem__(index), self._buckets[index], self._zone, self._gauge)
        return super().__getitem__(index)

    def copy(self) -> Series[T]:
        return self[:]

    def reverse(self) -> None:
        self._rearrange(list.reverse)

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        rank = key or (lambda value: value)
        self._rearrange(lambda pairs: pairs.sort(key=lambda p: rank(p[1]), reverse=reverse))

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        self._rearrange(lambda pairs: pairs.__delitem__(index))

    def pop(self, index: SupportsIndex = -1) -> T:
        value = self[index]
        del self[index]
        return value

    def remove(self, value: T) -> None:
        del self[self.index(value)]

    def _rearrange(self, change: Callable[[list[tuple[Bucket, T]]], None]) -> None:
        pairs = self._pairs()
        change(pairs)
        self[:] = [value for _, value in pairs]
        self._buckets = tuple(bucket for bucket, _ in pairs)

    def _pairs(self) -> list[tuple[Bucket, T]]:
        if len(self) != len(self._buckets):
            raise UsageError("Values added to a Series have no dates. Add them to list(series).")
        return list(zip(self._buckets, self, strict=True))

    def _numbers(self, of_reading: str = "real") -> list[Any]:
        name = of_reading if self._gauge else "real"
        return [getattr(value, name) for value in self if value is not None]

    def _refuse_gauge(self, name: str) -> None:
        if self._gauge:
            raise UsageError(f"A gauge's readings have no {name}. Use min, max or mean.")


def build(timeline: Timeline, buckets: Sequence[Bucket], zone: Zone, gauge: bool) -> Series[Any]:
    """Put each slot in the bucket that its start falls in. The buckets are adjacent."""
    starts, amounts = timeline
    values = []
    low = bisect_left(starts, buckets[0][1]) if buckets else 0
    for date, _, end in buckets:
        high = bisect_left(starts, end, low)
        pieces = ((zone, starts[low:high], own := amounts[low:high]),)
        values.append(
            bucket_value(date, pieces, gauge) if gauge else counted(date, sum(own), pieces)
        )
        low = high
    return Series(values, buckets, zone, gauge)


def _share(piece: Piece, share: Span, start: int, end: int) -> Piece:
    """Return the slots in `share`, of a piece whose bucket runs from `start` to `end`."""
    zone, starts, amounts = piece
    if starts and not (start <= starts[0] and starts[-1] < end):
        raise InputError(
            "This series adds days of different zones, so it cannot be split. "
            "Call by() on each series first, or read both with one in_zone()."
        )
    low, high = bisect_left(starts, share.start), bisect_left(starts, share.end)
    return zone, starts[low:high], amounts[low:high]
