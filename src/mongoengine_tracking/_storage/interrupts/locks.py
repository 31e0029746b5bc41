"""A re-entrant lock that a `with` statement releases even if a signal handler raises.

Python 3.14 can run a signal handler after a built-in `__enter__` has returned, but before the
`with` statement has begun to watch for exceptions. If the handler raises, as for Ctrl+C, the lock
stays held. The buffer's timer would then wait for the lock, and the process could never exit.
See https://github.com/python/cpython/issues/148874.
"""

import sys
import threading
from contextlib import suppress

_StandardLock = type(threading.RLock())


class _GuardedLock(_StandardLock):  # type: ignore[misc, valid-type]
    """A lock whose `__enter__` is written in Python, and so can release the lock on an exception.

    That closes the gap, because the return from a Python function runs no signal handler.
    """

    __slots__ = ()

    def __enter__(self) -> None:
        try:
            self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # The handler may have run while the lock was awaited.
                self.release()
            raise


def new_lock() -> "threading.RLock":
    """Return a re-entrant lock, which is a guarded lock on Python 3.14."""
    lock = threading.RLock()
    # The type differs if gevent or eventlet has patched `threading` since this module was imported.
    if sys.version_info[:2] == (3, 14) and type(lock) is _StandardLock:
        return _GuardedLock()
    return lock
