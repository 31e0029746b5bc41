"""Counters for events that have no document of their own.

A `Rollup` counts events in total and by their properties. A `Tail` keeps the latest events
themselves. A `LiveCounter` counts by the minute, for the recent past only.
"""

from ._live import LiveCounter
from ._rollup import Rollup
from ._tail import ScopedTail, Tail

__all__ = ["LiveCounter", "Rollup", "ScopedTail", "Tail"]
