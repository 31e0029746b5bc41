"""Finding the documents that an `erase` or a `clear` over many documents has to change.

A few queries serve a whole batch. They also find what an interrupted run has left in rows and in
the history, so that running it again finishes the job.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from .._time.spans import FOREVER, Span
from ..errors import CorruptDataError
from . import rows
from .decoding import Decoder
from .documents import Doc, batches, frozen
from .format import TrackerFormat
from .gateway import Gateway
from .pipelines.expressions import inside, is_empty, is_hash
from .refs import document_ref
from .row_filter import RowFilter, any_of
from .scope import BATCH, Scope
from .sketches.reading import starting_in


def documents_to_change(
    scope: Scope, projection: Doc, span: Span, filters: Sequence[RowFilter] | None
) -> Iterator[Doc]:
    """Stream the documents that have anything in a span. With `filters`, only those rows count."""
    scope.collections.documents.require_server()
    for documents in batches(scope.documents(projection, {}), BATCH):
        search = _Search(scope, [document["_id"] for document in documents], span, filters)
        if scope.fmt.hashes:
            search.in_holders()
        else:
            search.in_sketches()
        for document in documents:
            if frozen(document["_id"]) not in search.untouched:
                yield document


class _Search:
    """One batch of documents. Each query asks only about those in which nothing was found yet."""

    def __init__(
        self, scope: Scope, ids: list[Any], span: Span, filters: Sequence[RowFilter] | None
    ) -> None:
        self.untouched = {frozen(id_): id_ for id_ in ids}
        self._collections, self._fmt, self._span = scope.collections, scope.fmt, span
        self._chosen_rows = None if filters is None else any_of(filters)

    def in_holders(self) -> None:
        collections, fmt, days = self._collections, self._fmt, self._span.utc_days
        if self._chosen_rows is None:
            # The ledger has an erase's entry only until that erase has released its keys.
            is_releasing = {f"{fmt.once_path}.keys": {"$elemMatch": {"key": None}}}
            self._find(collections.documents, "_id", self._may_have_slots(), is_releasing)
        if collections.declared.has_rows():
            collections.check_owner_field()
            is_left_empty = {"$or": [fmt.empty_filter(), rows.unused(collections)]}
            self._find(
                collections.rows, collections.owner_field, self._may_have_slots(), is_left_empty
            )
        chunks = {"tracker": fmt.path, "first": {"$lt": days.stop}, "last": {"$gte": days.start}}
        self._find(collections.history, "tracked_id", chunks)

    def in_sketches(self) -> None:
        collections, fmt = self._collections, self._fmt
        if self._chosen_rows is None and self._span == FOREVER:
            self._mark(collections.documents, "_id", {fmt.merged: {"$exists": True}})
        slots = {"tracker": fmt.name, **starting_in(self._span)}
        self._mark(collections.sketches, "tracked_id", slots)

    def _find(
        self, gateway: Gateway, owner: str, candidates: Doc, unfinished: Doc | None = None
    ) -> None:
        """Note the owners of the candidates that have a slot in the span, and of the unfinished."""
        if self._span == FOREVER:
            self._mark(
                gateway, owner, {"$or": [candidates, unfinished]} if unfinished else candidates
            )
            return
        # The first and the last UTC day may be only partly in the span, so the client has to look.
        projection = self._fmt.projection() | {owner: 1}
        for holder in gateway.stream(self._query(owner, candidates), projection, batch_size=100):
            if frozen(holder[owner]) in self.untouched and self._has_slots(holder, holder[owner]):
                del self.untouched[frozen(holder[owner])]
        if unfinished:
            self._mark(gateway, owner, unfinished)

    def _mark(self, gateway: Gateway, owner: str, condition: Doc) -> None:
        """Note the owners of all that matches a condition."""
        pipeline = [{"$match": self._query(owner, condition)}, {"$group": {"_id": f"${owner}"}}]
        for found in gateway.aggregate(pipeline, batchSize=BATCH + 1):
            self.untouched.pop(frozen(found["_id"]), None)

    def _query(self, owner: str, condition: Doc) -> Doc:
        own = {owner: {"$in": list(self.untouched.values())}}
        return {"$and": [own, self._chosen_rows or {}, condition]}

    def _may_have_slots(self) -> Doc:
        """Match a holder that has any of the span's UTC days or, for a clear, any field at all."""
        fmt = self._fmt
        if self._span == FOREVER:
            return {"$or": [{field: {"$exists": True}} for field in fmt.fields]}
        return {"$or": [_has_days(hash_, self._span.utc_days) for hash_ in _whole_hashes(fmt)]}

    def _has_slots(self, holder: Doc, owner_id: Any) -> bool:
        span = self._span
        try:
            starts = Decoder(self._fmt, holder).timeline(span.utc_days).starts
        except CorruptDataError as error:
            label = document_ref(self._collections, owner_id).label
            raise CorruptDataError(f"In {label}: {error}") from error
        return any(span.start <= start < span.end for start in starts)


def _whole_hashes(fmt: TrackerFormat) -> list[str]:
    """Return the hashes that have every day, and not only the parts of its hours."""
    return [hash_ for hash_, codec in fmt.hashes.items() if hash_ not in codec.sub_hour_hashes]


def _has_days(hash_: str, days: range) -> Doc:
    """Match a holder whose hash has any of some days, or is corrupt."""
    has_any = {"$not": [is_empty(inside(f"${hash_}", days))]}
    return {hash_: {"$exists": True}, "$expr": {"$cond": [is_hash(f"${hash_}"), has_any, True]}}
