"""References to single stored documents.

A *ref* says how commands find one owner or one side document, and whether a write may
create that document. Making a ref does no I/O.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from hashlib import blake2b

import bson
from bson import ObjectId
from pymongo.errors import OperationFailure

from ...errors import RefusedError, TrackingError
from ..values.bson_values import PLAIN_TYPES, BsonValue, Doc, equal_to, hashable
from .collections import ModelCollections
from .failures import translate_error
from .gateway import Change, Gateway, Update

# An aggregate's name and one of its keys, such as `("browsers", "firefox")`. A row stores the two
# in its fields `ns` and `key`.
RowKey = tuple[str, str]

# A collation changes only how text is compared, so it cannot affect values of these types.
_NON_TEXT_TYPES = frozenset([ObjectId, int])


class DocumentRef:
    """One stored document, and the commands that read or update it.

    Args:
        collections: The collections of the owner's model.
        gateway: The collection that has this document.
        match: The stored values that identify the document, such as `{"_id": ...}`.
        noun: What error messages call the owner, such as "Page".
        conditions: A further filter that the document must match.
        defaults: A function that returns the other fields of a new document. If it is given, a
            write creates the document when it is missing.
        owner_id: For a side document, the id of its owner. `None` for an owner.
        row: The aggregate key that a side document belongs to, if any.
        missing: Makes the error for a missing document, given the message.

    Attributes:
        filter: The query that finds the document, made of `match` and `conditions`.
        can_create: Whether a write creates the document when it is missing.
        is_side_document: Whether the document is a row or a sketch's open document.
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
        owner_id: object = None,
        row: RowKey | None = None,
        missing: Callable[[str], TrackingError] = RefusedError,
    ) -> None:
        self.collections = collections
        self.gateway = gateway
        self.match = match
        self.row = row
        self.can_create = defaults is not None
        self.is_side_document = owner_id is not None
        self._defaults = defaults
        self._owner_id = owner_id
        self._noun = noun
        self._conditions = conditions
        self._missing_error = missing
        self.filter: Doc = {}
        for field, value in match.items():
            self.filter[field] = equal_to(value)
        if conditions:
            self.filter.update(conditions)

    @property
    def label(self) -> str:
        """How error messages and logs name the document. Long values are cut short."""
        if not self.is_side_document:
            return f"{self._noun} {self.match.get('_id', self.match)!r:.200}"
        owner = f"{self._noun} {self.owner_id!r:.200}"
        if self.row is None:
            return f"the sketches of {owner}"
        ns, key = self.row
        return f"the {ns[:300]} row {key[:100]!r} of {owner}"

    @cached_property
    def on_insert(self) -> Doc:
        """The fields that a new document gets, besides the fields of `match`."""
        return self._defaults() if self._defaults else {}

    @cached_property
    def shape(self) -> Hashable:
        """Everything about the ref but its values. Refs of equal shape can share a command."""
        return self.gateway, tuple(self.match), hashable(self._conditions), self.can_create

    @cached_property
    def values(self) -> tuple[Hashable, ...]:
        """The values of `match` as a query would return them, for comparing with its results.

        For example, a datetime loses its microseconds when it is stored.
        """
        match = self.match
        if any(type(value) not in PLAIN_TYPES for value in match.values()):
            options = self.gateway.codec_options
            match = bson.decode(bson.encode(match, codec_options=options), options)
        return tuple(map(hashable, match.values()))

    @cached_property
    def identity(self) -> Hashable:
        """A dict key that is equal for two refs that find the same document in the same way."""
        # A frozenset caches its hash, whereas a tuple computes its hash for every lookup.
        return frozenset([(self.shape, self.values)])

    @property
    def options(self) -> Doc:
        """The options that a command needs to use the unique index that an upsert relies on.

        This is empty unless the ref is an owner's, from `upsert()` by fields other than the id.
        """
        if not self.can_create or self.is_side_document or "_id" in self.match:
            return {}
        return self.collections.unique_index_options(frozenset(self.match))

    @property
    def is_collated(self) -> bool:
        """Whether a collation applies, so that "Ann" in `match` may find a stored "ann"."""
        if self.is_side_document or _NON_TEXT_TYPES.issuperset(map(type, self.match.values())):
            return False
        return bool(self.options) or self.collections.is_collated

    @property
    def owner_id(self) -> BsonValue:
        """The owner's `_id`, exactly as rows and chunks store it.

        This is `None` if only the server knows the id: when `match` has no `_id`, or when a
        collation lets the stored id be spelled differently.
        """
        if self.is_side_document:
            return self._owner_id
        return self.match["_id"] if "_id" in self.match and not self.is_collated else None

    @property
    def plain_upsert_is_safe(self) -> bool:
        """Whether a plain MongoDB upsert may create the document. Otherwise only `create` may."""
        return self.can_create

    def missing_error(self, detail: str | None = None) -> TrackingError:
        """Return the error for a document that was not found. `detail` follows its label."""
        if not detail:
            detail = f"is not in {self.gateway.collection.full_name}. It may have been deleted"
        return self._missing_error(f"{self.label} {detail}.")

    def find(self, projection: Doc, conditions: Doc | None = None) -> Doc | None:
        """Fetch the document. Return `None` if it is missing or does not match `conditions`."""
        return self.gateway.find_one(self, projection, conditions or {})

    def find_owner_id(self) -> BsonValue:
        """Return `owner_id`, with a query if necessary. `None` if that query finds no document."""
        if self.owner_id is not None:
            return self.owner_id
        document = self.find({"_id": 1})
        return None if document is None else document.get("_id")

    def update(
        self,
        update: Update,
        conditions: Doc,
        returning: Doc | None = None,
        *,
        create: bool = False,
        flush_first: bool = True,
    ) -> Doc | None:
        """Apply an update to the document.

        Args:
            update: MongoDB's update operators, or a pipeline.
            conditions: A further filter that the document must match.
            returning: A projection of the fields to return, as the update left them.
            create: Whether to create a missing document. This also requires `can_create`.
            flush_first: Whether the buffered writes must be sent before this update.

        Returns:
            The fields that were asked for, which is an empty dict without `returning`. The result
            is `None` if the document is missing or does not match `conditions`.
        """
        gateway = self.gateway
        if flush_first:
            gateway.flush_for_write(self)
        try:
            # Most documents exist, so the first attempt saves building the fields of a new one.
            document = gateway.update_one(
                self, update, conditions, upsert=False, returning=returning
            )
            if document is not None or not create or not self.can_create:
                return document
            # With conditions, an upsert would take a document that fails them for a missing one.
            if self.plain_upsert_is_safe and not conditions:
                return gateway.update_one(
                    self, update, conditions, upsert=True, returning=returning
                )
        except OperationFailure as error:
            raise translate_error(self.label, error)  # noqa: B904  # It sets the cause itself.

        # No upsert was possible, so create an empty document and then try the update once more.
        self.create()
        return self.update(update, conditions, returning, flush_first=False)

    def create(self) -> None:
        """Store the document with empty trackers, unless it already exists."""
        self.gateway.apply_all([Change(self, update={}, conditions={}, upsert=True)])


