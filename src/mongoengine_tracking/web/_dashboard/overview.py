"""All that a panel shows of a report, from one pass over its documents."""

import time
from collections.abc import Iterable, Iterator

from ..._api.ranking import earlier_total
from ..._results.timeline import NO_SLOTS, Amount
from ..._storage.request import Found, Merged, Request
from ..._time.periods import cuts_utc_hours
from ..._time.spans import FOREVER, Span
from .rankings import SHORT, Listing, Row
from .report import Report
from .wording import Figure, spelled


class Overview:
    """The slots of a report's range and of the range before, its other totals, and its rankings."""

    def __init__(self, report: Report, *, with_rankings: bool = False) -> None:
        self.report = report
        zone, comparison = report.period.zone, report.period.comparison
        listings = [Listing(report, name) for name in report.lists] if with_rankings else []
        # The ranking of documents shares the pass, unless a search narrows it to other documents.
        shared = None
        if listings and listings[0].of_documents and not report.address.q:
            shared = listings.pop(0)

        self._today = zone.day_span(zone.day_at(time.time()))
        spans = [] if shared is None else shared.order.spans
        spans.append(self._today)
        if report.has_totals:
            spans.append(FOREVER)
        if comparison.cut_slot is not None:
            spans.append(comparison.cut_slot)
        both = Span(comparison.earlier.start, comparison.current.end)
        request = Request(both, sub_hour=cuts_utc_hours(both, zone), totals=spans)

        self.rankings: list[tuple[Listing, list[Row]]] = []
        if shared is None:
            whole = Merged(request, report.read(report.queryset).find(request))
        else:
            whole, answers = Merged(request), shared.read(report.queryset).find(request)
            to_rank = _adding_to(whole, answers, len(shared.order.spans))
            self.rankings.append((shared, shared.page(SHORT, answers=to_rank)[0]))
        self.rankings += [(listing, listing.page(SHORT)[0]) for listing in listings]
        self.timeline = whole.timeline
        self._totals = dict(zip(spans, whole.totals, strict=True))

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


def _adding_to(whole: Merged, answers: Iterable[Found], ranked_totals: int) -> Iterator[Found]:
    """Add each answer to the whole, and pass on the first of its totals, which are ranked."""
    for found in answers:
        whole.add(found)
        yield Found(found.group, found.key, NO_SLOTS, found.totals[:ranked_totals])
