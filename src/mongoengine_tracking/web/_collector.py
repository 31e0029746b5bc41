"""A WSGI app that records the events that browsers post."""

import json
import logging
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from math import isfinite
from typing import Any

import pymongo
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from pymongo.errors import PyMongoError
from werkzeug import Request, Response, exceptions
from werkzeug.exceptions import (
    BadRequest,
    Forbidden,
    RequestEntityTooLarge,
    TooManyRequests,
    UnprocessableEntity,
)

from .._api.keys import LONGEST_KEY
from .._storage import rows
from .._storage.buffer.blocks import opened
from .._storage.buffer.process import buffer_of
from .._storage.buffer.writes import Block
from .._storage.documents import INT64
from .._storage.refs import DocumentRef
from .._storage.sessions import detached
from .._time.periods import whole_number
from .._time.zones import UTC
from ..errors import DeclarationError, FlushError, InputError, TrackingError, UsageError
from ..events import Rollup, Tail
from ._middleware import WsgiApp

Event = dict[str, Any]

_FIELDS = {"type", "eventId", "data"}


def parse_events(
    body: bytes, types: Collection[str], max_events: int, max_depth: int
) -> list[Event]:
    """Return the events of a body, all of which MongoDB can store, or raise a 4xx."""
    try:
        payload = json.loads(body)
    except RecursionError:
        raise _too_deep(max_depth) from None
    except ValueError as error:
        raise BadRequest(f"The body is not JSON: {error}") from None
    events = payload if isinstance(payload, list) else [payload]
    if len(events) > max_events:
        raise RequestEntityTooLarge(
            f"A request holds at most {max_events} events, not {len(events)}."
        )

    for number, event in enumerate(events, 1):
        if not isinstance(event, dict) or event.keys() - _FIELDS:
            raise UnprocessableEntity(
                f"Event {number} must be an object of type, eventId and data."
            )
        if not isinstance(event.get("type"), str) or event["type"] not in types:
            raise UnprocessableEntity(f"The type of event {number} must be one of {sorted(types)}.")
        if type(event.get("eventId")) not in (str, int) or event["eventId"] == "":
            raise UnprocessableEntity(f"Event {number} needs an eventId: text or a whole number.")
        if not isinstance(event.get("data"), dict | None):
            raise UnprocessableEntity(f"The data of event {number} must be an object.")
        _check_storable(event, 0, max_depth)
    return events


def _check_storable(value: Any, depth: int, max_depth: int) -> None:
    """`data` is at depth 1."""
    if isinstance(value, dict | list):
        if depth > max_depth:
            raise _too_deep(max_depth)
        if isinstance(value, dict) and any("\0" in key for key in value):
            raise UnprocessableEntity("A field's name has a NUL character.")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(item, depth + 1, max_depth)
    elif isinstance(value, str):
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise UnprocessableEntity("Some text has half of a surrogate pair.")
    elif isinstance(value, int):
        if not -INT64 <= value < INT64:
            raise UnprocessableEntity("A whole number does not fit in 64 bits.")
    elif isinstance(value, float) and not isfinite(value):
        raise UnprocessableEntity("A number is not finite.")


def _too_deep(max_depth: int) -> UnprocessableEntity:
    return UnprocessableEntity(f"An event's data is nested more than {max_depth} levels deep.")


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


# One event's keys, by dimension.
Keys = dict[str, list[str]]

OTHER = "(other)"
# The longest wait for the server. A flush may wait twice: for its turn, and for its answer.
_PATIENCE_SECONDS = 2.0


