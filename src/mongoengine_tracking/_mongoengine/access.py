"""Getting and setting a tracker on an instance."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from .._storage.child_store import ChildStore
from .._storage.refs import DocumentRef, document_ref
from .._storage.sessions import in_transaction
from .._storage.store import Store
from ..errors import DeclarationError, NotSavedError, UsageError
from . import children
from .fields import TrackerField
from .locating import collections_of, load_without_trackers, stored_id
from .state import ChildState, LoadedFields, State, state_of

# While an instance refreshes: that instance, and the fresh document that each tracker came from.
_handed_over: ContextVar[tuple[Any, dict[TrackerField | None, Any]] | None] = ContextVar(
    "handed_over", default=None
)


def store_of(document: Any, field: TrackerField) -> Store:
    state = document._tracking
    if type(state) is ChildState:
        return _child_store(document, state, field)
    if state.stored and state.pk is document._data.get(state.id_field):
        store: Store | None = state.stores.get(field)
        if store is not None:
            return store
    return state_of(document).store(document, field)


def with_all_fields(document: Any) -> Any:
    """Return a document for a zone function, which must not take an unloaded field for empty."""
    if type(child := document._tracking) is ChildState:
        if child.root is not None and any("." in path for path in state_of(child.root).narrowed):
            raise UsageError(
                f"This {type(document).__name__} may lack the field that gives its time zone. "
                "Load it whole, or name the zone with in_zone()."
            )
        return document
    state = state_of(document)
    if state.narrowed and state.whole is None:
        ref = state.locator(document)()
        state.whole, _ = load_without_trackers(type(document), ref)
        if state.whole is None:
            raise ref.missing()
    return state.whole if state.narrowed else document


def assign(document: Any, field: TrackerField, source: Any) -> None:
    """Handle `document.visits = ...`. `source` is the document of the tracker that was given."""
    if not document._initialised:
        document._data[field.name] = None
    elif source is not None and (refresh := _handed_over.get()) and refresh[0] is document:
        refresh[1][field] = source
    elif source is not document:
        raise not_assignable(document, field.name)


def not_assignable(document: Any, name: str) -> UsageError:
    return UsageError(
        f"{type(document).__name__}.{name} is a tracker, and cannot be assigned. "
        f"Use its methods, such as {name}.inc(), {name}.set(5) or {name}.clear()."
    )


@contextmanager
def refreshing(document: Any, with_children: bool) -> Iterator[None]:
    """Keep writes out while `reload` or `modify` assigns a fresh copy, then take its counts."""
    state = state_of(document)
    sources: dict[TrackerField | None, Any] = {}
    with ExitStack() as stack:
        for store in list(state.stores.values()):
            stack.enter_context(store.lock)
        collections = collections_of(type(document), document._get_collection())
        collections.documents.flush(document_ref(collections, stored_id(document)))
        stack.callback(_handed_over.reset, _handed_over.set((document, sources)))
        yield
        state.whole = None
        if with_children and (fresh := children.take_over(document)) is not None:
            sources[None] = fresh
        if sources and state.source and state.source.using:  # The copy is from another database.
            document._tracking = State(document, {}, state.pk, stored=True)
        for field, source in sources.items():
            # What a transaction shows may be rolled back, so it is left to be fetched.
            fresher = state_of(source)
            if in_transaction(collections.client):
                fresher = State(source, {}, None, stored=True)
            state_of(document).adopt(fresher, field)


def _child_store(child: Any, state: ChildState, field: TrackerField) -> Store:
    name = type(child).__name__
    if state.root is None and state.loaded:
        children.bind_late(child)
    if state.root is None:

        def unattached() -> DocumentRef:
            raise NotSavedError(
                f"This {name} is not part of a stored document that can hold its counts. Give "
                "the root document's class the Tracking mixin, declare the field that holds it "
                "with EmbeddedDocumentField, and save() the root with this child."
            )

        nothing = LoadedFields({}, frozenset(), is_new=not state.loaded, attributes={})
        return field.storage.store(field.fmt, unattached, nothing)
    if state.position.key is None:
        raise DeclarationError(
            f"This {name}, or a child that holds it, has no stored id to keep its counts under. "
            "Declare id = ObjectIdField(default=ObjectId). For children that were stored without "
            "one, run root.update(set__field=root.field) once, then root.reload()."
        )
    store = state_of(state.root).store(state.root, field, state.position.key)
    assert isinstance(store, ChildStore)
    store.attach(state.position, state.inside)
    return store
