"""A report's documents or keys in order: the leaders, a page of them, or all."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from werkzeug.exceptions import NotFound

from ..._api.ranking import Order, rank_groups, to_rank
from ..._mongoengine.selecting import load_ranked
from ..._storage.documents import batches
from ..._storage.request import Answer
from ...errors import InputError
from .address import DOCUMENTS
from .report import Report, id_text, label, other_names
from .wording import ELLIPSIS, Figure, main_column, visible

LONGEST_SEARCH = 1000


class Search:
    """Ignores what a reader cannot tell apart or would not type: case, and runs of white space."""

    def __init__(self, typed: str) -> None:
        if len(typed) > LONGEST_SEARCH:
            raise InputError(
                f"A search has at most {LONGEST_SEARCH:,} characters, and this one has "
                f"{len(typed):,}. Search for a part of the name."
            )
        self._text = _folded(typed)
        # A long name is shown without its middle, and may have been copied from the page.
        self._parts = self._text.split(ELLIPSIS)

    def is_in(self, name: str) -> bool:
        folded = _folded(name)
        return all(part in folded for part in self._parts)

    def equals(self, name: str) -> bool:
        return _folded(name) == self._text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())


_LEADERS = 6
_PAGE = 50
_BATCH = 1000


class Row(NamedTuple):
    name: str
    id: str  # A document's; empty for a key.
    place: int | None  # In the whole ranking. A row that has nothing in the range has no place.
    value: Figure
    before: Figure = None  # Only of those that are trending.

    @property
    def name_with_id(self) -> str:
        return f"{self.name} ({self.id})"


class Listing:
    """One of a report's rankings: that of its documents, or that of an aggregate's keys."""

    def __init__(self, report: Report, name: str) -> None:
        if name not in report.lists:
            raise NotFound(f"{report.panel.title} has no such ranking.")
        self.report, self.name = report, name
        address = report.address
        # The orders besides the default: the kind's other measures, and the rise of a count.
        self.orders = list(report.kind.measures)[1:]
        if report.kind.counts:
            self.orders.append("trending")
        if address.order not in ("", *self.orders):
            raise InputError(f"{report.panel.title} cannot be ranked in that order.")
        if address.sort not in ("", "highest", "lowest"):
            raise InputError("sort must be highest or lowest.")
        self.sort = address.sort or ("lowest" if address.order == "min" else "highest")
        self.is_trending = address.order == "trending"
        self.of_documents = name == DOCUMENTS
        self.title = report.panel.source.__name__ if self.of_documents else name.replace("_", " ")
        self.read = to_rank(report.read(None if self.of_documents else name))

    @property
    def order(self) -> Order:
        comparison, lowest = self.report.period.comparison, self.sort == "lowest"
        if self.is_trending:
            return Order(comparison, lowest=lowest)
        return Order(comparison.current, self.report.address.order or None, lowest=lowest)

    @property
    def figure_names(self) -> list[str]:
        """The names of a row's value and, if it has one, of its figure before."""
        main = main_column(self.report.kind)
        if self.is_trending:
            return [main, f"earlier_{main}"]
        return [self.report.address.order or main]

    def leaders(self, answers: Iterable[Answer] | None = None) -> list[Row]:
        """Return the first few rows. See `rank_groups` for `answers`."""
        return _told_apart(list(self._rows(self.order._replace(n=_LEADERS), answers)))

    def page(self, number: int) -> tuple[list[Row], bool]:
        """Return one page of the rows that match the search, and whether more follow."""
        skip = _PAGE * (number - 1)
        if self.report.address.q.strip():
            rows = list(islice(self.matches(), skip, skip + _PAGE + 1))
        else:
            rows = list(self._rows(self.order._replace(n=_PAGE + 1, skip=skip)))
        return _told_apart(rows[:_PAGE]), len(rows) > _PAGE

    def matches(self) -> Iterator[Row]:
        """Stream the rows that match the search, or all. A search also finds those with nothing."""
        typed = self.report.address.q.strip()
        if not typed:
            return self._rows(self.order)
        return self._rows(self.order._replace(zeros=True), search=Search(typed))

    def link(self, row: Row) -> str | None:
        address = self.report.address
        if not self.of_documents:
            return address.with_keys([*address.open_keys, (self.name, row.name)]).opened()
        return address.opened(id=row.id) if row.id else None

    def _rows(
        self, order: Order, answers: Iterable[Answer] | None = None, search: Search | None = None
    ) -> Iterator[Row]:
        """Rank once, so that no row repeats or goes missing, and load names a batch at a time."""
        for entries in batches(self._placed(order, answers), _BATCH):
            if self.of_documents:
                yield from self._document_rows(entries, search)
                continue
            for key, *numbers in entries:
                if search is None or search.is_in(visible(key)):
                    yield Row(key, "", *numbers)

    def _document_rows(self, entries: list[Any], search: Search | None) -> Iterator[Row]:
        for document, *numbers in load_ranked(self.report.queryset, entries):
            row = Row(label(document), id_text(document), *numbers)
            if search is None or _is_found(search, row, document):
                yield row

    def _placed(self, order: Order, answers: Iterable[Answer] | None) -> Iterator[tuple[Any, ...]]:
        """Yield each stored id or key, its place and its figures."""
        place = order.skip
        for group, *figures in rank_groups(self.read, order, answers):
            if all(figure == self.report.kind.nothing for figure in figures):
                yield group, None, *figures
            else:
                place += 1
                yield group, place, *figures


def _is_found(search: Search, row: Row, document: Any) -> bool:
    """An id must match whole, or a search for a number would find it in many ids."""
    if search.equals(row.id) or search.equals(row.name_with_id):
        return True
    return any(search.is_in(name) for name in (row.name, *other_names(document)))


def _told_apart(rows: list[Row]) -> list[Row]:
    """Have documents of one name also show their ids."""
    uses = Counter(row.name for row in rows)
    return [row._replace(name=row.name_with_id) if uses[row.name] > 1 else row for row in rows]
