"""Where a time zone's days and clock hours begin.

`Zone` wraps a `tzinfo` from any library. It asks the `tzinfo` only for the offset from UTC at an
instant, because the libraries disagree about local times that were skipped or repeated.
"""

from __future__ import annotations

from bisect import bisect_left
from datetime import datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import pytz

from ..errors import InputError, UsageError
from .spans import DAY, HOUR, Span, to_date

ZoneLike = str | tzinfo

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_WINTER_AND_SUMMER = (1_735_689_600, 1_751_328_000)  # 1 January and 1 July 2025.


def to_instant(moment: datetime) -> float:
    """Return the instant of an aware datetime."""
    return (moment - _EPOCH).total_seconds()


class Zone:
    """A time zone whose methods work with instants and day numbers.

    Get a zone from `zone_of`. It reuses `Zone` objects, so that caches keyed by zone work.

    Attributes:
        info: The `tzinfo` that gives the offsets.
        is_utc: Whether the zone's offset is zero in both winter and summer.
    """

    __slots__ = ("info", "is_utc")

    def __init__(self, info: tzinfo) -> None:
        self.info = info
        self.is_utc = not any(map(self.offset, _WINTER_AND_SUMMER))

    def __reduce__(self) -> tuple[object, ...]:
        # Pickled results refer to `zone_of` by name.
        return zone_of, (self.info,)

    def moment(self, instant: float) -> datetime:
        """Return an instant as an aware datetime in this zone."""
        return (_EPOCH + timedelta(seconds=instant)).astimezone(self.info)

    def offset(self, instant: int) -> int:
        """Return how many seconds the zone's clocks are ahead of UTC at an instant."""
        return int((self.moment(instant).utcoffset() or timedelta()).total_seconds())

    def day_at(self, instant: float) -> int:
        """Return the local day that holds an instant."""
        day = int(instant // DAY) + 1  # No zone is more than a day ahead of UTC.
        while instant < day_start(self, day):
            day -= 1
        return day

    def day_span(self, day: int) -> Span:
        return Span(day_start(self, day), day_start(self, day + 1))

    def clock_hour(self, instant: float) -> Span:
        """Return the clock hour that holds an instant, cut short where the zone's offset changes.

        An hour that the clocks repeated is therefore two clock hours.
        """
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
        """Return the instant at which the clocks changed, given an instant on each side."""
        old_offset = self.offset(before)

        def has_changed(instant: int) -> bool:
            return self.offset(instant) != old_offset

        return before + bisect_left(range(before, after), True, key=has_changed)

    def instants_at(self, wall: datetime) -> list[float]:
        """Return the instants at which the zone's clocks showed a naive time, in order.

        There are none if the clocks skipped the time, and two if they repeated it.
        """
        as_utc = to_instant(wall.replace(tzinfo=timezone.utc))
        # Try the offsets of a day before and a day after, and keep each that is then in force.
        offsets = {self.offset(int(as_utc) + shift) for shift in (-DAY, DAY)}
        return sorted(
            as_utc - offset
            for offset in offsets
            if self.offset(int((as_utc - offset) // 1)) == offset
        )


@lru_cache(maxsize=16_384)
def day_start(zone: Zone, day: int) -> int:
    """Return the first instant of a local day: midnight, or the clock change that skipped it."""
    if midnights := zone.instants_at(datetime.combine(to_date(day), time.min)):
        return int(midnights[0])
    return zone.change_between((day - 1) * DAY, (day + 1) * DAY)


def zone_of(zone: ZoneLike) -> Zone:
    """Return the `Zone` for an IANA name in any letter case, or for any library's `tzinfo`."""
    if isinstance(zone, str):
        return _zone_of_name(zone)
    if not isinstance(zone, tzinfo):
        raise UsageError(f"{zone!r} is not a time zone. Give a name such as 'Europe/Madrid'.")
    if isinstance(zone, ZoneInfo | timezone):
        return _zone_of_hashable(zone)
    # Prefer the zone's name, because a pytz object is tied to one offset and its rules end in 2037.
    name = getattr(zone, "zone", None) or getattr(zone, "key", None)
    if name in pytz.all_timezones_set:
        return _zone_of_name(name)
    return _zone_of_wrapped(_Hashable(zone))


@lru_cache(maxsize=1024)
def _zone_of_name(name: str) -> Zone:
    try:  # pytz is used only to correct the letter case of the name.
        return _zone_of_hashable(ZoneInfo(str(pytz.timezone(name.strip()))))
    except KeyError:
        raise InputError(
            f"Unknown time zone {name[:100]!r}. Give an IANA name such as 'Europe/Madrid'; "
            "if this is one, install or upgrade the tzdata and pytz packages."
        ) from None


class _Hashable:
    """Wraps a `tzinfo` for use as a cache key, because dateutil's zones are not hashable."""

    def __init__(self, info: tzinfo) -> None:
        self.info = info

    def __hash__(self) -> int:
        return hash(repr(self.info))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hashable) and (self.info is other.info or self.info == other.info)


# Returns the same `Zone` for equal `tzinfo` objects.
_zone_of_hashable = lru_cache(maxsize=1024)(Zone)


@lru_cache(maxsize=1024)
def _zone_of_wrapped(key: _Hashable) -> Zone:
    return Zone(key.info)


UTC = zone_of(timezone.utc)
