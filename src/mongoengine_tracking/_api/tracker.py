"""The tracker of one document, such as `page.visits`. Each kind adds its writers to it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar

from .._mongoengine.access import not_assignable, with_all_fields
from .._mongoengine.schema import Model, schema_of
from .._results.readers import Shape
from .._results.timeline import Amount
from .._storage.refs import Row
from .._storage.selection import Selection
from .._storage.store import TrackerStore
from .._time.moments import When, instant_of, span_of
from .._time.periods import day_range
from .._time.slots import slot_at, slot_in
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, zone_of
from ..errors import InputError, NotSavedError, UsageError
from .across import DayT, SeriesT, Whole, writer
from .keys import rows_for
from .kind import Kind, Options
from .unloaded import Unloaded

SelfT = TypeVar("SelfT", bound="Tracker[Any, Any]")


class Tracker(Whole[DayT, SeriesT]):
    """`find` gives the store of `owner`, which is a document or an `Unloaded`."""

    __slots__ = ("_field", "_find", "_keys", "_owner")

    _kind: ClassVar[Kind]

    def __init__(
        self, field: Options, owner: Any, find: Callable[[Any, Any], TrackerStore]
    ) -> None:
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

    def __call__(self: SelfT, /, *argument: Any, **keys: object) -> SelfT:
        """Return this tracker for writing under aggregate keys: of one argument, or by name."""
        keyed = type(self)(self._field, self._owner, self._find)
        keyed._chosen_zone = self._chosen_zone
        keyed._keys = rows_for(schema_of(self._model()).aggregates, argument, keys)
        return keyed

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
        self._replace_everywhere(span, {})

    @writer
    def clear(self) -> None:
        """Remove all that this tracker stored: here, in aggregate rows and in its history."""
        self._replace_everywhere(FOREVER, {})

    def _write(self, amount: Amount, at: When | None) -> None:
        """Add an amount under this tracker's keys: now, or through the buffer."""
        field = self._field
        start = slot_at(time.time()) if at is None else self._slot(at)
        self._find(self._owner, field).add(start, amount, self._keys or (), field.buffer_seconds)

    def _slot(self, at: When | None) -> int:
        """Return the start of the slot that a write goes to. One for now needs no zone."""
        if at is None:
            return slot_at(time.time())
        zone = self._zone()
        return slot_in(instant_of(at, zone), zone)

    def _replace_everywhere(self, span: Span, amounts: dict[int, Amount]) -> None:
        if self._keys is not None:
            raise UsageError(
                "erase, reset and clear apply to every key, and take none. To forget one key, "
                f"use {self._field.name}.<aggregate>(key).clear()."
            )
        self._store().replace(span, amounts, every_row=True)

    def _store(self) -> TrackerStore:
        return self._find(self._owner, self._field)

    def _readable(self) -> TrackerStore:
        if self._keys is not None:
            name, (ns, key) = self._field.name, (*self._keys, ("<aggregate>", "key"))[0]
            raise UsageError(
                f"With keys, {name} only writes. Read one key with {name}.{ns}({key!r:.100}), "
                f"or the total with {name} alone."
            )
        return self._find(self._owner, self._field)

    def _model(self) -> Model:
        return self._owner.model if isinstance(self._owner, Unloaded) else type(self._owner)

    def _declared_zone(self) -> Zone | None:
        field = self._field
        if field.zone_from is None:
            return field.zone
        zone = self._of_document(field.zone_from, "timezone")
        return zone_of(zone) if zone else None

    def _of_document(self, function: Callable[[Any], Any], option: str) -> Any:
        owner = self._owner
        document = owner.document if isinstance(owner, Unloaded) else with_all_fields(owner)
        try:
            return function(document)
        except AttributeError as error:  # A template would swallow it.
            raise InputError(f"The {option} function of {self!r} raised {error!r}.") from error

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        return shape(self._readable().timeline(span, parts))

    def _read_end(self, end: int, shape: Shape) -> Any:
        return shape(self._readable().end_timeline(end))

    def _rows(self, ns: str, key: str | None) -> Selection | None:
        store = self._readable()
        try:
            owner_id = store.owner_id()
        except NotSavedError:
            return None
        if owner_id is None:
            return None
        return Selection.own_rows(store.locate().collections, owner_id, store.fmt, ns, key)

    def _clear_rows(self, ns: str, key: str | None) -> None:
        self._readable().clear_rows(ns, key)
