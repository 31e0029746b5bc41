"""From a document, a primary key or a unique key to the stored document that it means."""

import re
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bson import ObjectId
from mongoengine import Document, ObjectIdField, ValidationError
from mongoengine.errors import LookUpError
from pymongo import IndexModel

from .._storage.buffer.process import flush_before
from .._storage.collections import ModelCollections
from .._storage.documents import Doc, check_storable
from .._storage.format import CHILDREN, TrackerFormat
from .._storage.gateway import Gateway
from .._storage.refs import DocumentRef
from .._storage.type_registry import as_application_reads
from ..errors import DeclarationError, InputError, NotSavedError, TrackingError, UsageError
from .schema import Model, concrete_bases, family, root_of, schema_of, trackers_in

# The attribute of a collection's topmost model that holds its `ModelCollections`, by name.
KNOWN = "_tracking_collections"


def collections_of(model: Model, collection: Any = None) -> ModelCollections:
    """Return the collections of a model: in its own database, or beside `collection`. No I/O."""
    if model._meta.get("abstract"):
        raise UsageError(f"{model.__name__} is abstract, and has no documents. Use a subclass.")
    if collection is None:
        collection = model._collection if _is_plain(model) else model._get_collection()
    known: dict[Any, ModelCollections] = getattr(model, KNOWN)
    if collection is None:
        database, name = model._get_db(), model._get_collection_name()
    else:
        database, name = collection.database, collection.name
    found = known.get(name)  # The last one of that name, since a database is slow to hash.
    if found is not None and found.database is database:
        return found
    found = known.get((database, name))
    if found is None or found.client is not database.client:  # A closed client equals a new one.
        root = root_of(model)
        rows = root._meta.get("aggregates", {})
        snake = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", root.__name__)
        # Rows name only an id, so those of a switched collection need a collection of their own.
        own_name = rows.get("collection") if name == root._meta["collection"] else None
        found = known[database, name] = ModelCollections(
            database[name] if collection is None else collection,
            _Declarations(root),
            flush_before,
            rows=own_name or f"{name}_aggregates",
            owner_field=rows.get("owner_field", f"{snake.lower()}_id"),
        )
    known[name] = found
    return found


def _is_plain(model: Model) -> bool:
    """If so, `_collection` is its collection, or `None` where opening that would take I/O."""
    return getattr(model._get_collection, "__func__", None) is Document._get_collection.__func__


class _Declarations:
    """What storage needs to know of the classes that share a collection."""

    def __init__(self, root: Model) -> None:
        self._root = root

    def has_rows(self) -> bool:
        return any(schema_of(model).aggregates for model in family(self._root))

    def has_sketches(self) -> bool:
        return any(not tracker.fmt.hashes for tracker in trackers_in(self._root))

    def sized_fields(self) -> list[str]:
        fields = {CHILDREN}
        for tracker in trackers_in(self._root):
            if tracker.fmt.by_size:
                fields.update(tracker.fmt.hashes, [tracker.fmt.history])
        return sorted(fields)

    def build_unique_indexes(self, documents: Gateway) -> None:
        """As `ensure_indexes` would, but in the collection that a buffered write was meant for."""
        for model in family(self._root):
            if not model._meta.get("auto_create_index", True):
                continue
            for spec in model._meta["index_specs"]:
                background = {"background": model._meta.get("index_background", False)}
                options = {**background, **(model._meta.get("index_opts") or {}), **spec}
                options.pop("cls", None)
                if options.get("unique"):
                    documents.create_index(IndexModel(options.pop("fields"), **options))


def primary_key(model: Model, stored: Any) -> Any:
    return model._fields[model._meta["id_field"]].to_python(stored)


def stored_id(document: Any) -> Any:
    return (
        None
        if document.pk is None
        else document._fields[document._meta["id_field"]].to_mongo(document.pk)
    )


def check_meta(model: Model) -> None:
    options = model._meta.get("aggregates", {})
    if not isinstance(options, dict) or options.keys() - {"collection", "owner_field"}:
        raise DeclarationError(
            f"{model.__name__}.meta['aggregates'] must be a dict of collection and owner_field."
        )
    if options and any(options != base._meta.get("aggregates") for base in concrete_bases(model)):
        raise DeclarationError(
            f"Set meta['aggregates'] on the topmost class of {model.__name__}'s collection."
        )


