"""Limiting how many events each client posts."""

import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from werkzeug import Request
from werkzeug.exceptions import TooManyRequests

_LONGEST_ADDRESS = 64


class RateLimit:
    """So many events a minute for each client, counted in this process's memory."""

    def __init__(self, per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(per_minute)
        # A fixed window knows just when it ends, and unlike a moving one it forgets old clients.
        self._windows = FixedWindowRateLimiter(MemoryStorage())

    def spend(self, request: Request, events: int) -> None:
        """Take some events from a client's allowance, or refuse with 429 and take none."""
        # The last address is the one that our own proxy saw. A client can write the earlier ones.
        client = "".join(request.access_route[-1:])[:_LONGEST_ADDRESS]
        windows, limit = self._windows, self._limit
        # `hit` alone would also charge for what it refuses.
        if windows.test(limit, client, cost=events) and windows.hit(limit, client, cost=events):
            return
        seconds = windows.get_window_stats(limit, client).reset_time - time.time()
        raise TooManyRequests(
            f"A client may post {limit.amount} events a minute. Nothing was recorded.",
            retry_after=max(1, math.ceil(seconds)),
        )
