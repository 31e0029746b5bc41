"""Writing in the background, for a caller that must never wait for the server.

Such a caller, as a page that counts its own view, cannot choose how its trackers were declared. So
inside `in_background`, a write is buffered whatever its tracker's options, and a full buffer
refuses the write instead of flushing. Inside a `buffered()` block, the block's rules apply instead.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# How long a write may wait if its tracker has no `buffer_seconds`. `None` outside `in_background`.
background_seconds: ContextVar[float | None] = ContextVar("background", default=None)


@contextmanager
def in_background(seconds: float) -> Iterator[None]:
    """Buffer the writes of a `with` statement, and leave them for the timer to send."""
    outer = background_seconds.set(seconds)
    try:
        yield
    finally:
        background_seconds.reset(outer)


@contextmanager
def held_if_free(lock: "threading.RLock") -> Iterator[bool]:
    """Hold a lock during a `with` statement, unless another thread has it. Yield which it is."""
    is_held = lock.acquire(blocking=False)
    try:
        yield is_held
    finally:
        if is_held:
            lock.release()
