"""Analytics counters that live inside MongoEngine documents.

    class Page(Tracking, Document):
        visits = track("visits")

    page.visits.inc()
    page.visits.last_days(7)

The idea and the stored format are those of the Ruby gem Trackoid.
"""

from ._api.aggregates import aggregate
from ._api.quotas import Quota, Usage
from ._api.ranking import Ranking
from ._api.views import Across, Breakdown, Groups, KeyCounter
from ._configure import configure
from ._kinds.counter import Counter, track
from ._kinds.gauge import Gauge, Reading, gauge
from ._kinds.histogram import Histogram, Percentile, histogram
from ._kinds.unique import Unique, unique
from ._mixin import Tracking
from ._results.day import Day
from ._results.series import Series
from ._storage.buffer.blocks import buffered
from ._storage.buffer.process import flush
from ._time.settings import use_timezone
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
    "Groups",
    "Histogram",
    "InputError",
    "KeyCounter",
    "NotSavedError",
    "PartialWriteError",
    "Percentile",
    "Quota",
    "Ranking",
    "Reading",
    "RefusedError",
    "Series",
    "Tracking",
    "TrackingError",
    "Unique",
    "Usage",
    "UsageError",
    "aggregate",
    "buffered",
    "configure",
    "flush",
    "gauge",
    "histogram",
    "track",
    "unique",
    "use_timezone",
]
