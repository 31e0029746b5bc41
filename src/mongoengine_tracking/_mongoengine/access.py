"""What happens when code gets or assigns a tracker attribute of an instance.

`page.visits` holds no data. Each of its reads and writes asks `store_of` for the `TrackerStore`,
which has the instance's cache of the tracker and sends the commands. Assigning to `page.visits` is
an error, except when MongoEngine does so to build or to reload the instance.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseDocument

from .._storage.in_document.child_store import ChildStore
from .._storage.server.refs import document_ref
from .._storage.server.sessions import in_transaction
from .._storage.stores.store import TrackerStore
from ..errors import DeclarationError, NotSavedError, UsageError
from . import children
from .context import Refresh, running_refresh, set_to
from .fields import TrackerField
from .locating import collections_of, load_without_trackers, stored_id
from .pinning import pin_if_switched
from .state import ChildState, LoadedFields, State, state_of


def store_of(document: BaseDocument, field: TrackerField) -> TrackerStore:
    """Return the `TrackerStore` for one tracker of one instance. Its writes and reads start here.

    The store is created on first use and kept in the instance's `State`. This sends no command.
    """
    state = document._tracking  # Put there by the constructors in `hooks.py`.
    if type(state) is ChildState:
        return _child_store(document, state, field)

    # This is a shortcut for the last line. If the instance is stored and its primary key is still
    # the same object, `state_of` would return this state, so an existing store is still valid.
    if state.stored and state.pk is document._data.get(state.id_field):
        store: TrackerStore | None = state.stores.get(field)
        if store is not None:
            return store
    return state_of(document).store(document, field)


def _child_store(child: EmbeddedDocument, state: ChildState, field: TrackerField) -> TrackerStore:
    """Return the store of a child's tracker, which is kept in the state of the child's root."""
    if state.root is None and state.loaded:
        children.bind_late(child)
    if state.root is None:
        return _rootless_store(child, state, field)
    if state.position.key is None:
        raise DeclarationError(
            f"This {type(child).__name__}, or a child that holds it, has no stored id to keep its "
            "counts under. Declare id = ObjectIdField(default=ObjectId). For children that were "
            "stored without one, run root.update(set__field=root.field) once, then root.reload()."
        )
    store = state_of(state.root).store(state.root, field, state.position.key)
    assert isinstance(store, ChildStore)
    store.attach(state.position, state.inline_fields)
    return store


def _rootless_store(
    child: EmbeddedDocument, state: ChildState, field: TrackerField
) -> TrackerStore:
    """Return a store for a child that belongs to no stored root.

    A new child reads as empty. Any call that needs the database raises `NotSavedError`.
    """

    def refuse_to_locate() -> NoReturn:
        raise NotSavedError(
            f"This {type(child).__name__} is not part of a stored document that can hold its "
            "counts. Give the root document's class the Tracking mixin, declare the field that "
            "holds it with EmbeddedDocumentField, and save() the root with this child."
        )

    no_fields = LoadedFields(
        raw={}, requested=frozenset(), is_new=not state.loaded, attributes={}, omitted_totals=set()
    )
    return field.storage.store(field.fmt, refuse_to_locate, no_fields)


def with_all_fields(document: BaseDocument) -> BaseDocument:
    """Return the instance, or a complete copy of it if `only` or `exclude` left fields out.

    The application's `timezone` and `month_start` functions get the result, because they would
    mistake a field that was not loaded for an empty field. The copy costs one query, and is kept.
    """
    if type(document._tracking) is ChildState:
        _check_child_is_complete(document)
        return document

    state = state_of(document)
    if not state.narrowed_by:
        return document
    if state.complete_copy is None:
        ref = state.locator(document)()
        state.complete_copy, _ = load_without_trackers(type(document), ref)
        if state.complete_copy is None:
            raise ref.missing_error()
    return state.complete_copy


def _check_child_is_complete(child: EmbeddedDocument) -> None:
    """Refuse a child if its root's projection named a nested path, and so may have cut it."""
    root = child._tracking.root
    if root is not None and any("." in path for path in state_of(root).narrowed_by):
        raise UsageError(
            f"This {type(child).__name__} may lack the field that gives its time zone. "
            "Load it whole, or name the zone with in_zone()."
        )


def assign(document: BaseDocument, field: TrackerField, source: object) -> None:
    """Handle `document.visits = value`.

    If the value is a tracker, `source` is the instance that the tracker belongs to. Otherwise
    `source` is `None`. Assigning an instance its own tracker does nothing.
    """
    if not document._initialised:
        # The constructor sets every field. `reload()` copies only the fields that are in `_data`.
        document._data[field.name] = None
        return

    refresh = running_refresh.get()
    if source is not None and refresh is not None and refresh.document is document:
        refresh.fresh_by_tracker[field] = source
    elif source is not document:
        raise not_assignable(document, field.name)


def not_assignable(document: BaseDocument, name: str) -> UsageError:
    return UsageError(
        f"{type(document).__name__}.{name} is a tracker, and cannot be assigned. "
        f"Use its methods, such as {name}.inc(), {name}.set(5) or {name}.clear()."
    )


@contextmanager
def refreshing(document: Document, *, with_children: bool) -> Iterator[None]:
    """Wrap MongoEngine's `reload` or `modify`, so that the instance's counts are refreshed too.

    Both methods load a fresh instance and assign each of its fields to `document`. For a tracker,
    `assign` only notes the fresh instance, whose counts are copied when the block ends. The locks
    of the stores are held throughout, so that no write falls between the load and the copy.

    `with_children=False` skips the search for children.
    """
    state = state_of(document)
    with ExitStack() as stack:
        for store in list(state.stores.values()):
            stack.enter_context(store.lock)
        collections = collections_of(type(document), document._get_collection())
        collections.documents.flush(document_ref(collections, stored_id(document)))

        refresh = Refresh(document, fresh_by_tracker={})
        stack.enter_context(set_to(running_refresh, refresh))
        yield

        state.complete_copy = None
        fresh_root = children.take_over(document) if with_children else None
        if not state.stored and (refresh.fresh_by_tracker or fresh_root is not None):
            pin_if_switched(document)  # This was its first load, as in `Page(id=pk).reload()`.

        def state_to_copy(fresh: Document) -> State:
            if in_transaction(collections.client):
                # The transaction may be rolled back. An empty state makes the next read fetch.
                return State(fresh, {}, None, stored=True)
            return state_of(fresh)

        for field, fresh in refresh.fresh_by_tracker.items():
            state_of(document).copy_tracker_from(state_to_copy(fresh), field)
        if fresh_root is not None:
            state_of(document).copy_children_from(state_to_copy(fresh_root))
