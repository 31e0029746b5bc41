"""Cuts a range into the points of a chart, and works out where the chart draws them.

A `Point` is one hour, day, week or longer period with its amount. Most points are *paired* with the
same stretch of the earlier range. To pair them, both ranges are cut into *steps* of an hour, a day
or a month, and steps with the same *position* in their ranges correspond.

A `Chart` turns each point into a `Bar`. In its SVG, a bar is 1 unit wide and the plot is 100 high.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple, cast

from ..._api.kind import Kind
from ..._results.day import Day
from ..._results.series import Series
from ..._results.timeline import Amount, Figure
from ..._time.periods import Unit, period_at, split_into_periods
from ..._time.spans import Span
from .address import Period
from .overview import Overview
from .wording import change_text, date_range_text, date_text, number_text


class Point(NamedTuple):
    """One stretch of time in a chart, and its amount."""

    amount: Amount | None
    # The first and the last date. For an hour or a minute, both are the `datetime` of its start.
    first: date
    last: date
    label: str
    tick: str  # A shorter label, for the axis.
    remark: str = ""  # Why the point covers less time than its neighbours, if it does.
    earlier: "Point | None" = None  # The point of the earlier range that this one is paired with.
    # If the comparison leaves out this point's latest minutes: the rest of the point, with the time
    # at which the comparison stops as its label.
    compared: "Point | None" = None


def report_points(overview: Overview) -> tuple[list[Point], list[Point]]:
    """Return the points of a report's chart, and the earlier range's steps that have no pair."""
    period = overview.report.period
    spans = _split(period.comparison.current, period.by, period)
    points = _points(spans, overview.timeline.total, period.by, period)

    paired_spans, unpaired_spans = _pair_with_earlier(spans, period)
    paired = _points(list(paired_spans.values()), overview.earlier_amount, period.by, period)
    for index, earlier in zip(paired_spans, paired, strict=True):
        points[index] = points[index]._replace(earlier=earlier)

    now = time.time()
    until = period.comparison.until
    for index, span in enumerate(spans):
        if span.start <= now < span.end:
            points[index] = points[index]._replace(remark="so far")
        if until is not None and span.start < until < span.end:
            amount = overview.timeline.total(Span(span.start, until))
            compared = points[index]._replace(amount=amount, label=period.until_text)
            points[index] = points[index]._replace(compared=compared)
    return points, _points(unpaired_spans, overview.earlier_amount, period.pairing_unit, period)


def minute_points(minutes: Series[Day]) -> list[Point]:
    """Return a point for each minute of a live counter."""
    # In a series of minutes, each date is a `datetime` and each value is a number.
    return _clock_points(cast(list[tuple[datetime, Amount]], minutes.items()))


def _split(span: Span, unit: Unit, period: Period) -> list[Span]:
    """Cut a span into hours, days or longer units. The first and the last may be partial."""
    return [part for _, part in split_into_periods(span, unit, period.zone, period.month_start)]


def _pair_with_earlier(spans: list[Span], period: Period) -> tuple[dict[int, Span], list[Span]]:
    """Find the stretch of the earlier range that corresponds to each point's span.

    Returns:
        The earlier span of each point that has one, by the point's index, and the steps of the
        earlier range that are left over.
    """
    comparison = period.comparison
    current_steps = _steps_by_position(comparison.current, period)
    positions = list(current_steps)
    step_starts = [step.start for step in current_steps.values()]
    unpaired_steps = _steps_by_position(comparison.earlier, period)
    # While the current range is running, the earlier range stops at the same point.
    earlier_stops_early = comparison.earlier.end < comparison.current.start

    paired: dict[int, Span] = {}
    for index, span in enumerate(spans):
        low, high = bisect_left(step_starts, span.start), bisect_left(step_starts, span.end)
        point_positions = positions[low:high]
        in_both = [position for position in point_positions if position in unpaired_steps]
        # Only a point that is still running may be compared with less than its whole length.
        if in_both and (in_both == point_positions or earlier_stops_early):
            steps = [unpaired_steps.pop(position) for position in in_both]
            paired[index] = Span(steps[0].start, steps[-1].end)
    return paired, list(unpaired_steps.values())


def _steps_by_position(span: Span, period: Period) -> dict[tuple[int, ...], Span]:
    """Cut a range into steps, and return them by their positions in the range.

    The position of a day or a month is its index. The position of an hour is its day's index and
    its time on the clock, so that a change of clocks does not shift the hours after it.
    """
    steps = _split(span, period.pairing_unit, period)
    if period.pairing_unit != "hour":
        return {(index,): step for index, step in enumerate(steps)}
    zone = period.zone
    by_position: dict[tuple[int, ...], Span] = {}
    for step in steps:
        day_index = zone.day_at(step.start) - zone.day_at(span.start)
        moment = zone.moment(step.start)
        by_position[day_index, moment.hour, moment.fold] = step
    return by_position


def _points(
    spans: list[Span], amount_of: Callable[[Span], Amount | None], unit: Unit, period: Period
) -> list[Point]:
    if unit == "hour":
        return _clock_points([(period.zone.moment(span.start), amount_of(span)) for span in spans])
    return [_calendar_point(span, amount_of(span), unit, period) for span in spans]


def _clock_points(amounts: Sequence[tuple[datetime, Amount | None]]) -> list[Point]:
    """Return a point for each hour or minute, given its start and its amount."""
    if not amounts:
        return []
    moments = [moment for moment, _ in amounts]
    # Across a change of clocks, a time can repeat, so each label also names its zone.
    clocks_change = len({moment.utcoffset() for moment in moments}) > 1
    time_format = "%H:%M %Z" if clocks_change else "%H:%M"
    fits_one_day = len(moments) <= 60 and moments[-1] - moments[0] <= timedelta(days=1)
    points = []
    for moment, amount in amounts:
        label = f"{date_text(moment)}, {moment:{time_format}}"
        tick = f"{moment:%H:%M}" if fits_one_day else f"{moment.day} {moment:%b %H:%M}"
        points.append(Point(amount, moment, moment, label, tick))
    return points


def _calendar_point(span: Span, amount: Amount | None, unit: Unit, period: Period) -> Point:
    """Return the point of a day, a week, a month, a quarter or a year, or of a part of one."""
    first, last = period.dates_of(span)
    dates = date_range_text(first, last)
    whole_unit = period_at(span.start, unit, period.zone, period.month_start)
    if (first, last) != period.dates_of(whole_unit):
        tick = date_text(first) if unit == "week" else dates
        return Point(amount, first, last, dates, tick, remark=f"part of a {unit}")

    if unit == "year":
        label = tick = str(first.year)
    elif unit == "quarter":
        label = tick = f"Q{(first.month + 2) // 3} {first.year}"
    elif unit == "month" and period.month_start == 1:
        label = tick = f"{first:%b %Y}"
    else:  # A day, a week, or a month that starts on another day, has no name but its dates.
        label, tick = dates, date_text(first)
    return Point(amount, first, last, label, tick)


class Bar(NamedTuple):
    """A point as the chart draws it."""

    point: Point
    value: Figure | None  # It is `None` if a gauge or a histogram has no readings.
    before: Figure | None  # The value of the paired point of the earlier range.
    # The bar goes from `base` to `tip`: from 0 to the value or, for a level, from the minimum to
    # the maximum.
    base: Figure | None
    tip: Figure | None
    text: str  # What the caption says while the visitor points at the bar.


class Chart:
    """The bars and the vertical scale of one chart, for the macro `plot` to draw."""

    def __init__(self, points: Iterable[Point], kind: Kind) -> None:
        self.kind = kind
        self.bars = [_bar(point, kind) for point in points]
        drawn: list[float] = []
        for bar in self.bars:
            drawn += [
                float(value) for value in (bar.base, bar.tip, bar.before) if value is not None
            ]
        only_integers = kind.is_count and all(value.is_integer() for value in drawn)
        self.scale = _scale(
            min(drawn, default=0), max(drawn, default=0), min_step=1 if only_integers else 0
        )

    @property
    def summary(self) -> str:
        """The caption while no bar is picked: the peak and its date."""
        empty_values = (None, 0) if self.kind.is_count else (None,)
        bars = [bar for bar in self.bars if bar.value not in empty_values]
        if not bars:
            return "Nothing in this range"
        peak = max(bars, key=lambda bar: bar.tip or 0)
        return f"Peak {number_text(peak.tip)} · {peak.point.label}"

    @property
    def ticks(self) -> list[tuple[int, str]]:
        """The index and the label of the first bar, the last bar, and up to three between them."""
        if not self.bars:
            return []
        last_index = len(self.bars) - 1
        indexes = sorted({round(last_index * quarter / 4) for quarter in range(5)})
        return [(index, self.bars[index].point.tick) for index in indexes]

    def y(self, value: Figure | None) -> float:
        """Return a value's distance from the top of the plot, from 0 to 100."""
        low, high = self.scale[0], self.scale[-1]
        return round(100 * (high - float(value or 0)) / (high - low), 2)

    def line(self, values: Iterable[Figure | None]) -> str:
        """Return an SVG path through one value for each bar, with a gap at each `None`."""
        commands = []
        previous = None
        for index, value in enumerate(values):
            if value is not None:
                move_or_line = "M" if previous is None else "L"
                # "h0" is a line of no length, which draws a value between two gaps as a dot.
                commands.append(f"{move_or_line}{index + 0.5} {self.y(value)}h0")
            previous = value
        return "".join(commands)


