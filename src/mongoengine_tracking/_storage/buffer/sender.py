"""Letting one thread at a time send an outbox, while the other threads that flush wait for it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from pymongo.errors import PyMongoError

from ...errors import FlushError
from ..server.sessions import detached
from .outbox import Failures, Outbox


class _Outage(NamedTuple):
    """An attempt that could not reach the server, and the timeout that the attempt had."""

    error: PyMongoError
    timeout: float | None


class Sender:
    """The lock around `Outbox.send`.

    If the server is away, the threads that were waiting for the lock share the failure of the
    thread that held it. Otherwise each would wait for the server in turn.

    Args:
        outbox: The outbox to send.
        kept_error: Makes the error which says that the writes are kept, given the cause.
    """

    def __init__(self, outbox: Outbox, kept_error: Callable[[Exception | str], FlushError]) -> None:
        self._outbox = outbox
        self._kept_error = kept_error
        self._lock = threading.RLock()
        self._last_outage: _Outage | None = None
        self._outage_count = 0

    def send(self, timeout: float | None, failed: Failures) -> None:
        """Send the closed writes, outside the caller's session and `pymongo.timeout()`.

        The arguments are those of `Outbox.send`. An outage raises `FlushError`.
        """
        # While this call sends, no local variable may refer to an earlier error. A new error's
        # traceback would keep that error alive, and with it every earlier error and its batch.
        outages_before = self._outage_count
        try:
            if not self._acquire_lock(timeout):
                raise self._kept_error("another flush is still waiting for the server")
            outage = self._last_outage if self._outage_count != outages_before else None
            # An attempt failed while this thread waited. Share its failure, unless that attempt
            # had a timeout and this one has none, and so would wait longer for the server.
            if outage and (outage.timeout is None or timeout is not None):
                raise self._kept_error(outage.error) from outage.error
            outage = self._last_outage = None
            detached(lambda: self._outbox.send(timeout, failed))
        except PyMongoError as error:
            self._last_outage = _Outage(error, timeout)
            self._outage_count += 1
            raise self._kept_error(error) from error
        finally:
            # The lock is not held if the wait for it ended early. With `suppress`, Ctrl+C could
            # arrive during that call, and the lock would never be released.
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:
                pass

    def _acquire_lock(self, timeout: float | None) -> bool:
        """Wait for another thread's flush, for as long as the server keeps answering that thread.

        Return `False` if that flush has completed no batch in `timeout` seconds.
        """
        while True:
            batches_before = self._outbox.batches_sent
            if self._lock.acquire(timeout=-1 if timeout is None else timeout):
                return True
            if self._outbox.batches_sent == batches_before:
                return False
