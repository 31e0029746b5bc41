"""Querysets that load a tracker's keys together, and delete what trackers keep elsewhere."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, repeat
from typing import Any

from mongoengine import Document
from mongoengine.base.common import UPDATE_OPERATORS
from mongoengine.queryset import QuerySet, QuerySetManager, QuerySetNoCache
from mongoengine.queryset.base import BaseQuerySet

from .._storage.document_store import fetch_history
from .._storage.documents import Doc, batches, hashable
from .._storage.refs import existing
from .._time.periods import LONGEST_RANGE_DAYS, whole_number
from .._time.spans import DAY
from . import children
from .copying import arriving
from .loading import Query, loading_now, parsed, takes_packed, undecoded
from .locating import KNOWN, collections_of, stored_id
from .projection import WHOLE, Window, plan
from .schema import Model, concrete_bases, schema_of, trackers_in
from .state import LoadOrigin, state_of


class TrackedQueries(BaseQuerySet):
    """Combined with each tracked model's own queryset class."""

    _plain_class: type
    _collection_obj: Any
    _window: Window | None = None
    _plan = WHOLE
    _using = False
    _lazy = True  # Whether its cursor may leave documents as bytes, for `_from_son` to decode.

    def with_tracking(self, *names: str, days: int) -> Any:
        """Load only the last `days` days of some trackers, or of all if none is named.

        Other days, and the other trackers, are fetched if they are read.
        """
        days = whole_number(days, "days", most=LONGEST_RANGE_DAYS)
        # In any zone, the last n local days lie between n UTC days ago and tomorrow.
        today = int(time.time() // DAY)
        queryset = self.clone()
        queryset._window = names, range(today - max(days, 1), today + 2)
        queryset._project()
        return queryset

    def fields(self, *args: Any, **fields: Any) -> Any:
        queryset = super().fields(*args, **fields)
        if fields:
            queryset._project()
        return queryset

    def all_fields(self) -> Any:
        queryset = super().all_fields()
        queryset._window = None
        queryset._project()
        return queryset

    def no_cache(self) -> Any:
        super().no_cache()  # Refuses a queryset that has cached results.
        return self._clone_into(_tracked(QuerySetNoCache)(self._document, self._collection))

    def cache(self) -> Any:
        return self._clone_into(_tracked(QuerySet)(self._document, self._collection))

    def delete(self, *args: Any, **kwargs: Any) -> Any:
        # MongoEngine deletes a slice one document at a time, which comes back here.
        if self._skip or self._limit:
            return super().delete(*args, **kwargs)
        collections = collections_of(self._document, self._collection)
        ids = [found["_id"] for found in collections.documents.find(self._query, {"_id": 1})]
        result = super().delete(*args, **kwargs)
        for some in batches(ids, 1000):
            spared = existing(collections, some)  # A class of the user's may delete softly.
            collections.forget([id_ for id_ in some if hashable(id_) not in spared])
        return result

    def using(self, alias: str) -> Any:
        queryset = super().using(alias)
        queryset._using = True
        return queryset

    def as_pymongo(self) -> Any:
        queryset = super().as_pymongo()
        queryset._project()
        return queryset

    def distinct(self, field: str) -> Any:
        return super(TrackedQueries, self._decoding()).distinct(field)

    def explain(self) -> Any:
        return super(TrackedQueries, self._decoding()).explain()

    def insert(self, doc_or_docs: Any, *args: Any, **kwargs: Any) -> Any:
        given = [doc_or_docs] if isinstance(doc_or_docs, Document) else doc_or_docs
        tracked = [d for d in given if schema_of(type(d)).stored_fields]
        with arriving(tracked, collections_of(self._document, self._collection)):
            result = super().insert(doc_or_docs, *args, **kwargs)
        for document in tracked:
            children.bind(document, document._reverse_db_field_map)
        return result

    def update(self, *args: Any, **update: Any) -> Any:
        self._refuse_trackers(update)
        return super().update(*args, **update)

    def modify(self, *args: Any, **update: Any) -> Any:
        self._refuse_trackers(update)
        if update.get("remove") and ("_id", 0) in self._plan.fields:
            return self.all_fields().modify(*args, **update)
        result = self._load(super().modify, *args, **update)
        if update.get("remove") and result is not None:
            collections_of(self._document, self._collection).forget([stored_id(result)])
        return result

    def sum(self, field: str) -> Any:
        self._refuse_trackers([field])
        return super().sum(field)

    def average(self, field: str) -> Any:
        self._refuse_trackers([field])
        return super().average(field)

    def _get_order_by(self, keys: Sequence[str]) -> Any:
        self._refuse_trackers([key.lstrip("+-") for key in keys if key])
        return super()._get_order_by(keys)

    def _refuse_trackers(self, keys: Iterable[str]) -> None:
        """MongoEngine would sort by a tracker's hash, sum it as 0, or unset half of it."""
        for key in keys:
            first, *rest = key.split("__")
            name = rest[0] if rest and first in UPDATE_OPERATORS else first
            for tracker in trackers_in(self._document):
                if tracker.name == name:
                    raise tracker.not_a_value()

    def from_json(self, json_data: str) -> Any:
        return parsed(super().from_json, json_data)

    def in_bulk(self, object_ids: Any) -> Any:
        return self._load(super().in_bulk, object_ids)

    def __iter__(self) -> Iterator[Any]:
        found: Iterator[Any] = super().__iter__()
        if self._window is None or self._as_pymongo or self._scalar:
            return found
        # By `next`, since a queryset without a cache is its own iterator, and `iter` rewinds it.
        return chain.from_iterable(map(self._with_history, batches(map(next, repeat(found)), 100)))

    def __next__(self) -> Any:
        return self._load(super().__next__)

    def __getitem__(self, key: Any) -> Any:
        return self._load(super().__getitem__, key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self._plain_class,), self.__getstate__()

    def _load(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Tell the documents that a call builds what was asked for, since no key says so."""
        source = LoadOrigin(self._collection, self._using)
        token = loading_now.set(Query(self._document, self._plan.loading, source))
        try:
            return load(*args, **kwargs)
        finally:
            loading_now.reset(token)

    def _get_scalar(self, doc: Any) -> Any:
        """A reference that this follows is loaded by a query of its own."""
        token = loading_now.set(None)
        try:
            return super()._get_scalar(doc)
        finally:
            loading_now.reset(token)

    def _with_history(self, documents: list[Any]) -> list[Any]:
        """Fetch, in one query, the archived days that some documents have in the window."""
        assert self._window is not None
        names, days = self._window
        stores = [
            state_of(document).store(document, tracker)
            for document in documents
            for name, tracker in schema_of(type(document)).trackers.items()
            if (not names or name in names) and tracker.fmt.history in state_of(document).raw
        ]
        fetch_history(stores, days)
        return documents

    def _decoding(self) -> Any:
        queryset = self.clone()
        queryset._lazy = False
        queryset._project()
        return queryset

    def _project(self) -> None:
        self._plan = plan(self._document, self._loaded_fields.as_dict(), self._window)
        self._cursor_obj = None  # One that exists has the old projection.
        if self._max_time_ms:  # The one option that MongoEngine keeps only on the cursor.
            self._cursor.max_time_ms(self._max_time_ms)

    def _clone_into(self, other: Any) -> Any:
        other = super()._clone_into(other)
        other._plan, other._window, other._using = self._plan, self._window, self._using
        other._lazy = self._lazy
        return other

    @property
    def _cursor(self) -> Any:
        if self._cursor_obj is not None:
            return self._cursor_obj
        if not self._lazy or self._as_pymongo or self._window or not takes_packed(self._document):
            return super()._cursor
        plain, self._collection_obj = (
            self._collection_obj,
            undecoded(self._document, self._collection),
        )
        try:
            return super()._cursor
        finally:
            self._collection_obj = plain

    @property
    def _cursor_args(self) -> Doc:
        arguments: Doc = super()._cursor_args
        fields, loading = dict(self._plan.fields), self._plan.loading
        # MongoEngine's own may have gained a text score.
        if score := arguments.get("projection", {}).get("_text_score"):
            fields = fields | {"_text_score": score}
        if self._as_pymongo:  # These may be loaded again, by `from_json`, with no query.
            fields = fields | {key: {"$literal": list(days)} for key, days in loading.windows}
        arguments["projection"] = fields
        return arguments


def install(model: Model) -> None:
    """Give a model these queries, and its ancestors too, since theirs can return it."""
    for root in concrete_bases(model)[-1:]:
        setattr(root, KNOWN, getattr(root, KNOWN, {}))
    for member in concrete_bases(model):
        plain = member._meta.get("queryset_class")
        undeclared = plain is member._meta.get("undeclared_queryset_class")
        if undeclared:  # Setting one overrides every manager's default, so keep theirs in it.
            values = (inspect.getattr_static(member, name, None) for name in dir(member))
            own = {v.default: None for v in values if isinstance(v, QuerySetManager)}
            bases = [c for c in own if not any(o is not c and issubclass(o, c) for o in own)]
            plain = type("QuerySet", tuple(bases), {}) if bases[1:] else [*bases, QuerySet][0]
        member._meta["queryset_class"] = _tracked(plain)
        if undeclared:  # Subclasses inherit it, and may have other managers.
            member._meta["undeclared_queryset_class"] = _tracked(plain)


@cache
def _tracked(plain: type) -> type:
    if issubclass(plain, TrackedQueries):
        return plain
    return type(plain.__name__, (TrackedQueries, plain), {"_plain_class": plain})


def _blank(plain: type) -> object:
    return object.__new__(_tracked(plain))
