"""Reads what a report's panel shows by default: its figures, its chart's data and its leaders.

Reading every document is the costly part of a panel. So one request asks for all that the figures
and the chart need, and the ranking of documents is made from the same answers.
"""

import time
from collections.abc import Iterator

from ..._api.ranking import earlier_total
from ..._results.timeline import NO_SLOTS, Amount, Figure
from ..._storage.encoding.request import Answer, AnswerSum, Request
from ..._time.periods import cuts_utc_hours
from ..._time.spans import FOREVER, Span
from .address import DOCUMENT_RANKING
from .rankings import Listing, RankedItem
from .report import Report
from .wording import column_caption


class Overview:
    """The data of a report, which the constructor reads.

    Attributes:
        timeline: The slots of the report's range and of the earlier range, over all its documents.
        rankings: Each ranking with its first few items. It is empty without `with_rankings`.
    """

    def __init__(self, report: Report, *, with_rankings: bool = False) -> None:
        self.report = report
        zone = report.period.zone
        self._today = zone.day_span(zone.day_at(time.time()))
        # The spans of which only a total is needed.
        self._total_spans = [self._today]
        if report.has_totals:
            self._total_spans.append(FOREVER)
        comparison = report.period.comparison
        if comparison.cut_slot is not None:
            self._total_spans.append(comparison.cut_slot)
        if comparison.until is not None:
            # The timeline tells apart the slots of an hour only on a day where a total has an end.
            for end in (comparison.until, comparison.earlier.end):
                self._total_spans.append(Span(end, end))

        names = report.ranking_names if with_rankings else []
        listings = {name: Listing(report, name) for name in names}
        self.rankings: list[tuple[Listing, list[RankedItem]]] = []
        document_listing = listings.pop(DOCUMENT_RANKING, None)
        if document_listing is None:
            request = self._request(extra_totals=[])
            answer_sum = AnswerSum(request, report.read().find(request))
        else:
            answer_sum, leaders = self._read_and_rank(document_listing)
            self.rankings.append((document_listing, leaders))
        for listing in listings.values():
            self.rankings.append((listing, listing.leaders()))

        self.timeline = answer_sum.timeline
        # Any further totals were requested for the ranking of documents.
        self._totals = dict(zip(self._total_spans, answer_sum.totals, strict=False))

    def _request(self, extra_totals: list[Span]) -> Request:
        period = self.report.period
        both_ranges = Span(period.comparison.earlier.start, period.comparison.current.end)
        return Request(
            both_ranges,
            sub_hour=cuts_utc_hours(both_ranges, period.zone),
            totals=[*self._total_spans, *extra_totals],
        )

    def _read_and_rank(self, listing: Listing) -> tuple[AnswerSum, list[RankedItem]]:
        """Read the documents once. Return the sum of their answers, and the leading documents."""
        request = self._request(extra_totals=listing.order.spans)
        answer_sum = AnswerSum(request)

        def answers_to_rank() -> Iterator[Answer]:
            """Add each answer to the sum, and pass on only the totals that the ranking needs."""
            for answer in listing.read.find(request):
                answer_sum.add(answer)
                ranked_totals = answer.totals[len(self._total_spans) :]
                yield Answer(answer.group, answer.key, NO_SLOTS, ranked_totals)

        leaders = listing.leaders(answers_to_rank())
        return answer_sum, leaders

    @property
    def is_empty(self) -> bool:
        """Whether the read found no slots, and no total other than zero."""
        return not self.timeline.starts and not any(self._totals.values())

    @property
    def in_range(self) -> Figure | None:
        """The main figure of the range."""
        amount = self.timeline.total(self.report.period.comparison.current)
        figure: Figure | None = self.report.kind.measure()(amount)
        return figure

    @property
    def compared(self) -> Figure | None:
        """The main figure of the part of the range that is compared with the earlier range."""
        amount = self.timeline.total(self.report.period.comparison.compared)
        figure: Figure | None = self.report.kind.measure()(amount)
        return figure

    @property
    def before(self) -> Figure | None:
        """The main figure of the earlier range."""
        amount = self.earlier_amount(self.report.period.comparison.earlier)
        figure: Figure | None = self.report.kind.measure()(amount)
        return figure

    def earlier_amount(self, span: Span) -> Amount | None:
        """Add up a part of the earlier range.

        The earlier range may stop inside a slot, the *cut slot*. Only a share of that slot counts.
        """
        comparison = self.report.period.comparison
        cut_slot = comparison.cut_slot
        if cut_slot is None or span.end <= cut_slot.start:
            return self.timeline.total(span)
        whole_slots = self.timeline.total(Span(span.start, cut_slot.start))
        return earlier_total(self.report.kind, comparison, whole_slots, self._totals[cut_slot])

    def figures(self) -> dict[str, Figure | None]:
        """Return the headline figures by their captions, with the main figure first."""
        kind = self.report.kind
        in_range = self.timeline.total(self.report.period.comparison.current)
        if not kind.is_count:
            return {
                column_caption(column): measure(in_range)
                for column, measure in kind.columns.items()
            }
        measure = kind.measure()
        figures = {"In this range": measure(in_range), "Today": measure(self._totals[self._today])}
        if self.report.has_totals:
            figures["All time"] = measure(self._totals[FOREVER])
        return figures
