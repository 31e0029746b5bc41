"""Which documents and rows a read covers, described without MongoEngine's types.

A `Scope` is what a storage needs in order to scan: a tracker, a `Selection` of documents, perhaps
a filter of their rows, and a `Grouping` that says which documents are added together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from pymongo.errors import OperationFailure

from ..encoding.format import TrackerFormat
from ..server.collections import ModelCollections
from ..server.failures import BAD_VALUE, IS_A_VIEW, UNAUTHORIZED
from ..server.gateway import Gateway
from ..server.rows import RowFilter
from ..values.bson_values import BsonValue, Doc, batches, hashable
from .selection import BY_ASCENDING_ID, Selection

# How many documents come in one reply, and how many owners one query for rows or slots names.
BATCH = 1000


class Grouping(NamedTuple):
    """How a read puts documents into groups. The amounts within a group are added together."""

    path: str  # The stored field that decides a document's group, which must be fetched.
    group_of: Callable[[Doc], BsonValue]


TOGETHER = Grouping("_id", lambda document: None)  # All documents are in one group.
BY_ID = Grouping("_id", lambda document: document["_id"])  # Each document is its own group.


class Owners:
    """A batch of documents whose side documents are about to be read.

    The batch knows the group of each document, and which documents have had no side document yet.
    """

    def __init__(self, documents: list[Doc], grouping: Grouping) -> None:
        self.ids = [document["_id"] for document in documents]
        self._groups = {
            hashable(document["_id"]): grouping.group_of(document) for document in documents
        }
        self._not_found = {hashable(owner_id): owner_id for owner_id in self.ids}

    def note_found(self, owner_id: object) -> BsonValue:
        """Record that a document has a row or a slot, and return the document's group."""
        # The id of a single document may come from its instance, and then need not equal the id
        # that the server returns. With only one document, there is no need to compare the two.
        key = hashable(self.ids[0] if len(self.ids) == 1 else owner_id)
        self._not_found.pop(key, None)
        return self._groups[key]

    def not_found(self) -> list[tuple[BsonValue, BsonValue]]:
        """Return the id and the group of each document that was never given to `note_found`."""
        return [(owner_id, self._groups[key]) for key, owner_id in self._not_found.items()]


class Scope(NamedTuple):
    """One tracker in a set of documents: either their totals, or some of their rows."""

    collections: ModelCollections
    fmt: TrackerFormat
    # The documents of a queryset. `None` if the scope is the one document whose id is `owner_id`.
    selection: Selection | None
    owner_id: BsonValue = None
    grouping: Grouping = TOGETHER
    # The rows to read, or `None` to read the documents' own totals.
    rows: RowFilter | None = None
    # Whether a document or a key gives an answer even if it has no amounts.
    with_empty: bool = False
    # Whether documents come in the order of their ids. A slice keeps its own order regardless.
    in_order: bool = False

    @property
    def has_every_key(self) -> bool:
        """Whether the scope covers the rows of an aggregate without naming their keys."""
        return self.rows is not None and self.rows.keys is None

    @property
    def tells_documents_apart(self) -> bool:
        return self.grouping is not TOGETHER

    @property
    def max_time_ms(self) -> int | None:
        return None if self.selection is None else self.selection.max_time_ms

    @property
    def pipeline_options(self) -> Doc:
        """The queryset's time limit, as an option of the `aggregate` command."""
        return {} if self.max_time_ms is None else {"maxTimeMS": self.max_time_ms}

    def on_primary(self) -> Scope:
        """Return the scope without the queryset's read preference and read concern.

        A caller that is going to write must see the latest data, which only the primary has.
        """
        assert self.selection is not None
        return self._replace(selection=self.selection._replace(reading={}))

    def gateway(self, collection: Gateway) -> Gateway:
        """Return a collection with the queryset's read preference and read concern."""
        if self.selection is None:
            return collection
        return collection.with_options(**self.selection.reading)

    def documents(self, projection: Doc, condition: Doc) -> Iterator[Doc]:
        """Stream the queryset's documents, with the projected fields and the grouping's field.

        `condition` is a filter that only saves work. The caller must not rely on it, because a
        slice ignores it.
        """
        selection = self.selection
        assert selection is not None
        # A further filter or another order would change which documents a slice has.
        if not selection.is_slice:
            if condition:
                selection = selection._replace(query={"$and": [selection.query, condition]})
            if self.in_order:
                return self._stream_in_order(selection, projection)
        return self._stream_each_once(selection, projection)

    def _stream_in_order(self, selection: Selection, projection: Doc) -> Iterator[Doc]:
        """Stream documents in the order of their ids, without having the server sort any counts.

        The server may have to sort in memory, where it has room for many ids but for few counts.
        So the ids are sorted alone, and each batch of documents is then read by the index on `_id`.
        """
        only_ids = self._stream_each_once(selection.with_options(sort=BY_ASCENDING_ID), {})
        if not projection:
            yield from only_ids
            return
        for batch in batches(only_ids, BATCH):
            query = {"_id": {"$in": [document["_id"] for document in batch]}}
            by_id = {"sort": BY_ASCENDING_ID, "hint": BY_ASCENDING_ID}
            yield from self._stream(selection._replace(query=query, choosing=by_id), projection)

    def _stream_each_once(self, selection: Selection, projection: Doc) -> Iterator[Doc]:
        """Stream each document once, even if its total fields change meanwhile."""
        totals = self.collections.declared.total_fields()
        if not totals or not (selection.query or selection.choosing):
            return self._stream(selection, projection)

        steady = selection.avoiding_moving_indexes(self._known_indexes(), totals)
        documents = self._stream(steady, projection)
        try:
            return chain(list(islice(documents, 1)), documents)  # This sends the query.
        except OperationFailure as error:
            # The server lists an index that it is still building, but refuses that index as a hint.
            if error.code != BAD_VALUE or steady is selection:
                raise
            return self._stream(steady.with_options(hint=BY_ASCENDING_ID), projection)

    def _known_indexes(self) -> list[Doc]:
        """Return the indexes of the documents, or an empty list if the server will not tell."""
        try:
            return self.collections.documents.indexes()
        except OperationFailure as error:
            if error.code not in (IS_A_VIEW, UNAUTHORIZED):
                raise
            return []

    def _stream(self, selection: Selection, projection: Doc) -> Iterator[Doc]:
        return self.gateway(self.collections.documents).stream(
            selection.query,
            {**projection, self.grouping.path: 1},
            batch_size=BATCH,
            max_time_ms=self.max_time_ms,
            **selection.choosing,
        )

    def owners(self) -> Iterator[Owners]:
        """Yield the ids and the groups of the scope's documents, in batches."""
        if self.selection is None:
            yield Owners([{"_id": self.owner_id}], self.grouping)
            return
        for documents in batches(self.documents(projection={}, condition={}), BATCH):
            yield Owners(documents, self.grouping)
