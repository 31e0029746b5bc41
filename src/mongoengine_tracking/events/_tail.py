"""Tails, which keep the last few entries of something.

A `Tail` is a capped collection with one document for each entry. A `ScopedTail` is the separate
tail of one *scope*, such as a user, and is an array in one document. Both store an entry as
`{"entry": entry}`, so that the entry may have an `_id` of its own.

Tails have no tracker, so they use PyMongo directly and not through a `Gateway`.
"""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache

from mongoengine import get_db
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure

from .._api.keys import key_text
from .._api.kind import writer
from .._mongoengine.fields import check_name
from .._storage.server.failures import TOO_LARGE, is_final, is_retryable, server_message
from .._storage.server.sessions import bound_session
from .._storage.values.bson_values import Doc, check_storable
from .._time.periods import whole_number
from ..errors import RefusedError, UsageError

_MAX_SIZE = 10_000
_MAX_ENTRY_BYTES = 2**20
# If someone drops the collection, the next insert recreates it without a cap. So a writer checks
# the cap again after this many entries.
_ENTRIES_PER_CAP_CHECK = 100
_MAX_DELETES_PER_TRIM = 50_000
_MAX_READ_ATTEMPTS = 50
# The errors of a scan that writers have overtaken: CappedPositionLost, and QueryPlanKilled when
# the collection is converted to a capped collection.
_OVERTAKEN_CODES = {136, 175}
# This is passed as a hint and not as a sort, because the embedded server ignores such a sort.
_NEWEST_FIRST = [("$natural", -1)]

_log = logging.getLogger("mongoengine_tracking")


