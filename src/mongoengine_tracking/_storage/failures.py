"""What the server's errors mean.

MongoDB adds error codes with each release, and most are about the cluster and pass. So an error
is *final* only if it is listed here, and anything else may succeed when it is sent again.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pymongo.errors import AutoReconnect, OperationFailure, PyMongoError, WriteConcernError

from ..errors import CorruptDataError, PartialWriteError, RefusedError, TrackingError

DUPLICATE_KEY = 11000

# BSONObjectTooLarge, and the same for an update and for an upsert.
TOO_LARGE = {10334, 17419, 17420}
# TypeMismatch, PathNotViable, CannotBackfillArray, and two expressions that need an object.
_WRONG_SHAPE = {14, 28, 34, 40390, 40400}
# By their names in MongoDB's error_codes.yml. Each follows from the command and the document.
_REFUSED = {
    *(2, 9, 15, 40, 72, 241),  # BadValue, FailedToParse, Overflow, and others of a bad command
    *(52, 53, 54, 55, 56, 57, 66),  # a field that may not be stored or changed
    *(61, 31025),  # ShardKeyNotFound, and a change of the shard key
    *(121, 171, 201, 16755, DUPLICATE_KEY),  # a validator or an index does not allow the document
    *(73, 166, 116, 10003),  # an invalid name, a view, or a capped collection
    *(67, 197, 85, 86),  # an index that cannot be, and another index in its way
}
_FINAL = TOO_LARGE | _WRONG_SHAPE | _REFUSED
# Those of the retryable-writes specification. The server labels only writes that drivers retry.
_RETRYABLE = {6, 7, 89, 91, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}


class TooLargeError(RefusedError):
    """A write did not fit in its document, where archiving may yet make room."""


def is_final(error: OperationFailure) -> bool:
    """Whether the server applied nothing, and would refuse the same command again."""
    applied = isinstance(error, WriteConcernError)
    return error.code in _FINAL and not applied and not has_retry_label(error)


def is_retryable(error: PyMongoError) -> bool:
    """Whether a second attempt is worth making at once, as after a failover."""
    passing = isinstance(error, AutoReconnect) or getattr(error, "code", None) in _RETRYABLE
    return passing and not error.timeout


def has_retry_label(error: PyMongoError) -> bool:
    labels = "RetryableWriteError", "RetryableError"
    return is_transient(error) or any(map(error.has_error_label, labels))


def is_transient(error: Exception) -> bool:
    """Whether a transaction was aborted. `with_transaction` retries only on PyMongo's own error."""
    return isinstance(error, PyMongoError) and error.has_error_label("TransientTransactionError")


def message(error: OperationFailure) -> str:
    return f"{str((error.details or {}).get('errmsg', error))[:500]} (code {error.code})"


def translate_error(label: str, error: OperationFailure) -> TrackingError | OperationFailure:
    """Return our error for a write that was finally refused, and PyMongo's own for any other."""
    if not is_final(error):
        return error
    refusal: TrackingError
    if error.code in TOO_LARGE:
        refusal = TooLargeError(
            f"{label} is at MongoDB's limit of 16 MB, so nothing was written. Make its own "
            "fields smaller, give its trackers a lower keep_days=, or erase old days."
        )
    elif error.code in _WRONG_SHAPE:
        refusal = CorruptDataError(
            f"What {label} stores for this tracker is corrupt, so nothing was written: "
            f"{message(error)}. If that field is a total_field, run recount(). Otherwise repair it "
            "in the database, or start again with clear()."
        )
    else:
        refusal = RefusedError(f"The server refused the write to {label}: {message(error)}.")
    refusal.__cause__ = error
    return refusal


@contextmanager
def reading(tracker: str) -> Iterator[None]:
    """Report that the server refused a report, unless the cause is one that PyMongo may retry."""
    try:
        yield
    except OperationFailure as error:
        if error.timeout or has_retry_label(error):
            raise
        raise RefusedError(f"The server could not read {tracker}: {message(error)}.") from error


@contextmanager
def reporting_partial_write(label: str, step: str, only_if: bool = True) -> Iterator[None]:
    """Report a failure in the later steps of a write as what it leaves behind."""
    try:
        yield
    except (PyMongoError, TrackingError) as error:
        if is_transient(error) or not only_if:
            raise
        raise partial_write(
            f"The total of {label} was changed, but {step} failed", error
        ) from error


def partial_write(what: str, cause: Exception) -> PartialWriteError:
    return PartialWriteError(
        f"{what}. Repeating a set, an erase, a refund or a write with once= completes it; "
        f"repeating any other counts the total twice. The cause: {cause}"
    )
