"""A range cut into the points of a chart, each beside its like in the range before."""

from collections.abc import Iterator
from datetime import date
from itertools import zip_longest
from typing import Any, NamedTuple

from .period import DAY, unit_around
from .report import Report
from .wording import day_text, days_text


class Point(NamedTuple):
    series: Any  # The days, the hour or the minute that it stands for.
    label: str
    tick: str  # A shorter label, for the axis.
    remark: str = ""  # Why it holds less than its neighbours.
    earlier: "Point | None" = None

    @property
    def first(self) -> date:
        first: date = self.series.dates[0]
        return first


def points_of(report: Report) -> list[Point]:
    period, days, earlier = report.period, report.days, report.earlier_days
    if period.by == "hour":
        points, before = list(instants(days.by("hour"))), list(instants(earlier.by("hour")))
        running = [p.first.isoformat() == period.now.isoformat() for p in points]
    else:
        cuts = list(_cuts(days, period.by))
        # Months pair with months. Any other point pairs with as many days, equally far on.
        by_month = period.months and period.by == "month"
        earlier_cuts = _cuts(earlier, "month") if by_month else cuts
        points = [_of_days(days[cut], period.by) for cut in cuts]
        before = [_of_days(earlier[cut], period.by) for cut in earlier_cuts if earlier[cut]]
        running = [period.now.date() in point.series.dates for point in points]
    return [
        point._replace(earlier=like, remark="so far" if runs else point.remark)
        for point, runs, like in zip_longest(points, running, before[: len(points)])
    ]


def instants(series: Any) -> Iterator[Point]:
    """Yield a point for each hour or minute. Across a change of clocks, each names its zone."""
    moments = series.dates
    zone = " %Z" if len({moment.utcoffset() for moment in moments}) > 1 else ""
    one_day = len(moments) <= 60 and (not moments or moments[-1] - moments[0] <= DAY)
    for index, moment in enumerate(moments):
        tick = f"{moment:%H:%M}" if one_day else f"{moment.day} {moment:%b %H:%M}"
        yield Point(series[index : index + 1], f"{day_text(moment)}, {moment:%H:%M{zone}}", tick)


def _cuts(days: Any, unit: str) -> Iterator[slice]:
    dates, start = days.dates, 0
    while start < len(dates):
        end = start + (unit_around(dates[start], unit)[1] - dates[start]).days + 1
        yield slice(start, end)
        start = end


def _of_days(days: Any, unit: str) -> Point:
    first, last = days.dates[0], days.dates[-1]
    label = days_text(first, last)
    if (first, last) != unit_around(first, unit):
        return Point(days, label, day_text(first) if unit == "week" else label, f"part of a {unit}")
    quarter = f"Q{(first.month + 2) // 3} {first.year}"
    name = {"month": f"{first:%b %Y}", "quarter": quarter, "year": str(first.year)}.get(unit)
    return Point(days, name or label, name or day_text(first))