class Tail:
    """The last `size` entries of something, such as the latest events.

    The entries are kept in the capped collection `tails.<name>`, which cannot be sharded.

    A new `size` takes effect at the next write. Enlarging the collection needs the `collMod`
    command, which the `readWrite` role may not run and which Atlas can refuse. In that case appends
    still work, the tail keeps its old number of entries, and a warning is logged. A client that
    cannot create a capped collection, as under the strict Stable API, uses a plain collection and
    deletes the excess after every 100 entries.

    Args:
        name: The tail's name, of 1 to 100 letters, digits, `_` or `-`.
        size: How many entries to keep, from 1 to 10,000.
        alias: The MongoEngine connection to use.

    Attributes:
        name: The tail's name.
        size: How many entries are kept.
        alias: The MongoEngine connection.

    Raises:
        DeclarationError: `name` is not valid.
        InputError: `size` is out of range.

    Examples:
        >>> from mongoengine_tracking.events import Tail
        >>> commands = Tail("commands", size=2)
        >>> commands.extend({"command": name} for name in ("GET", "SET", "DEL"))
        >>> commands.last()
        [{'command': 'SET'}, {'command': 'DEL'}]
    """

    def __init__(self, name: str, *, size: int = 15, alias: str = "default") -> None:
        self.name = check_name(name, "a tail")
        self.size = whole_number(size, "size", 1, _MAX_SIZE)
        self.alias = alias
        # The database in which the cap was last checked, and the entries written since. They are
        # one value, so that a thread never sees the count of another database.
        self._last_cap_check: tuple[Database[Doc] | None, int] = None, 0

    @writer
    def append(self, entry: Mapping[str, object]) -> None:
        """Add one entry. If the tail is full, its oldest entry is dropped.

        Args:
            entry: A mapping that MongoDB can store, of at most 1 MB.

        Raises:
            InputError: The entry is too large, or has a value that MongoDB cannot store.
            UsageError: The entry is not a mapping.
        """
        self.extend([entry])

    @writer
    def extend(self, entries: Iterable[Mapping[str, object]]) -> None:
        """Add several entries in order. If any entry is not valid, none is added.

        Args:
            entries: Mappings that MongoDB can store, each of at most 1 MB.

        Raises:
            InputError: An entry is too large, or has a value that MongoDB cannot store.
            UsageError: An entry is not a mapping.
        """
        collection = self._collection()
        newest = _check_and_keep_newest(entries, self.size, collection)
        if not newest:
            return
        checked_database, written = self._last_cap_check
        if checked_database is not collection.database or written >= _ENTRIES_PER_CAP_CHECK:
            _cap(collection, self.size)
            written = 0
        self._last_cap_check = collection.database, written + len(newest)
        collection.insert_many({"entry": entry} for entry in newest)

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the latest entries.

        Args:
            n: The most entries to return. The default is all of them.

        Returns:
            The entries as dicts, oldest first.

        Raises:
            InputError: `n` is negative.
            RefusedError: Writers replace the entries faster than they can be read. Raise `size`.
        """
        collection = self._collection()
        count = _count_to_read(n, self.size)
        if not count:
            return []
        # Inserts can overwrite the place that a scan has reached, so that it fails or ends early.
        for _ in range(_MAX_READ_ATTEMPTS):
            try:
                stored = list(
                    collection.find(hint=_NEWEST_FIRST, limit=count, batch_size=count + 1)
                )
            except OperationFailure as error:
                if error.code not in _OVERTAKEN_CODES:
                    raise
                continue
            is_complete = len(stored) == count or len(stored) >= collection.count_documents({})
            if is_complete:
                return [document["entry"] for document in reversed(stored)]
        raise RefusedError(
            f"Writers keep overtaking reads of the tail {self.name}. Raise its size."
        )

    def scoped(self, scope: object) -> "ScopedTail":
        """Return a separate tail of the same size for one scope, such as a user.

        Args:
            scope: Whose tail it is. The value is read as an aggregate's key is, so `42` and `"42"`
                are one scope, and a document stands for its primary key.

        Returns:
            The scope's `ScopedTail`. It shares no entries with this tail or with other scopes.

        Raises:
            InputError: `scope` is `None`, an unsaved document, or too long.
            UsageError: `scope` cannot be a key, as a list or a set cannot.
        """
        return ScopedTail(self, key_text(f"the tail {self.name}", scope))

    def _collection(self) -> Collection[Doc]:
        collection: Collection[Doc] = get_db(self.alias)[f"tails.{self.name}"]
        return collection


class ScopedTail:
    """The last entries of one scope, such as a user. Get one from `Tail.scoped()`.

    A scope's entries share one document in the collection `scoped_tails`, so together they can
    take at most 16 MB.

    Args:
        tail: The tail whose name, size and connection are used.
        scope: The scope, as text.

    Examples:
        >>> from mongoengine_tracking.events import Tail
        >>> commands = Tail("commands")
        >>> commands.scoped(account).append({"command": "PING"})
        >>> commands.scoped(account).last()
        [{'command': 'PING'}]
        >>> commands.scoped(account).clear()
        >>> commands.scoped(account).last()
        []
    """

    def __init__(self, tail: Tail, scope: str) -> None:
        self._tail = tail
        self._collection: Collection[Doc] = get_db(tail.alias)["scoped_tails"]
        self._filter = {"_id": f"{tail.name}:{scope}"}

    @writer
    def append(self, entry: Mapping[str, object]) -> None:
        """Add one entry. If the tail is full, its oldest entry is dropped.

        Args:
            entry: A mapping that MongoDB can store, of at most 1 MB.

        Raises:
            InputError: The entry is too large, or has a value that MongoDB cannot store.
            UsageError: The entry is not a mapping.
            RefusedError: The server refused the entry, as it does when the scope would pass 16 MB.
        """
        self.extend([entry])

    @writer
    def extend(self, entries: Iterable[Mapping[str, object]]) -> None:
        """Add several entries in order. If any entry cannot be stored, none is added.

        Args:
            entries: Mappings that MongoDB can store, each of at most 1 MB.

        Raises:
            InputError: The entries are too large, or have a value that MongoDB cannot store.
            UsageError: An entry is not a mapping.
            RefusedError: The server refused the entries, as it does when the scope would pass
                16 MB.
        """
        newest = _check_and_keep_newest(entries, self._tail.size, self._collection)
        if not newest:
            return
        push = {"$each": [{"entry": entry} for entry in newest], "$slice": -self._tail.size}
        check_storable(push, "these entries in one scope", self._collection.codec_options)
        update = {"$push": {"entries": push}}
        try:
            self._collection.update_one(self._filter, update, upsert=True, session=self._session())
        except OperationFailure as error:
            if not is_final(error):
                raise
            if error.code in TOO_LARGE:
                remedy = "A scope holds at most 16 MB: trim the entries, or lower the tail's size."
            else:
                remedy = "Check that document of scoped_tails, and any validator there."
            raise RefusedError(
                f"The server refused these entries for {self._filter['_id']!r:.200}: "
                f"{server_message(error)}. {remedy}"
            ) from error

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the scope's latest entries.

        Args:
            n: The most entries to return. The default is all of them.

        Returns:
            The entries as dicts, oldest first.

        Raises:
            InputError: `n` is negative.
        """
        document = self._collection.find_one(self._filter, session=self._session())
        count = _count_to_read(n, self._tail.size)
        if document is None or not count:
            return []
        return [stored["entry"] for stored in document.get("entries", [])[-count:]]

    @writer
    def clear(self) -> None:
        """Delete all of the scope's entries."""
        self._collection.delete_one(self._filter, session=self._session())

    def _session(self) -> ClientSession | None:
        return bound_session(self._collection.database.client)


