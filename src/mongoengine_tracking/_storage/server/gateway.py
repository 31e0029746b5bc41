"""The wrapper around a PyMongo collection through which trackers send all of their commands.

A gateway does three things that PyMongo does not:

- It *flushes*, which means that it sends the model's buffered writes, before a read and before any
  write whose result depends on them. So each query of a tracker sees the process's buffered writes.
- It passes the session that the caller has bound to each command.
- It repeats an upsert that lost a race to create its document.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast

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

from ...errors import FlushError, RefusedError
from ..interrupts.deferring import is_interrupting
from ..values.bson_values import BsonValue, Doc, batches, get_path, hashable
from ..values.lazy_document import LazyDocument
from .failures import (
    DUPLICATE_KEY,
    is_final,
    is_retryable,
    is_transient,
    server_message,
    translate_error,
)
from .sessions import bound_session, detached, in_transaction, is_detached

_REFS_PER_QUERY = 1000


class Target(Protocol):
    """The members of `DocumentRef` that a gateway uses. That class describes each member.

    The protocol exists because `refs.py` imports this module, and so cannot be imported here.
    """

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
# MongoDB's update operators, or an update pipeline.
Update = Doc | list[Doc]


class Change(NamedTuple):
    """An update of one document, which is applied only if the document matches `conditions`."""

    ref: Target
    update: Update
    conditions: Doc
    upsert: bool = False


class BulkResult(NamedTuple):
    """The outcome of a list of changes. A change that matched nothing is in neither field."""

    applied: int  # How many changes matched or created a document.
    failures: dict[int, OperationFailure]  # The errors, by the index of the change in the list.


class Gateway:
    """One collection, and the commands that the library sends to it.

    Args:
        collection: The PyMongo collection.
        flush: Sends the model's buffered writes. It is given this gateway and the document that the
            next command is for, or `None` if that command is for many documents.
    """

    def __init__(
        self, collection: Collection[Doc], flush: Callable[[Gateway, Target | None], None]
    ) -> None:
        self.collection = collection
        self.name = collection.name
        self.client = collection.database.client
        self._flush = flush

    @property
    def _session(self) -> ClientSession | None:
        return bound_session(self.client)

    @property
    def codec_options(self) -> CodecOptions[Doc]:
        return self.collection.codec_options

    def with_options(self, **options: object) -> Gateway:
        """Return a gateway to the same collection, with the options of PyMongo's `with_options`."""
        collection = self.collection.with_options(**options)  # type: ignore[call-overload]
        return type(self)(collection, self._flush)

    def require_server(self) -> None:
        """Raise `UsageError` if the collection is a mock. Only `MockGateway` does so."""

    # Flushing

    def flush(self, ref: Target | None = None) -> None:
        """Send the buffered writes before a read, so that the read includes them."""
        try:
            self.flush_for_write(ref)
        except FlushError:
            # The buffered writes may be blocked by the caller's own transaction. A transaction
            # reads from a snapshot of the database, so its read can go ahead without them. So can
            # the read of a signal handler, which cannot wait for the code that it has interrupted.
            if not in_transaction(self.client) and not is_interrupting():
                raise

    def flush_for_write(self, ref: Target | None) -> None:
        """Send the buffered writes before a write that must come after them."""
        if not is_detached.get():  # The commands of a flush must not start another flush.
            self._flush(self, ref)

    # Reading

    def find(
        self,
        query: Doc,
        projection: Doc | None = None,
        *,
        flush_first: bool = True,
        **options: BsonValue,
    ) -> Iterator[Doc]:
        """Yield the documents that match a query. `options` go to PyMongo's `find`."""
        if flush_first:
            self.flush()
        with self.collection.find(query, projection, session=self._session, **options) as cursor:
            yield from cursor

    def stream(self, query: Doc, projection: Doc, **options: BsonValue) -> Iterator[Doc]:
        """Do as `find` does, but keep each batch as bytes and decode one document at a time.

        A batch of documents with many counts would take ten times as much memory if it was decoded.
        """
        codec_options = self.codec_options
        lazy_gateway = self.with_options(
            codec_options=codec_options.with_options(document_class=LazyDocument)
        )
        documents = cast("Iterator[LazyDocument]", lazy_gateway.find(query, projection, **options))
        # This is not a loop, whose variable would keep one batch in memory while the next arrives.
        return map(lambda lazy: bson.decode(lazy.raw, codec_options), documents)  # noqa: C417

    def find_one(
        self, ref: Target, projection: Doc | None, conditions: Doc, *, flush_first: bool = True
    ) -> Doc | None:
        """Fetch one document. Return `None` if it is missing or does not match `conditions`."""
        if flush_first:
            self.flush(ref)
        query = ref.filter | conditions
        return self.collection.find_one(query, projection, session=self._session, **ref.options)

    def find_each(
        self,
        refs: Sequence[TargetT],
        projection: Doc | None,
        conditions: Doc | None = None,
        **options: BsonValue,
    ) -> dict[TargetT, Doc]:
        """Fetch the documents of many refs, which must all match on the same fields.

        The result leaves out each ref whose document is missing or does not match `conditions`.
        """
        documents: dict[TargetT, Doc] = {}
        for batch in batches(refs, _REFS_PER_QUERY):
            documents |= self._find_batch(batch, projection, conditions or {}, options)
        return documents

    def _find_batch(
        self, refs: list[TargetT], projection: Doc | None, conditions: Doc, options: Doc
    ) -> dict[TargetT, Doc]:
        fields = list(refs[0].match)
        options = refs[0].options | options
        query = {"$and": [_filter_for_all(refs), conditions]}
        # The matched fields are fetched too, because they tell which ref a document belongs to.
        with_fields = dict.fromkeys(fields, 1) | projection if projection else projection

        by_values = {}
        # A batch size above the number of results lets the first reply close the cursor.
        for stored in self.find(query, with_fields, batch_size=_REFS_PER_QUERY + 1, **options):
            values = tuple(hashable(get_path(stored, field)) for field in fields)
            by_values[values] = stored

        documents = {}
        for ref in refs:
            document = by_values.get(ref.values)
            # Under a collation, the ref for "Ann" may have matched a document that stores "ann".
            if document is None and by_values and ref.is_collated:
                document = self.find_one(ref, projection, conditions)
            if document is not None:
                documents[ref] = document
        return documents

    def count(self, query: Doc) -> int:
        self.flush()
        return self.collection.count_documents(query, session=self._session)

    def aggregate(
        self, pipeline: list[Doc], *, flush_first: bool = True, **options: BsonValue
    ) -> Iterator[Doc]:
        """Yield the results of a pipeline. `options` are fields of the `aggregate` command."""
        if flush_first:
            self.flush()
        with self.collection.aggregate(pipeline, session=self._session, **options) as cursor:
            yield from cursor

    # Writing

    def update_one(
        self, ref: Target, update: Update, conditions: Doc, upsert: bool, returning: Doc | None
    ) -> Doc | None:
        """Update one document, without flushing first.

        Args:
            ref: The document.
            update: What to change. An empty update only finds out whether the document matches.
            conditions: A further filter that the document must match.
            upsert: Whether to create the document if nothing matches.
            returning: A projection of the fields to return, as the update left them.

        Returns:
            The fields that were asked for, which is an empty dict without `returning`. The result
            is `None` if no document was matched or created.
        """
        query = ref.filter | conditions if conditions else ref.filter
        to_send = _sendable_update(ref, update, upsert) if upsert or not update else update
        options = ref.options
        session = bound_session(self.client)
        if session is not None:
            options = {**options, "session": session}

        try:
            if returning is not None:
                return self.collection.find_one_and_update(
                    query,
                    to_send,
                    projection=returning,
                    upsert=upsert,
                    return_document=ReturnDocument.AFTER,
                    **options,
                )
            result = self.collection.update_one(query, to_send, upsert, **options)
        except OperationFailure as error:
            if upsert and error.code == DUPLICATE_KEY and self._created_by_others([ref]):
                return self.update_one(ref, update, conditions, upsert=False, returning=returning)
            raise
        reply = result.raw_result
        return {} if reply and reply["n"] else None  # "n" counts the matched and the created.

    def apply(self, changes: Sequence[Change], *, flush_first: bool = True) -> BulkResult:
        """Send changes in one command. An error about a single document is returned, not raised.

        Changes that only add amounts give the same result in any order, so they can be sent with
        `flush_first=False`.
        """
        if flush_first:
            self.flush_for_write(changes[0].ref)
        if len(changes) > 1:
            return self._send_bulk(changes)

        ref, update, conditions, upsert = changes[0]
        try:
            document = self.update_one(ref, update, conditions, upsert, returning=None)
        except OperationFailure as error:
            if isinstance(error, WriteConcernError) or is_transient(error):
                raise  # Neither error is about the document.
            return BulkResult(applied=0, failures={0: error})
        return BulkResult(applied=0 if document is None else 1, failures={})

    def apply_all(self, changes: Sequence[Change]) -> None:
        """Send changes in one command without flushing, and raise the first failure, if any."""
        if not changes:
            return
        failures = self.apply(changes, flush_first=False).failures
        if failures:
            index, error = next(iter(failures.items()))
            raise translate_error(changes[index].ref.label, error)

    def _send_bulk(self, changes: Sequence[Change]) -> BulkResult:
        operations = []
        for ref, update, conditions, upsert in changes:
            to_send = _sendable_update(ref, update, upsert)
            operations.append(UpdateOne(ref.filter | conditions, to_send, upsert, **ref.options))
        try:
            result = self.collection.bulk_write(operations, ordered=False, session=self._session)
            reply = result.bulk_api_result
        except BulkWriteError as error:
            reply = dict(error.details)
            if reply["writeConcernErrors"]:
                details = reply["writeConcernErrors"][0]
                raise WriteConcernError(details["errmsg"], details["code"], details) from error

        failures: dict[int, OperationFailure] = {}
        for details in reply["writeErrors"]:
            text = details["errmsg"]
            failures[details["index"]] = WriteError(text, details["code"], {"errmsg": text})
        outcome = BulkResult(reply["nMatched"] + reply["nUpserted"], failures)
        return self._repeat_raced_upserts(changes, outcome) if failures else outcome

    def _repeat_raced_upserts(self, changes: Sequence[Change], outcome: BulkResult) -> BulkResult:
        """Send again, as plain updates, the upserts that lost a race. Return the new outcome."""
        duplicates = [
            index
            for index, error in outcome.failures.items()
            if error.code == DUPLICATE_KEY and changes[index].upsert
        ]
        created = self._created_by_others([changes[index].ref for index in duplicates])
        raced = [index for index in duplicates if changes[index].ref in created]
        if not raced:
            return outcome

        updates = [changes[index]._replace(upsert=False) for index in raced]
        repeated = self.apply(updates, flush_first=False)
        failures = {index: error for index, error in outcome.failures.items() if index not in raced}
        for position, error in repeated.failures.items():
            failures[raced[position]] = error
        return BulkResult(outcome.applied + repeated.applied, failures)

    def _created_by_others(self, refs: Sequence[Target]) -> Container[Target]:
        """Given refs whose upserts failed with a duplicate key, return the refs that lost a race.

        If the document exists now, another writer's upsert came first. The server retries such an
        upsert by itself only in the simplest case. If there is still no document, the duplicate is
        on a different unique index, and the error stands.
        """
        if not refs or in_transaction(self.client):  # The error has aborted the transaction.
            return ()
        return detached(lambda: self.find_each(refs, {"_id": 1}))

    def insert_many(self, documents: list[Doc]) -> None:
        self.collection.insert_many(documents, session=self._session)

    def update_many(self, query: Doc, update: Update, **options: BsonValue) -> int:
        """Update every document that matches a query, and return how many matched.

        The update may be sent twice, so applying it a second time must change nothing.
        """
        session = self._session
        result = self._send_with_one_retry(
            lambda: self.collection.update_many(query, update, session=session, **options)
        )
        return result.matched_count

    def delete_many(self, query: Doc) -> None:
        self._send_with_one_retry(lambda: self.collection.delete_many(query, session=self._session))

    def _send_with_one_retry(self, send: Callable[[], T]) -> T:
        """Flush, and then send a command that is safe to repeat. Repeat it after a failover.

        PyMongo never retries a write to many documents, as it cannot know that a repeat is safe.
        """
        self.flush()
        try:
            return send()
        except PyMongoError as error:
            if not is_retryable(error) or in_transaction(self.client):
                raise
            return send()

    # Indexes

    def indexes(self) -> list[Doc]:
        """Fetch the description of each index. The list is empty if there is no collection yet."""
        by_name = detached(self.collection.index_information)
        return [{"name": name, **index} for name, index in by_name.items()]

    def create_index(self, index: IndexModel) -> None:
        """Create an index, unless an index on the same keys already serves.

        The check comes first because a user who may write is not always allowed to create indexes.
        """
        keys = list(index.document["key"].items())
        must_be_unique = index.document.get("unique")
        for existing in self.indexes():
            if list(existing["key"]) == keys and (existing.get("unique") or not must_be_unique):
                return
        try:
            detached(lambda: self.collection.create_indexes([index]))
        except OperationFailure as error:
            if not is_final(error):
                raise
            raise RefusedError(
                f"Cannot create the index on {[field for field, _ in keys]} in {self.name}. "
                f"Merge any duplicate rows, or drop the index in its way: {server_message(error)}"
            ) from error


