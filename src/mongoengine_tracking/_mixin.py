"""The `Tracking` mixin."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ._api.aggregates import Aggregate, aggregate
from ._api.tracker import Tracker
from ._api.views import Across
from ._kinds.counter import track
from ._mongoengine import hooks
from ._mongoengine.fields import Declaration, check_name
from ._mongoengine.schema import Model, add_late, declare
from .errors import DeclarationError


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
    def aggregate(
        cls, name: str, key_of: Callable[[Any], object] | None = None, *, cross: Iterable[str] = ()
    ) -> None:
        """Add an aggregate to a class that exists. The options are those of `aggregate()`."""
        _add(cls, name, aggregate(key_of, cross=cross))


def _add(model: Model, name: str, declared: Declaration) -> None:
    _check_hides_nothing(model, check_name(name, "a tracker or an aggregate"), declared)
    for member in add_late(model, name, declared):
        _declare(member)


def _declare(model: Model) -> None:
    schema = declare(model)
    model.tracked_fields = tuple(schema.trackers)
    model.aggregate_fields = tuple(schema.aggregates)


def _check_hides_nothing(model: Model, name: str, declared: Declaration) -> None:
    # An aggregate is also an attribute of each tracker, and of a sum over many.
    readers: list[type] = (
        [*Tracker.__subclasses__(), Across] if isinstance(declared, Aggregate) else []
    )
    for host in (Tracking, *readers):
        if name in dir(host):
            raise DeclarationError(
                f"{model.__name__}.{name} would hide {host.__name__}.{name}. Choose another name."
            )
