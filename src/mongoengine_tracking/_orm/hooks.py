"""The overrides that keep MongoEngine's loading, saving and copying from touching counts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseDocument
from mongoengine.context_managers import set_write_concern

from .._storage import buffer
from .._storage.layout import CHILDREN, WRITERS, Doc
from . import children, queryset
from .fields import Loaded, not_a_document
from .locating import check_meta, concrete_bases, home_of
from .schema import Model, family, is_embedded, schema_of
from .state import ChildState, State, loading_now, not_assignable, state_of

if TYPE_CHECKING:
    _Base = Document
else:
    _Base = object

# Until some embedded class tracks, no root needs to look for children.
_children_exist = False


def install(model: Model) -> None:
    """Put the overrides ahead of MongoEngine's own methods, in whatever order the bases came."""
    global _children_exist
    if not issubclass(model, Document | EmbeddedDocument):
        raise not_a_document(model)
    hooks = ChildHooks if is_embedded(model) else RootHooks
    if not issubclass(model, hooks):
        bases = model.__bases__
        first = next(i for i, base in enumerate(bases) if issubclass(base, BaseDocument))
        model.__bases__ = (*bases[:first], hooks, *bases[first:])
    if hooks is ChildHooks:
        _children_exist = True
    else:
        check_meta(model)
        queryset.install(model)


class RootHooks(_Base):  # type: ignore[misc,valid-type]
    __slots__ = ()

    def __init__(self, *args: Any, **values: Any) -> None:
        loading = _is_loading(values)
        raw, _ = _take_tracked(self, values, loading)
        raw.pop(WRITERS, None)
        pk = values.get(self._meta.get("id_field"))
        stored = pk is not None and not values.get("_created", True)
        state = self.__dict__["_tracking"] = State(self, raw, pk, stored=stored)
        if loading and (query := loading_now.get()):
            raw |= query.windows
            state.vouched = schema_of(type(self)).keys if query.keys is None else query.keys
        super().__init__(*args, **values)
        if loading and _children_exist:
            children.bind(self)

    def to_mongo(self, use_db_field: bool = True, fields: Any = None) -> Any:
        stored = super().to_mongo(use_db_field, fields)
        if not fields:
            stored.update(state_of(self).export(self))
        return stored

    def __getstate__(self) -> Doc:
        pickled: Doc = super().__getstate__()
        pickled["_data"].update(state_of(self).export(self, windows=True))
        return pickled

    def __setstate__(self, pickled: Doc) -> None:
        raw = _only_tracked(self, pickled["_data"])
        super().__setstate__(pickled)
        pk = self._data.get(self._meta["id_field"])
        stored = pk is not None and not self._created
        self.__dict__["_tracking"] = State(self, raw, pk, stored=stored)
        children.take_over(self)

    def reload(self, *fields: Any, **kwargs: Any) -> Any:
        with _refreshing(self):
            return super().reload(*fields, **kwargs)

    def modify(self, *args: Any, **kwargs: Any) -> Any:
        with _refreshing(self):
            return super().modify(*args, **kwargs)

    def delete(self, *args: Any, **kwargs: Any) -> Any:
        result = super().delete(*args, **kwargs)
        state_of(self).deleted = True
        return result

    @classmethod
    def drop_collection(cls) -> None:
        if not cls._meta.get("abstract"):
            home = home_of(cls, cls._get_db()[cls._get_collection_name()])
            buffer.settle(home)
            queryset.forget(concrete_bases(cls)[-1], home, None)
        super().drop_collection()

    def _save_create(self, doc: Doc, force_insert: bool, write_concern: Doc) -> Any:
        """Insert a document with the counts that it carries, or replace one and keep its own."""
        has_children = _children_exist and children.bind(self, doc)
        if "_id" in doc and not force_insert and _replace(self, doc, write_concern):
            _restart(self, doc["_id"], {})
            return doc["_id"]

        # An empty hash tells any later load that there is nothing to fetch.
        schema = schema_of(type(self))
        for key in (tracker.layout.main for tracker in schema.trackers.values()):
            doc.setdefault(key, {})
        if has_children:
            doc.setdefault(CHILDREN, {})
        object_id = super()._save_create(doc=doc, force_insert=True, write_concern=write_concern)
        _restart(self, object_id, _only_tracked(self, doc)).vouched = schema.keys
        return object_id

    def _save_update(self, doc: Doc, *args: Any, **kwargs: Any) -> Any:
        result = super()._save_update(doc, *args, **kwargs)
        if _children_exist:
            children.bind(self, self._get_changed_fields())
        return result

    def _get_update_doc(self) -> Doc:
        # An instance that was given its `pk` by hand sends all of its fields.
        ours = schema_of(type(self)).keys
        update = {
            operator: {path: value for path, value in fields.items() if path not in ours}
            for operator, fields in super()._get_update_doc().items()
        }
        return {operator: fields for operator, fields in update.items() if fields}


