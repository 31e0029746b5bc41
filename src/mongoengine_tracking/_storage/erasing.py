"""`erase` and `clear` over many documents.

A few queries find which documents of a batch have something to remove. They also find what an
interrupted run has left in rows and in the history, so that running it again finishes the job.
Those documents then take the steps of one document's `replace` or `clear_rows` together.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._time.spans import FOREVER, Span
from ..errors import CorruptDataError
from .decoding import Decoder, corrupt_in
from .document_store import DocumentStore
from .documents import Doc, batches, get_path, hashable
from .gateway import Gateway
from .history import chunks
from .metering.ledger import detach_keys_from_rows, finish_key_release
from .refs import DocumentRef, document_ref
from .replacing import Replacement, clear_in_rows, emptied_rows_filter, replace_in_side_documents
from .request import Request
from .rows import RowFilter, any_of
from .scope import BATCH, Scope
from .sketches import starting_in
from .store import Storage

_CHANGED_TOGETHER = 100
_EXISTS = {"$exists": True}


class Erasure:
    """The removal of a span from some documents. With `filters`, only those rows are cleared."""

    def __init__(
        self, storage: Storage, scope: Scope, span: Span, filters: Sequence[RowFilter] = ()
    ) -> None:
        self._storage, self._span, self._filters = storage, span, filters
        self._scope, self._collections, self._fmt = scope, scope.collections, scope.fmt
        self._chosen_rows = any_of(filters) if filters else {}

    def run(self, shard_key: Sequence[str]) -> Iterator[int]:
        """Yield how many documents each step has changed. `shard_key` is in stored paths."""
        self._collections.documents.require_server()
        for refs in batches(self._to_change(shard_key), _CHANGED_TOGETHER):
            if not self._fmt.hashes:
                self._delete_slots(refs)
            elif self._filters:
                self._clear_rows(refs)
            else:
                self._replace(refs)
            yield len(refs)

    def _replace(self, refs: list[DocumentRef]) -> None:
        change = Replacement(self._fmt, self._span, {})
        stores = [self._store(ref) for ref in refs]
        chunks.restore_each(refs, self._fmt, self._span)
        for store in stores:
            if (document := store.replace_own(change)) is not None:
                finish_key_release(store, document)
        has_rows = self._collections.declared.has_rows()
        replace_in_side_documents(
            self._collections, _ids(refs), change, has_rows=has_rows, archived=True
        )
        if self._span == FOREVER:
            for store in stores:
                store.drop_fields()

    def _clear_rows(self, refs: list[DocumentRef]) -> None:
        for ref in refs:
            detach_keys_from_rows(self._store(ref), self._filters)
        clear_in_rows(self._collections, _ids(refs), self._fmt, self._filters)

    def _delete_slots(self, refs: list[DocumentRef]) -> None:
        ids = {"$in": _ids(refs)}
        self._collections.sketches.delete_many({"tracked_id": ids, **self._slots()})
        if self._span == FOREVER and not self._filters:
            self._collections.documents.update_many({"_id": ids}, {"$unset": {self._fmt.merged: 1}})

    def _store(self, ref: DocumentRef) -> DocumentStore:
        store = self._storage.store(self._fmt, lambda: ref, None)
        assert isinstance(store, DocumentStore)
        return store

    def _to_change(self, shard_key: Sequence[str]) -> Iterator[DocumentRef]:
        """Stream the documents that have something to remove."""
        gateway = self._collections.documents
        search = self._owners_in_holders if self._fmt.hashes else self._owners_in_sketches
        for documents in batches(self._documents(dict.fromkeys(shard_key, 1)), BATCH):
            ids = [document["_id"] for document in documents]
            found = set(map(hashable, search(ids)))
            for document in documents:
                if hashable(document["_id"]) in found:
                    match = {path: get_path(document, path) for path in (*shard_key, "_id")}
                    yield DocumentRef(self._collections, gateway, match, gateway.name)

    def _documents(self, projection: Doc) -> Iterable[Doc]:
        """Return the queryset's documents, each once.

        A cursor over the index of a total field would miss or repeat documents as they change. So
        the documents come by id. A slice has an order of its own, and is read whole beforehand.
        """
        scope = self._scope._replace(in_order=True)
        assert scope.selection is not None
        documents = scope.documents(projection, {})
        return list(documents) if scope.selection.is_slice else documents

    def _owners_in_sketches(self, ids: list[Any]) -> Iterator[Any]:
        collections = self._collections
        yield from _owners(collections.sketches, "tracked_id", ids, self._slots())
        if self._span == FOREVER and not self._filters:
            yield from _owners(collections.documents, "_id", ids, {self._fmt.merged: _EXISTS})

    def _slots(self) -> Doc:
        return {"tracker": self._fmt.name, **starting_in(self._span), **self._chosen_rows}

    def _owners_in_holders(self, ids: list[Any]) -> Iterator[Any]:
        collections, fmt = self._collections, self._fmt
        has_tracker = {"$or": [{field: _EXISTS} for field in fmt.fields]}
        if not self._filters:
            yield from self._owners_with_slots(collections.documents, "_id", ids, has_tracker)
            # A ledger has an erase's entry only until that erase has released its keys.
            is_releasing = {f"{fmt.once_path}.keys": {"$elemMatch": {"key": None}}}
            yield from _owners(collections.documents, "_id", ids, is_releasing)
        if collections.declared.has_rows():
            collections.check_owner_field()
            gateway, owner, chosen = collections.rows, collections.owner_field, self._chosen_rows
            yield from self._owners_with_slots(gateway, owner, ids, {"$and": [chosen, has_tracker]})
            emptied = emptied_rows_filter(collections, fmt)
            yield from _owners(gateway, owner, ids, {"$and": [chosen, emptied]})
        overlapping = chunks.overlapping(fmt, self._span) | self._chosen_rows
        yield from self._owners_with_slots(collections.history, "tracked_id", ids, overlapping)

    def _owners_with_slots(
        self, gateway: Gateway, owner: str, ids: list[Any], condition: Doc
    ) -> Iterator[Any]:
        """Yield the owner of each holder that matches a condition, and has a slot in the span."""
        span = self._span
        if span == FOREVER:  # A clear also removes what is empty or corrupt.
            yield from _owners(gateway, owner, ids, condition)
            return
        # Looking through the days costs the server far more than sending them.
        request = Request(totals=[span])
        projection = self._fmt.projection_for(request) | {owner: 1}
        query = {owner: {"$in": ids}, **condition}
        for holder in gateway.stream(query, projection, batch_size=BATCH):
            try:
                timeline = Decoder(self._fmt, holder).timeline(request.days, request.cut_days)
            except CorruptDataError as error:
                label = document_ref(self._collections, holder[owner]).label
                raise corrupt_in(label, error) from error
            if any(span.start <= start < span.end for start in timeline.starts):
                yield holder[owner]


def _owners(gateway: Gateway, owner: str, ids: list[Any], condition: Doc) -> Iterator[Any]:
    """Yield those of some ids that own anything which matches a condition."""
    pipeline = [{"$match": {owner: {"$in": ids}, **condition}}, {"$group": {"_id": f"${owner}"}}]
    for found in gateway.aggregate(pipeline, batchSize=BATCH + 1):
        yield found["_id"]


def _ids(refs: list[DocumentRef]) -> list[Any]:
    return [ref.match["_id"] for ref in refs]
