"""What a document takes along into another collection, a pickle or a copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._storage.collections import ModelCollections
from .._storage.documents import batches, hashable
from .._storage.format import WRITERS
from .._storage.gateway import Change
from .._storage.refs import DocumentRef, document_ref, existing, forget_orphans
from .locating import collections_of, stored_id
from .schema import schema_of
from .state import state_of, take_totals


@contextmanager
def arriving(documents: Sequence[Any], into: ModelCollections) -> Iterator[None]:
    """Around an insert: each document brings what its original holds now, and inherits nothing."""
    ids = [stored_id(document) for document in documents if document.pk is not None]
    for some in batches(ids, 1000):
        forget_orphans(into, some)
    copied = []
    for document in documents:
        state, id_ = state_of(document), stored_id(document)
        schema = schema_of(type(document))
        if id_ is None and state.raw:  # It was built from JSON with no id, and its counts stay out.
            take_totals(document, schema.totals, {})
        if state.source is None or not state.stored:
            continue
        ours = schema.stored_fields
        source, raw = collections_of(type(document), state.source.collection), {}
        # Into its own collection, an insert succeeds only if the original has been deleted.
        if source.documents.collection != into.documents.collection:
            wanted = [*(ours - {WRITERS}), *(total.path for total in schema.totals)]
            raw = document_ref(source, id_).find(dict.fromkeys(wanted, 1)) or {}
            copied.append((source, id_))
        state.raw, state.requested, state.stores = raw, ours, {}
        take_totals(document, schema.totals, raw)
    try:
        # First, so that no copy is ever without them, even if the insert stops halfway.
        taken = existing(into, [id_ for _, id_ in copied])
        for source, id_ in copied:
            if hashable(id_) not in taken:
                _copy_side_documents(source, into, id_)
        yield
    except Exception:
        for state in map(state_of, documents):
            if state.source and state.stored:  # The original may well be there.
                state.raw, state.requested, state.stores = {}, frozenset(), {}
        raise


def _copy_side_documents(source: ModelCollections, into: ModelCollections, owner_id: Any) -> None:
    for (originals, owner), (copies, _) in zip(source.sides(), into.sides(), strict=True):
        for some in batches(originals.find({owner: {"$eq": owner_id}}), 100):
            changes = []
            for each in some:
                match = {"_id": each.pop("_id"), owner: each.pop(owner)}
                ref = DocumentRef(into, copies, match, copies.name)
                changes.append(Change(ref, {"$set": each}, {}, upsert=True))
            into.prepare(copies)
            copies.apply_all(changes)
