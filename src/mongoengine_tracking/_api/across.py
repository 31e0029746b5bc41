"""One tracker over many documents: `Page.visits.across(queryset)`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any

from .._mongoengine.locating import primary_key
from .._mongoengine.schema import Model
from .._mongoengine.selecting import load_ranked, selected
from .._storage.scope import Scope
from .._time.periods import Bucket
from .._time.zones import Zone
from ..errors import UsageError
from .kind import DayT, Options, SeriesT
from .summed import Summed
from .whole import Whole


class Across(Whole[DayT, SeriesT], Summed[DayT, SeriesT, datetime | None, DayT | None]):
    """One tracker, merged over the documents of a queryset."""

    def __init__(self, field: Options, model: Model, queryset: Any) -> None:
        self._chosen_zone = None
        self._field = field
        self._class = model
        self._queryset = queryset
        self._selection = selected(model, queryset)

    def _model(self) -> Model:
        return self._class

    def _scope(self, ns: str | None = None, key: str | None = None) -> Scope:
        return Scope(self._selection.collections, self._field.fmt, self._selection, None, ns, key)

    def _documents(self, ranking: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        return load_ranked(self._queryset, ranking)

    _named = _documents

    def _values(
        self, buckets: Sequence[Bucket], zone: Zone, ns: str | None
    ) -> Iterator[tuple[Any, str | None, date, Any]]:
        kind, bounds = self._field.kind, [*(start for _, start, _ in buckets), buckets[-1][2]]
        for id_, key, index, amount in kind.storage.sums.periods(self._scope(ns), bounds):
            label, start, _ = buckets[index]
            value = kind.series._day._of(label, ((zone, [start], [amount]),))
            yield primary_key(self._class, id_), key, label, value

    def _declared_zone(self) -> Zone | None:
        if self._field.zone_from:
            raise UsageError(
                f"Each document has its own zone for {self._field.name}, so a sum over many has "
                "none. Choose one with across(...).in_zone(zone)."
            )
        return self._field.zone

    def _month_start(self) -> int | None:
        start = self._field.month_start
        return None if callable(start) else start
