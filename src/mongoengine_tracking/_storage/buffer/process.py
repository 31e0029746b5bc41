"""The buffers of this process, and their last flush when it exits."""

import atexit
import os
import signal
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import NoReturn

from ..._time.settings import settings
from ...errors import FlushError, RefusedError
from ..collections import ModelCollections
from ..gateway import Gateway, Target
from .collection import CollectionBuffer, exiting
from .outbox import Failures, log
from .writes import Block

# How long an exit waits for servers that do not answer, in all.
_EXIT_SECONDS = 5.0

# By the id of the process, so that a forked child starts empty and stamps under names of its own.
# Python's hooks would not do for that, as uWSGI forks without running them.
_by_process: dict[int, dict[Hashable, CollectionBuffer]] = {}


def buffers() -> dict[Hashable, CollectionBuffer]:
    """Return this process's buffers, by the identities of their collections."""
    pid = os.getpid()
    own = _by_process.get(pid)
    if own is None:
        own = _by_process.setdefault(pid, {})
        for ancestor in list(_by_process):
            if ancestor != pid:  # A descendant may one day get that id.
                _by_process.pop(ancestor, None)
    return own


def buffer_of(collections: ModelCollections) -> CollectionBuffer:
    own = buffers()
    buffer = own.get(collections.identity)
    if buffer is None:
        buffer = own.setdefault(collections.identity, CollectionBuffer(collections, _on_timer))
    return buffer


def flush_before(collections: ModelCollections, gateway: Gateway, ref: Target | None) -> None:
    """Send a model's buffered writes ahead of a command, which may be about one document."""
    if (buffer := buffers().get(collections.identity)) is not None:
        buffer.flush_before(gateway, ref)


def flush() -> None:
    """Send all that this process has buffered.

    Raises `FlushError` if some of it is kept for the next flush, and `RefusedError` if the server
    refused a document. Either way, all the rest is sent first.
    """
    flush_each(list(buffers().values()), None, None)


def flush_each(
    some: Sequence[CollectionBuffer], block: Block | None, timeout: float | None
) -> None:
    """Flush, and raise what concerns the writes of `block` or, without one, any."""
    failures: list[FlushError] = []
    refused: Failures = {}
    for buffer in some:
        try:
            failed = buffer.flush(timeout)
            refused |= {write: error for write, error in failed.items() if write.ended}
            buffer.raise_if_kept(failed)
        except FlushError as error:
            if block is None or any(write.concerns(block) for write in buffer.unsent()):
                failures.append(error)
        except BaseException:  # A block's writes have no timer of their own.
            for each in some:
                each.retry_soon()
            raise
    if failures:
        raise failures[0]
    if block is not None:
        refused = block.refused
    if refused:
        first, documents = next(iter(refused.values())), {write.ref.identity for write in refused}
        raise RefusedError(
            f"Buffered writes to {len(documents)} document(s) were dropped and logged; all "
            f"others are stored. The first: {first}"
        ) from first


def flush_at_exit() -> None:
    """Send what can be sent soon. Log the rest before waiting, as the process may be killed."""
    waiting = [buffer for buffer in list(buffers().values()) if buffer.size]
    for buffer in waiting:
        with suppress(FlushError):
            buffer.flush(timeout=1 / len(waiting))
    for buffer in waiting:
        if unsent := buffer.unsent():
            amounts = "; ".join(f"{write.ref.label}: {write.describe()}" for write in unsent)
            log.error(
                "Exiting with %d unsent amounts for %s: %s", buffer.size, buffer.name, amounts
            )
    left = _EXIT_SECONDS
    for buffer in waiting:
        if buffer.size:
            began = time.monotonic()
            try:
                buffer.flush(timeout=max(left, 0.01))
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


def _on_timer() -> None:
    if settings.flush_on_hard_exit:
        _wrap_hard_exit()


@cache
def _wrap_hard_exit() -> None:
    """Have `os._exit` flush, in a process whose writes wait for a timer.

    The workers of Celery, RQ and `multiprocessing` end with it, and it runs no hook of any kind.
    """
    hard_exit = os._exit

    def flush_and_exit(status: int) -> NoReturn:
        try:
            if settings.flush_on_hard_exit:
                _ignore_sigterm_and_flush()
        finally:
            hard_exit(status)

    os._exit = flush_and_exit


atexit.register(_at_exit)
