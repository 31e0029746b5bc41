"""All that is known of the layout before Trackoid 0.3, which had years where days are now."""

from collections.abc import Mapping
from datetime import date
from math import isfinite

from ..._results.timeline import Number
from ..._time.slots import instant_for_day, stored_start
from ..._time.spans import to_date, to_day
from ..._time.zones import Zone
from ...errors import CorruptDataError
from ..codec import Holder
from ..documents import Doc
from ..pipelines.expressions import each, entries, is_hash, key_within, select

# As days, these would be in 1975.
_YEARS = range(1970, 2071)
_YEAR_KEYS = frozenset(map(str, _YEARS))


def years_in(data: Holder) -> Doc:
    """Return the entries of a `_data` hash that are years of months, not days of hours."""
    return {
        key: data[key]
        for key in _YEAR_KEYS.intersection(data)
        if isinstance(data[key], Mapping)
        and any(isinstance(v, Mapping) for v in data[key].values())
    }


def is_in(data: str) -> Doc:
    """Whether a `_data` hash has such years, as an expression."""
    months = select(entries("$$year.v"), is_hash("$$this.v"))
    # The length rules out today's days, without the cost of converting each to a number.
    is_year = {"$and": [{"$eq": [{"$strLenBytes": "$$this.k"}, 4]}, key_within(_YEARS)]}
    return {"$gt": [{"$sum": each(select(entries(data), is_year), "year", {"$size": months})}, 0]}


def refuse(name: str, data: Holder) -> None:
    if not _YEAR_KEYS.isdisjoint(data) and years_in(data):
        raise CorruptDataError(
            f"{name}_data is in the year, month and day layout of Trackoid before 0.3. "
            f"Convert it with Model.{name}.migrate(zone)."
        )


def telltale_years(days: range) -> list[int]:
    """Return the keys by which a read of only some days would still find this layout.

    Those are the years in which it was current, and those that could hold the days.
    """
    years = range(to_date(days.start - 1).year, to_date(days.stop).year + 1)
    return sorted({2010, 2011, *years})


def amounts(years: Holder, zone: Zone) -> dict[int, Number]:
    """Return each day's value by the slot that it goes to."""
    slots: dict[int, Number] = {}
    for year, months in years.items():
        for month, days in months.items():
            for day, value in days.items():
                if not isfinite(value):
                    raise ValueError(value)
                start = stored_start(
                    instant_for_day(to_day(date(int(year), int(month), int(day))), zone)
                )
                slots[start] = slots.get(start, 0) + value
    return slots
