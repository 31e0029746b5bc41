"""Counting events that have no document of their own."""

from ._live import LiveCounter
from ._rollup import Rollup
from ._tail import ScopedTail, Tail

__all__ = ["LiveCounter", "Rollup", "ScopedTail", "Tail"]
