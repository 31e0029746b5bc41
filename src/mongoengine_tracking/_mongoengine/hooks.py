"""The overrides that keep MongoEngine's loading, saving and copying from touching counts."""

import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseDocument
from mongoengine.context_managers import set_write_concern

from .._storage.documents import Doc
from .._storage.format import WRITERS
from .._storage.lazy_document import LazyDocument, decoded
from . import children, queryset
from .access import not_assignable, refreshing
from .connections import portable, restored
from .copying import arriving
from .fields import StoredHash, not_a_document
from .loading import _note_load, loading_now, own_fields_decoded, parsed
from .locating import KNOWN, check_meta, collections_of, primary_key
from .schema import Model, is_embedded, schema_of
from .state import ChildState, LoadOrigin, State, _only_tracked, state_of, take_totals

if TYPE_CHECKING:
    _Base = Document
else:
    _Base = object

# Until some embedded class tracks, no root needs to look for children.
_children_exist = False
# The instance that is being saved, whose counts need not be decoded.
_saving: ContextVar[object] = ContextVar("saving", default=None)

_log = logging.getLogger("mongoengine_tracking")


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
        query = loading_now.get()
        if loading:
            _note_load(self, state, query if query and isinstance(self, query.model) else None)
        token = loading_now.set(None)  # A signal's handler may load other documents.
        try:
            super().__init__(*args, **values)
        finally:
            loading_now.reset(token)
        if loading and _children_exist:
            children.bind(self)

    @classmethod
    def _from_son(cls, son: Any, *args: Any, **kwargs: Any) -> Any:
        if type(son) is LazyDocument and (query := loading_now.get()):
            son = own_fields_decoded(cls, son, query.source.collection.codec_options)
        return super()._from_son(son, *args, **kwargs)

    @classmethod
    def from_json(cls, *args: Any, **kwargs: Any) -> Any:
        return parsed(super().from_json, *args, **kwargs)

    def to_mongo(self, use_db_field: bool = True, fields: Any = None) -> Any:
        state = state_of(self)  # First, since a new `pk` resets the totals.
        stored = super().to_mongo(use_db_field, fields)
        if not fields:
            counts = state.export(self)
            stored.update(counts if _saving.get() is self else decoded(counts))
        return stored

    def save(self, *args: Any, **kwargs: Any) -> Any:
        """MongoEngine converts the whole document twice for this, and sends none of the counts."""
        token = _saving.set(self)
        try:
            return super().save(*args, **kwargs)
        finally:
            _saving.reset(token)

    def __getstate__(self) -> Doc:
        pickled: Doc = super().__getstate__()
        state = state_of(self)
        pickled["_data"].update(decoded(state.export(self, windows=True)))
        return {**pickled, "_narrowed": state.narrowed, "_elsewhere": portable(self)}

    def __setstate__(self, pickled: Doc) -> None:
        raw = _only_tracked(self, pickled["_data"])
        super().__setstate__(pickled)
        pk = self._data.get(self._meta["id_field"])
        stored = pk is not None and not self._created
        state = self.__dict__["_tracking"] = State(self, raw, pk, stored=stored)
        state.narrowed = pickled.get("_narrowed", frozenset())
        state.source = restored(pickled.get("_elsewhere"))
        children.take_over(self)

    def reload(self, *fields: Any, **kwargs: Any) -> Any:
        with refreshing(self, _children_exist):
            super().reload(*fields, **kwargs)
        if not any(isinstance(field, str) for field in fields):
            state_of(self).narrowed = frozenset()
        return self

    def modify(self, *args: Any, **kwargs: Any) -> Any:
        with refreshing(self, _children_exist):
            return super().modify(*args, **kwargs)

    @classmethod
    def drop_collection(cls) -> None:
        if not cls._meta.get("abstract"):
            collections_of(cls).forget(None)
        super().drop_collection()
        getattr(cls, KNOWN, {}).clear()

    @classmethod
    def _disconnect(cls) -> None:
        super()._disconnect()
        getattr(cls, KNOWN, {}).clear()

    def _save_create(self, doc: Doc, force_insert: bool, write_concern: Doc) -> Any:
        """Insert a document with the counts that it carries, or replace one and keep its own."""
        if _children_exist:
            children.bind(self, doc)
        if "_id" in doc and not force_insert and _replace(self, doc, write_concern):
            _restart(self, doc["_id"], {})
            return doc["_id"]

        schema = schema_of(type(self))
        with arriving([self], collections_of(type(self), self._get_collection())):
            doc = {k: v for k, v in doc.items() if k not in schema.stored_fields}
            # Nothing that is empty, so that code without the trackers can still load it.
            doc |= {field: value for field, value in state_of(self).export(self).items() if value}
            for tracker in schema.trackers.values():
                doc.pop(tracker.fmt.window, None)
            for total in schema.totals:  # A copy's have just been read again, with its counts.
                doc[total.path] = total.stored(self._data.get(total.name) or 0)
            new_id = super()._save_create(doc=doc, force_insert=True, write_concern=write_concern)
        _restart(self, new_id, _only_tracked(self, doc)).requested = schema.stored_fields
        return new_id

    def _save_update(self, doc: Doc, *args: Any, **kwargs: Any) -> Any:
        object_id, created = super()._save_update(doc, *args, **kwargs)
        if created:  # It had been deleted, and its counts with it.
            collections_of(type(self), self._get_collection()).forget([object_id])
            _restart(self, object_id, {})
            take_totals(self, schema_of(type(self)).totals, {})
        if _children_exist:
            children.bind(self, self._get_changed_fields())
        return object_id, created

    def _get_update_doc(self) -> Doc:
        # An instance that was given its `pk` by hand sends all of its fields.
        schema = schema_of(type(self))
        ours = schema.stored_fields.union(total.path for total in schema.totals)
        _warn_of_assigned_totals(self)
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
            "_tracking": (dict(state.inside), state.loaded or state.root is not None),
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
    raw = {key: values.pop(key) for key in values.keys() & schema.stored_fields}
    leftovers = {}
    for name, tracker in schema.trackers.items():
        value, values[name] = values.get(name), None
        if isinstance(value, StoredHash):
            raw[tracker.fmt.main] = value.stored
        elif value is not None and not loading:
            raise not_assignable(document, name)
        elif value is not None:
            leftovers[name] = value
    return raw, leftovers


