"""The tracked data that an instance carries beside its fields."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from .._storage.cache import Cache
from .._storage.child_store import ChildStore, Position
from .._storage.document_store import DocumentStore
from .._storage.documents import Doc
from .._storage.format import CHILDREN, TotalField, TrackerFormat
from .._storage.history.archiving import size_of
from .._storage.refs import DocumentRef
from .._storage.store import Store
from .._time.spans import ALL_DAYS
from .fields import TrackerField
from .locating import Locator
from .schema import schema_of


class Loading(NamedTuple):
    """What the query under way is known to load, even where a document lacks the key."""

    fields: frozenset[str] | None  # `None` for whole documents.
    windows: tuple[
        tuple[str, Any], ...
    ]  # By each tracker's window key, the UTC days that are loaded.
    # The stored paths that were named, if the query leaves out any ordinary field.
    narrowed: frozenset[str] = frozenset()


class LoadOrigin(NamedTuple):
    """Where an instance was read from, or last inserted."""

    collection: Any
    using: bool = False


class LoadedFields(NamedTuple):
    """The stored fields that a load brought. Storage knows it as `LoadedDocument`."""

    raw: Doc
    requested: frozenset[str]
    is_new: bool
    attributes: Doc

    def cache(self, fmt: TrackerFormat) -> Cache | None:
        holder = fmt.holder(self.raw)
        key = fmt.main if fmt.child is None else CHILDREN
        if window := holder.pop(fmt.window, None):
            return Cache(fmt, holder, range(*window))
        if holder or key in self.raw or key in self.requested or self.is_new:
            cache = Cache(fmt, holder)
            cache.is_as_loaded = True
            return cache
        return None

    def size(self, fields: list[str]) -> int:
        return size_of(self.raw, fields)


class State:
    """What is known of one stored document. An instance gets a new one if its `pk` changes."""

    __slots__ = (
        "_locate",
        "document",
        "id_field",
        "narrowed",
        "pk",
        "raw",
        "requested",
        "source",
        "stored",
        "stores",
        "whole",
    )

    def __init__(self, document: Any, raw: Doc, pk: Any, *, stored: bool) -> None:
        self.document = weakref.ref(document)
        self.id_field = document._meta.get("id_field")
        self.pk = pk
        self.stored = stored
        self.source: LoadOrigin | None = None
        self.narrowed: frozenset[str] = frozenset()
        self.whole: Any = None  # If it is narrowed, a copy with all fields, once one is needed.
        self.raw = raw
        # A key that is absent from `raw` is empty if it is among these, and otherwise unknown.
        self.requested: frozenset[str] = frozenset()
        self.stores: dict[Hashable, Store] = {}
        self._locate: Callable[[], DocumentRef] | None = None

    def store(self, document: Any, field: TrackerField, child: str | None = None) -> Store:
        key = field if child is None else (field, child)
        if store := self.stores.get(key):
            return store
        fmt = field.fmt if child is None else field.fmt.under(child)
        locate, loaded = self.locator(document), self.loaded()
        if child is None:
            return self.stores.setdefault(key, field.storage.store(fmt, locate, loaded))
        return self.stores.setdefault(key, ChildStore(field.storage, fmt, locate, loaded))

    def loaded(self) -> LoadedFields:
        is_new = not (self.stored or self.narrowed)
        document: Any = self.document()
        return LoadedFields(self.raw, self.requested, is_new, document._data)

    def locator(self, document: Any) -> Callable[[], DocumentRef]:
        if self._locate is None:
            using = self.source.collection if self.source and self.source.using else None
            self._locate = Locator(document, self.stored, using).ref
        return self._locate

    def adopt(self, other: State, field: TrackerField | None) -> None:
        """Take one tracker's data, or that of all children, from a fresher load of the document."""
        keys = {CHILDREN} if field is None else set(field.fmt.fields)
        raw = {key: value for key, value in self.raw.items() if key not in keys}
        self.raw = raw | {k: other.raw[k] for k in keys if k in other.raw}
        self.requested = (self.requested - keys) | (other.requested & keys)
        for key, store in list(self.stores.items()):
            is_reloaded = key is field or (field is None and store.fmt.child is not None)
            if is_reloaded and isinstance(store, DocumentStore):
                store.reloaded(self.loaded())

    def export(self, document: Any, *, windows: bool = False) -> Doc:
        """Return the stored keys that are wholly known or, given `windows`, known in part too.

        What the load left as bytes may still be so.
        """
        stored: Doc = {}
        if self.pk is None:
            return stored
        if not self.stored:  # An empty hash here could be written over a stored one.
            return dict(self.raw)
        for field in schema_of(type(document)).trackers.values():
            store = self.store(document, field)
            with store.lock:
                cache = store.cache
                if cache is not None and (windows or cache.days == ALL_DAYS):
                    stored |= {field.fmt.main: {}, **cache.export()}
        children = self._export_children()
        if children or (children is not None and (windows or CHILDREN in self.raw)):
            stored[CHILDREN] = children
        return stored

    def _export_children(self) -> Doc | None:
        if CHILDREN not in self.raw and CHILDREN not in self.requested:
            return None
        children = dict(self.raw.get(CHILDREN, {}))
        for store in list(self.stores.values()):
            if (child := store.fmt.child) is not None:
                with store.lock:
                    if store.cache is None:
                        return None
                    entry = children.get(child, {}).items()
                    others = {key: value for key, value in entry if key not in store.fmt.fields}
                    children[child] = others | store.cache.export()
        return {key: entry for key, entry in children.items() if entry}


class ChildState:
    """Ties an embedded document to its root, strongly: a child is often all that a caller keeps."""

    __slots__ = ("inside", "invented_id", "loaded", "position", "root")

    def __init__(self, inside: Doc, *, loaded: bool) -> None:
        self.inside = inside  # What Trackoid, or an old field of a tracker's name, left in it.
        self.loaded = loaded
        self.invented_id: Any = None
        self.root: Any = None
        self.position = Position()


def state_of(document: Any) -> State:
    state: State = document._tracking
    pk = document._data.get(state.id_field)
    stored = pk is not None and (not document._created or (state.stored and state.pk == pk))
    if state.pk != pk or state.stored != stored:
        if state.pk not in (None, pk) and (state.stored or state.raw):
            _forget_totals(document)
        state = document._tracking = State(document, {}, pk, stored=stored)
    state.pk = pk
    return state


def _forget_totals(document: Any) -> None:
    """An instance that is given another `pk` leaves its counts behind, and so its totals too."""
    assigned = getattr(document, "_changed_fields", ())
    totals = [total for total in schema_of(type(document)).totals if total.path not in assigned]
    take_totals(document, totals, {})


def _only_tracked(document: Any, stored: Doc) -> Doc:
    return {key: stored[key] for key in schema_of(type(document)).stored_fields if key in stored}


def take_totals(document: Any, totals: Iterable[TotalField], stored: Doc) -> None:
    """Give an instance the totals of a stored document, without marking them as changed."""
    for total in totals:
        document._data[total.name] = total.value_in(stored)
