"""The process's buffer: its lanes, the `buffered()` block, and what happens at fork and exit."""

import atexit
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import FlushError, RefusedError
from .lane import CAPACITY, Lane, exiting
from .targets import Home

_log = logging.getLogger("mongoengine_tracking")


class Block:
    """One `with buffered():`. A task that began in it may outlive it, and then writes directly."""

    __slots__ = ("lanes", "open")

    def __init__(self) -> None:
        self.open = True
        self.lanes: set[Lane] = set()


current_block: ContextVar[Block | None] = ContextVar("buffered", default=None)
_open_blocks: set[Block] = set()
_lanes: dict[str, Lane] = {}


@contextmanager
def buffered() -> Iterator[None]:
    """Merge the counts and readings of this thread or task, and send them when the block ends.

    They are sent even if the block raises. If sending fails, they are kept for the next flush.
    """
    block, outer = Block(), current_block.get()
    _open_blocks.add(block)
    current_block.set(block)
    try:
        yield
    finally:
        current_block.set(outer)
        _open_blocks.discard(block)
        block.open = False
        _flush(list(block.lanes))


def flush() -> None:
    """Send all that this process has buffered.

    Raises `FlushError` if some of it is kept for the next flush, and `RefusedError` if the server
    refused a document. Either way, all the rest is sent first.
    """
    _flush(list(_lanes.values()))


def lane_of(home: Home) -> Lane:
    return _lanes.get(home.address) or _lanes.setdefault(
        home.address, Lane(home.documents.full_name)
    )


def settle(home: Home) -> None:
    """Send what waits for one collection, ahead of a command that must come after it."""
    if (lane := _lanes.get(home.address)) and lane.size:
        try:
            lane.flush()
        except FlushError as error:
            raise FlushError(
                f"This call did nothing, as it must follow a flush. {error}"
            ) from error


def is_full(home: Home) -> bool:
    return lane_of(home).size >= CAPACITY


def _flush(lanes: Iterable[Lane]) -> None:
    failures, refusals = [], []
    for lane in lanes:
        try:
            refusals += lane.flush()
        except FlushError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    if refusals:
        raise RefusedError(
            f"The buffered writes to {len(refusals)} document(s) were dropped and logged; all "
            f"others are stored. The first: {refusals[0]}"
        ) from refusals[0]


def _at_exit() -> None:
    exiting.set()
    for lane in list(_lanes.values()):
        try:
            lane.flush()
        except FlushError as error:
            _log.error("Exiting with %d unsent amounts: %s", lane.size, error.__cause__)


def _in_forked_child() -> None:
    """Leave what was buffered to the parent. A child may never reach the end of its block."""
    _lanes.clear()
    for block in _open_blocks:
        block.open = False
        block.lanes.clear()
    _open_blocks.clear()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
