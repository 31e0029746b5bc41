"""Translates querysets for reports over many documents, such as `Page.visits.across(pages)`.

The storage layer knows nothing of MongoEngine. So a queryset becomes a `Scope`, and the field of
`group_by` becomes a `Grouping`. In the other direction, a ranking's ids become instances.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import nan

from bson import Code, DBRef
from mongoengine import (
    CachedReferenceField,
    Document,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
    GenericReferenceField,
    GeoPointField,
    LazyReferenceField,
    Q,
    QuerySet,
    ReferenceField,
)
from mongoengine.base import BaseField, ComplexBaseField, GeoJsonBaseField, get_document
from mongoengine.errors import LookUpError
from mongoengine.queryset.base import BaseQuerySet

from .._storage.encoding.format import TrackerFormat
from .._storage.reading.scope import Grouping, Scope
from .._storage.reading.selection import Selection
from .._storage.values.bson_values import BsonValue, Doc, get_path, hashable
from .._storage.values.type_registry import as_application_reads
from ..errors import InputError, UsageError
from .fields import TrackerField
from .locating import collections_of, primary_key, stored_id
from .schema import Model, topmost_model

_REFERENCE_FIELDS = (ReferenceField, LazyReferenceField, CachedReferenceField)
_MULTI_VALUE_FIELDS = (
    ComplexBaseField,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
    GeoJsonBaseField,
    GeoPointField,
    TrackerField,
)
_NO_HINT = -1  # MongoEngine's `_hint` when `hint()` was not called.


def scope_of(model: Model, queryset: QuerySet, fmt: TrackerFormat) -> Scope:
    """Return the scope of one tracker over the documents of a queryset."""
    if not isinstance(queryset, BaseQuerySet) or not issubclass(
        queryset._document, topmost_model(model)
    ):
        raise UsageError(
            f"across() takes a queryset of {model.__name__}, like {model.__name__}.objects."
        )
    read_options = {
        "read_preference": queryset._read_preference or queryset._collection.read_preference,
        "read_concern": queryset._read_concern or queryset._collection.read_concern,
    }
    selection = Selection(
        _filter_of(queryset), _find_options_of(queryset), read_options, queryset._max_time_ms
    )
    return Scope(collections_of(model, queryset._collection), fmt, selection)


def _filter_of(queryset: QuerySet) -> Doc:
    """Return a queryset's filter, with the effects of `none()`, an empty slice and `where()`."""
    query: Doc = queryset._query
    if queryset._none or queryset._empty:
        return {"_id": {"$in": []}}
    if queryset._where_clause:
        return {**query, "$where": Code(queryset._sub_js_fields(queryset._where_clause))}
    return query


def _find_options_of(queryset: QuerySet) -> Doc:
    """Return the other arguments of `find` that the queryset sets to choose its documents."""
    options = {
        "skip": queryset._skip,
        "limit": queryset._limit,
        "hint": None if queryset._hint == _NO_HINT else queryset._hint,
        "collation": queryset._collation,
        "allow_disk_use": queryset._allow_disk_use,
    }
    if queryset._skip or queryset._limit:  # Only a slice depends on the order.
        options["sort"] = queryset._ordering
        if queryset._ordering is None:
            options["sort"] = queryset._get_order_by(queryset._document._meta["ordering"])
    return {name: value for name, value in options.items() if value}


def narrowed(queryset: QuerySet, condition: Doc) -> QuerySet:
    """Return a queryset of instances for the documents that also match a raw MongoDB condition.

    `filter` would merge two conditions on one field, and fail on a value that cannot be copied.
    """
    clone = queryset.clone()
    clone._query_obj = Q(__raw__={"$and": [queryset._query, condition]})
    clone._mongo_query = clone._cursor_obj = None  # Both were built from the old filter.
    clone._scalar, clone._as_pymongo = [], False
    return clone


