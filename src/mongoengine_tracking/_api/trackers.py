"""The trackers of one document: `page.visits` and `room.temperature`."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, NoReturn, overload

from .._orm.access import not_assignable, with_all_fields
from .._orm.schema import Model, schema_of
from .._results.day import Day, Reading
from .._results.readers import DateT, DayT, Readers, SeriesT, Shape, ValueT
from .._results.series import Series
from .._results.timeline import Number, Readings
from .._storage.place import Place
from .._storage.sums import Holders, own_rows
from .._storage.targets import Row
from .._time.moments import When, instant_of, span_of
from .._time.periods import day_range
from .._time.settings import zones
from .._time.slots import slot_at
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, zone_of
from ..errors import InputError, NotSavedError, UsageError
from .options import Options
from .sums import Counts, writer
from .unloaded import Unloaded
from .values import amount, rows_for


class Tracker(Readers[DayT, SeriesT, DateT, ValueT]):
    """What counters and gauges share."""

    __slots__ = ("_field", "_find", "_keys", "_owner")

    def __init__(self, field: Options, owner: Any, find: Callable[[Any, Options], Place]) -> None:
        self._chosen_zone = None
        self._field = field
        self._owner = owner
        self._find = find
        self._keys: tuple[Row, ...] | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model().__name__}.{self._field.name}>"

    def __iadd__(self, other: object) -> NoReturn:
        raise not_assignable(self._owner, self._field.name)

    __isub__ = __iadd__

    @writer
    def erase(
        self, first: When | None = None, last: When | None = None, *, before: When | None = None
    ) -> None:
        """Remove an instant's clock hour or a date's day; those to `last`; or all `before` one.

        It is removed under every aggregate key too.
        """
        zone = self._zone()
        if first is not None and before is None:
            span = span_of(first, zone)
            if last is not None:
                span = Span(span.start, span_of(last, zone).end)
                if span.end <= span.start:
                    raise InputError(f"{last} is before {first}. Give the earlier one first.")
                day_range(zone.day_at(span.start), zone.day_at(span.end - 1))
        elif before is not None and first is None and last is None:
            span = Span(FOREVER.start, span_of(before, zone).start)
        else:
            raise UsageError(
                "Say what to erase: erase(at), erase(first, last) or erase(before=day). "
                "To remove everything, use clear()."
            )
        self._replace_everywhere(span, None)

    @writer
    def clear(self) -> None:
        """Remove all that this tracker stored: here, in aggregate rows and in its history."""
        self._replace_everywhere(FOREVER, None)

    def _replace_everywhere(self, span: Span, value: Number | None) -> None:
        if self._keys is not None:
            raise UsageError(
                "erase, reset and clear apply to every key, and take none. To forget one key, "
                f"use {self._field.name}.<aggregate>(key).clear()."
            )
        has_rows = not self._gauge and bool(schema_of(self._model()).aggregates)
        self._place().replace(span, value, every_row=has_rows)

    def _place(self) -> Place:
        return self._find(self._owner, self._field)

    def _model(self) -> Model:
        return self._owner.model if isinstance(self._owner, Unloaded) else type(self._owner)

    def _declared_zone(self) -> Zone | None:
        zone_from = self._field.zone_from
        if zone_from is None:
            return self._field.zone
        owner = self._owner
        document = owner.document if isinstance(owner, Unloaded) else with_all_fields(owner)
        try:
            zone = zone_from(document)
        except AttributeError as error:  # A template would swallow it.
            raise InputError(f"The timezone function of {self!r} raised {error!r}.") from error
        return zone_of(zone) if zone else None

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        return shape(self._place().timeline(span, parts or self._gauge))

    def _read_end(self, end: int, shape: Shape) -> Any:
        return shape(self._place().end_timeline(end))


class Counter(Tracker[Day, Series[Day], datetime | None, Day | None], Counts):
    """Counts things by the hour. Each write is atomic, and updates the cached document."""

    __slots__ = ()

    def __call__(self, /, *argument: Any, **keys: object) -> Counter:
        """Return this counter with aggregate keys: from one argument, or given by name."""
        keyed = type(self)(self._field, self._owner, self._find)
        keyed._chosen_zone = self._chosen_zone
        keyed._keys = rows_for(schema_of(self._model()).aggregates, argument, keys)
        return keyed

    @property
    def sum(self) -> Number:
        """The all-time total."""
        return self._place().total()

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
        return self._add(amount(n), at, refresh)

    @writer
    def set(self, value: float, at: When | None = None) -> None:
        """Replace an instant's clock hour, or a date's whole day. Any keys get the same value."""
        self._place().replace(self._span(at), amount(value), self._keys or ())

    @writer
    def reset(self, value: float | None, at: When | None = None) -> None:
        """`set`, here and under every aggregate key that has this tracker. `None` erases."""
        self._replace_everywhere(self._span(at), None if value is None else amount(value))

    def _add(self, n: Number, at: When | None, refresh: bool) -> Day | None:
        field = self._field
        named = self._chosen_zone or (self._declared_zone() if field.zone_from else field.zone)
        zone, application = zones(named)
        instant = time.time() if at is None else instant_of(at, zone)
        start, place = slot_at(instant, zone, application), self._find(self._owner, field)
        if not refresh:
            place.add(start, n, self._keys or (), field.buffer_seconds)
            return None
        day = zone.day_at(instant)
        timeline = place.add_now(start, n, self._keys or (), read=zone.day_span(day))
        assert timeline is not None
        result: Day = self._shape_day(day, zone)(timeline)
        return result

    def _span(self, at: When | None) -> Span:
        zone = self._zone()
        return zone.clock_hour(time.time()) if at is None else span_of(at, zone)

    def _rows(self, ns: str, key: str | None) -> Holders | None:
        place = self._place()
        try:
            owner_id = place.owner_id()
        except NotSavedError:
            return None
        return (
            None
            if owner_id is None
            else own_rows(place.locate().home, owner_id, place.layout, ns, key)
        )

    def _clear_rows(self, ns: str, key: str | None) -> None:
        self._place().clear_rows(ns, key)


class Gauge(Tracker[Reading | None, Series[Reading | None], datetime | None, Reading | None]):
    """Keeps readings: each slot's latest, least, greatest and mean."""

    __slots__ = ()

    _gauge = True

    @writer
    def set(self, value: float, at: When | None = None) -> None:
        """Add a reading. Each one counts, even several in an hour or out of order."""
        zone, application = zones(self._chosen_zone or self._declared_zone())
        instant = time.time() if at is None else instant_of(at, zone)
        start = slot_at(instant, zone, application)
        reading = Readings.one(amount(value), instant, _next_order())
        self._place().add(start, reading, (), self._field.buffer_seconds)


_order = 0


def _next_order() -> int:
    """Of two readings for one instant, the one written later is the latest."""
    global _order
    _order = max(_order + 1, time.time_ns())
    return _order
