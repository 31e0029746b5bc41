"""Stored amounts in time order: the one form in which every source feeds the readers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

Number = int | float


@dataclass(frozen=True, slots=True)
class Readings:
    """Any number of a gauge's readings, merged. They add up as a counter's numbers do."""

    latest: tuple[int, int, Number]  # microseconds since 1970, order of writing, value
    min: Number
    max: Number
    sum: float
    count: int

    @classmethod
    def one(cls, value: Number, instant: float, order: int = 0) -> Readings:
        return cls((round(instant * 1e6), order, value), value, value, float(value), 1)

    def __add__(self, other: Readings) -> Readings:
        return Readings(
            max(self.latest, other.latest),
            min(self.min, other.min),
            max(self.max, other.max),
            self.sum + other.sum,
            self.count + other.count,
        )


# A counter's `Number` or a gauge's `Readings`. One tracker never mixes the two.
Amount = Any


class Timeline(NamedTuple):
    """The starts of slots in ascending order, and the amount in each. A start may repeat."""

    starts: list[int]
    amounts: list[Amount]


EMPTY = Timeline([], [])


def merge(timelines: Iterable[Timeline]) -> Timeline:
    filled = [timeline for timeline in timelines if timeline.starts]
    if len(filled) == 1:
        return filled[0]
    slots = sorted((s for t in filled for s in zip(*t, strict=True)), key=lambda slot: slot[0])
    return Timeline([start for start, _ in slots], [amount for _, amount in slots])
