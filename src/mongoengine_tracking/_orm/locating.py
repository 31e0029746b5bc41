"""From a document, a primary key or a unique key to the stored document that it means."""

import re
from functools import lru_cache
from typing import Any
from weakref import ref

from mongoengine import Document, FieldDoesNotExist, ValidationError
from mongoengine.errors import LookUpError

from .._storage.encoding import check_storable
from .._storage.layout import Doc
from .._storage.targets import Home, Target, dig
from ..errors import DeclarationError, InputError, NotSavedError, TrackingError, UsageError
from .schema import Model, schema_of

_MOST_HOMES = 1024
# By the collection object's identity, which MongoEngine renews on a reconnect or a drop.
_homes: dict[tuple[int, Model], tuple[Home, object]] = {}


def concrete_bases(model: Model) -> list[Model]:
    """Return a model and its ancestors that share its collection, the topmost last."""
    return [m for m in model.__mro__ if issubclass(m, Document) and not m._meta.get("abstract")]


def root_of(model: Model) -> Model:
    return concrete_bases(model)[-1]


def home_of(model: Model, collection: Any = None) -> Home:
    """Return the collections of a model: in its own database, or in that of `collection`."""
    if model._meta.get("abstract"):
        raise UsageError(f"{model.__name__} is abstract, and has no documents. Use a subclass.")
    collection = model._get_collection() if collection is None else collection
    if known := _homes.get((id(collection), model)):
        return known[0]
    root = root_of(model)
    rows = root._meta.get("aggregates", {})
    snake = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", root.__name__).lower()
    home = Home(
        collection,
        rows=rows.get("collection", f"{collection.name}_aggregates"),
        owner_field=rows.get("owner_field", f"{snake}_id"),
    )
    if len(_homes) >= _MOST_HOMES:
        _homes.clear()
    _homes[id(collection), model] = home, collection
    return home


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
    """Finds a document's target, following `switch_db`. It does not keep the document alive."""

    __slots__ = ("_collection", "_document", "_stored", "_target", "_using")

    _target: Target

    def __init__(self, document: Any, stored: bool, using: Any) -> None:
        self._document = ref(document)
        self._using = using  # MongoEngine itself forgets the database of `using(alias)`.
        self._stored = stored
        self._collection = None

    def target(self) -> Target:
        document: Any = self._document()
        if not self._stored:
            raise NotSavedError(
                f"This {type(document).__name__} is not stored yet. Call save() first."
            )
        if self._using is None or "_get_collection" in vars(document):  # The latter: switched.
            collection = document._get_collection()
        else:
            collection = self._using
        if collection is not self._collection:
            model = type(document)
            key = document._object_key if model._meta.get("shard_key") else {}
            key.pop("pk", None)
            key["pk"] = document._data[model._meta["id_field"]]
            self._target = _target(model, home_of(model, collection), _stored_key(model, key))
            self._collection = collection
        return self._target


def target_by_pk(model: Model, pk: Any, shard_key: Doc) -> Target:
    allowed = [name.replace(".", "__") for name in model._meta.get("shard_key", ())]
    if shard_key.keys() - allowed:
        raise UsageError(
            f"of() takes a primary key and the shard key {allowed}, not {list(shard_key)}. "
            "For another unique key, use upsert()."
        )
    key = {name: _valid(model, name, value) for name, value in {**shard_key, "pk": pk}.items()}
    home, stored_key = home_of(model), _stored_key(model, key)
    check_storable(stored_key, "this key", home.documents.codec_options)
    return _target(model, home, stored_key, _of_class(model))


def target_by_key(model: Model, key: Doc, defaults: Doc) -> tuple[Target, Any]:
    """Return the target of an upsert, and the document that its first write would create."""
    home = home_of(model)
    id_field = model._meta["id_field"]
    key = {id_field if name == "pk" else name: _valid(model, name, v) for name, v in key.items()}
    try:
        document = model(**{**defaults, **key})
        document.validate()
    except (FieldDoesNotExist, ValidationError) as error:
        raise InputError(
            f"upsert() could not create a valid {model.__name__}: {error}. "
            "Give the other fields in defaults={...}."
        ) from error
    on_insert = {k: v for k, v in document.to_mongo().items() if k not in schema_of(model).keys}
    fields = sorted((model._fields[name].db_field for name in key), key=lambda f: (f == "_id", f))
    stored_key = {name: on_insert.pop(name, None) for name in fields}
    if any(value is None or isinstance(value, list) for value in stored_key.values()):
        raise InputError(f"upsert() needs one value for each of {list(key)}, not None or a list.")
    check_storable(stored_key | on_insert, "this document", home.documents.codec_options)
    _require_unique_index(model, home, frozenset(stored_key))
    return _target(model, home, stored_key, _of_class(model), on_insert), document


def load_without_trackers(model: Model, target: Target) -> Any:
    document = target.find(dict.fromkeys(schema_of(model).keys, 0))
    return document and model._from_son(document)


def _target(
    model: Model, home: Home, key: Doc, conditions: Doc | None = None, on_insert: Doc | None = None
) -> Target:
    shown = key.get("_id", key)
    return Target(
        home,
        key,
        f"{model.__name__} {shown!r:.200}",
        conditions=conditions,
        on_insert=on_insert,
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


def _valid(model: Model, name: str, value: Any) -> Any:
    try:
        field = model._lookup_field(name.split("__"))[-1]
        if value is None:
            field.error("it is None")
        value = field.to_python(value)
        field.validate(value)
    except (LookUpError, ValidationError) as error:
        raise InputError(
            f"{value!r:.200} is not a valid {model.__name__}.{name}: {error}"
        ) from error
    return value


def _of_class(model: Model) -> Doc | None:
    """Keep a subclass's tracker off other classes' documents, which could not load its keys."""
    is_subclass = len(concrete_bases(model)) > 1
    return {"_cls": {"$in": list(model._subclasses)}} if is_subclass else None


def _require_unique_index(model: Model, home: Home, fields: frozenset[str]) -> None:
    if "_id" in fields or fields in home.unique_keys:
        return
    for index in home.documents.index_information().values():
        exact = index.get("unique") and not index.get("partialFilterExpression")
        indexed = {field for field, _ in index["key"]} - {"_cls"}
        if exact and indexed == fields and dig(index, "collation.strength") in (None, 3, 4, 5):
            home.unique_keys.add(fields)
            return
    raise DeclarationError(
        f"upsert() needs a unique index on exactly {sorted(fields)} in {home.documents.name}, or "
        f"racing writes would create duplicates. Declare one on {model.__name__}, neither partial "
        "nor case-insensitive, and make sure that it is built."
    )


@lru_cache(maxsize=1024)
def _does_not_exist(model: Model) -> type[TrackingError]:
    return type(
        "DoesNotExist", (TrackingError, model.DoesNotExist), {"__module__": model.__module__}
    )
