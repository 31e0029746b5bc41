"""The settings of the whole process, and the choice of a zone for a tracker that names none.

The *application's zone* is the default for the process. The *zone in force* is that zone, unless
`use_timezone` or Django has chosen another for the current thread or task.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import EllipsisType, ModuleType
from typing import Literal

from dateutil import tz

from ..errors import InputError
from .zones import Zone, ZoneLike, zone_of

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(slots=True)
class _Settings:
    """The values that `configure` has set."""

    zone: Zone | None = None
    naive: str | None = None
    week_start: int = 0  # As `date.weekday()` counts, so 0 is Monday.
    flush_on_hard_exit: bool = True


@dataclass(slots=True)
class _MachineZone:
    tzname: tuple[str, str]  # The value of `time.tzname` when the zone was looked up.
    zone: Zone


@dataclass(slots=True)
class _ZoneBlock:
    """One `with use_timezone(...)` statement."""

    zone: Zone
    outer: "_ZoneBlock | None"
    has_ended: bool = False


settings = _Settings()
# The innermost `use_timezone` block. A task inherits the block in which it was created, and so does
# a thread on free-threaded Python. Either can outlive the block, so the block may have ended.
_zone_block: ContextVar[_ZoneBlock | None] = ContextVar("timezone", default=None)
_cached_machine_zone: _MachineZone | None = None


def configure(
    *,
    timezone: ZoneLike | EllipsisType | None = ...,
    naive: Literal["utc", "local"] | EllipsisType | None = ...,
    week_start: str | EllipsisType | None = ...,
    flush_on_hard_exit: bool | EllipsisType | None = ...,
) -> None:
    """Change settings for the whole process.

    Only the settings that you pass are changed. Pass `None` to restore a setting's default.

    Args:
        timezone: The application's time zone, which decides where days begin unless a more
            specific zone applies. It is an IANA name in any letter case, or a `zoneinfo`, `pytz`,
            `dateutil` or `datetime.timezone` object. The default is Django's `TIME_ZONE` if Django
            is configured, and otherwise the machine's zone. Counts are stored by UTC time, so
            changing the zone needs no migration.
        naive: What a `datetime` without a zone means: `"utc"`, or `"local"` for wall-clock time
            in the zone in force. By default it means UTC if both the machine and the application
            are on UTC, and is refused elsewhere.
        week_start: The English name of the weekday on which weeks begin. The default is
            `"monday"`.
        flush_on_hard_exit: Whether the library may wrap `os._exit`, so that buffered counts are
            sent when a worker ends that way. By default it does so when it first starts a flush
            timer. With `False`, such a worker must call `flush()` itself.

    Raises:
        InputError: The time zone is unknown, or another setting has a value that is not allowed.
            No setting is then changed.
        UsageError: `timezone` is neither a name nor a `tzinfo`.

    Examples:
        >>> from mongoengine_tracking import configure
        >>> configure(week_start="sunday")
        >>> page.visits.this_week[0].date
        datetime.date(2025, 6, 15)
        >>> configure(week_start=None)
        >>> page.visits.this_week[0].date
        datetime.date(2025, 6, 9)
    """
    # `...` marks an argument that was not given, because `None` has a meaning of its own.
    if naive not in (..., None, "utc", "local"):
        raise InputError(f"naive must be 'utc', 'local' or None, not {naive!r}.")
    if week_start is None:
        week_start = "monday"
    if week_start is not ... and str(week_start).lower() not in _WEEKDAYS:
        raise InputError(f"week_start must be a weekday such as 'sunday', not {week_start!r}.")
    if flush_on_hard_exit not in (..., None, True, False):
        raise InputError(f"flush_on_hard_exit must be True or False, not {flush_on_hard_exit!r}.")

    if timezone is not ...:
        settings.zone = None if timezone is None else zone_of(timezone)
    if naive is not ...:
        settings.naive = naive
    if week_start is not ...:
        settings.week_start = _WEEKDAYS.index(week_start.lower())
    if flush_on_hard_exit is not ...:
        settings.flush_on_hard_exit = True if flush_on_hard_exit is None else flush_on_hard_exit


@contextmanager
def use_timezone(zone: ZoneLike) -> Iterator[None]:
    """Use another time zone for the length of a `with` block.

    The block affects only the current thread or asyncio task, so each web request can use its
    visitor's zone. It overrides the application's zone and any zone that Django has activated. It
    does not override `in_zone()`, or a zone that a tracker was declared with.

    A task that is created inside the block has the zone too, but only until the block ends.

    Args:
        zone: An IANA name in any letter case, or a `zoneinfo`, `pytz`, `dateutil` or
            `datetime.timezone` object.

    Returns:
        A context manager.

    Raises:
        InputError: No time zone has that name.
        UsageError: `zone` is neither a name nor a `tzinfo`.

    Examples:
        >>> from mongoengine_tracking import use_timezone
        >>> page.visits.inc("2025-06-14 20:00Z")  # In Tokyo it is already 15 June.
        >>> page.visits.today
        0
        >>> with use_timezone("Asia/Tokyo"):
        ...     page.visits.today
        1
    """
    block = _ZoneBlock(zone_of(zone), outer=_zone_block.get())
    token = _zone_block.set(block)
    try:
        yield
    finally:
        block.has_ended = True
        _zone_block.reset(token)


def zone_in_force() -> Zone:
    """Return the zone for a tracker that was not given a zone."""
    block = _zone_block.get()
    while block is not None:
        if not block.has_ended:
            return block.zone
        block = block.outer
    if django := _django_timezone():
        # A zone that Django has activated overrides `configure`, but Django's default does not. Of
        # Django's public calls only `override` tells them apart, by remembering the active zone.
        with (probe := django.override(None)):
            if probe.old_timezone:
                return zone_of(probe.old_timezone)
    return application_zone()


def application_zone() -> Zone:
    """Return the zone given to `configure`, or else Django's `TIME_ZONE`, or else the machine's."""
    if settings.zone:
        return settings.zone
    django = _django_timezone()
    if django and django.settings.TIME_ZONE:
        return zone_of(django.settings.TIME_ZONE)
    return machine_zone()


def _django_timezone() -> ModuleType | None:
    """Return `django.utils.timezone` if the application has imported and configured Django."""
    module = sys.modules.get("django.utils.timezone")
    return module if module is not None and module.settings.configured else None


def machine_zone() -> Zone:
    global _cached_machine_zone
    # `time.tzset()` replaces the `tzname` tuple, so a different object means a change of zone.
    if _cached_machine_zone is None or _cached_machine_zone.tzname is not time.tzname:
        _cached_machine_zone = _MachineZone(time.tzname, zone_of(tz.gettz() or tz.tzlocal()))
    return _cached_machine_zone.zone
