"""All that a panel shows of a report, from one pass over its documents."""

import time
from collections.abc import Iterator

from ..._api.ranking import earlier_total
from ..._results.timeline import NO_SLOTS, Amount
from ..._storage.request import Answer, AnswerSum, Request
from ..._time.periods import cuts_utc_hours
from ..._time.spans import FOREVER, Span
from .rankings import Listing, Row
from .report import Report
from .wording import Figure, spelled


class Overview:
    """The slots of a report's range and of the range before, its other totals, and its rankings."""

    def __init__(self, report: Report, *, with_rankings: bool = False) -> None:
        self.report = report
        zone, comparison = report.period.zone, report.period.comparison
        self._today = zone.day_span(zone.day_at(time.time()))
        self._spans = [self._today]
        if report.has_totals:
            self._spans.append(FOREVER)
        if comparison.cut_slot is not None:
            self._spans.append(comparison.cut_slot)

        listings = [Listing(report, name) for name in report.lists] if with_rankings else []
        self.rankings: list[tuple[Listing, list[Row]]] = []
        if listings and listings[0].of_documents:
            whole = self._read_and_rank(listings.pop(0))
        else:
            request = self._request([])
            whole = AnswerSum(request, report.read().find(request))
        self.timeline = whole.timeline
        own_totals = whole.totals[: len(self._spans)]  # Any after these were for the ranking.
        self._totals = dict(zip(self._spans, own_totals, strict=True))
        self.rankings += [(listing, listing.leaders()) for listing in listings]

    def _request(self, more_totals: list[Span]) -> Request:
        period = self.report.period
        both = Span(period.comparison.earlier.start, period.comparison.current.end)
        sub_hour = cuts_utc_hours(both, period.zone)
        return Request(both, sub_hour=sub_hour, totals=[*self._spans, *more_totals])

    def _read_and_rank(self, documents: Listing) -> AnswerSum:
        """Rank the documents, and return the sum of the same answers."""
        request = self._request(documents.order.spans)
        whole = AnswerSum(request)

        def answers() -> Iterator[Answer]:
            """Add each answer to the sum, and pass on only the totals that are ranked."""
            for found in documents.read.find(request):
                whole.add(found)
                yield Answer(found.group, found.key, NO_SLOTS, found.totals[len(self._spans) :])

        self.rankings.append((documents, documents.leaders(answers())))
        return whole

    @property
    def is_empty(self) -> bool:
        """Whether the read found nothing, or only zeros."""
        return not self.timeline.starts and not any(self._totals.values())

    @property
    def before(self) -> Figure:
        """The main figure of the range before."""
        amount = self.earlier_amount(self.report.period.comparison.earlier)
        figure: Figure = self.report.kind.measure()(amount)
        return figure

    def earlier_amount(self, span: Span) -> Amount | None:
        """Add up a part of the range before, with its share of the slot in which that stops."""
        comparison = self.report.period.comparison
        cut_slot = comparison.cut_slot
        if cut_slot is None or span.end <= cut_slot.start:
            return self.timeline.total(span)
        uncut = self.timeline.total(Span(span.start, cut_slot.start))
        return earlier_total(self.report.kind, comparison, uncut, self._totals[cut_slot])

    def figures(self) -> dict[str, Figure]:
        """Return the headline figures by their labels, the main one first."""
        kind, amount = self.report.kind, self.timeline.total(self.report.period.comparison.current)
        if not kind.counts:
            return {spelled(name): measure(amount) for name, measure in kind.columns.items()}
        amounts = {"In this range": amount, "Today": self._totals[self._today]}
        if self.report.has_totals:
            amounts["All time"] = self._totals[FOREVER]
        return {label: kind.measure()(each) for label, each in amounts.items()}
