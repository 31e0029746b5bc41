"""The range and grouping that an address asks for, and the range before it."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from ..._time.comparing import Comparison, compare
from ..._time.periods import Unit, day_range, days_span, period_days
from ..._time.spans import Span, to_date, to_day
from ..._time.zones import Zone
from ...errors import InputError
from .address import Address
from .wording import day_text, days_text
from .zones import zone_name

ALL_TIME = "all"
PRESETS = {
    "1": "Today",
    "yesterday": "Yesterday",
    "7": "7 days",
    "30": "30 days",
    "90": "90 days",
    "365": "365 days",
    "this-month": "This month",
    "last-month": "Last month",
    "this-year": "This year",
    ALL_TIME: "All time",
}
MONTHS = ("this-month", "last-month")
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
    month_start: int
    comparison: Comparison
    preset: str | None
    notice: str | None

    @property
    def heading(self) -> str:
        days = days_text(self.first, self.last)
        if self.preset == ALL_TIME:  # Each tracker has a first day of its own.
            days = f"All time, to {day_text(self.last)}"
        return f"{days} · {zone_name(self.zone)}"

    @property
    def is_compared(self) -> bool:
        """Whether any of the range has passed, so that there is something to compare it with."""
        return self.comparison.earlier.start < self.comparison.earlier.end

    @property
    def why_not_compared(self) -> str:
        return "No range comes before it" if self.preset == ALL_TIME else "Too early to compare"

    @property
    def step(self) -> Unit:
        """The unit whose places pair a point of the chart with its like in the range before."""
        if self.by == "hour":
            return "hour"
        if not self.comparison.months or self.by in ("day", "week"):
            return "day"
        if self.month_start == 1 or (self.preset in MONTHS and self.by == "month"):
            return "month"
        return "day"  # The chart's months are not those that the two ranges are made of.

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


def period_of(
    address: Address, zone: Zone, month_start: int = 1, began: date | None = None
) -> Period:
    """Read `days`, or `first` and `last`, and `by`. What is blank takes its default.

    All time starts on the day `began`, or today if that is not known.
    """
    today = zone.day_at(time.time())
    if address.first or address.last:
        preset = None
        days = _typed_days(address, today)
        comparison = compare(days_span(days, zone), zone, by_months=True)
    elif address.days == ALL_TIME:
        preset = ALL_TIME
        first = today if began is None else to_day(max(began, date(_YEARS[0], 1, 1)))
        days = range(min(first, today), today + 1)
        span = days_span(days, zone)
        comparison = Comparison(span, Span(span.start, span.start))
    else:
        preset = address.days or "30"
        whole = _preset_days(preset, today, month_start)
        comparison = compare(
            days_span(whole, zone),
            zone,
            by_months=preset in (*MONTHS, "this-year"),
            month_start=month_start if preset in MONTHS else 1,
        )
        # This month or year is shown up to today, and compared as the whole that it will be.
        days = range(whole.start, min(whole.stop, today + 1))
        comparison = comparison._replace(current=days_span(days, zone))
    by, notice = _grouping(address.by, len(days))
    first_day, last_day = to_date(days[0]), to_date(days[-1])
    return Period(first_day, last_day, by, zone, month_start, comparison, preset, notice)


def _typed_days(address: Address, today: int) -> range:
    last = to_day(_day("To", address.last)) if address.last else today
    first = to_day(_day("From", address.first)) if address.first else last - 29
    if last - first >= _LONGEST:
        raise InputError("A range covers at most ten years. Shorten it, or choose all time.")
    return day_range(first, last)


def _preset_days(preset: str, today: int, month_start: int) -> range:
    if preset not in PRESETS:
        raise InputError(f"days must be one of {', '.join(PRESETS)}. Or give first and last.")
    if preset == "yesterday":
        return range(today - 1, today)
    if preset == "this-year":
        return period_days(today, "year")
    this_month = period_days(today, "month", month_start)
    if preset == "this-month":
        return this_month
    if preset == "last-month":
        return period_days(this_month.start - 1, "month", month_start)
    return range(today - int(preset) + 1, today + 1)


def _grouping(asked: str, days: int) -> tuple[Unit, str | None]:
    """Return the unit of a chart, and a notice if that is not the unit that was asked for."""
    natural: Unit = "hour" if days <= 2 else "day" if days <= 180 else "month"
    if days > _LONGEST:
        natural = "year"
    if asked in ("", natural):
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
