"""The process's settings for time, and the choice of a zone for a tracker that names none.

The *application's zone* is the default for the process. The *zone in force* is that zone, unless
`use_timezone` or Django has chosen another for the current thread or task.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType

from dateutil import tz

from .zones import Zone, ZoneLike, zone_of


@dataclass(slots=True)
class _Settings:
    """The values that `configure` has set."""

    zone: Zone | None = None
    naive: str | None = None
    week_start: int = 0  # As `date.weekday()` counts, so 0 is Monday.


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
