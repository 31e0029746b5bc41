"""BSON documents that stay as bytes until a field is read.

A tracker can hold years of days, while a read usually wants a few. Leaving the other days as bytes
makes loading a document much quicker.
"""

from __future__ import annotations

import bson
from bson.raw_bson import RawBSONDocument

from .bson_values import BsonValue, Doc

_EMPTY_DOCUMENT_BYTES = 5


class LazyDocument(RawBSONDocument):
    """A read-only mapping that decodes its top level on first use. Nested documents stay lazy.

    Unlike its base class, it compares, prints and pickles as the dict that it stands for.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        return len(self.raw) > _EMPTY_DOCUMENT_BYTES  # This decodes nothing.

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
