"""What MongoDB's error codes mean for a write."""

from collections.abc import Mapping
from typing import Any

from pymongo.errors import OperationFailure, WriteConcernError

from ..errors import CorruptDataError, RefusedError, TrackingError

DUPLICATE_KEY = 11000

_TOO_LARGE = {10334, 17419, 17420}
# TypeMismatch, PathNotViable, and `$objectToArray` of something else.
_WRONG_SHAPE = {14, 28, 40390}
# These are about the cluster, not the document, and leave it open whether the write happened.
_PASSING = {
    *(6, 7, 89, 202, 279, 317, 358, 384, 402, 9001),  # the network between mongos and a shard
    *(133, 134, 189, 10058, 10107, 11602, 13435, 13436),  # no primary
    *(24, 50, 90, 91, 262, 11600, 11601),  # shutdown, interruption, time limit
    *(63, 82, 83, 117, 150, 249, 13388),  # stale routing, or a chunk on the move
    *(112, 146, 355, 365, 406, 407, 412, 433, 449, 462),  # conflict, overload, "try again"
    *(13, 64, 100, 371, 14031),  # rights, write concern, writes blocked, a full disk
}


def is_passing(code: int | None) -> bool:
    return code in _PASSING


def refusal(label: str, details: Mapping[str, Any]) -> TrackingError:
    """Explain a write error that the server gave for one document."""
    code, message = details.get("code"), str(details.get("errmsg"))[:500]
    if code in _TOO_LARGE:
        return RefusedError(
            f"{label} is at MongoDB's limit of 16 MB, so nothing was written. "
            "Give its trackers keep_days= and run archive(), or erase old days."
        )
    if code in _WRONG_SHAPE:
        return CorruptDataError(
            f"What {label} stores for this tracker is corrupt, so nothing was written: {message}. "
            "Repair it in the database, or start again with clear()."
        )
    return RefusedError(f"The server refused the write to {label}: {message} (code {code}).")


def is_refusal(error: OperationFailure) -> bool:
    return not isinstance(error, WriteConcernError) and not is_passing(error.code)
