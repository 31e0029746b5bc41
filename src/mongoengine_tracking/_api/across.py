"""Readers that the server sums for: many documents, an aggregate's keys, or one key."""

from __future__ import annotations

from abc import abstractmethod
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from .._mongoengine.queryset import load_ranked, selected
from .._mongoengine.schema import Model, schema_of
from .._results import readers
from .._results.day import Day
from .._results.readers import Readers, Shape
from .._results.series import Series
from .._results.timeline import Number, Timeline
from .._storage.pipelines import summing
from .._storage.selection import Selection
from .._time.moments import When
from .._time.periods import chosen_span, whole_number
from .._time.spans import DAY, FOREVER, Span
from .._time.zones import Zone
from ..errors import InputError, UsageError
from .keys import key_text
from .kind import Options

T = TypeVar("T")
if TYPE_CHECKING:
    import typing_extensions

    DayT = typing_extensions.TypeVar("DayT", default=Day)
    SeriesT = typing_extensions.TypeVar("SeriesT", default=Series[Day])
else:
    DayT, SeriesT = TypeVar("DayT"), TypeVar("SeriesT")


def writer(method: T) -> T:
    """Keep Django's templates, and Jinja's sandbox, from calling a method."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method


class Whole(Readers[DayT, SeriesT, datetime | None, DayT | None]):
    """The readers of one tracker, and a `Breakdown` for each of its model's aggregates."""

    __slots__ = ()

    _field: Options

    @abstractmethod
    def _model(self) -> Model: ...

    @abstractmethod
    def _rows(self, ns: str, key: str | None) -> Selection | None:
        """Return the rows of an aggregate or of one key; `None` if there can be none yet."""

    def _clear_rows(self, ns: str, key: str | None) -> None:
        raise UsageError("across() only reads. Clear the tracker of each document.")

    def _series_class(self) -> type[Series[Any]]:
        return self._field.kind.series

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT]:
        if name.startswith("_") or name not in schema_of(self._model()).aggregates:
            object.__getattribute__(self, name)  # Raises, with the cause if a property failed.
        return Breakdown(self, name)


class _Summed(Readers[readers.DayT, readers.SeriesT, readers.DateT, readers.ValueT]):
    """Asks the server once for each read."""

    _field: Options
    _group: str | None = None  # The field whose values the readers keep apart.

    @abstractmethod
    def _selection(self) -> Selection | None: ...

    def _series_class(self) -> type[Series[Any]]:
        return self._field.kind.series

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        selection, fmt = self._selection(), self._field.fmt
        found = summing.timelines(selection, fmt, span, self._group, parts) if selection else {}
        if self._group is None:
            return shape(found.get(None, Timeline([], [])))
        return ByKey((key, shape(found.pop(key))) for key in sorted(found))

    def _read_end(self, end: int, shape: Shape) -> Any:
        selection, fmt = self._selection(), self._field.fmt
        days = (selection and summing.end_days(selection, fmt, self._group, end)) or [0]
        return self._read(Span((min(days) - 1) * DAY, (max(days) + 2) * DAY), shape)

    def _measures(
        self, span: Span, by: str | None, group: str | None, top: int | None = None
    ) -> list[tuple[Any, Any]]:
        kind, selection = self._field.kind, self._selection()
        if by is not None and by not in kind.measures:
            error = UsageError if top is None else InputError
            raise error(
                f"A {self._field.noun} has no {by!r}. "
                f"It can be ranked by {', '.join(kind.measures)}."
            )
        measure = kind.measures[by or next(iter(kind.measures))]
        ranking = None if top is None else (top, kind.nothing)
        if selection is None or top == 0:
            return []
        return summing.measures(selection, self._field.fmt, span, group, measure, ranking)

    def _all_time(self, measure: str) -> Any:
        found = self._measures(FOREVER, measure, self._group)
        return dict(found).get(None, 0) if self._group is None else ByKey(sorted(found))


