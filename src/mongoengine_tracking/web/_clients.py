"""Which client a request to the collector comes from."""

import logging
import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from werkzeug import Request

Address = IPv4Address | IPv6Address

# Where a site's own proxy can be. `is_private` would miss 100.64.0.0/10, which hosts use inside.
_PRIVATE_NETWORKS = [
    ip_network(network)
    for network in (
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
        *("127.0.0.0/8", "::1/128"),  # Loopback.
        *("169.254.0.0/16", "fe80::/10"),  # Link-local.
    )
]
# Some proxies write 192.0.2.7:50001 or [2001:db8::1]:50001, with a new port for each connection.
_WITH_PORT = re.compile(r"([\d.]+):\d+|\[(.+)\](?::\d+)?")

_log = logging.getLogger("mongoengine_tracking")


class Clients:
    """Names each request's client: by the application's function, or else by its address."""

    def __init__(self, identify: Callable[[Request], object] | None) -> None:
        self._identify = identify
        self._has_warned = False

    def name_of(self, request: Request) -> str:
        if self._identify is not None:
            name = self._identify(request)
            if name is not None:
                return str(name)
        address = self._address_of(request)
        if isinstance(address, IPv6Address):
            # One subscriber has a whole /64, and may use any address in it.
            return str(ip_network((address.packed, 64), strict=False))
        return str(address)

    def _address_of(self, request: Request) -> Address | None:
        remote = _parse(request.remote_addr or "")
        # The last entry is the one that the nearest proxy saw. A client can write the earlier ones.
        forwarded = _parse(request.headers.get("X-Forwarded-For", "").rpartition(",")[2])
        if forwarded is None or forwarded == remote or _was_set_by_proxy_fix(request):
            return remote
        # A connection without an address came through a Unix socket, and so from this machine.
        if remote is None or any(remote in network for network in _PRIVATE_NETWORKS):
            return forwarded
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "The collector ignored X-Forwarded-For from %s, which is not a private address. "
                "If that is your proxy, all its visitors share one max_rate: wrap the app in "
                "Werkzeug's ProxyFix, or give collector(client=...) a function of the request.",
                remote,
            )
        return remote


def _was_set_by_proxy_fix(request: Request) -> bool:
    """Whether `remote_addr` is already the visitor's, which may itself be a private address."""
    original = request.environ.get("werkzeug.proxy_fix.orig")
    return original is not None and original["REMOTE_ADDR"] != request.remote_addr


def _parse(text: str) -> Address | None:
    """Return the address in some text, in one form however it was spelled, or else `None`."""
    text = text.strip()
    if match := _WITH_PORT.fullmatch(text):
        text = match[1] or match[2]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address
