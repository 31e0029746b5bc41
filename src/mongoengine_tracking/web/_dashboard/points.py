"""A range cut into the points of a chart, each beside its like in the range before."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from ..._results.timeline import Amount
from ..._time.periods import Unit, period_at, periods
from ..._time.spans import Span
from .overview import Overview
from .period import Period
from .wording import day_text, days_text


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
    """Return a chart's points, and those of a longer range before that are compared with none."""
    period = overview.report.period
    comparison = period.comparison
    # A point is compared with as many hours, days or months, equally far into the range before.
    step: Unit = "hour" if period.by == "hour" else "day"
    if comparison.months and period.by in ("month", "quarter", "year"):
        step = "month"
    steps = [span.start for span in _cut(comparison.current, step, period)]
    earlier_steps = _cut(comparison.earlier, step, period)

    spans, earlier_spans = _cut(comparison.current, period.by, period), []
    for span in spans:
        if like := earlier_steps[bisect_left(steps, span.start) : bisect_left(steps, span.end)]:
            earlier_spans.append(Span(like[0].start, like[-1].end))

    points, now = _points(spans, overview.timeline.total, period.by, period), time.time()
    for index, earlier in enumerate(
        _points(earlier_spans, overview.earlier_amount, period.by, period)
    ):
        points[index] = points[index]._replace(earlier=earlier)
    for index, span in enumerate(spans):
        if span.start <= now < span.end:
            points[index] = points[index]._replace(remark="so far")
    return points, _points(earlier_steps[len(steps) :], overview.earlier_amount, step, period)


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
    return [share for _, share in periods(span, unit, period.zone, 1)]


def _points(
    spans: list[Span], amount_of: Callable[[Span], Amount | None], unit: Unit, period: Period
) -> list[Point]:
    if unit == "hour":
        return instants([(period.zone.moment(span.start), amount_of(span)) for span in spans])
    return [_of_days(span, amount_of(span), unit, period) for span in spans]


def _of_days(span: Span, amount: Amount | None, unit: Unit, period: Period) -> Point:
    first, last = period.dates_of(span)
    label = days_text(first, last)
    if (first, last) != period.dates_of(period_at(span.start, unit, period.zone, 1)):
        tick = day_text(first) if unit == "week" else label
        return Point(amount, first, last, label, tick, f"part of a {unit}")
    quarter = f"Q{(first.month + 2) // 3} {first.year}"
    name = {"month": f"{first:%b %Y}", "quarter": quarter, "year": str(first.year)}.get(unit)
    return Point(amount, first, last, name or label, name or day_text(first))
