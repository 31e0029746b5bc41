"""Which sites' pages may post to the collector."""

import logging
import re
from collections.abc import Iterable

from werkzeug import Request
from werkzeug.exceptions import Forbidden

from ..errors import DeclarationError

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]{1,255}|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")
_FORWARDED_HOST = re.compile(r'\bhost="?([^";,\s]+)', re.IGNORECASE)
_DEFAULT_PORTS = {"http": 80, "https": 443}
# Anyone can make up origins, so only this many are logged.
_MOST_LOGGED = 20

_log = logging.getLogger("mongoengine_tracking")


class Origins:
    """The collector's own site, and the `others` that were named."""

    def __init__(self, others: Iterable[str]) -> None:
        self.others = frozenset(map(_declared, others))
        self._logged: set[str | None] = set()

    def check(self, request: Request) -> None:
        """Refuse with 403. A beacon needs no preflight, so no lack of CORS headers stops one."""
        if request.origin is None or request.headers.get("Sec-Fetch-Site") == "same-origin":
            return
        origin = _canonical(request.origin)
        if origin and (origin in self.others or origin in _own(request, origin.split(":")[0])):
            return
        if origin not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(origin)
            remedy = (
                f"add {origin!r} to collector(origins=...), or have the proxy set X-Forwarded-Host"
                if origin
                else "serve the page over HTTPS, and outside a sandboxed frame"
            )
            _log.warning(
                "The collector at %.300r refused a post from %.300r. If that is your site, %s.",
                *(request.headers.get("Host"), request.origin, remedy),
            )
        raise Forbidden("This origin is not among the collector's origins.")


def _own(request: Request, scheme: str) -> set[str | None]:
    """Return the origins that a request was sent to, before and after any proxy.

    Another site's page cannot forge these headers: adding one takes a preflight, which is refused.
    """
    hosts = [
        request.headers.get("Host", ""),
        *request.headers.get("X-Forwarded-Host", "").split(","),
        *_FORWARDED_HOST.findall(request.headers.get("Forwarded", "")),
    ]
    return {_canonical(f"{scheme}://{host.strip()}") for host in hosts}


def _canonical(text: str) -> str | None:
    """Return an origin as a browser spells it, or `None` if no browser would send it."""
    if not (match := _ORIGIN.fullmatch(text.lower())):
        return None
    scheme, host, port = match.groups()
    if port is None or int(port) == _DEFAULT_PORTS.get(scheme):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{int(port)}" if 0 < int(port) < 2**16 else None


def _declared(text: str) -> str:
    if origin := _canonical(text):
        return origin
    raise DeclarationError(
        f"No browser sends the origin {text!r}. Name each site by its scheme, host and any port, "
        "like 'https://example.com:8443': with no path or wildcard, and a non-ASCII host in "
        "its xn-- form."
    )
