"""The readers, written once for a document, a child, an aggregate row and a sum over many."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any, Generic, TypeVar, overload

from .._time import periods
from .._time.moments import When, bound_of, day_of, own_zone
from .._time.periods import Bucket
from .._time.settings import zone_in_force
from .._time.spans import FOREVER, HOUR, Span, to_date
from .._time.zones import Zone, ZoneLike, day_start, zone_of
from ..errors import InputError
from .series import Series
from .timeline import Timeline

# What each kind of reader returns: a breakdown by key wraps all four in a dict.
DayT = TypeVar("DayT")
SeriesT = TypeVar("SeriesT")
DateT = TypeVar("DateT")
ValueT = TypeVar("ValueT")
SelfT = TypeVar("SelfT", bound="Readers[Any, Any, Any, Any]")

Shape = Callable[[Timeline], Any]


class Readers(ABC, Generic[DayT, SeriesT, DateT, ValueT]):
    """Turns the slots of any source into local days."""

    __slots__ = ("_chosen_zone",)

    _chosen_zone: Zone | None

    # Django would otherwise call the trackers that take keys.
    do_not_call_in_templates = True

    @abstractmethod
    def _series_class(self) -> type[Series[Any]]: ...

    @abstractmethod
    def _declared_zone(self) -> Zone | None:
        """Return the tracker's own zone, if it was declared with one."""

    @abstractmethod
    def _month_start(self) -> int | None:
        """Return the day on which its months start, or `None` if it has no one such day."""

    @abstractmethod
    def _overall(self, span: Span) -> Any: ...

    @abstractmethod
    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        """Return `shape` of a timeline that holds at least the slots that start in `span`.

        Without `parts`, the zone keeps to UTC's hours, so whole hours will do.
        """

    @abstractmethod
    def _read_end(self, end: int, shape: Shape) -> Any:
        """Return `shape` of a timeline that holds at least the first (0) or last (-1) hour."""

    def in_zone(self: SelfT, zone: ZoneLike | None) -> SelfT:
        """Return the same tracker in another zone. `None` keeps the one in force."""
        other = copy(self)
        other._chosen_zone = self._chosen_zone if zone is None else zone_of(zone)
        return other

    @property
    def today(self) -> DayT:
        zone = self._zone()
        return self._day(zone.day_at(time.time()), zone)

    @property
    def yesterday(self) -> DayT:
        zone = self._zone()
        return self._day(zone.day_at(time.time()) - 1, zone)

    @overload
    def on(self, first: When, /) -> DayT: ...
    @overload
    def on(self, first: When, last: When) -> SeriesT: ...
    def on(self, first: When, last: When | None = None) -> DayT | SeriesT:
        """Return one day, or the days from `first` to `last` with both ends included.

        An aware time that is not in UTC picks the day in its own zone, unless `in_zone` or the
        tracker names one.
        """
        zone = self._zone(own_zone(first))
        if last is None:
            return self._day(day_of(first, zone), zone)
        return self._days(periods.day_range(day_of(first, zone), day_of(last, zone)), zone)

    def between(self, start: When, end: When | None = None) -> SeriesT:
        """Return the days from one instant up to, but not including, another, or up to now.

        The first and the last hold only their share. Each bound is a date or a full hour.
        """
        zone = self._zone()
        stop = zone.clock_hour(time.time()).end if end is None else bound_of(end, zone)
        span = Span(bound_of(start, zone), stop)
        if span.end < span.start:
            raise InputError(f"{end or 'Now'} is before {start}. Give the earlier one first.")
        periods.day_range(zone.day_at(span.start), zone.day_at(span.end))
        return self._series(tuple(periods.buckets(span, "day", zone)), zone)

    def overall(
        self, *, days: int | None = None, first: When | None = None, last: When | None = None
    ) -> Any:
        """Return the one figure of a range, or of all time, as `top` would rank it."""
        return self._overall(self._span(days, first, last))

    def last_days(self, n: int = 7) -> SeriesT:
        """Return the `n` days that end with today, oldest first."""
        zone = self._zone()
        return self._days(periods.last_days(n, zone), zone)

    def last_hours(self, n: int = 24) -> SeriesT:
        """Return the `n` clock hours that end with the current one, oldest first."""
        n = periods.check_hours(periods.whole_number(n, "The number of hours"))
        zone = self._zone()
        hours = [zone.clock_hour(time.time())]
        while len(hours) < n:
            hours.append(zone.clock_hour(hours[-1].start - 1))
        buckets = [(zone.moment(start), start, end) for start, end in reversed(hours)]
        return self._series(tuple(buckets), zone)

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
        zone, months = self._zone(), self._month_start()

        def shape(timeline: Timeline) -> Any:
            starts = timeline.starts
            days = range(0)
            if starts:
                days = periods.day_range(zone.day_at(starts[0]), zone.day_at(starts[-1]))
            return self._series_class()._shaper(_day_buckets(days, zone), zone, months)(timeline)

        result: SeriesT = self._read(FOREVER, shape)
        return result

    @property
    def first_date(self) -> DateT:
        """The start of the first clock hour with data."""
        result: DateT = self._end_hour(0, lambda hour: hour.date)
        return result

    @property
    def last_date(self) -> DateT:
        """The start of the last clock hour with data."""
        result: DateT = self._end_hour(-1, lambda hour: hour.date)
        return result

    @property
    def first_value(self) -> ValueT:
        result: ValueT = self._end_hour(0, lambda hour: hour)
        return result

    @property
    def last_value(self) -> ValueT:
        result: ValueT = self._end_hour(-1, lambda hour: hour)
        return result

    def _span(self, days: int | None, first: When | None, last: When | None) -> Span:
        """All time is the same in every zone, so it asks for none."""
        if days is None and first is None and last is None:
            return FOREVER
        return periods.chosen_span(days, first, last, self._zone())

    def _zone(self, fallback: Zone | None = None) -> Zone:
        return self._chosen_zone or self._declared_zone() or fallback or zone_in_force()

    def _this(self, unit: periods.Unit) -> SeriesT:
        zone = self._zone()
        today = zone.day_at(time.time())
        return self._days(
            range(periods.period_days(today, unit, self._month_start()).start, today + 1), zone
        )

    def _previous(self, unit: periods.Unit) -> SeriesT:
        zone, months = self._zone(), self._month_start()
        current = periods.period_days(zone.day_at(time.time()), unit, months)
        return self._days(periods.period_days(current.start - 1, unit, months), zone)

    def _day(self, day: int, zone: Zone) -> DayT:
        span = zone.day_span(day)
        shape = self._shape_one((to_date(day), *span), zone)
        result: DayT = self._read(span, shape, span.cuts_an_hour)
        return result

    def _shape_one(self, bucket: Bucket, zone: Zone) -> Shape:
        shape = self._series_class()._shaper((bucket,), zone)
        return lambda timeline: shape(timeline)[0]

    def _days(self, days: range, zone: Zone) -> SeriesT:
        return self._series(_day_buckets(days, zone), zone)

    def _series(self, buckets: tuple[Bucket, ...], zone: Zone) -> SeriesT:
        span = Span(buckets[0][1], buckets[-1][2]) if buckets else Span(0, 1)
        parts = {span.start % HOUR, *[end % HOUR for _, _, end in buckets]} != {0}
        shape = self._series_class()._shaper(buckets, zone, self._month_start())
        result: SeriesT = self._read(span, shape, parts)
        return result

    def _end_hour(self, end: int, pick: Callable[[Any], Any]) -> Any:
        zone = self._zone()

        def shape(timeline: Timeline) -> Any:
            if not timeline.starts:
                return None
            hour = zone.clock_hour(timeline.starts[end])
            return pick(self._shape_one((zone.moment(hour.start), *hour), zone)(timeline))

        return self._read_end(end, shape)


@lru_cache(maxsize=32)
def _day_buckets(days: range, zone: Zone) -> tuple[Bucket, ...]:
    return tuple((to_date(day), day_start(zone, day), day_start(zone, day + 1)) for day in days)
