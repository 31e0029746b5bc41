"""`configure()`, which changes the settings that several layers keep for the whole process."""

from types import EllipsisType
from typing import Literal

from ._storage.buffer.process import exit_settings
from ._time.settings import settings
from ._time.zones import ZoneLike, zone_of
from .errors import InputError

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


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
            sent when a worker ends that way. By default it does so when it first puts a flush
            off. With `False`, such a worker must call `flush()` itself.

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
        exit_settings.flush_on_hard_exit = (
            True if flush_on_hard_exit is None else flush_on_hard_exit
        )
