"""What the public endpoints share: the collector, and a `Website`'s endpoint for its script.

Anyone on the internet can post to an endpoint. So a post must come from a page of an allowed site,
and its body has a limit. A check refuses a request by raising one of Werkzeug's `HTTPException`s.
"""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable

from pymongo.errors import PyMongoError
from werkzeug import Request, Response
from werkzeug.exceptions import (
    Forbidden,
    HTTPException,
    MethodNotAllowed,
    RequestEntityTooLarge,
    TooManyRequests,
)
from werkzeug.wsgi import LimitedStream

from ...errors import DeclarationError, TrackingError

# The groups are the scheme, the host and the port.
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]{1,255}|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")
_FORWARDED_HOST = re.compile(r'\bhost="?([^";,\s]+)', re.IGNORECASE)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_LOGGED_ORIGINS = 20  # Anyone can make up origins, and could otherwise flood the log.

_log = logging.getLogger("mongoengine_tracking")


def check_functions(**options: object) -> None:
    """Refuse each option of an endpoint that is neither a function nor `None`."""
    for name, function in options.items():
        if function is not None and not callable(function):
            raise DeclarationError(f"{name} must be a function of the request, not {function!r}.")


def answer_post(request: Request, origins: "AllowedOrigins", record: Callable[[], int]) -> Response:
    """Check a post's origin and method, and return the JSON response.

    `record` reads the body and returns how many events it counted. It may refuse the request.
    """
    headers = {"Vary": "Origin", "Allow": "POST, OPTIONS", "X-Content-Type-Options": "nosniff"}
    headers |= origins.cors_headers(request)
    body: dict[str, object]
    try:
        origins.check(request)
        if request.method == "OPTIONS":
            status, body = 200, {}
        elif request.method == "POST":
            status, body = 202, {"recorded": record()}
        else:
            raise MethodNotAllowed(description="Send events with POST.")
    except HTTPException as error:
        status, body = error.code or 400, {"error": error.description}
        if isinstance(error, TooManyRequests):
            headers["Retry-After"] = str(error.retry_after)
    except (PyMongoError, TrackingError):
        _log.exception("Nothing of a post was recorded.")
        status, body = 503, {"error": "The database cannot take events. Nothing was recorded."}
    return Response(json.dumps(body), status, headers, mimetype="application/json")


def read_body(request: Request, max_bytes: int) -> bytes:
    """Return a request's body, or refuse the request with a 413 if the body is too long."""
    if (request.content_length or 0) <= max_bytes:
        # The stream is cut off at its limit, so one more byte shows that the body was longer. If
        # the application has read the body already, the stream is empty and the request has a copy.
        stream = LimitedStream(request.stream, max_bytes + 1, is_max=True)
        body = stream.readall() or request.get_data()
        if len(body) <= max_bytes:
            return body
    raise RequestEntityTooLarge(f"A body holds at most {max_bytes} bytes.")


class AllowedOrigins:
    """The sites whose pages may post: the endpoint's own site, and the other sites given.

    Args:
        other_sites: Their origins, as the application gave them.
        owner: The call that has the option `origins`, for the log.
        own_sites: The origins that a `Website` derives from its domain.
    """

    def __init__(
        self, other_sites: Collection[str], owner: str, own_sites: Iterable[str] = ()
    ) -> None:
        if isinstance(other_sites, str) or not all(isinstance(text, str) for text in other_sites):
            raise DeclarationError(f"origins must be a set of strings, not {other_sites!r}.")
        self._owner = owner
        self._other_sites: set[str] = set()
        for text in (*other_sites, *own_sites):
            origin = _normalize_origin(text)
            if origin is None:
                raise DeclarationError(
                    f"No browser sends the origin {text!r}. Name each site by its scheme, host and "
                    "any port, like 'https://example.com:8443': with no path or wildcard, and a "
                    "non-ASCII host in its xn-- form."
                )
            self._other_sites.add(origin)
        self._logged: set[str | None] = set()

    def cors_headers(self, request: Request) -> dict[str, str]:
        """Return the headers that let a page of another allowed site read the response."""
        origin = request.origin or ""
        if origin not in self._other_sites:
            return {}
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Allow-Credentials": "true",  # `sendBeacon` always sends credentials.
            "Access-Control-Allow-Headers": "Content-Type",
            "Access-Control-Expose-Headers": "Retry-After",
        }

    def check(self, request: Request) -> None:
        """Refuse, with a 403, a request from a page of any other site.

        Leaving out the CORS headers would not be enough. A browser sends a beacon without a
        preflight request, so the events would arrive anyway.
        """
        if request.origin is None or request.headers.get("Sec-Fetch-Site") == "same-origin":
            return
        origin = _normalize_origin(request.origin)
        if origin is not None and (origin in self._other_sites or _is_own_origin(origin, request)):
            return
        self._log_refusal(origin, request)
        raise Forbidden(f"This origin is not among the {self._owner}'s origins.")

    def _log_refusal(self, origin: str | None, request: Request) -> None:
        if origin in self._logged or len(self._logged) >= _MAX_LOGGED_ORIGINS:
            return
        self._logged.add(origin)
        if origin is None:  # Browsers send the origin "null" in these two cases.
            remedy = "serve the page over HTTPS, and outside a sandboxed frame"
        else:
            remedy = (
                f"add {origin!r} to {self._owner}(origins=...), or have the proxy set "
                "X-Forwarded-Host"
            )
        _log.warning(
            "The %s at %.300r refused a post from %.300r. If that is your site, %s.",
            self._owner,
            request.headers.get("Host"),
            request.origin,
            remedy,
        )


def _is_own_origin(origin: str, request: Request) -> bool:
    """Return whether an origin is the site that a request was sent to, before or after a proxy.

    Another site's page cannot forge these headers. A browser sends a preflight request before it
    adds such a header, and the endpoint refuses that preflight.
    """
    scheme = origin.partition(":")[0]
    hosts = [
        request.headers.get("Host", ""),
        *request.headers.get("X-Forwarded-Host", "").split(","),
        *_FORWARDED_HOST.findall(request.headers.get("Forwarded", "")),
    ]
    return any(origin == _normalize_origin(f"{scheme}://{host.strip()}") for host in hosts)


def _normalize_origin(text: str) -> str | None:
    """Return an origin as a browser spells it, or `None` if the text is not a site's origin."""
    match = _ORIGIN.fullmatch(text.lower())
    if match is None:
        return None
    scheme, host, port = match.groups()
    if port is None or int(port) == _DEFAULT_PORTS.get(scheme):
        return f"{scheme}://{host}"
    if not 0 < int(port) < 2**16:
        return None
    return f"{scheme}://{host}:{int(port)}"
