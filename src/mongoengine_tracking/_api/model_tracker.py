"""A tracker on its class: `Page.visits`, for documents that are not loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from .._mongoengine.locating import collections_of, of_class, ref_by_pk
from .._mongoengine.schema import Model, is_embedded
from .._mongoengine.upserting import Upsert
from .._results.timeline import Number
from .._storage.buffer.blocks import current_block
from .._storage.history.archiving import archive, worth_reading
from .._storage.refs import DocumentRef, matching_holders
from .._storage.scope import Scope, Selection
from .._storage.total_field import recount
from .._storage.trackoid import migrate_all
from .._time.zones import ZoneLike, zone_of
from ..errors import UsageError
from .kind import DayT, SeriesT, TrackerOptions, writer
from .progress import Progress, count_changes
from .ranking import Ranking
from .read import Read
from .sources import ManyDocuments, Unloaded
from .tracker import Tracker
from .views import Across

TrackerT = TypeVar("TrackerT", bound=Tracker[Any, Any])
TrackerT_co = TypeVar("TrackerT_co", bound=Tracker[Any, Any], covariant=True)


class TrackerDeclaration(TrackerOptions, Protocol[TrackerT_co]):
    """A tracker's options, and the class of the tracker that each document has."""

    @property
    def tracker(self) -> type[TrackerT_co]: ...


class ModelTracker(Generic[TrackerT, DayT, SeriesT]):
    """A tracker over all of a model's documents."""

    def __init__(self, field: TrackerDeclaration[TrackerT], model: Model) -> None:
        self._field = field
        self._model = model
        self._is_embedded = is_embedded(model)

    def __repr__(self) -> str:
        return f"<{self._model.__name__}.{self._field.name}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"A tracker on its class has no {name!r}. Use it on a document, or through "
                "of(pk), upsert(key=...) or across(queryset)."
            )

    @property
    def kind(self) -> str:
        """The name of its kind, such as "counter"."""
        return self._field.kind.name

    @property
    def timezone(self) -> Any:
        """The `tzinfo` or the function that it was declared with, or `None`."""
        return self._field.zone.info if self._field.zone else self._field.zone_from

    @property
    def decimal(self) -> bool:
        return "decimal" in self._field.kind.options

    @property
    def percentile(self) -> Number | None:
        return self._field.kind.options.get("percentile")

    def of(self, pk: Any, /, **shard_key: Any) -> TrackerT:
        """Return the tracker of a document by its primary key, without loading it."""
        return self._unloaded(ref_by_pk(self._root("of"), pk, shard_key))

    def upsert(self, *, defaults: Mapping[str, Any] | None = None, **key: Any) -> TrackerT:
        """Return the tracker of a document by a unique key. Its first write creates the document.

        `defaults` gives the other fields of a new one.
        """
        upsert = Upsert(self._root("upsert"), key, dict(defaults or {}))
        ref = upsert.ref()
        if self._field.buffer_seconds is None and current_block.get() is None:
            _ = ref.options  # Finds the unique index. A buffered write leaves that to its flush.
        return self._unloaded(ref, upsert)

    def across(self, queryset: Any) -> Across[DayT, SeriesT]:
        """Return this tracker merged over the documents of a queryset."""
        documents = ManyDocuments(self._field, self._root("across"), queryset)
        return Across(Read(self._field, documents))

    def top(self, n: int | None = 10, **options: Any) -> Ranking[tuple[Any, Number]]:
        """Short for `across(Model.objects).top(...)`."""
        return self.across(self._root("top").objects).top(n, **options)

    @writer
    def archive(self, progress: Progress | None = None) -> int:
        """Move all days past `keep_days` to the history. Return how many documents and rows moved.

        `progress` is called with that number so far. It is safe to interrupt or to run twice.
        """
        fmt = self._field.fmt
        if fmt.keep_days is None:
            raise UsageError(
                f"{self!r} keeps all of its days. A counter or a gauge takes keep_days=."
            )
        collections = collections_of(self._root("archive"))
        holders = matching_holders(collections, worth_reading(collections, fmt))
        return count_changes((archive(ref, [fmt]) for ref in holders), progress)

    @writer
    def recount(self, progress: Progress | None = None) -> int:
        """Set the counter's `total_field` to the counter's sum, in every document.

        It is exact while other processes write, and is safe to interrupt or to run twice.

        Args:
            progress: Called now and then with the number of documents changed so far.

        Returns:
            How many documents changed.

        Raises:
            UsageError: The tracker has no `total_field`.
            InputError: The field's type cannot hold a document's sum.

        Example:
            >>> Article.views.recount()
            2
        """
        model, fmt = self._root("recount"), self._field.fmt
        if fmt.total_field is None:
            raise UsageError(
                f'{self!r} has no field to recount. A counter takes total_field="view_count".'
            )
        every_document = Selection(of_class(model) or {}, {}, {}, None)
        return count_changes(recount(Scope(collections_of(model), fmt, every_document)), progress)

    @writer
    def migrate(self, zone: ZoneLike, progress: Progress | None = None) -> int:
        """Convert what Trackoid before 0.3 stored, whose days were those of `zone`.

        Return how many documents and rows changed. It is safe to interrupt or to run twice.
        """
        collections = collections_of(self._root("migrate"))
        return count_changes(
            migrate_all(collections, self._field.fmt.name, zone_of(zone)), progress
        )

    def _unloaded(self, ref: DocumentRef, upsert: Upsert | None = None) -> TrackerT:
        owner = Unloaded(self._model, self._field, ref, upsert)
        return self._field.tracker(self._field, owner, Unloaded.store)

    def _root(self, call: str) -> Model:
        if self._is_embedded:
            raise UsageError(
                f"{self._model.__name__} is embedded, so it has no {call}(). "
                "Load the root document, and use the child's tracker."
            )
        return self._model
