"""The checks that refuse a bad declaration with `DeclarationError` when a model is defined."""

from decimal import Decimal
from typing import NamedTuple

from mongoengine import Decimal128Field, Document, EmbeddedDocument, FloatField, IntField
from mongoengine.base import BaseField

from .._storage.encoding.format import TotalField
from ..errors import DeclarationError
from .fields import (
    AggregateField,
    TotalFieldOption,
    TrackerField,
    check_name,
    crossed_pairs,
    stored_names,
)

# Each of these is keyed by the name of the model's attribute.
Fields = dict[str, BaseField]
Trackers = dict[str, TrackerField]
Aggregates = dict[str, AggregateField]

# A counter updates its total field without MongoEngine, so it could not enforce these options.
_UNENFORCED_OPTIONS = ("primary_key", "unique", "unique_with", "choices", "validation", "null")
_UNENFORCED_BOUNDS = ("min_value", "max_value")


class Relative(NamedTuple):
    """Another class that shares the collection of the model that is being checked."""

    name: str
    trackers: Trackers
    aggregates: Aggregates


def check_declarations(
    model: type[Document],
    fields: Fields,
    trackers: Trackers,
    aggregates: Aggregates,
    relatives: list[Relative],
) -> None:
    """Check a model's trackers and aggregates. `fields` has its ordinary fields and its trackers.

    This also sets `fmt.total_field` on each counter whose `total_field` passes the checks.
    """
    _check_attribute_names(model, [*trackers, *aggregates])
    if issubclass(model, EmbeddedDocument):
        _check_embedded(model, trackers, aggregates)
    _check_aggregates(model, fields, aggregates)
    _bind_total_fields(model, fields, trackers)
    # A write through one class can reach a document of any class in the same collection. So
    # those classes must agree on what else a write updates.
    for relative in relatives:
        _check_same_total_fields(model, trackers, relative)
        _check_same_crosses(model, aggregates, relative)
    _check_stored_names(model, fields, trackers)


def check_meta(model: type[Document], concrete_bases: list[type[Document]]) -> None:
    """Check `meta["aggregates"]`, which all the classes of one collection must share."""
    options = model._meta.get("aggregates", {})
    if not isinstance(options, dict) or options.keys() - {"collection", "owner_field"}:
        raise DeclarationError(
            f"{model.__name__}.meta['aggregates'] must be a dict of collection and owner_field."
        )
    if options and any(options != base._meta.get("aggregates") for base in concrete_bases):
        raise DeclarationError(
            f"Set meta['aggregates'] on the topmost class of {model.__name__}'s collection."
        )


def _check_attribute_names(model: type[Document], names: list[str]) -> None:
    for name in names:
        check_name(name, "a tracker or an aggregate")
        if hasattr(Document, name) or name in ("id", "objects", "meta") or name.startswith("_"):
            raise DeclarationError(
                f"{model.__name__}.{name} would hide a name of MongoEngine's. Choose another."
            )


def _check_embedded(
    model: type[EmbeddedDocument], trackers: Trackers, aggregates: Aggregates
) -> None:
    """Refuse what needs a side collection, where only a top-level document can own anything."""
    if aggregates:
        raise DeclarationError(
            f"{model.__name__} is embedded, and cannot have aggregates. Declare them on the root."
        )
    for name, tracker in trackers.items():
        if not tracker.fmt.is_in_owner:
            raise DeclarationError(
                f"{model.__name__} is embedded, and {name} needs a collection of its own. Declare "
                "it on the root, with the child's id as an aggregate's key."
            )


def _check_aggregates(model: type[Document], fields: Fields, aggregates: Aggregates) -> None:
    """Check that each aggregate has names of its own, and is crossed only with other aggregates."""
    name_by_ns: dict[str, str] = {}
    for name, aggregate in aggregates.items():
        is_inherited_field = any(name in getattr(base, "_fields", ()) for base in model.__mro__[1:])
        if is_inherited_field or name in fields:
            raise DeclarationError(f"{model.__name__} uses the name {name!r} twice. Rename one.")

        first_user = name_by_ns.setdefault(aggregate.ns, name)
        if first_user != name:
            raise DeclarationError(
                f"{model.__name__}.{name} and {first_user} would both be stored as "
                f"{aggregate.ns}. Give one of them another name=."
            )

        candidates = [candidate for candidate in aggregates if candidate != name]
        for partner in aggregate.cross:
            if partner not in candidates:
                culprit = "itself" if partner == name else repr(partner)
                raise DeclarationError(
                    f"{model.__name__}.{name} cannot be crossed with {culprit}. cross= takes the "
                    f"names of the model's other aggregates, which are {candidates}."
                )


