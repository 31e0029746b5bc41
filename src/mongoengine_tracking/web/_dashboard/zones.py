"""Time zones by the names that people type."""

import time
from difflib import get_close_matches

import pytz

from ..._time.settings import zone_in_force
from ..._time.zones import Zone, zone_of
from ...errors import InputError

_BY_NAME = {
    **{name.rpartition("/")[2].lower(): name for name in reversed(pytz.common_timezones)},
    **{name.lower(): name for name in pytz.all_timezones},
}


def zone_named(text: str) -> Zone | None:
    """Return the zone of an IANA name or a city in any letter case, or `None` for a blank."""
    typed = text.strip().lower().replace(" ", "_")
    if not typed:
        return None
    if typed in _BY_NAME:
        return zone_of(_BY_NAME[typed])
    close = get_close_matches(typed[:100], _BY_NAME, 1, 0.75)
    advice = f"Did you mean {_BY_NAME[close[0]]}?" if close else "Try a city, such as Madrid."
    raise InputError(f"Unknown time zone {text[:100]!r}. {advice}")


def zone_shown(text: str) -> Zone:
    """Return the zone that was typed or, for a blank, the application's."""
    return zone_named(text) or zone_in_force()


def zone_name(zone: Zone) -> str:
    return getattr(zone.info, "key", None) or zone.moment(time.time()).tzname() or ""
