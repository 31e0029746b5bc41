"""Finds where things are stored: a model's collections, and the document behind an instance or key.

The storage layer knows nothing of models. It works with a `ModelCollections`, which is a model's
collection together with its side collections, and with a `DocumentRef`, which is a filter for one
document in a collection. This module makes both.
"""

import re
import weakref
from collections.abc import Callable
from functools import lru_cache

from bson import ObjectId
from mongoengine import Document, ObjectIdField, ValidationError
from mongoengine.errors import LookUpError
from pymongo import IndexModel
from pymongo.collection import Collection

from .._storage.buffer.process import flush_before
from .._storage.encoding.format import CHILDREN, TrackerFormat
from .._storage.server.collections import ModelCollections
from .._storage.server.gateway import Gateway
from .._storage.server.orphans import UpsertRef
from .._storage.server.refs import DocumentRef
from .._storage.values.bson_values import Doc, check_storable
from .._storage.values.type_registry import as_application_reads
from ..errors import InputError, NotSavedError, TrackingError, UsageError
from .schema import Model, schema_of, topmost_model, trackers_in, with_subclasses
from .using import is_inherited

# The attribute of a collection's topmost model in which `collections_of` caches its results.
COLLECTIONS_ATTRIBUTE = "_tracking_collections"

# The places between the words of a class name, as in HTML|Page|View.
_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def collections_of(model: Model, collection: Collection[Doc] | None = None) -> ModelCollections:
    """Return a model's collection and side collections, without sending a command.

    `collection` is where the documents are, if an instance or a queryset may have been switched
    to another database or collection. By default it is the model's own collection.
    """
    if model._meta.get("abstract"):
        raise UsageError(f"{model.__name__} is abstract, and has no documents. Use a subclass.")
    if collection is None:
        # MongoEngine's `_get_collection` creates indexes when it is first called, so it is avoided.
        has_own_getter = not is_inherited(model, "_get_collection")
        collection = model._get_collection() if has_own_getter else model._collection
    if collection is None:  # MongoEngine has not opened the collection yet.
        database, name = model._get_db(), model._get_collection_name()
    else:
        database, name = collection.database, collection.name

    # The cache is keyed by database and name. A database is slow to hash, so the latest result
    # for each name is also kept under the name alone.
    cache: dict[object, ModelCollections] = getattr(model, COLLECTIONS_ATTRIBUTE)
    collections = cache.get(name)
    if collections is not None and collections.database is database:
        return collections
    collections = cache.get((database, name))
    # Clients are compared by identity, because a closed client equals a new one to the same server.
    if collections is None or collections.client is not database.client:
        collections = _new_collections(model, database[name] if collection is None else collection)
        cache[database, name] = collections
    cache[name] = collections
    return collections


def _new_collections(model: Model, collection: Collection[Doc]) -> ModelCollections:
    root = topmost_model(model)
    options = root._meta.get("aggregates", {})
    # An aggregate's row names its owner only by id. So a switched collection, whose documents may
    # have the same ids, cannot share the rows collection that `meta` names.
    is_switched = collection.name != root._meta["collection"]
    declared_rows = None if is_switched else options.get("collection")
    snake_case_name = _WORD_BOUNDARY.sub("_", root.__name__).lower()
    return ModelCollections(
        collection,
        _Declarations(root),
        flush_before,
        rows=declared_rows or f"{collection.name}_aggregates",
        owner_field=options.get("owner_field", f"{snake_case_name}_id"),
    )


class _Declarations:
    """Answers the storage layer's questions about the models that share a collection.

    The answers are not cached, because subclasses and trackers can be added at any time.
    """

    def __init__(self, root: Model) -> None:
        self._root = root

    def has_rows(self) -> bool:
        return any(schema_of(model).aggregates for model in with_subclasses(self._root))

    def has_sketches(self) -> bool:
        return any(not tracker.fmt.is_in_owner for tracker in trackers_in(self._root))

    def total_fields(self) -> set[str]:
        models = with_subclasses(self._root)
        return {total.path for model in models for total in schema_of(model).totals}

    def sized_fields(self) -> list[str]:
        """Return the tracked fields whose size decides when `keep_days="auto"` archives."""
        fields = {CHILDREN}
        for tracker in trackers_in(self._root):
            if tracker.fmt.by_size:
                fields.update(tracker.fmt.hashes, [tracker.fmt.history])
        return sorted(fields)

    def build_unique_indexes(self, documents: Gateway) -> None:
        """Create the unique indexes that the models declare.

        MongoEngine's `ensure_indexes` would use the model's current collection, which may not be
        the collection that a buffered write was meant for.
        """
        for model in with_subclasses(self._root):
            if not model._meta.get("auto_create_index", True):
                continue
            background = {"background": model._meta.get("index_background", False)}
            for spec in model._meta["index_specs"]:
                options = {**background, **(model._meta.get("index_opts") or {}), **spec}
                options.pop("cls", None)
                if options.get("unique"):
                    documents.create_index(IndexModel(options.pop("fields"), **options))


def primary_key(model: Model, stored: object) -> object:
    """Convert a stored `_id` to the `pk` that an instance would have."""
    return model._fields[model._meta["id_field"]].to_python(stored)


def stored_id(document: Document) -> object:
    """Convert an instance's `pk` to its stored `_id`. Return `None` if it has no `pk`."""
    if document.pk is None:
        return None
    return document._fields[document._meta["id_field"]].to_mongo(document.pk)


