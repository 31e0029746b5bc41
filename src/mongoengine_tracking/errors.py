"""The errors of this package.

None derives from `AttributeError`, which templates and `getattr` would swallow.
"""

from mongoengine.errors import InvalidDocumentError, OperationError


class TrackingError(Exception):
    """The base of every error that this package raises."""


class DeclarationError(TrackingError, TypeError):
    """A model, a tracker or an aggregate is declared in a way that cannot work."""


class UsageError(TrackingError, TypeError):
    """A call has an argument of the wrong type, or does not apply to this tracker."""


class InputError(TrackingError, ValueError):
    """An amount, a date, a zone, a key or an event is unclear or out of range."""


class NotSavedError(TrackingError, OperationError):
    """The document is not in the database yet."""


class CorruptDataError(TrackingError, InvalidDocumentError):
    """What is stored for a tracker is not in its format."""


class RefusedError(TrackingError, OperationError):
    """The server refused an operation, and did not apply it."""


class PartialWriteError(TrackingError, OperationError):
    """A write changed the total, and a later step of it failed."""


class FlushError(TrackingError, OperationError):
    """Buffered writes could not be sent. They are kept for the next flush."""