class _Ranked(_Summed[readers.DayT, readers.SeriesT, readers.DateT, readers.ValueT]):
    _ranks: str

    def top(
        self,
        n: int = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
    ) -> list[tuple[Any, Number]]:
        """Return the `n` documents or keys with the largest figures, each with its figure.

        That is a counter's total, or the kind's measure that `by` names. Those with nothing are
        left out.
        """
        span = chosen_span(days, first, last, self._zone())
        n, skip = whole_number(n, "The length of a ranking"), whole_number(skip, "skip")
        return self._named(self._measures(span, by, self._ranks, n and n + skip)[skip:])

    def _named(self, ranking: list[tuple[Any, T]]) -> list[tuple[Any, T]]:
        return ranking


class Across(Whole[DayT, SeriesT], _Ranked[DayT, SeriesT, datetime | None, DayT | None]):
    """One tracker, merged over the documents of a queryset."""

    _ranks = "$_id"

    def __init__(self, field: Options, model: Model, queryset: Any) -> None:
        self._chosen_zone = None
        self._field = field
        self._class = model
        self._queryset = queryset
        self._documents = selected(model, queryset)

    @property
    def sum(self) -> Number:
        """A counter's all-time total."""
        total: Number = self._all_time("sum")
        return total

    def _model(self) -> Model:
        return self._class

    def _selection(self) -> Selection:
        return self._documents

    def _named(self, ranking: list[tuple[Any, T]]) -> list[tuple[Any, T]]:
        return load_ranked(self._queryset, ranking)

    def _rows(self, ns: str, key: str | None) -> Selection:
        return self._documents.rows(self._field.fmt, ns, key)

    def _declared_zone(self) -> Zone | None:
        if self._field.zone_from:
            raise UsageError(
                f"Each document has its own zone for {self._field.name}, so a sum over many has "
                "none. Choose one with across(...).in_zone(zone)."
            )
        return self._field.zone


class _OfRows(_Summed[readers.DayT, readers.SeriesT, readers.DateT, readers.ValueT]):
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

    def _selection(self) -> Selection | None:
        return self._whole._rows(self._ns, self._key)

    def _declared_zone(self) -> Zone | None:
        return self._whole._declared_zone()


class KeyCounter(_OfRows[DayT, SeriesT, datetime | None, DayT | None]):
    """What a tracker holds under one key of an aggregate. An unknown key reads as empty."""

    @property
    def sum(self) -> Number:
        """A counter's all-time total."""
        total: Number = self._all_time("sum")
        return total


class ByKey(dict[str, T]):
    """A dict that a Django template can loop over whatever its keys are.

    Django tries `d["items"]` before `d.items`, and visitors choose the keys. But first it calls
    whatever can be called, and goes on with the result.
    """

    def __call__(self) -> dict[str, T]:
        return _ForTemplates(self)


class _ForTemplates(dict[str, T]):
    def __getitem__(self, key: str) -> T:
        if key in ("items", "keys", "values"):
            raise KeyError(key)
        return super().__getitem__(key)


class Breakdown(
    _OfRows[ByKey[DayT], ByKey[SeriesT], ByKey[datetime | None], ByKey[DayT | None]],
    _Ranked[ByKey[DayT], ByKey[SeriesT], ByKey[datetime | None], ByKey[DayT | None]],
):
    """A tracker by the keys of one aggregate. Each reader returns a dict, sorted by key."""

    _group = _ranks = "$key"

    def __call__(self, key: object) -> KeyCounter[DayT, SeriesT]:
        one: KeyCounter[DayT, SeriesT] = KeyCounter(self._whole, self._ns, key_text(self._ns, key))
        one._chosen_zone = self._chosen_zone
        return one

    @property
    def sum(self) -> ByKey[Number]:
        """Each key's all-time total, of a counter."""
        totals: ByKey[Number] = self._all_time("sum")
        return totals
