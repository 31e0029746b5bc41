"""Time zones by the names that people type."""

import time
from datetime import datetime, timezone
from difflib import get_close_matches

import pytz

from ..._time.settings import zone_in_force
from ..._time.zones import Zone, zone_of
from ...errors import InputError

_BY_NAME = {
    **{name.rpartition("/")[2].lower(): name for name in reversed(pytz.common_timezones)},
    **{name.lower(): name for name in pytz.all_timezones},
}


class UnknownZoneError(InputError):
    """The page answers this one with the list of zones."""


def zone_named(text: str) -> Zone | None:
    """Return the zone of an IANA name or a city in any letter case, or `None` for a blank."""
    typed = text.strip().lower().replace(" ", "_")
    if not typed:
        return None
    if typed in _BY_NAME:
        return zone_of(_BY_NAME[typed])
    advice = "Choose one from the list of zones, which has names such as Europe/Madrid."
    # A name that looks like an offset has another offset: Etc/GMT+2 is two hours behind UTC.
    is_offset = any(letter.isdigit() for letter in typed)
    if not is_offset and (close := get_close_matches(typed[:100], _BY_NAME, 1, 0.75)):
        advice = f"Did you mean {_BY_NAME[close[0]]}? If not, choose one from the list of zones."
    raise UnknownZoneError(f"Unknown time zone {text[:100]!r}. {advice}")


def zone_shown(text: str) -> Zone:
    """Return the zone that was typed or, for a blank, the application's."""
    return zone_named(text) or zone_in_force()


def zone_name(zone: Zone) -> str:
    return getattr(zone.info, "key", None) or zone.moment(time.time()).tzname() or ""


def offset_text(moment: datetime) -> str:
    offset = f"{moment:%z}"
    return f"UTC{offset[:3]}:{offset[3:5]}"


def zones_by_offset() -> dict[str, list[str]]:
    """Return the names of the usual zones under their present offsets, from west to east."""
    now = datetime.now(timezone.utc)
    # By pytz alone, since the system's zone files may lack a name that pytz has.
    moments = {name: now.astimezone(pytz.timezone(name)) for name in pytz.common_timezones}
    names: dict[str, list[str]] = {}
    for name in sorted(moments, key=lambda name: moments[name].replace(tzinfo=None)):
        names.setdefault(offset_text(moments[name]), []).append(name)
    return names
