"""A model's collection, the *side collections* that the library keeps for it, and their indexes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Protocol

from pymongo import IndexModel, ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from ...errors import DeclarationError
from ..values.bson_values import Doc
from ..values.type_registry import without_decoders
from .failures import UNAUTHORIZED
from .gateway import Gateway, Target
from .mocked import MockGateway
from .sessions import detached, in_transaction

# The collation that compares text byte by byte, as MongoDB does when there is no collation.
_SIMPLE_COLLATION = {"locale": "simple"}
# The fields that follow the owner's id in the unique index of rows, and in that of sketches.
_ROW_FIELDS = ["ns", "key"]
_SKETCH_FIELDS = ["tracker", "ns", "key", "minute"]


class Declarations(Protocol):
    """What the model classes that share a collection have declared.

    These are methods and not values, because a subclass that is defined later can declare more.
    """

    def has_rows(self) -> bool:
        """Return whether any of the classes has an aggregate."""

    def has_sketches(self) -> bool:
        """Return whether any of the classes has a tracker whose amounts are sketches."""

    def total_fields(self) -> set[str]:
        """Return the stored names of the total fields of all the classes' counters."""

    def sized_fields(self) -> list[str]:
        """Return the stored fields whose size decides when `keep_days="auto"` archives."""

    def build_unique_indexes(self, documents: Gateway) -> None:
        """Create, in the given collection, the unique indexes that the classes declare."""


