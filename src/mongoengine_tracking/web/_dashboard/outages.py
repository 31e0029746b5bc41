"""Finds out within seconds whether a source's database answers.

PyMongo waits 30 seconds for an absent server by default, and a page has many panels. So before
any panel is read, each source's `Probe` makes one cheap read with a short timeout.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context

import pymongo
from pymongo.errors import ConnectionFailure, PyMongoError

from ...errors import FlushError

OUTAGE_MESSAGE = "The database is unavailable."
_PROBE_TIMEOUT_SECONDS = 3

_log = logging.getLogger("mongoengine_tracking")


def is_outage(error: Exception) -> bool:
    """Return whether an error means that the database cannot be reached."""
    timed_out = isinstance(error, PyMongoError) and error.timeout
    return timed_out or isinstance(error, ConnectionFailure | FlushError)


class Probe:
    """Checks one source's database with a cheap read.

    The read runs in a thread, because a read flushes the buffer first, and that flush ignores
    PyMongo's timeout. Requests share a read that is under way, so an outage holds only one thread
    for each source and connection.
    """

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._thread = threading.Thread()  # It is never started, so it counts as finished.
        self._is_down = False

    def start(self, read: Callable[[], None]) -> threading.Thread:
        """Start a read unless one is under way, and return the read's thread."""
        thread = self._thread
        if not thread.is_alive():
            thread = threading.Thread(
                target=copy_context().run, args=(self._run, read), daemon=True
            )
            thread.start()
            self._thread = thread
        return thread

    def succeeds_by(self, thread: threading.Thread, deadline: float) -> bool:
        """Wait for a read until a `time.monotonic()` deadline. Return whether it was answered."""
        thread.join(max(deadline - time.monotonic(), 0))
        return not (thread.is_alive() or self._is_down)

    def _run(self, read: Callable[[], None]) -> None:
        try:
            with pymongo.timeout(_PROBE_TIMEOUT_SECONDS):
                read()
            self._is_down = False
        except Exception as error:  # The panel itself reports any error that is not an outage.
            if is_outage(error) and not self._is_down:
                _log.warning("The dashboard cannot reach %s: %s", self._source_name, error)
            self._is_down = is_outage(error)


def failing_probes(reads: Mapping[Probe, Callable[[], None]]) -> set[Probe]:
    """Run each probe's read at the same time, and return the probes that fail or time out."""
    deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    threads = {probe: probe.start(read) for probe, read in reads.items()}
    return {probe for probe, thread in threads.items() if not probe.succeeds_by(thread, deadline)}
