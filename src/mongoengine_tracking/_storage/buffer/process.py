"""The buffers of this process: finding them, flushing them all, and their last flush at exit."""

import atexit
import os
import signal
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NoReturn

from ...errors import FlushError, RefusedError
from ..interrupts.deferring import abandon_interrupted_operation
from ..server.collections import ModelCollections
from ..server.gateway import Gateway, Target
from .collection import CollectionBuffer
from .outbox import Failures, log
from .timer import exiting
from .writes import Block

# How long all the buffers together wait for the server at exit, in each of the two attempts.
_FIRST_EXIT_SECONDS = 1.0
_LAST_EXIT_SECONDS = 5.0

# Buffers belong to a process id, so that a forked child starts with none and stamps its writes
# under names of its own. `os.register_at_fork` is not enough, as uWSGI forks without running it.
_buffers_by_pid: dict[int, dict[Hashable, CollectionBuffer]] = {}


@dataclass(slots=True)
class _ExitSettings:
    flush_on_hard_exit: bool = True  # `configure` sets this.


exit_settings = _ExitSettings()


def buffers() -> dict[Hashable, CollectionBuffer]:
    """Return this process's buffers, by the identities of their collections."""
    pid = os.getpid()
    process_buffers = _buffers_by_pid.get(pid)
    if process_buffers is None:
        process_buffers = _buffers_by_pid.setdefault(pid, {})
        # Forget the ancestors' buffers, because a descendant may one day get an ancestor's id.
        for known_pid in list(_buffers_by_pid):
            if known_pid != pid:
                _buffers_by_pid.pop(known_pid, None)
    return process_buffers


def buffer_of(collections: ModelCollections) -> CollectionBuffer:
    """Return this process's buffer for a model's collections, and create it if need be."""
    process_buffers = buffers()
    buffer = process_buffers.get(collections.identity)
    if buffer is None:
        new_buffer = CollectionBuffer(collections, _prepare_for_hard_exit)
        buffer = process_buffers.setdefault(collections.identity, new_buffer)  # Threads may race.
    return buffer


def flush_before(collections: ModelCollections, gateway: Gateway, ref: Target | None) -> None:
    """Send a model's buffered writes ahead of a command. See `CollectionBuffer.flush_before`."""
    buffer = buffers().get(collections.identity)
    if buffer is not None:
        buffer.flush_before(gateway, ref)


def flush() -> None:
    """Send all the writes that this process has buffered, and wait until they are stored.

    This covers every collection and every thread, and both `buffered()` blocks and trackers with
    `buffer_seconds`. A process flushes by itself when it exits. Call `flush()` before
    `mongoengine.disconnect()`, because a closed client cannot send, and wherever the process may
    be killed or may end without running its exit hooks.

    A failure does not stop the other writes from being sent. The writes to a document that has
    been deleted are dropped and logged, and raise no error.

    A flush is outside the caller's transaction and `pymongo.timeout()`. It cannot write to a
    document that an open transaction has changed, so inside a transaction it waits for a second
    at most, and then raises `FlushError`. In a signal handler that has interrupted a buffered write
    or a flush, the call returns at once, and the flush follows when the interrupted call ends.

    Raises:
        FlushError: Some writes could not be sent, as when the server is away. They are kept and
            sent again each second, so do not repeat them.
        RefusedError: The server has refused some writes for good. Their amounts are dropped, and
            logged to the `mongoengine_tracking` logger.

    Examples:
        >>> from mongoengine_tracking import buffered, flush
        >>> with buffered():
        ...     page.visits.add(3)
        ...     print(Page.objects.get().visits.today)
        ...     flush()
        ...     print(Page.objects.get().visits.today)
        0
        3
    """
    flush_buffers(list(buffers().values()), block=None, timeout=None)


