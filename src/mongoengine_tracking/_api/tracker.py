"""The tracker of one document, such as `page.visits`. Each kind adds its writers to it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from .._mongoengine.access import not_assignable
from .._mongoengine.schema import Model, schema_of
from .._results.timeline import Amount
from .._storage.metering import merging
from .._storage.refs import RowKey
from .._storage.store import Store
from .._time.moments import When, instant_of
from .._time.periods import span_to_erase
from .._time.slots import slot_at, slot_in
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import UsageError
from .aggregates import rows_for, rows_to_merge, with_pairs
from .kind import DayT, SeriesT, TrackerOptions, writer
from .read import Read
from .sources import OneDocument, model_of
from .views import WithBreakdowns

SelfT = TypeVar("SelfT", bound="Tracker[Any, Any]")


class Tracker(WithBreakdowns[DayT, SeriesT]):
    """`store_of` gives the store of `owner`, which is a document or an `Unloaded`."""

    __slots__ = ("_chosen_zone", "_field", "_keys", "_owner", "_store_of")

    def __init__(
        self, field: TrackerOptions, owner: Any, store_of: Callable[[Any, Any], Store]
    ) -> None:
        self._chosen_zone: Zone | None = None
        self._field = field
        self._owner = owner
        self._store_of = store_of
        self._keys: tuple[RowKey, ...] | None = None

    @property
    def _read(self) -> Read:
        """Made on demand, so that a write does not pay for it."""
        document = OneDocument(self._field, self._owner, self._store_of, self._keys)
        return Read(self._field, document, self._chosen_zone)

    def in_zone(self: SelfT, zone: ZoneLike | None) -> SelfT:
        """Return the same tracker in another zone, for writes too. `None` changes nothing."""
        other = type(self)(self._field, self._owner, self._store_of)
        other._chosen_zone = self._chosen_zone if zone is None else zone_of(zone)
        other._keys = self._keys
        return other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model().__name__}.{self._field.name}>"

    def __str__(self) -> str:
        """Its one figure, for an admin page or a template that shows it as it would a field."""
        return format(self)

    def __format__(self, spec: str) -> str:
        figure = self._shown()
        return "" if figure is None else format(figure, spec)

    def _shown(self) -> Any:
        return self.overall()

    def __iadd__(self, other: object) -> NoReturn:
        raise not_assignable(self._owner, self._field.name)

    __isub__ = __iadd__

    def __call__(self: SelfT, /, *argument: Any, **keys: object) -> SelfT:
        """Return this tracker for writing under more aggregate keys: of an argument, or by name."""
        keyed = type(self)(self._field, self._owner, self._store_of)
        keyed._chosen_zone = self._chosen_zone
        schema = schema_of(self._model())
        rows = rows_for(schema.aggregates, argument, keys)
        if self._keys:
            rows = tuple(dict.fromkeys(self._keys + rows))
        keyed._keys = with_pairs(schema, rows) if schema.crosses else rows
        return keyed

    @writer
    def erase(
        self, first: When | None = None, last: When | None = None, *, before: When | None = None
    ) -> None:
        """Remove an instant's clock hour or a date's day; those to `last`; or all `before` one.

        It is removed under every aggregate key too.
        """
        self._replace_everywhere(span_to_erase(first, last, before, self._zone()), {})

    @writer
    def clear(self) -> None:
        """Remove all that this tracker stored: here, in aggregate rows and in its history."""
        self._replace_everywhere(FOREVER, {})

    @writer
    def merge(self: SelfT, source: SelfT, *, force: bool = False) -> None:
        """Add all that another tracker of this kind holds, under the aggregates that both have.

        The source keeps its counts and its `once` keys. Calling this again finishes a merge that
        was interrupted, and adds the source's later hours. It adds nothing twice.

        Args:
            source: One document's tracker, of any model or database.
            force: Merge even if the result may not be exact. Changes in hours that were merged
                before are then left out, and counts that came by another route are added again.

        Raises:
            UsageError: The result would not be exact, so nothing was merged. The two trackers have
                counts in common, or the source has changed in hours that were merged before.
            PartialWriteError: The merge stopped halfway. Call it again.

        Example:
            >>> page.visits.merge(duplicate.visits)
            >>> duplicate.delete()
        """
        if (
            not isinstance(source, Tracker)
            or source._field.kind.series is not self._field.kind.series
        ):
            raise UsageError(
                f"{self!r} can merge one document's tracker of its kind, not {source!r:.100}. "
                "Of two counters, both must be decimal, or neither."
            )
        if self._keys is not None or source._keys is not None:
            raise UsageError("merge takes every key along, so give neither tracker any.")
        shared = rows_to_merge(self._model(), source._model())
        merging.merge(self._store(), source._store(), shared, force=force)

    def _write(self, amount: Amount, at: When | None, zone: Zone | None = None) -> None:
        """Add an amount under this tracker's keys: now, or through the buffer."""
        field = self._field
        start = slot_at(time.time()) if at is None else self._slot(at, zone)
        self._store_of(self._owner, field).add(
            start, amount, self._keys or (), field.buffer_seconds
        )

    def _slot(self, at: When | None, zone: Zone | None = None) -> int:
        """Return the start of the slot that a write goes to. One for now needs no zone."""
        if at is None:
            return slot_at(time.time())
        zone = zone or self._zone()
        return slot_in(instant_of(at, zone), zone)

    def _replace_everywhere(self, span: Span, amounts: dict[int, Amount]) -> None:
        if self._keys is not None:
            raise UsageError(
                "erase, reset and clear apply to every key, and take none. To forget one key, "
                f"use {self._field.name}.<aggregate>(key).clear()."
            )
        self._store().replace(span, amounts, every_row=True)

    def _store(self) -> Store:
        return self._store_of(self._owner, self._field)

    def _model(self) -> Model:
        return model_of(self._owner)

    def _zone(self) -> Zone:
        return self._read.zone()
