"""One stored document or row, as commands find it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

import bson
from bson import ObjectId
from pymongo.errors import OperationFailure

from .._time.spans import MINUTE
from ..errors import RefusedError, TrackingError
from .collections import ModelCollections
from .documents import PLAIN, Doc, batches, equal_to, hashable
from .failures import translate_error
from .gateway import Change, Gateway, Update

# An aggregate's name and one of its keys.
RowKey = tuple[str, str]

_NEVER_TEXT = frozenset([ObjectId, int])


class DocumentRef:
    """One document, found by the values in `match` and by any further `conditions`.

    With `defaults`, a write creates the document. That function returns a new one's other fields.
    """

    def __init__(
        self,
        collections: ModelCollections,
        gateway: Gateway,
        match: Doc,
        noun: str,
        *,
        conditions: Doc | None = None,
        defaults: Callable[[], Doc] | None = None,
        owner_id: Any = None,
        row: RowKey | None = None,
        missing: Callable[[str], TrackingError] = RefusedError,
    ) -> None:
        self.collections = collections
        self.gateway = gateway
        self.match = match
        self.can_create = defaults is not None
        self._defaults = defaults
        self.row = row
        self.is_side_document = (
            owner_id is not None
        )  # A row or a slot, which belongs to a document.
        self._owner_id = owner_id
        self._noun = noun
        self._conditions = conditions
        self._missing = missing
        self.filter: Doc = {}
        for field, value in match.items():
            self.filter[field] = equal_to(value)
        if conditions:
            self.filter.update(conditions)

    @property
    def label(self) -> str:
        if self.is_side_document:
            what = f"the {self.row[0][:300]} row {self.row[1][:100]!r}" if self.row else "a slot"
            return f"{what} of {self._noun} {self.owner_id!r:.200}"
        return f"{self._noun} {self.match.get('_id', self.match)!r:.200}"

    @cached_property
    def on_insert(self) -> Doc:
        return self._defaults() if self._defaults else {}

    @cached_property
    def shape(self) -> Hashable:
        """Refs of one shape can share a command."""
        return self.gateway, tuple(self.match), hashable(self._conditions), self.can_create

    @cached_property
    def values(self) -> tuple[Hashable, ...]:
        """The matched values as a query would return them: datetimes lose their microseconds."""
        match, options = self.match, self.gateway.codec_options
        if any(type(value) not in PLAIN for value in match.values()):
            match = bson.decode(bson.encode(match, False, options), options)
        return tuple(map(hashable, match.values()))

    @cached_property
    def identity(self) -> Hashable:
        return frozenset([(self.shape, self.values)])  # A frozenset keeps its hash.

    @property
    def options(self) -> Doc:
        """What a command needs in order to use the unique index that an upsert relies on."""
        if not self.can_create or self.is_side_document or "_id" in self.match:
            return {}
        return self.collections.unique_index_options(frozenset(self.match))

    @property
    def is_collated(self) -> bool:
        """Whether the stored values may be spelled otherwise than the matched ones."""
        if self.is_side_document or _NEVER_TEXT.issuperset(map(type, self.match.values())):
            return False
        return bool(self.options) or self.collections.is_collated

    @property
    def owner_id(self) -> Any:
        """The `_id` that rows and chunks name, or `None` if only the server can tell."""
        if self.is_side_document:
            return self._owner_id
        return self.match["_id"] if "_id" in self.match and not self.is_collated else None

    @property
    def upserts(self) -> bool:
        """Whether a plain upsert may create the document.

        It may not if the caller chose the `_id`. A deleted document with that id may have left
        rows, which `create` removes first.
        """
        if not self.can_create:
            return False
        return "_id" not in self.match or not self.collections.found_by_id()

    def missing(self, detail: str | None = None) -> TrackingError:
        detail = (
            detail or f"is not in {self.gateway.collection.full_name}. It may have been deleted"
        )
        return self._missing(f"{self.label} {detail}.")

    def find(self, projection: Doc, conditions: Doc | None = None) -> Doc | None:
        return self.gateway.find_one(self, projection, conditions or {})

    def find_owner_id(self) -> Any:
        """Return `owner_id`, from the server if need be. `None` if it is yet to be created."""
        if self.owner_id is not None:
            return self.owner_id
        return (self.find({"_id": 1}) or {}).get("_id")

    def update(
        self,
        update: Update,
        conditions: Doc,
        returning: Doc | None = None,
        *,
        create: bool = False,
        flush_first: bool = True,
    ) -> Doc | None:
        """Apply an update, and return `returning` of the result, or `None` if nothing matched."""
        if flush_first:
            self.gateway.flush_for_write(self)
        try:
            # Most documents exist, so the first attempt does without the fields of a new one.
            document = self.gateway.update_one(self, update, conditions, False, returning)
            if document is not None or not create or not self.can_create:
                return document
            if self.upserts and not conditions:
                return self.gateway.update_one(self, update, conditions, True, returning)
        except OperationFailure as error:
            raise translate_error(self.label, error)  # noqa: B904  # It names its own cause.
        self.create()
        return self.update(update, conditions, returning, flush_first=False)

    def create(self) -> None:
        """Store the document, with nothing in its trackers, unless it is there."""
        if not self.upserts:
            forget_orphans(self.collections, [self.match["_id"]])
        self.gateway.apply_all([Change(self, {}, {}, upsert=True)])


def document_ref(collections: ModelCollections, owner_id: Any) -> DocumentRef:
    documents = collections.documents
    return DocumentRef(collections, documents, {"_id": owner_id}, documents.name)


def row_ref(collections: ModelCollections, owner_id: Any, row: RowKey) -> DocumentRef:
    match = {collections.owner_field: owner_id, "ns": row[0], "key": row[1]}
    return _dependent(collections, collections.rows, match, owner_id, row)


def slot_ref(
    collections: ModelCollections, owner_id: Any, tracker: str, row: RowKey | None, start: int
) -> DocumentRef:
    ns, key = row or (None, None)
    match = {"tracked_id": owner_id, "tracker": tracker, "ns": ns, "key": key}
    match["minute"] = start // MINUTE
    return _dependent(collections, collections.sketches, match, owner_id, row)


def _dependent(
    collections: ModelCollections, gateway: Gateway, match: Doc, owner_id: Any, row: RowKey | None
) -> DocumentRef:
    def new() -> Doc:
        """Derive the id from the key, so that it stays single even if its index is dropped."""
        encoded = bson.encode(match, False, gateway.codec_options)
        return {"_id": ObjectId(blake2b(encoded, digest_size=12).digest())}

    noun = collections.documents.name
    return DocumentRef(collections, gateway, match, noun, owner_id=owner_id, row=row, defaults=new)


def matching_rows(collections: ModelCollections, query: Doc) -> Iterator[DocumentRef]:
    """Stream the rows that match a query."""
    owner = collections.owner_field
    for row in collections.rows.find(query, {owner: 1, "ns": 1, "key": 1}, batch_size=100):
        yield row_ref(collections, row[owner], (row["ns"], row["key"]))


def matching_holders(collections: ModelCollections, query: Doc) -> Iterator[DocumentRef]:
    """Stream the rows that match a query, and then the documents that do."""
    if collections.declared.has_rows():
        yield from matching_rows(collections, query)
    for document in collections.documents.find(query, {"_id": 1}, batch_size=100):
        yield document_ref(collections, document["_id"])


def existing(collections: ModelCollections, ids: Sequence[Any]) -> set[Any]:
    """Return, frozen, those of some ids that a document has."""
    refs = [document_ref(collections, id_) for id_ in ids]
    return {hashable(ref.match["_id"]) for ref in collections.documents.find_each(refs, {"_id": 1})}


def forget_orphans(collections: ModelCollections, ids: Sequence[Any]) -> None:
    """Before documents are created, delete what earlier ones with their ids left behind.

    A TTL index or a raw command deletes only the document. What was there while there was no
    document is an orphan's, and is deleted only if no racing creator has replaced it since.
    """
    for gateway, owner in collections.found_by_id():
        for some in batches(gateway.find({owner: {"$in": list(ids)}, "ns": {"$exists": True}}), 20):
            alive = existing(collections, [left[owner] for left in some])
            same = [
                {"_id": left["_id"], "$expr": {"$eq": ["$$ROOT", {"$literal": left}]}}
                for left in some
                if hashable(left[owner]) not in alive
            ]
            if not same:
                break
            gateway.delete_many({"$or": same})
