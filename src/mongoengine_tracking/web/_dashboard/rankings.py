"""A report's documents, or the keys of one of its aggregates, in order.

The core ranks ids and keys. A `Listing` adds what a page needs: names, places, links, pages and a
search.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, cast

import pytz
from mongoengine import Document
from werkzeug.exceptions import NotFound

from ..._api.ranking import Order, rank_groups, to_rank
from ..._mongoengine.selecting import load_ranked
from ..._results.timeline import Figure
from ..._storage.encoding.request import Answer, AnswerSum, Request
from ..._storage.values.bson_values import BsonValue, batches
from ...errors import InputError
from .address import DOCUMENT_RANKING
from .report import Report, document_label, id_text, searchable_texts
from .wording import ELLIPSIS, main_column, visible

MAX_SEARCH_LENGTH = 1000
_ITEMS_PER_OVERVIEW = 6
_ITEMS_PER_PAGE = 50
_DOCUMENTS_PER_QUERY = 1000


class RankedItem(NamedTuple):
    """One document or key of a ranking, as a page shows it."""

    name: str  # The document's label, or the key.
    id: str  # It is "" for a key, and for a document that cannot be opened.
    place: int | None  # In the whole ranking. It is `None` if the item has nothing in the range.
    value: Figure | None
    before: Figure | None  # The figure of the earlier range, if the order is "trending".
    beside: Figure | None = None  # For a website, the key's figure in a second tracker.

    @property
    def name_with_id(self) -> str:
        return f"{self.name} ({self.id})" if self.id else self.name


class _UnnamedItem(NamedTuple):
    """A `RankedItem` before its document is loaded."""

    id_or_key: BsonValue
    place: int | None
    value: Figure | None
    before: Figure | None = None


class Listing:
    """One of a report's rankings, in the order that the report's address asks for.

    Args:
        report: The report.
        name: An aggregate's name, to rank its keys, or `DOCUMENT_RANKING`.

    Attributes:
        other_orders: The values that the address's `order` may have. The default order has none.
        sort: "highest" or "lowest", whichever comes first.
        read: What is ranked.
        beside: For a website, the report whose figure is shown beside each key's. Otherwise `None`.
    """

    def __init__(self, report: Report, name: str) -> None:
        if name not in report.ranking_names:
            raise NotFound(f"{report.panel.title} has no such ranking.")
        self.report = report
        self.name = name

        address = report.address
        self.other_orders = list(report.kind.measures)[1:]
        if report.kind.is_count:
            self.other_orders.append("trending")
        if address.order not in ("", *self.other_orders):
            raise InputError(f"{report.panel.title} cannot be ranked in that order.")
        if address.sort not in ("", "highest", "lowest"):
            raise InputError("sort must be highest or lowest.")
        self.sort = address.sort or ("lowest" if address.order == "min" else "highest")
        self.is_trending = address.order == "trending"

        self.is_of_documents = name == DOCUMENT_RANKING
        if self.is_of_documents:
            self.title = getattr(report.panel.source, "__name__", "")  # The source is a model.
            self.read = to_rank(report.read())
        else:
            self.title = name.replace("_", " ")
            self.read = to_rank(report.read(name))
        # In the order "trending", the earlier figure takes the place of the second.
        has_beside = report.shown_beside and not self.is_trending
        self.beside = report.showing(report.shown_beside) if has_beside else None

    @property
    def order(self) -> Order:
        """The order of the whole ranking, in the core's terms."""
        comparison = self.report.period.comparison
        lowest = self.sort == "lowest"
        if self.is_trending:
            return Order(comparison, lowest=lowest)
        return Order(comparison.current, self.report.address.order or None, lowest=lowest)

    @property
    def figure_names(self) -> list[str]:
        """The CSV's names for an item's `value` and, in the order "trending", its `before`."""
        main = self.report.caption or main_column(self.report.kind)
        if self.is_trending:
            return [main, f"earlier_{main}"]
        return [self.report.address.order or main]

    def leaders(self, answers: Iterable[Answer] | None = None) -> list[RankedItem]:
        """Return the first few items. `answers` saves a query, as it does for `rank_groups`."""
        items = self._items(self.order._replace(n=_ITEMS_PER_OVERVIEW), answers)
        return _disambiguate(self.with_beside(list(items)))

    def page(self, number: int) -> tuple[list[RankedItem], bool]:
        """Return one page of the items that match the search, and whether another page follows."""
        skip = _ITEMS_PER_PAGE * (number - 1)
        limit = _ITEMS_PER_PAGE + 1  # The extra item shows whether there is another page.
        if self.report.address.q.strip():
            items = list(islice(self.matches(), skip, skip + limit))
        else:
            items = list(self._items(self.order._replace(n=limit, skip=skip)))
        has_next_page = len(items) > _ITEMS_PER_PAGE
        return _disambiguate(self.with_beside(items[:_ITEMS_PER_PAGE])), has_next_page

    def matches(self) -> Iterator[RankedItem]:
        """Stream the items that match the search, or all items if there is no search."""
        typed = self.report.address.q.strip()
        if not typed:
            return self._items(self.order)
        # A search also finds the items that have nothing in the range, so that they can be opened.
        return self._items(self.order._replace(zeros=True), search=_Search(typed))

    def with_beside(self, items: list[RankedItem]) -> list[RankedItem]:
        """Give items their figures in the report `beside`, by reading only those keys."""
        if self.beside is None or not items:
            return items
        request = Request(totals=[self.beside.period.comparison.current])
        sums = {item.name: AnswerSum(request) for item in items}
        for answer in self.beside.read(self.name)._replace(keys=tuple(sums)).find(request):
            sums[cast(str, answer.key)].add(answer)
        measure = self.beside.kind.measure()
        return [item._replace(beside=measure(sums[item.name].totals[0])) for item in items]

    def label(self, name: str) -> str:
        """Return what the page shows for an item's name. A website's countries are spelled out."""
        is_country = self.report.shown and self.name == "countries" and name.isupper()
        if is_country and name in pytz.country_names:
            return f"{name} · {pytz.country_names[name]}"
        return visible(name)

    def link(self, item: RankedItem) -> str | None:
        """Return the query string that opens an item, or `None` if its id has no text."""
        address = self.report.address
        if self.is_of_documents:
            return address.overview_link(id=item.id) if item.id else None
        return address.with_keys([*address.open_keys, (self.name, item.name)]).overview_link()

    def _items(
        self, order: Order, answers: Iterable[Answer] | None = None, search: "_Search | None" = None
    ) -> Iterator[RankedItem]:
        """Rank, name the items, and yield the items that match a search.

        The ranking is made once for all batches, so that no item repeats or goes missing when the
        counts change meanwhile.
        """
        unnamed_items = self._rank(order, answers)
        if not self.is_of_documents:
            for key, place, value, before in unnamed_items:
                if search is None or search.is_in(self.label(key)):
                    yield RankedItem(key, "", place, value, before)
            return
        for batch in batches(unnamed_items, _DOCUMENTS_PER_QUERY):
            for document, place, value, before in load_ranked(self.report.queryset, batch):
                item = RankedItem(document_label(document), id_text(document), place, value, before)
                if search is None or search.finds_document(item, document):
                    yield item

    def _rank(self, order: Order, answers: Iterable[Answer] | None) -> Iterator[_UnnamedItem]:
        place = order.skip
        for id_or_key, *figures in rank_groups(self.read, order, answers):
            if all(figure == self.report.kind.empty_figure for figure in figures):
                yield _UnnamedItem(id_or_key, None, *figures)
            else:
                place += 1
                yield _UnnamedItem(id_or_key, place, *figures)


