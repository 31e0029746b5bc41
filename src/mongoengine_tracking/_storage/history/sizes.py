"""How many days a tracker keeps under `keep_days="auto"`, by the size of its whole document.

A document's *size* is here the bytes of all its children's counts, and of its own trackers that
are on "auto". The application's fields do not count.
"""

import time

import bson

from ..._time.spans import DAY
from ..codec import Holder
from ..decoding import Decoder
from ..documents import Doc
from ..packed import Packed
from ..pipelines.expressions import is_hash

# Past this size, a `$inc` costs the server about twice what it does on a new document.
BUSY_BYTES = 30_000
# A quiet tracker takes years to get that far, and stays whole up to this size.
LARGE_BYTES = 64_000
_QUIET_BYTES_A_DAY = 100
# Past this size, trackers keep fewer days than usual, in proportion.
CROWDED_BYTES = 256_000


def first_kept_day(tracker: Decoder, size: int) -> int | None:
    """Return the first UTC day that is to stay in a document of some size. `None`: all stay."""
    fmt = tracker.fmt
    usual = fmt.first_kept_day()
    if not fmt.by_size:
        return usual
    if size <= BUSY_BYTES or not (days := tracker.filled_days()):
        return None
    if size <= LARGE_BYTES:
        is_quiet = size_of(tracker.holder, list(fmt.hashes)) < len(days) * _QUIET_BYTES_A_DAY
        return None if is_quiet else usual
    if size <= CROWDED_BYTES:
        return usual
    tomorrow = int(time.time() // DAY) + 1
    held = tomorrow - max(days[0], usual)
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
