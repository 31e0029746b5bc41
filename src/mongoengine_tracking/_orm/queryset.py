"""Querysets that load a tracker's keys together, and delete what trackers keep elsewhere."""

import inspect
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from mongoengine import EmbeddedDocumentField, GenericEmbeddedDocumentField
from mongoengine.base import ComplexBaseField
from mongoengine.queryset import QuerySet, QuerySetManager, QuerySetNoCache
from mongoengine.queryset.base import BaseQuerySet

from .._storage import buffer
from .._storage.cache import ALL_DAYS
from .._storage.expressions import projection
from .._storage.layout import CHILDREN, Doc
from .._storage.sums import Holders
from .._storage.targets import Home, batches
from .._time.periods import LONGEST_RANGE_DAYS, whole_number
from .._time.spans import DAY
from ..errors import UsageError
from .fields import TrackerField
from .locating import concrete_bases, home_of
from .schema import WINDOW, Model, family, schema_of
from .state import State

_MAY_HOLD_CHILDREN = (EmbeddedDocumentField, GenericEmbeddedDocumentField, ComplexBaseField)


class TrackedQueries(BaseQuerySet):
    """Combined with each tracked model's own queryset class."""

    _plain_class: type
    _projected = False
    _window: tuple[Sequence[TrackerField], int] | None = None

    def with_tracking(self, *names: str, days: int) -> Any:
        """Load only the last `days` days of some trackers, or of all if none is named.

        Older days, and the other trackers, are fetched if they are read.
        """
        whole_number(days, "days", most=LONGEST_RANGE_DAYS)
        trackers = _trackers(self._document)
        if unknown := set(names) - {tracker.name for tracker in trackers}:
            raise UsageError(
                f"{self._document.__name__} has no tracker {unknown.pop()!r}. "
                f"It has {[tracker.name for tracker in trackers]}."
            )
        queryset = self.clone()
        chosen = [tracker for tracker in trackers if not names or tracker.name in names]
        # In any zone, the last n local days begin no earlier than n UTC days before today.
        queryset._window = chosen, int(time.time() // DAY) - max(days, 1)
        queryset._projected, queryset._cursor_obj = True, None
        return queryset

    def fields(self, *args: Any, **fields: Any) -> Any:
        queryset = super().fields(*args, **fields)
        queryset._projected = self._projected or bool(fields)
        return queryset

    def no_cache(self) -> Any:
        super().no_cache()  # Refuses a queryset that has cached results.
        return self._clone_into(_tracked(QuerySetNoCache)(self._document, self._collection))

    def cache(self) -> Any:
        return self._clone_into(_tracked(QuerySet)(self._document, self._collection))

    def delete(self, *args: Any, **kwargs: Any) -> Any:
        if (
            self._skip or self._limit
        ):  # MongoEngine deletes these one by one, which comes back here.
            return super().delete(*args, **kwargs)
        home = home_of(self._document, self._collection)
        buffer.settle(home)
        ids = [document["_id"] for document in home.documents.find(self._query, {"_id": 1})]
        result = super().delete(*args, **kwargs)
        for some in batches(ids, 1000):
            # A class of the user's may have spared some, as a soft delete does.
            spared = home.documents.distinct("_id", {"_id": {"$in": some}})
            forget(self._document, home, [id_ for id_ in some if id_ not in spared])
        return result

    def modify(self, *args: Any, **kwargs: Any) -> Any:
        result = self._vouch(super().modify(*args, **kwargs))
        if kwargs.get("remove") and result is not None:
            home = home_of(self._document, self._collection)
            forget(
                self._document, home, [result.to_mongo(fields=[result._meta["id_field"]])["_id"]]
            )
        return result

    def in_bulk(self, object_ids: Any) -> Any:
        return {pk: self._vouch(found) for pk, found in super().in_bulk(object_ids).items()}

    def __next__(self) -> Any:
        return self._vouch(super().__next__())

    def __getitem__(self, key: Any) -> Any:
        return self._vouch(super().__getitem__(key))

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self._plain_class,), self.__getstate__()

    def _vouch(self, result: Any) -> Any:
        """A key that a whole document lacks is empty, and need not be fetched."""
        if not self._projected and type(state := getattr(result, "_tracking", None)) is State:
            state.vouched = schema_of(type(result)).keys
        return result

    def _clone_into(self, other: Any) -> Any:
        other = super()._clone_into(other)
        other._projected, other._window = self._projected, self._window
        return other

    @property
    def _cursor_args(self) -> Doc:
        arguments: Doc = super()._cursor_args
        if self._projected:
            fields = _with_whole_trackers(self._document, arguments.pop("projection", {}))
            if self._window is not None:
                fields = _with_window(self._document, fields, *self._window)
            if fields:
                arguments["projection"] = fields
        return arguments


