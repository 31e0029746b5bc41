"""The range and grouping that an address asks for, and the range before it."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from ..._time.comparing import Comparison, compare
from ..._time.periods import Unit, day_range, days_span, last_days, period_days
from ..._time.spans import Span, to_date, to_day
from ..._time.zones import Zone
from ...errors import InputError
from .address import Address
from .wording import days_text
from .zones import zone_name

PRESETS = {
    "1": "Today",
    "7": "7 days",
    "30": "30 days",
    "90": "90 days",
    "365": "Year",
    "this-month": "This month",
    "last-month": "Last month",
}
_LONGEST = 3653
# The longest range, in days, that each grouping draws.
UNITS: dict[Unit, int] = {
    "hour": 31,
    "day": 731,
    "week": _LONGEST,
    "month": _LONGEST,
    "quarter": _LONGEST,
    "year": _LONGEST,
}
_YEARS = range(1900, 3000)


@dataclass(frozen=True)
class Period:
    first: date
    last: date
    by: Unit
    zone: Zone
    comparison: Comparison
    preset: str | None
    notice: str | None

    @property
    def heading(self) -> str:
        return f"{days_text(self.first, self.last)} · {zone_name(self.zone)}"

    @property
    def is_compared(self) -> bool:
        """Whether any of the range has passed, so that there is something to compare it with."""
        return self.comparison.earlier.start < self.comparison.earlier.end

    @property
    def earlier_text(self) -> str:
        """The dates of the range before, and the time at which it stops if that is within a day."""
        earlier = self.comparison.earlier
        text = days_text(*self.dates_of(earlier))
        if earlier.end == self.zone.day_span(self.zone.day_at(earlier.end)).start:
            return text
        return f"{text}, until {self.zone.moment(earlier.end):%H:%M}"

    def dates_of(self, span: Span) -> tuple[date, date]:
        """Return the first and the last date that a span touches."""
        return to_date(self.zone.day_at(span.start)), to_date(self.zone.day_at(span.end - 1))


def period_of(address: Address, zone: Zone) -> Period:
    """Read `days`, or `first` and `last`, and `by`. What is blank takes its default."""
    today = zone.day_at(time.time())
    this_month = period_days(today, "month")
    preset = None
    if address.first or address.last:
        last = to_day(_day("To", address.last)) if address.last else today
        first = to_day(_day("From", address.first)) if address.first else last - 29
        if last - first >= _LONGEST:
            raise InputError("A range covers at most ten years. Shorten it.")
        days = day_range(first, last)
    elif (preset := address.days or "30") not in PRESETS:
        raise InputError(f"days must be one of {', '.join(PRESETS)}. Or give first and last.")
    elif preset == "this-month":
        days = range(this_month.start, today + 1)
    elif preset == "last-month":
        days = period_days(this_month.start - 1, "month")
    else:
        days = last_days(int(preset), zone)

    # This month is shown up to today, and compared as the whole month that it will be.
    compared = days_span(this_month if preset == "this-month" else days, zone)
    comparison = compare(compared, zone, by_months=preset is None or preset.endswith("month"))
    comparison = comparison._replace(current=days_span(days, zone))
    by, notice = _grouping(address.by, len(days))
    return Period(to_date(days[0]), to_date(days[-1]), by, zone, comparison, preset, notice)


def _grouping(asked: str, days: int) -> tuple[Unit, str | None]:
    """Return the unit of a chart, and a notice if that is not the unit that was asked for."""
    natural: Unit = "hour" if days <= 2 else "day" if days <= 180 else "month"
    if not asked:
        return natural, None
    if asked not in UNITS:
        raise InputError(f"by must be one of {', '.join(UNITS)}.")
    longest = UNITS[asked]
    if days <= longest:
        return asked, None
    return natural, f"A chart by {asked} covers at most {longest} days, so these are by {natural}."


def _day(label: str, text: str) -> date:
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year in _YEARS:
            return day
    raise InputError(
        f"{label} must be a date like 2026-12-31, in the years {_YEARS[0]} to {_YEARS[-1]}."
    )
