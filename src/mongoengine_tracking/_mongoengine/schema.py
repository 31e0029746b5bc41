"""The record of which trackers and aggregates a model has declared.

The `Tracking` mixin calls `declare` when a model is defined. `declare` checks the declarations
and stores a `Schema` on the model, which the rest of the package gets with `schema_of`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from mongoengine import Document, EmbeddedDocument

from .._storage.encoding.format import CHILDREN, WRITERS, TotalField
from ..errors import DeclarationError
from .checks import Relative, check_declarations
from .fields import SCHEMA_ATTRIBUTE, AggregateField, Declaration, TrackerField, crossed_pairs

# A document class. Where a function deals with children, it may be an `EmbeddedDocument` class.
Model: TypeAlias = type[Document]


@dataclass(frozen=True)
class Schema:
    """The declarations of one model, including the inherited ones.

    Attributes:
        trackers: The trackers, by attribute name.
        aggregates: The aggregates, by attribute name.
        stored_fields: The names of the tracked fields, which this library writes into the model's
            stored documents.
        crosses: The stored names of every two aggregates that are crossed, in sorted order.
        totals: The model's own fields in which counters keep their sums.
    """

    trackers: dict[str, TrackerField] = field(default_factory=dict)
    aggregates: dict[str, AggregateField] = field(default_factory=dict)
    stored_fields: frozenset[str] = frozenset()
    crosses: tuple[tuple[str, str], ...] = ()
    totals: tuple[TotalField, ...] = ()

    def crossed_with(self, name: str) -> list[str]:
        """Return the names of the aggregates that are crossed with an aggregate, by either side."""
        declared_partners = self.aggregates[name].cross
        return [
            partner
            for partner, aggregate in self.aggregates.items()
            if partner in declared_partners or name in aggregate.cross
        ]


_EMPTY_SCHEMA = Schema()


def schema_of(model: Model) -> Schema:
    """Return a model's schema, which is empty if the model lacks the `Tracking` mixin."""
    return getattr(model, SCHEMA_ATTRIBUTE, _EMPTY_SCHEMA)


def with_subclasses(model: Model) -> Iterator[Model]:
    """Yield a model and all of its subclasses, which are the classes that its queries return."""
    yield model
    for subclass in model.__subclasses__():
        yield from with_subclasses(subclass)


def model_name(model: Model) -> str:
    """Return a model's declared collection and class, as two modules may share a class's name."""
    return f"{model._meta.get('collection')}:{model.__name__}"


def find_model(name: str) -> Model:
    """Return the latest model that has a `model_name`, or raise `LookupError`."""
    return [model for model in with_subclasses(Document) if model_name(model) == name][-1]


def concrete_bases(model: Model) -> list[Model]:
    """Return a model and the ancestors that share its collection, with the topmost last.

    Abstract and embedded models have no collection, and are left out.
    """
    bases: list[Model] = [base for base in model.__mro__ if issubclass(base, Document)]
    return [base for base in bases if not base._meta.get("abstract")]


def topmost_model(model: Model) -> Model:
    """Return the topmost of the classes that share a model's collection."""
    return concrete_bases(model)[-1]


def trackers_in(model: Model) -> list[TrackerField]:
    """Return the trackers of a model and of its subclasses, each only once."""
    trackers: list[TrackerField] = []
    for member in with_subclasses(model):
        trackers += schema_of(member).trackers.values()
    return list(dict.fromkeys(trackers))


def is_embedded(model: Model) -> bool:
    return issubclass(model, EmbeddedDocument)


def declare(model: Model) -> Schema:
    """Check a model's declarations, adapt MongoEngine's field tables, and store the schema."""
    aggregates = _aggregates_of(model)
    fields = {
        name: declared
        for name, declared in model._fields.items()
        if not isinstance(declared, AggregateField)
    }
    order = [name for name in model._fields_ordered if name in fields]
    trackers = {name: fields[name] for name in order if isinstance(fields[name], TrackerField)}
    check_declarations(model, fields, trackers, aggregates, _relatives_of(model))

    # While loading, MongoEngine renames a stored key that equals a field's name to the field's
    # `db_field`. It would mistake a former field called `visits` for the counts in `visits_data`.
    # So trackers are left out of `_db_field_map`, and come last in `_fields`.
    ordinary = {name: fields[name] for name in fields if name not in trackers}
    model._fields = ordinary | trackers
    model._fields_ordered = tuple(order)
    model._db_field_map = {name: ordinary[name].db_field for name in ordinary}
    model._reverse_db_field_map = {fields[name].db_field: name for name in model._fields}

    stored_fields = {CHILDREN, WRITERS}
    totals = []
    for tracker in trackers.values():
        stored_fields.update(tracker.fmt.fields)
        if tracker.fmt.total_field:
            totals.append(tracker.fmt.total_field)
    crosses = crossed_pairs(aggregates)
    schema = Schema(trackers, aggregates, frozenset(stored_fields), crosses, tuple(totals))
    setattr(model, SCHEMA_ATTRIBUTE, schema)
    return schema


def add_declaration(model: Model, name: str, declared: Declaration) -> list[Model]:
    """Add a tracker or an aggregate to a model that is already defined.

    Return the model and its subclasses. The caller must pass each of them to `declare` again.
    """
    members = list(with_subclasses(model))
    declared.name = name
    declared.__set_name__(model, name)

    # Every class is checked before any is changed, so that a refusal leaves them all as they were.
    addition = {name: declared}
    for member in members:
        if hasattr(member, name):
            raise DeclarationError(f"{member.__name__} already has {name!r}. Choose another name.")
        schema = schema_of(member)
        relatives = _relatives_of(member)
        if isinstance(declared, TrackerField):
            fields = member._fields | addition
            check_declarations(member, fields, schema.trackers | addition, {}, relatives)
        else:
            check_declarations(member, member._fields, {}, schema.aggregates | addition, relatives)

    setattr(model, name, declared)
    declared.owner_document = model
    if isinstance(declared, TrackerField):
        for member in members:
            member._fields = member._fields | addition
            member._fields_ordered += (name,)
    return members


def _aggregates_of(model: Model) -> dict[str, AggregateField]:
    """Find a model's aggregates in its classes, since `declare` removes them from `_fields`."""
    aggregates = {}
    for base in reversed(model.__mro__):
        for name, value in vars(base).items():
            if isinstance(value, AggregateField):
                aggregates[name] = value
    return aggregates


def _relatives_of(model: Model) -> list[Relative]:
    """Return the declarations of the other classes that share a model's collection."""
    if not concrete_bases(model):
        return []
    relatives = []
    for member in with_subclasses(topmost_model(model)):
        # Comparing names skips the model itself, and also any earlier definition of it.
        if member.__name__ != model.__name__:
            schema = schema_of(member)
            relatives.append(Relative(member.__name__, schema.trackers, schema.aggregates))
    return relatives
