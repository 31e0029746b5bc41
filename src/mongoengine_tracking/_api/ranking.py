"""`top` and `trending`, which rank documents, the keys of a breakdown, or groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from decimal import Context, Decimal
from itertools import groupby
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar, cast

from .._mongoengine.selecting import load_ranked
from .._results.timeline import Amount, Figure, FigureT, add_up
from .._storage.encoding.request import Answer, AnswerSum, Request
from .._storage.reading.scope import BY_ID
from .._storage.values.bson_values import BsonValue, sort_key
from .._time.comparing import Comparison, chosen_comparison
from .._time.moments import When
from .._time.periods import whole_number
from .._time.spans import Span
from ..errors import UsageError
from .keys import key_text
from .kind import Kind
from .read import BaseReader, Group, Read

EntryT = TypeVar("EntryT")
RankedT = TypeVar("RankedT")  # What is ranked: a document, a key or the value of a field.

# How many entries a ranking collects, beyond the entries that it needs, before it drops the losers.
_SPARE_ENTRIES = 1000
_EVERY_DIGIT = Context(prec=70)  # The application's own precision for decimals may be lower.


class Ranking(list[EntryT]):
    """The result of `top` or `trending`: a list that also knows how many entries were ranked.

    Examples:
        >>> for number in range(3):
        ...     Page(url=f"/{number}").save().visits.inc()
        >>> ranking = Page.visits.top(2)
        >>> len(ranking), ranking.matches
        (2, 3)
    """

    matches: int
    """The number of entries before `n` and `skip` were applied, from which to count pages."""

    def __init__(self, entries: Iterable[EntryT] = (), matches: int = 0) -> None:
        super().__init__(entries)
        self.matches = matches


class Ranker(BaseReader, Generic[RankedT, FigureT]):
    """The rankings that reports and breakdowns have.

    `across(queryset)` ranks the queryset's documents, also when keys have been chosen, as in
    `across(queryset).browsers("firefox")`. A `Breakdown` ranks its keys, and `Groups` ranks the
    values of its field. Ties are in the order of the id, the key or the value.
    """

    __slots__ = ()

    def top(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        lowest: bool = False,
        zeros: bool = False,
        at_least: float | Decimal | None = None,
        containing: str | None = None,
    ) -> Ranking[tuple[RankedT, FigureT]]:
        """Find the documents, keys or groups that have the largest figures.

        Args:
            n: How many entries to return, or `None` for all of them.
            days: The range is this many days, ending with today. The default range is all time.
            first: The range starts with this date's day, or with this datetime's clock hour.
            last: The range ends with this date's day, or with this datetime's clock hour.
            skip: How many entries to leave out at the top, to get a later page.
            by: The figure to rank by. A gauge has `"mean"` (the default), `"max"`, `"min"` and
                `"last"`. A histogram has `"percentile"` (the default), `"mean"`, `"max"` and
                `"min"`.
            lowest: Put the smallest figure first.
            zeros: Also include, at the end, the entries that have no data in the range. With
                `lowest`, a count of 0 ranks as the number 0.
            at_least: Include only the entries whose figure is at least this.
            containing: Include only those keys of a breakdown that contain this text, in any
                letter case.

        Returns:
            A `Ranking` of `(document, key or value, figure)`, largest first.

        Raises:
            InputError: The range, `n`, `skip` or `by` is not valid.
            UsageError: The call is on a single document's total, which has nothing to rank.

        Examples:
            >>> page.visits(browsers="firefox").add(7)
            >>> page.visits(browsers="chrome").add(12)
            >>> page.visits.browsers.top(2, days=7)
            [('chrome', 12), ('firefox', 7)]
        """
        minimum = None if at_least is None else self._read.declaration.kind.check_number(at_least)
        order = Order(self._span(days, first, last), by, n, skip, lowest, zeros, minimum)
        return cast("Ranking[tuple[RankedT, FigureT]]", self._rank(order, containing))

    def trending(
        self,
        n: int | None = 10,
        *,
        days: int | None = None,
        first: When | None = None,
        last: When | None = None,
        skip: int = 0,
        by: str | None = None,
        lowest: bool = False,
        containing: str | None = None,
    ) -> Ranking[tuple[RankedT, FigureT, FigureT]]:
        """Find the documents, keys or groups whose figures rose most, against the range before.

        If the range is still running, the earlier range stops at the same point, so that a part
        of a day is not compared with a whole day. Only a counter can divide the slot that is
        running, so for any other kind both figures stop at the last :00, :15 or :30 of a UTC hour.

        Entries that fell come last. A gauge or a histogram is included only if it has readings in
        both ranges.

        Args:
            n: How many entries to return, or `None` for all of them.
            days: The range is this many days, ending with today. The default range is 7 days.
            first: As in `top`.
            last: As in `top`. It needs `first` too.
            skip: As in `top`.
            by: As in `top`.
            lowest: Put the largest fall first.
            containing: As in `top`.

        Returns:
            A `Ranking` of `(document, key or value, figure, earlier figure)`.

        Raises:
            InputError: The range, `n`, `skip` or `by` is not valid.
            UsageError: The call is on a single document's total, which has nothing to rank.

        Examples:
            >>> page.visits(browsers="firefox").add(2, at="2025-06-04")
            >>> page.visits(browsers="firefox").add(7)
            >>> page.visits.browsers.trending(days=7)
            [('firefox', 7, 2)]
        """
        read = self._read
        zone = read.zone()
        comparison = chosen_comparison(days, first, last, zone)
        order = Order(read.declaration.kind.fit_comparison(comparison, zone), by, n, skip, lowest)
        return cast("Ranking[tuple[RankedT, FigureT, FigureT]]", self._rank(order, containing))

    def _rank(self, order: Order, containing: str | None) -> Ranking[tuple[BsonValue, ...]]:
        if order.n is not None:
            whole_number(order.n, "The length of a ranking")
        whole_number(order.skip, "skip")
        read = to_rank(self._read, containing)
        ranking = rank_groups(read, order)
        if read.is_grouped:
            return ranking
        return Ranking(load_ranked(read.source.queryset, ranking), ranking.matches)


class Order(NamedTuple):
    """What to rank by, and which part of the ranking to return. `Ranker.top` has the details."""

    range: Span | Comparison  # A `Comparison` ranks by the rise from one range to the next.
    by: str | None = None
    n: int | None = None
    skip: int = 0
    lowest: bool = False
    zeros: bool = False
    at_least: Figure | None = None

    @property
    def spans(self) -> list[Span]:
        """The spans to add up for each entry: the range, and then the parts of an earlier range."""
        if not isinstance(self.range, Comparison):
            return [self.range]
        spans = [self.range.compared, self.range.uncut]
        if self.range.cut_slot is not None:
            spans.append(self.range.cut_slot)
        return spans


class _Entry(NamedTuple):
    group: Group
    figures: tuple[Figure | None, ...]  # What the user is shown.
    score: Figure | None  # What is sorted. It is `None` for an entry with no data, which is last.


def to_rank(read: Read, containing: str | None = None) -> Read:
    """Return the read for a ranking. If the read has no keys or groups, documents are ranked."""
    if containing is not None:
        if not read.is_by_key or not isinstance(containing, str):
            raise UsageError(
                "containing= takes text, to search the keys of a breakdown for. "
                "To search documents or their groups, filter the queryset."
            )
        read = read._replace(containing=key_text("containing", containing))
    if read.is_grouped:
        return read
    if read.source.queryset is None:
        raise UsageError(
            "One document has no ranking. Rank the keys of a breakdown, such as "
            "page.visits.browsers, or the documents of across(queryset)."
        )
    return read._replace(grouping=BY_ID)


def rank_groups(
    read: Read, order: Order, answers: Iterable[Answer] | None = None
) -> Ranking[tuple[BsonValue, ...]]:
    """Rank the groups of a read from `to_rank`. A document is given as its stored id.

    The dashboard reads the same documents for a chart. To save a second scan, it passes their
    `answers`, which must have the totals of `order.spans`.
    """
    read = read._replace(with_empty=order.zeros)
    request = Request(totals=order.spans)
    if answers is None:
        answers = read.find(request)
    needed = None if order.n is None else order.skip + order.n
    leaders: list[_Entry] = []
    matches = 0
    for entry in _entries(read.declaration.kind, order, _totals_by_group(read, request, answers)):
        leaders.append(entry)
        matches += 1
        if needed is not None and len(leaders) > 2 * needed + _SPARE_ENTRIES:
            leaders = _sorted_entries(leaders, order)[:needed]
    winners = _sorted_entries(leaders, order)[order.skip : needed]
    return Ranking([(entry.group, *entry.figures) for entry in winners], matches)


def earlier_total(
    kind: Kind, comparison: Comparison, uncut: Amount | None, cut_slot: Amount | None
) -> Amount | None:
    """Return the total of an earlier range: its whole slots, and a share of its last slot."""
    if cut_slot is None or kind.share_of is None:
        return uncut
    return add_up([uncut, kind.share_of(cut_slot, comparison.share)])


def _totals_by_group(
    read: Read, request: Request, answers: Iterable[Answer]
) -> Iterator[tuple[Group, Sequence[Amount | None]]]:
    """Yield each group, with its total in each of the request's spans."""
    # A key has several rows if the read covers many documents, or the key's pairs with other keys.
    keys_may_repeat = read.source.queryset is not None or read.within is not None
    if read.is_grouped and (read.with_empty or keys_may_repeat):
        for group, summed in read.sum_by_group(answers, request).items():
            yield group, summed.totals
        return
    # Otherwise a group's answers are adjacent. Each group can then be ranked and dropped before the
    # next group is read, which keeps memory flat.
    for group, adjacent in groupby(answers, attrgetter("key" if read.is_by_key else "group")):
        yield group, AnswerSum(request, adjacent).totals


