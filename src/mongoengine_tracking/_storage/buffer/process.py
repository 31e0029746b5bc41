"""The process's buffers, the `buffered()` block, and what happens at fork and at exit."""

import atexit
import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import NoReturn

from pymongo.collection import Collection

from ...errors import FlushError, RefusedError
from ..documents import Doc
from .collection import BRIEFLY, CollectionBuffer, exiting
from .delivery import Block, BufferedWrite
from .outbox import describe, log

# How long an exit waits for servers that do not answer, in all.
_EXIT_SECONDS = 5.0

current_block: ContextVar[Block | None] = ContextVar("buffered", default=None)
_open_blocks: set[Block] = set()
# Collections are equal if they have the same name on the same servers.
_buffers: dict[Collection[Doc], CollectionBuffer] = {}


def buffered() -> AbstractContextManager[None]:
    """Merge the writes of this thread or task, and send them when the block ends.

    They are sent even if the block raises. If sending fails, they are kept for the next flush.
    """
    return opened(Block())


@contextmanager
def opened(block: Block, patience: float | None = None) -> Iterator[None]:
    """`buffered()`, for a caller that will ask the block what was refused, or cannot wait long."""
    outer = current_block.get()
    _open_blocks.add(block)
    current_block.set(block)
    unheard: tuple[type[Exception], ...] = ()
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):  # Ctrl-C or an exit: neither delay nor replace it.
            patience, unheard = BRIEFLY, (FlushError, RefusedError)
        raise
    finally:
        current_block.set(outer)
        _open_blocks.discard(block)
        block.open = False
        with suppress(*unheard):
            _flush(list(block.buffers), block, patience)


def flush() -> None:
    """Send all that this process has buffered.

    Raises `FlushError` if some of it is kept for the next flush, and `RefusedError` if the server
    refused a document. Either way, all the rest is sent first.
    """
    _flush(list(_buffers.values()), None, None)


def buffer_of(collection: Collection[Doc]) -> CollectionBuffer:
    return _buffers.get(collection) or _buffers.setdefault(
        collection, CollectionBuffer(collection.full_name, _flush_before_hard_exit)
    )


def _flush(buffers: list[CollectionBuffer], block: Block | None, patience: float | None) -> None:
    """Flush, and raise what concerns the writes of `block` or, without one, any."""
    failures: list[FlushError] = []
    refused: list[BufferedWrite] = []
    for buffer in buffers:
        try:
            failed = buffer.flush(patience) if buffer.size else {}
            refused += [write for write in failed if write.ended and write.error]
            buffer.raise_if_kept(failed)
        except FlushError as error:
            if block is None or any(block in write.blocks for write in buffer.unsent()):
                failures.append(error)
        except BaseException:  # A block's writes have no timer of their own.
            for each in buffers:
                each.retry_soon()
            raise
    if failures:
        raise failures[0]
    if refused := refused if block is None else block.refused:
        raise RefusedError(
            f"The buffered writes to {len(refused)} document(s) were dropped and logged; all "
            f"others are stored. The first: {refused[0].error}"
        ) from refused[0].error


def flush_at_exit() -> None:
    """Send what can be sent soon. Log the rest before waiting, as the process may be killed."""
    waiting = [buffer for buffer in list(_buffers.values()) if buffer.size]
    for buffer in waiting:
        with suppress(FlushError):
            buffer.flush(patience=1 / len(waiting))
    for buffer in waiting:
        if unsent := buffer.unsent():
            amounts = "; ".join(f"{write.ref.label}: {describe(write)}" for write in unsent)
            log.error(
                "Exiting with %d unsent amounts for %s: %s", buffer.size, buffer.name, amounts
            )
    left = _EXIT_SECONDS
    for buffer in waiting:
        if buffer.size:
            began = time.monotonic()
            try:
                buffer.flush(patience=max(left, 0.01))
            except FlushError:
                left -= time.monotonic() - began
            outcome = "are lost" if buffer.size else "were sent after all"
            log.error("The unsent amounts for %s %s.", buffer.name, outcome)


def _at_exit() -> None:
    if not exiting.is_set():
        exiting.set()
        flush_at_exit()


def _ignore_sigterm_and_flush() -> None:
    """Make the last flush, without letting SIGTERM interrupt it.

    Celery sends SIGTERM to a child that is leaving, and its handler raises `SystemExit`. If the
    signal has just arrived, that handler runs inside `signal.signal`, and the flush must follow.
    """
    try:
        with suppress(ValueError):  # Raised outside the main thread.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    finally:
        _at_exit()


@cache
def _flush_before_hard_exit() -> None:
    """Have `os._exit` flush, in a process that buffers.

    The workers of Celery, RQ and `multiprocessing` end with it, and it runs no hook of any kind.
    """
    hard_exit = os._exit

    def flush_and_exit(status: int) -> NoReturn:
        try:
            _ignore_sigterm_and_flush()
        finally:
            hard_exit(status)

    os._exit = flush_and_exit


def _in_forked_child() -> None:
    """Leave what was buffered to the parent. A child may never reach the end of its block."""
    for buffer in _buffers.values():
        buffer.leave_to_parent()
    for block in _open_blocks:
        block.open = False
        block.buffers.clear()
        block.refused.clear()
    _open_blocks.clear()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
