"""Dates as people type them. What could mean two things is refused, never guessed."""

import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from ..errors import InputError

_LONGEST = 100
# dateutil fills what is missing from a default, so a field that follows the default was absent.
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1)
_REWRITES = (
    # A server log's 10/Oct/2000:13:55:36.
    (re.compile(r"(?<=/\d{4}):"), " "),
    # The zone's name in brackets, after JavaScript's GMT+0100.
    (re.compile(r"(?<=[+-]\d{4}) \([^()]*\)$"), ""),
    # dateutil reads UTC+3 as POSIX does, three hours behind; people mean ahead.
    (re.compile(r"(?<![a-z])(?:UTC|GMT)\s*(?=[+-]\d)", re.IGNORECASE), ""),
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.(\d{3}){1,2})?(Z|[+-]\d\d:\d\d)?")
_YEAR_FIRST = re.compile(r"(?<![\d+/.-])(\d{4})(?:[-/. ](\d\d?)[-/. ]\d|(\d\d)\d\d)")
_CLOCK = re.compile(
    r"(?<![\d:+-])\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|(?=\s*[ap]\.?m))"  # 15:30:00.5, 3 pm
    r"|(?<=\dT)\d{4}(?:\d\d(?:[.,]\d+)?)?",  # T153000
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:^|[\sa-z.])([+-])([01]?\d):?([0-5]\d)?(?![\d-])", re.IGNORECASE)


class _UnclearError(ValueError):
    """Says why a text is not one certain date."""


@lru_cache(maxsize=1024)
def parse(text: str) -> date | datetime:
    """Return a date for text without a time, else a datetime: aware if the text has an offset."""
    try:
        return _parse(text.strip())
    except (ValueError, ArithmeticError) as error:
        cause = error if isinstance(error, _UnclearError) else "it is not a valid date"
        raise InputError(
            f"Cannot read {text[:_LONGEST]!r} as a date: {cause}. "
            "Write it like '2026-03-04' or '2026-03-04 15:30 +01:00'."
        ) from None


def _parse(text: str) -> date | datetime:
    if len(text) > _LONGEST:
        raise _UnclearError(f"it is longer than {_LONGEST} characters")
    if _ISO.fullmatch(text):  # What machines write, at a hundredth of dateutil's cost.
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)

    value, other = (parser.parse(text, default=d, tzinfos=_offset_zone) for d in _DEFAULTS)
    if value.date() != other.date():
        raise _UnclearError("it lacks a year, a month or a day")
    if f"{value.year:04}" not in text:
        raise _UnclearError("its year needs four digits")

    year_first = _YEAR_FIRST.search(text)
    if year_first and int(year_first[1]) == value.year:
        if int(year_first[2] or year_first[3]) != value.month:
            raise _UnclearError("the month must follow the year")
    elif value != parser.parse(text, default=_DEFAULTS[0], tzinfos=_offset_zone, dayfirst=True):
        raise _UnclearError("the day and the month could be either way round")
    if value.hour != other.hour:
        return value.date()
    _check_time(text, value)
    return value


def _check_time(text: str, value: datetime) -> None:
    """dateutil makes a time or an offset of almost any number, so hold them against the text."""
    clocks = list(_CLOCK.finditer(text))
    if len(clocks) != 1:
        raise _UnclearError("its time is not one clock time")
    if offset := _OFFSET.search(text[clocks[0].end() :]):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        if value.utcoffset() != (-size if offset[1] == "-" else size):
            raise _UnclearError("its offset from UTC could be read either way")
    elif value.utcoffset():
        raise _UnclearError("its offset from UTC is unclear")


def _offset_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name:
        raise _UnclearError(f"the abbreviation {name} does not name one zone")
    return None
