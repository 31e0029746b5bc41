"""Parses the query string, which holds everything that a view shows.

An `Address` has the parameters as text, and builds the links to other views. The rest of the module
interprets the parameters about time: `zone` becomes a `Zone`, and `days`, `first`, `last` and `by`
become a `Period`. A *preset* is a range that has a button, such as "7 days". The *earlier range* is
the range before the chosen one, with which the dashboard compares it.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import date, datetime, timezone
from difflib import get_close_matches
from urllib.parse import parse_qsl, urlencode

import pytz

from ..._time.comparing import Comparison, compare
from ..._time.periods import Unit, day_range, days_span, period_days
from ..._time.settings import zone_in_force
from ..._time.spans import Span, to_date, to_day
from ..._time.zones import Zone, zone_of
from ...errors import InputError
from .wording import date_range_text, date_text, offset_text, zone_name

# The value of `list` that names the ranking of documents. No aggregate can have this name.
DOCUMENT_RANKING = "id"


@dataclass(frozen=True)
class Address:
    """The parameters of a view. A parameter that is absent is "".

    Each is kept as it was typed, so that a form can show a mistake for the visitor to correct.
    """

    days: str = ""  # A preset. `first` and `last` take its place if either is given.
    first: str = ""
    last: str = ""
    by: str = ""  # The unit of a chart's points.
    zone: str = ""
    source: str = ""
    id: str = ""  # The open document of the source.
    per: str = ""  # An aggregate, and in `key` its open key.
    key: str = ""
    per2: str = ""  # An aggregate that is crossed with `per`, and in `key2` its open key.
    key2: str = ""
    tracker: str = ""
    show: str = ""  # Which of a website's trackers is charted and ranked.
    list: str = ""  # A ranking to show in full. The parameters below apply to that ranking.
    q: str = ""  # The search.
    order: str = ""  # The figure to rank by.
    sort: str = ""  # "highest" or "lowest" first.
    page: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Address":
        return cls(**{field.name: query.get(field.name, "") for field in fields(cls)})

    @classmethod
    def from_form(cls, form: Mapping[str, str]) -> "Address":
        """Return the address that a submitted form leads to.

        A form's hidden field `view` holds the address that the visitor was at, and its other fields
        change that address. `view` is one encoded query string, because a browser would change the
        line breaks in a key that had a field of its own.
        """
        parameters = dict(parse_qsl(form["view"].removeprefix("?")))
        if form.get("first") or form.get("last"):
            parameters.pop("days", None)
        for name in form:
            parameters[name] = form[name]
        return cls.from_query(parameters)

    @property
    def open_keys(self) -> Sequence[tuple[str, str]]:
        """The aggregate's name and the key, for each of the two keys at most that are open."""
        pairs = [(self.per, self.key), (self.per2, self.key2)]
        return [(aggregate, key) for aggregate, key in pairs if aggregate]

    @property
    def page_number(self) -> int:
        text = self.page or "1"
        if not (text.isdecimal() and len(text) <= 6 and int(text) >= 1):
            raise InputError("page must be a number from 1 to 999,999.")
        return int(text)

    def with_keys(self, keys: Sequence[tuple[str, str]]) -> "Address":
        """Return this address with other open keys."""
        per, key = keys[0] if keys else ("", "")
        per2, key2 = keys[1] if len(keys) > 1 else ("", "")
        return replace(self, per=per, key=key, per2=per2, key2=key2)

    def without_key(self, aggregate: str) -> "Address":
        return self.with_keys([(name, key) for name, key in self.open_keys if name != aggregate])

    def link(self, **changes: str) -> str:
        """Return this address as a query string, with changes. By default it leads to page 1."""
        parameters = asdict(self) | {"page": ""} | changes
        return "?" + urlencode({name: text for name, text in parameters.items() if text})

    def overview_link(self, **changes: str) -> str:
        """Return a query string that shows all of the source's trackers, and no full ranking."""
        return self.link(tracker="", list="", q="", order="", sort="", **changes)


# The time zone


class UnknownZoneError(InputError):
    """The address names no known zone. The page then offers the list of zones."""


