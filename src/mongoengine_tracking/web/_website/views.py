"""`View`: what is known of one view, read from any framework's request or from a beacon."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from werkzeug import Request

from ...errors import UsageError
from .._requests.mounting import FrameworkRequest
from .._requests.rate_limit import parse_address
from .._requests.visitors import agent_of


class View(NamedTuple):
    """A view or a goal. It is never stored or logged, as it has the visitor's address."""

    address: str
    agent: str
    host: str  # The page's host, as `host_of` gives it.
    path: str  # Decoded.
    query: str  # Not decoded.
    referrer: str
    # Only a beacon has these.
    zone: str = ""
    has_touch_screen: bool = False


def view_of_request(request: FrameworkRequest) -> View:
    """Return the view of the page that a request asks for."""
    if isinstance(request, Request):  # Flask
        path = request.root_path + request.path
        query = request.query_string.decode(errors="replace")
        remote = request.remote_addr
    elif hasattr(request, "META"):  # Django
        path = request.path
        query = request.META.get("QUERY_STRING", "")
        remote = request.META.get("REMOTE_ADDR")
    elif hasattr(request, "scope"):  # Starlette and FastAPI
        path = request.scope["path"]
        query = request.scope["query_string"].decode(errors="replace")
        remote = request.client and request.client.host
    else:
        raise UsageError(
            "count() takes the request of Flask, Werkzeug, Django or Starlette first, and not a "
            f"{type(request).__name__}."
        )
    headers = request.headers
    return View(
        _visitor_address(headers.get("X-Forwarded-For", ""), remote),
        agent_of(request),
        host_of("//" + headers.get("Host", "")),
        path,
        query,
        headers.get("Referer", ""),
    )


def view_of_beacon(request: Request, fields: Mapping[str, str]) -> View:
    """Return the view that the script reports, given the fields that it posted."""
    return View(
        _visitor_address(request.headers.get("X-Forwarded-For", ""), request.remote_addr),
        agent_of(request),
        host_of(request.origin or "//" + request.headers.get("Host", "")),
        unquote(fields["path"]),
        fields.get("query", ""),
        fields.get("referrer", ""),
        fields.get("zone", ""),
        fields.get("touch") == "true",
    )


@lru_cache
def host_of(url: str) -> str:
    """Return a URL's host in lower case, without "www." or a port. A malformed URL gives ""."""
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return ""
    return host.removeprefix("www.").removesuffix(".")


def _visitor_address(forwarded_for: str, remote: str | None) -> str:
    """Return the address at which a request began, through any number of proxies and CDNs.

    A client can forge the first entry of `X-Forwarded-For`, so the limit on its rate does not
    believe that entry. Here a forgery gains nothing, as another user agent is a new visitor too.
    """
    if forwarded_for:
        address = parse_address(forwarded_for.partition(",")[0])
        if address is not None:
            return str(address)
    return (remote or "").removeprefix("::ffff:")  # A server that listens on IPv6 adds the prefix.
