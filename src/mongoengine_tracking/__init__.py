"""Analytics counters that live inside MongoEngine documents.

    class Page(Tracking, Document):
        visits = track("visits")

    page.visits.inc()
    page.visits.last_days(7)

The idea and the stored format are those of the Ruby gem Trackoid.
"""

from ._api.across import Across, Breakdown, KeyCounter
from ._api.declarations import aggregate
from ._kinds.counter import Counter, track
from ._kinds.gauge import Gauge, Reading, gauge
from ._mixin import Tracking
from ._results.day import Day
from ._results.series import Series
from ._storage.buffer.process import buffered, flush
from ._time.settings import configure, use_timezone
from .errors import (
    CorruptDataError,
    DeclarationError,
    FlushError,
    InputError,
    NotSavedError,
    PartialWriteError,
    RefusedError,
    TrackingError,
    UsageError,
)

__all__ = [
    "Across",
    "Breakdown",
    "CorruptDataError",
    "Counter",
    "Day",
    "DeclarationError",
    "FlushError",
    "Gauge",
    "InputError",
    "KeyCounter",
    "NotSavedError",
    "PartialWriteError",
    "Reading",
    "RefusedError",
    "Series",
    "Tracking",
    "TrackingError",
    "UsageError",
    "aggregate",
    "buffered",
    "configure",
    "flush",
    "gauge",
    "track",
    "use_timezone",
]
