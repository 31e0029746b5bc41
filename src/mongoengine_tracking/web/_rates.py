"""Limiting how many events each client posts."""

import math
import time
from functools import cached_property

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from werkzeug.exceptions import TooManyRequests


class RateLimit:
    """So many events a minute for each client, counted in this process's memory."""

    def __init__(self, per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(per_minute)

    @cached_property
    def _windows(self) -> FixedWindowRateLimiter:
        """Made at the first post, because the storage starts a thread.

        A worker that uWSGI forks while that thread runs would wait for it at exit, in vain.
        """
        # A fixed window knows just when it ends, and unlike a moving one it forgets old clients.
        return FixedWindowRateLimiter(MemoryStorage())

    def spend(self, client: str, events: int) -> None:
        """Take some events from a client's allowance, or refuse with 429 and take none."""
        windows, limit = self._windows, self._limit
        # `hit` alone would also charge for what it refuses.
        if windows.test(limit, client, cost=events) and windows.hit(limit, client, cost=events):
            return
        seconds = windows.get_window_stats(limit, client).reset_time - time.time()
        raise TooManyRequests(
            f"A client may post {limit.amount} events a minute. Nothing was recorded.",
            retry_after=max(1, math.ceil(seconds)),
        )
