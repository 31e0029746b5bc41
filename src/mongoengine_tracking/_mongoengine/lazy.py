"""Loading a document while its trackers' hashes stay bytes, until a reader asks for a day."""

from typing import Any

import bson
from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions
from bson.raw_bson import RawBSONDocument
from pymongo.collection import Collection

from .._storage.documents import Doc
from .schema import Model, family, schema_of


def undecoded(collection: Any) -> Any:
    """Return a collection whose documents come as bytes, unless that could change a field."""
    options = collection.codec_options
    if (
        type(collection) is Collection
        and options.type_registry == DEFAULT_CODEC_OPTIONS.type_registry
    ):
        raw = CodecOptions(RawBSONDocument, *options[1:])
        return collection.with_options(codec_options=raw)
    return collection


def own_fields_decoded(model: Model, raw: RawBSONDocument, options: CodecOptions[Any]) -> Doc:
    """Return a document in which all but our fields are as `options` would have decoded them."""
    document = dict(raw.items())
    if (name := document.get("_cls")) is not None:
        model = next((member for member in family(model) if member._class_name == name), model)
    ours = schema_of(model).stored_fields
    for field, value in document.items():
        if type(value) in (RawBSONDocument, list) and field not in ours:
            document[field] = _decoded(value, options)
    return document


def _decoded(value: Any, options: CodecOptions[Any]) -> Any:
    if type(value) is RawBSONDocument:  # As a field, since only there does it become a DBRef.
        return bson.decode(bson.encode({"field": value}), options)["field"]
    return [_decoded(item, options) for item in value] if type(value) is list else value
