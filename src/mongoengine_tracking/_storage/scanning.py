"""Reading a counter or a gauge from many documents, or from rows.

The server only finds them, and projects the days that are wanted. Each is then decoded as a
loaded document is, and answers the request for itself.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import CorruptDataError
from .decoding import Decoder, corrupt_in
from .documents import Doc
from .history import chunks
from .refs import DocumentRef, RowKey, row_ref
from .request import Answer, Request
from .rows import RowFilter
from .scope import BATCH, Scope
from .snapshot import Snapshot, read_uncached

# Holders wait, decoded, for one query to bring their chunks. This bounds the number of both.
_MOST_WAITING = 100


class _Holder(NamedTuple):
    """A document, or one of its rows."""

    owner_id: Any
    group: Any
    row: RowKey | None
    snapshot: Snapshot


def scan_holders(scope: Scope, request: Request) -> Iterator[Answer]:
    """Yield the answer of each document, or of each row. A document's rows come together."""
    return _Scan(scope, request).answers()


class _Scan:
    def __init__(self, scope: Scope, request: Request) -> None:
        self.scope = scope
        self.request = request
        self.fmt = scope.fmt
        self.collections = scope.collections
        self.projection = scope.fmt.projection_for(request)

    def answers(self) -> Iterator[Answer]:
        holders = self._documents() if self.scope.rows is None else self._rows(self.scope.rows)
        waiting: list[tuple[_Holder, list[Doc]]] = []
        chunk_count = 0
        for holder in self._checking_absent_hashes(holders):
            try:
                entries = holder.snapshot.missing_chunks(self.request)
            except CorruptDataError as error:
                raise corrupt_in(self._ref(holder).label, error) from error
            if not entries and not waiting:
                yield self._answer(holder, [], {})
                continue
            waiting.append((holder, entries))
            chunk_count += len(entries)
            if max(len(waiting), chunk_count) >= _MOST_WAITING:
                yield from self._answers_with_chunks(waiting)
                waiting, chunk_count = [], 0
        if waiting:
            yield from self._answers_with_chunks(waiting)

    def _documents(self) -> Iterator[_Holder]:
        condition: Doc = {}
        if not self.scope.with_empty and self.fmt.main not in self.projection:
            # Leave out the documents that were never counted, or each would have to be checked.
            fields = (*self.fmt.hashes, self.fmt.history)
            condition = {"$nor": [{field: {"$exists": False} for field in fields}]}
        group_of = self.scope.grouping.group_of
        for document in self.scope.documents(self.projection, condition):
            yield _Holder(document["_id"], group_of(document), None, self._snapshot(document))

    def _rows(self, chosen: RowFilter) -> Iterator[_Holder]:
        scope, owner_field = self.scope, self.collections.owner_field
        self.collections.check_owner_field()
        rows = scope.gateway(self.collections.rows)
        query = {**chosen.query, self.fmt.main: {"$exists": True}}
        projection = {
            **self.projection,
            "_id": 0,
            owner_field: 1,
            **dict.fromkeys(chosen.fields, 1),
        }
        by_owner = [(owner_field, 1), ("ns", 1), ("key", 1)]  # The order of their index.
        for owners in scope.owners():
            for row in rows.stream(
                {owner_field: {"$in": owners.ids}, **query},
                projection,
                sort=by_owner if scope.tells_documents_apart else None,
                batch_size=BATCH,
                max_time_ms=scope.max_time_ms,
            ):
                owner_id = row[owner_field]
                group = owners.note_found(owner_id)
                yield _Holder(owner_id, group, chosen.row_of(row), self._snapshot(row))
            if scope.with_empty and not scope.has_every_key:
                for owner_id, group in owners.not_found():
                    yield _Holder(owner_id, group, None, self._snapshot({self.fmt.main: {}}))

    def _snapshot(self, holder: Doc) -> Snapshot:
        return Snapshot([Decoder(self.fmt, holder)], {})

    def _checking_absent_hashes(self, holders: Iterable[_Holder]) -> Iterator[_Holder]:
        """Pass holders on, and raise for any whose hash seemed absent only by being corrupt.

        If a number or text is stored in place of the hash, a projection of its days leaves the
        field out, just as if nothing had ever been counted. So those holders are fetched again.
        """
        main, absent = self.fmt.main, []
        for holder in holders:
            if main not in holder.snapshot.holder and main not in self.projection:
                absent.append(self._ref(holder))
                if len(absent) >= BATCH:
                    self._check_whole(absent)
                    absent = []
            yield holder
        if absent:
            self._check_whole(absent)

    def _check_whole(self, refs: list[DocumentRef]) -> None:
        gateway, main = self.scope.gateway(refs[0].gateway), self.fmt.main
        for ref, holder in gateway.find_each(refs, {main: 1}, {main: {"$exists": True}}).items():
            try:
                Decoder(self.fmt, holder).check()
            except CorruptDataError as error:
                raise corrupt_in(ref.label, error) from error

    def _answers_with_chunks(self, waiting: list[tuple[_Holder, list[Doc]]]) -> Iterator[Answer]:
        fetched = chunks.find(
            self.scope.gateway(self.collections.history),
            [holder.owner_id for holder, entries in waiting if entries],
            [entry for _, entries in waiting for entry in entries],
            projection=self.projection,
            max_time_ms=self.scope.max_time_ms,
        )
        for holder, entries in waiting:
            yield self._answer(holder, entries, fetched)

    def _answer(self, holder: _Holder, entries: list[Doc], fetched: dict[Any, Doc]) -> Answer:
        chosen, row = self.scope.rows, holder.row
        key = None if chosen is None or row is None else chosen.key_of(row)
        try:
            if not entries or holder.snapshot.take_chunks(entries, fetched):
                return holder.snapshot.answer(self.request, holder.group, key, row)
            # Its chunks have changed since it was read, so read it again by itself.
            found = read_uncached(self._ref(holder), self.fmt, self.request)
            return found._replace(group=holder.group, key=key, row=row)
        except CorruptDataError as error:
            raise corrupt_in(self._ref(holder).label, error) from error

    def _ref(self, holder: _Holder) -> DocumentRef:
        if holder.row is not None:
            return row_ref(self.collections, holder.owner_id, holder.row)
        # With `defaults`, a document that has just been deleted reads as empty, as a row does.
        documents, match = self.collections.documents, {"_id": holder.owner_id}
        return DocumentRef(self.collections, documents, match, documents.name, defaults=dict)
