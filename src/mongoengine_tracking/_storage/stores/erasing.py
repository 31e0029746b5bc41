"""`erase` and `clear` over the documents of a queryset.

For each batch of documents, a few queries find the documents that have something to remove. The
queries also find what an interrupted run has left in side documents, so running the call again
finishes the job. The documents that were found are then changed a hundred at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ..._time.spans import Span
from ..reading.scope import BATCH, Scope
from ..server.gateway import Gateway
from ..server.refs import DocumentRef
from ..server.rows import RowFilter, query_to_clear
from ..values.bson_values import Doc, batches, get_path, hashable

# How many documents are changed in one step.
_DOCUMENTS_PER_STEP = 100


class ErasingLayout(Protocol):
    """The part of a `StorageLayout` that an `Erasure` uses."""

    def owners_to_erase(self, erasure: Erasure, ids: list[object]) -> Iterator[object]:
        """Yield each of the ids whose owner has something to remove. An id may repeat."""

    def erase_many(self, erasure: Erasure, refs: list[DocumentRef]) -> None:
        """Do the removal in the given owners, and in their side documents."""


class Erasure(NamedTuple):
    """The removal of a span of time from one tracker in many documents.

    Args:
        scope: The tracker and the documents.
        span: The time to remove. It is `FOREVER` for a clear.
        rows: If given, only these rows and their pairs are cleared, and the totals stay.
    """

    scope: Scope
    span: Span
    rows: RowFilter | None = None

    @property
    def rows_query(self) -> Doc:
        """A filter for the side documents of the chosen keys, or for all side documents."""
        return {} if self.rows is None else query_to_clear(self.rows)

    def run(self, storage: ErasingLayout, shard_key: Sequence[str]) -> Iterator[int]:
        """Do the removal step by step, and yield how many documents each step has changed.

        `shard_key` has the stored paths of the model's shard key, which each update must name.
        """
        self.scope.collections.documents.require_server()
        for refs in batches(self._documents_to_change(storage, shard_key), _DOCUMENTS_PER_STEP):
            storage.erase_many(self, refs)
            yield len(refs)

    def owners_matching(
        self, gateway: Gateway, owner_field: str, ids: list[object], condition: Doc
    ) -> Iterator[object]:
        """Yield each id that is in `owner_field` of some document that matches a condition."""
        pipeline = [
            {"$match": {owner_field: {"$in": ids}, **condition}},
            {"$group": {"_id": f"${owner_field}"}},
        ]
        options = self.scope.pipeline_options
        for group in gateway.aggregate(pipeline, batchSize=BATCH + 1, **options):
            yield group["_id"]

    def _documents_to_change(
        self, storage: ErasingLayout, shard_key: Sequence[str]
    ) -> Iterator[DocumentRef]:
        """Yield a ref for each document that has something to remove."""
        collections = self.scope.collections
        gateway = collections.documents
        selected = self.scope.documents(dict.fromkeys(shard_key, 1), condition={})
        for documents in batches(selected, BATCH):
            ids = [document["_id"] for document in documents]
            affected_ids = set(map(hashable, storage.owners_to_erase(self, ids)))
            for document in documents:
                if hashable(document["_id"]) in affected_ids:
                    match = {path: get_path(document, path) for path in (*shard_key, "_id")}
                    yield DocumentRef(collections, gateway, match, gateway.name)