# IANA names, by what a visitor may type in lower case: a city, or the whole name.
_ZONE_NAMES = {
    **{name.rpartition("/")[2].lower(): name for name in reversed(pytz.common_timezones)},
    **{name.lower(): name for name in pytz.all_timezones},
}


def parse_zone(text: str) -> Zone | None:
    """Return the zone of an IANA name or a city, in any letter case. A blank gives `None`."""
    typed = text.strip().lower().replace(" ", "_")
    if not typed:
        return None
    if typed in _ZONE_NAMES:
        return zone_of(_ZONE_NAMES[typed])

    advice = "Choose one from the list of zones, which has names such as Europe/Madrid."
    # Never suggest a name for an offset. The name that looks like "GMT+2" is Etc/GMT+2, which is
    # two hours behind UTC and not ahead.
    if not any(character.isdigit() for character in typed):
        similar = get_close_matches(typed[:100], _ZONE_NAMES, n=1, cutoff=0.75)
        if similar:
            suggestion = _ZONE_NAMES[similar[0]]
            advice = f"Did you mean {suggestion}? If not, choose one from the list of zones."
    raise UnknownZoneError(f"Unknown time zone {text[:100]!r}. {advice}")


def page_zone(address: Address) -> Zone:
    """Return the zone that an address names, or else the application's zone."""
    return parse_zone(address.zone) or zone_in_force()


def zones_by_offset() -> dict[str, list[str]]:
    """Return the names of the common zones, grouped by their present offset, from west to east."""
    now = datetime.now(timezone.utc)
    # Only pytz is used here, because the system's zone files may lack a name that pytz has.
    local_times = {name: now.astimezone(pytz.timezone(name)) for name in pytz.common_timezones}
    names: dict[str, list[str]] = {}
    for name in sorted(local_times, key=lambda name: local_times[name].replace(tzinfo=None)):
        names.setdefault(offset_text(local_times[name]), []).append(name)
    return names


# The range of dates

ALL_TIME = "all"
# Each value of `days`, with the label of its button.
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
MONTH_PRESETS = ("this-month", "last-month")
_MAX_RANGE_DAYS = 3653  # Ten years.
# The longest range that a chart draws in each unit.
MAX_DAYS_BY_UNIT: dict[Unit, int] = {
    "hour": 31,
    "day": 731,
    "week": _MAX_RANGE_DAYS,
    "month": _MAX_RANGE_DAYS,
    "quarter": _MAX_RANGE_DAYS,
    "year": _MAX_RANGE_DAYS,
}
_VALID_YEARS = range(1900, 3000)


@dataclass(frozen=True)
class Period:
    """The range of dates that a view shows, the unit of its chart, and the earlier range."""

    first: date
    last: date
    by: Unit
    zone: Zone
    month_start: int
    comparison: Comparison  # The range and the earlier range, as spans of time.
    preset: str | None  # It is `None` if the dates were typed.
    notice: str | None  # Why `by` is not the unit that the address asked for.

    @property
    def heading(self) -> str:
        if self.preset == ALL_TIME:  # Each tracker has its own first day, so none is named.
            dates = f"All time, to {date_text(self.last)}"
        else:
            dates = date_range_text(self.first, self.last)
        return f"{dates} · {zone_name(self.zone)}"

    @property
    def is_compared(self) -> bool:
        """Whether there is an earlier range. All time has none, and nor has a future range."""
        return self.comparison.earlier.start < self.comparison.earlier.end

    @property
    def why_not_compared(self) -> str:
        return "No range comes before it" if self.preset == ALL_TIME else "Too early to compare"

    @property
    def pairing_unit(self) -> Unit:
        """The unit by which the two ranges are lined up: hour by hour, day by day or by month."""
        if self.by == "hour":
            return "hour"
        if not self.comparison.months or self.by in ("day", "week"):
            return "day"
        # Both ranges are whole months. Months line up only if the chart's points are made of those
        # same months, which is not certain when the tracker's months start on another day.
        if self.month_start == 1 or (self.preset in MONTH_PRESETS and self.by == "month"):
            return "month"
        return "day"

    @property
    def earlier_text(self) -> str:
        """The dates of the earlier range, and its end time unless that is midnight."""
        earlier = self.comparison.earlier
        text = date_range_text(*self.dates_of(earlier))
        midnight = self.zone.day_span(self.zone.day_at(earlier.end)).start
        if earlier.end == midnight:
            return text
        return f"{text}, until {self.zone.moment(earlier.end):%H:%M}"

    @property
    def until_text(self) -> str:
        """The time at which the comparison stops, if it leaves out the latest minutes, or ""."""
        until = self.comparison.until
        return "" if until is None else f"{self.zone.moment(until):%H:%M}"

    def dates_of(self, span: Span) -> tuple[date, date]:
        """Return the first and the last date that a span touches."""
        return to_date(self.zone.day_at(span.start)), to_date(self.zone.day_at(span.end - 1))


