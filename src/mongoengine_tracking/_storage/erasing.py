"""`erase` and `clear` over the documents of a queryset.

For each batch of documents, a few queries find the documents that have something to remove. The
queries also find what an interrupted run has left in rows and in the history, so running the call
again finishes the job. The documents that were found are then changed a hundred at a time.
"""

from collections.abc import Iterator, Sequence

from .._time.spans import FOREVER, Span
from ..errors import CorruptDataError
from .decoding import Decoder, corrupt_in
from .document_store import DocumentStore, finish_replacement
from .documents import Doc, batches, get_path, hashable
from .gateway import Gateway
from .history import chunks
from .metering.corrections import detach_keys_from_rows, finish_correction
from .refs import DocumentRef, document_ref
from .replacing import Replacement, clear_in_rows, emptied_rows_filter
from .request import Request
from .rows import RowFilter, query_to_clear
from .scope import BATCH, Scope
from .sketches import starting_in
from .store import Storage

# How many documents are changed in one step.
_DOCUMENTS_PER_STEP = 100
_EXISTS = {"$exists": True}


class Erasure:
    """The removal of a span of time from one tracker in many documents.

    Args:
        storage: The tracker's storage.
        scope: The tracker and the documents.
        span: The time to remove. It is `FOREVER` for a clear.
        rows: If given, only these rows and their pairs are cleared, and the totals stay.
    """

    def __init__(
        self, storage: Storage, scope: Scope, span: Span, rows: RowFilter | None = None
    ) -> None:
        self._storage = storage
        self._scope = scope
        self._span = span
        self._rows = rows
        self._collections = scope.collections
        self._fmt = scope.fmt
        self._rows_query = {} if rows is None else query_to_clear(rows)
        self._clears_everything = span == FOREVER and rows is None

    def run(self, shard_key: Sequence[str]) -> Iterator[int]:
        """Do the removal step by step, and yield how many documents each step has changed.

        `shard_key` has the stored paths of the model's shard key, which each update must name.
        """
        self._collections.documents.require_server()
        for refs in batches(self._documents_to_change(shard_key), _DOCUMENTS_PER_STEP):
            if not self._fmt.is_in_owner:
                self._delete_sketch_slots(refs)
            elif self._rows is not None:
                self._clear_rows(refs, self._rows)
            else:
                self._erase_span(refs)
            yield len(refs)

    # Changing the documents

    def _erase_span(self, refs: list[DocumentRef]) -> None:
        """Erase the span in each owner, and then in the rows and chunks of all of them together."""
        replacement = Replacement(self._fmt, self._span, amounts={})
        stores = [self._store_of(ref) for ref in refs]
        chunks.restore_each(refs, self._fmt, self._span)  # This saves commands for each owner.
        for store in stores:
            document = store.replace_in_owner(replacement)
            if document is not None:
                finish_correction(store, document)
        has_rows = self._collections.declared.has_rows()
        finish_replacement(
            stores, _ids_of(refs), replacement, in_all_rows=has_rows, may_have_chunks=True
        )

    def _clear_rows(self, refs: list[DocumentRef], rows: RowFilter) -> None:
        for ref in refs:
            detach_keys_from_rows(self._store_of(ref), rows)
        clear_in_rows(self._collections, _ids_of(refs), self._fmt, rows)

    def _delete_sketch_slots(self, refs: list[DocumentRef]) -> None:
        collections = self._collections
        in_batch = {"$in": _ids_of(refs)}
        collections.sketches.delete_many({"tracked_id": in_batch, **self._sketch_slots_query()})
        if self._clears_everything:
            collections.documents.update_many({"_id": in_batch}, {"$unset": {self._fmt.merged: 1}})

    def _sketch_slots_query(self) -> Doc:
        return {"tracker": self._fmt.name, **starting_in(self._span), **self._rows_query}

    def _store_of(self, ref: DocumentRef) -> DocumentStore:
        store = self._storage.store(self._fmt, lambda: ref, None)
        assert isinstance(store, DocumentStore)
        return store

    # Finding the documents to change

    def _documents_to_change(self, shard_key: Sequence[str]) -> Iterator[DocumentRef]:
        """Yield a ref for each document that has something to remove."""
        gateway = self._collections.documents
        selected = self._scope.documents(dict.fromkeys(shard_key, 1), condition={})
        for documents in batches(selected, BATCH):
            ids = [document["_id"] for document in documents]
            if self._fmt.is_in_owner:
                affected_ids = set(map(hashable, self._affected_by_holders(ids)))
            else:
                affected_ids = set(map(hashable, self._affected_by_sketches(ids)))
            for document in documents:
                if hashable(document["_id"]) in affected_ids:
                    match = {path: get_path(document, path) for path in (*shard_key, "_id")}
                    yield DocumentRef(self._collections, gateway, match, gateway.name)

    def _affected_by_sketches(self, ids: list[object]) -> Iterator[object]:
        """Yield the ids of the owners whose sketch has something to remove. An id may repeat."""
        collections = self._collections
        slots = self._sketch_slots_query()
        yield from self._owners_matching(collections.sketches, "tracked_id", ids, slots)
        if self._clears_everything:
            has_merge_record = {self._fmt.merged: _EXISTS}
            yield from self._owners_matching(collections.documents, "_id", ids, has_merge_record)

    def _affected_by_holders(self, ids: list[object]) -> Iterator[object]:
        """Yield the ids with something to remove in an owner, row or chunk. An id may repeat."""
        collections = self._collections
        fmt = self._fmt
        has_tracker = {"$or": [{field: _EXISTS} for field in fmt.fields]}

        if self._rows is None:
            yield from self._owners_with_slots(collections.documents, "_id", ids, has_tracker)
            # An erase puts an entry with no key in the ledger, until it has released the span's
            # `once` keys. Such an entry shows that an earlier erase was interrupted.
            is_releasing = {f"{fmt.once_path}.keys": {"$elemMatch": {"key": None}}}
            yield from self._owners_matching(collections.documents, "_id", ids, is_releasing)

        if collections.declared.has_rows():
            collections.check_owner_field()
            owner_field = collections.owner_field
            used_rows = {"$and": [self._rows_query, has_tracker]}
            yield from self._owners_with_slots(collections.rows, owner_field, ids, used_rows)
            emptied_rows = {"$and": [self._rows_query, emptied_rows_filter(collections, fmt)]}
            yield from self._owners_matching(collections.rows, owner_field, ids, emptied_rows)

        chunks_in_span = chunks.overlapping(fmt, self._span) | self._rows_query
        yield from self._owners_with_slots(collections.history, "tracked_id", ids, chunks_in_span)

    def _owners_with_slots(
        self, gateway: Gateway, owner_field: str, ids: list[object], condition: Doc
    ) -> Iterator[object]:
        """Yield the owner's id of each holder that matches a condition and has a slot to remove."""
        span = self._span
        if span == FOREVER:  # A clear also removes fields that are empty or corrupt.
            yield from self._owners_matching(gateway, owner_field, ids, condition)
            return

        # The client looks for the slots, because searching the days would cost the server far more
        # than sending them.
        request = Request(totals=[span])
        projection = self._fmt.projection_for(request) | {owner_field: 1}
        query = {owner_field: {"$in": ids}, **condition}
        max_time_ms = self._scope.max_time_ms
        for holder in gateway.stream(query, projection, batch_size=BATCH, max_time_ms=max_time_ms):
            try:
                timeline = Decoder(self._fmt, holder).timeline(request.days, request.cut_days)
            except CorruptDataError as error:
                label = document_ref(self._collections, holder[owner_field]).label
                raise corrupt_in(label, error) from error
            if any(span.start <= start < span.end for start in timeline.starts):
                yield holder[owner_field]

    def _owners_matching(
        self, gateway: Gateway, owner_field: str, ids: list[object], condition: Doc
    ) -> Iterator[object]:
        """Yield each id that is in `owner_field` of some document that matches a condition."""
        pipeline = [
            {"$match": {owner_field: {"$in": ids}, **condition}},
            {"$group": {"_id": f"${owner_field}"}},
        ]
        options = self._scope.pipeline_options
        for group in gateway.aggregate(pipeline, batchSize=BATCH + 1, **options):
            yield group["_id"]


def _ids_of(refs: list[DocumentRef]) -> list[object]:
    return [ref.match["_id"] for ref in refs]
