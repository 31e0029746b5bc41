"""Reads the figures that a website's panel has beyond the overview of the tracker that it shows.

The panel charts and ranks one of the site's trackers: its views, its visitors or a goal. Of each
other tracker it needs only a few totals, which are much cheaper than a chart.
"""

from typing import NamedTuple

from ..._api.ranking import Order, earlier_total
from ..._results.timeline import Figure
from ..._storage.encoding.request import AnswerSum, Request
from .._website import Website
from .overview import Overview
from .report import GOAL_PREFIX, VIEWS, VISITORS, Report


class Headline(NamedTuple):
    """One tracker's figure for the range, and the two figures whose change is shown."""

    report: Report
    value: Figure | None
    compared: Figure | None
    before: Figure | None


class SiteFigures:
    """The figures of a website's panel, which the constructor reads.

    Attributes:
        goals: The goals, with the most frequent first.
        recent_views: The views of the last `live_minutes`. It is `None` if a key is open, because
            the live counter has no keys.
        forgets_visitors: Whether someone who returns on another day is a new visitor.
    """

    live_minutes = 5

    def __init__(self, site: Website, overview: Overview) -> None:
        self._overview = overview
        self.visitors = self._headline(VISITORS)
        self.views = self._headline(VIEWS)
        goals = [self._headline(GOAL_PREFIX + name) for name in site.goals]
        self.goals = sorted(goals, key=lambda goal: -(goal.value or 0))
        self.recent_views = None
        if not overview.report.address.open_keys:
            self.recent_views = site.live.last_minutes(self.live_minutes).sum
        self.forgets_visitors = site._recorder.visitor is None

    def rate(self, goal: Headline) -> float | None:
        """Return how often a goal was reached for each hundred visitors."""
        visitors = self.visitors.value
        return 100 * float(goal.value or 0) / float(visitors) if visitors else None

    def _headline(self, shown: str) -> Headline:
        overview = self._overview
        if shown == overview.report.shown:
            return Headline(overview.report, overview.in_range, overview.compared, overview.before)

        report = overview.report.showing(shown)
        comparison = report.period.comparison
        request = Request(totals=[comparison.current, *Order(comparison).spans])
        in_range, compared, uncut, *cut = AnswerSum(request, report.read().find(request)).totals
        before = earlier_total(report.kind, comparison, uncut, cut[0] if cut else None)
        return Headline(report, *map(report.kind.measure(), (in_range, compared, before)))