def document_ref(collections: ModelCollections, owner_id: object) -> DocumentRef:
    """Return the ref of the owner that has an id. A write never creates this document."""
    documents = collections.documents
    return DocumentRef(collections, documents, {"_id": owner_id}, documents.name)


def row_ref(collections: ModelCollections, owner_id: object, row: RowKey) -> DocumentRef:
    """Return the ref of an owner's row for one aggregate key. A write creates the row."""
    ns, key = row
    match = {collections.owner_field: owner_id, "ns": ns, "key": key}
    return side_ref(collections, collections.rows, match, owner_id, row)


def side_ref(
    collections: ModelCollections,
    gateway: Gateway,
    match: Doc,
    owner_id: object,
    row: RowKey | None,
    first_fields: Callable[[], Doc] = dict,
) -> DocumentRef:
    """Return the ref of a side document. A write creates the document, with `first_fields`."""

    def defaults() -> Doc:
        # The id is a hash of `match`, which prevents duplicates even without the unique index.
        encoded = bson.encode(match, codec_options=gateway.codec_options)
        return {"_id": ObjectId(blake2b(encoded, digest_size=12).digest()), **first_fields()}

    noun = collections.documents.name
    return DocumentRef(
        collections, gateway, match, noun, owner_id=owner_id, row=row, defaults=defaults
    )


def matching_rows(collections: ModelCollections, query: Doc) -> Iterator[DocumentRef]:
    """Yield a ref for each row that matches a query."""
    owner_field = collections.owner_field
    for row in collections.rows.find(query, {owner_field: 1, "ns": 1, "key": 1}, batch_size=100):
        yield row_ref(collections, row[owner_field], (row["ns"], row["key"]))


def matching_holders(collections: ModelCollections, query: Doc) -> Iterator[DocumentRef]:
    """Yield a ref for each row that matches a query, and then for each owner that matches it."""
    if collections.declared.has_rows():
        yield from matching_rows(collections, query)
    for document in collections.documents.find(query, {"_id": 1}, batch_size=100):
        yield document_ref(collections, document["_id"])
