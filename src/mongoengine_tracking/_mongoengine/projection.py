"""Turns a queryset's `only`, `exclude` and `with_tracking` into one MongoDB projection.

A tracker is stored in several fields, of which MongoEngine knows only one. The projection must
load all of a tracker's fields or none, or the tracker would read wrong numbers.

A projection either *includes* the paths that it names, as `{"url": 1}` does, or *excludes* them,
as `{"url": 0}` does. MongoDB does not allow a mixture, except for `_id`.
"""

from functools import lru_cache
from typing import NamedTuple

from .._storage.encoding.format import CHILDREN, WRITERS, loaded_days
from .._storage.values.bson_values import Doc
from ..errors import UsageError
from .children import id_field_of, models_in_tracked_field
from .fields import TrackerField
from .schema import Model, schema_of, trackers_in, with_subclasses
from .state import Loading

# What `with_tracking` asks for: the names of some trackers, or none for all, and the UTC days.
Window = tuple[tuple[str, ...], range]


class Plan(NamedTuple):
    """A projection, and what its results contain."""

    # The items of the projection. They are a tuple because querysets share plans.
    projection: tuple[tuple[str, object], ...]
    loading: Loading


# `WRITERS` has the sequence numbers of buffered writes, which no instance needs.
DEFAULT_PLAN = Plan(((WRITERS, 0),), Loading(requested=None, windows=()))


def plan_for(model: Model, projection: Doc, window: Window | None) -> Plan:
    """Return the plan of a query.

    `projection` is what MongoEngine made of `only` and `exclude`, and is modified in place.
    `window` is `None` unless `with_tracking` was called.
    """
    if not projection:
        if window is None:
            return DEFAULT_PLAN
        cls: type = model  # mypy does not see that `Model` is hashable.
        return _cached_window_plan(cls, window, model._subclasses, schema_of(model).stored_fields)

    for tracker in trackers_in(model):
        for named in projection.keys() & tracker.fmt.fields:
            projection |= dict.fromkeys(tracker.fmt.fields, projection[named])

    narrowed_by = frozenset(projection)
    if not _is_inclusion(projection):
        narrowed_by -= _tracked_fields(model)  # Excluding a tracker leaves the own fields complete.
    _add_what_children_need(model, projection)

    if window is None:
        plan = _finish_plan(model, projection, windows={})
    else:
        plan = _window_plan(model, projection, window)
    omitted_totals = _omitted_totals(model, dict(plan.projection))
    loading = plan.loading._replace(narrowed_by=narrowed_by, omitted_totals=omitted_totals)
    return Plan(plan.projection, loading)


def _omitted_totals(model: Model, projection: Doc) -> frozenset[str]:
    """Return the attribute names of the total fields that a projection does not load."""
    loads_unnamed_fields = not _is_inclusion(projection)
    omitted = set()
    for member in with_subclasses(model):
        for total in schema_of(member).totals:
            if not projection.get(total.path, loads_unnamed_fields):
                omitted.add(total.name)
    return frozenset(omitted)


def _add_what_children_need(model: Model, projection: Doc) -> None:
    """Edit a projection so that each child that it loads has its counts and its id."""
    field_by_stored_name = {
        field.db_field: field
        for member in with_subclasses(model)
        for field in member._fields.values()
    }
    for path, is_included in list(projection.items()):
        if isinstance(is_included, dict):  # An operator such as `$slice` keeps each child whole.
            continue
        steps = path.split(".")
        embedded_models = models_in_tracked_field(field_by_stored_name.get(steps[0]))
        if not embedded_models:
            continue

        needed = _fields_needed_inside(embedded_models)
        if is_included:
            projection[CHILDREN] = 1
            for depth in range(1, len(steps)):
                parent = ".".join(steps[:depth])
                for name in needed:
                    _include_unless_partly_named(projection, f"{parent}.{name}")
        elif len(steps) > 1 and steps[-1] in needed:
            del projection[path]


