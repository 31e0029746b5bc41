"""The `Tracking` mixin, and what is declared on a class that has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, overload

from .._orm import hooks
from .._orm.access import assign, place_of
from .._orm.fields import AggregateField, Declaration, check_name
from .._orm.schema import Model, add_late, declare
from .._orm.state import state_of
from .._storage import rows
from ..errors import DeclarationError, UsageError
from .model_trackers import ModelCounter, ModelTracker
from .options import Options, TimezoneOption
from .sums import Across, with_breakdowns
from .trackers import Counter, Gauge, Tracker


class Tracking:
    """Lets a MongoEngine document, or an embedded one, declare trackers and aggregates."""

    __slots__ = ()

    tracked_fields: ClassVar[tuple[str, ...]] = ()
    aggregate_fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        hooks.install(cls)
        for name, value in vars(cls).items():
            if isinstance(value, Declaration):
                _check_hides_nothing(cls, name, value)
        _declare(cls)

    @classmethod
    def track(cls, name: str, **options: Any) -> None:
        """Add a counter to a class that exists. The options are those of `track()`."""
        _add(cls, name, track(name, **options))

    @classmethod
    def aggregate(cls, name: str, key_of: Callable[[Any], object] | None = None) -> None:
        """Add an aggregate to a class that exists."""
        _add(cls, name, aggregate(key_of))


class _Descriptor(Options):
    def __set__(self, document: Any, value: Any) -> None:
        assign(document, self, value._owner if isinstance(value, Tracker) else None)


class CounterField(_Descriptor):
    @overload
    def __get__(self, document: None, model: type) -> ModelCounter: ...
    @overload
    def __get__(self, document: Tracking, model: type) -> Counter: ...
    def __get__(self, document: Tracking | None, model: Model) -> ModelCounter | Counter:
        counter: type[Counter] = with_breakdowns(Counter, model.aggregate_fields)
        if document is None:
            return ModelCounter(self, model, counter)
        return counter(self, document, place_of)


class GaugeField(_Descriptor):
    @overload
    def __get__(self, document: None, model: type) -> ModelTracker[Gauge]: ...
    @overload
    def __get__(self, document: Tracking, model: type) -> Gauge: ...
    def __get__(self, document: Tracking | None, model: type) -> ModelTracker[Gauge] | Gauge:
        if document is None:
            return ModelTracker(self, model, Gauge)
        return Gauge(self, document, place_of)


class Aggregate(AggregateField):
    @overload
    def __get__(self, document: None, model: type) -> Aggregate: ...
    @overload
    def __get__(self, document: Tracking, model: type) -> Keys: ...
    def __get__(self, document: Tracking | None, model: type) -> Aggregate | Keys:
        return self if document is None else Keys(document, self.name)

    def __set__(self, document: Any, value: Any) -> None:
        raise UsageError(f"{type(document).__name__}.{self.name} is an aggregate, not a value.")


class Keys:
    """One aggregate of one document: `page.browsers`."""

    def __init__(self, document: Any, name: str) -> None:
        self._document = document
        self._name = name

    def keys(self) -> list[str]:
        """Return the keys that any of the document's counters has used, sorted."""
        state = state_of(self._document)
        return rows.keys(state.locator(self._document)(), self._name) if state.stored else []


def track(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: int | None = None,
) -> CounterField:
    """Declare a counter, stored as `<name>_data`. The name defaults to the attribute's.

    `timezone` is a zone, or a function from the document to one. With `buffer_seconds`, counts
    are merged and sent in the background. With `keep_days`, older days move to a side collection.
    """
    return CounterField(
        name, gauge=False, timezone=timezone, buffer_seconds=buffer_seconds, keep_days=keep_days
    )


def gauge(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: int | None = 31,
) -> GaugeField:
    """Declare a gauge, which keeps readings instead of counts. The options are `track()`'s."""
    return GaugeField(
        name, gauge=True, timezone=timezone, buffer_seconds=buffer_seconds, keep_days=keep_days
    )


def aggregate(key_of: Callable[[Any], object] | None = None) -> Aggregate:
    """Declare a breakdown of the model's counters.

    `key_of` turns the argument of `page.visits(argument)` into a key, or into `None` to skip it.
    """
    if key_of is not None and not callable(key_of):
        raise DeclarationError(
            f"aggregate() takes a function or nothing, not {key_of!r}. Its name is the attribute's."
        )
    return Aggregate(key_of)


def _add(model: Model, name: str, declared: Declaration) -> None:
    _check_hides_nothing(model, check_name(name, "a tracker or an aggregate"), declared)
    for member in add_late(model, name, declared):
        _declare(member)


def _declare(model: Model) -> None:
    schema = declare(model)
    model.tracked_fields = tuple(schema.trackers)
    model.aggregate_fields = tuple(schema.aggregates)


def _check_hides_nothing(model: Model, name: str, declared: Declaration) -> None:
    hosts = (Tracking, Counter, Across) if isinstance(declared, Aggregate) else (Tracking,)
    for host in hosts:
        if name in dir(host):
            raise DeclarationError(
                f"{model.__name__}.{name} would hide {host.__name__}.{name}. Choose another name."
            )
