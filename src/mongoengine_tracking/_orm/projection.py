"""Turning `only`, `exclude` and `with_tracking` into one projection."""

from functools import lru_cache
from typing import NamedTuple

from mongoengine import EmbeddedDocumentField, GenericEmbeddedDocumentField
from mongoengine.base import ComplexBaseField

from .._storage.expressions import loaded_days, projection
from .._storage.layout import CHILDREN, Doc
from ..errors import UsageError
from .fields import TrackerField
from .schema import Model, family, schema_of
from .state import Loading

# The names given to `with_tracking`, and the UTC days to load.
Window = tuple[tuple[str, ...], range]

_MAY_HOLD_CHILDREN = (EmbeddedDocumentField, GenericEmbeddedDocumentField, ComplexBaseField)


class Plan(NamedTuple):
    fields: Doc
    loading: Loading


WHOLE = Plan({}, Loading(None, {}))


def plan(model: Model, fields: Doc, window: Window | None) -> Plan:
    """Extend MongoEngine's projection so that a tracker's keys come together or not at all."""
    if not fields:
        if window is None:
            return WHOLE
        return _window_only(model, window, model._subclasses, schema_of(model).keys)

    for tracker in _trackers(model):
        for key in fields.keys() & tracker.layout.keys:
            fields |= dict.fromkeys(tracker.layout.keys, fields[key])
    included = {path.split(".")[0] for path, value in fields.items() if value == 1}
    for member in family(model):
        for field in member._fields.values():
            if field.db_field in included and isinstance(field, _MAY_HOLD_CHILDREN):
                fields[CHILDREN] = 1
    if window is None:
        return _planned(model, fields, {})
    return _with_window(model, fields, window)


@lru_cache(maxsize=256)
def _window_only(model: Model, window: Window, *_outdated_by: object) -> Plan:
    return _with_window(model, {}, window)


def _with_window(model: Model, fields: Doc, window: Window) -> Plan:
    """Load some days of some trackers, and no tracker that was not asked for."""
    (names, days), trackers = window, _trackers(model)
    if unknown := set(names) - {tracker.name for tracker in trackers}:
        raise UsageError(
            f"{model.__name__} has no tracker {unknown.pop()!r}. "
            f"It has {[tracker.name for tracker in trackers]}."
        )
    chosen = [tracker.layout for tracker in trackers if not names or tracker.name in names]

    if not _includes(fields):
        # A projection that includes some days must name every other field that it wants.
        if any(member._dynamic for member in family(model)) or any("." in path for path in fields):
            others = (t.layout for t in trackers if t.layout not in chosen)
            return _planned(model, fields | {k: 0 for layout in others for k in layout.keys}, {})
        declared = (field for member in family(model) for field in member._fields.values())
        plain = {f.db_field: 1 for f in declared if not isinstance(f, TrackerField)}
        fields = plain | {CHILDREN: 1} | fields
        fields = {path: value for path, value in fields.items() if value != 0 or path == "_id"}
    for layout in chosen:
        fields = {path: value for path, value in fields.items() if path not in layout.keys}
        fields |= projection(layout, days)
    days = loaded_days(days)
    return _planned(model, fields, {layout.window: [days.start, days.stop] for layout in chosen})


def _planned(model: Model, fields: Doc, windows: Doc) -> Plan:
    ours = {key for member in family(model) for key in schema_of(member).keys}
    loaded = ours & fields.keys() if _includes(fields) else ours - fields.keys()
    return Plan(fields, Loading(frozenset(loaded), windows))


def _includes(fields: Doc) -> bool:
    """Whether a projection names what to load, and not what to leave out."""
    return any("$elemMatch" in v if isinstance(v, dict) else v for v in fields.values())


def _trackers(model: Model) -> list[TrackerField]:
    return list({t: None for member in family(model) for t in schema_of(member).trackers.values()})
