"""The one way to MongoDB. It flushes before whatever must come after the buffered writes."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import bson
from bson.codec_options import CodecOptions
from pymongo import IndexModel, ReturnDocument, UpdateOne
from pymongo.client_session import ClientSession
from pymongo.collection import Collection
from pymongo.errors import (
    BulkWriteError,
    OperationFailure,
    PyMongoError,
    WriteConcernError,
    WriteError,
)

from ..errors import FlushError, RefusedError
from .documents import Doc, batches, get_path, hashable
from .failures import DUPLICATE_KEY, is_final, is_retryable, is_transient, message, translate_error
from .lazy_document import LazyDocument
from .sessions import bound_session, detached, in_transaction, is_detached


class Target(Protocol):
    """What a command needs to know of its document. `DocumentRef` describes each member."""

    match: Doc
    filter: Doc

    @property
    def on_insert(self) -> Doc: ...
    @property
    def label(self) -> str: ...
    @property
    def values(self) -> tuple[Hashable, ...]: ...
    @property
    def options(self) -> Doc: ...
    @property
    def is_collated(self) -> bool: ...


T = TypeVar("T")
TargetT = TypeVar("TargetT", bound=Target)
Update = Doc | list[Doc]


class Change(NamedTuple):
    """An update of one document, if it meets some conditions."""

    ref: Target
    update: Update
    conditions: Doc
    upsert: bool = False


class BulkResult(NamedTuple):
    applied: int
    failures: dict[int, OperationFailure]  # By the index of the change.


class Gateway:
    """One collection. `flush` sends what is buffered for its model, ahead of a command."""

    def __init__(
        self, collection: Collection[Doc], flush: Callable[[Gateway, Target | None], None]
    ) -> None:
        self.collection = collection
        self.name = collection.name
        self.client = collection.database.client
        self._flush = flush

    def flush(self, ref: Target | None = None) -> None:
        """Flush ahead of a read, as every query here does."""
        try:
            self.flush_for_write(ref)
        except FlushError:
            # The buffered writes may be waiting for this transaction, which reads a snapshot.
            if not in_transaction(self.client):
                raise

    def flush_for_write(self, ref: Target | None) -> None:
        """Flush ahead of a write that must come after the buffered ones."""
        if not is_detached.get():
            self._flush(self, ref)

    @property
    def _session(self) -> ClientSession | None:
        return bound_session(self.client)

    @property
    def codec_options(self) -> CodecOptions[Any]:
        return self.collection.codec_options

    def require_server(self) -> None:
        """Refuse, if this is only a mock of MongoDB."""

    def with_options(self, **options: Any) -> Gateway:
        return type(self)(self.collection.with_options(**options), self._flush)

    def find(self, query: Doc, projection: Doc | None = None, **options: Any) -> Iterator[Doc]:
        self.flush()
        with self.collection.find(query, projection, session=self._session, **options) as cursor:
            yield from cursor

    def stream(self, query: Doc, projection: Doc, **options: Any) -> Iterator[Doc]:
        """`find`, but a batch waits as bytes and its documents are decoded one at a time.

        A batch of busy documents would take ten times as much memory decoded.
        """
        plain = self.codec_options
        packed = self.with_options(codec_options=plain.with_options(document_class=LazyDocument))
        documents: Iterator[Any] = packed.find(query, projection, **options)
        # A loop's variable would keep one batch in memory while the next is received.
        return map(lambda document: bson.decode(document.raw, plain), documents)  # noqa: C417

    def find_one(
        self, ref: Target, projection: Doc | None, conditions: Doc, *, flush_first: bool = True
    ) -> Doc | None:
        if flush_first:
            self.flush(ref)
        query = ref.filter | conditions
        return self.collection.find_one(query, projection, session=self._session, **ref.options)

    def find_each(
        self, refs: Sequence[TargetT], projection: Doc | None, conditions: Doc | None = None
    ) -> dict[TargetT, Doc]:
        """Fetch many documents that are matched by the same fields, a thousand to a query."""
        found = {}
        for some in batches(refs, 1000):
            fields, options = list(some[0].match), some[0].options
            clauses: dict[Any, Doc] = {}  # Those that differ only in their last field share one.
            for ref in some:
                shared = {field: ref.filter[field] for field in fields[:-1]}
                clause = clauses.setdefault(ref.values[:-1], {**shared, fields[-1]: {"$in": []}})
                clause[fields[-1]]["$in"].append(ref.match[fields[-1]])
            query = {"$and": [{"$or": list(clauses.values())}, conditions or {}]}
            wanted = projection and dict.fromkeys(fields, 1) | projection
            by_values = {
                tuple(hashable(get_path(document, field)) for field in fields): document
                for document in self.find(query, wanted, batch_size=1001, **options)
            }
            for ref in some:
                document = by_values.get(ref.values)
                # It may be stored as "ann", and not "Ann".
                if document is None and by_values and ref.is_collated:
                    document = self.find_one(ref, projection, conditions or {})
                if document is not None:
                    found[ref] = document
        return found

    def count(self, query: Doc) -> int:
        self.flush()
        return self.collection.count_documents(query, session=self._session)

    def aggregate(
        self, pipeline: list[Doc], *, flush_first: bool = True, **options: Any
    ) -> Iterator[Doc]:
        if flush_first:
            self.flush()
        with self.collection.aggregate(pipeline, session=self._session, **options) as cursor:
            yield from cursor

    def update_one(
        self, ref: Target, update: Update, conditions: Doc, upsert: bool, returning: Doc | None
    ) -> Doc | None:
        """Update one document, with no flush. If it matched, return `returning` of the result."""
        query = ref.filter | conditions if conditions else ref.filter
        sent = _with_defaults(ref, update, upsert) if upsert or not update else update
        options = ref.options
        if (session := bound_session(self.client)) is not None:
            options = {**options, "session": session}
        try:
            if returning is not None:
                return self.collection.find_one_and_update(
                    query, sent, returning, None, upsert, ReturnDocument.AFTER, **options
                )
            result = self.collection.update_one(query, sent, upsert, **options)
        except OperationFailure as error:
            if not upsert or error.code != DUPLICATE_KEY or not self._were_raced([ref]):
                raise
            return self.update_one(ref, update, conditions, False, returning)
        reply = result.raw_result
        return {} if reply and reply["n"] else None

    def apply(self, changes: Sequence[Change], *, flush_first: bool = True) -> BulkResult:
        """Send changes in one command, and report those that fail.

        Changes that only add need not come after the buffered writes, and so need no flush.
        """
        if flush_first:
            self.flush_for_write(changes[0].ref)
        if len(changes) > 1:
            return self._send_bulk(changes)
        try:
            return BulkResult(self.update_one(*changes[0], None) is not None, {})
        except OperationFailure as error:
            if isinstance(error, WriteConcernError) or is_transient(error):
                raise  # Neither is about the document.
            return BulkResult(0, {0: error})

    def apply_all(self, changes: Sequence[Change]) -> None:
        """Send changes that only add, and raise for any that fails."""
        if changes:
            for index, error in self.apply(changes, flush_first=False).failures.items():
                raise translate_error(changes[index].ref.label, error)

    def insert_many(self, documents: list[Doc]) -> None:
        self.collection.insert_many(documents, session=self._session)

    def update_many(self, query: Doc, update: Update, **options: Any) -> int:
        """Apply an update that changes nothing the second time. Return how many it matched."""
        send, session = self.collection.update_many, self._session
        return self._repeatable(
            lambda: send(query, update, session=session, **options)
        ).matched_count

    def delete_many(self, query: Doc) -> None:
        self._repeatable(lambda: self.collection.delete_many(query, session=self._session))

    def indexes(self) -> list[Doc]:
        return list(detached(self.collection.index_information).values())

    def create_index(self, index: IndexModel) -> None:
        """Create an index unless it exists, since that takes a right which writing does not."""
        keys, unique = list(index.document["key"].items()), index.document.get("unique")
        if any(list(i["key"]) == keys and (i.get("unique") or not unique) for i in self.indexes()):
            return
        try:
            detached(lambda: self.collection.create_indexes([index]))
        except OperationFailure as error:
            if not is_final(error):
                raise
            raise RefusedError(
                f"Cannot create the index on {[field for field, _ in keys]} in {self.name}. "
                f"Merge any duplicate rows, or drop the index in its way: {message(error)}"
            ) from error

    def _repeatable(self, send: Callable[[], T]) -> T:
        """PyMongo retries no write to many documents, as it cannot know that this is safe."""
        self.flush()
        try:
            return send()
        except PyMongoError as error:
            if not is_retryable(error) or in_transaction(self.client):
                raise
            return send()

    def _were_raced(self, refs: Sequence[Target]) -> Container[Target]:
        """Return the upserts whose duplicate key only means that another upsert came first.

        The server retries those only in the simplest case. If there is still no such document,
        the duplicate is on another unique index.
        """
        if not refs or in_transaction(self.client):
            return ()
        return detached(lambda: self.find_each(refs, {"_id": 1}))

    def _send_bulk(self, changes: Sequence[Change]) -> BulkResult:
        operations = [
            UpdateOne(
                ref.filter | conditions, _with_defaults(ref, update, upsert), upsert, **ref.options
            )
            for ref, update, conditions, upsert in changes
        ]
        try:
            result = self.collection.bulk_write(operations, ordered=False, session=self._session)
            sent = result.bulk_api_result
        except BulkWriteError as error:
            sent = dict(error.details)
            for concern in sent["writeConcernErrors"]:
                raise WriteConcernError(concern["errmsg"], concern["code"], concern) from error
        applied = sent["nMatched"] + sent["nUpserted"]
        failures: dict[int, OperationFailure] = {
            e["index"]: WriteError(e["errmsg"], e["code"], {"errmsg": e["errmsg"]})
            for e in sent["writeErrors"]
        }

        duplicates = [
            i for i in failures if failures[i].code == DUPLICATE_KEY and changes[i].upsert
        ]
        existing = self._were_raced([changes[i].ref for i in duplicates])
        if raced := [i for i in duplicates if changes[i].ref in existing]:
            again = self.apply(
                [changes[i]._replace(upsert=False) for i in raced], flush_first=False
            )
            applied += again.applied
            failures = {i: error for i, error in failures.items() if i not in raced}
            failures |= {raced[i]: error for i, error in again.failures.items()}
        return BulkResult(applied, failures)


def _with_defaults(ref: Target, update: Update, upsert: bool) -> Update:
    """Give an upsert the fields of a new document. An empty update only checks for a match."""
    if upsert and isinstance(update, dict) and ref.on_insert:
        added = update.get("$inc", ())  # A total field starts at 0, and may be named only once.
        defaults = {field: value for field, value in ref.on_insert.items() if field not in added}
        return {**update, "$setOnInsert": defaults}
    return update or {"$setOnInsert": {}}