def grouping_for(queryset: QuerySet, name: object) -> Grouping:
    """Return the grouping of a queryset's documents by a field that holds a single value."""
    model = queryset._document
    if not isinstance(name, str):
        raise UsageError(f"group_by() takes the name of one field, not {name!r:.100}.")
    *parents, field = _fields_along(model, name)
    is_single_value = (
        all(isinstance(parent, EmbeddedDocumentField) for parent in parents)
        and isinstance(field, BaseField)
        and not isinstance(field, _MULTI_VALUE_FIELDS)
    )
    if not is_single_value:
        raise UsageError(
            f"group_by() needs a field that holds a single value, and {model.__name__}.{name} "
            "does not. Name one field inside it or, for the items of a list, use an aggregate()."
        )
    path = ".".join(step.db_field for step in (*parents, field))
    options = queryset._collection.codec_options

    def group_of(document: Doc) -> Hashable:
        value = _group_value(field, as_application_reads(get_path(document, path), options))
        if not isinstance(value, Hashable):
            raise InputError(
                f"{model.__name__} {document['_id']!r:.200} has {value!r:.100} as its {name}, "
                "and group_by() needs a single value. Leave that document out, or repair it."
            )
        if value != value:  # It is NaN. A dict treats NaNs as one key only if they are one object.
            return nan
        return value

    # A path inside `_id` would clash with `_id` itself in a projection.
    return Grouping("_id" if path.startswith("_id.") else path, group_of)


def _fields_along(model: Model, name: str) -> list[BaseField]:
    """Return the field for each step of a path such as "address__city".

    For a step that is a list's index or a mapping's key, MongoEngine gives a string instead.
    """
    with suppress(LookUpError, ValueError):
        fields: list[BaseField] = model._lookup_field(name.replace(".", "__").split("__"))
        # For an undeclared name, a dynamic document makes up a field that has no name.
        if all(field.name for field in fields if isinstance(field, BaseField)):
            return fields
    choices = [
        choice for choice, field in model._fields.items() if not isinstance(field, TrackerField)
    ]
    raise UsageError(
        f"{model.__name__} has no field {name!r:.100} to group by. It has {', '.join(choices)}. "
        "References are not followed, and an aggregate is read by its name, as in visits.browsers."
    )


def _group_value(field: BaseField, stored: BsonValue) -> object:
    """Convert a stored value as MongoEngine would, except that a reference becomes its `pk`."""
    if stored is None:
        return None
    if isinstance(field, GenericReferenceField):
        return primary_key(get_document(stored["_cls"]), stored["_ref"].id)
    if not isinstance(field, _REFERENCE_FIELDS):
        return field.to_python(stored)
    if isinstance(stored, DBRef):
        stored = stored.id
    elif isinstance(field, CachedReferenceField):
        stored = stored["_id"]
    return primary_key(field.document_type, stored)


def load_ranked(
    queryset: QuerySet, ranking: Sequence[tuple[object, ...]]
) -> list[tuple[Document, ...]]:
    """Replace the stored id at the start of each entry of a ranking with its instance.

    This takes one query. An entry is dropped if its document has been deleted meanwhile.
    """
    if not ranking:
        return []
    matching = without_filter(queryset)(__raw__={"_id": {"$in": [entry[0] for entry in ranking]}})
    # With room for one more, the first batch also shows that there is nothing left to fetch.
    matching = matching.batch_size(len(ranking) + 1)
    document_by_id = {hashable(stored_id(document)): document for document in matching}

    model = queryset._document
    id_field = model._fields[model._meta["id_field"]]
    options = queryset._collection.codec_options
    entries = []
    for raw_id, *figures in ranking:
        # The id is converted as an instance's id was, so that the two compare equal.
        pk = primary_key(model, as_application_reads(raw_id, options))
        document = document_by_id.get(hashable(id_field.to_mongo(pk)))
        if document is not None:
            entries.append((document, *figures))
    return entries


def without_filter(queryset: QuerySet) -> QuerySet:
    """Return a queryset with the same collection, read options and fields, but always with `_id`.

    It has none of the original's filter, order or slice.
    """
    unfiltered = type(queryset)(queryset._document, queryset._collection)
    unfiltered._is_elsewhere = queryset._is_elsewhere
    unfiltered._read_preference = queryset._read_preference
    unfiltered._read_concern = queryset._read_concern
    plan = queryset._plan
    projection = tuple(item for item in plan.projection if item != ("_id", 0))
    unfiltered._plan = plan._replace(projection=projection)
    return unfiltered