def parse_period(
    address: Address, zone: Zone, month_start: int = 1, first_counted: date | None = None
) -> Period:
    """Return the period that an address asks for. The default is the last 30 days.

    Args:
        address: The address, of which `days`, `first`, `last` and `by` are read.
        zone: The zone in which days begin and end.
        month_start: The day on which months start.
        first_counted: The date on which all time starts. Without it, all time is only today.
    """
    today = zone.day_at(time.time())
    if address.first or address.last:
        preset = None
        days = _typed_days(address, today)
        comparison = compare(days_span(days, zone), zone, by_months=True)
    elif address.days == ALL_TIME:
        preset = ALL_TIME
        days = _all_days(first_counted, today)
        span = days_span(days, zone)
        comparison = Comparison(span, earlier=Span(span.start, span.start))
    else:
        preset = address.days or "30"
        preset_days = _preset_days(preset, today, month_start)
        comparison = compare(
            days_span(preset_days, zone),
            zone,
            by_months=preset in (*MONTH_PRESETS, "this-year"),
            month_start=month_start if preset in MONTH_PRESETS else 1,
        )
        # This month and this year are shown only up to today. The earlier range was chosen from
        # their full length, so that it starts one month or one year before.
        days = range(preset_days.start, min(preset_days.stop, today + 1))
        comparison = comparison._replace(current=days_span(days, zone))
    by, notice = _chart_unit(address.by, len(days))
    first, last = to_date(days[0]), to_date(days[-1])
    return Period(first, last, by, zone, month_start, comparison, preset, notice)


def _typed_days(address: Address, today: int) -> range:
    """Return the days from `first` to `last`. By default they are 30 days that end today."""
    last = to_day(_parse_date("To", address.last)) if address.last else today
    first = to_day(_parse_date("From", address.first)) if address.first else last - 29
    if last - first >= _MAX_RANGE_DAYS:
        raise InputError("A range covers at most ten years. Shorten it, or choose all time.")
    return day_range(first, last)


def _all_days(first_counted: date | None, today: int) -> range:
    if first_counted is None:
        return range(today, today + 1)
    first = to_day(max(first_counted, date(_VALID_YEARS[0], 1, 1)))
    return range(min(first, today), today + 1)


def _preset_days(preset: str, today: int, month_start: int) -> range:
    """Return all the days of a preset, including any that are still to come."""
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


def _chart_unit(requested: str, day_count: int) -> tuple[Unit, str | None]:
    """Return the unit of a chart's points, and a notice if it is not the requested unit."""
    default = _default_unit(day_count)
    if requested in ("", default):
        return default, None
    if requested not in MAX_DAYS_BY_UNIT:
        raise InputError(f"by must be one of {', '.join(MAX_DAYS_BY_UNIT)}.")
    max_days = MAX_DAYS_BY_UNIT[requested]
    if day_count <= max_days:
        return requested, None
    notice = f"A chart by {requested} covers at most {max_days} days, so these are by {default}."
    return default, notice


def _default_unit(day_count: int) -> Unit:
    if day_count <= 2:
        return "hour"
    if day_count <= 180:
        return "day"
    if day_count <= _MAX_RANGE_DAYS:
        return "month"
    return "year"


def _parse_date(field_label: str, text: str) -> date:
    with suppress(ValueError):
        parsed = date.fromisoformat(text)
        if parsed.year in _VALID_YEARS:
            return parsed
    raise InputError(
        f"{field_label} must be a date like 2026-12-31, in the years {_VALID_YEARS[0]} to "
        f"{_VALID_YEARS[-1]}."
    )
