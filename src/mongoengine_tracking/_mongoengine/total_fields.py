"""Which fields can be a counter's `total_field`, and its value on an instance."""

from decimal import Decimal
from typing import Any

from mongoengine import Decimal128Field, EmbeddedDocument, FloatField, IntField
from mongoengine.base import BaseField

from .._storage.format import TotalField
from ..errors import DeclarationError
from .fields import TrackerField, WantedTotal

# A counter's writes go around MongoEngine, so they could not keep to any of these options.
_UNSUITABLE_OPTIONS = ("primary_key", "unique", "unique_with", "choices", "validation", "null")
_BOUNDS = ("min_value", "max_value")


def bind_totals(
    model: Any, fields: dict[str, BaseField], trackers: dict[str, TrackerField]
) -> None:
    """Check each `total_field` of a model, and tell its counter how the field is stored."""
    users: dict[str, str] = {}
    for name, tracker in trackers.items():
        if tracker.total is None:
            continue
        total = _checked(model, name, fields, tracker.total)
        if users.setdefault(total.name, name) != name:
            raise DeclarationError(
                f"{model.__name__}.{name} and {users[total.name]} both have {total.name} as their "
                "total_field. Give each counter a field of its own."
            )
        if tracker.fmt.total_field not in (None, total):
            raise DeclarationError(
                f"{model.__name__} changes the type or the db_field of {total.name}, which is the "
                f"total_field of the inherited {name}. Keep both as the base class has them."
            )
        tracker.fmt.total_field = total


def _checked(
    model: Any, tracker: str, fields: dict[str, BaseField], wanted: WantedTotal
) -> TotalField:
    def unsuitable(reason: str) -> DeclarationError:
        return DeclarationError(
            f"{wanted.name!r} cannot be the total_field of {model.__name__}.{tracker}: {reason}."
        )

    if issubclass(model, EmbeddedDocument):
        raise unsuitable("saving the root rewrites an embedded document. Count on the root")
    suitable = "a Decimal128Field" if wanted.is_decimal else "an IntField or a FloatField"
    field = fields.get(wanted.name) if isinstance(wanted.name, str) else None
    if field is None:
        raise unsuitable(f"the model has no field of that name. Declare it as {suitable}")
    number = _number_type(field)
    if number is None or (number is Decimal) != wanted.is_decimal:
        raise unsuitable(f"it is of the type {type(field).__name__}. Make it {suitable}")

    options = [option for option in _UNSUITABLE_OPTIONS if getattr(field, option)]
    options += [bound for bound in _BOUNDS if getattr(field, bound) is not None]
    if options:
        raise unsuitable(f"a counter cannot keep to the field's {options[0]}=. Remove that option")
    if wanted.name in model._meta.get("shard_key", ()):
        raise unsuitable("it is in the shard key, which cannot change. Use another field")
    if field.default() if callable(field.default) else field.default:
        raise unsuitable("a counter starts at 0, and the field's default is not 0. Make it 0")
    return TotalField(wanted.name, field.db_field, number)


def _number_type(field: BaseField) -> type[int] | type[float] | type[Decimal] | None:
    if isinstance(field, IntField):
        return int
    if isinstance(field, FloatField):
        return float
    return Decimal if isinstance(field, Decimal128Field) else None