def _disambiguate(items: list[RankedItem]) -> list[RankedItem]:
    """Add its id to the name of each document that shares its label with another."""
    name_counts = Counter(item.name for item in items)
    return [
        item._replace(name=item.name_with_id) if name_counts[item.name] > 1 else item
        for item in items
    ]


class _Search:
    """What a visitor typed. It ignores letter case, extra white space and Unicode's spellings."""

    def __init__(self, typed: str) -> None:
        if len(typed) > MAX_SEARCH_LENGTH:
            raise InputError(
                f"A search has at most {MAX_SEARCH_LENGTH:,} characters, and this one has "
                f"{len(typed):,}. Search for a part of the name."
            )
        self._text = _normalize(typed)
        # The page shows a long name with an ellipsis for its middle, and a visitor may paste that.
        self._parts = self._text.split(ELLIPSIS)

    def is_in(self, name: str) -> bool:
        normalized = _normalize(name)
        return all(part in normalized for part in self._parts)

    def finds_document(self, item: RankedItem, document: Document) -> bool:
        # An id must match as a whole, or a search for a number would find it inside many ids.
        if self._text in (_normalize(item.id), _normalize(item.name_with_id)):
            return True
        return any(self.is_in(text) for text in (item.name, *searchable_texts(document)))


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()).casefold())
