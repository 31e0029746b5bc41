"""A tracker by the keys of an aggregate: `page.visits.browsers`, and one key of it."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from .._results import readers
from .._storage.scope import Scope
from .._time.zones import Zone
from .keys import key_text
from .kind import DayT, SeriesT, writer
from .summed import ByKey, Summed

if TYPE_CHECKING:
    from .whole import Whole


class _OfRows(Summed[readers.DayT, readers.SeriesT, readers.DateT, readers.ValueT]):
    def __init__(self, whole: Whole[Any, Any], ns: str, key: str | None = None) -> None:
        self._chosen_zone = whole._chosen_zone
        self._field = whole._field
        self._whole = whole
        self._ns = ns
        self._key = key

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._field.name}.{self._ns}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"A breakdown has no {name!r}. To write under a key, give it to the tracker: "
                "visits(browsers='firefox').inc()."
            )

    @writer
    def clear(self) -> None:
        """Forget what this tracker holds under these keys. Its total stays."""
        self._whole._clear_rows(self._ns, self._key)

    def _scope(self) -> Scope | None:
        return self._whole._scope(self._ns, self._key)

    def _declared_zone(self) -> Zone | None:
        return self._whole._declared_zone()

    def _month_start(self) -> int | None:
        return self._whole._month_start()


class KeyCounter(_OfRows[DayT, SeriesT, datetime | None, DayT | None]):
    """What a tracker holds under one key of an aggregate. An unknown key reads as empty.

    Over many documents, its rankings are of those documents.
    """

    def _named(self, ranking: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        return self._whole._documents(ranking)


class Breakdown(_OfRows[ByKey[DayT], ByKey[SeriesT], ByKey[datetime | None], ByKey[DayT | None]]):
    """A tracker by the keys of one aggregate. Each reader returns a dict, sorted by key."""

    _group = _ranks = "key"

    def __call__(self, key: object) -> KeyCounter[DayT, SeriesT]:
        one: KeyCounter[DayT, SeriesT] = KeyCounter(self._whole, self._ns, key_text(self._ns, key))
        one._chosen_zone = self._chosen_zone
        return one

    def _named(self, ranking: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        return ranking
