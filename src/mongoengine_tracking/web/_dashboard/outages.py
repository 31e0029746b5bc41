"""Finding out within seconds whether a source's database answers."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import copy_context

import pymongo
from pymongo.errors import ConnectionFailure, PyMongoError

from ...errors import FlushError

AWAY = "The database is unavailable."
PATIENCE_SECONDS = 3
log = logging.getLogger("mongoengine_tracking")


def is_outage(error: Exception) -> bool:
    timed_out = isinstance(error, PyMongoError) and error.timeout
    return timed_out or isinstance(error, ConnectionFailure | FlushError)


class Probe:
    """Runs a cheap read in a thread, because the flush ahead of a read obeys no timeout.

    Requests share the read that is under way, so an outage holds one thread for each source.
    """

    def __init__(self, name: str, read: Callable[[], object]) -> None:
        self._name = name
        self._read = read
        self._thread = threading.Thread()
        self._failed = False

    def start(self) -> threading.Thread:
        if not (thread := self._thread).is_alive():
            thread = threading.Thread(target=copy_context().run, args=(self._run,), daemon=True)
            thread.start()
            self._thread = thread
        return thread

    def answers(self, thread: threading.Thread, deadline: float) -> bool:
        thread.join(max(deadline - time.monotonic(), 0))
        return not (thread.is_alive() or self._failed)

    def _run(self) -> None:
        try:
            with pymongo.timeout(PATIENCE_SECONDS):
                self._read()
            self._failed = False
        except Exception as error:  # Any but an outage is for the panel to report.
            if is_outage(error) and not self._failed:
                log.warning("The dashboard cannot reach %s: %s", self._name, error)
            self._failed = is_outage(error)


def unanswered(probes: Iterable[Probe]) -> set[Probe]:
    """Run probes side by side, and return those that fail or are late."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    threads = {probe: probe.start() for probe in set(probes)}
    return {probe for probe, thread in threads.items() if not probe.answers(thread, deadline)}