def flush_buffers(
    chosen: Sequence[CollectionBuffer], block: Block | None, timeout: float | None
) -> None:
    """Flush some buffers, and only then raise `FlushError` or `RefusedError` for what failed.

    Args:
        chosen: The buffers to flush.
        block: The block that is ending. Only failures of that block's writes are raised. With
            `None`, any failure is raised.
        timeout: As in `CollectionBuffer.flush`.
    """
    flush_errors: list[FlushError] = []
    refused: Failures = {}
    for buffer in chosen:
        try:
            failed = buffer.flush(timeout)
            refused |= {write: error for write, error in failed.items() if write.has_ended}
            buffer.raise_if_kept(failed)
        except FlushError as error:
            if block is None or any(write.has_amounts_from(block) for write in buffer.unsent()):
                flush_errors.append(error)
        except BaseException:
            # The flush was interrupted, as by Ctrl-C. A block's writes have no timer, so start one.
            for interrupted in chosen:
                interrupted.retry_soon()
            raise
    if flush_errors:
        raise flush_errors[0]

    if block is not None:
        refused = block.refused  # This includes what was refused in other threads' flushes.
    if refused:
        first_error = next(iter(refused.values()))
        documents = {write.ref.identity for write in refused}
        raise RefusedError(
            f"Buffered writes to {len(documents)} document(s) were dropped and logged; all "
            f"others are stored. The first: {first_error}"
        ) from first_error


def flush_at_exit() -> None:
    """Flush every buffer in a limited time, and log what cannot be sent.

    There is a short attempt and then a longer attempt. The unsent amounts are logged between the
    two, because the process may be killed while it waits.
    """
    abandon_interrupted_operation()  # A signal handler may be ending the process.
    waiting = [buffer for buffer in list(buffers().values()) if buffer.unsent()]
    for buffer in waiting:
        with suppress(FlushError):
            buffer.flush(timeout=_FIRST_EXIT_SECONDS / len(waiting))

    for buffer in waiting:
        if unsent := buffer.unsent():
            amounts = "; ".join(f"{write.ref.label}: {write.describe()}" for write in unsent)
            log.error(
                "Exiting with %d unsent amounts for %s: %s", buffer.size, buffer.name, amounts
            )

    seconds_left = _LAST_EXIT_SECONDS
    for buffer in waiting:
        if buffer.size:
            began = time.monotonic()
            try:
                buffer.flush(timeout=max(seconds_left, 0.01))  # To PyMongo, 0 means no limit.
            except FlushError:
                seconds_left -= time.monotonic() - began
            outcome = "are lost" if buffer.size else "were sent after all"
            log.error("The unsent amounts for %s %s.", buffer.name, outcome)


def _make_last_flush() -> None:
    """Flush at exit, only once even if both `atexit` and `os._exit` ask."""
    if not exiting.is_set():
        exiting.set()
        flush_at_exit()


def _ignore_sigterm_and_flush() -> None:
    """Make the last flush, without letting SIGTERM interrupt it.

    Celery sends SIGTERM to a child that is leaving, and its handler raises `SystemExit`. If the
    signal has just arrived, that handler runs inside `signal.signal`, and the flush must follow.
    """
    try:
        with suppress(ValueError):  # Only the main thread may set a signal's handler.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    finally:
        _make_last_flush()


def _prepare_for_hard_exit() -> None:
    """When a flush is put off, see that `os._exit` will not lose the writes that wait for it."""
    if exit_settings.flush_on_hard_exit:
        _wrap_hard_exit()


@cache  # So that the function is wrapped only once.
def _wrap_hard_exit() -> None:
    """Replace `os._exit` with a function that flushes first.

    The workers of Celery, RQ and `multiprocessing` end with `os._exit`, which runs no exit hooks.
    """
    hard_exit = os._exit

    def flush_and_exit(status: int) -> NoReturn:
        try:
            if exit_settings.flush_on_hard_exit:
                _ignore_sigterm_and_flush()
        finally:
            hard_exit(status)

    os._exit = flush_and_exit


atexit.register(_make_last_flush)
