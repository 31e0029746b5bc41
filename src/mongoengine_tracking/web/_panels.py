"""What the dashboard shows for each kind of source."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, datetime, timezone
from functools import partial
from typing import Any

from mongoengine import Document

from .._api.across import Across
from .._kinds.counter import Counter
from .._kinds.gauge import Gauge
from .._mongoengine.schema import schema_of
from .._time.zones import to_instant
from ..errors import DeclarationError
from ..events import LiveCounter, Rollup, Tail
from ._view import View

TOP = 6
_TAIL_ENTRIES = 50


@dataclass(frozen=True)
class Panel:
    kind: str  # The name of its macro in `panels.html`.
    title: str
    refresh_seconds: int
    read: Callable[[View], dict[str, Any]]


def panels_of(source: Any) -> Iterator[Panel]:
    if isinstance(source, LiveCounter):
        yield Panel("live", source.name, 2, partial(_live, source))
    elif isinstance(source, Tail):
        yield Panel("tail", source.name, 2, partial(_tail, source))
    elif isinstance(source, Rollup):
        yield Panel("counter", source.name, 10, partial(_rollup, source))
    elif isinstance(source, type) and issubclass(source, Document) and schema_of(source).trackers:
        for name, field in schema_of(source).trackers.items():
            kind, read = (
                ("gauge", _gauge)
                if issubclass(field.tracker, Gauge)
                else ("counter", _model_counter)
            )
            yield Panel(kind, f"{source.__name__} {name}", 60, partial(read, source, name))
    else:
        raise DeclarationError(
            f"A dashboard shows tracked models, rollups, tails and live counters, not {source!r}."
        )


def _live(live: LiveCounter, view: View) -> dict[str, Any]:
    return {"series": live.last_minutes(min(live.minutes, 60))}


def _tail(tail: Tail, view: View) -> dict[str, Any]:
    def shown(value: Any) -> Any:
        if not isinstance(value, datetime) or value.year in (MINYEAR, MAXYEAR):
            return value
        aware = value if value.tzinfo else value.replace(tzinfo=timezone.utc)
        return f"{view.zone.moment(to_instant(aware)):%d %b %H:%M:%S}"

    entries = reversed(tail.last(_TAIL_ENTRIES))
    return {"entries": [{key: shown(value) for key, value in e.items()} for e in entries]}


def _rollup(rollup: Rollup, view: View) -> dict[str, Any]:
    return _counts(rollup.total, list(rollup.dimensions), view)


def _model_counter(model: Any, name: str, view: View) -> dict[str, Any]:
    across = getattr(model, name).across(model.objects.with_tracking(name, days=1))
    panel = _counts(across, list(model.aggregate_fields), view)
    ranking = across.in_zone(view.zone.info).top(TOP, first=view.first, last=view.last)
    panel["rankings"].insert(0, (model.__name__, [(_label(d), total) for d, total in ranking]))
    return panel


def _counts(counter: Counter | Across, aggregates: list[str], view: View) -> dict[str, Any]:
    counter = counter.in_zone(view.zone.info)
    return {
        "series": counter.on(view.first, view.last).by(view.by),
        "today": counter.today,
        "all_time": counter.sum,
        "rankings": [
            (name, getattr(counter, name).top(TOP, first=view.first, last=view.last))
            for name in aggregates
        ],
    }


def _gauge(model: Any, name: str, view: View) -> dict[str, Any]:
    """Readings cannot be summed over documents, so show the first few, each by itself."""
    return {
        "documents": [
            (
                _label(d),
                getattr(d, name).in_zone(view.zone.info).on(view.first, view.last).by(view.by),
            )
            for d in model.objects.limit(TOP)
        ]
    }


def _label(document: Any) -> str:
    """Use a model's own `__str__`; MongoEngine's is the same for every document."""
    text = str(document)
    return str(document.pk) if text == f"{type(document).__name__} object" else text
