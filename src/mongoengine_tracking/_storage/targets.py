"""The collections that a model's trackers use, and the one stored document that a write is for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import reduce
from hashlib import blake2b
from itertools import islice
from typing import Any, TypeVar

import bson
from bson import ObjectId
from pymongo import IndexModel, ReadPreference, ReplaceOne, ReturnDocument, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError, OperationFailure

from ..errors import DeclarationError, RefusedError, TrackingError
from .failures import is_refusal, refusal
from .layout import Doc

T = TypeVar("T")
# An aggregate's name and one of its keys.
Row = tuple[str, str]

_PLAIN = (ObjectId, str, int)


class Home:
    """A model's collection and its two side collections, in one database."""

    def __init__(self, collection: Collection[Doc], *, rows: str, owner_field: str) -> None:
        # A cache may only follow acknowledged writes, and a fetch has to see them.
        concern = collection.write_concern
        options: Doc = {
            "codec_options": collection.codec_options,
            "read_preference": ReadPreference.PRIMARY,
            "write_concern": concern if concern.acknowledged else WriteConcern(w=1),
        }
        database = collection.database
        self.documents = database.get_collection(collection.name, **options)
        self.rows = database.get_collection(rows, **options)
        self.history = database.get_collection(f"{collection.name}_history", **options)
        self.owner_field = owner_field
        self.address = f"{id(database.client)}/{collection.full_name}"
        self.unique_keys: set[frozenset[str]] = set()
        # Indexes on the documents that the next flush creates, for writers that must not wait.
        self.deferred_indexes: list[IndexModel] = []
        self._rows_ready = self._history_ready = False

    def prepare_documents(self) -> None:
        if self.deferred_indexes:
            self.documents.create_indexes(self.deferred_indexes)
            self.deferred_indexes = []

    def prepare_rows(self) -> None:
        """Create the index that keeps racing first writes to one row."""
        if self._rows_ready:
            return
        for index in self.rows.index_information().values():
            owner, *rest = (field for field, _ in index["key"])
            if index.get("unique") and rest == ["ns", "key"] and owner != self.owner_field:
                raise DeclarationError(
                    f"The rows in {self.rows.name} name their owner {owner}, not "
                    f"{self.owner_field}. Put 'aggregates': {{'owner_field': {owner!r}}} in meta."
                )
        try:
            self.rows.create_index([(self.owner_field, 1), ("ns", 1), ("key", 1)], unique=True)
        except OperationFailure as error:
            if not is_refusal(error):
                raise
            raise RefusedError(
                f"Cannot create the unique index on {self.owner_field}, ns and key in "
                f"{self.rows.name}. Merge duplicate rows or drop the index in its way: {error}"
            ) from error
        self._rows_ready = True

    def prepare_history(self) -> None:
        if not self._history_ready:
            self.history.create_index([("tracked_id", 1), ("tracker", 1), ("ns", 1), ("key", 1)])
            self._history_ready = True

    def forget(self, owner_ids: Sequence[Any] | None, *, rows: bool) -> None:
        """Delete what some documents, or all, keep in the side collections."""
        owners = {"$exists": True} if owner_ids is None else {"$in": list(owner_ids)}
        if rows:
            self.rows.delete_many({self.owner_field: owners, "ns": {"$exists": True}})
        self.history.delete_many({"tracked_id": owners})

    def copy_from(self, other: Home, owner_id: Any) -> None:
        """Copy what one document keeps in another home's side collections."""
        for source, copies, owner in (
            (other.rows, self.rows, self.owner_field),
            (other.history, self.history, "tracked_id"),
        ):
            if source != copies:
                cursor = source.find({owner: {"$eq": owner_id}})
                while some := list(islice(cursor, 100)):
                    copies.bulk_write(
                        [ReplaceOne({"_id": d["_id"], owner: d[owner]}, d, True) for d in some]
                    )

    def document(self, owner_id: Any) -> Target:
        return Target(self, {"_id": owner_id}, f"{self.documents.name} {owner_id!r}")

    def row(self, owner_id: Any, row: Row) -> Target:
        key = {self.owner_field: owner_id, "ns": row[0], "key": row[1]}
        # Derived from the key, so that a row stays single even if its index has been dropped.
        digest = blake2b(bson.encode(key, False, self.rows.codec_options), digest_size=12).digest()
        label = f"the {row[0]} row {row[1][:100]!r} of {self.documents.name} {owner_id!r}"
        return Target(self, key, label, row=row, on_insert={"_id": ObjectId(digest)})


