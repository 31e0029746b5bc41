"""Where a chart's marks go. A point is one unit wide, and the scale is 100 units high."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..._api.kind import Kind
from ..._results.timeline import Amount
from ..._time.periods import Unit, period_at, periods
from ..._time.spans import Span
from .address import Period
from .overview import Overview
from .wording import Figure, change, day_text, days_text, number


class Point(NamedTuple):
    amount: Amount | None
    # Its first and last date. Of an hour or a minute, both are its start.
    first: date
    last: date
    label: str
    tick: str  # A shorter label, for the axis.
    remark: str = ""  # Why it holds less than its neighbours.
    earlier: "Point | None" = None


def points_of(overview: Overview) -> tuple[list[Point], list[Point]]:
    """Return a chart's points, and those of the range before that are compared with none."""
    period = overview.report.period
    spans = _cut(period.comparison.current, period.by, period)
    likes, unpaired = _pair_with_earlier(spans, period)

    points = _points(spans, overview.timeline.total, period.by, period)
    earlier_points = _points(list(likes.values()), overview.earlier_amount, period.by, period)
    for index, earlier in zip(likes, earlier_points, strict=True):
        points[index] = points[index]._replace(earlier=earlier)
    now = time.time()
    for index, span in enumerate(spans):
        if span.start <= now < span.end:
            points[index] = points[index]._replace(remark="so far")
    return points, _points(unpaired, overview.earlier_amount, period.step, period)


def instants(amounts: Sequence[tuple[Any, Amount | None]]) -> list[Point]:
    """Return a point for each hour or minute. Across a change of clocks, each names its zone."""
    moments = [moment for moment, _ in amounts]
    zone = " %Z" if len({moment.utcoffset() for moment in moments}) > 1 else ""
    one_day = len(moments) <= 60 and (not moments or moments[-1] - moments[0] <= timedelta(1))
    points = []
    for moment, amount in amounts:
        label = f"{day_text(moment)}, {moment:%H:%M{zone}}"
        tick = f"{moment:%H:%M}" if one_day else f"{moment.day} {moment:%b %H:%M}"
        points.append(Point(amount, moment, moment, label, tick))
    return points


def _cut(span: Span, unit: Unit, period: Period) -> list[Span]:
    return [share for _, share in periods(span, unit, period.zone, period.month_start)]


def _pair_with_earlier(spans: list[Span], period: Period) -> tuple[dict[int, Span], list[Span]]:
    """Return the earlier span of each point, by its index, and the earlier steps left over."""
    comparison = period.comparison
    steps = _by_place(comparison.current, period.step, period)
    places, starts = list(steps), [span.start for span in steps.values()]
    unpaired = _by_place(comparison.earlier, period.step, period)
    is_cut_short = comparison.earlier.end < comparison.current.start

    likes: dict[int, Span] = {}
    for index, span in enumerate(spans):
        own = places[bisect_left(starts, span.start) : bisect_left(starts, span.end)]
        shared = [place for place in own if place in unpaired]
        # Only a point that is still running may be compared with less than its whole length.
        if shared and (shared == own or is_cut_short):
            like = [unpaired.pop(place) for place in shared]
            likes[index] = Span(like[0].start, like[-1].end)
    return likes, list(unpaired.values())


def _by_place(span: Span, unit: Unit, period: Period) -> dict[tuple[int, ...], Span]:
    """Return a range's hours, days or months by their places in it.

    An hour's place is its day and its time on the clock, so that a change of clocks moves no other.
    """
    steps = _cut(span, unit, period)
    if unit != "hour":
        return {(index,): step for index, step in enumerate(steps)}
    zone, by_place = period.zone, {}
    for step in steps:
        moment = zone.moment(step.start)
        day = zone.day_at(step.start) - zone.day_at(span.start)
        place: tuple[int, ...] = day, moment.hour, moment.fold
        by_place[place] = step
    return by_place


