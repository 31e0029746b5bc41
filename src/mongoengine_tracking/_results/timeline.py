"""Amounts in time order, and how amounts are added up.

A *slot* is the shortest stretch of time that is stored, and is identified by its start, in seconds
since 1970. An *amount* is what one slot holds. Stored data is decoded into a `Timeline` of slots,
and a reader then divides the timeline into local days or hours.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from .._time.spans import Span

Number = int | float
# A *figure* is the one number that describes a range of time, such as a counter's sum or a gauge's
# mean. Only a decimal counter gives a `Decimal`.
Figure = int | float | Decimal

if TYPE_CHECKING:
    import typing_extensions

    # The standard library has defaults for type variables only from Python 3.13.
    AmountT = typing_extensions.TypeVar("AmountT", bound="Amount", default="Amount")
    FigureT = typing_extensions.TypeVar("FigureT", default=Number)
else:
    AmountT = TypeVar("AmountT")
    FigureT = TypeVar("FigureT")

_SameAmountT = TypeVar("_SameAmountT", bound="Amount")


class Amount(Protocol):
    """What one slot holds: a number, a summary of readings, or a set of ids.

    Each kind of tracker has its own type of amount. The shared code never looks inside an amount,
    and only adds amounts of the same kind. `+=` may change its left side, so a running sum starts
    from a `copy()` of the first amount.
    """

    def __add__(self: _SameAmountT, other: _SameAmountT, /) -> _SameAmountT: ...


class Timeline(NamedTuple):
    """The starts of slots in ascending order, and the amount in each slot. A start may repeat."""

    starts: list[int]
    amounts: list[Amount]

    @staticmethod
    def of(amounts: Mapping[int, Amount]) -> Timeline:
        """Return the timeline of amounts that are keyed by the starts of their slots."""
        starts = sorted(amounts)
        if starts == list(amounts):  # The slots are usually in order already.
            return Timeline(starts, list(amounts.values()))
        return Timeline(starts, [amounts[start] for start in starts])

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. Return `None` if the span has no slots."""
        low = bisect_left(self.starts, span.start)
        high = bisect_left(self.starts, span.end)
        return add_up(self.amounts[low:high])


NO_SLOTS = Timeline([], [])  # No code changes a timeline, so this empty one can be shared.


def add_up(amounts: Iterable[AmountT | None]) -> AmountT | None:
    """Return the sum of amounts without changing any of them. `None` stands for no amount."""
    total = None
    for amount in amounts:
        if amount is None:
            continue
        if total is None:
            total = copy(amount)
        else:
            total += amount
    return total


class TimelineSum:
    """A running sum of timelines, slot by slot."""

    __slots__ = ("_amounts", "_only_timeline")

    def __init__(self) -> None:
        self._amounts: dict[int, Amount] = {}
        # Most sums have one timeline. It is kept whole until a second timeline arrives.
        self._only_timeline: Timeline | None = None

    def add(self, timeline: Timeline) -> None:
        if not timeline.starts:
            return
        if self._only_timeline is not None:
            self._add_slots(self._only_timeline)
            self._only_timeline = None
        if self._amounts:
            self._add_slots(timeline)
        else:
            self._only_timeline = timeline

    def result(self) -> Timeline:
        if self._only_timeline is not None:
            return self._only_timeline
        return Timeline.of(self._amounts)

    def _add_slots(self, timeline: Timeline) -> None:
        amounts = self._amounts
        for start, amount in zip(timeline.starts, timeline.amounts, strict=True):
            if start in amounts:
                amounts[start] += amount
            else:
                amounts[start] = copy(amount)


def sum_timelines(timelines: Sequence[Timeline]) -> Timeline:
    if len(timelines) == 1:
        return timelines[0]
    total = TimelineSum()
    for timeline in timelines:
        total.add(timeline)
    return total.result()
