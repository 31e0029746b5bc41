"""Which counts a document has after it is inserted.

A new document starts with no counts, even if a deleted document with the same id left some in the
side collections. A stored document that is inserted into another collection, as by `switch_db`
and `save`, is a *copy*. A copy gets the counts that its original has on the server at that moment.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

from mongoengine import Document
from pymongo.errors import ConnectionFailure, PyMongoError

from .._storage.encoding.format import WRITERS
from .._storage.history.chunks import ATTEMPTS
from .._storage.server.collections import ModelCollections
from .._storage.server.gateway import Change
from .._storage.server.orphans import delete_orphans, delete_side_data_of_missing, existing_ids
from .._storage.server.refs import DocumentRef, document_ref
from .._storage.sketches.documents import HAS_CONVERTED
from .._storage.values.bson_values import batches, hashable
from ..errors import RefusedError, TrackingError
from .locating import collections_of, stored_id
from .schema import schema_of
from .state import copy_totals, state_of

_IDS_PER_QUERY = 1000
_SIDE_DOCUMENTS_PER_WRITE = 100


@contextmanager
def inserting(documents: Sequence[Document], target: ModelCollections) -> Iterator[None]:
    """Wrap the insert of some instances into `target`, so that each arrives with its counts."""
    ids = [stored_id(document) for document in documents if document.pk is not None]
    for batch in batches(ids, _IDS_PER_QUERY):
        delete_orphans(target, batch)

    originals = []
    for document in documents:
        source = _prepare_counts(document, target)
        if source is not None:
            originals.append((source, stored_id(document)))

    try:
        # Side documents go first, so that no copy lacks them if the insert stops halfway. Where
        # the id is in use, the insert will fail, and the existing document must keep its own.
        ids_in_use = existing_ids(target, [owner_id for _, owner_id in originals])
        for source, owner_id in originals:
            if hashable(owner_id) not in ids_in_use:
                _copy_side_documents(source, target, owner_id)
        yield
    except Exception as error:
        # `_prepare_counts` may have emptied the counts of a document that still exists.
        for state in map(state_of, documents):
            if state.origin is not None and state.stored:
                state.reset(raw={}, requested=frozenset())
        # After a lost connection the insert may still arrive, and it then needs its side documents.
        if not isinstance(error, ConnectionFailure):
            _delete_unused_copies(target, [owner_id for _, owner_id in originals])
        raise


def _delete_unused_copies(target: ModelCollections, owner_ids: list[object]) -> None:
    """Delete the side documents that were copied for the owners that were then not inserted."""
    # The insert's own error matters more. If it has aborted a transaction, nothing is left anyway.
    with suppress(PyMongoError, TrackingError):
        delete_side_data_of_missing(target, owner_ids)


def _prepare_counts(document: Document, target: ModelCollections) -> ModelCollections | None:
    """Give an instance the counts and total fields that it is to be inserted with.

    Return the collections of the original if the instance is a copy, and otherwise `None`.
    """
    state = state_of(document)
    schema = schema_of(type(document))
    owner_id = stored_id(document)
    if owner_id is None and state.raw:
        # It was built from JSON without an id. Its counts are not inserted, so its totals are 0.
        copy_totals(document, schema.totals, {})
    if state.origin is None or not state.stored:
        return None

    source = collections_of(type(document), state.origin)
    is_copy = source.documents.collection != target.documents.collection
    if is_copy:
        wanted = [*(schema.stored_fields - {WRITERS}), *(total.path for total in schema.totals)]
        counts = document_ref(source, owner_id).find(dict.fromkeys(wanted, 1)) or {}
    else:  # An insert into the same collection succeeds only if the original has been deleted.
        counts = {}
    state.reset(raw=counts, requested=schema.stored_fields)
    copy_totals(document, schema.totals, counts)
    return source if is_copy else None


def _copy_side_documents(
    source: ModelCollections, target: ModelCollections, owner_id: object
) -> None:
    """Copy everything that one document has in the side collections.

    The collections are copied one after another. If counts move between documents meanwhile, the
    copy could have those counts twice or not at all. The copying then starts again.
    """
    for _ in range(ATTEMPTS):
        places_before = _places_of_counts(source, owner_id)
        _copy_each_collection(source, target, owner_id)
        if _places_of_counts(source, owner_id) == places_before:
            return
        delete_side_data_of_missing(target, [owner_id])
    raise RefusedError(
        f"Writers kept changing the history of {document_ref(source, owner_id).label}, so the "
        "document was not copied. Stop them, and try again."
    )


def _places_of_counts(collections: ModelCollections, owner_id: object) -> set[Hashable]:
    """Return something that changes when counts move into a chunk or a pack, but not by a write."""
    of_owner = {"tracked_id": {"$eq": owner_id}}
    found = list(collections.history.find(of_owner, {"_id": 1}))
    if collections.declared.has_sketches():
        found += collections.sketches.find(of_owner | HAS_CONVERTED, {"converted": 1})
    return set(map(hashable, found))


def _copy_each_collection(
    source: ModelCollections, target: ModelCollections, owner_id: object
) -> None:
    for (originals, owner_field), (copies, _) in zip(
        source.side_collections(), target.side_collections(), strict=True
    ):
        side_documents = originals.find({owner_field: {"$eq": owner_id}})
        for batch in batches(side_documents, _SIDE_DOCUMENTS_PER_WRITE):
            changes = []
            for fields in batch:
                match = {"_id": fields.pop("_id"), owner_field: fields.pop(owner_field)}
                ref = DocumentRef(target, copies, match, copies.name)
                changes.append(Change(ref, {"$set": fields}, {}, upsert=True))
            target.prepare(copies)
            copies.apply_all(changes)
