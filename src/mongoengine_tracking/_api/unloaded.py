"""The owner of a tracker whose document is not loaded."""

from functools import cached_property
from typing import Any

from .._mongoengine.fields import TrackerField
from .._mongoengine.locating import load_without_trackers
from .._mongoengine.schema import Model
from .._storage.refs import DocumentRef
from .._storage.store import TrackerStore


class Unloaded:
    """Caches no counts: a write costs no read, and each read asks the server."""

    def __init__(
        self, model: Model, field: TrackerField, ref: DocumentRef, blank: Any = None
    ) -> None:
        self.model = model
        self._ref = ref
        self._blank = blank
        self._place = field.store(field.fmt, lambda: ref, remembers=False)

    def store(self, field: TrackerField) -> TrackerStore:
        return self._place

    @cached_property
    def document(self) -> Any:
        """The document, for a tracker that takes its zone from it."""
        document = load_without_trackers(self.model, self._ref)
        if document is None and self._blank is None:
            raise self._ref.missing()
        return self._blank if document is None else document
