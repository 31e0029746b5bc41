"""The tracking data that an instance keeps beside MongoEngine's own.

Every instance of a model with the `Tracking` mixin has a `_tracking` attribute. On a top-level
document it is a `State`, which holds the tracked fields as they were loaded, and a `TrackerStore`
for each tracker that has been used since. On an embedded document it is a `ChildState`, which only
says where the child is, because a child's stores are in the `State` of its root.

Get a `State` with `state_of`, which replaces the state if the instance's primary key has changed.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from mongoengine import Document
from pymongo.collection import Collection

from .._storage.encoding.format import CHILDREN, TotalField, TrackerFormat
from .._storage.in_document.child_store import ChildStore, Position
from .._storage.in_document.document_store import DocumentStore
from .._storage.server.refs import DocumentRef
from .._storage.stores.cache import Cache
from .._storage.stores.store import TrackerStore
from .._storage.values.bson_values import Doc
from .._time.spans import ALL_DAYS
from .fields import TrackerField
from .locating import Locator
from .schema import schema_of


class Loading(NamedTuple):
    """What a query's projection asks for.

    A loaded document does not show this. If it lacks a tracked field, either the tracker is empty
    or the projection left the field out.
    """

    # The tracked fields that the projection loads. `None` means all of them.
    requested: frozenset[str] | None
    # For each tracker of which `with_tracking` loads only some days: the tracker's `fmt.window`,
    # and the start and stop of the range of UTC days.
    windows: tuple[tuple[str, tuple[int, int]], ...]
    # The stored paths that the projection names, if it leaves out any of the model's own fields.
    narrowed_by: frozenset[str] = frozenset()
    # The attribute names of the total fields that the projection leaves out.
    omitted_totals: frozenset[str] = frozenset()


class State:
    """What an instance knows about the counts of one stored document.

    Attributes:
        document: A weak reference to the instance.
        id_field: The name of the model's primary key field.
        pk: The primary key that this state is for.
        stored: Whether the instance stands for a stored document. It is false until a new
            instance is saved.
        origin: The collection that the instance was loaded from or last inserted into, or `None` if
            no query or insert produced the instance.
        raw: The tracked fields as they were loaded. Their values may still be undecoded bytes.
            Later writes change the caches of the stores, and not `raw`.
        requested: The tracked fields that the load asked for. A field that is missing from `raw`
            is empty if it was requested, and unknown otherwise.
        narrowed_by: The stored paths given to `only` or `exclude`. It is empty if all of the
            model's own fields were loaded.
        omitted_totals: The names of the total fields whose values were not loaded. The stores share
            this set, and remove a name once the server has returned that field.
        complete_copy: For a narrowed instance, the copy that `with_all_fields` has loaded.
        stores: The stores created so far. The key is a `TrackerField`, or for a child's tracker
            a pair of the `TrackerField` and the child's key.
    """

    __slots__ = (
        "_locate",
        "complete_copy",
        "document",
        "id_field",
        "narrowed_by",
        "omitted_totals",
        "origin",
        "pk",
        "raw",
        "requested",
        "stored",
        "stores",
    )

    def __init__(self, document: Document, raw: Doc, pk: object, *, stored: bool) -> None:
        self.document = weakref.ref(document)
        self.id_field = document._meta.get("id_field")
        self.pk = pk
        self.stored = stored
        self.origin: Collection[Doc] | None = None
        self.raw = raw
        self.requested: frozenset[str] = frozenset()
        self.narrowed_by: frozenset[str] = frozenset()
        self.omitted_totals: set[str] = set()
        self.complete_copy: Document | None = None
        self.stores: dict[Hashable, TrackerStore] = {}
        self._locate: Callable[[], DocumentRef] | None = None

    def store(
        self, document: Document, field: TrackerField, child_key: str | None = None
    ) -> TrackerStore:
        """Return the store of a tracker of the document or of one child, creating it if needed."""
        key = field if child_key is None else (field, child_key)
        if store := self.stores.get(key):
            return store

        locate = self.locator(document)
        loaded = self._loaded_fields()
        if child_key is None:
            store = field.storage.store(field.fmt, locate, loaded)
        else:
            store = ChildStore(field.storage, field.fmt.for_child(child_key), locate, loaded)
        return self.stores.setdefault(key, store)  # Another thread may have been first.

    def locator(self, document: Document) -> Callable[[], DocumentRef]:
        """Return the function that gives the `DocumentRef` of the stored document."""
        if self._locate is None:
            self._locate = Locator(document, self.stored).ref
        return self._locate

    def _loaded_fields(self) -> LoadedFields:
        is_new = not (self.stored or self.narrowed_by)
        document: Document = self.document()
        return LoadedFields(self.raw, self.requested, is_new, document._data, self.omitted_totals)

    def mark_complete(self) -> None:
        """Record that the instance now has all of the model's own fields."""
        self.narrowed_by = frozenset()
        self.omitted_totals.clear()

    def reset(self, raw: Doc, requested: frozenset[str]) -> None:
        """Replace all of the loaded counts, and drop the stores that have cached them."""
        self.raw, self.requested, self.stores = raw, requested, {}

    def copy_tracker_from(self, fresh: State, field: TrackerField) -> None:
        """Replace one tracker's counts with the counts from a fresher load of the document."""
        self._copy_fields_from(fresh, set(field.fmt.fields))
        store = self.stores.get(field)
        if isinstance(store, DocumentStore):
            store.reloaded(self._loaded_fields())

    def copy_children_from(self, fresh: State) -> None:
        """Replace every child's counts with the counts from a fresher load of the document."""
        self._copy_fields_from(fresh, {CHILDREN})
        for store in list(self.stores.values()):
            if isinstance(store, ChildStore):
                store.reloaded(self._loaded_fields())

    def _copy_fields_from(self, fresh: State, names: set[str]) -> None:
        # `raw` is replaced and not edited, because the other stores still refer to it.
        kept = {name: value for name, value in self.raw.items() if name not in names}
        self.raw = kept | {name: fresh.raw[name] for name in names if name in fresh.raw}
        self.requested = (self.requested - names) | (fresh.requested & names)

    def export(self, document: Document, *, include_partial: bool = False) -> Doc:
        """Return the tracked fields in their stored form, with the instance's own writes added.

        A tracker of which only some days are loaded is left out, unless `include_partial` is
        true. Values may still be undecoded bytes. This sends no command.
        """
        if self.pk is None:
            return {}
        if not self.stored:
            # The loop below would add empty hashes, which could overwrite stored counts.
            return dict(self.raw)

        exported: Doc = {}
        for field in schema_of(type(document)).trackers.values():
            store = self.store(document, field)
            with store.lock:
                cache = store.cache
                if cache is not None and (include_partial or cache.days == ALL_DAYS):
                    # An empty hash says that the tracker is empty, rather than not loaded.
                    exported |= {field.fmt.main: {}, **cache.export()}

        entries = self._export_children()
        if entries is not None and (entries or include_partial or CHILDREN in self.raw):
            exported[CHILDREN] = entries
        return exported

    def _export_children(self) -> Doc | None:
        """Return each child's counts by the child's key, or `None` if any of them is unknown."""
        if CHILDREN not in self.raw and CHILDREN not in self.requested:
            return None
        entries = dict(self.raw.get(CHILDREN, {}))
        for store in list(self.stores.values()):
            child_key = store.fmt.child
            if child_key is None:
                continue
            with store.lock:
                if store.cache is None:
                    return None
                other_trackers = {
                    name: value
                    for name, value in entries.get(child_key, {}).items()
                    if name not in store.fmt.fields
                }
                entries[child_key] = other_trackers | store.cache.export()
        return {child_key: entry for child_key, entry in entries.items() if entry}


