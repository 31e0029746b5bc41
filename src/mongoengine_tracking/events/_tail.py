"""The last few entries of something: for everyone, or for each user."""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from mongoengine import get_db
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from .._api.keys import key_text
from .._api.kind import writer
from .._mongoengine.fields import check_name
from .._storage.documents import Doc, check_storable
from .._storage.failures import TOO_LARGE, is_final, is_retryable, message
from .._storage.sessions import bound_session
from .._time.periods import whole_number
from ..errors import RefusedError, UsageError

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


_MOST_ENTRIES = 10_000
# A handle to a dropped collection recreates it uncapped, so writers check again this often.
_CHECK_AFTER_ENTRIES = 100
_READ_ATTEMPTS = 50
# CappedPositionLost, and QueryPlanKilled by a conversion to a capped collection.
_OVERTAKEN = {136, 175}


class Tail:
    """The last `size` entries, in the capped collection `tails.<name>`."""

    def __init__(self, name: str, *, size: int = 15, alias: str = "default") -> None:
        self.name = check_name(name, "a tail")
        self.size = whole_number(size, "size", 1, _MOST_ENTRIES)
        self.alias = alias
        self._checked: tuple[object, int] = None, 0  # The database, and the entries since.

    @writer
    def append(self, entry: Mapping[str, Any]) -> None:
        self.extend([entry])

    @writer
    def extend(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Append entries in order. If one cannot be stored, none is."""
        collection = self._collection()
        if not (kept := _last_valid(entries, self.size, collection)):
            return
        database, since = self._checked
        if database is not collection.database or since >= _CHECK_AFTER_ENTRIES:
            cap(collection, self.size)
            since = 0
        self._checked = collection.database, since + len(kept)
        # Wrapped, so that an entry may have an `_id` of its own.
        collection.insert_many({"entry": entry} for entry in kept)

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the last `n` entries, or all, oldest first."""
        collection, count = self._collection(), _how_many(n, self.size)
        if not count:
            return []
        for _ in range(_READ_ATTEMPTS):
            # Inserts can overtake a scan, which then fails or ends early.
            try:
                stored = list(collection.find(hint=NEWEST_FIRST, limit=count, batch_size=count + 1))
            except OperationFailure as error:
                if error.code not in _OVERTAKEN:
                    raise
                continue
            if len(stored) == count or len(stored) >= collection.count_documents({}):
                return [document["entry"] for document in reversed(stored)]
        raise RefusedError(
            f"Writers keep overtaking reads of the tail {self.name}. Raise its size."
        )

    def scoped(self, scope: object) -> "ScopedTail":
        """Return the separate tail of one user, or of anything else that can be a key."""
        return ScopedTail(self, key_text(f"the tail {self.name}", scope))

    def _collection(self) -> Collection[Doc]:
        collection: Collection[Doc] = get_db(self.alias)[f"tails.{self.name}"]
        return collection


class ScopedTail:
    """One scope's last entries, in one document of `scoped_tails`."""

    def __init__(self, tail: Tail, scope: str) -> None:
        self._size = tail.size
        self._collection: Collection[Doc] = get_db(tail.alias)["scoped_tails"]
        self._filter = {"_id": f"{tail.name}:{scope}"}

    @writer
    def append(self, entry: Mapping[str, Any]) -> None:
        self.extend([entry])

    @writer
    def extend(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Append entries in order. If one cannot be stored, none is."""
        if kept := _last_valid(entries, self._size, self._collection):
            push = {"$each": [{"entry": entry} for entry in kept], "$slice": -self._size}
            check_storable(push, "these entries in one scope", self._collection.codec_options)
            try:
                update, session = {"$push": {"entries": push}}, self._session()
                self._collection.update_one(self._filter, update, upsert=True, session=session)
            except OperationFailure as error:
                if not is_final(error):
                    raise
                remedy = (
                    "A scope holds at most 16 MB: trim the entries, or lower the tail's size."
                    if error.code in TOO_LARGE
                    else "Check that document of scoped_tails, and any validator there."
                )
                raise RefusedError(
                    f"The server refused these entries for {self._filter['_id']!r:.200}: "
                    f"{message(error)}. {remedy}"
                ) from error

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the last `n` entries, or all, oldest first."""
        found = self._collection.find_one(self._filter, session=self._session())
        stored = (found or {}).get("entries", [])
        count = _how_many(n, self._size)
        return [document["entry"] for document in stored[-count:]] if count else []

    @writer
    def clear(self) -> None:
        self._collection.delete_one(self._filter, session=self._session())

    def _session(self) -> ClientSession | None:
        return bound_session(self._collection.database.client)


def _how_many(n: int | None, size: int) -> int:
    return size if n is None else min(whole_number(n, "The number of entries"), size)


def _last_valid(
    entries: Iterable[Mapping[str, Any]], size: int, collection: Collection[Doc]
) -> deque[Mapping[str, Any]]:
    """Check every entry, and keep only those that the tail would."""
    kept: deque[Mapping[str, Any]] = deque(maxlen=size)
    for entry in entries:
        if not isinstance(entry, Mapping):
            raise UsageError(f"A tail's entry is a mapping, not a {type(entry).__name__}.")
        check_storable(entry, "this entry", collection.codec_options, LARGEST_ENTRY_BYTES)
        kept.append(entry)
    return kept