def record(
    rollup: Rollup, tail: Tail | None, events: Sequence[Event], keys: Sequence[Keys], max_ids: int
) -> int:
    """Return how many events are stored or being sent again. If it raises, none ever will be."""
    total, now = rollup.total, UTC.moment(time.time())
    ref = total._store().locate()
    # Detached, or each query would first flush, for as long as PyMongo waits for a server.
    detached(lambda: _check_ready(ref))
    for dimension in rollup.dimensions:
        detached(lambda: _fold_excess(ref, dimension, keys, max_ids))  # noqa: B023

    count, block, recorded, in_doubt = rollup._counting(), Block(), 0, False
    try:
        with opened(block, _PATIENCE_SECONDS):
            for event, each in zip(events, keys, strict=True):
                count(each, rollup.ids_of(event), now)
                recorded += 1
    except TrackingError as error:
        if not recorded:
            raise
        for write, refusal in block.refused.items():
            # If the total was dropped, so were its rows. Adding an id again does no harm.
            if not write.ref.is_side_document and total._store().fmt.main_path in write.trackers:
                raise refusal from None
        # They are stored or soon will be, so a client that sent them again would count twice.
        _log.warning("%s", error)
        in_doubt = isinstance(error, FlushError)

    if tail is not None and not in_doubt:
        try:
            with pymongo.timeout(_PATIENCE_SECONDS):
                tail.extend({"time": now, **event} for event in events)
        except (PyMongoError, TrackingError):
            _log.exception("Events were counted, but not added to the tail.")
    return recorded


def _check_ready(ref: DocumentRef) -> None:
    """Raise unless the server answers and has taken the rollup's earlier writes.

    A buffered write cannot be taken back, so this is the last moment for a plain no.
    """
    with pymongo.timeout(2 * _PATIENCE_SECONDS):
        ref.find({"_id": 1})
    buffer = buffer_of(ref.collections)
    failed = buffer.flush(_PATIENCE_SECONDS)
    buffer.raise_if_kept({w: e for w, e in failed.items() if w.ref.owner_id == ref.owner_id})


def _fold_excess(ref: DocumentRef, dimension: str, keys: Sequence[Keys], max_ids: int) -> None:
    """Replace with `OTHER` each new key that the dimension has no room for."""
    used = list({key: None for each in keys for key in each.get(dimension, ()) if key != OTHER})
    if not used:
        return
    stored, query = (
        ref.collections.rows,
        rows.selector(ref.collections, ref.match["_id"], dimension),
    )
    with pymongo.timeout(_PATIENCE_SECONDS):
        found = stored.find(query | {"key": {"$in": used}}, {"_id": 0, "key": 1})
        known = {row["key"] for row in found}
        if not (new := [key for key in used if key not in known]):
            return
        room = max_ids - stored.count(query | {"key": {"$ne": OTHER}})
    excess = set(new[max(room, 0) :])
    for each in keys:
        each[dimension] = [OTHER if key in excess else key for key in each.get(dimension, ())]


def collector(
    rollup: Rollup,
    types: Collection[str],
    tail: Tail | None = None,
    *,
    origins: Collection[str] = (),
    ignore: Callable[[Request], object] | None = None,
    client: Callable[[Request], object] | None = None,
    max_bytes: int = 65_536,
    max_events: int = 100,
    max_id_length: int = 256,
    max_depth: int = 20,
    max_keys: int = 20,
    max_ids: int = 10_000,
    max_rate: int | None = 6000,
) -> WsgiApp:
    """Make an app whose `POST /events` records all of a request's events, or none.

    Args:
        rollup: The rollup that counts the events.
        types: The values that an event's `type` may have.
        tail: A tail that also keeps the latest events.
        origins: The other sites that may post, like "https://example.com".
        ignore: A function of Werkzeug's request. If it is true, the request is accepted and not
            recorded.
        client: A function of Werkzeug's request that returns whose `max_rate` it spends, such as
            a user's id. Without it, or when it returns `None`, the client is the visitor's address.
        max_bytes: The largest body.
        max_events: The most events in one request.
        max_id_length: The most characters in an id, or in any dimension's key.
        max_depth: The deepest nesting of an event's `data`.
        max_keys: The most keys that one event has in one dimension.
        max_ids: The most distinct keys in each dimension. Past it, a new key counts as "(other)".
        max_rate: The most events from one client in a minute, in each process. `None` is no limit.

    Returns:
        A WSGI app.

    Raises:
        DeclarationError: An option cannot work, such as an origin that no browser sends.

    Example:
        clicks = Rollup("clicks", dimensions={"ids": "eventId"})
        mounts = {"/events": collector(clicks, types={"click"})}
        app.wsgi_app = DispatcherMiddleware(app.wsgi_app, mounts)
    """
    for name, values in (("types", types), ("origins", origins)):
        if isinstance(values, str) or not all(isinstance(value, str) for value in values):
            raise DeclarationError(f"{name} must be a set of strings, not {values!r}.")
    for name, function in (("ignore", ignore), ("client", client)):
        if function is not None and not callable(function):
            raise DeclarationError(f"{name} must be a function of the request, not {function!r}.")
    max_events = whole_number(max_events, "max_events", 1, 1000)
    if max_rate is not None:  # No wait would let a larger request through.
        max_events = min(max_events, whole_number(max_rate, "max_rate", 1))
    return _Collector(
        rollup,
        frozenset(types),
        tail,
        Origins(origins),
        ignore,
        Clients(client),
        whole_number(max_bytes, "max_bytes", 1),
        max_events,
        whole_number(max_id_length, "max_id_length", 1, LONGEST_KEY),
        whole_number(max_depth, "max_depth", 1, 90),  # MongoDB stops at 100.
        whole_number(max_keys, "max_keys", 1),
        whole_number(max_ids, "max_ids", 1),
        None if max_rate is None else RateLimit(max_rate),
    )


