"""Ranking documents, keys or groups: by their figure in a range, or by its rise."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from decimal import Context, Decimal
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from .._mongoengine.selecting import load_ranked
from .._results.timeline import Amount, add_up
from .._storage.documents import sort_key
from .._storage.request import Answer, AnswerSum, Request
from .._storage.scope import BY_ID
from .._time.comparing import Comparison
from .._time.spans import Span
from ..errors import UsageError
from .keys import key_text
from .kind import Kind
from .read import Read

T = TypeVar("T")

# Past its length, a ranking keeps this many more entries before it sorts and drops them.
_SPARE_ENTRIES = 1000
_EVERY_DIGIT = Context(prec=70)  # The application's own precision may be lower.


class Ranking(list[T]):
    """What `top` and `trending` return: a list that also knows how many were ranked.

    Attributes:
        matches: How many entries the ranking had before `n` and `skip` were applied.

    Example:
        >>> page = Page.visits.top(20, days=7, skip=40)
        >>> pages = math.ceil(page.matches / 20)
    """

    def __init__(self, entries: Iterable[T] = (), matches: int = 0) -> None:
        super().__init__(entries)
        self.matches = matches


class Order(NamedTuple):
    """What to rank by, and which part of the ranking to return. See `Reader.top`."""

    range: Span | Comparison  # With a comparison, the rise is ranked.
    by: str | None = None
    n: int | None = None
    skip: int = 0
    lowest: bool = False
    zeros: bool = False
    at_least: Any = None

    @property
    def spans(self) -> list[Span]:
        """The spans to add up for each entry: the range, and the parts of the range before."""
        if not isinstance(self.range, Comparison):
            return [self.range]
        current, uncut, cut_slot = self.range.current, self.range.uncut, self.range.cut_slot
        return [current, uncut] if cut_slot is None else [current, uncut, cut_slot]


class _Entry(NamedTuple):
    group: Any
    figures: tuple[Any, ...]
    score: Any  # `None` for an entry that has nothing, which comes last.


def to_rank(read: Read, containing: str | None = None) -> Read:
    """Return the read that a ranking makes. Without keys or groups, it is of each document."""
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


def rank(read: Read, order: Order) -> Ranking[Any]:
    """Rank the documents, keys or groups of a read that `to_rank` has given."""
    ranked = rank_groups(read, order)
    if read.is_grouped:
        return ranked
    return Ranking(load_ranked(read.source.queryset, ranked), ranked.matches)


def rank_groups(read: Read, order: Order, answers: Iterable[Answer] | None = None) -> Ranking[Any]:
    """Rank as `rank` does, but give each document's stored id. Ties go by id or key.

    A caller that reads the same documents for more than their ranking can pass their `answers`,
    with the totals of `order.spans`.
    """
    read, request = read._replace(with_empty=order.zeros), Request(totals=order.spans)
    if answers is None:
        answers = read.find(request)
    stop = None if order.n is None else order.skip + order.n
    kept: list[_Entry] = []
    matches = 0
    for entry in _entries(read.tracker.kind, order, _totals(read, request, answers)):
        kept.append(entry)
        matches += 1
        if stop is not None and len(kept) > 2 * stop + _SPARE_ENTRIES:
            kept = _in_order(kept, order)[:stop]
    winners = [(entry.group, *entry.figures) for entry in _in_order(kept, order)[order.skip : stop]]
    return Ranking(winners, matches)


def earlier_total(
    kind: Kind, comparison: Comparison, uncut: Amount | None, cut_slot: Amount | None
) -> Amount | None:
    """Return what counts in an earlier range, given the totals of its two parts."""
    return uncut if cut_slot is None else add_up([uncut, kind.share_of(cut_slot, comparison.share)])


def _totals(
    read: Read, request: Request, answers: Iterable[Answer]
) -> Iterator[tuple[Any, Sequence[Amount | None]]]:
    """Yield each group with its totals."""
    # One key has several rows if the read is of many documents, or of its pairs with other keys.
    keys_may_repeat = read.source.queryset is not None or read.within is not None
    if read.is_grouped and (read.with_empty or keys_may_repeat):
        for group, merged in read.merged(answers, request).items():
            yield group, merged.totals
        return
    # The answers of a document come together, as do those of one document's key. So each can be
    # ranked and dropped before the next is read.
    for group, own in groupby(answers, attrgetter("key" if read.is_by_key else "group")):
        yield group, AnswerSum(request, own).totals


def _entries(
    kind: Kind, order: Order, groups: Iterable[tuple[Any, Sequence[Amount | None]]]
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
            if figure != kind.nothing or before != kind.nothing:
                yield _Entry(group, (figure, before), _rise(figure, before))
            elif order.zeros:
                yield _Entry(group, (figure, before), None)
        elif order.at_least is not None and (figure is None or figure < order.at_least):
            continue
        elif figure != kind.nothing:
            yield _Entry(group, (figure,), figure)
        elif order.zeros:
            yield _Entry(group, (figure,), figure if order.lowest else None)


def _rise(figure: Any, before: Any) -> Any:
    return _EVERY_DIGIT.subtract(figure, before) if isinstance(figure, Decimal) else figure - before


def _in_order(entries: list[_Entry], order: Order) -> list[_Entry]:
    by_group = sorted(entries, key=lambda entry: sort_key(entry.group))
    scored = [entry for entry in by_group if entry.score is not None]
    scored.sort(key=attrgetter("score"), reverse=not order.lowest)  # Ties stay as they were.
    return scored + [entry for entry in by_group if entry.score is None]
