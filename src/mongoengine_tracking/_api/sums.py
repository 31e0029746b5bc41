"""Readers that the server sums for: many documents, an aggregate's keys, or one key."""

from __future__ import annotations

import sys
from abc import abstractmethod
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._orm.queryset import load_ranked, selected
from .._orm.schema import Model
from .._results.day import Day
from .._results.readers import DateT, DayT, Readers, SeriesT, Shape, ValueT
from .._results.series import Series
from .._results.timeline import EMPTY, Number, Timeline
from .._storage import sums
from .._storage.layout import Layout
from .._storage.sums import Holders
from .._time.moments import When
from .._time.periods import chosen_span, whole_number
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import UsageError
from .options import Options
from .values import key_text

T = TypeVar("T")
Method = TypeVar("Method")


def writer(method: Method) -> Method:
    """Keep Django's templates, and Jinja's sandbox, from calling a method."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method


class Counts(Readers[Day, Series[Day], datetime | None, Day | None]):
    """The readers of one counter, and a `Breakdown` for each of its model's aggregates."""

    __slots__ = ()

    _field: Options

    @abstractmethod
    def _rows(self, ns: str, key: str | None) -> Holders | None:
        """Return the rows of an aggregate or of one key; `None` if there can be none yet."""

    def _clear_rows(self, ns: str, key: str | None) -> None:
        raise UsageError("across() only reads. Clear the tracker of each document.")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Breakdown: ...


@lru_cache(maxsize=1024)
def with_breakdowns(kind: type[T], names: tuple[str, ...]) -> type[T]:
    """Return a subclass with a property for each aggregate. `__getattr__` would slow each write."""
    members: dict[str, Any] = {name: property(partial(Breakdown, ns=name)) for name in names}
    return type(kind.__name__, (kind,), {**members, "__slots__": ()}) if names else kind


class Summed(Readers[DayT, SeriesT, DateT, ValueT]):
    """Asks the server once for each read."""

    __slots__ = ()

    @property
    @abstractmethod
    def _layout(self) -> Layout: ...

    @abstractmethod
    def _holders(self) -> Holders | None: ...

    def _timelines(self, span: Span, group: str | None, parts: bool) -> dict[Any, Timeline]:
        holders = self._holders()
        return sums.timelines(holders, self._layout, span, group, parts) if holders else {}

    def _totals(self, span: Span, group: str | None, top: int | None = None) -> list[Any]:
        holders = self._holders()
        return sums.totals(holders, self._layout, span, group, top) if holders else []

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        return shape(self._timelines(span, None, parts).get(None, EMPTY))

    def _sum(self) -> Number:
        total: Number = dict(self._totals(FOREVER, None)).get(None, 0)
        return total

    def _top(
        self, group: str, n: int, days: int | None, first: When | None, last: When | None, skip: int
    ) -> list[tuple[Any, Number]]:
        span = chosen_span(days, first, last, self._zone())
        count = whole_number(n, "The length of a ranking") + whole_number(skip, "skip")
        return self._totals(span, group, count)[skip:] if n else []


class Across(Counts, Summed[Day, Series[Day], datetime | None, Day | None]):
    """One counter, summed over the documents of a queryset."""

    def __init__(self, field: Options, model: Model, queryset: Any) -> None:
        self._chosen_zone = None
        self._field = field
        self._queryset = queryset
        self._documents = selected(model, queryset)

    @property
    def sum(self) -> Number:
        """The all-time total."""
        return self._sum()

    def top(
        self,
        n: int = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
    ) -> list[tuple[Any, Number]]:
        """Return the `n` documents with the largest totals that are not zero, with those totals."""
        return load_ranked(self._queryset, self._top("$_id", n, days, first, last, skip))

    @property
    def _layout(self) -> Layout:
        return self._field.layout

    def _holders(self) -> Holders:
        return self._documents

    def _rows(self, ns: str, key: str | None) -> Holders:
        return self._documents.rows(self._layout, ns, key)

    def _declared_zone(self) -> Zone | None:
        if self._field.zone_from:
            raise UsageError(
                f"Each document has its own zone for {self._field.name}, so a sum over many has "
                "none. Choose one with across(...).in_zone(zone)."
            )
        return self._field.zone


class _OfRows(Summed[DayT, SeriesT, DateT, ValueT]):
    def __init__(self, counts: Counts, ns: str, key: str | None = None) -> None:
        self._chosen_zone = counts._chosen_zone
        self._counts = counts
        self._ns = ns
        self._key = key

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._counts._field.name}.{self._ns}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"A breakdown has no {name!r}. To write under a key, give it to the tracker: "
                "visits(browsers='firefox').inc()."
            )

    @writer
    def clear(self) -> None:
        """Forget what this tracker counted under these keys. Its total stays."""
        self._counts._clear_rows(self._ns, self._key)

    @property
    def _layout(self) -> Layout:
        return self._counts._field.layout

    def _holders(self) -> Holders | None:
        return self._counts._rows(self._ns, self._key)

    def _declared_zone(self) -> Zone | None:
        return self._counts._declared_zone()


class KeyCounter(_OfRows[Day, Series[Day], datetime | None, Day | None]):
    """What a counter holds under one key of an aggregate. An unknown key reads 0."""

    @property
    def sum(self) -> Number:
        """The all-time total."""
        return self._sum()


class ByKey(dict[str, T]):
    """A dict that a Django template can loop over whatever its keys are."""

    def __getitem__(self, key: str) -> T:
        # Django tries `d["items"]` before `d.items`, and visitors choose the keys.
        caller = sys._getframe(1).f_globals.get("__name__")
        if key in ("items", "keys", "values") and caller == "django.template.base":
            raise KeyError(key)
        return super().__getitem__(key)


class Breakdown(_OfRows[ByKey[Day], ByKey[Series[Day]], ByKey[datetime | None], ByKey[Day | None]]):
    """A counter by the keys of one aggregate. Each reader returns a dict, sorted by key."""

    def __call__(self, key: object) -> KeyCounter:
        counter = KeyCounter(self._counts, self._ns, key_text(self._ns, key))
        counter._chosen_zone = self._chosen_zone
        return counter

    @property
    def sum(self) -> ByKey[Number]:
        """Each key's all-time total."""
        return ByKey(sorted(self._totals(FOREVER, "$key")))

    def top(
        self,
        n: int = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
    ) -> list[tuple[str, Number]]:
        """Return the `n` keys with the largest totals that are not zero, with those totals."""
        return self._top("$key", n, days, first, last, skip)

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> ByKey[Any]:
        timelines = self._timelines(span, "$key", parts)
        return ByKey((key, shape(timelines[key])) for key in sorted(timelines))
