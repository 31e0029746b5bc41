"""`LiveCounter`, which counts by the minute for the recent past.

Each minute is one tracked document in `live_counters`, with the id `<name>:<minute number>`. A
minute's number is the count of whole minutes since 1970. A TTL index deletes the old documents.
"""

import time
from typing import NamedTuple

from mongoengine import DateTimeField
from pymongo import IndexModel

from .._api.kind import writer
from .._kinds.counter import Counter, track
from .._mongoengine.fields import check_name
from .._mongoengine.locating import collections_of
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Timeline
from .._storage.buffer.process import buffer_of
from .._storage.server.collections import ModelCollections
from .._time.periods import whole_number
from .._time.settings import zone_in_force
from .._time.spans import MINUTE
from .._time.zones import UTC
from ..errors import DeclarationError, FlushError
from ._models import tracked_model

_MAX_MINUTES = 7 * 24 * 60
# Each document carries its own expiry time, so a change of `minutes` needs no change of index.
_TTL_INDEX = IndexModel("expires_at", expireAfterSeconds=0)


class _CachedMinute(NamedTuple):
    """The counter of the latest minute that was counted, kept so that each write can reuse it."""

    number: int
    collections: ModelCollections  # A new connection has new collections, and needs a new counter.
    counter: Counter


class LiveCounter:
    """A count by the minute, of which only the recent past is kept.

    Each minute is one document in the collection `live_counters`, and MongoDB deletes the document
    once it is `minutes` old. Writes always go through the buffer, so they never wait for the
    server.

    Args:
        name: The counter's name, of 1 to 100 letters, digits, `_` or `-`. Live counters with the
            same name share their counts, also between processes.
        minutes: How many minutes to keep, from 1 to 10,080 (a week).
        buffer_seconds: How long a count may wait in memory before it is sent. It is above 0, and
            at most 3,600.
        alias: The MongoEngine connection to use.

    Attributes:
        name: The counter's name.
        minutes: How many minutes are kept.

    Raises:
        DeclarationError: `name` or `buffer_seconds` is not valid.
        InputError: `minutes` is out of range.

    Examples:
        >>> from mongoengine_tracking.events import LiveCounter
        >>> live = LiveCounter("requests", minutes=60)
        >>> live.inc()
        >>> live.add(2)
        >>> live.last_minutes(3)
        [0, 0, 3]
    """

    def __init__(
        self, name: str, *, minutes: int = 60, buffer_seconds: float = 1, alias: str = "default"
    ) -> None:
        self.name = check_name(name, "a live counter")
        self.minutes = whole_number(minutes, "minutes", 1, _MAX_MINUTES)
        if not buffer_seconds:
            raise DeclarationError(
                "A live counter always buffers its writes, so buffer_seconds must be above 0, "
                f"not {buffer_seconds!r}. To send the counts at once, call flush()."
            )
        count = track(timezone="UTC", keep_days=None, buffer_seconds=buffer_seconds)
        attributes = {"count": count, "expires_at": DateTimeField()}
        self._model = tracked_model("Live", attributes, collection="live_counters", db_alias=alias)
        self._cached: _CachedMinute | None = None

    @writer
    def inc(self) -> None:
        """Add 1 to the current minute.

        Raises:
            FlushError: The buffer is full because the database has long been unreachable. Nothing
                was counted.
        """
        self._current_counter().inc()

    @writer
    def add(self, n: float) -> None:
        """Add an amount to the current minute.

        Args:
            n: The amount, an `int` or a `float`. It may be negative.

        Raises:
            UsageError: `n` is not a number.
            InputError: `n` is not finite, or does not fit in 64 bits.
            FlushError: The buffer is full because the database has long been unreachable. Nothing
                was counted.
        """
        self._current_counter().add(n)

    def last_minutes(self, n: int | None = None) -> Series[Day]:
        """Return the counts of the last `n` minutes, including the current minute.

        This process's buffered counts are sent first, so the result includes them. The counts of
        other processes appear within their `buffer_seconds`.

        Args:
            n: How many minutes to return, from 1 to `minutes`. The default is `minutes`.

        Returns:
            A `Series` with one value for each minute, oldest first. Its `dates` are the starts of
            the minutes in the application's time zone.

        Raises:
            InputError: `n` is out of range.
        """
        n = self.minutes if n is None else whole_number(n, "The number of minutes", 1, self.minutes)
        this_minute = int(time.time() // MINUTE)
        numbers = range(this_minute - n + 1, this_minute + 1)
        starts_by_id = {f"{self.name}:{number}": number * MINUTE for number in numbers}

        collections_of(self._model).documents.flush()
        documents = self._model.objects.in_bulk(list(starts_by_id))
        timeline = Timeline.of(
            {
                start: documents[pk].count.sum
                for pk, start in starts_by_id.items()
                if pk in documents
            }
        )
        zone = zone_in_force()
        buckets = [(zone.moment(start), start, start + MINUTE) for start in starts_by_id.values()]
        return Series._from_timeline(timeline, buckets, zone)

    def _current_counter(self) -> Counter:
        """Return the counter of this minute's document, which the first flush creates."""
        number = int(time.time() // MINUTE)
        collections = collections_of(self._model)
        # An ordinary write to a full buffer flushes it, and so would wait for an absent server.
        if buffer_of(collections).is_full:
            raise FlushError(
                f"{self.name} was not counted: its buffer is full, and cannot be sent."
            )
        cached = self._cached
        if cached is None or cached.number != number or cached.collections is not collections:
            collections.indexes[collections.documents] = [_TTL_INDEX]  # The next flush creates it.
            expiry = {"expires_at": UTC.moment((number + 1 + self.minutes) * MINUTE)}
            counter = self._model.count.upsert(pk=f"{self.name}:{number}", defaults=expiry)
            cached = self._cached = _CachedMinute(number, collections, counter)
        return cached.counter
