"""What a read of many documents, or of rows, covers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .collections import ModelCollections
from .documents import Doc, batches, hashable
from .format import TrackerFormat
from .gateway import Gateway
from .rows import RowFilter

# How many documents come in one reply, and how many owners one query for rows or slots names.
BATCH = 1000


class Grouping(NamedTuple):
    """How a read tells documents apart."""

    path: str  # The stored field that decides a document's group.
    group_of: Callable[[Doc], Any]


TOGETHER = Grouping("_id", lambda document: None)
BY_ID = Grouping("_id", lambda document: document["_id"])


class Selection(NamedTuple):
    """The documents of a queryset, in PyMongo's terms."""

    query: Doc
    # The arguments of `find` that choose documents: `sort`, `skip`, `limit`, `hint`, `collation`.
    choosing: Doc
    # The read preference and the read concern, for the documents and for all that they own.
    reading: Doc
    max_time_ms: int | None

    @property
    def is_slice(self) -> bool:
        return "skip" in self.choosing or "limit" in self.choosing


class Owners:
    """A batch of documents, whose rows or slots are about to be read."""

    def __init__(self, documents: list[Doc], grouping: Grouping) -> None:
        self.ids = [document["_id"] for document in documents]
        self._groups = {hashable(each["_id"]): grouping.group_of(each) for each in documents}
        self._not_found = {hashable(id_): id_ for id_ in self.ids}

    def note_found(self, owner_id: Any) -> Any:
        """Note that one of the documents has a row or a slot, and return its group."""
        # One document's id may be as its instance has it, which is not always as it comes back.
        key = hashable(self.ids[0] if len(self.ids) == 1 else owner_id)
        self._not_found.pop(key, None)
        return self._groups[key]

    def not_found(self) -> list[tuple[Any, Any]]:
        """Return the id and the group of each document that had nothing."""
        return [(id_, self._groups[key]) for key, id_ in self._not_found.items()]


class Scope(NamedTuple):
    """One tracker of some documents: their totals, or some of their rows."""

    collections: ModelCollections
    fmt: TrackerFormat
    # The documents of a queryset or, if there is none, the one that has the id `owner_id`.
    selection: Selection | None
    owner_id: Any = None
    grouping: Grouping = TOGETHER
    rows: RowFilter | None = None
    with_empty: bool = False  # Whether a document or a key answers even if it has nothing.
    in_order: bool = False  # Whether documents answer in the order of their ids.

    @property
    def has_every_key(self) -> bool:
        return self.rows is not None and self.rows.keys is None

    @property
    def tells_documents_apart(self) -> bool:
        return self.grouping is not TOGETHER

    @property
    def max_time_ms(self) -> int | None:
        return None if self.selection is None else self.selection.max_time_ms

    def on_primary(self) -> "Scope":
        """Return the same documents as a writer has to see them, whatever the queryset prefers."""
        assert self.selection is not None
        return self._replace(selection=self.selection._replace(reading={}))

    def gateway(self, collection: Gateway) -> Gateway:
        """Return one of the model's collections, to be read as the queryset would be."""
        if self.selection is None:
            return collection
        return collection.with_options(**self.selection.reading)

    def documents(self, projection: Doc, condition: Doc) -> Iterator[Doc]:
        """Stream the queryset's documents. `condition` may spare some from being sent."""
        assert self.selection is not None
        query, options = self.selection.query, self.selection.choosing
        if not self.selection.is_slice:  # Either of these would change what a slice has.
            if condition:
                query = {"$and": [query, condition]}
            if self.in_order:
                options = {**options, "sort": [("_id", 1)]}
        return self.gateway(self.collections.documents).stream(
            query,
            {**projection, self.grouping.path: 1},
            batch_size=BATCH,
            max_time_ms=self.max_time_ms,
            **options,
        )

    def owners(self) -> Iterator[Owners]:
        """Yield the documents in batches, without their trackers."""
        if self.selection is None:
            yield Owners([{"_id": self.owner_id}], self.grouping)
            return
        for documents in batches(self.documents({}, {}), BATCH):
            yield Owners(documents, self.grouping)
