"""Keeping a collection to its newest documents, with whatever rights the user has."""

import logging
from functools import cache
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from .._storage.documents import Doc
from .._storage.failures import is_retryable

LARGEST_ENTRY_BYTES = 2**20
NEWEST_FIRST = [("$natural", -1)]  # As a hint, since the embedded server ignores such a sort.

_TRIMMED_AT_ONCE = 50_000

_log = logging.getLogger("mongoengine_tracking")


def cap(collection: Collection[Doc], size: int) -> None:
    """Have the server keep `size` documents. Where that is not allowed, delete the excess now.

    `readWrite` can create a capped collection but not change its count, and a client of the strict
    Stable API cannot create one.
    """
    # The size in bytes reserves nothing. It is set so that only the count ever applies.
    room = (size + 1) * 2 * LARGEST_ENTRY_BYTES
    options = collection.options()
    if not options:
        _try(collection, "create", capped=True, size=room, max=size)
        options = collection.options()
    most = options.get("max")
    if most == size:
        return
    capped = options.get("capped") or _try(collection, "convertToCapped", size=room)
    if capped and _try(collection, "collMod", cappedSize=room, cappedMax=size):
        return
    if most and most < size:
        _warn_once(collection.full_name, most, size)
    excess = collection.find({}, ["_id"], skip=size, limit=_TRIMMED_AT_ONCE, hint=NEWEST_FIRST)
    if ids := [document["_id"] for document in excess]:
        collection.delete_many({"_id": {"$in": ids}})


def _try(collection: Collection[Doc], command: str, **options: Any) -> bool:
    """Return whether the server ran a command.

    Each kind of server refuses with a code of its own, such as MongoDB's 13 and Atlas's 8000. A
    tail works without the command, so only a timeout or a failover is an error.
    """
    try:
        collection.database.command(command, collection.name, **options)
    except OperationFailure as error:
        if error.timeout or is_retryable(error):
            raise
        return False
    return True


@cache
def _warn_once(name: str, most: int, size: int) -> None:
    _log.warning(
        "%s keeps %d entries, not %d: only a user with the collMod right can enlarge it. "
        "Append once as such a user, or drop the collection to start afresh.",
        *(name, most, size),
    )
