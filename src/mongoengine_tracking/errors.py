"""The errors of this package.

No error here derives from `AttributeError`, because templates and `getattr` would swallow it.
"""

from mongoengine.errors import InvalidDocumentError, OperationError


class TrackingError(Exception):
    """The base of every error that this package raises."""


class DeclarationError(TrackingError, TypeError):
    """A model, a tracker or an aggregate is declared in a way that cannot work.

    On a class that has neither `Tracking` nor a document base, Python 3.10 and 3.11 wrap this
    error in a `RuntimeError`.
    """


class UsageError(TrackingError, TypeError):
    """An argument has the wrong type, or the call does not apply to this tracker."""


class InputError(TrackingError, ValueError):
    """An amount, a date, a time zone, a key or an event is ambiguous or out of range."""


class NotSavedError(TrackingError, OperationError):
    """The document is not in the database yet. Call `save()` before writing to its trackers."""


class CorruptDataError(TrackingError, InvalidDocumentError):
    """The stored data of a tracker is not in the tracker's format."""


class RefusedError(TrackingError, OperationError):
    """The server refused an operation and did not apply it, as when a document is at 16 MB."""


class PartialWriteError(TrackingError, OperationError):
    """A write changed the total, or may have, and then failed before it changed the breakdowns.

    A merge that stops halfway also raises this error. The message says whether repeating the call
    is safe.
    """


class FlushError(TrackingError, OperationError):
    """Buffered writes could not be sent, and are kept for the next flush.

    A write also raises this error if the buffer is full and cannot be sent. That write is not
    counted.
    """
