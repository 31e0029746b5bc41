"""Where a time zone's days and clock hours begin."""

from __future__ import annotations

from bisect import bisect_left
from datetime import datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import pytz

from ..errors import InputError, UsageError
from .spans import DAY, HOUR, Span, to_date

ZoneLike = str | tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_WINTER_AND_SUMMER = (1_735_689_600, 1_751_328_000)


def to_instant(moment: datetime) -> float:
    """Return the instant of an aware datetime."""
    return (moment - _EPOCH).total_seconds()


class Zone:
    """A time zone that computes in instants. Get one from `zone_of`, which reuses them."""

    __slots__ = ("info", "is_utc")

    def __init__(self, info: tzinfo) -> None:
        self.info = info
        self.is_utc = not any(map(self.offset, _WINTER_AND_SUMMER))

    def __reduce__(self) -> tuple[Any, ...]:
        return zone_of, (self.info,)

    def moment(self, instant: float) -> datetime:
        """Return an instant as an aware datetime in this zone."""
        return (_EPOCH + timedelta(seconds=instant)).astimezone(self.info)

    def offset(self, instant: int) -> int:
        return int((self.moment(instant).utcoffset() or timedelta()).total_seconds())

    def day_at(self, instant: float) -> int:
        """Return the local day that holds an instant."""
        day = int(instant // DAY) + 1
        while instant < day_start(self, day):
            day -= 1
        return day

    def day_span(self, day: int) -> Span:
        return Span(day_start(self, day), day_start(self, day + 1))

    def clock_hour(self, instant: float) -> Span:
        """Return the run of instants that share this one's local date, hour and offset."""
        second = int(instant // 1)
        offset = self.offset(second)
        start = second - (second + offset) % HOUR
        end = start + HOUR
        if self.offset(start) != offset:
            start = self.change_between(start, second)
        if self.offset(end - 1) != offset:
            end = self.change_between(second, end - 1)
        return Span(start, end)

    def change_between(self, before: int, after: int) -> int:
        """Return the instant at which the clocks changed, given one on either side of it."""
        old = self.offset(before)
        return before + bisect_left(range(before, after), True, key=lambda t: self.offset(t) != old)

    def instants_at(self, wall: datetime) -> list[float]:
        """Return when clocks showed a naive time: never, once or twice, in order."""
        as_utc = to_instant(wall.replace(tzinfo=timezone.utc))
        offsets = {self.offset(int(as_utc) + shift) for shift in (-DAY, DAY)}
        return sorted(as_utc - o for o in offsets if self.offset(int((as_utc - o) // 1)) == o)


@lru_cache(maxsize=16_384)
def day_start(zone: Zone, day: int) -> int:
    """Return the first instant of a local day, which is not midnight where clocks skipped it."""
    if midnights := zone.instants_at(datetime.combine(to_date(day), time.min)):
        return int(midnights[0])
    return zone.change_between((day - 1) * DAY, (day + 1) * DAY)


def zone_of(zone: ZoneLike) -> Zone:
    """Return the zone of a name in any letter case, or of any library's `tzinfo`."""
    if isinstance(zone, str):
        return _named(zone)
    if not isinstance(zone, tzinfo):
        raise UsageError(f"{zone!r} is not a time zone. Give a name such as 'Europe/Madrid'.")
    if isinstance(zone, ZoneInfo | timezone):
        return _shared(zone)
    # By name where there is one: pytz objects are tied to one offset, and stop in 2037.
    name = getattr(zone, "zone", None) or getattr(zone, "key", None)
    return _named(name) if name in pytz.all_timezones_set else _wrapped(_Hashable(zone))


@lru_cache(maxsize=1024)
def _named(name: str) -> Zone:
    try:
        return _shared(ZoneInfo(str(pytz.timezone(name.strip()))))
    except KeyError:
        raise InputError(
            f"Unknown time zone {name[:100]!r}. Give an IANA name such as 'Europe/Madrid'; "
            "if this is one, install or upgrade the tzdata and pytz packages."
        ) from None


class _Hashable:
    """Makes a cache key of a `tzinfo` that has no hash, as dateutil's have none."""

    def __init__(self, info: tzinfo) -> None:
        self.info = info

    def __hash__(self) -> int:
        return hash(repr(self.info))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hashable) and (self.info is other.info or self.info == other.info)


_shared = lru_cache(maxsize=1024)(Zone)


@lru_cache(maxsize=1024)
def _wrapped(key: _Hashable) -> Zone:
    return Zone(key.info)


UTC = zone_of(timezone.utc)
