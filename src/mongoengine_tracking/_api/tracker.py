"""`Tracker`: one tracker of one document, such as `page.visits`. Each kind adds its writers."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NoReturn

from .._mongoengine.access import not_assignable
from .._mongoengine.schema import Model, schema_of
from .._results.timeline import Amount, FigureT
from .._storage.merging.merge import merge
from .._storage.server.refs import RowKey
from .._storage.stores.store import TrackerStore
from .._time.moments import When, instant_of
from .._time.periods import span_to_erase
from .._time.slots import slot_at, slot_in
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import UsageError
from .aggregates import rows_to_merge, rows_to_write, with_pairs
from .kind import DayT, SeriesT, writer
from .options import TrackerDeclaration
from .read import Read
from .sources import OneDocument, Owner, StoreGetter, model_of
from .views import TotalReader

if TYPE_CHECKING:
    from typing_extensions import Self


class Tracker(TotalReader[DayT, SeriesT, FigureT]):
    """The calls that one document's tracker has, whatever its kind.

    A tracker has every reader. Each aggregate of the model is an attribute, which gives a
    `Breakdown`. As text, a tracker is its all-time figure, or a gauge's last reading.

    A write raises the model's `DoesNotExist` if the document has been deleted.
    """

    # Each access to `page.visits` makes a new tracker, which holds no counts. The counts, and the
    # way to the server, are in the owner's `TrackerStore`, which `_store_of` finds.
    __slots__ = ("_chosen_zone", "_declaration", "_keys", "_owner", "_store_of")

    def __init__(
        self, declaration: TrackerDeclaration, owner: Owner, store_of: StoreGetter
    ) -> None:
        self._declaration = declaration
        self._owner = owner
        self._store_of = store_of
        self._chosen_zone: Zone | None = None  # From `in_zone`.
        self._keys: tuple[RowKey, ...] | None = None  # From a call such as `visits(browsers=key)`.

    def __call__(self, /, *argument: object, **keys: object) -> Self:
        """Choose the aggregate keys that a write also counts under.

        Args:
            argument: At most one value, which is passed to the key function of each aggregate that
                was declared with a function.
            keys: A key for each aggregate, by the aggregate's name. A list or a set gives several
                keys, and still counts once in the total. `None` skips the aggregate.

        Returns:
            The tracker with those keys. It can write but not read, and calling it adds more keys.
            A write changes the total first, and then all of the keys in a second command.

        Raises:
            InputError: A key is too long, a key function raised, or there are too many pairs.
            UsageError: The model has no such aggregate, or a value cannot be a key.

        Examples:
            >>> page.visits(browsers="firefox", countries="DE").inc()
            >>> page.visits.today, page.visits.countries.today
            (1, {'DE': 1})
        """
        schema = schema_of(self._model())
        rows = rows_to_write(schema.aggregates, argument, keys)
        if self._keys:
            rows = tuple(dict.fromkeys(self._keys + rows))
        if schema.crosses:
            rows = with_pairs(schema, rows)
        return self._variant(self._chosen_zone, rows)

    def in_zone(self, zone: ZoneLike | None) -> Self:
        """Use another time zone's days and hours, for reads and for the times given to writes.

        Args:
            zone: A name such as `"Europe/Madrid"`, or any `tzinfo`. `None` changes nothing.

        Returns:
            The same tracker in that zone.

        Raises:
            InputError: The zone's name is unknown.
        """
        return self._variant(self._chosen_zone if zone is None else zone_of(zone), self._keys)

    @writer
    def erase(
        self, first: When | None = None, last: When | None = None, *, before: When | None = None
    ) -> None:
        """Remove a stretch of time from the total, and from every aggregate key.

        Args:
            first: A date whose day is removed, or a datetime whose clock hour is removed.
            last: With `first`, everything from `first` to `last` is removed, including both.
            before: Everything before this date's day, or before this datetime's clock hour, is
                removed. Give either `before` or `first`.

        Raises:
            InputError: A date is ambiguous, or the range is reversed.
            UsageError: The arguments do not name one stretch of time, or the tracker has keys.
            PartialWriteError: The total changed and the keys did not. Repeat the call.

        Examples:
            >>> page.visits.add(5, at="2025-06-14")
            >>> page.visits.add(2)
            >>> page.visits.erase("2025-06-14")
            >>> page.visits.last_days(2)
            [0, 2]
        """
        self._replace_everywhere(span_to_erase(first, last, before, self._zone()), {})

    @writer
    def clear(self) -> None:
        """Remove everything that this tracker stored: its fields, its keys and its archived days.

        Raises:
            UsageError: The tracker has keys. To remove one key, use the breakdown's `clear`.
            PartialWriteError: The total changed and the keys did not. Repeat the call.

        Examples:
            >>> page.visits.add(5)
            >>> page.visits.clear()
            >>> page.visits.sum
            0
        """
        self._replace_everywhere(FOREVER, {})

    @writer
    def merge(self, source: Self, *, force: bool = False) -> None:
        """Add everything that another document's tracker holds to this tracker.

        The keys of the aggregates that both models have are added too. The source keeps its counts
        and its `once` keys. Repeating the call adds nothing twice: it finishes a merge that was
        interrupted, and adds any later hours of the source.

        Args:
            source: One document's tracker of the same kind, of any model or database.
            force: Merge even if the result may not be exact. Changes to hours that were merged
                before are then left out, and counts that arrived by another route are added again.

        Raises:
            UsageError: The result would not be exact, so nothing was merged. The two trackers have
                counts in common, or the source has changed in hours that were merged before.
            PartialWriteError: The merge stopped halfway. Repeat the call.

        Examples:
            >>> duplicate = Page(url="/home/").save()
            >>> duplicate.visits.add(4)
            >>> page.visits.add(1)
            >>> page.visits.merge(duplicate.visits)
            >>> page.visits.today
            5
        """
        if (
            not isinstance(source, Tracker)
            or source._declaration.kind.series is not self._declaration.kind.series
        ):
            raise UsageError(
                f"{self!r} can merge one document's tracker of its kind, not {source!r:.100}. "
                "Of two counters, both must be decimal, or neither."
            )
        if self._keys is not None or source._keys is not None:
            raise UsageError("merge takes every key along, so give neither tracker any.")
        shared_rows = rows_to_merge(self._model(), source._model())
        merge(self._store(), source._store(), shared_rows, force=force)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._model().__name__}.{self._declaration.name}>"

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        figure = self._figure_as_text()
        return "" if figure is None else format(figure, spec)

    def __iadd__(self, other: object) -> NoReturn:
        raise not_assignable(self._owner, self._declaration.name)

    __isub__ = __iadd__

    def _figure_as_text(self) -> object:
        """Return what an admin page or a template shows if it prints the tracker like a field."""
        return self.overall()

    def _write(self, amount: Amount, at: When | None, zone: Zone | None = None) -> None:
        """Add an amount to the total and to this tracker's keys. Every kind's writer ends here."""
        declaration = self._declaration
        start = slot_at(time.time()) if at is None else self._slot(at, zone)
        store = self._store_of(self._owner, declaration)
        store.add(start, amount, self._keys or (), declaration.buffer_seconds)

    def _slot(self, at: When | None, zone: Zone | None = None) -> int:
        """Return the start of the slot that a write goes to. A write for now needs no zone."""
        if at is None:
            return slot_at(time.time())
        zone = zone or self._zone()
        return slot_in(instant_of(at, zone), zone)

    def _replace_everywhere(self, span: Span, amounts: dict[int, Amount]) -> None:
        """Replace a span with `amounts`, which may be empty, in the total and under every key."""
        if self._keys is not None:
            raise UsageError(
                "erase, reset and clear apply to every key, and take none. To forget one key, "
                f"use {self._declaration.name}.<aggregate>(key).clear()."
            )
        self._store().replace(span, amounts, every_row=True)

    def _variant(self, zone: Zone | None, keys: tuple[RowKey, ...] | None) -> Self:
        tracker = type(self)(self._declaration, self._owner, self._store_of)
        tracker._chosen_zone = zone
        tracker._keys = keys
        return tracker

    @property
    def _read(self) -> Read:
        """The `Read` for one call. It is made on demand, so that a write does not pay for it."""
        document = OneDocument(self._declaration, self._owner, self._store_of, self._keys)
        return Read(self._declaration, document, self._chosen_zone)

    def _store(self) -> TrackerStore:
        return self._store_of(self._owner, self._declaration)

    def _model(self) -> Model:
        return model_of(self._owner)

    def _zone(self) -> Zone:
        return self._read.zone()
