"""Counting events that have no document of their own."""

from . import _tail as _capping  # noqa: F401  (A test imports the module by this name.)
from ._live import LiveCounter
from ._rollup import Rollup
from ._tail import ScopedTail, Tail

__all__ = ["LiveCounter", "Rollup", "ScopedTail", "Tail"]
