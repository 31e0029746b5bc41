"""Classifying the server's errors, and turning them into the library's own.

An error is *final* if the same command would be refused again. MongoDB adds error codes with each
release, and most of them report a passing state of the cluster. So an error is final only if its
code is listed here. Any other command may succeed when it is sent again.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pymongo.errors import AutoReconnect, OperationFailure, PyMongoError, WriteConcernError

from ...errors import CorruptDataError, PartialWriteError, RefusedError, TrackingError

# The comments give the names that the codes have in MongoDB's error_codes.yml, or their meanings.
DUPLICATE_KEY = 11000
BAD_VALUE = 2
UNAUTHORIZED = 13
_AUTHENTICATION_FAILED = 18
IS_A_VIEW = 166
# BSONObjectTooLarge, and the codes of the same fault in an update and in an upsert.
TOO_LARGE = {10334, 17419, 17420}
# TypeMismatch, PathNotViable, CannotBackfillArray, and two expressions that need an object.
_WRONG_SHAPE = {14, 28, 34, 40390, 40400}
# The other errors that follow from the command and the document alone.
_REFUSED = {
    *(BAD_VALUE, 9, 15, 40, 72, 241),  # FailedToParse, Overflow, and other faults of a command.
    *(52, 53, 54, 55, 56, 57, 66),  # A field may not be stored or changed.
    *(61, 31025),  # ShardKeyNotFound, and a change of the shard key.
    *(121, 171, 201, 16755, DUPLICATE_KEY),  # A validator or an index does not allow the document.
    *(73, IS_A_VIEW, 116, 10003),  # The collection has an invalid name, is a view, or is capped.
    *(67, 197, 85, 86),  # An index is invalid, or conflicts with another index.
    *(27, 291, 292),  # A query lacks the index that it needs, or its sort does not fit in memory.
    *(139, 51091),  # A query's JavaScript or regular expression is invalid.
}
_FINAL = TOO_LARGE | _WRONG_SHAPE | _REFUSED
# The codes in MongoDB's specification of retryable writes. They are listed here because the server
# labels an error as retryable only for the kinds of write that drivers retry by themselves.
_RETRYABLE = {6, 7, 89, 91, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}


class TooLargeError(RefusedError):
    """A write did not fit in its document. Archiving old days may make room for the write."""


def is_final(error: OperationFailure) -> bool:
    """Return whether the server applied nothing, and would refuse the same command again."""
    if isinstance(error, WriteConcernError):  # The write was applied, but was not confirmed.
        return False
    return error.code in _FINAL and not _has_retry_label(error)


def is_retryable(error: PyMongoError) -> bool:
    """Return whether a second attempt is worth making at once, as it is after a failover."""
    is_temporary = isinstance(error, AutoReconnect) or getattr(error, "code", None) in _RETRYABLE
    return is_temporary and not error.timeout


def is_transient(error: Exception) -> bool:
    """Return whether the error has aborted a transaction that can be run again.

    Such an error must reach the caller unchanged, because PyMongo's `with_transaction` retries only
    on PyMongo's own errors.
    """
    return isinstance(error, PyMongoError) and error.has_error_label("TransientTransactionError")


def _has_retry_label(error: PyMongoError) -> bool:
    return (
        is_transient(error)
        or error.has_error_label("RetryableWriteError")
        or error.has_error_label("RetryableError")
    )


def server_message(error: OperationFailure) -> str:
    """Return the server's own message, cut to a readable length, with the error's code."""
    details = error.details or {}
    text = str(details.get("errmsg", error))
    return f"{text[:500]} (code {error.code})"


def translate_error(label: str, error: OperationFailure) -> TrackingError | OperationFailure:
    """Return the error to raise for a failed write to the document that `label` names.

    A final error becomes one of the library's errors. Any other error is returned as it is.
    """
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
            f"{server_message(error)}. If that field is a total_field, run recount(). Otherwise "
            "repair it in the database, or start again with clear()."
        )
    else:
        refusal = RefusedError(f"The server refused the write to {label}: {server_message(error)}.")
    refusal.__cause__ = error
    return refusal


@contextmanager
def reporting_refused_read(tracker: str) -> Iterator[None]:
    """Turn the server's refusal of a read into a `RefusedError` that names the tracker.

    An error that may pass by itself, such as a timeout or a lost cursor, is left as it is.
    """
    try:
        yield
    except OperationFailure as error:
        if not is_final(error) and error.code not in (UNAUTHORIZED, _AUTHENTICATION_FAILED):
            raise
        raise RefusedError(
            f"The server could not read {tracker}: {server_message(error)}."
        ) from error


@contextmanager
def reporting_partial_write(label: str, step: str, only_if: bool = True) -> Iterator[None]:
    """Turn a failure in a later step of a write into a `PartialWriteError`.

    Args:
        label: Names the document whose total an earlier step has changed.
        step: What the block does, such as "adding to its aggregate rows".
        only_if: `False` if the earlier steps changed nothing. An error is then left as it is.
    """
    try:
        yield
    except (PyMongoError, TrackingError) as error:
        if is_transient(error) or not only_if:
            raise
        outcome = f"The total of {label} was changed, but {step} failed"
        raise partial_write_error(outcome, error) from error


def partial_write_error(outcome: str, cause: Exception) -> PartialWriteError:
    """Return the error for a write that stopped halfway. `outcome` says what was stored."""
    return PartialWriteError(
        f"{outcome}. Repeating a set, an erase, a refund or a write with once= completes it; "
        f"repeating any other counts the total twice. The cause: {cause}"
    )
