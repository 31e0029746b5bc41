"""A model's collection, the side collections that belong to it, and their indexes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

from pymongo import IndexModel, ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern

from ..errors import DeclarationError
from .documents import Doc
from .gateway import Gateway, Target
from .mocked import MockGateway
from .sessions import detached, in_transaction
from .type_registry import without_decoders

SIMPLE = {"locale": "simple"}


class Declarations(Protocol):
    """What the classes that share a collection have declared. More may be declared later."""

    def has_rows(self) -> bool: ...

    def has_sketches(self) -> bool: ...

    def sized_fields(self) -> list[str]:
        """Return the stored fields whose size decides when `keep_days="auto"` archives."""

    def build_unique_indexes(self, documents: Gateway) -> None: ...


class ModelCollections:
    """Making one does no I/O. `flush` sends the model's buffered writes ahead of a command."""

    def __init__(
        self,
        collection: Collection[Doc],
        declared: Declarations,
        flush: Callable[[ModelCollections, Gateway, Target | None], None],
        *,
        rows: str,
        owner_field: str,
    ) -> None:
        self.database = collection.database
        self.client = self.database.client
        # Equal for the same name on the same servers. A frozenset keeps its hash.
        self.identity: Hashable = frozenset([collection])
        self.declared = declared

        if isinstance(collection, Collection):
            make, options = Gateway, _own_options(collection)
        else:
            make, options = MockGateway, {"codec_options": collection.codec_options}
        name = collection.name
        self.documents, self.rows, self.history, self.sketches, self.once = (
            make(self.database.get_collection(each, **options), partial(flush, self))
            for each in (name, rows, f"{name}_history", f"{name}_sketches", f"{name}_once")
        )
        self.application_options = collection.codec_options
        self.owner_field = owner_field
        holder = [("tracked_id", 1), ("tracker", 1), ("ns", 1), ("key", 1)]
        self.indexes: dict[Gateway, list[IndexModel]] = {
            self.documents: [],
            # It keeps racing first writes to one row.
            self.rows: [IndexModel([(owner_field, 1), ("ns", 1), ("key", 1)], unique=True)],
            # The second spares `set` and `erase` from reading every chunk of a long history.
            self.history: [IndexModel(holder), IndexModel([*holder[:2], ("last", 1)])],
            self.sketches: [IndexModel([*holder, ("minute", 1)], unique=True)],
            self.once: [
                IndexModel([("tracked_id", 1), ("start", 1)]),  # An erase finds its keys by time.
                IndexModel("expires_at", expireAfterSeconds=0),
            ],
        }
        self._unique_indexes: dict[frozenset[str], Doc] = {}
        self._indexed: set[Gateway] = set()
        self._collated: bool | None = None

    @property
    def is_collated(self) -> bool:
        """Whether the collection has a collation of its own, under which "Ann" may find "ann"."""
        if self._collated is None and (indexes := self.documents.indexes()):
            self._collated = any("collation" in i and i["key"] == [("_id", 1)] for i in indexes)
        return bool(self._collated)

    def unique_index_options(self, fields: frozenset[str]) -> Doc:
        """Return the options that make a command use the unique index on some fields."""
        if fields not in self._unique_indexes:
            index = self._unique_index(fields)
            if index is None:  # Another thread may be about to build it.
                detached(lambda: self.declared.build_unique_indexes(self.documents))
                index = self._unique_index(fields)
            if index is None:
                raise DeclarationError(
                    f"upsert() needs a unique index on exactly {sorted(fields)} in "
                    f"{self.documents.name}, or racing writes would create duplicates. Declare "
                    "one that is not partial, and make sure that it is built."
                )
            collation = index.get("collation") or (self.is_collated and SIMPLE)
            self._unique_indexes[fields] = {"collation": dict(collation)} if collation else {}
        return self._unique_indexes[fields]

    def prepare(self, gateway: Gateway) -> None:
        """Create the indexes that writes to one of the collections rely on."""
        if gateway is self.rows:
            self.check_owner_field()
        elif gateway is self.sketches or gateway is self.once:
            gateway.require_server()
        # A transaction could not commit to a collection that was created after it began.
        if gateway not in self._indexed and (not in_transaction(self.client) or gateway.indexes()):
            for index in self.indexes[gateway]:
                gateway.create_index(index)
            self._indexed.add(gateway)

    def check_owner_field(self) -> None:
        """Refuse to go on as if there were no rows, after a class was renamed."""
        for index in () if self.rows in self._indexed else self.rows.indexes():
            owner, *rest = (field for field, _ in index["key"])
            if index.get("unique") and rest == ["ns", "key"]:
                if owner != self.owner_field:
                    raise DeclarationError(
                        f"The rows in {self.rows.name} name their owner {owner}, not "
                        f"{self.owner_field}. Put 'aggregates': {{'owner_field': {owner!r}}} "
                        "in meta."
                    )
                self._indexed.add(self.rows)

    def forget(self, owner_ids: Sequence[Any] | None) -> None:
        """Delete what some deleted documents, or all, keep in the side collections."""
        owners = {"$exists": True} if owner_ids is None else {"$in": list(owner_ids)}
        for gateway, owner in self.sides():
            gateway.delete_many({owner: owners, "ns": {"$exists": True}})

    def sides(self) -> list[tuple[Gateway, str]]:
        """Return each side collection that may be in use, and its field that names the owner."""
        return [*self.found_by_id(), (self.history, "tracked_id"), (self.once, "tracked_id")]

    def found_by_id(self) -> list[tuple[Gateway, str]]:
        """Return the sides that always count. Chunks and once keys need their owner's list."""
        sides = []
        if self.declared.has_rows():
            sides.append((self.rows, self.owner_field))
        if self.declared.has_sketches():
            sides.append((self.sketches, "tracked_id"))
        return sides

    def _unique_index(self, fields: frozenset[str]) -> Doc | None:
        for index in self.documents.indexes():
            exact = index.get("unique") and not index.get("partialFilterExpression")
            if exact and {field for field, _ in index["key"]} - {"_cls"} == fields:
                return index
        return None


def _own_options(collection: Collection[Doc]) -> Doc:
    """Return the application's options, changed so that each step of a write sees the last."""
    options: Doc = {
        "codec_options": without_decoders(collection.codec_options),
        "read_preference": ReadPreference.PRIMARY,
        "read_concern": collection.read_concern,
        "write_concern": collection.write_concern,
    }
    if collection.read_concern.level is not None:
        options["read_concern"] = ReadConcern("local")
    if not collection.write_concern.acknowledged:
        options["write_concern"] = WriteConcern(w=1)
    return options
