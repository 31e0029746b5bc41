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
