"""`Reader`: `today`, `last_days` and the other readers, written once for everything that reads.

Each reader takes the same three steps. It works out the local days or hours that are wanted, as
*buckets*. It has the `Read` fetch their slots. Then the kind's `Series` class puts each slot in its
bucket, and makes a value of each bucket.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast, overload

from .._results.day import Day
from .._results.timeline import Timeline
from .._storage.encoding.request import End, Request
from .._time import periods
from .._time.moments import When, bound_of, day_of, zone_carried_by
from .._time.periods import Bucket, Unit, whole_number
from .._time.spans import FOREVER, Span, to_date
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import InputError
from .read import BaseReader, Group, Read, check_result_size
from .records import Record, records

if TYPE_CHECKING:
    from typing_extensions import Self

# The types that the readers return. For a breakdown or for groups, each of them is a dict.
DayT = TypeVar("DayT")  # Of `today`.
SeriesT = TypeVar("SeriesT")  # Of `last_days`.
DateT = TypeVar("DateT")  # Of `first_date`.
HourT = TypeVar("HourT")  # Of `first_value`.
OverallT = TypeVar("OverallT")  # Of `overall`.


class Reader(BaseReader, Generic[DayT, SeriesT, DateT, HourT, OverallT]):
    """The readers that every tracker, breakdown and report has.

    The results below are those of a tracker. A `Breakdown` returns a dict with such a result for
    each key, and `Groups` returns a dict with such a result for each group.

    A loaded counter or gauge reads from the loaded document. It sends a query only for days that
    were not loaded or are archived, and only once. Any reader raises `CorruptDataError` if the
    stored data is not in the format.
    """

    __slots__ = ()

    @property
    def today(self) -> DayT:
        """Today's value, as a `Day`.

        Examples:
            >>> page.visits.inc()
            >>> page.visits.today
            1
        """
        read = self._read
        zone = read.zone()
        return self._day(read, zone.day_at(time.time()), zone)

    @property
    def yesterday(self) -> DayT:
        """Yesterday's value, as a `Day`."""
        read = self._read
        zone = read.zone()
        return self._day(read, zone.day_at(time.time()) - 1, zone)

    def last_days(self, n: int = 7) -> SeriesT:
        """Read the days that end with today.

        Args:
            n: The number of days, including today. 0 gives today alone, as in Trackoid.

        Returns:
            A `Series` of `n` days, oldest first.

        Raises:
            InputError: `n` is negative, or is more than 200 years of days.

        Examples:
            >>> page.visits.add(2, at="2025-06-13")
            >>> page.visits.inc()
            >>> page.visits.last_days(7)
            [0, 0, 0, 0, 2, 0, 1]
        """
        read = self._read
        zone = read.zone()
        return self._series(read, _axis_of_days(periods.last_days(n, zone), zone))

    def last_hours(self, n: int = 24) -> SeriesT:
        """Read the clock hours that end with the current hour.

        Args:
            n: The number of hours, including the current hour.

        Returns:
            A `Series` of `n` hours, oldest first.

        Raises:
            InputError: `n` is negative, or is more than 100,000.

        Examples:
            >>> page.visits.inc(at="2025-06-15 10:20 UTC")
            >>> page.visits.last_hours(3)
            [1, 0, 0]
        """
        n = periods.check_hours(whole_number(n, "The number of hours"))
        read = self._read
        zone = read.zone()
        hours = [zone.clock_hour(time.time())]
        while len(hours) < n:
            hours.append(zone.clock_hour(hours[-1].start - 1))
        buckets: list[Bucket] = [(zone.moment(start), start, end) for start, end in reversed(hours)]
        return self._series(read, _axis_of(buckets, zone))

    @overload
    def on(self, first: When, /) -> DayT: ...

    @overload
    def on(self, first: When, last: When) -> SeriesT: ...

    def on(self, first: When, last: When | None = None) -> DayT | SeriesT:
        """Read one day, or a range of days.

        An aware datetime that is not in UTC picks the day in the datetime's own zone, unless
        `in_zone` or the tracker's declaration names a zone.

        Args:
            first: The day, or the first day of the range, as a date, a datetime or text.
            last: The last day of the range, which is included.

        Returns:
            A `Day` or, with `last`, a `Series` of days.

        Raises:
            InputError: A date is ambiguous, or the range is reversed or longer than 200 years.

        Examples:
            >>> page.visits.add(5, at=date(2025, 6, 2))
            >>> page.visits.on(date(2025, 6, 2))
            5
            >>> page.visits.on("2025-06-01", "2025-06-03")
            [0, 5, 0]
        """
        read = self._read
        zone = read.zone(zone_carried_by(first))
        if last is None:
            return self._day(read, day_of(first, zone), zone)
        days = periods.day_range(day_of(first, zone), day_of(last, zone))
        return self._series(read, _axis_of_days(days, zone))

    def between(self, start: When, end: When | None = None) -> SeriesT:
        """Read from one instant up to another, such as a billing period that starts at 09:00.

        Each bound is a date, the start of a clock hour, or :00, :15 or :30 of an hour in UTC.

        Args:
            start: The instant at which the range starts. A date means the start of that day.
            end: The instant at which the range ends, which is not included. The default is the end
                of the current hour.

        Returns:
            A `Series` of days. The first and the last day hold only their part of the range.

        Raises:
            InputError: A bound is at another minute, or the range is reversed or too long.

        Examples:
            >>> page.visits.add(1, at="2025-06-14 08:00 UTC")
            >>> page.visits.add(2, at="2025-06-14 09:00 UTC")
            >>> page.visits.between("2025-06-14 09:00 UTC")
            [2, 0]
        """
        read = self._read
        zone = read.zone()
        stop = zone.clock_hour(time.time()).end if end is None else bound_of(end, zone)
        span = Span(bound_of(start, zone), stop)
        if span.end < span.start:
            raise InputError(f"{end or 'Now'} is before {start}. Give the earlier one first.")
        periods.check_length(span, zone)
        return self._series(read, _axis_of(periods.buckets(span, "day", zone), zone))

    @property
    def this_week(self) -> SeriesT:
        """A `Series` of the days of this week, up to today. `configure` sets the first weekday."""
        return self._current_period("week")

    @property
    def this_month(self) -> SeriesT:
        """A `Series` of the days of this month, up to today. It starts on `month_start`.

        Examples:
            >>> page.visits.add(5, at="2025-06-01")
            >>> page.visits.this_month.sum
            5
        """
        return self._current_period("month")

    @property
    def this_year(self) -> SeriesT:
        """A `Series` of the days of this year, up to today."""
        return self._current_period("year")

    @property
    def last_week(self) -> SeriesT:
        """A `Series` of the days of the calendar week before this week."""
        return self._previous_period("week")

    @property
    def last_month(self) -> SeriesT:
        """A `Series` of the days of the month before this month. It starts on `month_start`."""
        return self._previous_period("month")

    @property
    def last_year(self) -> SeriesT:
        """A `Series` of the days of the calendar year before this year."""
        return self._previous_period("year")

    @property
    def all_values(self) -> SeriesT:
        """A `Series` of every day from the first day with data to the last day with data."""
        read = self._read
        zone = read.zone()
        month_start = read.source.month_start()
        series_class = read.declaration.kind.series
        sums = read.by_group(Request(FOREVER, sub_hour=True))
        timelines = {group: summed.timeline for group, summed in sums.items()}
        days = {group: _days_with_data(timeline, zone) for group, timeline in timelines.items()}
        check_result_size(sum(map(len, days.values())))
        series = {}
        for group, timeline in timelines.items():
            buckets = _axis_of_days(days[group], zone).buckets
            series[group] = series_class._from_timeline(timeline, buckets, zone, month_start)
        return cast("SeriesT", read.result(series))

    @property
    def first_date(self) -> DateT:
        """The start of the first clock hour with data, as an aware `datetime`, or `None`."""
        return self._date_at_end("first")

    @property
    def last_date(self) -> DateT:
        """The start of the last clock hour with data, as an aware `datetime`, or `None`."""
        return self._date_at_end("last")

    @property
    def first_value(self) -> HourT:
        """The value of the first clock hour with data, or `None` if there is no data."""
        return cast("HourT", self._read.result(self._hours_at_end("first")))

    @property
    def last_value(self) -> HourT:
        """The value of the last clock hour with data, or `None` if there is no data."""
        return cast("HourT", self._read.result(self._hours_at_end("last")))

    def overall(
        self, *, days: int | None = None, first: When | None = None, last: When | None = None
    ) -> OverallT:
        """Read the one number that describes a range, or all time if no range is given.

        That number is the *figure* by which `top` ranks: a counter's sum, a gauge's mean, a unique
        count's number of different ids, or a histogram's declared percentile.

        Args:
            days: The range is this many days, ending with today. Give either `days`, or `first`
                and `last`.
            first: The range starts with this date's day, or with this datetime's clock hour.
            last: The range ends with this date's day, or with this datetime's clock hour.

        Returns:
            The figure. For a gauge or a histogram with no readings in the range, it is `None`.

        Raises:
            InputError: A date is ambiguous, or the range is reversed or longer than 200 years.
            UsageError: `days` is given together with `first` or `last`.

        Examples:
            >>> page.visits.add(5, at="2025-01-01")
            >>> page.visits.add(2)
            >>> page.visits.overall(days=30), page.visits.overall()
            (2, 7)
        """
        return cast("OverallT", self._read.overall(self._span(days, first, last)))

    def records(
        self,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        by: Unit = "day",
        per: str | None = None,
    ) -> Iterator[Record]:
        """Stream a plain dict for each document and period that has data, for an export.

        Documents come in the order of their ids, unless the queryset is a slice.

        Args:
            days: As in `overall`.
            first: As in `overall`.
            last: As in `overall`.
            by: The length of a period: `"hour"`, `"day"`, `"week"`, `"month"`, `"quarter"` or
                `"year"`.
            per: The name of an aggregate. Each of its keys then gets records of its own.

        Returns:
            An iterator of dicts with `id`, `date` and `value`, and with the key under the name of
            `per`. The records of a gauge or a histogram also have `min`, `max`, `mean` and
            `readings`. After `group_by`, a record describes a group, and has the field's name in
            place of `id`.

        Raises:
            InputError: The range or `by` is not valid.
            UsageError: The model has no aggregate named `per`.

        Examples:
            >>> page.visits(browsers="firefox").add(2)
            >>> list(Page.visits.across(Page.objects).records(days=30, per="browsers"))
            [{'id': ObjectId('...'), 'date': datetime.date(2025, 6, 15), 'browsers': 'firefox',
              'value': 2}]
        """
        return records(self._read, self._span(days, first, last), by, per)

    def in_zone(self, zone: ZoneLike | None) -> Self:
        """Use another time zone's days and hours.

        Args:
            zone: A name such as `"Europe/Madrid"`, or any `tzinfo`. `None` changes nothing.

        Returns:
            The same kind of object, in that zone. On a document's tracker, the zone also applies
            to the dates and times that are given to writes.

        Raises:
            InputError: The zone's name is unknown.

        Examples:
            >>> page.visits.inc(at="2025-06-14 23:00 UTC")
            >>> page.visits.today, page.visits.in_zone("Asia/Tokyo").today
            (0, 1)
        """
        if zone is None:
            return self
        return type(self)(self._read._replace(chosen_zone=zone_of(zone)))

    def _current_period(self, unit: Unit) -> SeriesT:
        read = self._read
        zone = read.zone()
        today = zone.day_at(time.time())
        period = periods.period_days(today, unit, read.source.month_start())
        return self._series(read, _axis_of_days(range(period.start, today + 1), zone))

    def _previous_period(self, unit: Unit) -> SeriesT:
        read = self._read
        zone = read.zone()
        month_start = read.source.month_start()
        current = periods.period_days(zone.day_at(time.time()), unit, month_start)
        previous = periods.period_days(current.start - 1, unit, month_start)
        return self._series(read, _axis_of_days(previous, zone))

    def _series(self, read: Read, axis: _Axis) -> SeriesT:
        series = _series_by_group(read, axis, read.source.month_start())
        return cast("SeriesT", read.result(series))

    def _day(self, read: Read, day: int, zone: Zone) -> DayT:
        """Read one day as a series of one value. That series needs no real `month_start`."""
        series = _series_by_group(read, _axis_of_days(range(day, day + 1), zone), month_start=1)
        return cast("DayT", read.result({group: days[0] for group, days in series.items()}))

    def _date_at_end(self, end: End) -> DateT:
        hours = self._hours_at_end(end)
        dates = {group: None if hour is None else hour.date for group, hour in hours.items()}
        return cast("DateT", self._read.result(dates))

    def _hours_at_end(self, end: End) -> dict[Group, Day | None]:
        """Return the value of each group's first, or last, clock hour with data."""
        read = self._read
        zone = read.zone()
        hours: dict[Group, Day | None] = {}
        for group, summed in read.by_group(Request(FOREVER, sub_hour=True, end=end)).items():
            timeline = summed.timeline
            if not timeline.starts:
                hours[group] = None
                continue
            slot = timeline.starts[0] if end == "first" else timeline.starts[-1]
            start, stop = zone.clock_hour(slot)
            bucket = zone.moment(start), start, stop
            (hours[group],) = read.declaration.kind.series._from_timeline(timeline, [bucket], zone)
        return hours


