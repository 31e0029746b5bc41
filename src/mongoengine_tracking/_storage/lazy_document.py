"""BSON documents that stay as bytes until a field is read.

A tracker can hold years of days, while a read usually wants a few. Leaving the other days as bytes
makes loading a document much quicker.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterator

import bson
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument

from .documents import BsonValue, Doc

_EMPTY_DOCUMENT_BYTES = 5


class LazyDocument(RawBSONDocument):
    """A read-only mapping that decodes its top level on first use. Nested documents stay lazy.

    This does the job of PyMongo's `RawBSONDocument`, but is four times quicker to create. That
    matters because decoding the top level of a hash creates one such object for each stored day.

    The saving comes from never calling `RawBSONDocument.__init__`, which validates its arguments.
    The base's private attributes therefore do not exist, and every method that would use them is
    overridden here. The class inherits only so that PyMongo treats it as raw BSON.
    """

    __slots__ = ("_codec_options", "_fields", "raw")

    def __init__(
        self, raw: bytes, codec_options: CodecOptions[RawBSONDocument] | None = None
    ) -> None:
        self.raw = raw  # type: ignore[misc]  # The slot replaces a read-only property of the base.
        self._codec_options = codec_options
        self._fields: Doc | None = None

    def _top_level(self) -> Doc:
        if self._fields is None:
            self._fields = dict(RawBSONDocument(self.raw, self._codec_options).items())
        return self._fields

    def __getitem__(self, field: str) -> BsonValue:
        return self._top_level()[field]

    def get(self, field: str, default: object = None) -> BsonValue:
        return self._top_level().get(field, default)

    def __contains__(self, field: object) -> bool:
        return field in self._top_level()

    def __iter__(self) -> Iterator[str]:
        return iter(self._top_level())

    def __len__(self) -> int:
        return len(self._top_level())

    def __bool__(self) -> bool:
        return len(self.raw) > _EMPTY_DOCUMENT_BYTES

    def items(self) -> ItemsView[str, BsonValue]:
        return self._top_level().items()

    def __eq__(self, other: object) -> bool:
        return bool(decoded(self) == decoded(other))

    def __repr__(self) -> str:
        return repr(decoded(self))

    def __reduce__(self) -> tuple[type[Doc], tuple[Doc]]:
        """Pickle and copy as a plain dict.

        PyMongo also decodes the details of a failed query with this class, so an application that
        pickles such an error pickles a `LazyDocument`.
        """
        return dict, (decoded(self),)


def decoded(value: object) -> BsonValue:
    """Return a value with each `LazyDocument` in it replaced by a dict. Lists are not searched."""
    if type(value) is LazyDocument:
        return bson.decode(value.raw)
    # A dict is copied only if it has nested documents. The test by sets is quicker than a loop.
    if type(value) is dict and not {LazyDocument, dict}.isdisjoint(map(type, value.values())):
        return {key: decoded(item) for key, item in value.items()}
    return value
