"""The tracked data that an instance carries beside its fields."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._storage.cache import ALL_DAYS, Cache
from .._storage.child_place import ChildPlace, Position
from .._storage.layout import CHILDREN, Doc, Layout
from .._storage.place import Place
from .._storage.targets import Target
from .fields import TrackerField
from .locating import Locator
from .schema import schema_of


class Loading(NamedTuple):
    """What the query under way is known to load, even where a document lacks the key."""

    keys: frozenset[str] | None  # `None` for whole documents.
    windows: Doc  # By each tracker's window key, the UTC days that are loaded.
    # The stored paths that were named, if the query leaves out any ordinary field.
    narrowed: frozenset[str] = frozenset()


class Source(NamedTuple):
    """Where an instance was read from, or last inserted."""

    collection: Any
    using: bool = False


loading_now: ContextVar[tuple[Loading, Source] | None] = ContextVar("loading", default=None)


class State:
    """What is known of one stored document. An instance gets a new one if its `pk` changes."""

    __slots__ = (
        "_locate",
        "id_field",
        "narrowed",
        "pk",
        "places",
        "raw",
        "source",
        "stored",
        "vouched",
        "whole",
    )

    def __init__(self, document: Any, raw: Doc, pk: Any, *, stored: bool) -> None:
        self.id_field = document._meta.get("id_field")
        self.pk = pk
        self.stored = stored
        self.source: Source | None = None
        self.narrowed: frozenset[str] = frozenset()
        self.whole: Any = None  # If it is narrowed, a copy with all fields, once one is needed.
        self.raw = raw
        # A key that is absent from `raw` is empty if it is among these, and otherwise unknown.
        self.vouched: frozenset[str] = frozenset()
        self.places: dict[Hashable, Place] = {}
        self._locate: Callable[[], Target] | None = None

    def place(self, document: Any, field: TrackerField, child: str | None = None) -> Place:
        key = field if child is None else (field, child)
        if place := self.places.get(key):
            return place
        layout = field.layout if child is None else field.layout.under(child)
        kind = Place if child is None else ChildPlace
        return self.places.setdefault(
            key, kind(layout, self.locator(document), self._loaded(layout))
        )

    def locator(self, document: Any) -> Callable[[], Target]:
        if self._locate is None:
            using = self.source.collection if self.source and self.source.using else None
            self._locate = Locator(document, self.stored, using).target
        return self._locate

    def adopt(self, other: State, field: TrackerField | None) -> None:
        """Take one tracker's data, or that of all children, from a fresher load of the document."""
        keys = {CHILDREN} if field is None else set(field.layout.keys)
        raw = {key: value for key, value in self.raw.items() if key not in keys}
        self.raw = raw | {k: other.raw[k] for k in keys if k in other.raw}
        self.vouched = (self.vouched - keys) | (other.vouched & keys)
        for key, place in list(self.places.items()):
            if key is field or (field is None and place.layout.child is not None):
                with place.lock:
                    place.cache = self._loaded(place.layout)

    def export(self, document: Any, *, windows: bool = False) -> Doc:
        """Return the stored keys that are wholly known or, given `windows`, known in part too."""
        stored: Doc = {}
        if self.pk is None:
            return stored
        if not self.stored:  # An empty hash here could be written over a stored one.
            return dict(self.raw)
        for field in schema_of(type(document)).trackers.values():
            place = self.place(document, field)
            with place.lock:
                cache = place.cache
                if cache is not None and (windows or cache.days == ALL_DAYS):
                    stored |= {field.layout.main: {}, **cache.export()}
        children = self._export_children()
        if children or (children is not None and (windows or CHILDREN in self.raw)):
            stored[CHILDREN] = children
        return stored

    def _export_children(self) -> Doc | None:
        if CHILDREN not in self.raw and CHILDREN not in self.vouched:
            return None
        children = dict(self.raw.get(CHILDREN, {}))
        for place in list(self.places.values()):
            if (child := place.layout.child) is not None:
                with place.lock:
                    if place.cache is None:
                        return None
                    entry = children.get(child, {}).items()
                    others = {key: value for key, value in entry if key not in place.layout.keys}
                    children[child] = others | place.cache.export()
        return {key: entry for key, entry in children.items() if entry}

    def _loaded(self, layout: Layout) -> Cache | None:
        holder = layout.holder(self.raw)
        key = layout.main if layout.child is None else CHILDREN
        if window := holder.pop(layout.window, None):
            return Cache(layout, holder, range(*window))
        if holder or key in self.raw or key in self.vouched or not (self.stored or self.narrowed):
            return Cache(layout, holder)
        return None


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
        state = document._tracking = State(document, {}, pk, stored=stored)
    state.pk = pk
    return state