def _filter_for_all(refs: Sequence[Target]) -> Doc:
    """Return a filter that matches the document of any ref. All must match on the same fields.

    Refs that differ only in their last field share one clause, with `$in` on that field.
    """
    *leading_fields, last_field = refs[0].match
    clauses: dict[Hashable, Doc] = {}
    for ref in refs:
        leading_values = ref.values[:-1]
        if leading_values not in clauses:
            shared = {field: ref.filter[field] for field in leading_fields}
            clauses[leading_values] = {**shared, last_field: {"$in": []}}
        clauses[leading_values][last_field]["$in"].append(ref.match[last_field])
    return {"$or": list(clauses.values())}


def _sendable_update(ref: Target, update: Update, upsert: bool) -> Update:
    """Add a new document's fields to an upsert, and make an empty update one that PyMongo sends."""
    if upsert and isinstance(update, dict) and ref.on_insert:
        # An update may name a field only once. A total field is among the defaults, as 0, and is
        # also incremented. `$inc` starts from 0 anyway, so the default is left out.
        incremented = update.get("$inc", ())
        defaults = {
            field: value for field, value in ref.on_insert.items() if field not in incremented
        }
        return {**update, "$setOnInsert": defaults}
    return update or {"$setOnInsert": {}}  # This operator changes nothing.