def install(model: Model) -> None:
    """Give a model these queries, and its ancestors too, since theirs can return it."""
    for member in concrete_bases(model):
        plain = member._meta.get("queryset_class")
        if plain is None:  # Setting one overrides every manager's default, so keep theirs in it.
            values = (inspect.getattr_static(member, name, None) for name in dir(member))
            own = {v.default: None for v in values if isinstance(v, QuerySetManager)}
            bases = [c for c in own if not any(o is not c and issubclass(o, c) for o in own)]
            plain = type("QuerySet", tuple(bases), {}) if bases[1:] else [*bases, QuerySet][0]
        member._meta["queryset_class"] = _tracked(plain)


def forget(model: Model, home: Home, ids: Sequence[Any] | None) -> None:
    """Delete the rows and the history of some deleted documents, or of all."""
    home.forget(ids, rows=any(schema_of(member).aggregates for member in family(model)))


def selected(model: Model, queryset: Any) -> Holders:
    """Return the documents of a queryset, as stages for the server to sum over."""
    root = concrete_bases(model)[-1]
    if not isinstance(queryset, BaseQuerySet) or not issubclass(queryset._document, root):
        raise UsageError(
            f"across() takes a queryset of {model.__name__}, like {model.__name__}.objects."
        )
    if queryset._where_clause:
        raise UsageError("MongoDB cannot sum over where(). Filter with __raw__={'$expr': ...}.")

    nothing = queryset._none or queryset._empty
    stages: list[Doc] = [{"$match": {"_id": {"$in": []}} if nothing else queryset._query}]
    if queryset._skip or queryset._limit:
        order = queryset._ordering
        if order is None:
            order = queryset._get_order_by(queryset._document._meta["ordering"])
        page = {"$sort": dict(order), "$skip": queryset._skip, "$limit": queryset._limit}
        stages += [{stage: value} for stage, value in page.items() if value]
    collection = queryset._collection.with_options(
        read_preference=queryset._read_preference, read_concern=queryset._read_concern
    )
    options = {"collation": queryset._collation, "maxTimeMS": queryset._max_time_ms}
    options["hint"] = None if queryset._hint == -1 else queryset._hint
    home = home_of(model, queryset._collection)
    return Holders(home, collection, stages, {k: v for k, v in options.items() if v})


@cache
def _tracked(plain: type) -> type:
    if issubclass(plain, TrackedQueries):
        return plain
    return type(plain.__name__, (TrackedQueries, plain), {"_plain_class": plain})


def _blank(plain: type) -> object:
    return object.__new__(_tracked(plain))


def _trackers(model: Model) -> list[TrackerField]:
    return list({t: None for member in family(model) for t in schema_of(member).trackers.values()})


def _with_whole_trackers(model: Model, fields: Doc) -> Doc:
    """Make a projection treat a tracker's keys as one field, and bring counts with children."""
    if not fields:
        return fields
    for tracker in _trackers(model):
        for key in fields.keys() & tracker.layout.keys:
            fields |= dict.fromkeys(tracker.layout.keys, fields[key])
    included = {path.split(".")[0] for path, value in fields.items() if value == 1}
    for member in family(model):
        for field in member._fields.values():
            if field.db_field in included and isinstance(field, _MAY_HOLD_CHILDREN):
                fields[CHILDREN] = 1
    return fields


def _with_window(model: Model, fields: Doc, chosen: Sequence[TrackerField], since: int) -> Doc:
    """Extend a projection to load some trackers' days from `since` on, and no other tracker."""
    if 1 not in fields.values():
        # MongoDB computes fields only in a projection that names all that it includes.
        if any(m._dynamic for m in family(model)) or any("." in path for path in fields):
            others = (t for t in _trackers(model) if t not in chosen)
            return fields | {key: 0 for tracker in others for key in tracker.layout.keys}
        declared = (field for member in family(model) for field in member._fields.values())
        plain = {f.db_field: 1 for f in declared if not isinstance(f, TrackerField)}
        fields = plain | {CHILDREN: {"$ifNull": [f"${CHILDREN}", {}]}} | fields
        fields = {path: value for path, value in fields.items() if value != 0 or path == "_id"}
    for tracker in chosen:
        fields |= projection(tracker.layout, range(since, ALL_DAYS.stop))
    fields[WINDOW] = {"$literal": {tracker.layout.main: since for tracker in chosen}}
    return fields