def _points(
    spans: list[Span], amount_of: Callable[[Span], Amount | None], unit: Unit, period: Period
) -> list[Point]:
    if unit == "hour":
        return instants([(period.zone.moment(span.start), amount_of(span)) for span in spans])
    return [_of_days(span, amount_of(span), unit, period) for span in spans]


def _of_days(span: Span, amount: Amount | None, unit: Unit, period: Period) -> Point:
    first, last = period.dates_of(span)
    label = days_text(first, last)
    whole = period_at(span.start, unit, period.zone, period.month_start)
    if (first, last) != period.dates_of(whole):
        tick = day_text(first) if unit == "week" else label
        return Point(amount, first, last, label, tick, f"part of a {unit}")
    quarter = f"Q{(first.month + 2) // 3} {first.year}"
    month = f"{first:%b %Y}" if period.month_start == 1 else None  # Any other goes by its dates.
    name = {"month": month, "quarter": quarter, "year": str(first.year)}.get(unit)
    return Point(amount, first, last, name or label, name or day_text(first))


class Bar(NamedTuple):
    point: Point
    value: Figure
    before: Figure
    ends: tuple[Figure, Figure]
    text: str


class Chart:
    def __init__(self, points: Iterable[Point], kind: Kind) -> None:
        self.kind = kind
        self.bars = [_bar(point, kind) for point in points]
        drawn = [float(v) for bar in self.bars for v in (*bar.ends, bar.before) if v is not None]
        whole = kind.counts and all(value.is_integer() for value in drawn)
        self.scale = _scale(min(drawn, default=0), max(drawn, default=0), whole)

    @property
    def summary(self) -> str:
        """The peak and its date."""
        empty = (None, 0) if self.kind.counts else (None,)
        peaks = [(bar.ends[1], bar.point.label) for bar in self.bars if bar.value not in empty]
        if not peaks:
            return "Nothing in this range"
        value, label = max(peaks, key=lambda peak: peak[0] or 0)
        return f"Peak {number(value)} · {label}"

    @property
    def ticks(self) -> list[tuple[int, str]]:
        """The first point, the last, and up to three between them, each with its index."""
        last = len(self.bars) - 1
        indexes = sorted({round(last * step / 4) for step in range(5)}) if self.bars else []
        return [(index, self.bars[index].point.tick) for index in indexes]

    def y(self, value: Figure) -> float:
        low, high = self.scale[0], self.scale[-1]
        return round(100 * (high - float(value or 0)) / (high - low), 2)

    def line(self, values: Iterable[Figure]) -> str:
        """Return an SVG path that breaks where there is no value, and shows a lone one as a dot."""
        steps, joined = [], False
        for index, value in enumerate(values):
            if value is not None:
                steps.append(f"{'L' if joined else 'M'}{index + 0.5} {self.y(value)}h0")
            joined = value is not None
        return "".join(steps)


def _bar(point: Point, kind: Kind) -> Bar:
    measure, earlier = kind.measure(), point.earlier
    value = measure(point.amount)
    before = measure(earlier.amount) if earlier else None
    ends = 0, value
    if kind.is_level:
        ends = kind.measure("min")(point.amount), kind.measure("max")(point.amount)
    text = f"{point.label}{f' ({point.remark})' if point.remark else ''}: "
    text += "no readings" if value is None else number(value)
    if kind.is_level and value is not None:
        text += f", from {number(ends[0])} to {number(ends[1])}"
    if earlier and before is not None:
        difference = change(value, before, not kind.is_level)
        text += f" · {difference}{', ' if difference else ''}{earlier.label} had {number(before)}"
    return Bar(point, value, before, ends, text)


def _scale(low: float, high: float, whole: bool) -> list[float]:
    """Return a few evenly spaced round numbers that enclose two values."""
    spread = max(high - low, abs(high) / 100, 1e-12) if high or low else 1
    rough = max(spread / 4, whole)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
