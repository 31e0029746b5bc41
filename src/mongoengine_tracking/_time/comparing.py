"""The earlier range that a range is compared with, for `trending` and for the dashboard."""

import time
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from ..errors import UsageError
from .moments import When, is_day
from .periods import chosen_span, days_span, period_days
from .slots import slot_span
from .spans import Span, to_date
from .zones import Zone, day_start


class Comparison(NamedTuple):
    """A range, and the range before it.

    While the current range is running, the earlier range stops at the same point. That point is
    nearly always inside a slot, of which only a share counts.
    """

    current: Span
    earlier: Span
    # The slot in which the earlier range stops, if the current range is running.
    cut_slot: Span | None = None
    # How many whole months each range is, or 0.
    months: int = 0

    @property
    def uncut(self) -> Span:
        """The part of the earlier range whose slots count in full."""
        if self.cut_slot is None:
            return self.earlier
        return Span(self.earlier.start, self.cut_slot.start)

    @property
    def share(self) -> Fraction:
        """How much of the cut slot lies in the earlier range."""
        if self.cut_slot is None:
            return Fraction(0)
        start, end = self.cut_slot
        return Fraction(self.earlier.end - start, end - start)


def chosen_comparison(
    days: int | None, first: When | None, last: When | None, zone: Zone
) -> Comparison:
    """Compare the last `days` days, or the range from `first` to `last` or to now."""
    if first is None:
        if last is not None:
            raise UsageError("A comparison needs to know where the range starts. Give first= too.")
        days = 7 if days is None else days
    elif last is None:
        now = zone.moment(time.time())
        last = now.date() if is_day(first) else now
        if chosen_span(None, first, None, zone).start > now.timestamp():
            last = first  # The range has not begun, so it cannot end now.
    return compare(chosen_span(days, first, last, zone), zone, by_months=days is None)


def compare(current: Span, zone: Zone, *, by_months: bool, month_start: int = 1) -> Comparison:
    """Compare a range with as many days before it, or as many hours if it is not of whole days.

    With `by_months`, whole months are compared with as many whole months. They are calendar months,
    unless they start on another day than the first.
    """
    now = int(time.time())
    days = range(zone.day_at(current.start), zone.day_at(current.end))
    months = 0
    if days_span(days, zone) == current:
        months = _whole_months(days, month_start) if by_months else 0
        days_back = len(days)
        if months:
            days_back = days.start - _months_before(days.start, months, month_start)
        start = day_start(zone, days.start - days_back)
        same_point = _same_time_of_day(now, days_back, zone)
    else:
        length = current.end - current.start
        start, same_point = current.start - length, now - length

    if now <= current.start:
        return Comparison(current, Span(start, start), None, months)
    if now >= current.end or same_point >= current.start:
        return Comparison(current, Span(start, current.start), None, months)
    return Comparison(current, Span(start, same_point), slot_span(same_point, zone), months)


def _whole_months(days: range, month_start: int) -> int:
    for day in (days.start, days.stop):
        if period_days(day, "month", month_start).start != day:
            return 0
    first, after = to_date(days.start), to_date(days.stop)
    return (after.year - first.year) * 12 + after.month - first.month


def _months_before(day: int, months: int, month_start: int) -> int:
    for _ in range(months):
        day = period_days(day - 1, "month", month_start).start
    return day


def _same_time_of_day(instant: int, days_back: int, zone: Zone) -> int:
    """Return when the clocks showed an instant's time, some days earlier."""
    today = zone.day_at(instant)
    day = today - days_back
    if shown := zone.instants_at(datetime.combine(to_date(day), zone.moment(instant).time())):
        return int(shown[0])
    # The clocks skipped that time, so go as far into the day instead.
    return day_start(zone, day) + instant - day_start(zone, today)