def _fields_needed_inside(embedded_models: set[Model]) -> set[str]:
    """Return the stored names of the models' ids, and of any counts that Trackoid left inside."""
    needed = set()
    for model in embedded_models:
        if id_field := id_field_of(model):
            needed.add(id_field.db_field)
        for tracker in schema_of(model).trackers.values():
            needed.update(tracker.fmt.hashes)
    return needed


def _include_unless_partly_named(projection: Doc, path: str) -> None:
    # MongoDB refuses a projection that names both a path and a path inside it.
    if not any(named.startswith(f"{path}.") for named in projection):
        projection[path] = 1


@lru_cache(maxsize=256)
def _cached_window_plan(model: Model, window: Window, *_cache_keys: object) -> Plan:
    """Return the plan of `with_tracking` without `only` or `exclude`.

    The extra arguments make the cache miss after the model gains a subclass or a tracker.
    """
    return _window_plan(model, {}, window)


def _window_plan(model: Model, projection: Doc, window: Window) -> Plan:
    """Return a plan that loads only the window's days of the window's trackers."""
    names, days = window
    trackers = trackers_in(model)
    if unknown := set(names) - {tracker.name for tracker in trackers}:
        raise UsageError(
            f"{model.__name__} has no tracker {unknown.pop()!r}. "
            f"It has {[tracker.name for tracker in trackers]}."
        )
    chosen_formats = [tracker.fmt for tracker in trackers if not names or tracker.name in names]

    # Only an inclusion can pick some days, and it must also name every other field to load.
    if not _is_inclusion(projection):
        is_dynamic = any(member._dynamic for member in with_subclasses(model))
        if is_dynamic or any("." in path for path in projection):
            # Those other fields cannot be listed, so the chosen trackers are loaded whole.
            for tracker in trackers:
                if tracker.fmt not in chosen_formats:
                    projection = projection | dict.fromkeys(tracker.fmt.fields, 0)
            return _finish_plan(model, projection, windows={})
        projection = _as_inclusion(model, projection)

    windows = {}
    loaded = loaded_days(days)
    for fmt in chosen_formats:
        projection = {path: value for path, value in projection.items() if path not in fmt.fields}
        projection |= fmt.projection(days)
        windows[fmt.window] = (loaded.start, loaded.stop)
    return _finish_plan(model, projection, windows)


def _as_inclusion(model: Model, exclusion: Doc) -> Doc:
    """Return a projection that includes each ordinary field which `exclusion` does not exclude."""
    projection: Doc = {}
    for member in with_subclasses(model):
        for field in member._fields.values():
            if not isinstance(field, TrackerField):
                projection[field.db_field] = 1
    projection[CHILDREN] = 1
    projection |= exclusion
    # An inclusion loads `_id` unless it says `_id: 0`.
    return {path: value for path, value in projection.items() if value != 0 or path == "_id"}


def _finish_plan(model: Model, projection: Doc, windows: dict[str, tuple[int, int]]) -> Plan:
    """Work out which tracked fields a projection loads, and return both as a plan."""
    tracked = _tracked_fields(model)
    if _is_inclusion(projection):
        requested = tracked & projection.keys()
    else:
        projection = projection | dict(DEFAULT_PLAN.projection)
        requested = tracked - projection.keys()
    return Plan(tuple(projection.items()), Loading(frozenset(requested), tuple(windows.items())))


def _is_inclusion(projection: Doc) -> bool:
    """Return whether a projection names what to load, rather than what to leave out."""
    for value in projection.values():
        # Of the operators, `$elemMatch` makes a projection an inclusion, and `$slice` does not.
        includes = "$elemMatch" in value if isinstance(value, dict) else value
        if includes:
            return True
    return False


def _tracked_fields(model: Model) -> set[str]:
    """Return the names of the tracked fields of a model and of its subclasses."""
    return {name for member in with_subclasses(model) for name in schema_of(member).stored_fields}
