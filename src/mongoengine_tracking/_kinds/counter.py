"""The counter: an amount is a number, and amounts add."""

from __future__ import annotations

import time
from typing import Literal, overload

from .._api.across import writer
from .._api.declarations import Declared, KeepDays, TimezoneOption
from .._api.kind import Kind, number
from .._api.tracker import Tracker
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Amount, Number
from .._storage.trackoid.codec import TrackoidCodec
from .._time.moments import When, is_day, span_of
from .._time.slots import stored_start
from .._time.spans import Span, to_date


class Counter(Tracker[Day, Series[Day]]):
    """Counts things by the hour. Each write is atomic, and updates the cached document."""

    __slots__ = ()

    _kind = Kind(
        lambda name: [TrackoidCodec(name)], Series, {"sum": "$total"}, nothing=0, least_days=62
    )

    @property
    def sum(self) -> Number:
        """The all-time total."""
        return self._readable().total()

    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[True]) -> Day: ...
    @writer
    def inc(self, at: When | None = None, *, refresh: bool = False) -> Day | None:
        """Add 1. See `add`."""
        return self._add(1, at, refresh)

    @overload
    def dec(self, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def dec(self, at: When | None = None, *, refresh: Literal[True]) -> Day: ...
    @writer
    def dec(self, at: When | None = None, *, refresh: bool = False) -> Day | None:
        """Subtract 1. See `add`."""
        return self._add(-1, at, refresh)

    @overload
    def add(self, n: float, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def add(self, n: float, at: When | None = None, *, refresh: Literal[True]) -> Day: ...
    @writer
    def add(self, n: float, at: When | None = None, *, refresh: bool = False) -> Day | None:
        """Add `n`, now or `at` some time.

        With `refresh`, skip the buffer and return that day as this very write left it.
        """
        return self._add(number(n), at, refresh)

    @writer
    def set(self, value: float, at: When | None = None) -> None:
        """Replace an instant's clock hour, or a date's whole day. Any keys get the same value."""
        self._store().replace(*self._replacing(number(value), at), self._keys or ())

    @writer
    def reset(self, value: float | None, at: When | None = None) -> None:
        """`set`, here and under every aggregate key that has this tracker. `None` erases."""
        self._replace_everywhere(*self._replacing(None if value is None else number(value), at))

    def _add(self, n: Number, at: When | None, refresh: bool) -> Day | None:
        if not refresh:
            self._write(n, at)
            return None
        zone, start = self._zone(), self._slot(at)
        day = zone.day_at(start)
        timeline = self._store().add_now(start, n, self._keys or (), read=zone.day_span(day))
        assert timeline is not None
        result: Day = self._shape_one((to_date(day), *zone.day_span(day)), zone)(timeline)
        return result

    def _replacing(self, value: Number | None, at: When | None) -> tuple[Span, dict[int, Amount]]:
        zone = self._zone()
        span = zone.clock_hour(time.time()) if at is None else span_of(at, zone)
        start = self._slot(at) if is_day(at) else stored_start(span.start)
        return span, {} if value is None else {start: value}


def track(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: KeepDays = "auto",
) -> Declared[Counter, Day, Series[Day]]:
    """Declare a counter, stored as `<name>_data`. The name defaults to the attribute's.

    `timezone` is a zone, or a function from the document to one. With `buffer_seconds`, counts
    are merged and sent in the background. Days older than `keep_days` move to a side collection:
    by default once the counter is large, and with `None` never.
    """
    return Declared(Counter, name, timezone, buffer_seconds, keep_days)
