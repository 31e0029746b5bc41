"""Stopping a call at each of its commands in turn."""

from contextlib import contextmanager
from itertools import count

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


class Step:
    """`with step(action, ...):` runs the action at one step of the block, as `at_step` does."""

    def __init__(self, number, commands):
        self.number, self.commands, self.was_reached = number, commands, False

    def __call__(self, action, *arguments):
        def act():
            self.was_reached = True
            action(*arguments)

        return at_step(self.number, act, self.commands)


def each_step(first=0, *, at_least, before_only=False, commands=EVERY_COMMAND):
    """Yield one `Step` after another, up to the first that its block is too short to reach."""
    for number in count(first, 2 if before_only else 1):
        yield (step := Step(number, commands))
        if not step.was_reached:
            assert number - first >= at_least, f"The call has only {number - first} steps."
            return
