"""`ModelTracker`: a tracker on its class, such as `Page.visits`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import tzinfo
from decimal import Decimal
from typing import TYPE_CHECKING, Generic, TypeVar

from mongoengine import Document, QuerySet

from .._mongoengine.locating import class_filter, collections_of, ref_by_pk
from .._mongoengine.schema import Model, is_embedded
from .._mongoengine.upserting import new_document, upsert_ref
from .._results.timeline import FigureT, Number
from .._storage.buffer.blocks import current_block
from .._storage.in_document.migrating import migrate_all
from .._storage.in_document.total_field import recount
from .._storage.reading.scope import Scope
from .._storage.reading.selection import Selection
from .._storage.server.refs import DocumentRef
from .._time.moments import When
from .._time.zones import ZoneLike, zone_of
from ..errors import UsageError
from .kind import DayT, SeriesT, writer
from .options import TrackerDeclaration, ZoneFunction
from .progress import Progress, count_changes
from .ranking import Ranking
from .read import Read
from .sources import ManyDocuments, Owner, StoreGetter, Unloaded
from .views import Across

TrackerT = TypeVar("TrackerT")
# A subclass of `Tracker`, such as `Counter`.
TrackerClass = Callable[[TrackerDeclaration, Owner, StoreGetter], TrackerT]


class ModelTracker(Generic[TrackerT, DayT, SeriesT, FigureT]):
    """A tracker on its class, such as `Page.visits`, for documents that are not loaded.

    On an embedded document's class, every method raises `UsageError`.
    """

    def __init__(
        self, declaration: TrackerDeclaration, tracker_class: TrackerClass[TrackerT], model: Model
    ) -> None:
        self._declaration = declaration
        self._tracker_class = tracker_class
        self._model = model
        self._is_embedded = is_embedded(model)

    def of(self, pk: object, /, **shard_key: object) -> TrackerT:
        """Get the tracker of a document by its primary key, without loading the document.

        Args:
            pk: The document's primary key.
            shard_key: On a sharded collection, the values of the shard key's fields.

        Returns:
            The document's tracker. A write needs no read first, and every read sends a query. Both
            raise the model's `DoesNotExist` if there is no such document.

        Raises:
            InputError: `pk` is not a valid primary key for the model.

        Examples:
            >>> Page.visits.of(page.pk).inc()
            >>> Page.visits.of(page.pk).today
            1
        """
        return self._unloaded(ref_by_pk(self._root_model("of"), pk, shard_key))

    def upsert(self, *, defaults: Mapping[str, object] | None = None, **key: object) -> TrackerT:
        """Get the tracker of a document by a unique key. The first write creates the document.

        Args:
            defaults: The other fields of a new document. If the model has a `SequenceField`, give
                it a value here, or every call uses up a sequence number.
            key: The values of the fields of a unique index, by the fields' names.

        Returns:
            The document's tracker. Until the document exists, the tracker reads as empty.

        Raises:
            DeclarationError: The model has no unique index on exactly those fields.
            InputError: The key and `defaults` do not make a valid document.

        Examples:
            >>> Page.visits.upsert(url="/new", defaults={"section": "news"}).inc()
            >>> Page.objects.get(url="/new").visits.today
            1
        """
        document = new_document(self._root_model("upsert"), key, dict(defaults or {}))
        ref = upsert_ref(document, key)
        if self._declaration.buffer_seconds is None and current_block.get() is None:
            # Getting the options looks up the unique index, and raises if there is none. A buffered
            # write must not wait for the server, so it leaves that check to the flush.
            _ = ref.options
        return self._unloaded(ref, document)

    def across(self, queryset: QuerySet) -> Across[DayT, SeriesT, FigureT]:
        """Read this tracker over all the documents of a queryset.

        Args:
            queryset: A queryset of this model, such as `Page.objects(section="news")`.

        Returns:
            An `Across`, which has the readers, the breakdowns and the rankings.

        Raises:
            UsageError: The argument is not a queryset of this model.

        Examples:
            >>> page.visits.add(3)
            >>> Page.visits.across(Page.objects(section="news")).today
            3
        """
        documents = ManyDocuments(self._declaration, self._root_model("across"), queryset)
        return Across(Read(self._declaration, documents))

    def top(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        lowest: bool = False,
        zeros: bool = False,
        at_least: float | Decimal | None = None,
        containing: str | None = None,
    ) -> Ranking[tuple[Document, FigureT]]:
        """Rank all of the model's documents. This is short for `across(Model.objects).top(...)`.

        Args:
            n: How many documents to return, or `None` for all of them.
            days: The range is this many days, ending with today. The default range is all time.
            first: As in `Ranker.top`.
            last: As in `Ranker.top`.
            skip: As in `Ranker.top`.
            by: As in `Ranker.top`.
            lowest: As in `Ranker.top`.
            zeros: As in `Ranker.top`.
            at_least: As in `Ranker.top`.
            containing: Refused with `UsageError`, as only the keys of a breakdown can be searched.

        Returns:
            A `Ranking` of `(document, figure)`, largest first.

        Raises:
            InputError: The range, `n`, `skip` or `by` is not valid.

        Examples:
            >>> page.visits.add(3)
            >>> [(each.url, visits) for each, visits in Page.visits.top(10, days=7)]
            [('/home', 3)]
        """
        every_document = self.across(self._root_model("top").objects)
        return every_document.top(
            n,
            days=days,
            first=first,
            last=last,
            skip=skip,
            by=by,
            lowest=lowest,
            zeros=zeros,
            at_least=at_least,
            containing=containing,
        )

    @writer
    def recount(self, progress: Progress | None = None) -> int:
        """Set the counter's `total_field` to the counter's sum, in every document.

        Any other value that the field had is lost. The result is exact while other processes
        write, and the call is safe to interrupt or to run twice.

        Args:
            progress: A function that is called now and then with the number of documents changed
                so far.

        Returns:
            The number of documents that changed.

        Raises:
            UsageError: The tracker has no `total_field`.
            InputError: The field's type cannot hold a document's sum.

        Examples:
            >>> page.visits.add(3)
            >>> page.update(visit_count=100)
            1
            >>> Page.visits.recount()
            1
            >>> page.reload().visit_count
            3
        """
        model = self._root_model("recount")
        fmt = self._declaration.fmt
        if fmt.total_field is None:
            raise UsageError(
                f'{self!r} has no field to recount. A counter takes total_field="view_count".'
            )
        every_document = Selection(class_filter(model) or {}, {}, {}, None)
        return count_changes(recount(Scope(collections_of(model), fmt, every_document)), progress)

    @writer
    def archive(self, progress: Progress | None = None) -> int:
        """Archive what is due, now. With `keep_days="auto"`, small documents are left alone.

        Writes do this on their own now and then, so the call is needed only for documents that are
        seldom written to. No reading changes. The call is safe to interrupt or to run twice.

        For a unique count or a histogram, the call converts what versions before 0.4.0 stored into
        the current format, which is smaller and much faster to read. Those versions must have
        stopped writing by then.

        Args:
            progress: A function that is called now and then with the count so far.

        Returns:
            The number of documents and aggregate keys that had anything moved.

        Raises:
            UsageError: The tracker has `keep_days=None`.
            CorruptDataError: Something that is to be moved is corrupt.
        """
        fmt = self._declaration.fmt
        if not fmt.can_archive:
            raise UsageError(
                f"{self!r} keeps all of its days. A counter or a gauge takes keep_days=."
            )
        collections = collections_of(self._root_model("archive"))
        return count_changes(self._declaration.kind.storage.archive(collections, fmt), progress)

    @writer
    def migrate(self, zone: ZoneLike, progress: Progress | None = None) -> int:
        """Convert data that the Ruby gem Trackoid stored before its version 0.3.

        The call is safe to interrupt or to run twice.

        Args:
            zone: The time zone of the Ruby application, whose local days the old data has.
            progress: A function that is called now and then with the count so far.

        Returns:
            The number of documents and aggregate rows that were converted.

        Raises:
            CorruptDataError: The old data has a date or a value that is not valid.
            RefusedError: The old application is still writing.
        """
        collections = collections_of(self._root_model("migrate"))
        steps = migrate_all(collections, self._declaration.fmt.name, zone_of(zone))
        return count_changes(steps, progress)

    @property
    def kind(self) -> str:
        """The tracker's kind: `"counter"`, `"gauge"`, `"unique"` or `"histogram"`."""
        return self._declaration.kind.name

    @property
    def timezone(self) -> tzinfo | ZoneFunction | None:
        """The `tzinfo` or the function that the tracker was declared with, or `None`."""
        zone = self._declaration.zone
        return zone.info if zone else self._declaration.zone_function

    @property
    def decimal(self) -> bool:
        """Whether the tracker is a counter that was declared with `decimal=True`."""
        return "decimal" in self._declaration.kind.options

    @property
    def percentile(self) -> Number | None:
        """The percentile that a histogram was declared with, or `None` for another kind."""
        return self._declaration.kind.options.get("percentile")

    def __repr__(self) -> str:
        return f"<{self._model.__name__}.{self._declaration.name}>"

    if not TYPE_CHECKING:  # A type checker would take every attribute to be valid.

        def __getattr__(self, name):
            raise AttributeError(
                f"A tracker on its class has no {name!r}. Use it on a document, or through "
                "of(pk), upsert(key=...) or across(queryset)."
            )

    def _unloaded(self, ref: DocumentRef, to_create: Document | None = None) -> TrackerT:
        owner = Unloaded(self._model, self._declaration, ref, to_create)
        return self._tracker_class(self._declaration, owner, Unloaded.store)

    def _root_model(self, call: str) -> Model:
        """Return the model, or refuse a call that needs a model with a collection of its own."""
        if self._is_embedded:
            raise UsageError(
                f"{self._model.__name__} is embedded, so it has no {call}(). "
                "Load the root document, and use the child's tracker."
            )
        return self._model
