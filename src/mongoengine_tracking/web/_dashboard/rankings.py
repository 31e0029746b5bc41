"""A report's documents or keys in order: a page of them, or all."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from werkzeug.exceptions import NotFound

from mongoengine_tracking import InputError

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


class Ranking:
    def __init__(self, report: Report, name: str) -> None:
        if name not in report.lists:
            raise NotFound(f"{report.panel.title} has no such ranking.")
        if report.address.order not in ("", *report.kind.orders):
            raise InputError(f"{report.panel.title} cannot be ranked in that order.")
        self.report, self.name = report, name
        self.of_documents = name == DOCUMENTS
        self.title = report.panel.source.__name__ if self.of_documents else name.replace("_", " ")
        self.is_trending = report.address.order == "trending"

    def page(self, size: int, number: int = 1) -> tuple[list[Row], bool]:
        """Return some rows, and whether more follow. Documents of one name show their ids."""
        ranked = self._ranked(self.report.queryset, size + 1, size * (number - 1))
        rows = [self._row(*entry) for entry in ranked[:size]]
        uses = Counter(row.name for row in rows)
        rows = [r._replace(name=f"{r.name} ({r.id})") if uses[r.name] > 1 else r for r in rows]
        return rows, len(ranked) > size

    def everything(self) -> Iterator[Row]:
        """Rank once, so that no row repeats or goes missing, and load names a batch at a time."""
        if not self.of_documents:
            yield from (self._row(*entry) for entry in self._ranked(None, None))
            return
        queryset: Any = self.report.queryset
        ranked = self._ranked(queryset.all_fields().only("pk").no_dereference(), None)
        for start in range(0, len(ranked), _BATCH):
            some = ranked[start : start + _BATCH]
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

    def _ranked(self, queryset: Any, n: int | None, skip: int = 0) -> list[Any]:
        report, search = self.report, self.report.address.q.strip()
        options: dict[str, Any] = {"first": report.period.first, "last": report.period.last}
        if self.of_documents:
            found = (
                queryset(documents.matching(report.panel.source, search)) if search else queryset
            )
            ranks = report.tracker(found)
        else:
            ranks = getattr(report.tracker(), self.name)
            if search and self.is_trending:  # `trending` has no search of its own.
                rising = ranks.trending(None, **options)
                return [row for row in rising if search.lower() in row[0].lower()][skip:][:n]
            options |= {"containing": search} if search else {}
        if self.is_trending:
            return list(ranks.trending(n, skip=skip, **options))
        return list(ranks.top(n, skip=skip, by=report.address.order or None, **options))

    def _row(self, ranked: Any, *figures: Figure) -> Row:
        if self.of_documents:
            return Row(documents.label(ranked), documents.id_text(ranked), *figures)
        return Row(ranked, "", *figures)
