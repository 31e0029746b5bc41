"""The queryset class of a model that has the `Tracking` mixin.

`TrackedQueries` adds `with_tracking`, and overrides MongoEngine's methods so that they:

- load all of a tracker's fields together, and tell each instance which counts were loaded;
- refuse to filter, sort, sum or update by a tracker;
- keep the side collections in step when documents are inserted or deleted.
"""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import ParamSpec, TypeVar

from mongoengine import Document
from mongoengine.base.common import UPDATE_OPERATORS
from mongoengine.queryset import QuerySet, QuerySetManager, QuerySetNoCache
from mongoengine.queryset.base import BaseQuerySet
from pymongo.collection import Collection
from pymongo.cursor import Cursor

from .._storage.server.orphans import delete_side_data_of_missing
from .._storage.stores.store import fetch_history
from .._storage.values.bson_values import Doc, batches
from .._time.periods import MAX_RANGE_DAYS, whole_number
from .._time.spans import DAY
from . import children
from .context import Query, parsing_json, running_query, set_to
from .copying import inserting
from .loading import can_load_lazily, lazy_collection
from .locating import COLLECTIONS_ATTRIBUTE, collections_of, stored_id
from .pinning import is_switched, pin, remember_alias, unpin
from .projection import DEFAULT_PLAN, Window, plan_for
from .schema import Model, concrete_bases, schema_of, trackers_in
from .state import state_of
from .using import ThreadSafeUsing

P = ParamSpec("P")
T = TypeVar("T")

_DOCUMENTS_PER_HISTORY_QUERY = 100
# The key in a model's `_meta` for a queryset class that `install` chose, rather than the model.
_CHOSEN_CLASS = "undeclared_queryset_class"


