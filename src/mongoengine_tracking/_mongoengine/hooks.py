"""Overrides of the methods with which MongoEngine loads, saves, reloads and pickles an instance.

Counts change only through atomic updates. If MongoEngine treated them as ordinary data, a stale
instance's `save()` would overwrite newer counts. So these overrides move the tracked fields into
the instance's `State` when it is built, leave them out of updates, and put them back where a whole
document is wanted: in an insert, in JSON and in a pickle.

`RootHooks` has the overrides for a `Document`, and `ChildHooks` for an `EmbeddedDocument`.
"""

import logging
from typing import TYPE_CHECKING

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseDocument
from mongoengine.context_managers import set_write_concern

from .._storage.encoding.format import WRITERS
from .._storage.values.bson_values import Doc
from .._storage.values.lazy_document import LazyDocument, decoded
from . import children, queryset
from .access import not_assignable, refreshing
from .checks import check_meta
from .context import document_being_saved, parsing_json, running_query, set_to
from .copying import inserting
from .fields import StoredHash, not_a_document
from .loading import decode_untracked_fields, record_load
from .locating import COLLECTIONS_ATTRIBUTE, collections_of, primary_key
from .pinning import collection_at, following_class, pin, switched_location
from .schema import Model, concrete_bases, is_embedded, schema_of
from .state import ChildState, State, copy_totals, state_of, tracked_fields_in

# The hooks are plain mixins at run time. A type checker needs a base that has the methods which
# they call through `super()`.
if TYPE_CHECKING:
    from mongoengine.base import BaseDocument as _Base
else:
    _Base = object

# Until an embedded model with the mixin is defined, no root needs to search for children.
_children_exist = False

_log = logging.getLogger("mongoengine_tracking")


def install(model: Model) -> None:
    """Give a newly defined model the overrides in this module, and its tracked querysets."""
    global _children_exist
    if not issubclass(model, Document | EmbeddedDocument):
        raise not_a_document(model)
    if is_embedded(model):
        _insert_base(model, ChildHooks)
        _children_exist = True
    else:
        _insert_base(model, RootHooks)
        check_meta(model, concrete_bases(model))
        queryset.install(model)


def _insert_base(model: Model, hooks: type) -> None:
    """Make `hooks` a base of the model, just before the first base that is a MongoEngine class.

    `class Page(Document, Tracking)` gets the bases `(RootHooks, Document, Tracking)`.

    The overrides cannot be methods of `Tracking`, because a model may list that mixin after
    `Document`. Python would then find MongoEngine's methods first, and most of them never call
    `super()`. Setting the overrides on the model would replace any `save` that the model defines.
    As a base in this place, they run after the model's own methods and before MongoEngine's.
    """
    if issubclass(model, hooks):  # The model has inherited them.
        return
    bases = model.__bases__
    index = next(index for index, base in enumerate(bases) if issubclass(base, BaseDocument))
    model.__bases__ = (*bases[:index], hooks, *bases[index:])


