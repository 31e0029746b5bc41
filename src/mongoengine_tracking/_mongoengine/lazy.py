"""Loading a document while its trackers' hashes stay bytes, until a reader asks for a day."""

from typing import Any

from bson.codec_options import CodecOptions
from pymongo.collection import Collection

from .._storage.documents import Doc
from .._storage.lazy_document import LazyDocument
from .._storage.type_registry import converted, has_codecs, without_decoders
from .schema import Model, family, schema_of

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
