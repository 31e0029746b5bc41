"""A report's documents or keys in order: a page of them, or all."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from werkzeug.exceptions import NotFound

from ..._api.ranking import Order, rank, to_rank
from ..._api.read import Read
from ..._storage.documents import batches
from ..._storage.request import Found
from ...errors import InputError
from . import documents
from .address import DOCUMENTS
from .report import Report
from .wording import Figure

SHORT, LONG = 6, 50
_BATCH = 1000


class Row(NamedTuple):
    name: str
    id: str  # A document's; empty for a key.
    value: Figure
    before: Figure = None  # Only of those that are trending.


class Listing:
    """One of a report's rankings: that of its documents, or that of an aggregate's keys."""

    def __init__(self, report: Report, name: str) -> None:
        if name not in report.lists:
            raise NotFound(f"{report.panel.title} has no such ranking.")
        self.report, self.name = report, name
        # The orders besides the default: the kind's other measures, and the rise of a count.
        self.orders = list(report.kind.measures)[1:]
        if report.kind.counts:
            self.orders.append("trending")
        if report.address.order not in ("", *self.orders):
            raise InputError(f"{report.panel.title} cannot be ranked in that order.")
        self.of_documents = name == DOCUMENTS
        self.title = report.panel.source.__name__ if self.of_documents else name.replace("_", " ")
        self.is_trending = report.address.order == "trending"

    @property
    def order(self) -> Order:
        comparison = self.report.period.comparison
        if self.is_trending:
            return Order(comparison)
        return Order(comparison.current, self.report.address.order or None)

    def read(self, queryset: Any) -> Read:
        """Return the read that is ranked, narrowed by the search."""
        report, search = self.report, self.report.address.q.strip()
        if not self.of_documents:
            return to_rank(report.read(queryset)._replace(ns=self.name), search or None)
        if search:
            queryset = queryset(documents.matching(report.panel.source, search))
        return to_rank(report.read(queryset))

    def page(
        self, size: int, number: int = 1, answers: Iterable[Found] | None = None
    ) -> tuple[list[Row], bool]:
        """Return some rows, and whether more follow. Documents of one name show their ids."""
        order = self.order._replace(n=size, skip=size * (number - 1))
        ranked = rank(self.read(self.report.queryset), order, answers)
        rows = [self._row(*entry) for entry in ranked]
        uses = Counter(row.name for row in rows)
        rows = [r._replace(name=f"{r.name} ({r.id})") if uses[r.name] > 1 else r for r in rows]
        return rows, ranked.matches > size * number

    def everything(self) -> Iterator[Row]:
        """Rank once, so that no row repeats or goes missing, and load names a batch at a time."""
        queryset = self.report.queryset
        if not self.of_documents:
            yield from (self._row(*entry) for entry in rank(self.read(queryset), self.order))
            return
        ranked = rank(self.read(queryset.all_fields().only("pk").no_dereference()), self.order)
        for some in batches(ranked, _BATCH):
            batch = queryset(pk__in=[bare.pk for bare, *_ in some]).batch_size(_BATCH + 1)
            loaded = {documents.id_text(d) or repr(d.pk): d for d in batch}
            for bare, *figures in some:
                yield self._row(
                    loaded.get(documents.id_text(bare) or repr(bare.pk), bare), *figures
                )

    def link(self, row: Row) -> str | None:
        address, source = self.report.address, self.report.panel.name
        if not self.of_documents:
            return address.opened(source=source, per=self.name, key=row.name)
        return address.opened(source=source, id=row.id) if row.id else None

    def _row(self, ranked: Any, *figures: Figure) -> Row:
        if self.of_documents:
            return Row(documents.label(ranked), documents.id_text(ranked), *figures)
        return Row(ranked, "", *figures)