def _check_stored_names(model: type[Document], fields: Fields, trackers: Trackers) -> None:
    """Check that no tracker would be stored under the name of another tracker or field."""
    attribute_by_stored_name = {
        field.db_field: name
        for name, field in fields.items()
        if not isinstance(field, TrackerField)
    }
    for name, tracker in trackers.items():
        check_name(tracker.fmt.name, "a tracker")
        for stored_name in tracker.fmt.fields:
            first_user = attribute_by_stored_name.setdefault(stored_name, name)
            if first_user != name:
                raise DeclarationError(
                    f"{model.__name__}.{name} and {first_user} would both be stored as "
                    f"{stored_name}. Rename one."
                )


def _check_same_total_fields(model: type[Document], trackers: Trackers, relative: Relative) -> None:
    """Check that counters with the same stored name have the same total field, or both none."""
    totals = {tracker.fmt.name: tracker.fmt.total_field for tracker in trackers.values()}
    for name, tracker in relative.trackers.items():
        if tracker.fmt.name in totals and totals[tracker.fmt.name] != tracker.fmt.total_field:
            raise DeclarationError(
                f"{model.__name__} and {relative.name} share a collection, and their {name} differ "
                "in total_field. Give both the same one, or store one of the counters under "
                "another name."
            )


def _check_same_crosses(model: type[Document], aggregates: Aggregates, relative: Relative) -> None:
    """Check that two aggregates which both classes have are crossed in both, or in neither."""
    shared = stored_names(aggregates) & stored_names(relative.aggregates)
    crossed_in_only_one = set(crossed_pairs(aggregates)) ^ set(crossed_pairs(relative.aggregates))
    for first, second in crossed_in_only_one:
        if first in shared and second in shared:
            raise DeclarationError(
                f"{model.__name__} and {relative.name} share a collection, and only one of them "
                f"crosses {first} with {second}. Declare that cross in both, or in their base "
                "class."
            )


def _bind_total_fields(model: type[Document], fields: Fields, trackers: Trackers) -> None:
    """Check each counter's `total_field`, and tell the counter how that field is stored."""
    counter_by_total: dict[str, str] = {}
    for name, tracker in trackers.items():
        if tracker.total is None:
            continue
        total = _checked_total_field(model, name, fields, tracker.total)
        first_user = counter_by_total.setdefault(total.name, name)
        if first_user != name:
            raise DeclarationError(
                f"{model.__name__}.{name} and {first_user} both have {total.name} as their "
                "total_field. Give each counter a field of its own."
            )
        if tracker.fmt.total_field not in (None, total):
            raise DeclarationError(
                f"{model.__name__} changes the type or the db_field of {total.name}, which is the "
                f"total_field of the inherited {name}. Keep both as the base class has them."
            )
        tracker.fmt.total_field = total


def _checked_total_field(
    model: type[Document], counter_name: str, fields: Fields, wanted: TotalFieldOption
) -> TotalField:
    """Describe the field that a counter names as its `total_field`, if the field is suitable."""

    def unsuitable(reason: str) -> DeclarationError:
        return DeclarationError(
            f"{wanted.name!r} cannot be the total_field of {model.__name__}.{counter_name}: "
            f"{reason}."
        )

    if issubclass(model, EmbeddedDocument):
        raise unsuitable("saving the root rewrites an embedded document. Count on the root")

    suitable = "a Decimal128Field" if wanted.is_decimal else "an IntField or a FloatField"
    field = fields.get(wanted.name) if isinstance(wanted.name, str) else None
    if field is None:
        raise unsuitable(f"the model has no field of that name. Declare it as {suitable}")
    number_type = _number_type(field)
    if number_type is None or (number_type is Decimal) != wanted.is_decimal:
        raise unsuitable(f"it is of the type {type(field).__name__}. Make it {suitable}")

    options = [option for option in _UNENFORCED_OPTIONS if getattr(field, option)]
    options += [bound for bound in _UNENFORCED_BOUNDS if getattr(field, bound) is not None]
    if options:
        raise unsuitable(f"a counter cannot keep to the field's {options[0]}=. Remove that option")
    if wanted.name in model._meta.get("shard_key", ()):
        raise unsuitable("it is in the shard key, which cannot change. Use another field")
    default = field.default() if callable(field.default) else field.default
    if default:
        raise unsuitable("a counter starts at 0, and the field's default is not 0. Make it 0")
    return TotalField(wanted.name, field.db_field, number_type)


def _number_type(field: BaseField) -> type[int] | type[float] | type[Decimal] | None:
    """Return the type of a field's values, or `None` if the field cannot hold a counter's sum."""
    if isinstance(field, IntField):
        return int
    if isinstance(field, FloatField):
        return float
    if isinstance(field, Decimal128Field):
        return Decimal
    return None
