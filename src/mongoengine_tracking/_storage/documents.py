"""Helpers for BSON documents as plain values."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from functools import reduce
from itertools import islice
from typing import Any, TypeVar

import bson
from bson import Decimal128, ObjectId
from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions

from ..errors import InputError

T = TypeVar("T")
# Whatever BSON can hold, such as an id or the value of a field. Its type is known only to the data.
BsonValue = Any
Doc = dict[str, BsonValue]

INT64 = 2**63
# These come back from the server as they were sent, and cannot pass for an operator.
PLAIN = (ObjectId, str, int)

_LARGEST_BYTES = 15 * 2**20  # Leaves room for the rest of a command.
_DEEPEST = 95  # MongoDB allows 100 levels, and we add a few.


def equal_to(value: Any) -> Any:
    """Return a filter's condition in which `value` cannot pass for an operator or a pattern."""
    return value if type(value) in PLAIN else {"$eq": value}


def storable(number: Any) -> Any:
    """Return a number as BSON can hold it. A sum of amounts can outgrow its integers."""
    if isinstance(number, int):
        return number if -INT64 <= number < INT64 else float(number)
    return Decimal128(number) if isinstance(number, Decimal) else number


def get_path(value: Any, path: str) -> Any:
    """Follow a dotted path through mappings. A dead end gives `None`."""
    return reduce(
        lambda v, key: v.get(key) if isinstance(v, Mapping) else None, path.split("."), value
    )


def hashable(value: Any) -> Hashable:
    """Return a BSON value in a form that can be a dict's key."""
    if type(value) in PLAIN:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Mapping):
        return tuple((key, hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(hashable, value))
    return value if isinstance(value, Hashable) else repr(value)


def sort_key(value: Any) -> tuple[Any, ...]:
    """Return a key by which ids, or a field's values, can be sorted even if their types differ."""
    if isinstance(value, ObjectId):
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
    return 6, str(value)  # Dates and UUIDs have the order of their text.


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def check_storable(
    document: Mapping[str, Any],
    what: str,
    options: CodecOptions[Any] = DEFAULT_CODEC_OPTIONS,
    most_bytes: int = _LARGEST_BYTES,
) -> None:
    """Refuse, before anything is sent or buffered, what MongoDB could not store."""
    try:
        size = len(bson.encode(document, False, options))
    except (bson.errors.BSONError, OverflowError, RecursionError, ValueError) as error:
        raise InputError(
            f"MongoDB cannot store {what}: {error}. Convert or drop that value."
        ) from error
    if size > most_bytes:
        raise InputError(f"Cannot store {what}: {size:,} bytes is past {most_bytes:,}. Trim it.")
    if size > _DEEPEST and _depth(document) > _DEEPEST:
        raise InputError(f"Cannot store {what}: it is nested over {_DEEPEST} levels. Flatten it.")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [v for v in level if isinstance(v, Mapping | list | tuple)]:
        depth += 1
        level = [item for v in level for item in (v.values() if isinstance(v, Mapping) else v)]
    return depth
