"""The owner of a tracker whose document is not loaded."""

from functools import cached_property
from typing import Any

from .._orm.fields import TrackerField
from .._orm.locating import load_without_trackers
from .._orm.schema import Model
from .._storage.place import Place
from .._storage.targets import Target


class Unloaded:
    """Caches no counts: a write costs no read, and each read asks the server."""

    def __init__(
        self, model: Model, field: TrackerField, target: Target, blank: Any = None
    ) -> None:
        self.model = model
        self._target = target
        self._blank = blank
        self._place = Place(field.layout, lambda: target, remembers=False)

    def place(self, field: TrackerField) -> Place:
        return self._place

    @cached_property
    def document(self) -> Any:
        """The document, for a tracker that takes its zone from it."""
        document = load_without_trackers(self.model, self._target)
        if document is None and self._blank is None:
            raise self._target.missing()
        return self._blank if document is None else document
