"""The collector: a WSGI app that counts, in a rollup, the events that browsers post.

Anyone on the internet can post, so a request passes these checks before anything is counted:

1. The origin: the page that posts must belong to this site, or to a site that was named.
2. The body: it must hold well-formed events that MongoDB can store.
3. The rate: the *client*, which is usually an IP address, must not have posted too many events.

The second check is at the end of this file, and the others are in `_requests/`.
A check refuses a request by raising one of Werkzeug's `HTTPException`s.
"""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pymongo
from pymongo.errors import PyMongoError
from werkzeug import Request
from werkzeug.exceptions import (
    BadRequest,
    NotFound,
    RequestEntityTooLarge,
    UnprocessableEntity,
)

from .._api.keys import LONGEST_KEY
from .._storage.values.bson_values import INT64
from .._time.periods import whole_number
from .._time.zones import UTC
from ..errors import DeclarationError, InputError, TrackingError, UsageError
from ..events import Rollup, ScopedTail, Tail
from ..events._batch import BATCH_TIMEOUT_SECONDS, limited_keys, record_batch
from ..events._rollup import Event, EventKeys
from ._requests.posts import AllowedOrigins, answer_post, check_functions, read_body
from ._requests.rate_limit import RateLimit

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment

_log = logging.getLogger("mongoengine_tracking")