class LoadedFields(NamedTuple):
    """The part of a `State` that a store starts from. It implements storage's `LoadedDocument`."""

    raw: Doc
    requested: frozenset[str]
    is_new: bool  # True for an instance that was never stored, whose trackers are all empty.
    attributes: Doc  # The instance's `_data`, in which a store updates a counter's total field.
    omitted_totals: set[str]

    def cache(self, fmt: TrackerFormat) -> Cache | None:
        """Return a new cache of one tracker, or `None` if the load left the tracker out."""
        holder = fmt.holder(self.raw)
        if window := holder.pop(fmt.window, None):  # Only this range of days was loaded.
            return Cache(fmt, holder, range(*window))
        top_field = fmt.main if fmt.child is None else CHILDREN
        if holder or top_field in self.raw or top_field in self.requested or self.is_new:
            return Cache(fmt, holder)
        return None


class ChildState:
    """Ties an embedded document to the root that stores its counts.

    Attributes:
        inline_fields: What is stored inside the child under a tracker's names: counts that
            Trackoid wrote, or the value of a former field with the same name as a tracker.
        loaded: Whether the child came from a stored document.
        invented_id: The default id that MongoEngine gave the child while loading, if the stored
            child has no id. Each load invents another id, so no counts can be kept under it.
        root: The root, or `None` until `children.bind` finds the child. This is a strong
            reference, because a caller often keeps only the child.
        position: Where the child is in the root.
    """

    __slots__ = ("inline_fields", "invented_id", "loaded", "position", "root")

    def __init__(self, inline_fields: Doc, *, loaded: bool) -> None:
        self.inline_fields = inline_fields
        self.loaded = loaded
        self.invented_id: object = None
        self.root: Document | None = None
        self.position = Position()


def state_of(document: Document) -> State:
    """Return an instance's state, or a new, empty state if the instance's identity has changed.

    The identity changes when the instance gets another primary key, or starts or stops standing
    for a stored document. The old counts then belong to another document.
    """
    state: State = document._tracking
    pk = document._data.get(state.id_field)
    # MongoEngine's `_created` means "not stored yet". `switch_db` sets it on a stored instance
    # too, so an instance that was stored stays so while it has the same primary key.
    stored = pk is not None and (not document._created or (state.stored and state.pk == pk))
    if state.pk != pk or state.stored != stored:
        had_another_pk = state.pk not in (None, pk)
        if had_another_pk and (state.stored or state.raw):
            _zero_unassigned_totals(document)
        state = document._tracking = State(document, {}, pk, stored=stored)
    state.pk = pk  # It may be an equal but different object, and `store_of` compares with `is`.
    return state


def _zero_unassigned_totals(document: Document) -> None:
    """Reset the total fields of an instance that loses its counts, unless the caller set them."""
    assigned = getattr(document, "_changed_fields", ())
    totals = [total for total in schema_of(type(document)).totals if total.path not in assigned]
    copy_totals(document, totals, {})


def copy_totals(document: Document, totals: Iterable[TotalField], stored: Doc) -> None:
    """Set an instance's total fields from a stored document, without marking them as changed.

    A total that `stored` lacks becomes 0.
    """
    for total in totals:
        document._data[total.name] = total.value_in(stored)


def tracked_fields_in(document: Document, stored: Doc) -> Doc:
    """Return the part of a stored document that the trackers of the instance's model own."""
    tracked = schema_of(type(document)).stored_fields
    return {name: stored[name] for name in tracked if name in stored}
