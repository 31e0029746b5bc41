"""The query string, which holds all that a view shows."""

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
from .wording import day_text, days_text

DOCUMENTS = "id"  # Names the ranking of documents, as no aggregate can have this name.


@dataclass(frozen=True)
class Address:
    """Each parameter as it was typed, so that a form can show a mistake for correction."""

    days: str = ""
    first: str = ""
    last: str = ""
    by: str = ""
    zone: str = ""
    source: str = ""
    id: str = ""  # One document of the source.
    per: str = ""  # With `key`, one key of an aggregate.
    key: str = ""
    per2: str = ""  # With `key2`, one key of an aggregate that is crossed with `per`.
    key2: str = ""
    tracker: str = ""
    list: str = ""  # A ranking to show in full, with `q`, `order`, `sort` and `page`.
    q: str = ""
    order: str = ""
    sort: str = ""
    page: str = ""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Address":
        return cls(*(query.get(field.name, "") for field in fields(cls)))

    @classmethod
    def submitted(cls, form: Mapping[str, str]) -> "Address":
        """Return where a form leads: its `view`, changed by what was typed.

        The view is sent as one encoded query, since a browser changes the line breaks of a field.
        """
        view = dict(parse_qsl(form["view"].removeprefix("?")))
        if form.get("first") or form.get("last"):
            view.pop("days", None)
        return cls.of(view | {name: form[name] for name in form})

    @property
    def open_keys(self) -> Sequence[tuple[str, str]]:
        """Each aggregate that is open, with its key."""
        both = [(self.per, self.key), (self.per2, self.key2)]
        return [(aggregate, key) for aggregate, key in both if aggregate]

    def with_keys(self, keys: Sequence[tuple[str, str]]) -> "Address":
        per, key = keys[0] if keys else ("", "")
        per2, key2 = keys[1] if len(keys) > 1 else ("", "")
        return replace(self, per=per, key=key, per2=per2, key2=key2)

    def without_key(self, aggregate: str) -> "Address":
        return self.with_keys([(name, key) for name, key in self.open_keys if name != aggregate])

    def link(self, **changes: str) -> str:
        """Return the query of this view with some changes. Any change leads to its first page."""
        parameters = asdict(self) | {"page": ""} | changes
        return "?" + urlencode({name: text for name, text in parameters.items() if text})

    def opened(self, **changes: str) -> str:
        """Return the query that shows all of a source's trackers, and no full ranking."""
        return self.link(tracker="", list="", q="", order="", sort="", **changes)

    @property
    def page_number(self) -> int:
        text = self.page or "1"
        if not (text.isdecimal() and len(text) <= 6 and int(text)):
            raise InputError("page must be a number from 1 to 999,999.")
        return int(text)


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
