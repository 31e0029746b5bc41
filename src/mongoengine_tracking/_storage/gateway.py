"""The one way to MongoDB. It flushes before whatever must come after the buffered writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
from .documents import Doc, batches, dig, frozen
from .failures import DUPLICATE_KEY, explained, is_final, is_retryable, is_transient, message
from .packed import Packed

if TYPE_CHECKING:
    from .refs import DocumentRef

T = TypeVar("T")

_detached = ContextVar("detached", default=False)


def detached(work: Callable[[], T]) -> T:
    """Do the process's own work: outside the caller's session and timeout, and with no flush.

    PyMongo keeps both in context variables, so an empty context has neither.
    """
    if _detached.get():  # The timeout in force is then our own.
        return work()
    context = Context()
    context.run(_detached.set, True)
    return context.run(work)


def in_transaction() -> bool:
    """Whether `session.bind()` has put this thread's commands in a transaction."""
    for value in copy_context().values():
        if type(value) is ClientSession and value.in_transaction:
            return True
    return False


class Change(NamedTuple):
    """An update of one document, if it meets some conditions."""

    ref: DocumentRef
    update: Doc | list[Doc]
    conditions: Doc
    upsert: bool = False


class Result(NamedTuple):
    applied: int
    failures: dict[int, OperationFailure]  # By the index of the change.
    document: Doc | None = None


class Gateway:
    """One collection. `flush` sends what is buffered for its model, ahead of a command."""

    def __init__(
        self, collection: Collection[Doc], flush: Callable[[DocumentRef | None], None]
    ) -> None:
        self.collection = collection
        self.name = collection.name
        self._flush = flush

    def flush(self, ref: DocumentRef | None = None) -> None:
        """Flush as every command here does. Call it only ahead of one that MongoEngine sends."""
        try:
            if not _detached.get():
                self._flush(ref)
        except FlushError:
            if not in_transaction():  # It may be what they wait for, and it reads a snapshot.
                raise

    @property
    def codec_options(self) -> CodecOptions[Any]:
        return self.collection.codec_options

    def require_server(self) -> None:
        """Refuse, if this is only a mock of MongoDB."""

    def with_options(self, **options: Any) -> Gateway:
        return type(self)(self.collection.with_options(**options), self._flush)

    def find(self, query: Doc, projection: Doc | None = None, **options: Any) -> Iterator[Doc]:
        self.flush()
        with self.collection.find(query, projection, **options) as cursor:
            yield from cursor

    def stream(self, query: Doc, projection: Doc, **options: Any) -> Iterator[Doc]:
        """`find`, but a batch waits as bytes and its documents are decoded one at a time.

        A batch of busy documents would take ten times as much memory decoded.
        """
        plain = self.codec_options.with_options(document_class=dict)
        packed = self.with_options(codec_options=plain.with_options(document_class=Packed))
        documents: Iterator[Any] = packed.find(query, projection, **options)
        # A loop's variable would keep one batch in memory while the next is received.
        return map(lambda document: bson.decode(document.raw, plain), documents)  # noqa: C417

    def find_one(self, ref: DocumentRef, projection: Doc | None, conditions: Doc) -> Doc | None:
        self.flush(ref)
        return self.collection.find_one(ref.filter | conditions, projection, **ref.options)

    def find_each(
        self, refs: Sequence[DocumentRef], projection: Doc | None, conditions: Doc | None = None
    ) -> dict[DocumentRef, Doc]:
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
                tuple(frozen(dig(document, field)) for field in fields): document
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
        return self.collection.count_documents(query)

    def aggregate(
        self, pipeline: list[Doc], *, commutes: bool = False, **options: Any
    ) -> Iterator[Doc]:
        if not commutes:
            self.flush()
        with self.collection.aggregate(pipeline, **options) as cursor:
            yield from cursor

    def apply(
        self, changes: Sequence[Change], returning: Doc | None = None, *, commutes: bool = False
    ) -> Result:
        """Send changes in one command. Of a single one, return `returning` as it left it.

        A change that `commutes` only adds, so it need not come after the buffered writes.
        """
        if not commutes and not _detached.get():
            self._flush(changes[0].ref)
        result = self._send(changes, returning)
        if not result.failures or in_transaction():
            return result
        # Of racing upserts one inserts, and the server retries the others only in the simplest
        # case. If there is still no such document, the duplicate is on another unique index.
        duplicates = [i for i, error in result.failures.items() if error.code == DUPLICATE_KEY]
        existing = detached(
            lambda: self.find_each([changes[i].ref for i in duplicates], {"_id": 1})
        )
        raced = [i for i in duplicates if changes[i].ref in existing]
        if not raced:
            return result
        again = self._send([changes[i]._replace(upsert=False) for i in raced], returning)
        failures = {i: error for i, error in result.failures.items() if i not in raced}
        failures |= {raced[i]: error for i, error in again.failures.items()}
        return Result(result.applied + again.applied, failures, again.document)

    def add(self, ref: DocumentRef, update: Doc) -> bool:
        """`apply`, for one update that only adds to a stored document. Return whether it did."""
        try:
            sent = self.collection.update_one(ref.filter, update).raw_result
        except OperationFailure as error:
            if is_final(error):
                raise explained(ref.label, error) from error
            raise
        return bool(sent and sent["n"])

    def insert_many(self, documents: list[Doc]) -> None:
        self.collection.insert_many(documents)

    def update_many(self, query: Doc, update: Doc | list[Doc], **options: Any) -> int:
        """Apply an update that changes nothing the second time. Return how many it matched."""
        send = self.collection.update_many
        return self._repeatable(lambda: send(query, update, **options).matched_count)

    def delete_many(self, query: Doc) -> None:
        self._repeatable(lambda: self.collection.delete_many(query))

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
            if not is_retryable(error) or in_transaction():
                raise
            return send()

    def _send(self, changes: Sequence[Change], returning: Doc | None) -> Result:
        if len(changes) > 1:
            return self._send_bulk(changes)
        query, update, upsert, options = _arguments(*changes[0])
        try:
            if returning is None:
                sent = self.collection.update_one(query, update, upsert, **options).raw_result
                return Result(sent["n"] if sent else 0, {})
            document = self.collection.find_one_and_update(
                query, update, returning, None, upsert, ReturnDocument.AFTER, **options
            )
        except OperationFailure as error:
            if isinstance(error, WriteConcernError) or is_transient(error):
                raise  # Neither is about the document.
            return Result(0, {0: error})
        return Result(document is not None, {}, document)

    def _send_bulk(self, changes: Sequence[Change]) -> Result:
        arguments = (_arguments(*change) for change in changes)
        operations = [UpdateOne(*positional, **options) for *positional, options in arguments]
        try:
            sent = self.collection.bulk_write(operations, ordered=False).bulk_api_result
        except BulkWriteError as error:
            sent = dict(error.details)
            for concern in sent["writeConcernErrors"]:
                raise WriteConcernError(concern["errmsg"], concern["code"], concern) from error
        failures: dict[int, OperationFailure] = {
            e["index"]: WriteError(e["errmsg"], e["code"], {"errmsg": e["errmsg"]})
            for e in sent["writeErrors"]
        }
        return Result(sent["nMatched"] + sent["nUpserted"], failures)


def _arguments(ref: DocumentRef, update: Any, conditions: Doc, upsert: bool) -> tuple[Any, ...]:
    if (upsert and ref.on_insert) or not update:
        update = {**update, "$setOnInsert": ref.on_insert or {}}
    return ref.filter | conditions, update, upsert, ref.options