def _entries(
    kind: Kind, order: Order, groups: Iterable[tuple[Group, Sequence[Amount | None]]]
) -> Iterator[_Entry]:
    """Yield an entry for each group that the ranking includes."""
    measure = kind.measure(order.by)
    for group, totals in groups:
        figure = measure(totals[0])
        if isinstance(order.range, Comparison):
            cut_slot = None if order.range.cut_slot is None else totals[2]
            before = measure(earlier_total(kind, order.range, totals[1], cut_slot))
            if figure is None or before is None:
                continue  # A gauge or a histogram needs readings in both ranges to have a rise.
            if figure != kind.empty_figure or before != kind.empty_figure:
                yield _Entry(group, (figure, before), _rise(figure, before))
            elif order.zeros:
                yield _Entry(group, (figure, before), None)
        elif order.at_least is not None and (figure is None or figure < order.at_least):
            continue
        elif figure != kind.empty_figure:
            yield _Entry(group, (figure,), figure)
        elif order.zeros:
            yield _Entry(group, (figure,), figure if order.lowest else None)


def _rise(figure: Figure, before: Figure) -> Figure:
    if isinstance(figure, Decimal) or isinstance(before, Decimal):
        return _EVERY_DIGIT.subtract(Decimal(figure), Decimal(before))
    return figure - before


def _sorted_entries(entries: list[_Entry], order: Order) -> list[_Entry]:
    by_group = sorted(entries, key=lambda entry: sort_key(entry.group))
    scored = [entry for entry in by_group if entry.score is not None]
    unscored = [entry for entry in by_group if entry.score is None]
    scored.sort(key=attrgetter("score"), reverse=not order.lowest)  # Ties keep their order.
    return scored + unscored
