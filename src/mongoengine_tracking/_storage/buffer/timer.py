"""The timer that flushes a buffer in the background, for `buffer_seconds` and for retries.

A timer uses two threads. The first only waits, and wakes early when the main thread ends. It is
not a daemon, so Python lets it finish before the process exits. It then starts the second thread,
which flushes. That thread is a daemon, so a server that is away cannot hold up the exit.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

# The longest that a timer waits if the main thread has already ended.
_MAX_SECONDS_AFTER_MAIN_THREAD = 1.0
# How long the waiting thread stays alive after it has started the flush. PyMongo needs that time
# to start its own threads, which it cannot do once the process is exiting.
_FLUSH_START_SECONDS = 0.5

# Set when the process begins its last flush. No timer starts after that, so any later write is
# sent at once.
exiting = threading.Event()


class FlushTimer:
    """One buffer's timer. Starting it with a shorter delay replaces the timer that is running.

    Args:
        lock: The lock that guards the timer's fields.
        on_start: Called before each waiting thread starts.
        flush: Flushes the buffer.
        after_flush: Called with the timer's delay after the flush. It may start the timer again.
    """

    def __init__(
        self,
        lock: "threading.RLock",
        *,
        on_start: Callable[[], None],
        flush: Callable[[], None],
        after_flush: Callable[[float], None],
    ) -> None:
        self.seconds = math.inf  # The delay of the running timer, or infinity if none is running.
        self._thread: threading.Thread | None = None  # The waiting thread of the running timer.
        self._lock = lock
        self._on_start = on_start
        self._flush = flush
        self._after_flush = after_flush

    def start(self, seconds: float) -> bool:
        """Make sure that a flush begins within `seconds`, or when the main thread ends.

        Return `False` if no timer can run, because the process is exiting or is uWSGI's master.
        """
        if _is_uwsgi_master():
            return False
        # Starting a thread raises `RuntimeError` if the interpreter is shutting down.
        with suppress(RuntimeError), self._lock:
            if seconds < self.seconds and not exiting.is_set():
                self._on_start()
                # On free-threaded Python, a thread would inherit its starter's session and timeout.
                wait = partial(Context().run, self._wait, seconds)
                thread = threading.Thread(target=wait, daemon=False)
                thread.start()
                self._thread, self.seconds = thread, seconds
            return not exiting.is_set()
        return False

    def _wait(self, seconds: float) -> None:
        """In the waiting thread, wait for the delay, and then start the flushing thread."""
        if _threads_are_eventlets():
            # Joining the main thread would wait on a native lock, and so stop every greenlet. No
            # exit waits for this greenlet, so it need not wake early.
            threading.Event().wait(seconds)
        elif threading.main_thread().is_alive():
            threading.main_thread().join(seconds)
        else:
            # Other threads may go on writing for a long time, and their writes should still merge.
            # But this thread may also be all that keeps the process alive, so the wait is short.
            time.sleep(min(seconds, _MAX_SECONDS_AFTER_MAIN_THREAD))
        with self._lock:
            if self._thread is not threading.current_thread():
                return  # A shorter timer has replaced this one.
        flushing_thread = threading.Thread(target=self._fire, args=(seconds,), daemon=True)
        with suppress(RuntimeError):
            flushing_thread.start()
            flushing_thread.join(_FLUSH_START_SECONDS)

    def _fire(self, seconds: float) -> None:
        """In the flushing thread, flush, and then mark the timer as stopped."""
        waiting_thread = self._thread
        self._flush()
        with self._lock:
            if self._thread is waiting_thread:  # A shorter timer may have started meanwhile.
                self._thread, self.seconds = None, math.inf
        self._after_flush(seconds)


def _threads_are_eventlets() -> bool:
    patcher = sys.modules.get("eventlet.patcher")
    return patcher is not None and bool(patcher.is_monkey_patched("thread"))


def _is_uwsgi_master() -> bool:
    """uWSGI's master runs no thread and no exit hook once it has imported the application."""
    master_pid = getattr(sys.modules.get("uwsgi"), "masterpid", None)
    return master_pid is not None and master_pid() == os.getpid()
