"""`Declared`: the descriptor that `track()` and the other declarations put on a model."""

from __future__ import annotations

from typing import Generic, cast, overload

from mongoengine.base import BaseDocument

from .._mongoengine.access import assign, store_of
from .._results.timeline import AmountT, FigureT
from .kind import DayT, Kind, SeriesT
from .model_tracker import ModelTracker, TrackerClass, TrackerT
from .options import KeepDays, MonthStart, TimezoneOption, TrackerDeclaration
from .tracker import Tracker


class Declared(TrackerDeclaration, Generic[TrackerT, DayT, SeriesT, FigureT]):
    """Gives a tracker on a document, `page.visits`, and a `ModelTracker` on the class.

    The type variables tell a user's type checker the class of the tracker, and what its readers
    return for a day, for a series and for the figure of a range.
    """

    def __init__(
        self,
        tracker_class: TrackerClass[TrackerT],
        kind: Kind[AmountT],
        name: str | None,
        timezone: TimezoneOption,
        buffer_seconds: float | None,
        keep_days: KeepDays,
        month_start: MonthStart,
    ) -> None:
        # A kind only ever gets back the amounts that it stored, so their type can be forgotten.
        super().__init__(cast("Kind", kind), name, timezone, buffer_seconds, keep_days, month_start)
        self._tracker_class = tracker_class
        self._model_trackers: dict[type, ModelTracker[TrackerT, DayT, SeriesT, FigureT]] = {}

    @overload
    def __get__(
        self, document: None, model: type
    ) -> ModelTracker[TrackerT, DayT, SeriesT, FigureT]: ...

    @overload
    def __get__(self, document: object, model: type) -> TrackerT: ...

    def __get__(
        self, document: object, model: type
    ) -> TrackerT | ModelTracker[TrackerT, DayT, SeriesT, FigureT]:
        if document is not None:
            return self._tracker_class(self, document, store_of)
        if model not in self._model_trackers:
            self._model_trackers[model] = ModelTracker(self, self._tracker_class, model)
        return self._model_trackers[model]

    def __set__(self, document: BaseDocument, value: object) -> None:
        assign(document, self, value._owner if isinstance(value, Tracker) else None)