class TrackedQueries(BaseQuerySet):
    """A mixin that `install` combines with the queryset class that a model would otherwise have."""

    _plain_class: type  # The queryset class that this mixin was combined with.
    _collection_obj: Collection[Doc]
    _cursor_obj: Cursor[Doc] | None
    _window: Window | None = None  # What `with_tracking` asked for.
    _plan = DEFAULT_PLAN
    _is_elsewhere = False  # Whether the collection is not the model's usual collection.
    _lazy = True  # Whether the cursor may return `LazyDocument`s, for `_from_son` to decode.

    def __init__(self, document: Model, *args: object, **kwargs: object) -> None:
        super().__init__(document, *args, **kwargs)
        self._is_elsewhere = is_switched(document)

    def with_tracking(self, *names: str, days: int) -> QuerySet:
        """Load only the last few days of the documents' trackers.

        Every queryset of a model with the `Tracking` mixin has this method. Use it when
        documents have long histories and you read only recent days. Results are the same either
        way: a day or a tracker that was not loaded is fetched when you read it, with a query for
        that document.

        If the days include archived days, iterating over the queryset fetches those with one more
        query for each 100 documents.

        The named trackers are loaded whole on a dynamic document, after an `exclude` of a nested
        field, and for about 400 days or more. In those cases MongoDB cannot select a part of a
        tracker, or cannot do so cheaply.

        Args:
            *names: The attribute names of the trackers to load. With no names, all are loaded.
            days: How many days to load, ending with today. This is enough for `last_days(days)`
                in any time zone.

        Returns:
            A new queryset of the same documents.

        Raises:
            UsageError: The model has no tracker of a given name, or `days` is not a whole number.
            InputError: `days` is negative, or more than 200 years.

        Examples:
            >>> page.visits.inc()
            >>> pages = Page.objects.with_tracking("visits", days=7)
            >>> [page.visits.last_days(7) for page in pages]
            [[0, 0, 0, 0, 0, 0, 1]]
        """
        days = whole_number(days, "days", most=MAX_RANGE_DAYS)
        # In any zone, the last n local days lie between n UTC days ago and tomorrow.
        today = int(time.time() // DAY)
        queryset = self.clone()
        queryset._window = names, range(today - max(days, 1), today + 2)
        queryset._update_plan()
        return queryset

    # The projection. MongoEngine's `only` and `exclude` both call `fields`.

    def fields(self, *args: object, **fields: object) -> QuerySet:
        queryset = super().fields(*args, **fields)
        if fields:
            queryset._update_plan()
        return queryset

    def all_fields(self) -> QuerySet:
        queryset = super().all_fields()
        queryset._window = None
        queryset._update_plan()
        return queryset

    def as_pymongo(self) -> QuerySet:
        queryset = super().as_pymongo()
        queryset._update_plan()
        return queryset

    def _update_plan(self) -> None:
        """Work out the projection again, and drop any cursor that has the old projection."""
        self._plan = plan_for(self._document, self._loaded_fields.as_dict(), self._window)
        self._cursor_obj = None
        if self._max_time_ms:  # MongoEngine does not apply this one option to a new cursor.
            self._cursor.max_time_ms(self._max_time_ms)

    @property
    def _cursor_args(self) -> Doc:
        """The arguments of `find`, with the plan's projection in place of MongoEngine's."""
        arguments: Doc = super()._cursor_args
        projection = dict(self._plan.projection)
        if text_score := arguments.get("projection", {}).get("_text_score"):  # From `search_text`.
            projection["_text_score"] = text_score
        if self._as_pymongo:
            # `from_json` may turn these dicts into instances later, when no query can say that
            # only some days were loaded. So the dicts say that themselves.
            for window_field, days in self._plan.loading.windows:
                projection[window_field] = {"$literal": list(days)}
        arguments["projection"] = projection
        return arguments

    # Loading

    @property
    def _cursor(self) -> Cursor[Doc]:
        """MongoEngine's cursor, which returns `LazyDocument`s where that is safe and useful."""
        if self._cursor_obj is not None:
            return self._cursor_obj
        if (
            not self._lazy
            or self._as_pymongo
            or self._window
            or not can_load_lazily(self._document)
        ):
            return super()._cursor  # type: ignore[no-any-return]

        # MongoEngine opens the cursor on `_collection_obj`, so that is swapped for a moment.
        ordinary_collection = self._collection_obj
        self._collection_obj = lazy_collection(self._document, self._collection)
        try:
            return super()._cursor  # type: ignore[no-any-return]
        finally:
            self._collection_obj = ordinary_collection

    def distinct(self, field: str) -> object:
        return super(TrackedQueries, self._without_lazy_loading()).distinct(field)

    def explain(self) -> object:
        return super(TrackedQueries, self._without_lazy_loading()).explain()

    def _without_lazy_loading(self) -> QuerySet:
        """Return a clone for a call that hands the cursor's results straight to the application."""
        queryset = self.clone()
        queryset._lazy = False
        queryset._update_plan()
        return queryset

    def __next__(self) -> Document:
        return self._load(super().__next__)

    def __getitem__(self, key: object) -> Document | QuerySet:
        return self._load(super().__getitem__, key)

    def in_bulk(self, object_ids: Sequence[object]) -> object:
        return self._load(super().in_bulk, object_ids)

    def _load(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method that builds instances, and let their constructors see this query."""
        query = Query(self._document, self._plan.loading, self._collection, self._is_elsewhere)
        token = running_query.set(query)
        try:
            return method(*args, **kwargs)
        finally:
            running_query.reset(token)

    def _get_scalar(self, doc: Document) -> object:
        # `scalar()` may follow a reference. That document is not a result of this query.
        token = running_query.set(None)
        try:
            return super()._get_scalar(doc)
        finally:
            running_query.reset(token)

    def from_json(self, json_data: str) -> object:
        with set_to(parsing_json, True):
            return super().from_json(json_data)

    def __iter__(self) -> Iterator[Document]:
        results: Iterator[Document] = super().__iter__()
        if self._window is None or self._as_pymongo or self._scalar:
            return results
        return _with_archived_days(results, self._window)

    # Inserting and deleting

    def insert(
        self, doc_or_docs: Document | Sequence[Document], *args: object, **kwargs: object
    ) -> object:
        documents = [doc_or_docs] if isinstance(doc_or_docs, Document) else doc_or_docs
        tracked = [document for document in documents if schema_of(type(document)).stored_fields]
        with inserting(tracked, collections_of(self._document, self._collection)):
            result = super().insert(doc_or_docs, *args, **kwargs)
        for document in tracked:
            if self._is_elsewhere:
                pin(document, self._collection)
            else:
                unpin(document)  # It may be the clone of a pinned instance.
            children.bind(document, written_fields=document._reverse_db_field_map)  # All fields.
        return result

    def delete(self, *args: object, **kwargs: object) -> object:
        """Delete the documents, and then what they have in the side collections."""
        # MongoEngine deletes a slice one document at a time, and each of those comes back here.
        if self._skip or self._limit:
            return super().delete(*args, **kwargs)

        collections = collections_of(self._document, self._collection)
        ids = [stored["_id"] for stored in collections.documents.find(self._query, {"_id": 1})]
        result = super().delete(*args, **kwargs)
        # The application's own `delete` may only mark a document as deleted.
        delete_side_data_of_missing(collections, ids)
        return result

    def modify(self, *args: object, **update: object) -> Document | None:
        self._refuse_trackers(update)
        is_removal = update.get("remove")
        if is_removal and ("_id", 0) in self._plan.projection:
            return self.all_fields().modify(*args, **update)  # The clean-up below needs the id.
        document = self._load(super().modify, *args, **update)
        if is_removal and document is not None:
            collections_of(self._document, self._collection).delete_side_data([stored_id(document)])
        return document

    # Calls that must not name a tracker. `TrackerField` itself refuses filters.

    def update(self, *args: object, **update: object) -> object:
        self._refuse_trackers(update)
        return super().update(*args, **update)

    def sum(self, field: str) -> object:
        self._refuse_trackers([field])
        return super().sum(field)

    def average(self, field: str) -> object:
        self._refuse_trackers([field])
        return super().average(field)

    def _get_order_by(self, keys: Sequence[str]) -> object:
        self._refuse_trackers([key.lstrip("+-") for key in keys if key])
        return super()._get_order_by(keys)

    def _refuse_trackers(self, keys: Iterable[str]) -> None:
        """Raise if a key such as `visits` or `unset__visits` names a tracker.

        MongoEngine would sort by the tracker's hash, sum it as 0, or unset only one of its fields.
        """
        for key in keys:
            first, *rest = key.split("__")
            name = rest[0] if rest and first in UPDATE_OPERATORS else first
            for tracker in trackers_in(self._document):
                if tracker.name == name:
                    raise tracker.not_queryable()

    # Copies of the queryset

    def using(self, alias: str) -> QuerySet:
        queryset = super().using(alias)
        queryset._is_elsewhere = True
        queryset._update_plan()  # A cursor that was copied would still read the first database.
        return queryset

    def no_cache(self) -> QuerySetNoCache:
        super().no_cache()  # Called only to refuse a queryset that has cached results.
        return self._clone_into(_tracked_class(QuerySetNoCache)(self._document, self._collection))

    def cache(self) -> QuerySet:
        return self._clone_into(_tracked_class(QuerySet)(self._document, self._collection))

    def _clone_into(self, clone: QuerySet) -> QuerySet:
        clone = super()._clone_into(clone)
        clone._plan = self._plan
        clone._window = self._window
        clone._is_elsewhere = self._is_elsewhere
        clone._lazy = self._lazy
        return clone

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle cannot import a class that `_tracked_class` made, so it gets the plain class.
        return _blank, (self._plain_class,), self.__getstate__()


def _with_archived_days(results: Iterator[Document], window: Window) -> Iterator[Document]:
    """Yield a queryset's results, after fetching the window's archived days for each batch."""
    names, days = window
    for batch in batches(_without_rewinding(results), _DOCUMENTS_PER_HISTORY_QUERY):
        stores = []
        for document in batch:
            state = state_of(document)
            for name, tracker in schema_of(type(document)).trackers.items():
                if (not names or name in names) and tracker.fmt.history in state.raw:
                    stores.append(state.store(document, tracker))
        fetch_history(stores, days)
        yield from batch


def _without_rewinding(results: Iterator[Document]) -> Iterator[Document]:
    """Yield results without calling `iter`, which makes a `no_cache()` queryset start again."""
    while (document := next(results, None)) is not None:
        yield document


def install(model: Model) -> None:
    """Make every manager of a model, such as `objects`, return querysets with `TrackedQueries`.

    The ancestors that share the model's collection are changed too, even if they lack the
    `Tracking` mixin, because their queries also return and delete the model's documents.

    `meta["queryset_class"]` is the one setting that all of a model's managers obey, so it is set
    here. Setting it to one fixed class would discard the application's own queryset methods. So
    it is set to a new class, which derives from `TrackedQueries` and from the application's class.
    """
    members = concrete_bases(model)
    if members and not hasattr(members[-1], COLLECTIONS_ATTRIBUTE):
        setattr(members[-1], COLLECTIONS_ATTRIBUTE, {})  # The cache of `collections_of`.

    for member in members:
        remember_alias(member)
        meta = member._meta
        current = meta.get("queryset_class")
        # A subclass inherits its base's `meta`, but may have other managers. So a class that was
        # chosen here is recorded, to be chosen again and not taken for the application's choice.
        is_declared_by_application = current is not meta.get(_CHOSEN_CLASS)
        if is_declared_by_application:
            meta["queryset_class"] = _tracked_class(current)
        else:
            meta["queryset_class"] = meta[_CHOSEN_CLASS] = _tracked_class(_managers_class(member))


def _managers_class(model: Model) -> type:
    """Return one queryset class that has the methods of each manager's `default` class.

    MongoEngine ignores those defaults once `meta["queryset_class"]` is set.
    """
    defaults: list[type] = []
    for name in dir(model):
        # An ordinary `getattr` would run the manager, which connects to the database.
        attribute = inspect.getattr_static(model, name, None)
        if isinstance(attribute, QuerySetManager) and attribute.default not in defaults:
            defaults.append(attribute.default)

    # A class is redundant if another of the defaults derives from it.
    bases = []
    for candidate in defaults:
        if not any(cls is not candidate and issubclass(cls, candidate) for cls in defaults):
            bases.append(candidate)
    if len(bases) > 1:
        return type("QuerySet", tuple(bases), {})
    return bases[0] if bases else QuerySet


@cache
def _tracked_class(plain_class: type) -> type:
    """Return a subclass of a queryset class that has `TrackedQueries` mixed in."""
    if issubclass(plain_class, TrackedQueries):
        return plain_class
    bases = (TrackedQueries, plain_class, ThreadSafeUsing)
    return type(plain_class.__name__, bases, {"_plain_class": plain_class})


def _blank(plain_class: type) -> object:
    """Return an empty queryset for pickle to fill."""
    return object.__new__(_tracked_class(plain_class))
