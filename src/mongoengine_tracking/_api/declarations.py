"""What is declared on a model: a tracker of any kind, and an aggregate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal, overload

from .._mongoengine.access import assign, store_of
from .._mongoengine.fields import TrackerField
from .._storage.format import TrackerFormat
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import DeclarationError
from .kind import DayT, Kind, SeriesT, month_day
from .model_tracker import ModelTracker, TrackerT
from .tracker import Tracker

TimezoneOption = ZoneLike | Callable[[Any], ZoneLike | None] | None
MonthStart = int | Callable[[Any], int | None]
KeepDays = int | Literal["auto"] | None

_LONGEST_BUFFER_SECONDS = 3600


class Declared(TrackerField, Generic[TrackerT, DayT, SeriesT]):
    """A tracker's checked options. On an instance it gives the tracker, and on the class all."""

    def __init__(
        self,
        tracker: type[TrackerT],
        kind: Kind,
        name: str | None,
        timezone: TimezoneOption,
        buffer_seconds: float | None,
        keep_days: KeepDays,
        month_start: MonthStart = 1,
    ) -> None:
        if keep_days not in (None, "auto") and (type(keep_days) is not int or keep_days < 1):
            raise DeclarationError(
                f"keep_days must be 'auto', None or at least 1, not {keep_days!r}."
            )
        if buffer_seconds is not None and not (
            type(buffer_seconds) in (int, float) and 0 < buffer_seconds <= _LONGEST_BUFFER_SECONDS
        ):
            raise DeclarationError(
                f"buffer_seconds must be None, or above 0 and at most {_LONGEST_BUFFER_SECONDS}, "
                f"not {buffer_seconds!r}."
            )

        def format_for(attribute: str) -> TrackerFormat:
            stored = attribute if name is None else name
            days = kind.least_days if keep_days == "auto" else keep_days
            return kind.storage.format(stored, days, keep_days == "auto")

        super().__init__(format_for, kind.storage)
        self.tracker = tracker
        self._on_class: dict[type, ModelTracker[TrackerT, DayT, SeriesT]] = {}
        self.month_start = month_start if callable(month_start) else month_day(month_start)
        self.kind: Kind = kind
        self.buffer_seconds = buffer_seconds
        self.zone_from = timezone if callable(timezone) else None
        self.zone: Zone | None = (
            None if timezone is None or callable(timezone) else zone_of(timezone)
        )

    @overload
    def __get__(self, document: None, model: type) -> ModelTracker[TrackerT, DayT, SeriesT]: ...
    @overload
    def __get__(self, document: object, model: type) -> TrackerT: ...
    def __get__(self, document: object, model: type) -> Any:
        if document is None:
            if model not in self._on_class:
                self._on_class[model] = ModelTracker(self, model)
            return self._on_class[model]
        return self.tracker(self, document, store_of)

    def __set__(self, document: Any, value: Any) -> None:
        assign(document, self, value._owner if isinstance(value, Tracker) else None)