def collector(
    rollup: Rollup,
    types: Collection[str],
    tail: Tail | ScopedTail | None = None,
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
) -> WSGIApplication:
    """Return a WSGI app that records the events that browsers post.

    The app takes a `POST` at `/events` or at its own root. The body is JSON: one event, or a list
    of events. An event has a `type`, an `eventId` that is text or a whole number, and optionally
    an object `data`. Events count at the server's time, and a request's events are either all
    recorded or all refused. The collector does not authenticate, so anyone who can reach it can
    raise a count.

    | Status | Meaning |
    |---|---|
    | 202 | The events were accepted, and `recorded` says how many. Do not send them again. |
    | 429 | The client is past `max_rate`. `Retry-After` gives the seconds to wait. |
    | other 4xx | The request is not valid, and `error` says why. |
    | 503 | The database is unreachable, or refuses the rollup's writes. |

    With any status but 202, nothing was recorded or will be. If the database is unreachable, the
    503 takes less than 5 seconds.

    **Clients.** By default a client is an IPv4 address or an IPv6 /64 network, without any port.
    The last entry of `X-Forwarded-For` is believed only on a connection from a private address,
    because anyone else can forge that header. Private means a Unix socket, loopback, link-local,
    10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10 or fc00::/7. The first header that is
    ignored is logged, with the remedy.

    - With one proxy on a private address, have the proxy append to `X-Forwarded-For`.
    - With a proxy on a public address, or with two proxies, all visitors count as one client. Wrap
      the app in Werkzeug's `ProxyFix` (with `x_for=2` for two), or pass a `client` that reads the
      proxy's own header. Both trust a header, so let only the proxies reach the app.
    - With no proxy, but visitors on a private network who might forge the header, pass
      `client=lambda request: request.remote_addr`.

    **Origins.** The site's own pages need no entry in `origins`. Behind a proxy that rewrites
    `Host`, they are recognised by `Sec-Fetch-Site`, which browsers send over HTTPS, or by
    `X-Forwarded-Host` or `Forwarded`. Any other origin gets a 403. The first 20 refused origins
    are each logged once, with the setting that would admit them.

    Args:
        rollup: The rollup that counts the events. Its paths start at the event, as in `"eventId"`
            or `"data.plan"`.
        types: The values that an event's `type` may have.
        tail: A tail that also gets each event, with its `time`. Events are left out of the tail if
            the database did not confirm their counts in time.
        origins: The other sites that may post, such as `{"https://example.com"}`. An origin has no
            path and no wildcard.
        ignore: A function of Werkzeug's request, such as `is_crawler`. If it returns a true value,
            nothing is recorded, and the response is a 202 with `"recorded": 0`.
        client: A function of Werkzeug's request that returns who the client is for `max_rate`,
            such as a user's id. If it returns `None`, the address decides.
        max_bytes: The largest body, in bytes.
        max_events: The most events in one request, up to 1,000. If `max_rate` is lower, it applies
            instead.
        max_id_length: The most characters in a dimension's key, up to 8,192. An event with a longer
            key counts in the total, in its other dimensions, and under the key `(other)`.
        max_depth: The deepest nesting of an event's `data`, up to 90.
        max_keys: The most keys that one event may have in one dimension. Any further keys count
            together under `(other)`.
        max_ids: The most distinct keys in each dimension. Past this limit, known keys count as
            before, and a new key counts in the total and under the key `(other)`. Clearing a key,
            as in `rollup.ids(key).clear()`, makes room. Requests that race for the last places can
            exceed the limit. Two crossed dimensions can have `max_ids` squared pairs, so lower it
            for those.
        max_rate: The most events from one client in a minute, counted separately in each process.
            `None` means no limit.

    Returns:
        A WSGI app. Mount it beside your application with Werkzeug's `DispatcherMiddleware`.

    Raises:
        DeclarationError: An option cannot work, such as an origin that no browser sends, or
            `rollup` is not a `Rollup`.
        InputError: A limit is out of range.

    Examples:
        >>> from flask import Flask
        >>> from werkzeug.middleware.dispatcher import DispatcherMiddleware
        >>> from mongoengine_tracking.events import Rollup
        >>> from mongoengine_tracking.web import collector
        >>> clicks = Rollup("clicks", dimensions={"ids": "eventId"})
        >>> app = Flask("site")
        >>> mounts = {"/events": collector(clicks, types={"click"})}
        >>> app.wsgi_app = DispatcherMiddleware(app.wsgi_app, mounts)
        >>> app.test_client().post("/events", json={"type": "click", "eventId": "buy"}).json
        {'recorded': 1}
        >>> clicks.ids.today
        {'buy': 1}
    """
    if not isinstance(rollup, Rollup):
        raise DeclarationError(
            f"collector() counts in a Rollup, not in {rollup!r:.100}. Pass one such as "
            "Rollup('clicks', dimensions={'ids': 'eventId'})."
        )
    if not isinstance(tail, Tail | ScopedTail | None):
        raise DeclarationError(f"tail must be a Tail, such as Tail('clicks'), not {tail!r:.100}.")
    if isinstance(types, str) or not all(isinstance(name, str) for name in types):
        raise DeclarationError(f"types must be a set of strings, not {types!r}.")
    check_functions(ignore=ignore, client=client)
    max_events = whole_number(max_events, "max_events", 1, 1000)
    if max_rate is not None:
        # A request with more events than the rate would be told to wait, and never get through.
        max_events = min(max_events, whole_number(max_rate, "max_rate", 1))
    return _Collector(
        rollup=rollup,
        types=frozenset(types),
        tail=tail,
        origins=AllowedOrigins(origins, "collector"),
        ignore=ignore,
        client=client,
        max_bytes=whole_number(max_bytes, "max_bytes", 1),
        max_events=max_events,
        max_id_length=whole_number(max_id_length, "max_id_length", 1, LONGEST_KEY),
        max_depth=whole_number(max_depth, "max_depth", 1, 90),  # MongoDB allows 100 levels.
        max_keys=whole_number(max_keys, "max_keys", 1),
        max_ids=whole_number(max_ids, "max_ids", 1),
        rate_limit=None if max_rate is None else RateLimit(max_rate),
    )


