"""Process-wide settings, and which zone is in force."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import EllipsisType
from typing import Literal

from dateutil import tz

from ..errors import InputError
from .zones import Zone, ZoneLike, zone_of

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(slots=True)
class _Settings:
    zone: Zone | None = None
    naive: str | None = None
    week_start: int = 0


settings = _Settings()
_block_zone: ContextVar[Zone | None] = ContextVar("timezone", default=None)
_machine: tuple[object, Zone] | None = None


def configure(
    *,
    timezone: ZoneLike | EllipsisType | None = ...,
    naive: Literal["utc", "local"] | EllipsisType | None = ...,
    week_start: str | EllipsisType = ...,
) -> None:
    """Change the settings that are given, for the whole process. `None` restores a default.

    `timezone` is the application's zone. `naive` says whether a datetime without a zone is UTC
    or wall-clock time in the zone in force. `week_start` is an English weekday name.
    """
    if naive not in (..., None, "utc", "local"):
        raise InputError(f"naive must be 'utc', 'local' or None, not {naive!r}.")
    if week_start is not ... and str(week_start).lower() not in _WEEKDAYS:
        raise InputError(f"week_start must be a weekday such as 'sunday', not {week_start!r}.")
    if timezone is not ...:
        settings.zone = None if timezone is None else zone_of(timezone)
    if naive is not ...:
        settings.naive = naive
    if week_start is not ...:
        settings.week_start = _WEEKDAYS.index(week_start.lower())


@contextmanager
def use_timezone(zone: ZoneLike) -> Iterator[None]:
    """Put a zone in force for this thread or task, for trackers that have none of their own."""
    token = _block_zone.set(zone_of(zone))
    try:
        yield
    finally:
        _block_zone.reset(token)


def zones(named: Zone | None = None) -> tuple[Zone, Zone]:
    """Return the zone in force and the application's. `named` is a tracker's own, if it has one."""
    in_force = named or _block_zone.get()
    application = settings.zone
    django = sys.modules.get("django.utils.timezone")
    if django is not None and django.settings.configured:
        if in_force is None:
            # Of Django's public calls, only `override` tells an activated zone from the default.
            with (probe := django.override(None)):
                in_force = probe.old_timezone and zone_of(probe.old_timezone)
        if application is None and (default := django.settings.TIME_ZONE):
            application = zone_of(default)
    application = application or machine_zone()
    return in_force or application, application


def machine_zone() -> Zone:
    global _machine
    # `time.tzset()` replaces the `tzname` tuple, so its identity shows a change of zone.
    if _machine is None or _machine[0] is not time.tzname:
        _machine = time.tzname, zone_of(tz.gettz() or tz.tzlocal())
    return _machine[1]