def _restart(document: Any, stored_id: Any, raw: Doc) -> State:
    pk = primary_key(type(document), stored_id)
    state = document._tracking = State(document, raw, pk, stored=True)
    state.source = LoadOrigin(document._get_collection())
    return state


def _warn_of_assigned_totals(document: Any) -> None:
    """A form sends back the total that it was shown. That is no error, and must not be stored."""
    for total in schema_of(type(document)).totals:
        if total.path in getattr(document, "_changed_fields", ()):
            _log.warning(
                "save() leaves %s.%s as it is, since a counter keeps it. Set it with update().",
                type(document).__name__,
                total.name,
            )


def _replace(document: Any, doc: Doc, write_concern: Doc) -> bool:
    """Replace a stored document's fields, and keep all that trackers have put in it."""
    schema = schema_of(type(document))
    # A tracker's own name may hold the value of an old field.
    kept = (schema.stored_fields | schema.trackers.keys()) - set(document._db_field_map.values())
    totals = [total.path for total in schema.totals]
    kept, returned = kept.union(totals), dict.fromkeys(["_id", *totals], 1)
    fields = {key: value for key, value in doc.items() if key not in kept}
    merged = {"$mergeObjects": [{"$literal": fields}, {key: f"${key}" for key in sorted(kept)}]}
    query = document._integrate_shard_key(doc, {"_id": doc["_id"]})
    with set_write_concern(document._get_collection(), write_concern) as collection:
        found = collection.find_one_and_update(query, [{"$replaceWith": merged}], returned)
    if found is not None:
        take_totals(document, schema.totals, found)
    return found is not None