def _count_to_read(n: int | None, size: int) -> int:
    return size if n is None else min(whole_number(n, "The number of entries"), size)


def _check_and_keep_newest(
    entries: Iterable[Mapping[str, object]], size: int, collection: Collection[Doc]
) -> deque[Mapping[str, object]]:
    """Check that every entry can be stored, and return the last `size` entries."""
    newest: deque[Mapping[str, object]] = deque(maxlen=size)
    for entry in entries:
        if not isinstance(entry, Mapping):
            raise UsageError(f"A tail's entry is a mapping, not a {type(entry).__name__}.")
        check_storable(entry, "this entry", collection.codec_options, _MAX_ENTRY_BYTES)
        newest.append(entry)
    return newest


def _cap(collection: Collection[Doc], size: int) -> None:
    """Cap a collection at `size` documents. If that is not allowed, delete the excess instead.

    The `readWrite` role can create a capped collection but cannot change its cap, and a client of
    the strict Stable API cannot create one at all.
    """
    # A capped collection also needs a limit in bytes. That limit reserves no space, so it is set
    # high enough that only the number of documents ever applies.
    max_bytes = (size + 1) * 2 * _MAX_ENTRY_BYTES
    options = collection.options()
    if not options:
        _try_command(collection, "create", capped=True, size=max_bytes, max=size)
        options = collection.options()
    current_cap = options.get("max")
    if current_cap == size:
        return

    is_capped = options.get("capped") or _try_command(collection, "convertToCapped", size=max_bytes)
    if is_capped and _try_command(collection, "collMod", cappedSize=max_bytes, cappedMax=size):
        return

    if current_cap and current_cap < size:
        _warn_once(collection.full_name, current_cap, size)
    excess = collection.find(
        {}, ["_id"], skip=size, limit=_MAX_DELETES_PER_TRIM, hint=_NEWEST_FIRST
    )
    excess_ids = [document["_id"] for document in excess]
    if excess_ids:
        collection.delete_many({"_id": {"$in": excess_ids}})


def _try_command(collection: Collection[Doc], command: str, **options: int) -> bool:
    """Run a command on a collection. Return `False` if the server refuses it.

    Servers refuse with different codes, such as MongoDB's 13 and Atlas's 8000. A tail works without
    the command, so every failure counts as a refusal, except a timeout or a failover.
    """
    try:
        collection.database.command({command: collection.name, **options})
    except OperationFailure as error:
        if error.timeout or is_retryable(error):
            raise
        return False
    return True


@cache
def _warn_once(collection_name: str, current_cap: int, size: int) -> None:
    _log.warning(
        "%s keeps %d entries, not %d: only a user with the collMod right can enlarge it. "
        "Append once as such a user, or drop the collection to start afresh.",
        collection_name,
        current_cap,
        size,
    )