class Target:
    """One stored document or row. With `on_insert`, the first write creates it."""

    def __init__(
        self,
        home: Home,
        key: Doc,
        label: str,
        *,
        conditions: Doc | None = None,
        on_insert: Doc | None = None,
        row: Row | None = None,
        missing: Callable[[str], TrackingError] = RefusedError,
    ) -> None:
        self.home = home
        self.collection = home.documents if row is None else home.rows
        self.key = key
        self.label = label
        self.on_insert = on_insert
        self.row = row
        self._missing = missing

        self.filter = {field: equal_to(value) for field, value in key.items()}
        self.filter.update(conditions or {})
        # Two targets with one shape and different values are different documents.
        self.shape = tuple(key), frozen(conditions) if conditions else None, on_insert is None
        self.values = tuple(map(self._as_read, key.values()))
        self.identity = frozenset([(self.shape, self.values)])  # A frozenset keeps its hash.

    def missing(self, detail: str | None = None) -> TrackingError:
        detail = detail or f"is not in {self.collection.full_name}. It may have been deleted"
        return self._missing(f"{self.label} {detail}.")

    def find(self, projection: Doc, conditions: Doc | None = None) -> Doc | None:
        return self.collection.find_one(self.filter | (conditions or {}), projection)

    def update(
        self,
        conditions: Doc,
        update: Doc | list[Doc],
        projection: Doc | None = None,
        *,
        create: bool = False,
    ) -> Doc | None:
        """Apply an update, and return `projection` of the result, or `None` if nothing matched."""
        query = self.filter | conditions if conditions else self.filter
        try:
            if create and self.on_insert is not None and isinstance(update, dict):
                try:
                    return self._send(query, self.creating(update), projection, upsert=True)
                except DuplicateKeyError:
                    # The server retries a lost race only if the filter is the bare unique key.
                    if self.find({"_id": 1}) is None:
                        raise
            return self._send(query, update, projection, upsert=False)
        except OperationFailure as error:
            if is_refusal(error):
                raise refusal(self.label, error.details or {}) from error
            raise

    def creating(self, update: Doc) -> Doc:
        return (
            {**update, "$setOnInsert": self.on_insert} if self.on_insert or not update else update
        )

    def _send(
        self, query: Doc, update: Doc | list[Doc], projection: Doc | None, upsert: bool
    ) -> Doc | None:
        if projection is None:
            result = self.collection.update_one(query, update, upsert).raw_result
            return {} if result and result["n"] else None
        return self.collection.find_one_and_update(
            query, update, projection, upsert=upsert, return_document=ReturnDocument.AFTER
        )

    def _as_read(self, value: Any) -> Hashable:
        """Return a key's value as a query would return it: datetimes lose their microseconds."""
        if type(value) in _PLAIN:
            return value  # type: ignore[no-any-return]
        options = self.collection.codec_options
        return frozen(bson.decode(bson.encode({"v": value}, False, options), options)["v"])


def equal_to(value: Any) -> Any:
    """Return a filter's condition in which `value` cannot pass for an operator or a pattern."""
    return value if type(value) in _PLAIN else {"$eq": value}


def find_all(
    targets: Sequence[Target], projection: Doc, conditions: Doc | None = None
) -> dict[Target, Doc]:
    """Fetch many targets of one collection, a thousand to a query."""
    found = {}
    for some in batches(targets, 1000):
        # Targets that differ only in their key's last field share one `$in`.
        clauses: dict[Hashable, Doc] = {}
        for target in some:
            *first, last = target.key
            clause = clauses.setdefault(
                (target.shape, target.values[:-1]),
                {**{field: target.filter[field] for field in first}, last: {"$in": []}},
            )
            clause[last]["$in"].append(target.key[last])

        shapes = {tuple(target.key) for target in some}
        fields = {field: 1 for shape in shapes for field in shape}
        query = {"$or": list(clauses.values()), **(conditions or {})}
        documents = {
            (shape, tuple(frozen(dig(document, field)) for field in shape)): document
            for document in some[0].collection.find(query, fields | projection, batch_size=1001)
            for shape in shapes
        }
        for target in some:
            if document := documents.get((tuple(target.key), target.values)):
                found[target] = document
    return found


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def dig(value: Any, path: str) -> Any:
    """Follow a dotted path through mappings. A dead end gives `None`."""
    return reduce(
        lambda v, key: v.get(key) if isinstance(v, Mapping) else None, path.split("."), value
    )


def frozen(value: Any) -> Hashable:
    """Return a BSON value in a form that can be a key."""
    if isinstance(value, Mapping):
        return tuple((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(frozen, value))
    return value if isinstance(value, Hashable) else repr(value)
