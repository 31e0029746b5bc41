"""The range and grouping that an address asks for, and the range before it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from dateutil.relativedelta import relativedelta

from mongoengine_tracking import InputError

from .address import Address
from .clock import first_weekday, zone_name
from .wording import days_text

DAY = timedelta(days=1)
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
UNITS = {"hour": 31, "day": 731} | dict.fromkeys(("week", "month", "quarter", "year"), _LONGEST)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_YEARS = range(1900, 3000)


@dataclass(frozen=True)
class Period:
    first: date
    last: date
    by: str
    now: datetime  # The start of the current hour, in the zone of these days.
    preset: str | None
    notice: str | None

    @property
    def heading(self) -> str:
        return f"{days_text(self.first, self.last)} · {zone_name(self.now)}"

    @property
    def months(self) -> int:
        """How many calendar months this is, or 0 if it is not made of whole ones."""
        if self.preset:
            return int(self.preset.endswith("month"))
        after = self.last + DAY
        if self.first.day == after.day == 1:
            return (after.year - self.first.year) * 12 + after.month - self.first.month
        return 0

    @property
    def earlier(self) -> tuple[datetime, datetime]:
        """The start and end of the range before. While this one runs, both are equally far on."""
        days = (self.last - self.first).days + 1
        first = self.first - (relativedelta(months=self.months) if self.months else days * DAY)
        start, end = (datetime.combine(d, time.min, self.now.tzinfo) for d in (first, self.first))
        if self.first <= self.now.date() <= self.last:
            gone = self.now.date() - self.first + timedelta(hours=self.now.hour)
            end = min(end, start + gone)
        return start, end


def period_of(address: Address, now: datetime) -> Period:
    """Read `days`, or `first` and `last`, and `by`. What is blank takes its default."""
    today, preset = now.date(), None
    if address.first or address.last:
        last = _day("To", address.last) if address.last else today
        first = _day("From", address.first) if address.first else last - 29 * DAY
    elif (preset := address.days or "30") not in PRESETS:
        raise InputError(f"days must be one of {', '.join(PRESETS)}. Or give first and last.")
    elif preset.isdecimal():
        first, last = today - (int(preset) - 1) * DAY, today
    else:
        last = today if preset == "this-month" else today - today.day * DAY
        first = last.replace(day=1)

    days = (last - first).days + 1
    if days < 1:
        raise InputError(f"The range ends on {last}, before it starts on {first}.")
    if days > _LONGEST:
        raise InputError("A range covers at most ten years. Shorten it.")
    natural = "hour" if days <= 2 else "day" if days <= 180 else "month"
    by, notice = address.by or natural, None
    if by not in UNITS:
        raise InputError(f"by must be one of {', '.join(UNITS)}.")
    if days > UNITS[by]:
        notice = f"A chart by {by} covers at most {UNITS[by]} days, so these are by {natural}."
        by = natural
    return Period(first, last, by, now, preset, notice)


def unit_around(day: date, unit: str) -> tuple[date, date]:
    """Return the first and last day of the day, week, month, quarter or year that holds a day."""
    if unit == "day":
        return day, day
    if unit == "week":
        first = day - (day.weekday() - first_weekday()) % 7 * DAY
        return first, first + 6 * DAY
    first = date(day.year, day.month - (day.month - 1) % _MONTHS[unit], 1)
    return first, first + relativedelta(months=_MONTHS[unit]) - DAY


def _day(label: str, text: str) -> date:
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year in _YEARS:
            return day
    raise InputError(
        f"{label} must be a date like 2026-12-31, in the years {_YEARS[0]} to {_YEARS[-1]}."
    )
