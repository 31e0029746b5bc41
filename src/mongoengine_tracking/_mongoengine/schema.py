"""What a model has declared, and the checks on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mongoengine import Document, EmbeddedDocument

from .._storage.format import CHILDREN, WRITERS, TotalField
from ..errors import DeclarationError
from .fields import SCHEMA, AggregateField, Declaration, TrackerField, check_name
from .total_fields import bind_totals

Model = Any


@dataclass(frozen=True)
class Schema:
    trackers: dict[str, TrackerField] = field(default_factory=dict)
    aggregates: dict[str, AggregateField] = field(default_factory=dict)
    # Every field of a stored document that is ours and not MongoEngine's.
    stored_fields: frozenset[str] = frozenset()
    # The stored names of each two aggregates that are crossed, in sorted order.
    crosses: tuple[tuple[str, str], ...] = ()
    totals: tuple[TotalField, ...] = ()  # The fields that its counters keep in step.

    def crossed_with(self, name: str) -> list[str]:
        """Return the names of the aggregates that an aggregate is crossed with."""
        own = self.aggregates[name].cross
        return [n for n, other in self.aggregates.items() if n in own or name in other.cross]


_UNTRACKED = Schema()


def schema_of(model: Model) -> Schema:
    return getattr(model, SCHEMA, _UNTRACKED)


def family(model: Model) -> Iterator[Model]:
    """Yield a model and its subclasses: the classes that its queries can return."""
    yield model
    for subclass in model.__subclasses__():
        yield from family(subclass)


def concrete_bases(model: Model) -> list[Model]:
    """Return a model and its ancestors that share its collection, the topmost last."""
    return [m for m in model.__mro__ if issubclass(m, Document) and not m._meta.get("abstract")]


def root_of(model: Model) -> Model:
    return concrete_bases(model)[-1]


def trackers_in(model: Model) -> list[TrackerField]:
    """Return the trackers of a model and of its subclasses."""
    return list({t: None for member in family(model) for t in schema_of(member).trackers.values()})


def is_embedded(model: Model) -> bool:
    return issubclass(model, EmbeddedDocument)


def declare(model: Model) -> Schema:
    """Read a model's declarations, check them, and fit its field tables to them."""
    aggregates = {
        name: value
        for base in reversed(model.__mro__)
        for name, value in vars(base).items()
        if isinstance(value, AggregateField)
    }
    fields = {n: f for n, f in model._fields.items() if not isinstance(f, AggregateField)}
    order = [name for name in model._fields_ordered if name in fields]
    trackers = {name: fields[name] for name in order if isinstance(fields[name], TrackerField)}
    _check(model, fields, trackers, aggregates)

    # While loading, MongoEngine renames a stored key that equals a field's name, and would
    # take an old `visits` for `visits_data`. So trackers get no mapping, and come last.
    others = {name: f for name, f in fields.items() if name not in trackers}
    model._fields = others | trackers
    model._fields_ordered = tuple(order)
    model._db_field_map = {name: f.db_field for name, f in others.items()}
    model._reverse_db_field_map = {f.db_field: name for name, f in model._fields.items()}

    ours = {name for tracker in trackers.values() for name in tracker.fmt.fields}
    stored_fields = frozenset({*ours, CHILDREN, WRITERS})
    totals = tuple(t.fmt.total_field for t in trackers.values() if t.fmt.total_field)
    schema = Schema(trackers, aggregates, stored_fields, _crosses(aggregates), totals)
    setattr(model, SCHEMA, schema)
    return schema


def add_late(model: Model, name: str, declared: Declaration) -> list[Model]:
    """Declare something on an existing model. Return the classes that now have it."""
    members = list(family(model))
    declared.name = name
    declared.__set_name__(model, name)
    for member in members:
        if hasattr(member, name):
            raise DeclarationError(f"{member.__name__} already has {name!r}. Choose another name.")
        schema, new = schema_of(member), {name: declared}
        if isinstance(declared, TrackerField):
            _check(member, member._fields | new, schema.trackers | new, {})
        else:
            _check(member, member._fields, {}, schema.aggregates | new)

    setattr(model, name, declared)
    declared.owner_document = model
    for member in members:
        if isinstance(declared, TrackerField):
            member._fields = member._fields | {name: declared}
            member._fields_ordered += (name,)
    return members