def _bar(point: Point, kind: Kind) -> Bar:
    measure = kind.measure()
    value = measure(point.amount)
    before = None if point.earlier is None else measure(point.earlier.amount)
    if kind.is_level:
        base, tip = kind.measure("min")(point.amount), kind.measure("max")(point.amount)
    else:
        base, tip = 0, value

    text = f"{point.label} ({point.remark}): " if point.remark else f"{point.label}: "
    text += "no readings" if value is None else number_text(value)
    if kind.is_level and value is not None:
        text += f", from {number_text(base)} to {number_text(tip)}"
    if point.earlier is not None and before is not None:
        text += " · "
        compared_value = value
        if point.compared is not None:
            compared_value = measure(point.compared.amount)
            text += f"until {point.compared.label}: "
        if change := change_text(compared_value, before, kind):
            text += f"{change}, "
        text += f"{point.earlier.label} had {number_text(before)}"
    return Bar(point, value, before, base, tip, text)


def _scale(low: float, high: float, min_step: float) -> list[float]:
    """Return about five evenly spaced round numbers that enclose `low` and `high`."""
    # Equal values still need a scale with some height.
    spread = 1 if low == high == 0 else max(high - low, abs(high) / 100, 1e-12)
    # The step is the next round number, such as 20, 50 or 100, from a quarter of the spread.
    rough_step = max(spread / 4, min_step)
    power = 10 ** math.floor(math.log10(rough_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough_step)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [step * multiple for multiple in range(first, last + 1)]
