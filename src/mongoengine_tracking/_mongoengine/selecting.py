"""From a queryset to the documents that are read, and from a ranking back to documents."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import nan
from typing import Any

from bson import Code, DBRef
from mongoengine import (
    CachedReferenceField,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
    GenericReferenceField,
    GeoPointField,
    LazyReferenceField,
    Q,
    ReferenceField,
)
from mongoengine.base import BaseField, ComplexBaseField, GeoJsonBaseField, get_document
from mongoengine.errors import LookUpError
from mongoengine.queryset.base import BaseQuerySet

from .._storage.documents import Doc, get_path, hashable
from .._storage.format import TrackerFormat
from .._storage.scope import Grouping, Scope, Selection
from .._storage.type_registry import as_application_reads
from ..errors import InputError, UsageError
from .fields import TrackerField
from .locating import collections_of, primary_key, stored_id
from .projection import Plan
from .schema import Model, root_of

_REFERENCES = (ReferenceField, LazyReferenceField, CachedReferenceField)
_NOT_SINGLE = (
    ComplexBaseField,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
    GeoJsonBaseField,
    GeoPointField,
    TrackerField,
)


def scope_of(model: Model, queryset: Any, fmt: TrackerFormat) -> Scope:
    """Return the scope of one tracker over the documents of a queryset."""
    if not isinstance(queryset, BaseQuerySet) or not issubclass(queryset._document, root_of(model)):
        raise UsageError(
            f"across() takes a queryset of {model.__name__}, like {model.__name__}.objects."
        )
    query = queryset._query
    if queryset._none or queryset._empty:
        query = {"_id": {"$in": []}}
    elif queryset._where_clause:
        query = {**query, "$where": Code(queryset._sub_js_fields(queryset._where_clause))}

    choosing = {
        "skip": queryset._skip,
        "limit": queryset._limit,
        "hint": None if queryset._hint == -1 else queryset._hint,
        "collation": queryset._collation,
    }
    if queryset._skip or queryset._limit:  # Only a slice depends on the order.
        choosing["sort"] = queryset._ordering
        if queryset._ordering is None:
            choosing["sort"] = queryset._get_order_by(queryset._document._meta["ordering"])
    reading = {
        "read_preference": queryset._read_preference or queryset._collection.read_preference,
        "read_concern": queryset._read_concern or queryset._collection.read_concern,
    }
    choosing = {name: value for name, value in choosing.items() if value}
    selection = Selection(query, choosing, reading, queryset._max_time_ms)
    return Scope(collections_of(model, queryset._collection), fmt, selection)


def narrowed(queryset: Any, condition: Doc) -> Any:
    """Return those documents of a queryset that also match a raw condition.

    `filter` would merge two conditions on one field, and fail on a value that cannot be copied.
    """
    narrower = queryset.clone()
    narrower._query_obj = Q(__raw__={"$and": [queryset._query, condition]})
    narrower._mongo_query = narrower._cursor_obj = None
    return narrower


def grouped_by(queryset: Any, name: object) -> Grouping:
    """Return the grouping of a queryset's documents by a field that holds a single value."""
    model = queryset._document
    if not isinstance(name, str):
        raise UsageError(f"group_by() takes the name of one field, not {name!r:.100}.")
    *parents, field = _declared_fields(model, name)
    in_one_place = all(isinstance(parent, EmbeddedDocumentField) for parent in parents)
    if not in_one_place or not isinstance(field, BaseField) or isinstance(field, _NOT_SINGLE):
        raise UsageError(
            f"group_by() needs a field that holds a single value, and {model.__name__}.{name} "
            "does not. Name one field inside it or, for the items of a list, use an aggregate()."
        )
    path = ".".join(each.db_field for each in (*parents, field))
    options = queryset._collection.codec_options

    def group_of(document: Doc) -> Any:
        value = _plain_value(field, as_application_reads(get_path(document, path), options))
        if not isinstance(value, Hashable):
            raise InputError(
                f"{model.__name__} {document['_id']!r:.200} has {value!r:.100} as its {name}, "
                "and group_by() needs a single value. Leave that document out, or repair it."
            )
        if value != value:  # It is a NaN. A dict keeps those together only if they are one object.
            return nan
        return value

    # A path into `_id` would clash with `_id` itself in a projection.
    return Grouping("_id" if path.startswith("_id.") else path, group_of)


def _declared_fields(model: Model, name: str) -> list[Any]:
    """Return the fields along a path such as "address__city"."""
    with suppress(LookUpError, ValueError):
        fields: list[Any] = model._lookup_field(name.replace(".", "__").split("__"))
        # A dynamic document makes up a nameless field for any text.
        if all(field.name for field in fields if isinstance(field, BaseField)):
            return fields
    names = [each for each, field in model._fields.items() if not isinstance(field, TrackerField)]
    raise UsageError(
        f"{model.__name__} has no field {name!r:.100} to group by. It has {', '.join(names)}. "
        "References are not followed, and an aggregate is read by its name, as in visits.browsers."
    )


def _plain_value(field: Any, stored: Any) -> Any:
    """Return a stored value as MongoEngine would, but a reference as its primary key."""
    if stored is None:
        return None
    if isinstance(field, GenericReferenceField):
        return primary_key(get_document(stored["_cls"]), stored["_ref"].id)
    if not isinstance(field, _REFERENCES):
        return field.to_python(stored)
    if isinstance(stored, DBRef):
        stored = stored.id
    elif isinstance(field, CachedReferenceField):
        stored = stored["_id"]
    return primary_key(field.document_type, stored)


def load_ranked(queryset: Any, ranking: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Replace each stored id with its document, with the queryset's fields. One query."""
    if not ranking:
        return []
    plain = type(queryset)(queryset._document, queryset._collection)
    plain._using, plain._read_preference = queryset._using, queryset._read_preference
    plain._read_concern = queryset._read_concern
    fields, loading = queryset._plan
    plain._plan = Plan(tuple((k, v) for k, v in fields if k != "_id" or v), loading)
    winners = plain(__raw__={"_id": {"$in": [pk for pk, *_ in ranking]}}).batch_size(
        len(ranking) + 1
    )
    found = {hashable(stored_id(document)): document for document in winners}
    ranked, model = [], queryset._document
    id_field = model._fields[model._meta["id_field"]]
    for stored, *figures in ranking:
        pk = primary_key(model, as_application_reads(stored, queryset._collection.codec_options))
        if (document := found.get(hashable(id_field.to_mongo(pk)))) is not None:
            ranked.append((document, *figures))
    return ranked
