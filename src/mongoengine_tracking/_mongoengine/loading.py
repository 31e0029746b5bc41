"""Loading a document."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from bson.codec_options import CodecOptions
from pymongo.collection import Collection

from .._storage.documents import Doc
from .._storage.format import WRITERS
from .._storage.lazy_document import LazyDocument
from .._storage.refs import document_ref
from .._storage.type_registry import as_stored, converted, has_codecs, without_decoders
from .connections import codec_options_of
from .locating import collections_of
from .schema import Model, family, schema_of
from .state import (
    Loading,
    LoadOrigin,
    State,
    _only_tracked,
)


class Query(NamedTuple):
    """The query whose documents are being built. MongoEngine tells their constructor nothing."""

    model: type
    loading: Loading
    source: LoadOrigin


loading_now: ContextVar[Query | None] = ContextVar("loading", default=None)
# Whether the documents that are being built come from JSON, and so have met no decoder.
parsing_json = ContextVar("parsing_json", default=False)


def parsed(from_json: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = parsing_json.set(True)
    try:
        return from_json(*args, **kwargs)
    finally:
        parsing_json.reset(token)


_UNDECODED = "_tracking_undecoded"


def takes_packed(model: Model) -> bool:
    """Whether our `_from_son` is the first to see a document. A model's own may well edit it."""
    return bool(model._from_son.__module__.startswith(__package__))


def undecoded(model: Model, collection: Any) -> Any:
    """Return a collection whose documents come as bytes, unless it is only a mock."""
    if type(collection) is not Collection:
        return collection
    last = vars(model).get(_UNDECODED)  # Nearly every query of a model has the same collection.
    if last is None or last[0] is not collection:
        options = without_decoders(collection.codec_options, LazyDocument)
        last = collection, collection.with_options(codec_options=options)
        setattr(model, _UNDECODED, last)
    return last[1]


def own_fields_decoded(model: Model, raw: LazyDocument, options: CodecOptions[Any]) -> Doc:
    """Return a document in which all but our fields are as `options` would have decoded them."""
    document = dict(raw.items())
    if (name := document.get("_cls")) is not None:
        model = next((member for member in family(model) if member._class_name == name), model)
    ours = schema_of(model).stored_fields
    if has_codecs(options):
        own = {field: value for field, value in document.items() if field not in ours}
    else:
        nested = (LazyDocument, list)
        own = {f: value for f, value in document.items() if type(value) in nested and f not in ours}
    if own:
        document.update(zip(own, converted(list(own.values()), options, options), strict=True))
    return document


def _note_load(document: Any, state: State, query: Query | None) -> None:
    """Record in a new state where its document came from, and what was loaded of it."""
    model, collection = type(document), None
    ours = schema_of(model).stored_fields
    if query is not None:
        collection = query.source.collection
        state.source, state.narrowed = query.source, query.loading.narrowed
        state.requested = ours if query.loading.fields is None else query.loading.fields

    options = codec_options_of(model) if collection is None else collection.codec_options
    exact = state.raw if parsing_json.get() else as_stored(state.raw, options)
    if exact is None:  # The application's decoders have altered the counts.
        stored_id = None if state.pk is None else model._fields[state.id_field].to_mongo(state.pk)
        ref = document_ref(collections_of(model, collection), stored_id)
        state.raw = _only_tracked(document, ref.find(dict.fromkeys(ours - {WRITERS}, 1)) or {})
        state.requested = ours
    else:
        state.raw = exact
        if query is not None:
            exact.update(query.loading.windows)
