"""Parses dates and times from text, and refuses any text that could mean two things.

dateutil does the parsing, but it guesses: it fills in missing parts, picks an order for day and
month, and reads stray numbers as times. So each result is checked against the text.
"""

import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from ..errors import InputError

_MAX_LENGTH = 100

# dateutil fills in missing parts from a default. These two differ in year, month, day and hour, so
# a part that differs between the two results was missing from the text.
_FIRST_DEFAULT = datetime(2000, 1, 1, 0)
_SECOND_DEFAULT = datetime(2004, 3, 2, 1)

# Patterns that dateutil would misread, and their replacements.
_REWRITES = (
    # The colon after the year in a server log's 10/Oct/2000:13:55:36.
    (re.compile(r"(?<=/\d{4}):"), " "),
    # The zone's name in brackets, after JavaScript's GMT+0100.
    (re.compile(r"(?<=[+-]\d{4}) \([^()]*\)$"), ""),
    # dateutil reads UTC+3 as POSIX does, as three hours behind UTC. People mean ahead.
    (re.compile(r"(?<![a-z])(?:UTC|GMT)\s*(?=[+-]\d)", re.IGNORECASE), ""),
)

# The forms of ISO 8601 that `datetime.fromisoformat` reads on Python 3.10, and a final Z.
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.(\d{3}){1,2})?(Z|[+-]\d\d:\d\d)?")
# 2026-03-04 or 20260304. Group 1 is the year, and group 2 or 3 is the number that follows it.
_YEAR_FIRST = re.compile(r"(?<![\d+/.-])(\d{4})(?:[-/. ](\d\d?)[-/. ]\d|(\d\d)\d\d)")
# A time of day.
_CLOCK = re.compile(
    r"(?<![\d:+-])\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|(?=\s*[ap]\.?m))"  # 15:30:00.5, 3 pm
    r"|(?<=\dT)\d{4}(?:\d\d(?:[.,]\d+)?)?",  # T153000
    re.IGNORECASE,
)
# An offset from UTC, such as +01:00 or -7. The groups are the sign, the hours and the minutes.
_OFFSET = re.compile(r"(?:^|[\sa-z.])([+-])([01]?\d):?([0-5]\d)?(?![\d-])", re.IGNORECASE)


class _UnclearError(ValueError):
    """The text is incomplete or ambiguous. The message gives the reason."""


@lru_cache(maxsize=1024)
def parse(text: str) -> date | datetime:
    """Return a date if the text has no time of day, and otherwise a datetime.

    The datetime is aware if the text has an offset from UTC.
    """
    try:
        return _parse(text.strip())
    except (ValueError, ArithmeticError) as error:
        cause = error if isinstance(error, _UnclearError) else "it is not a valid date"
        raise InputError(
            f"Cannot read {text[:_MAX_LENGTH]!r} as a date: {cause}. "
            "Write it like '2026-03-04' or '2026-03-04 15:30 +01:00'."
        ) from None


def _parse(text: str) -> date | datetime:
    if len(text) > _MAX_LENGTH:
        raise _UnclearError(f"it is longer than {_MAX_LENGTH} characters")
    if _ISO.fullmatch(text):  # Programs write this form, and dateutil is 100 times slower.
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)

    value = parser.parse(text, default=_FIRST_DEFAULT, tzinfos=_offset_zone)
    with_other_default = parser.parse(text, default=_SECOND_DEFAULT, tzinfos=_offset_zone)
    if value.date() != with_other_default.date():
        raise _UnclearError("it lacks a year, a month or a day")
    if f"{value.year:04}" not in text:
        raise _UnclearError("its year needs four digits")
    _check_day_and_month(text, value)

    has_time = value.hour == with_other_default.hour
    if not has_time:
        return value.date()
    _check_time(text, value)
    return value


def _check_day_and_month(text: str, value: datetime) -> None:
    """Refuse text in which the day and the month could be swapped."""
    year_first = _YEAR_FIRST.search(text)
    if year_first and int(year_first[1]) == value.year:
        if int(year_first[2] or year_first[3]) != value.month:
            raise _UnclearError("the month must follow the year")
    elif value != parser.parse(text, default=_FIRST_DEFAULT, tzinfos=_offset_zone, dayfirst=True):
        raise _UnclearError("the day and the month could be either way round")


def _check_time(text: str, value: datetime) -> None:
    """Refuse a time or an offset that the text does not clearly state.

    dateutil makes a time or an offset out of almost any number.
    """
    clocks = list(_CLOCK.finditer(text))
    if len(clocks) != 1:
        raise _UnclearError("its time is not one clock time")
    after_clock = text[clocks[0].end() :]
    if offset := _OFFSET.search(after_clock):
        sign, hours, minutes = offset.groups()
        size = timedelta(hours=int(hours), minutes=int(minutes or 0))
        if value.utcoffset() != (-size if sign == "-" else size):
            raise _UnclearError("its offset from UTC could be read either way")
    elif value.utcoffset():
        raise _UnclearError("its offset from UTC is unclear")


def _offset_zone(name: str | None, offset: int | None) -> tzinfo | None:
    """Give dateutil the zone for an offset, and refuse an abbreviation such as EST."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name:
        raise _UnclearError(f"the abbreviation {name} does not name one zone")
    return None