def _crosses(aggregates: dict[str, AggregateField]) -> tuple[tuple[str, str], ...]:
    pairs = set()
    for each in aggregates.values():
        for name in each.cross:
            first, second = sorted([each.ns, aggregates[name].ns])
            pairs.add((first, second))
    return tuple(sorted(pairs))


def _check(
    model: Model, fields: dict[str, Any], trackers: dict[str, Any], aggregates: dict[str, Any]
) -> None:
    for name in (*trackers, *aggregates):
        check_name(name, "a tracker or an aggregate")
        if hasattr(Document, name) or name in ("id", "objects", "meta") or name.startswith("_"):
            raise DeclarationError(
                f"{model.__name__}.{name} would hide a name of MongoEngine's. Choose another."
            )
    if aggregates and is_embedded(model):
        raise DeclarationError(
            f"{model.__name__} is embedded, and cannot have aggregates. Declare them on the root."
        )
    for name, tracker in trackers.items():
        if not tracker.fmt.hashes and is_embedded(model):
            raise DeclarationError(
                f"{model.__name__} is embedded, and {name} needs a collection of its own. Declare "
                "it on the root, with the child's id as an aggregate's key."
            )
    _check_aggregates(model, fields, aggregates)
    bind_totals(model, fields, trackers)
    _check_relatives(model, trackers, aggregates)

    owners = {f.db_field: name for name, f in fields.items() if not isinstance(f, TrackerField)}
    for name, tracker in trackers.items():
        check_name(tracker.fmt.name, "a tracker")
        for key in tracker.fmt.fields:
            if owners.setdefault(key, name) != name:
                raise DeclarationError(
                    f"{model.__name__}.{name} and {owners[key]} would both be stored as {key}. "
                    "Rename one."
                )


def _check_aggregates(
    model: Model, fields: dict[str, Any], aggregates: dict[str, AggregateField]
) -> None:
    by_ns: dict[str, str] = {}
    for name, each in aggregates.items():
        is_inherited_field = any(name in getattr(b, "_fields", ()) for b in model.__mro__[1:])
        if is_inherited_field or name in fields:
            raise DeclarationError(f"{model.__name__} uses the name {name!r} twice. Rename one.")
        if by_ns.setdefault(each.ns, name) != name:
            raise DeclarationError(
                f"{model.__name__}.{name} and {by_ns[each.ns]} would both be stored as "
                f"{each.ns}. Give one of them another name=."
            )
        others = [other for other in aggregates if other != name]
        for other in each.cross:
            if other not in others:
                what = "itself" if other == name else repr(other)
                raise DeclarationError(
                    f"{model.__name__}.{name} cannot be crossed with {what}. cross= takes the "
                    f"names of the model's other aggregates, which are {others}."
                )


def _check_relatives(
    model: Model, trackers: dict[str, TrackerField], aggregates: dict[str, AggregateField]
) -> None:
    """A write through one class of a collection can reach a document of another. So they agree."""
    if not concrete_bases(model):
        return
    totals = {tracker.fmt.name: tracker.fmt.total_field for tracker in trackers.values()}
    own_names = {each.ns for each in aggregates.values()}
    for other in family(root_of(model)):
        if other.__name__ == model.__name__:  # Itself, or an earlier definition of it.
            continue
        schema, both = schema_of(other), f"{model.__name__} and {other.__name__}"
        for name, tracker in schema.trackers.items():
            if totals.get(tracker.fmt.name, tracker.fmt.total_field) != tracker.fmt.total_field:
                raise DeclarationError(
                    f"{both} share a collection, and their {name} differ in total_field. Give "
                    "both the same one, or store one of the counters under another name."
                )
        shared = own_names & {each.ns for each in schema.aggregates.values()}
        for first, second in set(_crosses(aggregates)) ^ set(schema.crosses):
            if first in shared and second in shared:
                raise DeclarationError(
                    f"{both} share a collection, and only one of them crosses {first} with "
                    f"{second}. Declare that cross in both, or in their base class."
                )
