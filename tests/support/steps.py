"""Stopping a call at each of its commands in turn."""

from contextlib import contextmanager

import pytest
from pymongo.collection import Collection
from pymongo.errors import NetworkTimeout

WRITES = ["update_one", "update_many", "bulk_write", "find_one_and_update", "insert_many"]
WRITES += ["delete_many"]
EVERY_COMMAND = [*WRITES, "aggregate", "find"]


class Killed(BaseException):
    """As a killed process would, it ends the call with no handler in between."""


@contextmanager
def at_step(step, action, commands=WRITES):
    """Run an action once, just before (an even step) or after (an odd one) a command."""
    left = [step]

    def tick():
        left[0] -= 1
        if left[0] == -1:
            action()

    def ticking(real):
        def around(self, *args, **kwargs):
            tick()
            result = real(self, *args, **kwargs)
            tick()
            return result

        return around

    with pytest.MonkeyPatch.context() as patch:
        for name in commands:
            patch.setattr(Collection, name, ticking(getattr(Collection, name)))
        yield


def kill():
    raise Killed


def time_out():
    raise NetworkTimeout("timed out")


def killed_at(step, call, commands=WRITES):
    """Return whether the call got as far as that step, and was killed there."""
    try:
        with at_step(step, kill, commands):
            call()
    except Killed:
        return True
    return False
