"""Converting the year, month and day layout of Trackoid before 0.3."""

from datetime import date
from math import isfinite

from .._results.timeline import Number
from .._time.slots import stored_start
from .._time.spans import to_day
from .._time.zones import Zone, day_start
from ..errors import RefusedError
from .decoding import malformed, old_years
from .history import ATTEMPTS
from .layout import Doc, Layout
from .targets import Target


def migrate(target: Target, layout: Layout, zone: Zone) -> bool:
    """Move each old day's value to its first instant, in one update. Return whether any moved."""
    counter = Layout(layout.name, gauge=False, keep_days=None)  # A gauge reads `_data` too.
    for _ in range(ATTEMPTS):
        data = (target.find({layout.data: 1}) or {}).get(layout.data, {})
        years = {year: data[year] for year in old_years(data)}
        if not years:
            return False
        with malformed(layout, f"{target.label} has a date or a value that is not valid"):
            addition = counter.slots(_amounts(years, zone))
        conditions: Doc = {f"{layout.data}.{year}": months for year, months in years.items()}
        update: Doc = {"$unset": dict.fromkeys(conditions, 1)}
        counter.extend_update(update, addition)
        if target.update(conditions, update) is not None:
            return True
    raise RefusedError(f"{target.label} keeps changing. Stop the old gem's writers, then migrate.")


def _amounts(years: Doc, zone: Zone) -> dict[int, Number]:
    amounts: dict[int, Number] = {}
    for year, months in years.items():
        for month, days in months.items():
            for day, value in days.items():
                if not isfinite(value):
                    raise ValueError(value)
                start = stored_start(day_start(zone, to_day(date(int(year), int(month), int(day)))))
                amounts[start] = amounts.get(start, 0) + value
    return amounts
