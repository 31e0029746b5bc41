"""Process-wide settings, and which zone is in force."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal

from dateutil import tz

from ..errors import InputError
from .zones import Zone, ZoneLike, zone_of

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(slots=True)
class _Settings:
    zone: Zone | None = None
    naive: str | None = None
    week_start: int = 0
    flush_on_hard_exit: bool = True


settings = _Settings()
_block_zone: ContextVar[Zone | None] = ContextVar("timezone", default=None)
_machine: tuple[object, Zone] | None = None


def configure(
    *,
    timezone: ZoneLike | EllipsisType | None = ...,
    naive: Literal["utc", "local"] | EllipsisType | None = ...,
    week_start: str | EllipsisType | None = ...,
    flush_on_hard_exit: bool | EllipsisType | None = ...,
) -> None:
    """Change the settings that are given, for the whole process. `None` restores a default.

    `timezone` is the application's zone. `naive` says whether a datetime without a zone is UTC
    or wall-clock time in the zone in force. `week_start` is an English weekday name.
    `flush_on_hard_exit=False` keeps the library from wrapping `os._exit` to send its buffer.
    """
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
        settings.flush_on_hard_exit = flush_on_hard_exit is None or flush_on_hard_exit


@contextmanager
def use_timezone(zone: ZoneLike) -> Iterator[None]:
    """Put a zone in force for this thread or task, for trackers that have none of their own."""
    token = _block_zone.set(zone_of(zone))
    try:
        yield
    finally:
        _block_zone.reset(token)


def zone_in_force() -> Zone:
    """Return the zone for a tracker that has none of its own."""
    if zone := _block_zone.get():
        return zone
    if django := _django():
        # Of Django's public calls, only `override` tells an activated zone from the default.
        with (probe := django.override(None)):
            if probe.old_timezone:
                return zone_of(probe.old_timezone)
    return application_zone()


def application_zone() -> Zone:
    if settings.zone:
        return settings.zone
    django = _django()
    return (
        zone_of(django.settings.TIME_ZONE)
        if django and django.settings.TIME_ZONE
        else machine_zone()
    )


def _django() -> Any:
    module = sys.modules.get("django.utils.timezone")
    return module if module is not None and module.settings.configured else None


def machine_zone() -> Zone:
    global _machine
    # `time.tzset()` replaces the `tzname` tuple, so its identity shows a change of zone.
    if _machine is None or _machine[0] is not time.tzname:
        _machine = time.tzname, zone_of(tz.gettz() or tz.tzlocal())
    return _machine[1]
