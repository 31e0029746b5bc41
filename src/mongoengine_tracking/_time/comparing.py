"""Chooses the earlier range that a range is compared with, for `trending` and the dashboard.

A range that ends in the future is *running*. To be fair, it is compared only with the same part of
the earlier range: at noon on Wednesday, this week is compared with last week up to Wednesday noon.
"""

import time
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from ..errors import UsageError
from .moments import When, is_date_only
from .periods import chosen_span, days_span, period_days
from .slots import slot_in, slot_span
from .spans import Span, to_date
from .zones import Zone, day_start


class Comparison(NamedTuple):
    """A range, and the range before it.

    Attributes:
        current: The range that was asked for.
        earlier: The range to compare with. If `current` is running, this ends at the point that
            corresponds to now. If `current` has not begun, this is empty.
        cut_slot: The slot in which `earlier` ends, if `current` is running. Only a `share` of that
            slot's amount counts.
        months: The length of each range in months, or 0 if they are not compared by months.
        now: The instant of the comparison, if `current` is running.
        until: The instant up to which `current` is compared, after `by_whole_slots`.
    """

    current: Span
    earlier: Span
    cut_slot: Span | None = None
    months: int = 0
    now: int | None = None
    until: int | None = None

    def by_whole_slots(self, zone: Zone) -> "Comparison":
        """Return the comparison for amounts that cannot be divided, such as sets of visitors.

        Both ranges are then compared only up to the start of the slot that is running.
        """
        if self.now is None or self.cut_slot is None:
            return self
        # The two differ only if the clocks have changed by a part of an hour in between.
        seconds_into_slots = self.now - slot_in(self.now, zone), self.earlier.end - self.uncut.end
        left_out = max(seconds_into_slots)
        if not left_out:
            return self
        earlier = Span(self.earlier.start, max(self.earlier.start, self.earlier.end - left_out))
        until = max(self.current.start, self.now - left_out)
        return self._replace(earlier=earlier, cut_slot=None, until=until)

    @property
    def compared(self) -> Span:
        """The part of the current range that is compared with the earlier range."""
        return self.current if self.until is None else Span(self.current.start, self.until)

    @property
    def uncut(self) -> Span:
        """The part of the earlier range whose slots count in full."""
        if self.cut_slot is None:
            return self.earlier
        return Span(self.earlier.start, self.cut_slot.start)

    @property
    def share(self) -> Fraction:
        """The fraction of the cut slot that lies in the earlier range."""
        if self.cut_slot is None:
            return Fraction(0)
        start, end = self.cut_slot
        return Fraction(self.earlier.end - start, end - start)


def chosen_comparison(
    days: int | None, first: When | None, last: When | None, zone: Zone
) -> Comparison:
    """Return the comparison for a caller's `days=`, `first=` and `last=` arguments.

    Without any of them, the range is the last 7 days. With only `first`, it ends now.
    """
    if first is None:
        if last is not None:
            raise UsageError("A comparison needs to know where the range starts. Give first= too.")
        days = 7 if days is None else days
    elif last is None:
        now = zone.moment(time.time())
        last = now.date() if is_date_only(first) else now
        if chosen_span(None, first, None, zone).start > now.timestamp():
            last = first  # The range has not begun, so it cannot end now.
    return compare(chosen_span(days, first, last, zone), zone, by_months=days is None)


def compare(current: Span, zone: Zone, *, by_months: bool, month_start: int = 1) -> Comparison:
    """Return the comparison of a range with the range just before it.

    A range of whole local days is compared with the same number of days, and any other range with
    the same number of seconds.

    Args:
        current: The range to compare.
        zone: The zone whose days and months count.
        by_months: Whether to compare a range of whole months with the same number of months, which
            may have a different number of days.
        month_start: The day of the month on which months begin.
    """
    now = int(time.time())
    days = range(zone.day_at(current.start), zone.day_at(current.end))
    months = 0
    # `start` is where the earlier range begins, and `same_point` is its counterpart of now.
    is_whole_days = days_span(days, zone) == current
    if is_whole_days:
        if by_months:
            months = _count_whole_months(days, month_start)
        if months:
            days_back = days.start - _months_before(days.start, months, month_start)
        else:
            days_back = len(days)
        start = day_start(zone, days.start - days_back)
        same_point = _same_time_of_day(now, days_back, zone)
    else:
        length = current.end - current.start
        start = current.start - length
        same_point = now - length

    if now <= current.start:  # The range has not begun.
        return Comparison(current, Span(start, start), None, months)
    # The earlier range counts in full if the range is over, or has outlasted a shorter month.
    if now >= current.end or same_point >= current.start:
        return Comparison(current, Span(start, current.start), None, months)
    return Comparison(current, Span(start, same_point), slot_span(same_point, zone), months, now)


def _count_whole_months(days: range, month_start: int) -> int:
    """Return how many months a range of days is, or 0 if it starts or ends inside a month."""
    for day in (days.start, days.stop):
        if period_days(day, "month", month_start).start != day:
            return 0
    start, end = to_date(days.start), to_date(days.stop)
    return (end.year - start.year) * 12 + end.month - start.month


def _months_before(day: int, months: int, month_start: int) -> int:
    """Given the first day of a month, return the first day of the month some months earlier."""
    for _ in range(months):
        day = period_days(day - 1, "month", month_start).start
    return day


def _same_time_of_day(instant: int, days_back: int, zone: Zone) -> int:
    """Return the instant, some days earlier, at which the clocks showed the same time of day."""
    today = zone.day_at(instant)
    earlier_day = today - days_back
    wall_time = datetime.combine(to_date(earlier_day), zone.moment(instant).time())
    if instants := zone.instants_at(wall_time):
        return int(instants[0])
    # The clocks skipped that time, so use the same number of seconds since the day's start.
    return day_start(zone, earlier_day) + instant - day_start(zone, today)
