"""A real list of values that also knows their dates."""

from __future__ import annotations

import datetime as dt
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from operator import add
from typing import Any, ClassVar, SupportsIndex, TypeVar, overload

from .._time.periods import Bucket, Unit, check_unit, label, periods
from .._time.spans import Span
from .._time.zones import Zone
from ..errors import InputError, UsageError
from .day import Day, Piece
from .sparkline import Svg, sparkline
from .timeline import Number, Timeline

T = TypeVar("T", bound=Day | None)
SelfT = TypeVar("SelfT", bound="Series[Any]")


class Series(list[T]):
    """Values in time order. Slicing, reversing, sorting and removing keep each with its date."""

    _day: ClassVar[type[Day]] = Day

    def __init__(
        self,
        values: Iterable[T],
        buckets: Iterable[Bucket],
        zone: Zone,
        month_start: int | None = 1,
    ) -> None:
        super().__init__(values)
        self._buckets = tuple(buckets)
        self._zone = zone
        self._month_start = month_start

    @classmethod
    def _from_timeline(
        cls: type[SelfT],
        timeline: Timeline,
        buckets: Sequence[Bucket],
        zone: Zone,
        month_start: int | None = 1,
        blanks: dict[int, Any] | None = None,
    ) -> SelfT:
        """Put each slot of a timeline in the bucket that it starts in. The buckets are adjacent.

        Series of the same buckets can share their empty values through `blanks`, since a breakdown
        may have thousands of keys with a few counts each.
        """
        starts, amounts = timeline
        value_of, values = cls._day._from_slots, []
        if blanks is None:
            blanks = {}
        low = bisect_left(starts, buckets[0][1]) if buckets else 0
        for index, (date, _, end) in enumerate(buckets):
            high = bisect_left(starts, end, low)
            if high > low:
                values.append(value_of(date, ((zone, starts[low:high], amounts[low:high]),)))
            else:
                if index not in blanks:
                    blanks[index] = value_of(date, ())
                values.append(blanks[index])
            low = high
        return cls(values, buckets, zone, month_start)

    @property
    def dates(self) -> list[dt.date]:
        """Each value's date, or its aware start if the buckets are shorter than a day."""
        return [date for date, _ in self.items()]

    def items(self) -> list[tuple[dt.date, T]]:
        return [(bucket[0], value) for bucket, value in self._pairs()]

    def to_dict(self) -> dict[str, Number | None]:
        """Return plain numbers by ISO date, for a chart or pandas."""
        return {
            date.isoformat(): None if v is None else self._day._plain(v) for date, v in self.items()
        }

    def sparkline(self, width: int = 120, height: int = 24) -> Svg:
        """Return a small line chart in the text's colour, which templates do not escape."""
        return sparkline(self, width, height)

    @property
    def sum(self) -> Number:
        return sum(self._numbers())

    @property
    def min(self) -> Number | None:
        return min(self._numbers(), default=None)

    @property
    def max(self) -> Number | None:
        return max(self._numbers(), default=None)

    @property
    def mean(self) -> float | None:
        return self.sum / len(self) if self else None

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Or numpy would take our `sum`, `mean`, `min` and `max` for an array's methods."""

        def plain(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(plain, value))
            return list(value) if isinstance(value, Series) else value

        return function(*plain(args), **{name: plain(value) for name, value in kwargs.items()})

    def plus(self, other: Series[Day]) -> Series[Day]:
        """Add another series of totals with the same dates, value by value."""
        if not isinstance(other, Series):
            raise UsageError(f"plus() takes another Series, not {type(other).__name__}.")
        _ = self.sum, other.sum  # A kind whose values do not add up refuses this.
        if self.dates != other.dates:
            raise InputError("These series have different dates. Read both over the same range.")
        return type(self)(map(add, self, other), self._buckets, self._zone, self._month_start)  # type: ignore[return-value]

    def by(self: SelfT, unit: Unit) -> SelfT:
        """Regroup into calendar buckets, oldest first, each dated by its period's start."""
        check_unit(unit, sum(end - start for _, start, end in self._buckets))
        zone = self._zone
        spans: dict[int, Span] = {}
        pieces: dict[int, list[Piece]] = {}
        for (_, start, end), own in sorted(self._pieces(), key=lambda pair: pair[0][1]):
            shares = list(periods(Span(start, end), unit, zone, self._month_start))
            for period, share in shares:
                spans[period] = Span(spans.get(period, share).start, share.end)
                shared = own if len(shares) == 1 else (_share(p, share, start, end) for p in own)
                pieces.setdefault(period, []).extend(shared)

        buckets = [
            (label(period, unit, zone), span.start, span.end) for period, span in spans.items()
        ]
        values = (
            self._day._from_slots(bucket[0], tuple(group))
            for bucket, group in zip(buckets, pieces.values(), strict=True)
        )
        return type(self)(values, buckets, zone, self._month_start)

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self: SelfT, index: slice) -> SelfT: ...
    def __getitem__(self, index: SupportsIndex | slice) -> T | Series[T]:
        if isinstance(index, slice):
            return type(self)(
                super().__getitem__(index), self._buckets[index], self._zone, self._month_start
            )
        return super().__getitem__(index)

    def copy(self: SelfT) -> SelfT:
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

    def _pieces(self) -> list[tuple[Bucket, tuple[Piece, ...]]]:
        pairs = self._pairs()
        if any(v is not None and getattr(v, "date", None) != bucket[0] for bucket, v in pairs):
            raise UsageError(
                "A value of this Series was replaced, so its hours are unknown. "
                "Regroup first, and then change list(series)."
            )
        return [(bucket, () if value is None else value._pieces) for bucket, value in pairs]

    def _numbers(self) -> list[Any]:
        return [self._day._plain(value) for value in self if value is not None]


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
