"""Readers that ask the server each time, and the rankings that some of them have."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from .._results.readers import DateT, DayT, SeriesT, Shape, ValueT
from .._results.timeline import Timeline
from .._storage.scope import Group, Ranking, Scope
from .._time.moments import When
from .._time.periods import compared_spans, whole_number
from .._time.spans import DAY, FOREVER, Span
from ..errors import InputError, UsageError
from .keys import key_text
from .kind import OfKind

T = TypeVar("T")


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


class Summed(OfKind[DayT, SeriesT, DateT, ValueT]):
    _group: Group = None  # What its readers keep apart.
    _ranks: Group = "owner"  # What its rankings do.

    @abstractmethod
    def _scope(self) -> Scope | None: ...

    @abstractmethod
    def _named(self, ranking: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Replace each stored id of a ranking with what it stands for."""

    @property
    def sum(self) -> Any:
        """A counter's all-time total; of a breakdown, each key's."""
        return self._all_time("sum")

    @property
    def distinct(self) -> Any:
        """How many different ids a `unique()` tracker has ever seen; of a breakdown, by key."""
        return self._all_time("distinct")

    def top(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        zeros: bool = False,
        at_least: Any = None,
        containing: str | None = None,
    ) -> list[tuple[Any, Any]]:
        """Return the `n` documents or keys with the largest figures, each with its figure.

        That is a counter's total, or the kind's measure that `by` names. Those with nothing are
        left out, or with `zeros` come last. `containing` searches the keys, in any letter case.
        """
        span, scope = self._span(days, first, last), self._scope()
        if containing is not None:
            if self._ranks != "key" or not isinstance(containing, str):
                raise UsageError("containing= takes text, to search the keys of a breakdown for.")
            scope = scope and scope._replace(containing=key_text("containing", containing))
        least = None if at_least is None else self._field.kind.number(at_least)
        return self._rank(scope, [span], by, n, skip, zeros, least)

    def trending(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
    ) -> list[tuple[Any, Any, Any]]:
        """Return the `n` that rose most, with their figures in a range and in the one before.

        The range is 7 days unless given. If it is still running, the earlier one ends at the
        same clock hour.
        """
        return self._rank(
            self._scope(), compared_spans(days, first, last, self._zone()), by, n, skip
        )

    def _rank(
        self,
        scope: Scope | None,
        spans: Sequence[Span],
        by: str | None,
        n: int | None,
        skip: int,
        zeros: bool = False,
        at_least: Any = None,
    ) -> list[Any]:
        kind, skip = self._field.kind, whole_number(skip, "skip")
        if by is not None and by not in kind.measures:
            raise InputError(
                f"A {kind.name} can be ranked by {', '.join(kind.measures)}, not {by!r}."
            )
        limit = None if n is None else whole_number(n, "The length of a ranking") + skip
        self._named([])  # Refuses where there is nothing to rank.
        if scope is None or n == 0:
            return []
        ranking = Ranking(limit, kind.nothing, zeros, at_least)
        found = kind.storage.sums.figures(scope, spans, self._ranks, kind.measure(by), ranking)
        return self._named(found[skip:])

    def _read(self, span: Span, shape: Shape, parts: bool = True) -> Any:
        scope, sums = self._scope(), self._field.kind.storage.sums
        found = sums.timelines(scope, span, self._group, parts) if scope else {}
        if self._group is None:
            return shape(found.get(None, Timeline([], [])))
        return ByKey((key, shape(found.pop(key))) for key in sorted(found))

    def _read_end(self, end: int, shape: Shape) -> Any:
        scope, sums = self._scope(), self._field.kind.storage.sums
        days = (scope and sums.end_days(scope, self._group, end)) or [0]
        return self._read(Span((min(days) - 1) * DAY, (max(days) + 2) * DAY), shape)

    def _overall(self, span: Span, by: str | None = None) -> Any:
        scope, kind = self._scope(), self._field.kind
        found = (
            kind.storage.sums.figures(scope, [span], self._group, kind.measure(by), None)
            if scope
            else []
        )
        return ByKey(sorted(found)) if self._group else dict(found).get(None, kind.nothing)

    def _all_time(self, measure: str) -> Any:
        kind = self._field.kind
        if measure not in kind.measures:
            raise UsageError(
                f"A {kind.name} has no {measure!r}. It has {', '.join(kind.measures)}."
            )
        return self._overall(FOREVER, measure)
