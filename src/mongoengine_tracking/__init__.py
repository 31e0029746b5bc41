"""Analytics counters that live inside MongoEngine documents.

    class Page(Tracking, Document):
        visits = track("visits")

    page.visits.inc()
    page.visits.last_days(7)

The idea and the stored format are those of the Ruby gem Trackoid.
"""

from ._api.declarations import Tracking, aggregate, gauge, track
from ._api.sums import Across, Breakdown, KeyCounter
from ._api.trackers import Counter, Gauge
from ._results.day import Day, Reading
from ._results.series import Series
from ._storage.buffer import buffered, flush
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
