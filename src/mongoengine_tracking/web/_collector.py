"""A WSGI app that records the events that browsers post."""

import json
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from pymongo.errors import PyMongoError
from werkzeug import Request, Response, exceptions

from .._api.keys import LONGEST_KEY
from .._time.periods import whole_number
from ..errors import DeclarationError, InputError, TrackingError, UsageError
from ..events import Rollup, Tail
from ._clients import Clients
from ._middleware import WsgiApp
from ._origins import Origins
from ._payload import Event, parse_events
from ._rates import RateLimit
from ._recording import Keys, record

_log = logging.getLogger("mongoengine_tracking")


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
