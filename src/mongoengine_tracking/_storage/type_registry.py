"""The application's type codecs, which apply to its own values and never to stored counts."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import bson
from bson import Decimal128, Int64, ObjectId
from bson.codec_options import CodecOptions, TypeRegistry

from .documents import Doc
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


def has_codecs(options: CodecOptions[Any]) -> bool:
    """Whether the application has any. A mock of MongoDB has options of its own, and none."""
    return isinstance(options, CodecOptions) and options.type_registry != _NO_CODECS


def without_decoders(options: CodecOptions[Any], document_class: type = dict) -> CodecOptions[Any]:
    """Return options that encode as the application's do, and decode only to BSON's own types."""
    if not has_codecs(options):
        return options._replace(document_class=document_class)
    plain = options._replace(document_class=dict, type_registry=_NO_CODECS)
    encoders = TypeRegistry(fallback_encoder=lambda value: converted(value, options, plain))
    return options._replace(document_class=document_class, type_registry=encoders)


def converted(value: Any, source: CodecOptions[Any], target: CodecOptions[Any]) -> Any:
    """Return a value that is encoded with some options, and then decoded with others."""
    return bson.decode(bson.encode({"value": value}, False, source), target)["value"]


def as_application_reads(value: Any, options: CodecOptions[Any]) -> Any:
    """Return a value that the library has read as the application's own query would give it."""
    return converted(value, options, options) if has_codecs(options) else value


class _AlteredError(Exception):
    pass


def as_stored(fields: Doc, options: CodecOptions[Any]) -> Doc | None:
    """Undo the application's decoders in trackers' fields. `None` if that cannot be done."""
    if not has_codecs(options):
        return fields
    origins: dict[type, set[type]] = {}  # For each type that decoders give, what they give it for.
    for sample in _SAMPLES:
        result = converted(sample, options, options._replace(document_class=dict))
        is_same = type(result) is type(sample) or {type(result), type(sample)} == {int, Int64}
        if not is_same or result != sample:
            origins.setdefault(type(result), set()).add(type(sample))
    try:
        return _restored(fields, origins) if origins else fields
    except _AlteredError:
        return None


def _restored(value: Any, origins: dict[type, set[type]]) -> Any:
    if type(value) is Decimal and origins.get(Decimal) == {Decimal128}:  # PyMongo's usual codec.
        return Decimal128(value)
    if type(value) in origins:
        raise _AlteredError
    if isinstance(value, Mapping) and type(value) is not LazyDocument:
        return {key: _restored(item, origins) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, origins) for item in value]
    return value
