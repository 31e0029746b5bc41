"""Deleting the side documents of owners that are gone, so that no new owner inherits them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..values.bson_values import batches, hashable
from .collections import ModelCollections
from .refs import DocumentRef, document_ref

# Orphans are deleted by a filter that quotes each of them whole, so a command names only a few.
_ORPHANS_PER_DELETE = 20
_IDS_PER_QUERY = 1000


class UpsertRef(DocumentRef):
    """The ref of an owner that a write creates if it is missing."""

    @property
    def plain_upsert_is_safe(self) -> bool:
        """An upsert is not safe if the caller chose the `_id` and the model has side documents.

        A deleted document with that id may have left side documents, which `create` removes first.
        """
        return "_id" not in self.match or not self.collections.side_document_collections()

    def create(self) -> None:
        if not self.plain_upsert_is_safe:
            delete_orphans(self.collections, [self.match["_id"]])
        super().create()


def existing_ids(collections: ModelCollections, ids: Sequence[object]) -> set[Hashable]:
    """Return the ids that belong to a stored owner, each in the form that `hashable` gives."""
    refs = [document_ref(collections, owner_id) for owner_id in ids]
    stored = collections.documents.find_each(refs, {"_id": 1})
    return {hashable(ref.match["_id"]) for ref in stored}


def delete_side_data_of_missing(collections: ModelCollections, ids: Sequence[object]) -> None:
    """Delete what the side collections have for each of the ids that no stored owner has."""
    for batch in batches(ids, _IDS_PER_QUERY):
        stored_ids = existing_ids(collections, batch)
        collections.delete_side_data([id_ for id_ in batch if hashable(id_) not in stored_ids])


def delete_orphans(collections: ModelCollections, ids: Sequence[object]) -> None:
    """Delete the side documents that deleted owners left, before their ids are used again.

    A TTL index or a raw command deletes only the owner. Its side documents are then *orphans*, and
    a new owner with the same id would inherit their counts.

    Another process may be creating the same owner, and writing new side documents. So a side
    document is read first, its owner is then seen to be missing, and the side document is deleted
    only if it is still exactly as it was read.
    """
    for gateway, owner_field in collections.side_document_collections():
        query = {owner_field: {"$in": list(ids)}, "ns": {"$exists": True}}
        for side_documents in batches(gateway.find(query), _ORPHANS_PER_DELETE):
            stored_ids = existing_ids(collections, [side[owner_field] for side in side_documents])
            unchanged_orphans = [
                {"_id": side["_id"], "$expr": {"$eq": ["$$ROOT", {"$literal": side}]}}
                for side in side_documents
                if hashable(side[owner_field]) not in stored_ids
            ]
            if not unchanged_orphans:
                break
            gateway.delete_many({"$or": unchanged_orphans})
