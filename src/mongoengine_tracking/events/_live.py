"""Counts by the minute, for the recent past only."""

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
from .._storage.collections import ModelCollections
from .._time.periods import whole_number
from .._time.settings import zone_in_force
from .._time.spans import MINUTE
from .._time.zones import UTC
from ..errors import FlushError
from ._models import tracked_model

_LONGEST_MINUTES = 7 * 24 * 60
# Each document carries its own expiry, so a change of `minutes` needs no change of index.
_EXPIRY = IndexModel("expires_at", expireAfterSeconds=0)


class _Minute(NamedTuple):
    number: int
    collections: ModelCollections
    counter: Counter


class LiveCounter:
    """One tracked document a minute, which MongoDB deletes after `minutes`.

    Its writes always go through the buffer, so they never wait for the server.
    """

    def __init__(
        self, name: str, *, minutes: int = 60, buffer_seconds: float = 1, alias: str = "default"
    ) -> None:
        self.name = check_name(name, "a live counter")
        self.minutes = whole_number(minutes, "minutes", 1, _LONGEST_MINUTES)
        count = track(timezone="UTC", keep_days=None, buffer_seconds=buffer_seconds or 1)
        members = {"count": count, "expires_at": DateTimeField()}
        self._model = tracked_model("Live", members, collection="live_counters", db_alias=alias)
        self._current: _Minute | None = None

    @writer
    def inc(self) -> None:
        self._counter().inc()

    @writer
    def add(self, n: float) -> None:
        self._counter().add(n)

    def last_minutes(self, n: int | None = None) -> Series[Day]:
        """Return the `n` minutes that end with the current one; by default, all that are kept."""
        n = self.minutes if n is None else whole_number(n, "The number of minutes", 1, self.minutes)
        now = int(time.time() // MINUTE)
        starts = {f"{self.name}:{m}": m * MINUTE for m in range(now - n + 1, now + 1)}
        collections_of(self._model).documents.flush()
        found = self._model.objects.in_bulk(list(starts))
        timeline = Timeline(
            [start for pk, start in starts.items() if pk in found],
            [found[pk].count.sum for pk in starts if pk in found],
        )
        zone = zone_in_force()
        buckets = [(zone.moment(start), start, start + MINUTE) for start in starts.values()]
        return Series._from_timeline(timeline, buckets, zone)

    def _counter(self) -> Counter:
        number, collections, current = (
            int(time.time() // MINUTE),
            collections_of(self._model),
            self._current,
        )
        # Making room would wait for a server that has long been away.
        if buffer_of(collections).is_full:
            raise FlushError(
                f"{self.name} was not counted: its buffer is full, and cannot be sent."
            )
        if current is None or current.number != number or current.collections is not collections:
            collections.indexes[collections.documents] = [_EXPIRY]  # The flush creates it.
            expiry = {"expires_at": UTC.moment((number + 1 + self.minutes) * MINUTE)}
            counter = self._model.count.upsert(pk=f"{self.name}:{number}", defaults=expiry)
            current = self._current = _Minute(number, collections, counter)
        return current.counter
