"""The readers, written once for a document, a child, keys, groups and many documents."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, overload

from .._storage.request import End, Request
from .._time import periods
from .._time.comparing import chosen_comparison
from .._time.moments import When, bound_of, day_of, own_zone
from .._time.periods import Bucket, Unit, whole_number
from .._time.spans import FOREVER, Span, to_date
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import InputError
from .ranking import Order, Ranking, rank, to_rank
from .read import Read
from .records import records

# What each sort of reader returns. Keys and groups wrap all four in a dict.
DayT = TypeVar("DayT")
SeriesT = TypeVar("SeriesT")
DateT = TypeVar("DateT")
ValueT = TypeVar("ValueT")
SelfT = TypeVar("SelfT", bound="Reader[Any, Any, Any, Any]")


class Reader(Generic[DayT, SeriesT, DateT, ValueT]):
    """Answers questions about one `Read`. Its subclasses only say what the results are."""

    __slots__ = ("_given_read",)

    # Django would otherwise call the trackers that take keys.
    do_not_call_in_templates = True

    def __init__(self, read: Read) -> None:
        self._given_read = read

    @property
    def _read(self) -> Read:
        return self._given_read._replace(source=self._given_read.source.for_new_call())

    def in_zone(self: SelfT, zone: ZoneLike | None) -> SelfT:
        """Return the same reader in another zone. `None` changes nothing."""
        return self if zone is None else type(self)(self._read._replace(chosen_zone=zone_of(zone)))

    @property
    def today(self) -> DayT:
        read = self._read
        zone = read.zone()
        return self._day(read, zone.day_at(time.time()), zone)

    @property
    def yesterday(self) -> DayT:
        read = self._read
        zone = read.zone()
        return self._day(read, zone.day_at(time.time()) - 1, zone)

    @overload
    def on(self, first: When, /) -> DayT: ...
    @overload
    def on(self, first: When, last: When) -> SeriesT: ...
    def on(self, first: When, last: When | None = None) -> DayT | SeriesT:
        """Return one day, or the days from `first` to `last` with both ends included.

        An aware time that is not in UTC picks the day in its own zone, unless `in_zone` or the
        tracker names one.
        """
        read = self._read
        zone = read.zone(own_zone(first))
        if last is None:
            return self._day(read, day_of(first, zone), zone)
        days = periods.day_range(day_of(first, zone), day_of(last, zone))
        return self._series(read, _axis_of_days(days, zone))

    def between(self, start: When, end: When | None = None) -> SeriesT:
        """Return the days from one instant up to, but not including, another, or up to now.

        The first and the last day hold only their share. Each bound is a date, the start of a
        clock hour, or :00, :15 or :30 of an hour in UTC.
        """
        read = self._read
        zone = read.zone()
        stop = zone.clock_hour(time.time()).end if end is None else bound_of(end, zone)
        span = Span(bound_of(start, zone), stop)
        if span.end < span.start:
            raise InputError(f"{end or 'Now'} is before {start}. Give the earlier one first.")
        periods.check_length(span, zone)
        return self._series(read, _axis_of(periods.buckets(span, "day", zone), zone))

    def last_days(self, n: int = 7) -> SeriesT:
        """Return the `n` days that end with today, oldest first."""
        read = self._read
        zone = read.zone()
        return self._series(read, _axis_of_days(periods.last_days(n, zone), zone))

    def last_hours(self, n: int = 24) -> SeriesT:
        """Return the `n` clock hours that end with the current one, oldest first."""
        n = periods.check_hours(whole_number(n, "The number of hours"))
        read = self._read
        zone = read.zone()
        hours = [zone.clock_hour(time.time())]
        while len(hours) < n:
            hours.append(zone.clock_hour(hours[-1].start - 1))
        buckets: list[Bucket] = [(zone.moment(start), start, end) for start, end in hours[::-1]]
        return self._series(read, _axis_of(buckets, zone))

    @property
    def this_week(self) -> SeriesT:
        return self._this("week")

    @property
    def this_month(self) -> SeriesT:
        return self._this("month")

    @property
    def this_year(self) -> SeriesT:
        return self._this("year")

    @property
    def last_week(self) -> SeriesT:
        return self._previous("week")

    @property
    def last_month(self) -> SeriesT:
        return self._previous("month")

    @property
    def last_year(self) -> SeriesT:
        return self._previous("year")

    @property
    def all_values(self) -> SeriesT:
        """Every day from the first with data to the last."""
        read = self._read
        zone, month_start = read.zone(), read.source.month_start()
        series = {}
        for group, merged in read.by_group(Request(FOREVER, sub_hour=True)).items():
            timeline, days = merged.timeline, range(0)
            if timeline.starts:
                first, last = timeline.starts[0], timeline.starts[-1]
                days = periods.day_range(zone.day_at(first), zone.day_at(last))
            buckets = _axis_of_days(days, zone).buckets
            series[group] = read.tracker.kind.series._from_timeline(
                timeline, buckets, zone, month_start
            )
        result: SeriesT = read.result(series)
        return result

    @property
    def first_date(self) -> DateT:
        """The start of the first clock hour with data."""
        return self._end_date("first")

    @property
    def last_date(self) -> DateT:
        """The start of the last clock hour with data."""
        return self._end_date("last")

    @property
    def first_value(self) -> ValueT:
        result: ValueT = self._read.result(self._end_hours("first"))
        return result

    @property
    def last_value(self) -> ValueT:
        result: ValueT = self._read.result(self._end_hours("last"))
        return result

    def overall(
        self, *, days: int | None = None, first: When | None = None, last: When | None = None
    ) -> Any:
        """Return the one figure of a range, or of all time, as `top` would rank it.

        Args:
            days: The range is this many days, ending with today.
            first: Or it starts with this date's day, or this instant's clock hour.
            last: And it ends with this date's day, or this instant's clock hour.

        Example:
            >>> page.visitors.overall(days=30)
            1204
        """
        read = self._read
        measure = read.tracker.kind.measure()
        groups = read.by_group(Request(totals=[self._span(days, first, last)]))
        return read.result({group: measure(merged.totals[0]) for group, merged in groups.items()})

    def records(
        self,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        by: Unit = "day",
        per: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Stream a plain dict for each document, key and period that has something.

        Args:
            days, first, last: The range, as in `overall`.
            by: The length of a period, from "hour" to "year".
            per: An aggregate, whose keys each get records of their own.

        Returns:
            Dicts with `id`, `date`, `value`, the name of `per` and what else the kind knows. After
            `group_by`, a record is of a group, and has the field's name in place of `id`.

        Example:
            >>> next(Page.visits.across(Page.objects).records(days=30, per="browsers"))
            {'id': ObjectId('...'), 'date': datetime.date(2025, 6, 15), 'browsers': 'a', 'value': 2}
        """
        return records(self._read, self._span(days, first, last), by, per)

    def top(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        lowest: bool = False,
        zeros: bool = False,
        at_least: Any = None,
        containing: str | None = None,
    ) -> Ranking[tuple[Any, Any]]:
        """Return the documents, keys or groups that have the largest figures.

        Args:
            n: How many to return, or `None` for all.
            days, first, last: The range, as in `overall`.
            skip: How many to leave out at the top, for a later page.
            by: Which of the kind's figures to rank by, such as a gauge's "max".
            lowest: Put the smallest first.
            zeros: Include those that have nothing in the range.
            at_least: Include only those that reach this figure.
            containing: Include only a breakdown's keys that have this text, in any letter case.

        Returns:
            Pairs of a document, key or group and its figure, in a list that also has `.matches`.

        Example:
            >>> page.visits.browsers.top(2, days=7)
            [('chrome', 12), ('firefox', 7)]
        """
        if at_least is not None:
            at_least = self._read.tracker.kind.number(at_least)
        span = self._span(days, first, last)
        return self._ranked(Order(span, by, n, skip, lowest, zeros, at_least), containing)

    def trending(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        lowest: bool = False,
        containing: str | None = None,
    ) -> Ranking[tuple[Any, Any, Any]]:
        """Return the documents, keys or groups that rose most over the range before.

        The range is 7 days unless given. While it is running, the earlier range stops at the same
        point. The arguments are those of `top`, and `lowest` puts the largest fall first.

        Returns:
            Each document, key or group with its figure in the range and in the one before.

        Example:
            >>> page.visits.browsers.trending(1, days=7)
            [('firefox', 7, 2)]
        """
        comparison = chosen_comparison(days, first, last, self._read.zone())
        return self._ranked(Order(comparison, by, n, skip, lowest), containing)

    def _ranked(self, order: Order, containing: str | None) -> Ranking[Any]:
        if order.n is not None:
            whole_number(order.n, "The length of a ranking")
        whole_number(order.skip, "skip")
        return rank(to_rank(self._read, containing), order)

    def _span(self, days: int | None, first: When | None, last: When | None) -> Span:
        if days is None and first is None and last is None:
            return FOREVER  # It is the same in every zone, so it needs none.
        return periods.chosen_span(days, first, last, self._read.zone())

    def _this(self, unit: Unit) -> SeriesT:
        read = self._read
        zone = read.zone()
        today = zone.day_at(time.time())
        period = periods.period_days(today, unit, read.source.month_start())
        return self._series(read, _axis_of_days(range(period.start, today + 1), zone))

    def _previous(self, unit: Unit) -> SeriesT:
        read = self._read
        zone, month_start = read.zone(), read.source.month_start()
        current = periods.period_days(zone.day_at(time.time()), unit, month_start)
        previous = periods.period_days(current.start - 1, unit, month_start)
        return self._series(read, _axis_of_days(previous, zone))

    def _day(self, read: Read, day: int, zone: Zone) -> DayT:
        series = _series_by_group(read, _axis_of_days(range(day, day + 1), zone), 1)
        result: DayT = read.result({group: days[0] for group, days in series.items()})
        return result

    def _series(self, read: Read, axis: _Axis) -> SeriesT:
        result: SeriesT = read.result(_series_by_group(read, axis, read.source.month_start()))
        return result

    def _end_date(self, end: End) -> DateT:
        hours = self._end_hours(end)
        dates = {group: None if hour is None else hour.date for group, hour in hours.items()}
        result: DateT = self._read.result(dates)
        return result

    def _end_hours(self, end: End) -> dict[Any, Any]:
        """Return the value of each group's first, or last, clock hour with data."""
        read = self._read
        zone = read.zone()
        hours: dict[Any, Any] = {}
        for group, merged in read.by_group(Request(FOREVER, sub_hour=True, end=end)).items():
            timeline = merged.timeline
            if timeline.starts:
                start, stop = zone.clock_hour(timeline.starts[0 if end == "first" else -1])
                bucket = zone.moment(start), start, stop
                hours[group] = read.tracker.kind.series._from_timeline(timeline, [bucket], zone)[0]
            else:
                hours[group] = None
        return hours


class _Axis(NamedTuple):
    """The adjacent buckets of a series, and what has to be read to fill them."""

    buckets: tuple[Bucket, ...]
    zone: Zone
    request: Request


def _axis_of(buckets: list[Bucket], zone: Zone) -> _Axis:
    span = Span(buckets[0][1], buckets[-1][2]) if buckets else Span(0, 0)
    return _Axis(tuple(buckets), zone, Request(span, sub_hour=periods.cuts_utc_hours(span, zone)))


@lru_cache(maxsize=32)
def _axis_of_days(days: range, zone: Zone) -> _Axis:
    return _axis_of([(to_date(day), *zone.day_span(day)) for day in days], zone)


def _series_by_group(read: Read, axis: _Axis, month_start: int | None) -> dict[Any, Any]:
    series_of, by_group = read.tracker.kind.series._from_timeline, {}
    blanks: dict[int, Any] = {}
    for group, merged in read.by_group(axis.request).items():
        by_group[group] = series_of(merged.timeline, axis.buckets, axis.zone, month_start, blanks)
    return by_group
