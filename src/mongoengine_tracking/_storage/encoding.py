"""Refusing, before anything is sent or buffered, what MongoDB could not store."""

from collections.abc import Mapping
from typing import Any

import bson
from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions

from ..errors import InputError

_LARGEST_BYTES = 15 * 2**20  # Leaves room for the rest of a command.
_DEEPEST = 95  # MongoDB allows 100 levels, and we add a few.


def check_storable(
    document: Mapping[str, Any],
    what: str,
    options: CodecOptions[Any] = DEFAULT_CODEC_OPTIONS,
    most_bytes: int = _LARGEST_BYTES,
) -> None:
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
