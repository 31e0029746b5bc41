"""Stored amounts in time order, and how they are added up."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from typing import NamedTuple, Protocol, TypeVar

from .._time.spans import Span

Number = int | float
# What a report says of a range. Only a decimal counter gives a `Decimal`.
Figure = int | float | Decimal
AmountT = TypeVar("AmountT", bound="Amount")


class Amount(Protocol):
    """What one slot holds: a number, a summary of readings, or a set of ids.

    Each kind has its own type of amount. The shared code only adds amounts of the same kind. `+=`
    may change its left side, so a sum starts from a `copy()` of the first amount.
    """

    def __add__(self: AmountT, other: AmountT, /) -> AmountT: ...


class Timeline(NamedTuple):
    """The starts of slots in ascending order, and the amount in each. A start may repeat."""

    starts: list[int]
    amounts: list[Amount]

    @staticmethod
    def of(amounts: Mapping[int, Amount]) -> Timeline:
        """Return the timeline of some amounts, given by the starts of their slots."""
        starts = sorted(amounts)
        if starts == list(amounts):  # They usually are in order already.
            return Timeline(starts, list(amounts.values()))
        return Timeline(starts, list(map(amounts.__getitem__, starts)))

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. Return `None` if there are none."""
        low, high = bisect_left(self.starts, span.start), bisect_left(self.starts, span.end)
        return add_up(self.amounts[low:high])


NO_SLOTS = Timeline([], [])  # Nothing changes a timeline, so this one can be shared.


def add_up(amounts: Iterable[AmountT | None]) -> AmountT | None:
    """Return the sum of some amounts, and leave them as they are. `None` stands for no amount."""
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
    """The sum of any number of timelines, slot by slot."""

    __slots__ = ("_amounts", "_only")

    def __init__(self) -> None:
        self._amounts: dict[int, Amount] = {}
        # Most sums are of one timeline, which then need not be taken apart.
        self._only: Timeline | None = None

    def add(self, timeline: Timeline) -> None:
        if not timeline.starts:
            return
        if self._only is not None:
            self._add_slots(self._only)
            self._only = None
        if self._amounts:
            self._add_slots(timeline)
        else:
            self._only = timeline

    def result(self) -> Timeline:
        return Timeline.of(self._amounts) if self._only is None else self._only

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