class Locator:
    """Gives the `DocumentRef` of an instance, and follows the instance through `switch_db`.

    Args:
        document: The instance, which the locator does not keep alive.
        stored: Whether the instance stands for a stored document. If not, `ref` raises.
    """

    __slots__ = ("_document", "_is_simple", "_ref", "_ref_collection", "_stored")

    _ref: DocumentRef

    def __init__(self, document: Document, stored: bool) -> None:
        self._document = weakref.ref(document)
        self._stored = stored
        self._ref_collection: Collection[Doc] | None = None  # The collection that `_ref` is for.
        # In the usual case `document._collection` is always right, as switching and pinning set it.
        has_own_getter = not is_inherited(type(document), "_get_collection")
        self._is_simple = stored and not has_own_getter

    def ref(self) -> DocumentRef:
        """Return the ref, which is made again only if the instance's collection has changed."""
        document: Document = self._document()
        if self._is_simple:
            collection = document._collection
        elif not self._stored:
            raise NotSavedError(
                f"This {type(document).__name__} is not stored yet. Call save() first."
            )
        else:
            collection = document._get_collection()

        if collection is not self._ref_collection or collection is None:
            model = type(document)
            key = document._object_key if model._meta.get("shard_key") else {}
            key.pop("pk", None)  # So that the id comes after the shard key, as in `ref_by_pk`.
            key["pk"] = document._data[model._meta["id_field"]]
            self._ref = owner_ref(model, collections_of(model, collection), _stored_key(model, key))
            self._ref_collection = collection
        return self._ref


def ref_by_pk(model: Model, pk: object, shard_key: Doc) -> DocumentRef:
    """Check the arguments of `Page.visits.of(pk, **shard_key)`, and return the document's ref."""
    collections = collections_of(model)
    id_field = model._fields.get(model._meta.get("id_field"))
    if type(pk) is ObjectId and type(id_field) is ObjectIdField and not shard_key:
        # The usual case needs no checks and no conversion.
        return owner_ref(model, collections, {"_id": pk}, class_filter(model))

    allowed = [name.replace(".", "__") for name in model._meta.get("shard_key", ())]
    if shard_key.keys() - allowed:
        raise UsageError(
            f"of() takes a primary key and the shard key {allowed}, not {list(shard_key)}. "
            "For another unique key, use upsert()."
        )
    key = {name: valid_value(model, name, value) for name, value in {**shard_key, "pk": pk}.items()}
    stored_key = _stored_key(model, key)
    check_storable(stored_key, "this key", collections.documents.codec_options)
    return owner_ref(model, collections, stored_key, class_filter(model))


def owner_ref(
    model: type,
    collections: ModelCollections,
    key: Doc,
    conditions: Doc | None = None,
    defaults: Callable[[], Doc] | None = None,
) -> DocumentRef:
    """Return the ref of one of a model's documents.

    Args:
        model: The model, which names the document in errors.
        collections: The collections that the document is in.
        key: The stored names and values that identify the document.
        conditions: A further filter that the document must match.
        defaults: Returns the other fields of a new document, if a write may create the document.
    """
    ref_class = DocumentRef if defaults is None else UpsertRef
    return ref_class(
        collections,
        collections.documents,
        key,
        model.__name__,
        conditions=conditions,
        defaults=defaults,
        missing=_does_not_exist_error(model),
    )


def class_filter(model: Model) -> Doc | None:
    """Return a filter for the documents of a subclass, or `None` for a topmost model.

    The filter keeps a subclass's tracker from writing to a document of another class, which could
    then not be loaded because of the unknown fields.
    """
    is_subclass = "." in model._class_name
    return {"_cls": {"$in": list(model._subclasses)}} if is_subclass else None


def shard_key_paths(model: Model) -> list[str]:
    """Return the stored paths that a write needs, besides `_id`, to reach the right shard."""
    paths = []
    for name in model._meta.get("shard_key", ()):
        paths.append(".".join(field.db_field for field in model._lookup_field(name.split("."))))
    return [path for path in paths if not path.startswith("_id.")]


def load_without_trackers(
    model: Model, ref: DocumentRef, counts_of: TrackerFormat | None = None
) -> tuple[Document | None, Doc]:
    """Load an instance with its ordinary fields only.

    Return the instance, or `None` if the document is missing, and a dict of counts. If `counts_of`
    names a tracker, the same query fetches the tracker's stored fields into that dict.
    """
    wanted = set() if counts_of is None else set(counts_of.projection())
    stored = ref.find(dict.fromkeys(schema_of(model).stored_fields - wanted, 0))
    if stored is None:
        return None, {}
    counts = {field: stored.pop(field) for field in wanted & stored.keys()}
    ordinary_fields = as_application_reads(stored, ref.collections.application_options)
    return model._from_son(ordinary_fields), counts


def valid_value(model: Model, name: str, value: object) -> object:
    """Convert and validate one value of a key as the named field would, and refuse `None`."""
    try:
        field = model._lookup_field(name.split("__"))[-1]
        if value is None:
            field.error("it is None")
        value = field.to_python(value)
        field._validate(value)
    except (LookUpError, ValidationError) as error:
        raise InputError(
            f"{value!r:.200} is not a valid {model.__name__}.{name}: {error}"
        ) from error
    return value


def _stored_key(model: Model, key: Doc) -> Doc:
    """Convert a key from attribute names and Python values to stored paths and stored values."""
    stored = {}
    for name, value in key.items():
        fields = model._lookup_field(name.split("__"))
        if value is not None:  # A field of the shard key is `None` if it was not loaded.
            stored[".".join(field.db_field for field in fields)] = fields[-1].to_mongo(value)
    return stored


@lru_cache(maxsize=1024)
def _does_not_exist_error(model: Model) -> type[TrackingError]:
    """Return an error class that is both the model's `DoesNotExist` and a `TrackingError`."""
    return type(
        "DoesNotExist", (TrackingError, model.DoesNotExist), {"__module__": model.__module__}
    )
