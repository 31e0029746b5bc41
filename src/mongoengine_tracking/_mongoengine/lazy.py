"""Loading a document while its trackers' hashes stay bytes, until a reader asks for a day."""

from typing import Any

import bson
from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions
from pymongo.collection import Collection

from .._storage.documents import Doc
from .._storage.packed import Packed
from .schema import Model, family, schema_of

_NO_CODECS = DEFAULT_CODEC_OPTIONS.type_registry


def takes_packed(model: Model) -> bool:
    """Whether our `_from_son` is the first to see a document. A model's own may well edit it."""
    return bool(model._from_son.__module__.startswith(__package__))


def undecoded(collection: Any) -> Any:
    """Return a collection whose documents come as bytes, unless that could change a field."""
    options = collection.codec_options
    if type(collection) is not Collection or options.type_registry != _NO_CODECS:
        return collection
    return collection.with_options(codec_options=options._replace(document_class=Packed))


def own_fields_decoded(model: Model, raw: Packed, options: CodecOptions[Any]) -> Doc:
    """Return a document in which all but our fields are as `options` would have decoded them."""
    document = dict(raw.items())
    if (name := document.get("_cls")) is not None:
        model = next((member for member in family(model) if member._class_name == name), model)
    ours = schema_of(model).stored_fields
    for field, value in document.items():
        if type(value) in (Packed, list) and field not in ours:
            document[field] = _decoded(value, options)
    return document


def _decoded(value: Any, options: CodecOptions[Any]) -> Any:
    if type(value) is Packed:  # As a field, since only there does it become a DBRef.
        return bson.decode(bson.encode({"field": value}), options)["field"]
    return [_decoded(item, options) for item in value] if type(value) is list else value