@dataclass(frozen=True)
class _Collector:
    """The WSGI app. `collector()` describes its options."""

    rollup: Rollup
    types: frozenset[str]
    tail: Tail | ScopedTail | None
    origins: AllowedOrigins
    ignore: Callable[[Request], object] | None
    client: Callable[[Request], object] | None
    max_bytes: int
    max_events: int
    max_id_length: int
    max_depth: int
    max_keys: int
    max_ids: int
    rate_limit: RateLimit | None

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        response = answer_post(request, self.origins, partial(self._handle, request))
        return response(environ, start_response)

    def _handle(self, request: Request) -> int:
        """Check a post and record its events. Return how many were recorded."""
        # The path is "/" when the app is itself mounted at /events.
        if request.path not in ("/", "/events"):
            raise NotFound("Post events to /events.")
        body = read_body(request, self.max_bytes)
        events = _parse_events(body, self.types, self.max_events, self.max_depth)
        if not events or (self.ignore and self.ignore(request)):
            return 0
        keys = [self._checked_keys(event) for event in events]
        if self.rate_limit:
            self.rate_limit.spend(request, self.client and self.client(request), len(events))
        return self._record(events, keys)

    def _checked_keys(self, event: Event) -> EventKeys:
        """Return an event's keys, or refuse the request if the rollup could not count the event."""
        try:
            self.rollup.ids_of(event)  # This is called only to check the ids.
            return limited_keys(self.rollup, event, self.max_id_length, self.max_keys)
        except (InputError, UsageError) as error:
            raise UnprocessableEntity(
                "A value is of the wrong kind to be a key, or is too long to be a visitor's id."
            ) from error

    def _record(self, events: list[Event], keys: list[EventKeys]) -> int:
        """Count the events, add them to the tail, and return how many were counted."""
        now = UTC.moment(time.time())
        result = record_batch(self.rollup, events, keys, now, self.max_ids)
        # If the server has not confirmed the counts, the tail would only wait for it again.
        if self.tail is not None and not result.in_doubt:
            try:
                with pymongo.timeout(BATCH_TIMEOUT_SECONDS):
                    self.tail.extend({"time": now, **event} for event in events)
            except (PyMongoError, TrackingError):
                _log.exception("Events were counted, but not added to the tail.")
        return result.recorded


# Checking the body

_EVENT_FIELDS = {"type", "eventId", "data"}


def _parse_events(
    body: bytes, types: Collection[str], max_events: int, max_depth: int
) -> list[Event]:
    """Return the events in a body. Refuse the request if any is malformed or cannot be stored."""
    try:
        payload = json.loads(body)
    except RecursionError:
        raise _too_deep_error(max_depth) from None
    except ValueError as error:
        raise BadRequest(f"The body is not JSON: {error}") from None
    events = payload if isinstance(payload, list) else [payload]
    if len(events) > max_events:
        raise RequestEntityTooLarge(
            f"A request holds at most {max_events} events, not {len(events)}."
        )
    for number, event in enumerate(events, 1):
        _check_fields(event, number, types)
        _check_storable(event, 0, max_depth)
    return events


def _check_fields(event: object, number: int, types: Collection[str]) -> None:
    """Refuse an event with a wrong field. `number` is the event's place in the request, from 1."""
    if not isinstance(event, dict) or event.keys() - _EVENT_FIELDS:
        raise UnprocessableEntity(f"Event {number} must be an object of type, eventId and data.")
    if not isinstance(event.get("type"), str) or event["type"] not in types:
        raise UnprocessableEntity(f"The type of event {number} must be one of {sorted(types)}.")
    # `isinstance` would take a boolean for an `int`.
    if type(event.get("eventId")) not in (str, int) or event["eventId"] == "":
        raise UnprocessableEntity(f"Event {number} needs an eventId: text or a whole number.")
    if not isinstance(event.get("data"), dict | None):
        raise UnprocessableEntity(f"The data of event {number} must be an object.")


def _check_storable(value: object, depth: int, max_depth: int) -> None:
    """Refuse JSON that BSON cannot hold. An event is at depth 0, and its `data` at depth 1."""
    if isinstance(value, dict | list) and depth > max_depth:
        raise _too_deep_error(max_depth)
    if isinstance(value, dict):
        if any("\0" in name for name in value):
            raise UnprocessableEntity("A field's name has a NUL character.")
        for name_or_item in (*value.keys(), *value.values()):
            _check_storable(name_or_item, depth + 1, max_depth)
    elif isinstance(value, list):
        for item in value:
            _check_storable(item, depth + 1, max_depth)
    elif isinstance(value, str):
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise UnprocessableEntity("Some text has half of a surrogate pair.")
    elif isinstance(value, int):
        if not -INT64 <= value < INT64:
            raise UnprocessableEntity("A whole number does not fit in 64 bits.")
    elif isinstance(value, float) and not math.isfinite(value):
        raise UnprocessableEntity("A number is not finite.")


def _too_deep_error(max_depth: int) -> UnprocessableEntity:
    return UnprocessableEntity(f"An event's data is nested more than {max_depth} levels deep.")
