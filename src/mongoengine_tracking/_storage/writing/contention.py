"""How long a guarded write waits for other writers, and when it gives up."""

import time
from random import SystemRandom

from ...errors import RefusedError
from ..server.refs import DocumentRef

# An attempt fails only because another writer has got ahead, so the writers as a whole always
# make progress, and the limit can be high.
MAX_ATTEMPTS = 200

# A wait is at most this many times as long as the attempt before it.
_FIRST_WAIT_IN_ATTEMPTS = 48
_LATER_WAIT_IN_ATTEMPTS = 8
MAX_WAIT_SECONDS = 5.0

_chance = SystemRandom()  # Forked workers would all draw the same numbers from a seeded generator.


class Backoff:
    """The waits of one call that finds another writer spilling the ledger.

    Each spill makes every write that is under way start again. So the fewer writers are under way
    together, the less work is wasted, and the first wait is long enough to thin the writers out.
    Later waits last about as long as a spill, so that a call which has waited gets its turn.

    Waits are measured in attempts, which makes them suit a fast server and a slow server alike.
    """

    def __init__(self) -> None:
        self._attempt_began = time.monotonic()
        self._wait_in_attempts = _FIRST_WAIT_IN_ATTEMPTS

    def wait(self) -> None:
        attempt_seconds = time.monotonic() - self._attempt_began
        longest = min(attempt_seconds * self._wait_in_attempts, MAX_WAIT_SECONDS)
        time.sleep(_chance.uniform(longest / 2, longest))  # The writers must not return together.
        self._attempt_began = time.monotonic()
        self._wait_in_attempts = _LATER_WAIT_IN_ATTEMPTS


def contention_error(ref: DocumentRef) -> RefusedError:
    return RefusedError(
        f"Other writers kept changing {ref.label}, so nothing was counted. Try again."
    )
