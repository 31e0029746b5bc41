"""An endpoint's limit on how many events each client may post.

A *client* is whatever the application names, or else the visitor's IP address. Behind a proxy, that
address comes from a header, which is believed only where a visitor cannot have forged it.
"""

import logging
import math
import re
import time
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from werkzeug import Request
from werkzeug.exceptions import TooManyRequests

# The networks in which a site's own proxy can be. Python's `is_private` leaves out 100.64.0.0/10,
# which hosting providers use internally.
_PRIVATE_NETWORKS = [
    ip_network("10.0.0.0/8"),
    ip_network("172.16.0.0/12"),
    ip_network("192.168.0.0/16"),
    ip_network("100.64.0.0/10"),
    ip_network("fc00::/7"),
    # Loopback
    ip_network("127.0.0.0/8"),
    ip_network("::1/128"),
    # Link-local
    ip_network("169.254.0.0/16"),
    ip_network("fe80::/10"),
]
# Some proxies write 192.0.2.7:50001 or [2001:db8::1]:50001, with a new port for each connection.
_ADDRESS_WITH_PORT = re.compile(r"(?P<ipv4>[\d.]+):\d+|\[(?P<ipv6>.+)\](?::\d+)?")

_log = logging.getLogger("mongoengine_tracking")


class RateLimit:
    """Allows each client a number of events a minute, counted in this process's memory."""

    def __init__(self, events_per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(events_per_minute)
        self._has_warned = False

    @cached_property
    def _limiter(self) -> FixedWindowRateLimiter:
        """The limiter, which is created at the first post because its storage starts a thread.

        If uWSGI forked a worker while that thread ran, the worker would hang at exit, waiting for
        a thread that it does not have.
        """
        # A fixed window knows exactly when it ends and, unlike a moving one, forgets old clients.
        return FixedWindowRateLimiter(MemoryStorage())

    def spend(self, request: Request, name: object, event_count: int) -> None:
        """Charge events to the allowance of a request's client, or refuse them all with a 429.

        `name` is what the application calls the client. With `None`, the address decides.
        """
        client = self._network_of(request) if name is None else str(name)
        limiter = self._limiter
        # `hit` alone would also charge for the events that it refuses.
        has_room = limiter.test(self._limit, client, cost=event_count)
        if has_room and limiter.hit(self._limit, client, cost=event_count):
            return
        seconds = limiter.get_window_stats(self._limit, client).reset_time - time.time()
        raise TooManyRequests(
            f"A client may post {self._limit.amount} events a minute. Nothing was recorded.",
            retry_after=max(1, math.ceil(seconds)),
        )

    def _network_of(self, request: Request) -> str:
        """Return the client of a request that the application has not named."""
        address = self._visitor_address(request)
        if isinstance(address, IPv6Address):
            # One subscriber gets a whole /64 network, and may use any address in it.
            return str(ip_network((address.packed, 64), strict=False))
        return str(address)

    def _visitor_address(self, request: Request) -> IPv4Address | IPv6Address | None:
        """Return the address that the site's own proxy reports, or else that of the connection."""
        remote = parse_address(request.remote_addr or "")
        # The nearest proxy wrote the last entry. The client itself can write the earlier entries.
        forwarded = parse_address(request.headers.get("X-Forwarded-For", "").rpartition(",")[2])
        if forwarded is None or forwarded == remote or _was_set_by_proxy_fix(request):
            return remote
        # A connection without an address came through a Unix socket, and so from this machine.
        if remote is None or any(remote in network for network in _PRIVATE_NETWORKS):
            return forwarded
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "X-Forwarded-For was ignored for max_rate, because it did not come from a private "
                "address. If your proxy sent it, all of that proxy's visitors share one max_rate: "
                "wrap the app in Werkzeug's ProxyFix, or pass client=, a function of the request."
            )
        return remote


def _was_set_by_proxy_fix(request: Request) -> bool:
    """Return whether `ProxyFix` has already put the visitor's address in `remote_addr`.

    That address may itself be private, and must not be mistaken for a proxy's.
    """
    original = request.environ.get("werkzeug.proxy_fix.orig")
    return original is not None and original["REMOTE_ADDR"] != request.remote_addr


def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Return the IP address in a text, the same for every spelling, or `None` if it has none."""
    text = text.strip()
    if match := _ADDRESS_WITH_PORT.fullmatch(text):
        text = match["ipv4"] or match["ipv6"]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address
