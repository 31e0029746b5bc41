"""Keeping the application's BSON type codecs away from stored counts.

An application can give PyMongo a `TypeRegistry`, for example to decode every `Decimal128` as a
`Decimal`. Its encoders and decoders must still apply to the application's own values, such as ids.
Its decoders must not apply to a tracker's fields, which the library expects in BSON's own types.
"""

from collections.abc import Mapping
from decimal import Decimal

import bson
from bson import Decimal128, Int64, ObjectId
from bson.codec_options import CodecOptions, TypeRegistry

from .bson_values import BsonValue, Doc
from .lazy_document import LazyDocument

_NO_CODECS = TypeRegistry()
# One value of each type that a tracker's fields can hold.
_SAMPLES: tuple[object, ...] = (
    1,
    Int64(1),
    0.5,
    Decimal128("0.5"),
    ObjectId("0" * 24),
    b"1",
    "1",
    [],
    {},
)

# Maps each type that the application's decoders produce to the stored types that they make it from.
_Origins = dict[type, set[type]]


def has_codecs(options: CodecOptions[Doc]) -> bool:
    """Return whether the options have type codecs. mongomock's own class of options has none."""
    return isinstance(options, CodecOptions) and options.type_registry != _NO_CODECS


def without_decoders(options: CodecOptions[Doc], document_class: type = dict) -> CodecOptions[Doc]:
    """Return options that encode as the application's do, and decode only to BSON's own types."""
    if not has_codecs(options):
        return options._replace(document_class=document_class)
    # A value that BSON cannot encode is converted to a BSON type by the application's encoders.
    plain = options._replace(document_class=dict, type_registry=_NO_CODECS)
    encoders = TypeRegistry(fallback_encoder=lambda value: converted(value, options, plain))
    return options._replace(document_class=document_class, type_registry=encoders)


def converted(value: object, source: CodecOptions[Doc], target: CodecOptions[Doc]) -> BsonValue:
    """Encode a value with the `source` options, and decode it again with the `target` options."""
    encoded = bson.encode({"value": value}, codec_options=source)
    return bson.decode(encoded, target)["value"]


def as_application_reads(value: object, options: CodecOptions[Doc]) -> BsonValue:
    """Return a value that the library has read as the application's own query would give it."""
    return converted(value, options, options) if has_codecs(options) else value


def as_stored(fields: Doc, options: CodecOptions[Doc]) -> Doc | None:
    """Undo the application's decoders in trackers' fields that the application's query has read.

    The result is `None` if a decoder may have changed a value in a way that cannot be undone.
    """
    if not has_codecs(options):
        return fields
    origins = _decoded_types(options)
    if not origins:
        return fields
    try:
        restored: Doc = _undo_decoders(fields, origins)
    except _IrreversibleError:
        return None
    return restored


def _decoded_types(options: CodecOptions[Doc]) -> _Origins:
    """Find out what the application's decoders change, by decoding a sample of each stored type."""
    origins: _Origins = {}
    for sample in _SAMPLES:
        result = converted(sample, options, options._replace(document_class=dict))
        types = {type(result), type(sample)}
        has_same_type = len(types) == 1 or types == {int, Int64}
        if not has_same_type or result != sample:
            origins.setdefault(type(result), set()).add(type(sample))
    return origins


class _IrreversibleError(Exception):
    """A value may have come from a decoder, and its stored form cannot be worked out."""


def _undo_decoders(value: object, origins: _Origins) -> BsonValue:
    # Decoding `Decimal128` as `Decimal` is the usual codec, and is the only one that is undone.
    if type(value) is Decimal and origins.get(Decimal) == {Decimal128}:
        return Decimal128(value)
    if type(value) in origins:
        raise _IrreversibleError
    if isinstance(value, Mapping) and type(value) is not LazyDocument:
        return {key: _undo_decoders(item, origins) for key, item in value.items()}
    if isinstance(value, list):
        return [_undo_decoders(item, origins) for item in value]
    return value