class Locator:
    """Finds a document's ref, following `switch_db`. It does not keep the document alive."""

    __slots__ = ("_collection", "_document", "_plain", "_ref", "_stored", "_using")

    _ref: DocumentRef

    def __init__(self, document: Any, stored: bool, using: Any) -> None:
        self._document = weakref.ref(document)
        self._using = using  # MongoEngine itself forgets the database of `using(alias)`.
        self._stored = stored
        self._collection = None
        # Whether `_collection`, which switching sets too, is all that decides where it is.
        self._plain = stored and using is None and _is_plain(type(document))

    def ref(self) -> DocumentRef:
        document: Any = self._document()
        if self._plain:
            collection = document._collection
        elif not self._stored:
            raise NotSavedError(
                f"This {type(document).__name__} is not stored yet. Call save() first."
            )
        elif self._using is None or "_get_collection" in vars(document):  # The latter: switched.
            collection = document._get_collection()
        else:
            collection = self._using
        if collection is not self._collection or collection is None:
            model = type(document)
            key = document._object_key if model._meta.get("shard_key") else {}
            key.pop("pk", None)
            key["pk"] = document._data[model._meta["id_field"]]
            self._ref = owner_ref(model, collections_of(model, collection), _stored_key(model, key))
            self._collection = collection
        return self._ref


def ref_by_pk(model: Model, pk: Any, shard_key: Doc) -> DocumentRef:
    collections, field = collections_of(model), model._fields.get(model._meta.get("id_field"))
    if type(pk) is ObjectId and type(field) is ObjectIdField and not shard_key:  # Nothing to check.
        return owner_ref(model, collections, {"_id": pk}, of_class(model))
    allowed = [name.replace(".", "__") for name in model._meta.get("shard_key", ())]
    if shard_key.keys() - allowed:
        raise UsageError(
            f"of() takes a primary key and the shard key {allowed}, not {list(shard_key)}. "
            "For another unique key, use upsert()."
        )
    key = {name: valid_value(model, name, value) for name, value in {**shard_key, "pk": pk}.items()}
    stored_key = _stored_key(model, key)
    check_storable(stored_key, "this key", collections.documents.codec_options)
    return owner_ref(model, collections, stored_key, of_class(model))


def shard_key_paths(model: Model) -> list[str]:
    """Return the stored paths that, with `_id`, lead a write to the document's shard."""
    paths = []
    for name in model._meta.get("shard_key", ()):
        paths.append(".".join(field.db_field for field in model._lookup_field(name.split("."))))
    return [path for path in paths if not path.startswith("_id.")]


def load_without_trackers(
    model: Model, ref: DocumentRef, counts_of: TrackerFormat | None = None
) -> tuple[Any, Doc]:
    """Return a document or `None`, and from the same query what one tracker stores, if wanted."""
    wanted = set() if counts_of is None else set(counts_of.projection())
    stored = ref.find(dict.fromkeys(schema_of(model).stored_fields - wanted, 0))
    if stored is None:
        return None, {}
    counts = {field: stored.pop(field) for field in wanted & stored.keys()}
    own = as_application_reads(stored, ref.collections.application_options)
    return model._from_son(own), counts


def owner_ref(
    model: Model,
    collections: ModelCollections,
    key: Doc,
    conditions: Doc | None = None,
    defaults: Callable[[], Doc] | None = None,
) -> DocumentRef:
    return DocumentRef(
        collections,
        collections.documents,
        key,
        model.__name__,
        conditions=conditions,
        defaults=defaults,
        missing=_does_not_exist(model),
    )


def _stored_key(model: Model, key: Doc) -> Doc:
    """Return a key by stored names and values. A shard key that was not loaded is left out."""
    stored = {}
    for name, value in key.items():
        fields = model._lookup_field(name.split("__"))
        if value is not None:
            stored[".".join(field.db_field for field in fields)] = fields[-1].to_mongo(value)
    return stored


def valid_value(model: Model, name: str, value: Any) -> Any:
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


def of_class(model: Model) -> Doc | None:
    """Keep a subclass's tracker off other classes' documents, which could not load its keys."""
    is_subclass = "." in model._class_name
    return {"_cls": {"$in": list(model._subclasses)}} if is_subclass else None


@lru_cache(maxsize=1024)
def _does_not_exist(model: Model) -> type[TrackingError]:
    return type(
        "DoesNotExist", (TrackingError, model.DoesNotExist), {"__module__": model.__module__}
    )
