"""The documents or rows that a sum runs over, and which of them is at fault when it fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from pymongo.errors import OperationFailure

from ..._time.spans import FOREVER
from ...errors import CorruptDataError, RefusedError, TrackingError
from ..decoding import Decoder
from ..documents import Doc
from ..failures import has_retry_label, message
from ..scope import Group, Scope
from ..selection import Selection


def holders_of(scope: Scope, exact: bool = False) -> Selection:
    """With `exact`, ids that differ only under the query's collation stay apart."""
    collections, documents = scope.collections, scope.documents
    if scope.ns is None:
        assert documents is not None  # One document's total is read from its cache.
        return documents.exact() if exact else documents
    collections.check_owner_field()
    owner, rows = collections.owner_field, collections.rows
    query = {"ns": scope.ns, scope.fmt.main: {"$exists": True}, **scope.keys}
    if documents is None:
        return Selection(collections, rows, [{"$match": {owner: {"$eq": scope.owner_id}, **query}}])
    matching: list[Doc] = [{"$match": query}]
    return documents.joined(rows, owner, matching, keep_owners=scope.key is not None)


def field_of(scope: Scope, group: Group) -> str | None:
    if group == "owner":
        return f"${scope.collections.owner_field}" if scope.ns else "$_id"
    return group and "$key"


@contextmanager
def explaining(scope: Scope) -> Iterator[None]:
    """The server does not say which document it failed on, so look for one that is corrupt."""
    try:
        yield
    except TrackingError:
        raise
    except (OperationFailure, KeyError, TypeError, ValueError) as error:
        if isinstance(error, OperationFailure) and (error.timeout or has_retry_label(error)):
            raise
        try:
            _name_the_corrupt(scope)
        except OperationFailure as cause:  # The selection itself is refused.
            error = cause
        why = message(error) if isinstance(error, OperationFailure) else repr(error)
        raise RefusedError(f"The server could not sum {scope.fmt.name}: {why}.") from error


def _name_the_corrupt(scope: Scope) -> None:
    collections, fmt, holders = scope.collections, scope.fmt, holders_of(scope)
    fields = {"$project": fmt.projection() | {collections.owner_field: 1, "ns": 1, "key": 1}}
    for found in holders.gateway.aggregate([*holders.stages, fields], **holders.options):
        try:
            Decoder(fmt, fmt.holder(found)).timeline(FOREVER.utc_days)
        except CorruptDataError as error:
            raise CorruptDataError(f"In {collections.ref_of(found).label}: {error}") from error
