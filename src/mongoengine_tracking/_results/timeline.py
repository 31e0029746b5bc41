"""Stored amounts in time order: the one form in which every source feeds the readers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Number = int | float
# What one slot holds. Its type is the kind's, and any two of one kind add up with `+`.
Amount = Any


class Timeline(NamedTuple):
    """The starts of slots in ascending order, and the amount in each. A start may repeat."""

    starts: list[int]
    amounts: list[Amount]


def merge(timelines: Sequence[Timeline]) -> Timeline:
    if len(timelines) == 1:
        return timelines[0]
    slots = sorted((s for t in timelines for s in zip(*t, strict=True)), key=lambda slot: slot[0])
    return Timeline([start for start, _ in slots], [amount for _, amount in slots])
