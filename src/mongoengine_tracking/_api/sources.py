"""Where a read gets its data: from one document, loaded or not, or from a queryset's documents."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from mongoengine import Document, QuerySet
from mongoengine.base import BaseDocument

from .._mongoengine.access import with_all_fields
from .._mongoengine.locating import load_without_trackers, primary_key, shard_key_paths
from .._mongoengine.schema import Model, schema_of
from .._mongoengine.selecting import scope_of
from .._storage.encoding.format import TrackerFormat
from .._storage.encoding.request import Answer, Request
from .._storage.server.refs import DocumentRef, RowKey
from .._storage.server.rows import RowFilter
from .._storage.stores.erasing import Erasure
from .._storage.stores.store import TrackerStore
from .._storage.values.bson_values import BsonValue, Doc
from .._storage.values.type_registry import as_application_reads
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, zone_of
from ..errors import InputError, UsageError
from .options import TrackerDeclaration, checked_month_day
from .progress import Progress, count_changes
from .read import Read

ResultT = TypeVar("ResultT")


class Unloaded:
    """Stands for a document that is not loaded, as in `Page.visits.of(pk)` and `upsert(...)`.

    Its store has no cache, so a write needs no read, and every read sends a query.
    """

    def __init__(
        self,
        model: Model,
        declaration: TrackerDeclaration,
        ref: DocumentRef,
        to_create: Document | None,
    ) -> None:
        self.model = model
        self._ref = ref
        self._to_create = to_create  # The document that an upsert's first write would store.
        self._store = declaration.kind.storage.store(declaration.fmt, lambda: ref, None)

    def store(self, declaration: TrackerDeclaration) -> TrackerStore:
        """The `StoreGetter` of a document that is not loaded."""
        return self._store

    def load(self, counts_of: TrackerFormat | None) -> tuple[Document, Doc]:
        """Load the document, for a tracker whose zone or billing day is a function of it.

        Return the document without its trackers, and the stored fields of the tracker `counts_of`.
        If an upsert has not created the document yet, return the document that it would create.
        """
        document, counts = load_without_trackers(self.model, self._ref, counts_of)
        if document is not None:
            return document, counts
        if self._to_create is None:
            raise self._ref.missing_error()
        return self._to_create, {}


# What a tracker belongs to. `BaseDocument` has no type hints, so an `Unloaded` also passes as one.
Owner: TypeAlias = BaseDocument
# Returns an owner's store for one tracker. This is `store_of` for an instance, or `Unloaded.store`.
StoreGetter = Callable[[Owner, TrackerDeclaration], TrackerStore]


def model_of(owner: Owner) -> Model:
    return owner.model if isinstance(owner, Unloaded) else type(owner)


class OneDocument:
    """The `Source` of one document. Its total comes from its store, and so from any cache.

    Each call makes its own `OneDocument`, so that an `Unloaded` is loaded at most once in a call.

    Args:
        declaration: The tracker that is read.
        owner: The document.
        store_of: Returns the owner's store.
        write_keys: The keys of a tracker such as `visits(browsers=key)`, which refuses to read.
        with_counts: If an `Unloaded` has to be loaded, also fetch the tracker's stored fields in
            that query, and keep them in `counts`. This saves `consume` a query.
    """

    __slots__ = (
        "_document",
        "_with_counts",
        "counts",
        "declaration",
        "owner",
        "store_of",
        "write_keys",
    )

    def __init__(
        self,
        declaration: TrackerDeclaration,
        owner: Owner,
        store_of: StoreGetter,
        write_keys: tuple[RowKey, ...] | None,
        with_counts: bool = False,
    ) -> None:
        self.declaration = declaration
        self.owner = owner
        self.store_of = store_of
        self.write_keys = write_keys
        self.counts: Doc | None = None
        self._with_counts = with_counts
        self._document: Document | None = None

    def for_new_call(self) -> OneDocument:
        return OneDocument(self.declaration, self.owner, self.store_of, self.write_keys)

    @property
    def model(self) -> Model:
        return model_of(self.owner)

    @property
    def queryset(self) -> None:
        return None

    def declared_zone(self) -> Zone | None:
        if self.declaration.zone_function is None:
            return self.declaration.zone
        zone = self._call_with_document(self.declaration.zone_function, "timezone")
        return zone_of(zone) if zone else None

    def month_start(self) -> int:
        declared = self.declaration.month_start
        if not callable(declared):
            return declared
        day = self._call_with_document(declared, "month_start")
        return 1 if day is None else checked_month_day(day)

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        store = self._store()
        if read.aggregate is None:
            return [store.read(request)]
        scope = store.scope()
        return [] if scope is None else read.scan(scope, request)

    def primary_key(self, stored_id: BsonValue) -> BsonValue:
        # A store's answer does not say which document it is from, so `stored_id` is of no use here.
        if isinstance(self.owner, Unloaded):
            ref = self._store().locate()
            id_ = as_application_reads(ref.find_owner_id(), ref.collections.application_options)
            return primary_key(self.owner.model, id_)
        return getattr(self.owner, "pk", getattr(self.owner, "id", None))

    def clear(self, rows: RowFilter, progress: Progress | None) -> None:
        self._store().clear_rows(rows)

    def _store(self) -> TrackerStore:
        if self.write_keys is not None:
            name = self.declaration.name
            ns, key = self.write_keys[0] if self.write_keys else ("<aggregate>", "key")
            aggregates = schema_of(self.model).aggregates.values()
            attribute = {field.ns: field.name for field in aggregates}.get(ns, ns)
            raise UsageError(
                f"With keys, {name} only writes. Read one key with "
                f"{name}.{attribute}({key!r:.100}), or the total with {name} alone."
            )
        return self.store_of(self.owner, self.declaration)

    def _call_with_document(
        self, function: Callable[[BaseDocument], ResultT], option: str
    ) -> ResultT:
        """Call the function that the user gave as an option, and load the document if needed."""
        if not isinstance(self.owner, Unloaded):
            self._document = with_all_fields(self.owner)
        elif self._document is None and self._with_counts:
            self._document, self.counts = self.owner.load(self.declaration.fmt)
        elif self._document is None:
            self._document, _ = self.owner.load(None)
        try:
            return function(self._document)
        except AttributeError as error:  # A template would swallow this error.
            raise InputError(
                f"The {option} function of {self.model.__name__}.{self.declaration.name} raised "
                f"{error!r}."
            ) from error


class ManyDocuments:
    """The `Source` of a queryset's documents. Every read sends a query."""

    def __init__(self, declaration: TrackerDeclaration, model: Model, queryset: QuerySet) -> None:
        self.declaration = declaration
        self.model = model
        self.queryset = queryset
        self._scope = scope_of(model, queryset, declaration.fmt)

    def for_new_call(self) -> ManyDocuments:
        return self

    def declared_zone(self) -> Zone | None:
        if self.declaration.zone_function:
            raise UsageError(
                f"Each document has its own zone for {self.declaration.name}, so together they "
                "have none. Choose one zone for all of them with across(...).in_zone(zone)."
            )
        return self.declaration.zone

    def month_start(self) -> int | None:
        declared = self.declaration.month_start
        return None if callable(declared) else declared

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        return read.scan(self._scope, request)

    def primary_key(self, stored_id: BsonValue) -> BsonValue:
        options = self._scope.collections.application_options
        return primary_key(self.model, as_application_reads(stored_id, options))

    def clear(self, rows: RowFilter, progress: Progress | None) -> int:
        return self.erase(FOREVER, progress, rows)

    def erase(self, span: Span, progress: Progress | None, rows: RowFilter | None = None) -> int:
        """Remove a span from each document, or only from some rows. Count changed documents."""
        if rows is None:  # Clearing keys leaves the total as it is.
            self._check_erase_can_resume()
        erasure = Erasure(self._scope.on_primary(), span, rows)
        steps = erasure.run(self.declaration.kind.storage, shard_key_paths(self.model))
        return count_changes(steps, progress)

    def _check_erase_can_resume(self) -> None:
        """Refuse a queryset that chooses its documents by the total field, which an erase changes.

        An erase changes a document before its rows. If the erase were interrupted between the two,
        the document could have left the queryset, and no later run would erase the rows.
        """
        total = self.declaration.fmt.total_field
        selection = self._scope.selection
        assert selection is not None
        if total is not None and selection.depends_on(total.path):
            model = self.model.__name__
            raise UsageError(
                f"Erasing {model}.{self.declaration.name} changes {total.name}, so the queryset "
                "cannot choose its documents by that field: a second run could not finish an "
                "interrupted one. Leave the field out, since documents with nothing to erase are "
                f"skipped anyway. Or keep a list of the ids, and use {model}.objects(pk__in=ids)."
            )