class RootHooks(_Base):
    """The overrides for a top-level document."""

    __slots__ = ()

    def __init__(self, *args: object, **values: object) -> None:
        is_loading = _is_loading(values)
        raw, _ = _extract_tracked_values(self, values, is_loading)
        raw.pop(WRITERS, None)
        pk = values.get(self._meta.get("id_field"))
        stored = pk is not None and not values.get("_created", True)
        # Writing to `__dict__` skips MongoEngine's slow `__setattr__`.
        state = self.__dict__["_tracking"] = State(self, raw, pk, stored=stored)
        if is_loading:
            query = running_query.get()
            record_load(self, state, query if query and isinstance(self, query.model) else None)

        # The constructor sends signals. Documents that their handlers load are not this query's.
        token = running_query.set(None)
        try:
            super().__init__(*args, **values)
        finally:
            running_query.reset(token)
        if is_loading and _children_exist:
            children.bind(self)

    @classmethod
    def _from_son(cls, son: Doc | LazyDocument, *args: object, **kwargs: object) -> Document:
        """Build an instance from a stored document. MongoEngine accepts only a dict."""
        if type(son) is LazyDocument and (query := running_query.get()):
            son = decode_untracked_fields(cls, son, query.collection.codec_options)
        return super()._from_son(son, *args, **kwargs)

    @classmethod
    def from_json(cls, *args: object, **kwargs: object) -> Document:
        with set_to(parsing_json, True):
            return super().from_json(*args, **kwargs)

    def to_mongo(self, use_db_field: bool = True, fields: list[str] | None = None) -> Doc:
        """Return the stored form of the instance, with its counts unless `fields` is given."""
        state = state_of(self)  # This comes first, because it resets the totals after a new `pk`.
        stored: Doc = super().to_mongo(use_db_field, fields)
        if not fields:
            counts = state.export(self)
            stored.update(counts if document_being_saved.get() is self else decoded(counts))
        return stored

    def save(self, *args: object, **kwargs: object) -> Document:
        # MongoEngine calls `to_mongo` twice for an update that sends none of the counts, so
        # `to_mongo` is told not to decode them.
        with set_to(document_being_saved, self):
            return super().save(*args, **kwargs)

    def __getstate__(self) -> Doc:
        pickled: Doc = super().__getstate__()
        state = state_of(self)
        pickled["_data"].update(decoded(state.export(self, include_partial=True)))
        return {
            **pickled,
            "_narrowed": state.narrowed_by,
            "_omitted_totals": state.omitted_totals,
            "_elsewhere": switched_location(self),
        }

    def __setstate__(self, pickled: Doc) -> None:
        raw = tracked_fields_in(self, pickled["_data"])
        super().__setstate__(pickled)
        pk = self._data.get(self._meta["id_field"])
        stored = pk is not None and not self._created
        state = self.__dict__["_tracking"] = State(self, raw, pk, stored=stored)
        state.narrowed_by = pickled.get("_narrowed", frozenset())
        state.omitted_totals.update(pickled.get("_omitted_totals", ()))
        if location := pickled.get("_elsewhere"):
            state.origin = collection_at(location)
            pin(self, state.origin)
        # MongoEngine took the field values, and so the children, from a temporary instance.
        children.take_over(self)

    def reload(self, *fields: str | int, **kwargs: object) -> Document:
        with refreshing(self, with_children=_children_exist):
            super().reload(*fields, **kwargs)
        # A number among the arguments is MongoEngine's `max_depth`, and not a field's name.
        names = [field for field in fields if isinstance(field, str)]
        state = state_of(self)
        if names:
            state.omitted_totals.difference_update(names)
        else:
            state.mark_complete()
        return self

    def modify(self, *args: object, **kwargs: object) -> object:
        with refreshing(self, with_children=_children_exist):
            has_matched = super().modify(*args, **kwargs)
        if has_matched:
            state_of(self).mark_complete()
        return has_matched

    @classmethod
    def drop_collection(cls) -> None:
        """Drop the collection, and delete what its documents have in the side collections."""
        if not cls._meta.get("abstract"):
            collections_of(cls).delete_side_data(None)
        super().drop_collection()
        getattr(cls, COLLECTIONS_ATTRIBUTE, {}).clear()

    @classmethod
    def _disconnect(cls) -> None:
        super()._disconnect()
        getattr(cls, COLLECTIONS_ATTRIBUTE, {}).clear()

    def _save_create(self, doc: Doc, force_insert: bool, write_concern: Doc) -> object:
        """Store an instance that MongoEngine considers new, and return its `_id`."""
        with following_class(self, is_copy=state_of(self).stored):
            stored_id = self._replace_or_insert(doc, force_insert, write_concern)
        self._tracking.origin = self._get_collection()  # It may be pinned to its original again.
        return stored_id

    def _replace_or_insert(self, doc: Doc, force_insert: bool, write_concern: Doc) -> object:
        """Do the work of `_save_create`.

        If a document with the instance's id exists, MongoEngine would replace it. Here only its
        ordinary fields are replaced, and it keeps its counts. Otherwise the instance is inserted.
        """
        if _children_exist:
            children.bind(self, written_fields=doc)
        if "_id" in doc and not force_insert and _replace_keeping_counts(self, doc, write_concern):
            _start_new_state(self, doc["_id"], raw={})
            return doc["_id"]

        with inserting([self], collections_of(type(self), self._get_collection())):
            doc = _with_counts_to_insert(self, doc)
            new_id = super()._save_create(doc=doc, force_insert=True, write_concern=write_concern)
        state = _start_new_state(self, new_id, raw=tracked_fields_in(self, doc))
        state.requested = schema_of(type(self)).stored_fields  # What was not inserted is empty.
        return new_id

    def _save_update(self, doc: Doc, *args: object, **kwargs: object) -> tuple[object, bool]:
        """Save the changed fields. Return the `_id`, and whether the update created a document."""
        object_id, created = super()._save_update(doc, *args, **kwargs)
        if created:  # The document had been deleted, so the instance's counts no longer exist.
            collections_of(type(self), self._get_collection()).delete_side_data([object_id])
            _start_new_state(self, object_id, raw={})
            copy_totals(self, schema_of(type(self)).totals, {})
        if _children_exist:
            children.bind(self, written_fields=self._get_changed_fields())
        return object_id, created

    def _get_update_doc(self) -> Doc:
        """Return the update that `save()` sends, without tracked fields and total fields.

        Tracked fields are never marked as changed, but an instance that was given its `pk` by
        hand sends all of its fields.
        """
        schema = schema_of(type(self))
        protected = schema.stored_fields.union(total.path for total in schema.totals)
        _warn_of_assigned_totals(self)
        update = {}
        for operator, fields in super()._get_update_doc().items():
            allowed = {path: value for path, value in fields.items() if path not in protected}
            if allowed:
                update[operator] = allowed
        return update


