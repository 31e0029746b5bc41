"""`Series`: a list of values that also knows their dates."""

from __future__ import annotations

import datetime as dt
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import add
from typing import TYPE_CHECKING, ClassVar, Generic, SupportsIndex, TypeVar, cast, overload

from .._time.periods import Bucket, Unit, check_unit, period_label, split_into_periods
from .._time.spans import Span
from .._time.zones import Zone
from ..errors import InputError, UsageError
from .day import Day, Piece
from .sparkline import Svg, sparkline
from .timeline import FigureT, Number, Timeline

if TYPE_CHECKING:
    from _typeshed import SupportsRichComparison
    from typing_extensions import Self

ValueT = TypeVar("ValueT", bound=Day | None)


class Series(list[ValueT], Generic[ValueT, FigureT]):
    """One value for each day, or for each hour, week or other period, oldest first.

    A `Series` is a real `list`. Slicing, reversing, sorting and removing keep each value with its
    date. To add or replace values, first make a plain list with `list(series)`. Readers return a
    series, and an application does not construct one.

    Examples:
        >>> page.visits.add(2, at="2025-06-14")
        >>> page.visits.add(4)
        >>> series = page.visits.last_days(3)
        >>> series, series.sum, series.max
        ([0, 2, 4], 6, 4)
    """

    _day: ClassVar[type[Day]] = Day  # The class of the values. Each kind of tracker sets its own.

    def __init__(
        self,
        values: Iterable[ValueT],
        buckets: Iterable[Bucket],
        zone: Zone,
        month_start: int | None = 1,
    ) -> None:
        super().__init__(values)
        self._buckets = tuple(buckets)  # For each value: its date, its start and its end.
        self._zone = zone
        self._month_start = month_start

    @classmethod
    def _from_timeline(
        cls,
        timeline: Timeline,
        buckets: Sequence[Bucket],
        zone: Zone,
        month_start: int | None = 1,
        empty_values: dict[int, Day | None] | None = None,
    ) -> Self:
        """Make a series by putting each slot of a timeline in the bucket where the slot starts.

        The buckets must be adjacent. Several series with the same buckets can pass one dict as
        `empty_values` to share their empty days. That saves memory in a breakdown that has
        thousands of keys with a few counts each.
        """
        starts, amounts = timeline
        value_from_slots = cls._day._from_slots
        if empty_values is None:
            empty_values = {}
        values = []
        low = bisect_left(starts, buckets[0][1]) if buckets else 0
        for index, (date, _, end) in enumerate(buckets):
            high = bisect_left(starts, end, low)
            if high > low:
                piece = zone, starts[low:high], amounts[low:high]
                values.append(value_from_slots(date, (piece,)))
            else:
                if index not in empty_values:
                    empty_values[index] = value_from_slots(date, ())
                values.append(empty_values[index])
            low = high
        return cls(cast("list[ValueT]", values), buckets, zone, month_start)

    @property
    def dates(self) -> list[dt.date]:
        """The date of each value. In a series of hours, each is an aware `datetime`."""
        return [date for date, _ in self.items()]

    def items(self) -> list[tuple[dt.date, ValueT]]:
        """Pair each value with its date.

        Returns:
            A list of `(date, value)`.

        Examples:
            >>> page.visits.inc()
            >>> page.visits.last_days(2).items()
            [(datetime.date(2025, 6, 14), 0), (datetime.date(2025, 6, 15), 1)]
        """
        return [(date, value) for (date, _, _), value in self._buckets_and_values()]

    def to_dict(self) -> dict[str, FigureT]:
        """Convert the series for JSON, a chart or pandas.

        Returns:
            A dict of plain numbers, keyed by dates in ISO format.

        Examples:
            >>> page.visits.inc()
            >>> page.visits.last_days(2).to_dict()
            {'2025-06-14': 0, '2025-06-15': 1}
        """
        numbers = {}
        for date, value in self.items():
            numbers[date.isoformat()] = None if value is None else self._day._plain(value)
        return cast("dict[str, FigureT]", numbers)

    def sparkline(self, width: int = 120, height: int = 24) -> Svg:
        """Draw the series as a small line chart, in the colour of the surrounding text.

        Args:
            width: The width in pixels.
            height: The height in pixels.

        Returns:
            A string of inline SVG, which Jinja and Django templates do not escape.

        Raises:
            InputError: The width or the height is under 4.

        Examples:
            >>> page.visits.last_days(7).sparkline()
            '<svg ... width="120" height="24" ...</svg>'
        """
        return sparkline(self, width, height)

    @property
    def sum(self) -> FigureT:
        """The total of the values.

        Only a counter's days add up. The series of the other kinds override this to raise
        `UsageError`.
        """
        return cast("FigureT", sum(self._numbers()))

    @property
    def min(self) -> FigureT | None:
        """The smallest value, or `None` if the series is empty."""
        return cast("FigureT | None", min(self._numbers(), default=None))

    @property
    def max(self) -> FigureT | None:
        """The largest value, or `None` if the series is empty."""
        return cast("FigureT | None", max(self._numbers(), default=None))

    @property
    def mean(self) -> FigureT | None:
        """The average of the values, or `None` if the series is empty."""
        if not self:
            return None
        return cast("FigureT", cast("Number", self.sum) / len(self))

    def plus(self, other: Self) -> Self:
        """Add another counter's series to this series, value by value.

        The `+` operator joins two series end to end, as it does any two lists.

        Args:
            other: A series with the same dates.

        Returns:
            A new series of the sums.

        Raises:
            InputError: The two series have different dates.
            UsageError: Either series is not a counter's.

        Examples:
            >>> page.visits.add(2)
            >>> account.calls.add(5)
            >>> page.visits.last_days(2).plus(account.calls.last_days(2))
            [0, 7]
        """
        if not isinstance(other, Series):
            raise UsageError(f"plus() takes another Series, not {type(other).__name__}.")
        _ = self.sum, other.sum  # `sum` raises for a kind whose values do not add up.
        if self.dates != other.dates:
            raise InputError("These series have different dates. Read both over the same range.")
        return type(self)(map(add, self, other), self._buckets, self._zone, self._month_start)

    def by(self, unit: Unit) -> Self:
        """Regroup the series into longer or shorter calendar periods. No query is sent.

        Args:
            unit: `"hour"`, `"day"`, `"week"`, `"month"`, `"quarter"` or `"year"`.

        Returns:
            A new series, oldest first, in which each value has the date on which its period
            starts. The first and the last period hold only the time that this series covers.

        Raises:
            InputError: The unit is unknown, or the result would have over 100,000 hours.
            UsageError: Values have been added to this series or replaced.

        Examples:
            >>> page.visits.add(2, at="2025-05-20")
            >>> page.visits.add(3)
            >>> page.visits.last_days(30).by("month").to_dict()
            {'2025-05-01': 2, '2025-06-01': 3}
        """
        check_unit(unit, sum(end - start for _, start, end in self._buckets))
        zone = self._zone
        # Both dicts are keyed by the start of a new period.
        covered: dict[int, Span] = {}
        new_pieces: dict[int, list[Piece]] = {}
        for bucket, pieces in sorted(self._buckets_and_pieces(), key=_start_of_bucket):
            _, start, end = bucket
            old_span = Span(start, end)
            overlaps = list(split_into_periods(old_span, unit, zone, self._month_start))
            for period_start, overlap in overlaps:
                so_far = covered.get(period_start, overlap)
                covered[period_start] = Span(so_far.start, overlap.end)
                in_period = new_pieces.setdefault(period_start, [])
                if len(overlaps) == 1:
                    in_period.extend(pieces)
                else:
                    in_period.extend(_cut_piece(piece, old_span, overlap) for piece in pieces)

        buckets = []
        values = []
        for period_start, span in covered.items():
            date = period_label(period_start, unit, zone)
            buckets.append((date, span.start, span.end))
            values.append(self._day._from_slots(date, tuple(new_pieces[period_start])))
        return type(self)(cast("list[ValueT]", values), buckets, zone, self._month_start)

    # The following overrides of `list` keep the buckets in step with the values.

    @overload
    def __getitem__(self, index: SupportsIndex) -> ValueT: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: SupportsIndex | slice) -> ValueT | Self:
        if isinstance(index, slice):
            values = super().__getitem__(index)
            return type(self)(values, self._buckets[index], self._zone, self._month_start)
        return super().__getitem__(index)

    def copy(self) -> Self:
        return self[:]

    def reverse(self) -> None:
        self._store_pairs(self._buckets_and_values()[::-1])

    def sort(
        self,
        *,
        key: Callable[[ValueT], SupportsRichComparison] | None = None,
        reverse: bool = False,
    ) -> None:
        def sort_key(pair: tuple[Bucket, ValueT]) -> SupportsRichComparison:
            _, value = pair
            return cast("Day", value) if key is None else key(value)

        self._store_pairs(sorted(self._buckets_and_values(), key=sort_key, reverse=reverse))

    def __delitem__(self, index: SupportsIndex | slice) -> None:
        pairs = self._buckets_and_values()
        del pairs[index]
        self._store_pairs(pairs)

    def pop(self, index: SupportsIndex = -1) -> ValueT:
        value = self[index]
        del self[index]
        return value

    def remove(self, value: ValueT) -> None:
        del self[self.index(value)]

    def __array_function__(
        self,
        function: Callable[[], object],
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        """Hand numpy plain lists. It would otherwise call `sum`, `min` and so on as methods."""
        plain_args = [_without_series(value) for value in args]
        plain_kwargs = {name: _without_series(value) for name, value in kwargs.items()}
        return function(*plain_args, **plain_kwargs)

    def _store_pairs(self, pairs: list[tuple[Bucket, ValueT]]) -> None:
        self[:] = [value for _, value in pairs]
        self._buckets = tuple(bucket for bucket, _ in pairs)

    def _buckets_and_values(self) -> list[tuple[Bucket, ValueT]]:
        if len(self) != len(self._buckets):
            raise UsageError("Values added to a Series have no dates. Add them to list(series).")
        return list(zip(self._buckets, self, strict=True))

    def _buckets_and_pieces(self) -> list[tuple[Bucket, tuple[Piece, ...]]]:
        pairs: list[tuple[Bucket, tuple[Piece, ...]]] = []
        for bucket, value in self._buckets_and_values():
            date, _, _ = bucket
            if value is None:
                pairs.append((bucket, ()))
            elif getattr(value, "date", None) == date:
                pairs.append((bucket, value._pieces))
            else:
                raise UsageError(
                    "A value of this Series was replaced, so its hours are unknown. "
                    "Regroup first, and then change list(series)."
                )
        return pairs

    def _all_pieces(self) -> list[Piece]:
        """Return the slots behind all of the values."""
        return [piece for _, pieces in self._buckets_and_pieces() for piece in pieces]

    def _numbers(self) -> list[Number]:
        numbers = [self._day._plain(value) for value in self if value is not None]
        return cast("list[Number]", numbers)


def _start_of_bucket(pair: tuple[Bucket, object]) -> int:
    (_, start, _), _ = pair
    return start


def _cut_piece(piece: Piece, bucket_span: Span, wanted: Span) -> Piece:
    """Return the slots of a piece that start in `wanted`, which is a part of the piece's bucket."""
    zone, starts, amounts = piece
    if starts and not (bucket_span.start <= starts[0] and starts[-1] < bucket_span.end):
        raise InputError(
            "This series adds days of different zones, so it cannot be split. "
            "Call by() on each series first, or read both with one in_zone()."
        )
    low = bisect_left(starts, wanted.start)
    high = bisect_left(starts, wanted.end)
    return zone, starts[low:high], amounts[low:high]


def _without_series(value: object) -> object:
    """Replace each `Series` with a plain list, also inside lists and tuples."""
    if isinstance(value, Series):
        return list(value)
    if type(value) is list:
        return [_without_series(item) for item in value]
    if type(value) is tuple:
        return tuple(_without_series(item) for item in value)
    return value
