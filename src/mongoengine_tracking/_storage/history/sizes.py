"""How many days a tracker keeps under `keep_days="auto"`, by the size of its whole document.

A document's *size* is here the bytes of all its children's counts, and of its own trackers that
are on "auto". The application's fields do not count.
"""

import time
from collections.abc import Callable

import bson

from ..._time.spans import DAY
from ..codec import Holder
from ..decoding import Decoder
from ..documents import Doc
from ..packed import Packed
from ..pipelines.expressions import is_hash

# Past this size, a `$inc` costs the server about twice what it does on a new document.
BUSY_BYTES = 28_000
# A quiet tracker takes years to get that far, and stays whole up to this size.
LARGE_BYTES = 64_000
_QUIET_BYTES_A_DAY = 100
# Past this size, trackers keep fewer days than usual, in proportion.
CROWDED_BYTES = 256_000


# Given a tracker and its document's size, returns the first UTC day to keep, or `None` for all.
Rule = Callable[[Decoder, int], int | None]


def first_kept_day(tracker: Decoder, size: int) -> int | None:
    """The usual rule: a tracker that archives at all keeps its `keep_days`."""
    fmt = tracker.fmt
    if fmt.by_size and size <= LARGE_BYTES:
        if size <= BUSY_BYTES:
            return None
        own = size_of(tracker.holder, list(fmt.hashes))
        if own < len(tracker.filled_days()) * _QUIET_BYTES_A_DAY:
            return None
    return fmt.first_kept_day()


def first_kept_day_if_crowded(tracker: Decoder, size: int) -> int | None:
    """The rule for a document that is still too large after that. Today always stays."""
    if not tracker.fmt.by_size or size <= CROWDED_BYTES or not (days := tracker.filled_days()):
        return None
    tomorrow = int(time.time() // DAY) + 1
    held = tomorrow - max(days[0], tracker.fmt.first_kept_day())
    return tomorrow - max(held * CROWDED_BYTES // size, 1)


def size_of(document: Holder, fields: list[str]) -> int:
    """Return the bytes that some fields of a loaded document take."""
    size = 0
    for field in fields:
        value = document.get(field)
        if type(value) is Packed:
            size += len(value.raw)
        elif isinstance(value, dict):
            size += len(bson.encode(value))
    return size


def size_on_server(fields: list[str]) -> Doc:
    """Return the same as an expression. A corrupt field counts as empty."""
    paths = [f"${field}" for field in fields]
    return {"$sum": [{"$cond": [is_hash(path), {"$bsonSize": path}, 0]} for path in paths]}
