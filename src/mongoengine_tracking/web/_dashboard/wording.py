"""Turns numbers, changes, dates, names and a tail's entries into the text that a page shows."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timezone, tzinfo
from decimal import Decimal
from uuid import UUID

from bson import Decimal128, ObjectId, json_util

from ..._api.kind import Kind
from ..._results.timeline import Figure
from ..._time.zones import Zone

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def number_text(value: Figure | None) -> str:
    """Return a figure with thousands separators, or a dash for `None`.

    A `Decimal` keeps every digit, and a fraction of one has at least two places, as money does. A
    float is rounded to two places, or to four significant digits if that is more.
    """
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, Decimal):
        whole, _, fraction = format(value.real, ",f").partition(".")
        if not fraction:
            return whole
        return f"{whole}.{fraction.rstrip('0').ljust(2, '0')}"
    if isinstance(value, int) or value == 0:
        return f"{int(value):,}"
    if abs(value) < 1e-12:
        return f"{value:.4g}"
    places = max(2, 3 - math.floor(math.log10(abs(value))))
    return f"{value:,.{places}f}".rstrip("0").rstrip(".")


def change_text(now: Figure | None, before: Figure | None, kind: Kind) -> str:
    """Return how a figure has changed, such as "+12%", "new" or "no change".

    A level, such as a temperature, may have an arbitrary zero, so its change is a plain difference
    and not a percentage.
    """
    if now is None:
        return ""
    if before is None:
        return "new"
    if math.isclose(now, before, rel_tol=1e-12):
        return "no change"
    rise = float(now) - float(before)
    if kind.is_level:
        return _difference_text(rise, now)
    if before == 0:
        return "new" if rise > 0 else _difference_text(rise, now)
    return _percent_text(100 * rise / abs(float(before)))


def _difference_text(rise: float, figure: Figure) -> str:
    size = abs(rise)
    # A figure of 10 or more is shown with two places, and its change should be no more precise,
    # unless the change would then read as 0.
    if abs(float(figure)) >= 10 and round(size, 2) != 0:
        size = round(size, 2)
    sign = "+" if rise > 0 else "-"
    return f"{sign}{number_text(size)}"


def _percent_text(percent: float) -> str:
    places = 0 if abs(percent) >= 10 else 1
    # Rounding must not make it say that nothing changed, or that nothing is left.
    while round(percent, places) in (0, -100) and percent not in (0, -100):
        places += 1
    return f"{percent:+,.{places}f}%"


def rate_text(percent: float | None) -> str:
    """Return a rate such as "2.4%". A small rate has two significant digits, and is never 0."""
    if percent is None:
        return number_text(None)
    places = max(1, 1 - math.floor(math.log10(abs(percent)))) if percent else 0
    return f"{percent:,.{places}f}%"


def date_text(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def date_range_text(first: date, last: date) -> str:
    """Return a range such as "20 to 31 Dec 2026". A shared month or year is written once."""
    if first == last:
        return date_text(last)
    if first.year != last.year:
        start = date_text(first)
    elif first.month != last.month:
        start = f"{first.day} {first:%b}"
    else:
        start = str(first.day)
    return f"{start} to {date_text(last)}"


def zone_name(zone: Zone) -> str:
    """Return a zone's IANA name or, if it has none, its present abbreviation."""
    return getattr(zone.info, "key", None) or zone.moment(time.time()).tzname() or ""


def offset_text(moment: datetime) -> str:
    """Return a moment's offset, such as "UTC+05:30"."""
    offset = f"{moment:%z}"
    return f"UTC{offset[:3]}:{offset[3:5]}"


def main_column(kind: Kind) -> str:
    """Return the name of the figure that a kind's chart draws, such as "total" or "p95"."""
    return next(iter(kind.columns))


def main_caption(kind: Kind) -> str:
    return column_caption(main_column(kind))


def column_caption(column: str) -> str:
    """Return "95th percentile" for "p95". The name of any other column is already a word."""
    percent = column.partition("p")[2]
    if not percent:
        return column
    if percent == "50":
        return "median"
    is_fraction = "." in percent
    is_teen = percent[-2:-1] == "1"
    if is_fraction or is_teen:
        ending = "th"
    else:
        ending = {"1": "st", "2": "nd", "3": "rd"}.get(percent[-1], "th")
    return f"{percent}{ending} percentile"


def visible(name: str) -> str:
    """Return a name, or a placeholder if the name is blank and could not be seen or clicked."""
    return name if name.strip() else "(empty)"


def shortened(text: str, max_length: int) -> str:
    """Cut the middle out of a long text, since names such as URLs tend to differ at their ends."""
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]}{ELLIPSIS}{text[-half:]}"


def entry_texts(entry: Mapping[str, object], zone: tzinfo | None) -> dict[str, str]:
    """Return the text of each field of a tail's entry. Fields with `None` or `{}` are left out."""
    return {
        field: _value_text(value, zone) for field, value in entry.items() if value not in (None, {})
    }


def _value_text(value: object, zone: tzinfo | None) -> str:
    """Return a time in a zone, a string or an id as plain text, and any other value as JSON."""
    if isinstance(value, datetime):
        with suppress(OverflowError):  # Near the years 1 and 9999, the local time may not exist.
            value = _assume_utc(value).astimezone(zone)
        return f"{date_text(value)}, {value:%H:%M:%S}"
    if isinstance(value, str | ObjectId | Decimal128 | UUID):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_to_json)


def _to_json(value: object) -> object:
    """Convert a BSON value that JSON has no type for."""
    if isinstance(value, datetime):
        return _assume_utc(value).isoformat()
    if isinstance(value, ObjectId | Decimal128 | UUID):
        return str(value)
    return json_util.default(value)


def _assume_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
