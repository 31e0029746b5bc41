"""Deferring the work of a signal handler that has interrupted the buffer.

A handler runs in the middle of whatever its thread was doing, so no lock keeps it out. The same is
true of a finalizer, and of a logging handler. The buffer therefore runs each of its operations
through `run_exclusively`. An operation that finds another one under way on its own thread calls
`defer`, and then runs as soon as that other operation has ended.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from inspect import currentframe
from typing import ParamSpec, TypeVar

from ...errors import TrackingError

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")

_log = logging.getLogger("mongoengine_tracking")


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.may_be_busy = False
        self.deferred: deque[Callable[[], object]] = deque()


_thread = _ThisThread()


def is_interrupting() -> bool:
    """Return whether the caller has interrupted an operation of the buffer."""
    if not _thread.may_be_busy:
        return False
    # A handler that raised may have left the flag set, so the call stack decides.
    frame = currentframe()
    while frame is not None and frame.f_code is not _run.__code__:
        frame = frame.f_back
    return frame is not None


def defer(work: Callable[[], object]) -> None:
    """Have `work` run once the interrupted operation has ended, even if that operation raises."""
    _thread.deferred.append(work)


def run_exclusively(
    operation: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
) -> ResultT:
    """Run an operation of the buffer, and then any work that was deferred meanwhile."""
    try:
        return _run(operation, *args, **kwargs)
    finally:
        run_deferred()


def _run(
    operation: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
) -> ResultT:
    _thread.may_be_busy = True
    return operation(*args, **kwargs)


def run_deferred() -> None:
    """End the operation that is under way, and run the deferred work in order.

    The last flush of a process calls this too, because an interrupted operation never resumes then.
    """
    _thread.may_be_busy = False
    if not _thread.deferred:
        return
    waiting, _thread.deferred = _thread.deferred, deque()
    for work in waiting:
        try:
            work()
        except TrackingError:  # The caller has returned, and the interrupted call is not at fault.
            _log.exception("Could not finish a call that a signal handler had made.")