class ModelCollections:
    """The gateways to all the collections of one model. Creating this object does no I/O.

    Args:
        collection: The model's own collection, with the application's options.
        declared: What the model's classes have declared.
        flush: Sends the model's buffered writes before a command. See `Gateway`.
        rows: The name of the collection of aggregate rows.
        owner_field: The field in which a row stores its owner's id, such as "page_id". The other
            side collections always use "tracked_id".

    Attributes:
        documents: The owners.
        rows: The aggregate rows.
        history: The chunks of archived days, and the packs of sketches.
        sketches: The open documents of sketches.
        once: The `once` keys that no longer fit in their owner's ledger.
        indexes: The indexes that `prepare` creates in each collection.
        identity: A dict key that is equal for the same collection on the same servers.
        application_options: The application's codec options, including its own decoders.
    """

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
        self.identity: Hashable = frozenset([collection])  # A frozenset caches its hash.
        self.declared = declared
        self.application_options = collection.codec_options
        self.owner_field = owner_field

        if isinstance(collection, Collection):
            gateway_class = Gateway
            options = _library_options(collection)
        else:  # The collection is mongomock's.
            gateway_class = MockGateway
            options = {"codec_options": collection.codec_options}

        def gateway_to(name: str) -> Gateway:
            named_collection = self.database.get_collection(name, **options)
            return gateway_class(named_collection, partial(flush, self))

        self.documents = gateway_to(collection.name)
        self.rows = gateway_to(rows)
        self.history = gateway_to(f"{collection.name}_history")
        self.sketches = gateway_to(f"{collection.name}_sketches")
        self.once = gateway_to(f"{collection.name}_once")

        self.indexes = self._required_indexes()
        self.has_wrong_owner_field = False  # What `check_owner_field` found when it last looked.
        self._prepared: set[Gateway] = set()  # The collections known to have their indexes.
        self._upsert_options: dict[frozenset[str], Doc] = {}  # Results of `unique_index_options`.
        self._is_collated: bool | None = None  # `None` until the collection is seen to exist.

    def _required_indexes(self) -> dict[Gateway, list[IndexModel]]:
        return {
            self.documents: [],
            # With a unique index, concurrent first writes to a key create only one row.
            self.rows: [IndexModel([self.owner_field, *_ROW_FIELDS], unique=True)],
            self.history: [
                IndexModel(["tracked_id", "tracker", *_ROW_FIELDS]),
                # This spares `set` and `erase` from reading every chunk of a long history.
                IndexModel(["tracked_id", "tracker", "last"]),
            ],
            self.sketches: [IndexModel(["tracked_id", *_SKETCH_FIELDS], unique=True)],
            self.once: [
                IndexModel(["tracked_id", "start"]),  # An erase finds its keys by time.
                IndexModel("expires_at", expireAfterSeconds=0),
            ],
        }

    @property
    def is_collated(self) -> bool:
        """Whether the model's collection has a default collation, so that "Ann" may find "ann"."""
        if self._is_collated is None:
            indexes = self.documents.indexes()
            if indexes:
                # The index on `_id` always has the collection's default collation.
                id_indexes = [index for index in indexes if index["key"] == [("_id", 1)]]
                self._is_collated = any("collation" in index for index in id_indexes)
        return bool(self._is_collated)

    def unique_index_options(self, fields: frozenset[str]) -> Doc:
        """Return the options with which a command uses the unique index on an upsert's fields.

        A command uses an index for text only if both have the same collation.

        Raises:
            DeclarationError: If the model has no unique index on exactly those fields.
        """
        if fields in self._upsert_options:
            return self._upsert_options[fields]

        index = self._find_unique_index(fields)
        if index is None:  # The index may be declared, and another thread may be about to build it.
            detached(lambda: self.declared.build_unique_indexes(self.documents))
            index = self._find_unique_index(fields)
        if index is None:
            raise DeclarationError(
                f"upsert() needs a unique index on exactly {sorted(fields)} in "
                f"{self.documents.name}, or racing writes would create duplicates. Declare "
                "one that is not partial, and make sure that it is built."
            )

        options: Doc = {}
        if index.get("collation"):
            options["collation"] = dict(index["collation"])
        elif self.is_collated:  # The command would otherwise get the collection's collation.
            options["collation"] = dict(_SIMPLE_COLLATION)
        self._upsert_options[fields] = options
        return options

    def _find_unique_index(self, fields: frozenset[str]) -> Doc | None:
        for index in self.documents.indexes():
            is_unique_for_all = index.get("unique") and not index.get("partialFilterExpression")
            # MongoEngine adds `_cls` to the indexes of a model that allows inheritance.
            indexed_fields = {field for field, _ in index["key"]} - {"_cls"}
            if is_unique_for_all and indexed_fields == fields:
                return index
        return None

    def prepare(self, gateway: Gateway) -> None:
        """Check that a collection can be written to, and create the indexes that writes rely on."""
        if gateway is self.rows:
            self.check_owner_field()
        elif gateway is self.sketches or gateway is self.once:
            gateway.require_server()
        if gateway in self._prepared:
            return
        # Creating an index also creates a missing collection, and a transaction could not commit
        # to a collection that was created after the transaction began.
        if in_transaction(self.client) and not gateway.indexes():
            return
        for index in self.indexes[gateway]:
            gateway.create_index(index)
        self._prepared.add(gateway)

    def check_owner_field(self) -> None:
        """Raise `DeclarationError` if the stored rows name their owner in a different field.

        The default name of that field comes from the model's class. After the class is renamed,
        queries would find no rows and report zeros. The rows' unique index shows the stored name.
        """
        if self.rows in self._prepared:
            return
        stored_fields = _stored_owner_fields(self.rows, _ROW_FIELDS)
        self.has_wrong_owner_field = any(field != self.owner_field for field in stored_fields)
        for field in stored_fields:
            if field != self.owner_field:
                raise DeclarationError(
                    f"The rows in {self.rows.name} name their owner {field}, not "
                    f"{self.owner_field}. Put 'aggregates': {{'owner_field': {field!r}}} in meta."
                )
            self._prepared.add(self.rows)

    def delete_side_data(self, owner_ids: Sequence[object] | None) -> None:
        """Delete what deleted owners had in the side collections. `None` stands for all owners."""
        owners = {"$exists": True} if owner_ids is None else {"$in": list(owner_ids)}
        collections = self.side_collections() + self._side_collections_in_database
        for gateway, owner_field in dict.fromkeys(collections):
            gateway.delete_many({owner_field: owners, "ns": {"$exists": True}})

    @cached_property
    def _side_collections_in_database(self) -> list[tuple[Gateway, str]]:
        """The rows and sketches that the database has, with their fields for the owner's id.

        They may be from before an aggregate or a sketch was removed, or the class was renamed.
        """
        candidates = [(self.sketches, _SKETCH_FIELDS)]
        # Rows under any other name may belong to another model that inherited the same `meta`.
        if self.rows.name == f"{self.documents.name}_aggregates":
            candidates.append((self.rows, _ROW_FIELDS))
        found = []
        for gateway, other_fields in candidates:
            try:
                found += [(gateway, field) for field in _stored_owner_fields(gateway, other_fields)]
            except OperationFailure as error:
                if error.code != UNAUTHORIZED:  # A user needs no rights to an unused collection.
                    raise
        return found

    def side_collections(self) -> list[tuple[Gateway, str]]:
        """Return each side collection that may be in use, with its field for the owner's id."""
        listed_by_owner = [(self.history, "tracked_id"), (self.once, "tracked_id")]
        return self.side_document_collections() + listed_by_owner

    def side_document_collections(self) -> list[tuple[Gateway, str]]:
        """Return the part of `side_collections` that has rows and the open documents of sketches.

        Those count for whichever owner has their id. A chunk, a pack or a `once` key counts only
        while another document refers to it.
        """
        collections = []
        if self.declared.has_rows():
            collections.append((self.rows, self.owner_field))
        if self.declared.has_sketches():
            collections.append((self.sketches, "tracked_id"))
        return collections


def _stored_owner_fields(gateway: Gateway, other_fields: list[str]) -> list[str]:
    """Return the first field of each unique index that continues with `other_fields`."""
    owner_fields = []
    for index in gateway.indexes():
        first_field, *later_fields = (field for field, _ in index["key"])
        if index.get("unique") and later_fields == other_fields:
            owner_fields.append(first_field)
    return owner_fields


def _library_options(collection: Collection[Doc]) -> Doc:
    """Return the application's options for a collection, changed as the library needs them.

    Each step of a write must see the result of the step before. So reads go to the primary and get
    its latest data, and writes are acknowledged.
    """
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
