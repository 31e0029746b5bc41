"""Time zones by the names that people type, and the time in them as trackers see it."""

from datetime import datetime, tzinfo
from difflib import get_close_matches
from typing import cast

import pytz
from mongoengine import EmbeddedDocument

from mongoengine_tracking import InputError, Tracking, track

_BY_NAME = {
    **{name.rpartition("/")[2].lower(): name for name in reversed(pytz.common_timezones)},
    **{name.lower(): name for name in pytz.all_timezones},
}


class _DashboardClock(Tracking, EmbeddedDocument):
    """An empty tracker's dates show the zone in force and the week's start, without a query."""

    ticks = track()


def this_hour(zone: str | tzinfo | None = None) -> datetime:
    """Return the start of the current clock hour in a zone, or in the application's."""
    ticks = _DashboardClock().ticks
    return cast(datetime, (ticks.in_zone(zone) if zone else ticks).last_hours(1).dates[0])


def first_weekday() -> int:
    return _DashboardClock().ticks.this_week.dates[0].weekday()


def zone_named(text: str) -> str | None:
    """Return the IANA name for a name or a city in any letter case, or `None` for a blank."""
    typed = text.strip().lower().replace(" ", "_")
    if not typed or typed in _BY_NAME:
        return _BY_NAME.get(typed)
    close = get_close_matches(typed[:100], _BY_NAME, 1, 0.75)
    advice = f"Did you mean {_BY_NAME[close[0]]}?" if close else "Try a city, such as Madrid."
    raise InputError(f"Unknown time zone {text[:100]!r}. {advice}")


def zone_name(moment: datetime) -> str:
    return getattr(moment.tzinfo, "key", None) or moment.tzname() or ""
