"""The range, grouping and zone that a dashboard's query string asks for."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from .._time.moments import day_of
from .._time.periods import Unit, day_range
from .._time.settings import zone_in_force
from .._time.spans import to_date
from .._time.zones import Zone, zone_of
from ..errors import InputError

PRESET_DAYS = {"1": "Today", "7": "7 days", "30": "30 days", "90": "90 days", "365": "Year"}
# The longest range, in days, that each grouping draws.
LONGEST_DAYS: dict[Unit, int] = {"hour": 31, "day": 731, "month": 3653}


@dataclass(frozen=True)
class View:
    first: date
    last: date
    by: Unit
    zone: Zone
    preset: str | None

    @property
    def zone_name(self) -> str:
        return getattr(self.zone.info, "key", None) or self.zone.moment(time.time()).tzname() or ""


def read_view(query: Mapping[str, str]) -> View:
    """Read `days` or `first` and `last`, `by`, and `zone`. What is blank takes its default."""
    zone = zone_of(query["zone"]) if query.get("zone") else zone_in_force()
    today = zone.day_at(time.time())
    preset = None
    if query.get("first") or query.get("last"):
        last = day_of(query["last"], zone) if query.get("last") else today
        days = day_range(day_of(query["first"], zone) if query.get("first") else last - 29, last)
    elif (preset := query.get("days") or "30") in PRESET_DAYS:
        days = day_range(today - int(preset) + 1, today)
    else:
        raise InputError(f"days must be one of {', '.join(PRESET_DAYS)}. Or give first and last.")

    natural = "hour" if len(days) <= 2 else "day" if len(days) <= 180 else "month"
    for by, longest in LONGEST_DAYS.items():
        if by == (query.get("by") or natural):
            if len(days) > longest:
                raise InputError(
                    f"A chart by {by} covers at most {longest:,} days. Shorten the range."
                )
            return View(to_date(days[0]), to_date(days[-1]), by, zone, preset)
    raise InputError(f"by must be one of {', '.join(LONGEST_DAYS)}.")