class ChildHooks(_Base):
    """The overrides for an embedded document."""

    __slots__ = ()

    def __init__(self, *args: object, **values: object) -> None:
        is_loading = _is_loading(values)
        raw, former_fields = _extract_tracked_values(self, values, is_loading)
        state = self.__dict__["_tracking"] = ChildState(raw | former_fields, loaded=is_loading)
        super().__init__(*args, **values)
        if is_loading:
            id_field = children.id_field_of(self)
            if id_field and values.get(id_field.name) is None:
                state.invented_id = self._data.get(id_field.name)

    def to_mongo(self, use_db_field: bool = True, fields: list[str] | None = None) -> Doc:
        stored: Doc = super().to_mongo(use_db_field, fields)
        # MongoEngine rewrites whole lists of children, which would drop anything left out here.
        stored.update(self._tracking.inline_fields)
        return stored

    def __getstate__(self) -> Doc:
        state = self._tracking
        is_stored = state.loaded or state.root is not None
        return {**super().__getstate__(), "_tracking": (dict(state.inline_fields), is_stored)}

    def __setstate__(self, pickled: Doc) -> None:
        inline_fields, is_stored = pickled.get("_tracking", ({}, True))
        self.__dict__["_tracking"] = ChildState(inline_fields, loaded=is_stored)
        super().__setstate__(pickled)


def _is_loading(values: Doc) -> bool:
    """Return whether a constructor was called by `_from_son`, rather than by the application."""
    return not values.get("__auto_convert", True)


def _extract_tracked_values(
    document: BaseDocument, values: Doc, is_loading: bool
) -> tuple[Doc, Doc]:
    """Remove what belongs to trackers from a constructor's keyword arguments.

    Return the tracked fields, and the stored values of any former fields whose names now belong
    to trackers. In `values`, each tracker's name is left with `None`.
    """
    schema = schema_of(type(document))
    raw = {name: values.pop(name) for name in values.keys() & schema.stored_fields}
    former_fields = {}
    for name, tracker in schema.trackers.items():
        value = values.get(name)
        values[name] = None
        if isinstance(value, StoredHash):
            raw[tracker.fmt.main] = value.stored
        elif value is not None:
            if not is_loading:
                raise not_assignable(document, name)
            former_fields[name] = value
    return raw, former_fields


def _start_new_state(document: Document, stored_id: object, raw: Doc) -> State:
    """Give an instance a new state, after a save has created or replaced its stored document."""
    pk = primary_key(type(document), stored_id)
    state = document._tracking = State(document, raw, pk, stored=True)
    state.origin = document._get_collection()
    return state


def _with_counts_to_insert(document: Document, doc: Doc) -> Doc:
    """Return a copy of `doc` with the counts and totals that `inserting` gave the instance."""
    schema = schema_of(type(document))
    doc = {name: value for name, value in doc.items() if name not in schema.stored_fields}
    for name, value in state_of(document).export(document).items():
        if value:  # Without empty fields, a model that lacks the trackers can still load it.
            doc[name] = value
    for tracker in schema.trackers.values():
        doc.pop(tracker.fmt.window, None)
    for total in schema.totals:
        doc[total.path] = total.stored(document._data.get(total.name) or 0)
    return doc


def _replace_keeping_counts(document: Document, doc: Doc, write_concern: Doc) -> bool:
    """Replace a stored document's ordinary fields with `doc`. Return `False` if it is missing."""
    schema = schema_of(type(document))
    total_paths = [total.path for total in schema.totals]
    # A tracker's own name is kept too, since it may hold the value of a former field.
    tracker_names = schema.stored_fields | schema.trackers.keys()
    kept = (tracker_names - set(document._db_field_map.values())).union(total_paths)

    new_fields = {name: value for name, value in doc.items() if name not in kept}
    kept_fields = {name: f"${name}" for name in sorted(kept)}
    pipeline = [{"$replaceWith": {"$mergeObjects": [{"$literal": new_fields}, kept_fields]}}]
    query = document._integrate_shard_key(doc, {"_id": doc["_id"]})
    projection = dict.fromkeys(["_id", *total_paths], 1)
    with set_write_concern(document._get_collection(), write_concern) as collection:
        stored = collection.find_one_and_update(query, pipeline, projection)
    if stored is None:
        return False
    copy_totals(document, schema.totals, stored)
    return True


def _warn_of_assigned_totals(document: Document) -> None:
    """Log each total field that was assigned, and that `save()` will ignore.

    This is not an error, because a form sends back the total that it displayed.
    """
    for total in schema_of(type(document)).totals:
        if total.path in getattr(document, "_changed_fields", ()):
            _log.warning(
                "save() leaves %s.%s as it is, since a counter keeps it. Set it with update().",
                type(document).__name__,
                total.name,
            )
