"""How the tracked fields of a query's results get into instances.

Counts can be most of a document, and most readers want only a few days. So a query fetches each
document as a `LazyDocument`, which is undecoded BSON. The model's own fields are decoded at once,
and the tracked fields stay bytes until a reader asks for a day.
"""

from bson.codec_options import CodecOptions
from mongoengine import Document
from pymongo.collection import Collection

from .._storage.encoding.format import WRITERS
from .._storage.server.refs import document_ref
from .._storage.values.bson_values import Doc
from .._storage.values.lazy_document import LazyDocument
from .._storage.values.type_registry import as_stored, converted, has_codecs, without_decoders
from .connections import codec_options_of
from .context import Query, parsing_json
from .locating import collections_of
from .pinning import pin, pin_if_switched
from .schema import Model, schema_of, with_subclasses
from .state import State, tracked_fields_in

# The attribute in which a model remembers the last argument and result of `lazy_collection`.
_LAST_LAZY_COLLECTION = "_tracking_undecoded"


def can_load_lazily(model: Model) -> bool:
    """Return whether this package's `_from_son` is the first to see the model's documents.

    A model that overrides `_from_son` may edit the document, so it must get an ordinary dict.
    """
    return bool(model._from_son.__module__.startswith(__package__))


def lazy_collection(model: Model, collection: Collection[Doc]) -> Collection[Doc]:
    """Return the same collection with options that make its queries return `LazyDocument`s."""
    if type(collection) is not Collection:  # A mock, such as mongomock's, has no BSON to return.
        return collection
    # Nearly every query of a model has the same collection, so one remembered result is enough.
    lazy: Collection[Doc]
    original, lazy = vars(model).get(_LAST_LAZY_COLLECTION, (None, None))
    if original is not collection:
        options = without_decoders(collection.codec_options, LazyDocument)
        lazy = collection.with_options(codec_options=options)
        setattr(model, _LAST_LAZY_COLLECTION, (collection, lazy))
    return lazy


def decode_untracked_fields(model: Model, raw: LazyDocument, options: CodecOptions[Doc]) -> Doc:
    """Return a dict in which the model's own fields are decoded as a query with `options` would.

    The values of the tracked fields stay bytes.
    """
    document = dict(raw.items())
    class_name = document.get("_cls")
    if class_name is not None:  # A subclass may have more trackers.
        model = next(
            (cls for cls in with_subclasses(model) if cls._class_name == class_name), model
        )

    tracked = schema_of(model).stored_fields
    if has_codecs(options):
        pending = {name: value for name, value in document.items() if name not in tracked}
    else:  # `raw.items()` has decoded everything but nested documents, which may be in lists.
        nested = (LazyDocument, list)
        pending = {
            name: value
            for name, value in document.items()
            if type(value) in nested and name not in tracked
        }
    if pending:
        values = converted(list(pending.values()), options, options)
        document.update(zip(pending, values, strict=True))
    return document


def record_load(document: Document, state: State, query: Query | None) -> None:
    """Record in a new state where its document came from, and which counts were loaded.

    `query` is `None` if no queryset of the model built the instance, as with `from_json` or a
    reference.
    """
    model = type(document)
    tracked = schema_of(model).stored_fields
    if query is None:
        collection = None
        options = codec_options_of(model)
        if state.stored:
            pin_if_switched(document)
    else:
        collection = query.collection
        options = collection.codec_options
        loading = query.loading
        if query.is_elsewhere:
            pin(document, collection)
        state.origin = collection
        state.narrowed_by = loading.narrowed_by
        state.omitted_totals.update(loading.omitted_totals)
        state.requested = tracked if loading.requested is None else loading.requested

    exact_counts = state.raw if parsing_json.get() else as_stored(state.raw, options)
    if exact_counts is None:
        _fetch_exact_counts(document, state, collection)
    else:
        state.raw = exact_counts
        if query is not None:
            exact_counts.update(query.loading.windows)


def _fetch_exact_counts(
    document: Document, state: State, collection: Collection[Doc] | None
) -> None:
    """Read the tracked fields again, after the application's type decoders have altered them."""
    model = type(document)
    tracked = schema_of(model).stored_fields
    stored_id = None if state.pk is None else model._fields[state.id_field].to_mongo(state.pk)
    ref = document_ref(collections_of(model, collection), stored_id)
    stored = ref.find(dict.fromkeys(tracked - {WRITERS}, 1)) or {}
    state.raw = tracked_fields_in(document, stored)
    state.requested = tracked