@dataclass(frozen=True)
class _Collector:
    rollup: Rollup
    types: frozenset[str]
    tail: Tail | None
    origins: Origins
    ignore: Callable[[Request], object] | None
    clients: Clients
    max_bytes: int
    max_events: int
    max_id_length: int
    max_depth: int
    max_keys: int
    max_ids: int
    rate: RateLimit | None

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        headers = {"Vary": "Origin", "Allow": "POST, OPTIONS", "X-Content-Type-Options": "nosniff"}
        origin = request.origin or ""
        if origin in self.origins.others:
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Allow-Credentials"] = "true"  # `sendBeacon` always sends them.
            headers["Access-Control-Allow-Headers"] = "Content-Type"
            headers["Access-Control-Expose-Headers"] = "Retry-After"
        try:
            status, body = self._handle(request)
        except exceptions.HTTPException as error:
            status, body = error.code or 400, {"error": error.description}
            if isinstance(error, exceptions.TooManyRequests):
                headers["Retry-After"] = str(error.retry_after)
        except (PyMongoError, TrackingError):
            _log.exception("The collector recorded nothing of a request.")
            status, body = 503, {"error": "The database cannot take events. Nothing was recorded."}
        response = Response(json.dumps(body), status, headers, mimetype="application/json")
        return response(environ, start_response)

    def _handle(self, request: Request) -> tuple[int, dict[str, Any]]:
        # The app may be mounted at /events itself.
        if request.path not in ("/", "/events"):
            raise exceptions.NotFound("Post events to /events.")
        self.origins.check(request)
        if request.method == "OPTIONS":
            return 200, {}
        if request.method != "POST":
            raise exceptions.MethodNotAllowed(description="Send events with POST.")

        events = parse_events(self._body(request), self.types, self.max_events, self.max_depth)
        if not events or (self.ignore and self.ignore(request)):
            return 202, {"recorded": 0}
        keys = [self._keys(event) for event in events]
        if self.rate:
            self.rate.spend(self.clients.name_of(request), len(events))
        return 202, {"recorded": record(self.rollup, self.tail, events, keys, self.max_ids)}

    def _body(self, request: Request) -> bytes:
        # One byte more, since Werkzeug cuts a body of unknown length off at the limit.
        request.max_content_length = self.max_bytes + 1
        if (request.content_length or 0) <= self.max_bytes:
            body = request.get_data()
            if len(body) <= self.max_bytes:
                return body
        raise exceptions.RequestEntityTooLarge(f"A body holds at most {self.max_bytes} bytes.")

    def _keys(self, event: Event) -> Keys:
        """Return an event's keys, once they are known to be within the limits."""
        try:
            keys = self.rollup.keys_of(event)
            self.rollup.ids_of(event)
        except (InputError, UsageError) as error:
            raise exceptions.UnprocessableEntity(
                "A value is too long, or of the wrong kind, to be a key."
            ) from error
        for texts in ([str(event["eventId"])], *keys.values()):
            if len(texts) > self.max_keys:
                raise exceptions.UnprocessableEntity(f"A list holds at most {self.max_keys} keys.")
            if any(len(text) > self.max_id_length for text in texts):
                raise exceptions.UnprocessableEntity(
                    f"An id or a key has more than {self.max_id_length} characters."
                )
        return keys
