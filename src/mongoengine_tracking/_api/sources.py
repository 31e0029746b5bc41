"""Where a read gets its amounts: from one document, loaded or not, or from those of a queryset."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._mongoengine.access import with_all_fields
from .._mongoengine.locating import load_without_trackers, primary_key, shard_key_paths
from .._mongoengine.schema import Model, schema_of
from .._mongoengine.selecting import scope_of
from .._mongoengine.upserting import Upsert
from .._storage.documents import Doc
from .._storage.erasing import Erasure
from .._storage.format import TrackerFormat
from .._storage.refs import DocumentRef, RowKey
from .._storage.request import Answer, Request
from .._storage.rows import RowFilter
from .._storage.store import Store
from .._storage.type_registry import as_application_reads
from .._time.spans import FOREVER, Span
from .._time.zones import Zone, zone_of
from ..errors import InputError, UsageError
from .kind import TrackerOptions, month_day
from .progress import Progress, count_changes
from .read import Read


class Unloaded:
    """Stands for a document that is not loaded: a write costs no read, and each read queries."""

    def __init__(
        self, model: Model, field: TrackerOptions, ref: DocumentRef, upsert: Upsert | None
    ) -> None:
        self.model = model
        self._ref = ref
        self._upsert = upsert
        self._place = field.kind.storage.store(field.fmt, lambda: ref, None)

    def store(self, field: TrackerOptions) -> Store:
        return self._place

    def load(self, counts_of: TrackerFormat | None) -> tuple[Any, Doc]:
        """Read the document, for a tracker that takes its zone or its billing day from it.

        Return the document without its trackers, and what one of them stores if that is wanted.
        """
        document, counts = load_without_trackers(self.model, self._ref, counts_of)
        if document is not None:
            return document, counts
        if self._upsert is None:
            raise self._ref.missing()
        return self._upsert.document, {}


def model_of(owner: Any) -> Model:
    return owner.model if isinstance(owner, Unloaded) else type(owner)


class OneDocument:
    """A `Source`. Its own total comes from its store, and so from its cache if it has one.

    Each call has its own, so a document that is not loaded is read at most once for that call.
    With `with_counts`, that read also brings what the tracker stores, as `counts`.
    """

    __slots__ = (
        "_document",
        "_with_counts",
        "counts",
        "owner",
        "store_of",
        "tracker",
        "write_keys",
    )

    def __init__(
        self,
        tracker: TrackerOptions,
        owner: Any,
        store_of: Callable[[Any, Any], Store],
        write_keys: tuple[RowKey, ...] | None,
        with_counts: bool = False,
    ) -> None:
        self.tracker = tracker
        self.owner = owner  # A document, or an `Unloaded`.
        self.store_of = store_of
        self.write_keys = write_keys  # Those of `visits(browsers=key)`, which only writes.
        self.counts: Doc | None = None
        self._with_counts = with_counts
        self._document: Any = None

    def for_new_call(self) -> "OneDocument":
        return OneDocument(self.tracker, self.owner, self.store_of, self.write_keys)

    @property
    def model(self) -> Model:
        return model_of(self.owner)

    @property
    def queryset(self) -> None:
        return None

    def declared_zone(self) -> Zone | None:
        if self.tracker.zone_from is None:
            return self.tracker.zone
        zone = self._ask_document(self.tracker.zone_from, "timezone")
        return zone_of(zone) if zone else None

    def month_start(self) -> int:
        start = self.tracker.month_start
        if not callable(start):
            return start
        own = self._ask_document(start, "month_start")
        return 1 if own is None else month_day(own)

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        store = self._store()
        if read.aggregate is None:
            return [store.read(request)]
        scope = store.scope()
        return [] if scope is None else read.scan(scope, request)

    def primary_key(self, stored_id: Any) -> Any:
        if isinstance(self.owner, Unloaded):
            ref = self._store().locate()
            own = as_application_reads(ref.find_owner_id(), ref.collections.application_options)
            return primary_key(self.owner.model, own)
        return getattr(self.owner, "pk", getattr(self.owner, "id", None))

    def clear(self, filters: Sequence[RowFilter], progress: Progress | None) -> None:
        self._store().clear_rows(filters)

    def _store(self) -> Store:
        if self.write_keys is not None:
            name = self.tracker.name
            ns, key = self.write_keys[0] if self.write_keys else ("<aggregate>", "key")
            attributes = {a.ns: a.name for a in schema_of(self.model).aggregates.values()}
            raise UsageError(
                f"With keys, {name} only writes. Read one key with "
                f"{name}.{attributes.get(ns, ns)}({key!r:.100}), or the total with {name} alone."
            )
        return self.store_of(self.owner, self.tracker)

    def _ask_document(self, function: Callable[[Any], Any], option: str) -> Any:
        if not isinstance(self.owner, Unloaded):
            self._document = with_all_fields(self.owner)
        elif self._document is None and self._with_counts:
            self._document, self.counts = self.owner.load(self.tracker.fmt)
        elif self._document is None:
            self._document, _ = self.owner.load(None)
        try:
            return function(self._document)
        except AttributeError as error:  # A template would swallow it.
            raise InputError(
                f"The {option} function of {self.model.__name__}.{self.tracker.name} raised "
                f"{error!r}."
            ) from error


class ManyDocuments:
    """A `Source` that asks the server each time."""

    def __init__(self, tracker: TrackerOptions, model: Model, queryset: Any) -> None:
        self.tracker = tracker
        self.model = model
        self.queryset = queryset
        self._scope = scope_of(model, queryset, tracker.fmt)

    def for_new_call(self) -> "ManyDocuments":
        return self

    def declared_zone(self) -> Zone | None:
        if self.tracker.zone_from:
            raise UsageError(
                f"Each document has its own zone for {self.tracker.name}, so together they have "
                "none. Choose one zone for all of them with across(...).in_zone(zone)."
            )
        return self.tracker.zone

    def month_start(self) -> int | None:
        start = self.tracker.month_start
        return None if callable(start) else start

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        return read.scan(self._scope, request)

    def primary_key(self, stored_id: Any) -> Any:
        options = self._scope.collections.application_options
        return primary_key(self.model, as_application_reads(stored_id, options))

    def clear(self, filters: Sequence[RowFilter], progress: Progress | None) -> int:
        return self.erase(FOREVER, progress, filters)

    def erase(
        self, span: Span, progress: Progress | None, filters: Sequence[RowFilter] = ()
    ) -> int:
        """Remove a span from each document, or from some rows. Return how many changed."""
        erasure = Erasure(self.tracker.kind.storage, self._scope.on_primary(), span, filters)
        return count_changes(erasure.run(shard_key_paths(self.model)), progress)
