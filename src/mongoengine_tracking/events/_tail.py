"""The last few entries of something: for everyone, or for each user."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from mongoengine import get_db
from pymongo.collection import Collection
from pymongo.errors import CollectionInvalid, OperationFailure

from .._api.keys import key_text
from .._api.kind import writer
from .._mongoengine.fields import check_name
from .._storage.documents import Doc, check_storable
from .._storage.failures import is_final
from .._time.periods import whole_number
from ..errors import RefusedError, UsageError

_MOST_ENTRIES = 10_000
_LARGEST_ENTRY_BYTES = 2**20
# A handle to a dropped collection recreates it uncapped, so writers check again this often.
_CHECK_AFTER_ENTRIES = 100
_READ_ATTEMPTS = 50
_NAMESPACE_EXISTS, _CAPPED_POSITION_LOST = 48, 136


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
            self._cap(collection)
            since = 0
        self._checked = collection.database, since + len(kept)
        # Wrapped, so that an entry may have an `_id` of its own.
        collection.insert_many({"entry": entry} for entry in kept)

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the last `n` entries, or all, oldest first."""
        collection = self._collection()
        for _ in range(_READ_ATTEMPTS):
            # Inserts can overtake a scan, which then fails or ends early.
            try:
                stored = list(collection.find(batch_size=_MOST_ENTRIES + 1))
            except OperationFailure as error:
                if error.code != _CAPPED_POSITION_LOST:
                    raise
                continue
            if len(stored) >= self.size or len(stored) >= collection.count_documents({}):
                return _last([document["entry"] for document in stored], n, self.size)
        raise RefusedError(
            f"Writers keep overtaking reads of the tail {self.name}. Raise its size."
        )

    def scoped(self, scope: object) -> "ScopedTail":
        """Return the separate tail of one user, or of anything else. `scope` is taken as text."""
        return ScopedTail(self, key_text(f"the tail {self.name}", scope))

    def _collection(self) -> Collection[Doc]:
        collection: Collection[Doc] = get_db(self.alias)[f"tails.{self.name}"]
        return collection

    def _cap(self, collection: Collection[Doc]) -> None:
        # The size in bytes reserves nothing. It is set so that only the count ever applies.
        database, room = collection.database, (self.size + 1) * 2 * _LARGEST_ENTRY_BYTES
        if not collection.options():
            try:
                with suppress(CollectionInvalid):
                    database.create_collection(
                        collection.name, capped=True, size=room, max=self.size
                    )
            except OperationFailure as error:
                if error.code != _NAMESPACE_EXISTS:
                    raise
        options = collection.options()
        if not options.get("capped"):
            database.command("convertToCapped", collection.name, size=room)
        if options.get("max") != self.size:
            database.command("collMod", collection.name, cappedSize=room, cappedMax=self.size)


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
                self._collection.update_one(self._filter, {"$push": {"entries": push}}, upsert=True)
            except OperationFailure as error:
                if not is_final(error):
                    raise
                raise RefusedError(
                    f"The server refused these entries; a scope holds at most 16 MB. {error}"
                ) from error

    def last(self, n: int | None = None) -> list[Doc]:
        """Return the last `n` entries, or all, oldest first."""
        stored = (self._collection.find_one(self._filter) or {}).get("entries", [])
        return _last([document["entry"] for document in stored], n, self._size)

    @writer
    def clear(self) -> None:
        self._collection.delete_one(self._filter)


def _last(entries: list[Doc], n: int | None, size: int) -> list[Doc]:
    count = size if n is None else min(whole_number(n, "The number of entries"), size)
    return entries[-count:] if count else []


def _last_valid(
    entries: Iterable[Mapping[str, Any]], size: int, collection: Collection[Doc]
) -> deque[Mapping[str, Any]]:
    """Check every entry, and keep only those that the tail would."""
    kept: deque[Mapping[str, Any]] = deque(maxlen=size)
    for entry in entries:
        if not isinstance(entry, Mapping):
            raise UsageError(f"A tail's entry is a mapping, not a {type(entry).__name__}.")
        check_storable(entry, "this entry", collection.codec_options, _LARGEST_ENTRY_BYTES)
        kept.append(entry)
    return kept
