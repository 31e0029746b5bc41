"""Numbers, changes and dates as a person reads them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

from bson import Decimal128, ObjectId, json_util

from ..._api.kind import Kind

Figure = float | Decimal | None
ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


def number(value: Figure) -> str:
    """Keep every digit of a decimal. Give a float two decimals, or four digits if that is more."""
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, Decimal):
        whole, _, fraction = format(value.real, ",f").partition(".")
        return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction else whole
    if isinstance(value, int) or not value:
        return f"{int(value):,}"
    if abs(value) < 1e-12:
        return f"{value:.4g}"
    decimals = max(2, 3 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".")


def change(now: Figure, before: Figure, relative: bool = True) -> str:
    """Return "+12%", or the plain difference for readings, whose zero may be arbitrary."""
    if now is None:
        return ""
    if before is None or math.isclose(now, before, rel_tol=1e-12):
        return "new" if before is None else "no change"
    rise = float(now) - float(before)
    if relative and not before and rise > 0:
        return "new"
    if not (relative and before):
        size = round(abs(rise), 2) if abs(float(now)) >= 10 else None  # As precise as the figure.
        return f"{'+' if rise > 0 else '-'}{number(size or abs(rise))}"
    percent = 100 * rise / abs(float(before))
    decimals = 0 if abs(percent) >= 10 else 1
    # Rounding must not make it say that nothing changed, or that nothing is left.
    while round(percent, decimals) in (0, -100) and percent not in (0, -100):
        decimals += 1
    return f"{percent:+,.{decimals}f}%"


def day_text(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def days_text(first: date, last: date) -> str:
    """Return "20 to 31 Dec 2026": what both ends share is said once."""
    if first == last:
        return day_text(last)
    parts = 3 if first.year != last.year else 2 if first.month != last.month else 1
    return f"{' '.join(day_text(first).split()[:parts])} to {day_text(last)}"


def main_column(kind: Kind) -> str:
    """Return the name of the figure that a chart draws, such as "total" or "p95"."""
    return next(iter(kind.columns))


def caption(kind: Kind) -> str:
    return spelled(main_column(kind))


def spelled(measure: str) -> str:
    """Return "95th percentile" for "p95". Any other measure's name is a word already."""
    if not (rank := measure.partition("p")[2]):
        return measure
    endings = {} if "." in rank or rank[-2:-1] == "1" else {"1": "st", "2": "nd", "3": "rd"}
    return "median" if rank == "50" else f"{rank}{endings.get(rank[-1], 'th')} percentile"


def visible(name: str) -> str:
    return name if name.strip() else "(empty)"


def shortened(text: str, most: int) -> str:
    """Cut the middle, since names such as addresses tend to differ at their ends."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]}{ELLIPSIS}{text[-half:]}"


def entry_texts(entry: Mapping[str, Any], zone: tzinfo | None) -> dict[str, str]:
    """Return text as it is, a time in a zone, and any other value as JSON."""
    return {key: _text(value, zone) for key, value in entry.items() if value not in (None, {})}


def _text(value: Any, zone: tzinfo | None) -> str:
    if isinstance(value, datetime):
        with suppress(OverflowError):  # The first and last days have no other zone.
            value = _aware(value).astimezone(zone)
        return f"{day_text(value)}, {value:%H:%M:%S}"
    if isinstance(value, str | ObjectId | Decimal128 | UUID):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return _aware(value).isoformat()
    if isinstance(value, ObjectId | Decimal128 | UUID):
        return str(value)
    return json_util.default(value)


def _aware(value: datetime) -> datetime:
    return value if value.tzinfo else value.replace(tzinfo=timezone.utc)
