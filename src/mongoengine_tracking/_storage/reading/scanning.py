"""Reading a counter or a gauge from many documents, or from many rows.

The server only finds the documents and projects the days that are wanted. It adds nothing up. Each
document or row becomes a `Snapshot`, and answers the request just as a loaded document does.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...errors import CorruptDataError
from ..encoding.decoding import Decoder, corrupt_in
from ..encoding.request import Answer, Request
from ..server.refs import DocumentRef, RowKey, row_ref
from ..server.rows import RowFilter
from ..values.bson_values import Doc
from .scope import BATCH, Scope
from .snapshot import MissingChunks, Snapshot, fetch_chunks, read_uncached

# Holders that need archived chunks wait in memory, so that one query can fetch all their chunks.
# That query is sent once this many holders, or this many chunks, are waiting.
_MAX_WAITING = 100


class _ScannedHolder(NamedTuple):
    """A document or a row that the scan has read."""

    owner_id: object
    group: object
    row: RowKey | None  # `None` for a document.
    snapshot: Snapshot


def scan_holders(scope: Scope, request: Request) -> Iterator[Answer]:
    """Yield the answer of each document, or of each row, in a scope.

    If the scope tells documents apart, the rows of one document come one after another.
    """
    return _Scan(scope, request).answers()


class _Scan:
    """One run of `scan_holders`."""

    def __init__(self, scope: Scope, request: Request) -> None:
        self.scope = scope
        self.request = request
        self.fmt = scope.fmt
        self.collections = scope.collections
        self.projection = scope.fmt.projection_for(request)

    def answers(self) -> Iterator[Answer]:
        row_filter = self.scope.rows
        holders = self._read_documents() if row_filter is None else self._read_rows(row_filter)
        waiting: list[_ScannedHolder] = []
        missing: list[MissingChunks] = []
        chunk_count = 0
        for holder in self._with_corruption_check(holders):
            try:
                entries = holder.snapshot.missing_chunks(self.request)
            except CorruptDataError as error:
                raise corrupt_in(self._ref(holder).label, error) from error
            # Once any holder waits, the later holders wait too, so that answers stay in order.
            if not entries and not waiting:
                yield self._answer(holder)
                continue
            waiting.append(holder)
            if entries:
                missing.append(MissingChunks(holder.snapshot, entries, holder.owner_id))
                chunk_count += len(entries)
            if max(len(waiting), chunk_count) >= _MAX_WAITING:
                yield from self._answers_with_chunks(waiting, missing)
                waiting = []
                missing = []
                chunk_count = 0
        if waiting:
            yield from self._answers_with_chunks(waiting, missing)

    def _read_documents(self) -> Iterator[_ScannedHolder]:
        condition: Doc = {}
        if not self.scope.with_empty and self.fmt.main not in self.projection:
            # Leave out the documents that were never counted. Otherwise `_with_corruption_check`
            # would have to query each of them again.
            fields = (*self.fmt.hashes, self.fmt.history)
            condition = {"$nor": [{field: {"$exists": False} for field in fields}]}
        group_of = self.scope.grouping.group_of
        for document in self.scope.documents(self.projection, condition):
            snapshot = self._snapshot(document)
            yield _ScannedHolder(document["_id"], group_of(document), None, snapshot)

    def _read_rows(self, row_filter: RowFilter) -> Iterator[_ScannedHolder]:
        scope = self.scope
        owner_field = self.collections.owner_field
        self.collections.check_owner_field()
        gateway = scope.gateway(self.collections.rows)
        query = {**row_filter.query, self.fmt.main: {"$exists": True}}
        key_fields = dict.fromkeys(row_filter.fields, 1)
        projection = {**self.projection, "_id": 0, owner_field: 1, **key_fields}
        index_order = [(owner_field, 1), ("ns", 1), ("key", 1)]

        for owners in scope.owners():
            rows = gateway.stream(
                {owner_field: {"$in": owners.ids}, **query},
                projection,
                sort=index_order if scope.tells_documents_apart else None,
                batch_size=BATCH,
                max_time_ms=scope.max_time_ms,
            )
            for row in rows:
                owner_id = row[owner_field]
                group = owners.note_found(owner_id)
                yield _ScannedHolder(owner_id, group, row_filter.row_of(row), self._snapshot(row))
            if scope.with_empty and not scope.has_every_key:
                # A document that has no row for the chosen keys answers with an empty holder.
                for owner_id, group in owners.not_found():
                    yield _ScannedHolder(owner_id, group, None, self._snapshot({self.fmt.main: {}}))

    def _snapshot(self, holder: Doc) -> Snapshot:
        return Snapshot([Decoder(self.fmt, holder)], {})

    def _with_corruption_check(self, holders: Iterable[_ScannedHolder]) -> Iterator[_ScannedHolder]:
        """Yield the same holders, and raise if a holder's main hash only seems to be absent.

        If a number or text is stored in place of the hash, a projection of single days leaves the
        field out, just as if nothing had ever been counted. So the holders that arrive without the
        field are queried again, in batches.
        """
        main = self.fmt.main
        suspects = []
        for holder in holders:
            if main not in holder.snapshot.holder and main not in self.projection:
                suspects.append(self._ref(holder))
                if len(suspects) >= BATCH:
                    self._check_main_hashes(suspects)
                    suspects = []
            yield holder
        if suspects:
            self._check_main_hashes(suspects)

    def _check_main_hashes(self, refs: list[DocumentRef]) -> None:
        """Fetch the whole main hash of each holder that has the field, and raise if it is bad."""
        gateway = self.scope.gateway(refs[0].gateway)
        main = self.fmt.main
        for ref, holder in gateway.find_each(refs, {main: 1}, {main: {"$exists": True}}).items():
            try:
                Decoder(self.fmt, holder).check()
            except CorruptDataError as error:
                raise corrupt_in(ref.label, error) from error

    def _answers_with_chunks(
        self, waiting: list[_ScannedHolder], missing: list[MissingChunks]
    ) -> Iterator[Answer]:
        """Fetch the chunks of the waiting holders in one query, and yield each holder's answer."""
        history = self.scope.gateway(self.collections.history)
        fetch_chunks(
            history, missing, projection=self.projection, max_time_ms=self.scope.max_time_ms
        )
        for holder in waiting:
            is_outdated = bool(holder.snapshot.missing_chunks(self.request))
            yield self._answer(holder, is_outdated)

    def _answer(self, holder: _ScannedHolder, is_outdated: bool = False) -> Answer:
        """Return a holder's answer. An outdated holder lists a chunk that has been replaced."""
        row_filter = self.scope.rows
        row = holder.row
        key = None if row_filter is None or row is None else row_filter.key_of(row)
        try:
            if not is_outdated:
                return holder.snapshot.answer(self.request, holder.group, key, row)
            answer = read_uncached(self._ref(holder), self.fmt, self.request)
            return answer._replace(group=holder.group, key=key, row=row)
        except CorruptDataError as error:
            raise corrupt_in(self._ref(holder).label, error) from error

    def _ref(self, holder: _ScannedHolder) -> DocumentRef:
        if holder.row is not None:
            return row_ref(self.collections, holder.owner_id, holder.row)
        # With `defaults`, a document that has just been deleted reads as empty, as a row does.
        documents = self.collections.documents
        match = {"_id": holder.owner_id}
        return DocumentRef(self.collections, documents, match, documents.name, defaults=dict)