class _Axis(NamedTuple):
    """The time axis of a series: its adjacent buckets, and the request for their slots."""

    buckets: tuple[Bucket, ...]
    zone: Zone
    request: Request


def _axis_of(buckets: list[Bucket], zone: Zone) -> _Axis:
    span = Span(0, 0)
    if buckets:
        _, start, _ = buckets[0]
        _, _, end = buckets[-1]
        span = Span(start, end)
    return _Axis(tuple(buckets), zone, Request(span, sub_hour=periods.cuts_utc_hours(span, zone)))


@lru_cache(maxsize=32)
def _axis_of_days(days: range, zone: Zone) -> _Axis:
    """Return the axis of local days. Most pages ask for the same few ranges, hence the cache."""
    return _axis_of([(to_date(day), *zone.day_span(day)) for day in days], zone)


def _days_with_data(timeline: Timeline, zone: Zone) -> range:
    """Return the local days from a timeline's first slot to its last slot."""
    if not timeline.starts:
        return range(0)
    return periods.day_range(zone.day_at(timeline.starts[0]), zone.day_at(timeline.starts[-1]))


def _series_by_group(
    read: Read, axis: _Axis, month_start: int | None
) -> dict[Group, Sequence[Day | None]]:
    series_class = read.declaration.kind.series
    empty_values: dict[int, Day | None] = {}
    series = {}
    for group, summed in read.by_group(axis.request, len(axis.buckets)).items():
        series[group] = series_class._from_timeline(
            summed.timeline, axis.buckets, axis.zone, month_start, empty_values
        )
    return series
