"""The `Tracking` mixin."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from ._api.aggregates import Aggregate, aggregate
from ._api.options import AppDefined, KeepDays, MonthStart, TimezoneOption
from ._api.tracker import Tracker
from ._api.views import Across
from ._kinds.counter import track
from ._mongoengine import hooks
from ._mongoengine.fields import Declaration, check_name
from ._mongoengine.schema import Model, add_declaration, declare
from .errors import DeclarationError


class Tracking:
    """The mixin that lets a document, or an embedded document, declare trackers and aggregates.

    It can come before or after MongoEngine's base class. It keeps `save()`, `reload()` and copying
    from overwriting counts, and makes `delete()` remove the document's data in other collections.

    Examples:
        >>> class Recipe(Tracking, Document):
        ...     views = track()
        >>> Recipe.tracked_fields
        ('views',)
    """

    __slots__ = ()

    tracked_fields: ClassVar[tuple[str, ...]] = ()
    """The attribute names of the model's trackers."""
    aggregate_fields: ClassVar[tuple[str, ...]] = ()
    """The attribute names of the model's aggregates."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        hooks.install(cls)
        for name, value in vars(cls).items():
            if isinstance(value, Declaration):
                _check_hides_nothing(cls, name, value)
        _update_schema(cls)

    @classmethod
    def track(
        cls,
        name: str,
        *,
        timezone: TimezoneOption = None,
        buffer_seconds: float | None = None,
        keep_days: KeepDays = "auto",
        month_start: MonthStart = 1,
        decimal: bool = False,
        total_field: str | None = None,
    ) -> None:
        """Add a counter to a class that is already defined, and to its subclasses.

        Args:
            name: The name of the new attribute, under which the counter is also stored.
            timezone: As in the function `track`.
            buffer_seconds: As in the function `track`.
            keep_days: As in the function `track`.
            month_start: As in the function `track`.
            decimal: As in the function `track`.
            total_field: As in the function `track`.

        Raises:
            DeclarationError: The class already has that name, or an option is not valid.
        """
        counter = track(
            name,
            timezone=timezone,
            buffer_seconds=buffer_seconds,
            keep_days=keep_days,
            month_start=month_start,
            decimal=decimal,
            total_field=total_field,
        )
        _add_declaration(cls, name, counter)

    @classmethod
    def aggregate(
        cls,
        name: str,
        key_of: Callable[[AppDefined], object] | None = None,
        *,
        cross: Iterable[str] = (),
    ) -> None:
        """Add an aggregate to a class that is already defined, and to its subclasses.

        Args:
            name: The name of the new attribute, under which the aggregate is also stored.
            key_of: As in the function `aggregate`.
            cross: As in the function `aggregate`.

        Raises:
            DeclarationError: The class already has that name, or an option is not valid.
        """
        _add_declaration(cls, name, aggregate(key_of, cross=cross))


def _add_declaration(model: Model, name: str, declaration: Declaration) -> None:
    check_name(name, "a tracker or an aggregate")
    _check_hides_nothing(model, name, declaration)
    for member in add_declaration(model, name, declaration):
        _update_schema(member)


def _update_schema(model: Model) -> None:
    schema = declare(model)
    model.tracked_fields = tuple(schema.trackers)
    model.aggregate_fields = tuple(schema.aggregates)


def _check_hides_nothing(model: Model, name: str, declaration: Declaration) -> None:
    classes: list[type] = [Tracking]
    if isinstance(declaration, Aggregate):
        # An aggregate also becomes an attribute of each tracker, and of `across(...)`.
        classes += [*Tracker.__subclasses__(), Across]
    for cls in classes:
        if name in dir(cls):
            raise DeclarationError(
                f"{model.__name__}.{name} would hide {cls.__name__}.{name}. Choose another name."
            )
