"""Turning `only`, `exclude` and `with_tracking` into one projection."""

from functools import lru_cache
from typing import Any, NamedTuple

from .._storage.documents import Doc
from .._storage.format import CHILDREN, WRITERS, loaded_days
from ..errors import UsageError
from .children import id_field, tracked_in
from .fields import TrackerField
from .schema import Model, family, schema_of, trackers_in
from .state import Loading

# The names given to `with_tracking`, and the UTC days to load.
Window = tuple[tuple[str, ...], range]


class Plan(NamedTuple):
    fields: tuple[tuple[str, Any], ...]  # The projection's items, since plans are shared.
    loading: Loading


WHOLE = Plan(((WRITERS, 0),), Loading(None, ()))  # No load needs the buffer's stamps.


def plan(model: Model, fields: Doc, window: Window | None) -> Plan:
    """Extend MongoEngine's projection so that a tracker's keys come together or not at all."""
    if not fields:
        return (
            WHOLE
            if window is None
            else _window_only(model, window, model._subclasses, schema_of(model).stored_fields)
        )

    for tracker in trackers_in(model):
        for key in fields.keys() & tracker.fmt.fields:
            fields |= dict.fromkeys(tracker.fmt.fields, fields[key])
    narrowed = frozenset(fields if _includes(fields) else fields.keys() - _ours_in(model))
    _bring_children(model, fields)
    result = _planned(model, fields, {}) if window is None else _with_window(model, fields, window)
    return Plan(result.fields, result.loading._replace(narrowed=narrowed))


def _bring_children(model: Model, fields: Doc) -> None:
    """Load a tracked child together with its counts, and with the ids that they are kept under."""
    holders = {f.db_field: f for member in family(model) for f in member._fields.values()}
    for path, wanted in list(fields.items()):
        top, *rest = path.split(".")
        if isinstance(wanted, dict) or not (classes := tracked_in(holders.get(top))):
            continue
        needed = {field.db_field for field in map(id_field, classes) if field}
        needed |= {h for c in classes for t in schema_of(c).trackers.values() for h in t.fmt.hashes}
        if wanted:
            fields[CHILDREN] = 1
            parents = (".".join([top, *rest[:depth]]) for depth in range(len(rest)))
            for extra in (f"{parent}.{key}" for parent in parents for key in needed):
                if not any(other.startswith(f"{extra}.") for other in fields):
                    fields[extra] = 1
        elif rest and rest[-1] in needed:
            del fields[path]


@lru_cache(maxsize=256)
def _window_only(model: Model, window: Window, *_outdated_by: object) -> Plan:
    return _with_window(model, {}, window)


def _with_window(model: Model, fields: Doc, window: Window) -> Plan:
    """Load some days of some trackers, and no tracker that was not asked for."""
    (names, days), trackers = window, trackers_in(model)
    if unknown := set(names) - {tracker.name for tracker in trackers}:
        raise UsageError(
            f"{model.__name__} has no tracker {unknown.pop()!r}. "
            f"It has {[tracker.name for tracker in trackers]}."
        )
    chosen = [tracker.fmt for tracker in trackers if not names or tracker.name in names]

    if not _includes(fields):
        # A projection that includes some days must name every other field that it wants.
        if any(member._dynamic for member in family(model)) or any("." in path for path in fields):
            others = (t.fmt for t in trackers if t.fmt not in chosen)
            return _planned(model, fields | {k: 0 for fmt in others for k in fmt.fields}, {})
        declared = (field for member in family(model) for field in member._fields.values())
        plain = {f.db_field: 1 for f in declared if not isinstance(f, TrackerField)}
        fields = plain | {CHILDREN: 1} | fields
        fields = {path: value for path, value in fields.items() if value != 0 or path == "_id"}
    for fmt in chosen:
        fields = {path: value for path, value in fields.items() if path not in fmt.fields}
        fields |= fmt.projection(days)
    days = loaded_days(days)
    return _planned(model, fields, {fmt.window: (days.start, days.stop) for fmt in chosen})


def _planned(model: Model, fields: Doc, windows: Doc) -> Plan:
    ours, fields = _ours_in(model), fields if _includes(fields) else fields | dict(WHOLE.fields)
    loaded = ours & fields.keys() if _includes(fields) else ours - fields.keys()
    return Plan(tuple(fields.items()), Loading(frozenset(loaded), tuple(windows.items())))


def _includes(fields: Doc) -> bool:
    """Whether a projection names what to load, and not what to leave out."""
    return any("$elemMatch" in v if isinstance(v, dict) else v for v in fields.values())


def _ours_in(model: Model) -> set[str]:
    return {key for member in family(model) for key in schema_of(member).stored_fields}
