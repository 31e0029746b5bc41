"""Deferring the work of a signal handler that has interrupted the buffer.

A handler runs in the middle of whatever its thread was doing, so no lock keeps it out. The same is
true of a finalizer, and of a logging handler. The buffer therefore runs each of its operations
through `run_exclusively`. A call that finds such an operation further up its own call stack passes
its work to `defer`, and that work runs as soon as the operation has ended.

Unlike a flag, the call stack is right in any thread or greenlet, and after any exception.
"""

import logging
from collections import deque
from collections.abc import Callable
from inspect import currentframe
from os import getpid
from types import FrameType
from typing import TypeVar

from ...errors import TrackingError

ResultT = TypeVar("ResultT")
_Deferred = deque[Callable[[], object]]

_log = logging.getLogger("mongoengine_tracking")

# The work that waits for each operation, by the frame of `_run` and by the process's id.
# A child that was forked in a handler inherits that frame, and must neither wait nor run the work.
_operations: dict[tuple[FrameType | None, int], _Deferred] = {}


def run_exclusively(operation: Callable[..., ResultT], *arguments: object) -> ResultT:
    """Run an operation of the buffer, and then any work that was deferred meanwhile."""
    pid = getpid()
    deferred: _Deferred = deque()
    try:
        return _run(operation, arguments, pid, deferred)
    finally:
        if deferred and pid == getpid():
            _run_all(deferred)


def _run(
    operation: Callable[..., ResultT], arguments: tuple[object, ...], pid: int, deferred: _Deferred
) -> ResultT:
    key = currentframe(), pid
    try:
        _operations[key] = deferred
        return operation(*arguments)
    finally:
        _operations.pop(key, None)
        del key  # A frame that refers to itself would have to wait for the garbage collector.


def is_interrupting() -> bool:
    """Return whether the caller has interrupted an operation of the buffer."""
    return bool(_operations) and _interrupted_operation() is not None


def defer(work: Callable[[], object]) -> None:
    """Have `work` run once the interrupted operation has ended, even if that operation raises."""
    key = _interrupted_operation()
    assert key is not None
    _operations[key].append(work)


def abandon_interrupted_operation() -> None:
    """Run the deferred work now, because the process is ending and the operation never resumes."""
    if key := _interrupted_operation():
        _run_all(_operations.pop(key))


def _interrupted_operation() -> tuple[FrameType, int] | None:
    pid = getpid()
    frame = currentframe()
    while frame is not None:
        if (frame, pid) in _operations:
            return frame, pid
        frame = frame.f_back
    return None


def _run_all(deferred: _Deferred) -> None:
    try:
        while deferred:
            work = deferred.popleft()
            try:
                work()
            except TrackingError:  # The handler has returned, so nobody can be told.
                _log.exception("Could not finish a call that a signal handler had made.")
    finally:
        if deferred:  # Another signal must not lose the rest.
            _run_all(deferred)
