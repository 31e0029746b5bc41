"""A model's collection, the side collections that belong to it, and their indexes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from typing import Any

import bson
from bson import ObjectId
from pymongo import IndexModel, ReadPreference, WriteConcern
from pymongo.collection import Collection

from .._time.spans import MINUTE
from ..errors import DeclarationError
from .buffer.process import buffer_of
from .direct import apply_all
from .documents import Doc, batches, frozen
from .gateway import Change, Gateway, detached, in_transaction
from .mocked import MockGateway
from .refs import DocumentRef, Row

SIMPLE = {"locale": "simple"}


class ModelCollections:
    """Making one does no I/O. `build_indexes` creates the model's unique indexes."""

    def __init__(
        self,
        collection: Collection[Doc],
        *,
        rows: str,
        owner_field: str,
        has_rows: Callable[[], bool],
        has_sketches: Callable[[], bool],
        build_indexes: Callable[[Gateway], None],
    ) -> None:
        # A cache may only follow acknowledged writes, and a fetch has to see them.
        concern = collection.write_concern
        options: Doc = {
            "codec_options": collection.codec_options,
            "read_preference": ReadPreference.PRIMARY,
            "write_concern": concern if concern.acknowledged else WriteConcern(w=1),
        }
        self.client = collection.database.client
        self.buffer = buffer_of(collection)
        name, make = collection.name, Gateway if isinstance(collection, Collection) else MockGateway
        self.documents, self.rows, self.history, self.sketches, self.once = (
            make(collection.database.get_collection(each, **options), self.buffer.flush_before)
            for each in (name, rows, f"{name}_history", f"{name}_sketches", f"{name}_once")
        )
        self.owner_field = owner_field
        self.has_rows = has_rows
        self.has_sketches = has_sketches
        holder = [("tracked_id", 1), ("tracker", 1), ("ns", 1), ("key", 1)]
        self.indexes: dict[Gateway, list[IndexModel]] = {
            self.documents: [],
            # It keeps racing first writes to one row.
            self.rows: [IndexModel([(owner_field, 1), ("ns", 1), ("key", 1)], unique=True)],
            self.history: [IndexModel(holder)],
            self.sketches: [IndexModel([*holder, ("minute", 1)], unique=True)],
            self.once: [IndexModel("tracked_id"), IndexModel("expires_at", expireAfterSeconds=0)],
        }
        self._build_indexes = build_indexes
        self._unique_indexes: dict[frozenset[str], Doc] = {}
        self._indexed: set[Gateway] = set()
        self._collated: bool | None = None

    def document(self, owner_id: Any) -> DocumentRef:
        return DocumentRef(self, self.documents, {"_id": owner_id}, self.documents.name)

    def row(self, owner_id: Any, row: Row) -> DocumentRef:
        match = {self.owner_field: owner_id, "ns": row[0], "key": row[1]}
        return self._dependent(self.rows, match, owner_id, row)

    def slot(self, owner_id: Any, tracker: str, row: Row | None, start: int) -> DocumentRef:
        ns, key = row or (None, None)
        match = {"tracked_id": owner_id, "tracker": tracker, "ns": ns, "key": key}
        return self._dependent(self.sketches, match | {"minute": start // MINUTE}, owner_id, row)

    def _dependent(
        self, gateway: Gateway, match: Doc, owner_id: Any, row: Row | None
    ) -> DocumentRef:
        # Derived from the key, so that it stays single even if its index has been dropped.
        encoded = bson.encode(match, False, gateway.codec_options)
        new = {"_id": ObjectId(blake2b(encoded, digest_size=12).digest())}
        noun = self.documents.name
        return DocumentRef(self, gateway, match, noun, owner_id=owner_id, row=row, on_insert=new)

    def holders(self, query: Doc) -> Iterator[DocumentRef]:
        """Stream the rows that match a query, and then the documents that do."""
        if self.has_rows():
            yield from self.matching(self.rows, query)
        yield from self.matching(self.documents, query)

    def matching(self, gateway: Gateway, query: Doc) -> Iterator[DocumentRef]:
        """Stream the documents, or the rows, that match a query."""
        fields = {self.owner_field: 1, "ns": 1, "key": 1} if gateway is self.rows else {"_id": 1}
        return map(self.ref_of, gateway.find(query, fields, batch_size=100))

    def ref_of(self, found: Doc) -> DocumentRef:
        if found.keys() >= {self.owner_field, "ns", "key"}:
            return self.row(found[self.owner_field], (found["ns"], found["key"]))
        return self.document(found["_id"])

    @property
    def is_collated(self) -> bool:
        """Whether the collection has a collation of its own, under which "Ann" may find "ann"."""
        if self._collated is None and (indexes := self.documents.indexes()):
            self._collated = any("collation" in i and i["key"] == [("_id", 1)] for i in indexes)
        return bool(self._collated)

    def unique_index_options(self, fields: frozenset[str]) -> Doc:
        """Return the options that make a command use the unique index on some fields."""
        if fields not in self._unique_indexes:
            index = self._unique_index(fields)
            if index is None:  # Another thread may be about to build it.
                detached(lambda: self._build_indexes(self.documents))
                index = self._unique_index(fields)
            if index is None:
                raise DeclarationError(
                    f"upsert() needs a unique index on exactly {sorted(fields)} in "
                    f"{self.documents.name}, or racing writes would create duplicates. Declare "
                    "one that is not partial, and make sure that it is built."
                )
            collation = index.get("collation") or (self.is_collated and SIMPLE)
            self._unique_indexes[fields] = {"collation": dict(collation)} if collation else {}
        return self._unique_indexes[fields]

    def prepare(self, gateway: Gateway) -> None:
        """Create the indexes that writes to one of the collections rely on."""
        if gateway is self.rows:
            self.check_owner_field()
        elif gateway is self.sketches or gateway is self.once:
            gateway.require_server()
        # A transaction could not commit to a collection that was created after it began.
        if gateway not in self._indexed and (not in_transaction() or gateway.indexes()):
            for index in self.indexes[gateway]:
                gateway.create_index(index)
            self._indexed.add(gateway)

    def check_owner_field(self) -> None:
        """Refuse to go on as if there were no rows, after a class was renamed."""
        for index in () if self.rows in self._indexed else self.rows.indexes():
            owner, *rest = (field for field, _ in index["key"])
            if index.get("unique") and rest == ["ns", "key"]:
                if owner != self.owner_field:
                    raise DeclarationError(
                        f"The rows in {self.rows.name} name their owner {owner}, not "
                        f"{self.owner_field}. Put 'aggregates': {{'owner_field': {owner!r}}} "
                        "in meta."
                    )
                self._indexed.add(self.rows)

    @property
    def has_dependents(self) -> bool:
        """Whether a document may have something elsewhere that is found by its id alone."""
        return bool(self._found_by_id())

    def forget(self, owner_ids: Sequence[Any] | None) -> None:
        """Delete what some deleted documents, or all, keep in the side collections."""
        owners = {"$exists": True} if owner_ids is None else {"$in": list(owner_ids)}
        for gateway, owner in self._sides():
            gateway.delete_many({owner: owners, "ns": {"$exists": True}})

    def existing(self, ids: Sequence[Any]) -> set[Any]:
        """Return, frozen, those of some ids that a document has."""
        found = self.documents.find_each([self.document(id_) for id_ in ids], {"_id": 1})
        return {frozen(ref.match["_id"]) for ref in found}

    def forget_orphans(self, ids: Sequence[Any]) -> None:
        """Before documents are created, delete what earlier ones with their ids left behind.

        A TTL index or a raw command deletes only the document. What was there while there was no
        document is an orphan's, and is deleted only if no racing creator has replaced it since.
        """
        for gateway, owner in self._found_by_id():
            for some in batches(
                gateway.find({owner: {"$in": list(ids)}, "ns": {"$exists": True}}), 20
            ):
                alive = self.existing([left[owner] for left in some])
                same = [
                    {"_id": left["_id"], "$expr": {"$eq": ["$$ROOT", {"$literal": left}]}}
                    for left in some
                    if frozen(left[owner]) not in alive
                ]
                if not same:
                    break
                gateway.delete_many({"$or": same})

    def copy_from(self, other: ModelCollections, owner_id: Any) -> None:
        """Copy what one document keeps in the side collections of another database or name."""
        for (source, owner), (copies, _) in zip(other._sides(), self._sides(), strict=True):
            for some in batches(source.find({owner: {"$eq": owner_id}}), 100):
                changes = []
                for each in some:
                    match = {"_id": each.pop("_id"), owner: each.pop(owner)}
                    ref = DocumentRef(self, copies, match, copies.name)
                    changes.append(Change(ref, {"$set": each}, {}, True))
                self.prepare(copies)
                apply_all(changes)

    def _sides(self) -> list[tuple[Gateway, str]]:
        return [*self._found_by_id(), (self.history, "tracked_id"), (self.once, "tracked_id")]

    def _found_by_id(self) -> list[tuple[Gateway, str]]:
        """Chunks and once keys count only while their document names them. These always do."""
        rows = [(self.rows, self.owner_field)] if self.has_rows() else []
        return [*rows, (self.sketches, "tracked_id")] if self.has_sketches() else rows

    def _unique_index(self, fields: frozenset[str]) -> Doc | None:
        for index in self.documents.indexes():
            exact = index.get("unique") and not index.get("partialFilterExpression")
            if exact and {field for field, _ in index["key"]} - {"_cls"} == fields:
                return index
        return None
