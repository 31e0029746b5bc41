"""What a tracker has in common with its sum over many documents: breakdowns and records."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any

from .._mongoengine.schema import Model, schema_of
from .._storage.scope import Scope
from .._time import periods
from .._time.moments import When
from .._time.periods import Bucket
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import UsageError
from .breakdowns import Breakdown
from .kind import DayT, OfKind, SeriesT


class Whole(OfKind[DayT, SeriesT, datetime | None, DayT | None]):
    """The readers of one tracker, and a `Breakdown` for each of its model's aggregates."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT]:
        if name.startswith("_") or name not in schema_of(self._model()).aggregates:
            if not name.startswith("_") and not hasattr(type(self), name):
                calls = ", ".join(each for each in dir(type(self)) if not each.startswith("_"))
                raise AttributeError(
                    f"This {self._field.kind.name} has no {name!r}, and its model no such "
                    f"aggregate. It has {calls.replace(' do_not_call_in_templates,', '')}."
                )
            object.__getattribute__(self, name)  # Raises, with the cause if a property failed.
        return Breakdown(self, name)

    def records(
        self,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        by: periods.Unit = "day",
        per: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Stream a plain dict for each document, period and key of `per` that has something.

        Each has `id`, `date`, `value`, the aggregate's name and what else the kind knows.
        """
        kind, aggregates = self._field.kind, schema_of(self._model()).aggregates
        if per is not None and per not in aggregates:
            raise UsageError(f"There is no aggregate {per!r}. The model has {list(aggregates)}.")
        if per in ("date", "value", *kind.details):
            raise UsageError(f"A record has a {per!r} of its own. Rename that aggregate.")
        zone = self._zone()
        span = self._closed(self._span(days, first, last), zone)
        buckets = periods.buckets(span, by, zone, self._month_start() if by == "month" else 1)
        return (
            {
                "id": id_,
                "date": start,
                **({per: key} if per else {}),
                "value": self._field.kind.series._day._plain(value),
                **{name: getattr(value, name) for name in kind.details},
            }
            for id_, key, start, value in (self._values(buckets, zone, per) if buckets else ())
            if value is not None and value != kind.nothing
        )

    @abstractmethod
    def _model(self) -> Model: ...

    @abstractmethod
    def _scope(self, ns: str | None = None, key: str | None = None) -> Scope | None:
        """Return the total, or the rows of an aggregate or a key; `None` if there is none yet."""

    @abstractmethod
    def _values(
        self, buckets: Sequence[Bucket], zone: Zone, ns: str | None
    ) -> Iterator[tuple[Any, str | None, date, Any]]:
        """Yield a primary key, an aggregate's key, a bucket's date and its value."""

    def _documents(self, ranking: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Replace each stored id of a ranking with its document."""
        raise UsageError("One document has no ranking. Rank the documents of across(queryset).")

    def _clear_rows(self, ns: str, key: str | None) -> None:
        raise UsageError("across() only reads. Clear the tracker of each document.")

    def _closed(self, span: Span, zone: Zone) -> Span:
        """End a range that is open where its data does."""

        def day(moment: datetime | None) -> int:
            return zone.day_at(moment.timestamp() if moment else time.time())

        first = day(self.first_date) if span.start == FOREVER.start else zone.day_at(span.start)
        last = day(self.last_date) if span.end == FOREVER.end else zone.day_at(span.end - 1)
        return periods.days_span(
            periods.day_range(first, last) if first <= last else range(0), zone
        )
