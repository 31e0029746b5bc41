"""A tracker on its class: `Page.visits`, for documents that are not loaded."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._orm.locating import home_of, target_by_key, target_by_pk
from .._orm.schema import Model, is_embedded, schema_of
from .._storage import archiving, buffer
from .._storage.expressions import has_old_layout
from .._storage.layout import Doc
from .._storage.migration import migrate
from .._storage.targets import Target
from .._time.zones import ZoneLike, zone_of
from ..errors import UsageError
from .options import Options
from .sums import Across, with_breakdowns, writer
from .trackers import Counter, Tracker
from .unloaded import Unloaded

TrackerT = TypeVar("TrackerT", bound=Tracker[Any, Any, Any, Any])
Progress = Callable[[int], object]


class ModelTracker(Generic[TrackerT]):
    """A counter or a gauge, over all of a model's documents."""

    def __init__(self, field: Options, model: Model, tracker: type[TrackerT]) -> None:
        self._field = field
        self._model = model
        self._tracker = tracker

    def __repr__(self) -> str:
        return f"<{self._model.__name__}.{self._field.name}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"A tracker on its class has no {name!r}. Use it on a document, or through "
                "of(pk), upsert(key=...) or across(queryset)."
            )

    def of(self, pk: Any, /, **shard_key: Any) -> TrackerT:
        """Return the tracker of a document by its primary key, without loading it."""
        return self._unloaded(target_by_pk(self._root("of"), pk, shard_key))

    def upsert(self, *, defaults: Mapping[str, Any] | None = None, **key: Any) -> TrackerT:
        """Return the tracker of a document by a unique key. Its first write creates the document.

        `defaults` gives the other fields of a new one.
        """
        return self._unloaded(*target_by_key(self._root("upsert"), key, dict(defaults or {})))

    @writer
    def archive(self, progress: Progress | None = None) -> int:
        """Move all days past `keep_days` to the history. Return how many documents and rows moved.

        `progress` is called with that number so far. It is safe to interrupt or to run twice.
        """
        layout = self._field.layout
        if layout.keep_days is None:
            raise UsageError(f"{self!r} keeps all of its days. Declare it with keep_days= first.")
        return self._each(
            "archive",
            archiving.with_old_days(layout),
            lambda t: archiving.archive(t, layout),
            progress,
        )

    @writer
    def migrate(self, zone: ZoneLike, progress: Progress | None = None) -> int:
        """Convert what Trackoid before 0.3 stored, whose days were those of `zone`.

        Return how many documents and rows changed. It is safe to interrupt or to run twice.
        """
        layout, old_zone = self._field.layout, zone_of(zone)
        query = {"$expr": has_old_layout(layout)}
        return self._each("migrate", query, lambda t: migrate(t, layout, old_zone), progress)

    def _each(
        self, call: str, query: Doc, change: Callable[[Target], bool], progress: Progress | None
    ) -> int:
        home = home_of(self._root(call))
        buffer.settle(home)
        changed = 0
        for target in archiving.holders(home, query, rows=bool(schema_of(self._model).aggregates)):
            changed += change(target)
            if progress is not None:
                progress(changed)
        return changed

    def _unloaded(self, target: Target, blank: Any = None) -> TrackerT:
        owner = Unloaded(self._model, self._field, target, blank)
        return self._tracker(self._field, owner, Unloaded.place)

    def _root(self, call: str) -> Model:
        if is_embedded(self._model):
            raise UsageError(
                f"{self._model.__name__} is embedded, so it has no {call}(). "
                "Load the root document, and use the child's tracker."
            )
        return self._model


class ModelCounter(ModelTracker[Counter]):
    def across(self, queryset: Any) -> Across:
        """Return this counter summed, by the server, over the documents of a queryset."""
        across: type[Across] = with_breakdowns(Across, self._model.aggregate_fields)
        return across(self._field, self._root("across"), queryset)
