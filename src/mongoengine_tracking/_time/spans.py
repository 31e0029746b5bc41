"""Units of time in seconds, spans of time, and conversion between dates and day numbers."""

from datetime import date
from typing import NamedTuple

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MINUTES_PER_DAY = DAY // MINUTE

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


class Span(NamedTuple):
    """The instants from `start` up to, but not including, `end`."""

    start: int
    end: int

    @property
    def utc_days(self) -> range:
        """The UTC days that the span touches."""
        return range(self.start // DAY, -(-self.end // DAY))  # -(-a // b) rounds up.

    @property
    def cuts_an_hour(self) -> bool:
        """Whether either end falls inside a UTC hour."""
        return bool(self.start % HOUR or self.end % HOUR)

    @property
    def is_open(self) -> bool:
        """Whether the span has no beginning, or no end."""
        return self.start == FOREVER.start or self.end == FOREVER.end

    @property
    def whole_utc_days(self) -> range:
        """The UTC days that lie wholly inside the span."""
        return range(-(-self.start // DAY), self.end // DAY)


# About 27,000 years each way, which is beyond any date. An open span borrows one of these ends.
FOREVER = Span(-(10**7) * DAY, 10**7 * DAY)
ALL_DAYS = FOREVER.utc_days


def to_date(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def to_day(value: date) -> int:
    return value.toordinal() - _EPOCH_ORDINAL