class ChildHooks(_Base):  # type: ignore[misc,valid-type]
    __slots__ = ()

    def __init__(self, *args: Any, **values: Any) -> None:
        loading = _is_loading(values)
        raw, leftovers = _take_tracked(self, values, loading)
        state = self.__dict__["_tracking"] = ChildState(raw | leftovers, loaded=loading)
        super().__init__(*args, **values)
        if loading and (field := children.id_field(self)) and values.get(field.name) is None:
            state.invented_id = self._data.get(field.name)

    def to_mongo(self, use_db_field: bool = True, fields: Any = None) -> Any:
        stored = super().to_mongo(use_db_field, fields)
        stored.update(self._tracking.inside)  # MongoEngine rewrites whole lists.
        return stored

    def __getstate__(self) -> Doc:
        state = self._tracking
        return {
            **super().__getstate__(),
            "_tracking": (dict(state.inside), state.loaded or bool(state.root)),
        }

    def __setstate__(self, pickled: Doc) -> None:
        inside, loaded = pickled.get("_tracking", ({}, True))
        self.__dict__["_tracking"] = ChildState(inside, loaded=loaded)
        super().__setstate__(pickled)


def _is_loading(values: Doc) -> bool:
    return not values.get("__auto_convert", True)


def _take_tracked(document: Any, values: Doc, loading: bool) -> tuple[Doc, Doc]:
    """Take our keys out of a constructor's values, and any old field of a tracker's name."""
    schema = schema_of(type(document))
    raw = {key: values.pop(key) for key in values.keys() & schema.keys}
    leftovers = {}
    for name, tracker in schema.trackers.items():
        value = values.pop(name, None)
        if isinstance(value, Loaded):
            raw[tracker.layout.main] = value.stored
        elif value is not None and not loading:
            raise not_assignable(document, name)
        elif value is not None:
            leftovers[name] = value
    return raw, leftovers


def _only_tracked(document: Any, stored: Doc) -> Doc:
    return {key: stored[key] for key in schema_of(type(document)).keys if key in stored}


def _restart(document: Any, stored_id: Any, raw: Doc) -> State:
    pk = document._fields[document._meta["id_field"]].to_python(stored_id)
    state = document._tracking = State(document, raw, pk, stored=True)
    return state


def _replace(document: Any, doc: Doc, write_concern: Doc) -> bool:
    """Replace a stored document's fields, and keep all that trackers have put in it."""
    kept: set[str] = set()
    for member in family(concrete_bases(type(document))[-1]):
        schema = schema_of(member)
        kept |= schema.keys | schema.trackers.keys()  # The latter: an old field's value.
    kept -= set(document._db_field_map.values())
    fields = {key: value for key, value in doc.items() if key not in kept}
    merged = {"$mergeObjects": [{"$literal": fields}, {key: f"${key}" for key in sorted(kept)}]}
    query = document._integrate_shard_key(doc, {"_id": doc["_id"]})
    with set_write_concern(document._get_collection(), write_concern) as collection:
        found = collection.find_one_and_update(query, [{"$replaceWith": merged}], {"_id": 1})
    return found is not None


@contextmanager
def _refreshing(document: Any) -> Iterator[None]:
    """Keep writes out while an instance takes a fresh copy of itself."""
    state = state_of(document)
    if state.pk is not None and not state.stored:
        state = document._tracking = State(document, {}, state.pk, stored=True)
    with ExitStack() as locks:
        for place in list(state.places.values()):
            locks.enter_context(place.lock)
        buffer.settle(home_of(type(document), document._get_collection()))
        yield
        if _children_exist and (fresh := children.take_over(document)) is not None:
            state.adopt(state_of(fresh), None)
