"""Types and helpers for BSON documents and values, as plain Python objects."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any, TypeVar  # noqa: TID251

import bson
from bson import Decimal128, ObjectId
from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions

from ...errors import InputError

T = TypeVar("T")
# Whatever BSON can hold, such as an id or the value of a field. Its type is known only to the data.
BsonValue = Any
# A BSON document: a stored document, a filter, an update or a projection.
Doc = dict[str, BsonValue]

# BSON's integers run from `-INT64` up to, but not including, `INT64`.
INT64 = 2**63
# A value of exactly one of these types comes back from the server as it was sent, and a filter
# cannot mistake it for an operator.
PLAIN_TYPES = (ObjectId, str, int)

_MAX_BYTES = 15 * 2**20  # MongoDB allows 16 MB. This leaves room for the rest of a command.
_MAX_DEPTH = 95  # MongoDB allows 100 levels of nesting, and the library adds a few of its own.


def equal_to(value: object) -> BsonValue:
    """Return a filter's test for equality, in which `value` cannot act as an operator or regex."""
    return value if type(value) in PLAIN_TYPES else {"$eq": value}


def storable(number: object) -> BsonValue:
    """Return a number in a type that BSON can hold. A sum that outgrew 64 bits becomes a float."""
    if isinstance(number, int):
        return number if -INT64 <= number < INT64 else float(number)
    return Decimal128(number) if isinstance(number, Decimal) else number


def get_path(value: object, path: str) -> BsonValue:
    """Return the value at a dotted path in nested mappings, or `None` if there is no such path."""
    for key in path.split("."):
        if not isinstance(value, Mapping):
            return None
        value = value.get(key)
    return value


def hashable(value: object) -> Hashable:
    """Return a BSON value in a form that can be a dict's key."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, Mapping):
        return tuple((key, hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def sort_key(value: object) -> tuple[object, ...]:
    """Return a key by which ids, or a field's values, can be sorted even if their types differ.

    The key begins with a rank for the type, so only values of similar types are ever compared.
    """
    if isinstance(value, ObjectId):  # The commonest type is tested first.
        return 5, value.binary
    if isinstance(value, Enum):
        return sort_key(value.value)
    if value is None:
        return (0,)
    if isinstance(value, int | float | Decimal) and value == value:  # NaN has no order.
        return 1, value
    if isinstance(value, str):
        return 2, value
    if isinstance(value, Mapping):
        return 3, [(field, sort_key(item)) for field, item in value.items()]
    if isinstance(value, list):
        return 4, [sort_key(item) for item in value]
    return 6, str(value)  # Dates and UUIDs sort in the same order as their text.


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Return the items in lists of `size`, as `itertools.batched` does from Python 3.12."""
    remaining = iter(items)
    # This form of `iter` calls the function until it returns `[]`. Unlike a generator, it keeps no
    # reference to one batch while the next is read.
    return iter(lambda: list(islice(remaining, size)), [])


def check_storable(
    document: Mapping[str, object],
    what: str,
    options: CodecOptions[Doc] = DEFAULT_CODEC_OPTIONS,
    max_bytes: int = _MAX_BYTES,
) -> None:
    """Raise `InputError` if MongoDB could not store a document, before it is sent or buffered.

    Args:
        document: The document to check.
        what: How the error message names the document, such as "this key".
        options: The codec options of the collection that the document is meant for.
        max_bytes: The largest size to accept.
    """
    try:
        size = len(bson.encode(document, check_keys=False, codec_options=options))
    except (bson.errors.BSONError, OverflowError, RecursionError, ValueError) as error:
        raise InputError(
            f"MongoDB cannot store {what}: {error}. Convert or drop that value."
        ) from error
    if size > max_bytes:
        raise InputError(f"Cannot store {what}: {size:,} bytes is past {max_bytes:,}. Trim it.")
    # Each level takes at least one byte, so a small document does not have to be walked.
    if size > _MAX_DEPTH and _nesting_depth(document) > _MAX_DEPTH:
        raise InputError(f"Cannot store {what}: it is nested over {_MAX_DEPTH} levels. Flatten it.")


def _nesting_depth(document: Mapping[str, object]) -> int:
    """Count the levels of mappings and lists. A loop cannot exceed Python's recursion limit."""
    depth = 0
    containers: list[Iterable[object]] = [document]
    while containers:
        depth += 1
        items: list[object] = []
        for container in containers:
            items += container.values() if isinstance(container, Mapping) else container
        containers = [item for item in items if isinstance(item, Mapping | list | tuple)]
    return depth
