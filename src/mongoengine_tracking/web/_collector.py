"""A WSGI app that records the events that browsers post."""

import json
import logging
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from pymongo.errors import PyMongoError
from werkzeug import Request, Response, exceptions

from .._api.keys import LONGEST_KEY
from .._storage.buffer.process import buffered
from .._time.periods import whole_number
from .._time.zones import UTC
from ..errors import DeclarationError, FlushError, InputError, TrackingError
from ..events import Rollup, Tail
from ._middleware import WsgiApp
from ._payload import Event, parse_events

_log = logging.getLogger("mongoengine_tracking")


def collector(
    rollup: Rollup,
    types: Collection[str],
    tail: Tail | None = None,
    *,
    origins: Collection[str] = (),
    max_bytes: int = 65_536,
    max_events: int = 100,
    max_id_length: int = 256,
    max_depth: int = 20,
    max_ids: int = 10_000,
) -> WsgiApp:
    """Return an app whose `POST /events` records all of a request's events, or none.

    `origins` names the other sites that may post, like "https://example.com". The two limits on
    ids also apply to the keys of each of the rollup's dimensions.
    """
    for name, values in (("types", types), ("origins", origins)):
        if isinstance(values, str) or not all(isinstance(value, str) for value in values):
            raise DeclarationError(f"{name} must be a set of strings, not {values!r}.")
    if any("://" not in origin for origin in origins):
        raise DeclarationError("Name each origin in full, like 'https://example.com'.")
    return _Collector(
        rollup,
        frozenset(types),
        tail,
        frozenset(origin.rstrip("/").lower() for origin in origins),
        whole_number(max_bytes, "max_bytes", 1),
        whole_number(max_events, "max_events", 1, 1000),
        whole_number(max_id_length, "max_id_length", 1, LONGEST_KEY),
        whole_number(max_depth, "max_depth", 1, 90),  # MongoDB stops at 100.
        whole_number(max_ids, "max_ids", 1),
    )


@dataclass(frozen=True)
class _Collector:
    rollup: Rollup
    types: frozenset[str]
    tail: Tail | None
    origins: frozenset[str]
    max_bytes: int
    max_events: int
    max_id_length: int
    max_depth: int
    max_ids: int

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        headers = {"Vary": "Origin", "Allow": "POST, OPTIONS", "X-Content-Type-Options": "nosniff"}
        origin = request.origin or ""
        if origin in self.origins:
            headers["Access-Control-Allow-Origin"] = origin
            headers["Access-Control-Allow-Credentials"] = "true"  # `sendBeacon` always sends them.
            headers["Access-Control-Allow-Headers"] = "Content-Type"
        try:
            status, body = self._handle(request)
        except exceptions.HTTPException as error:
            status, body = error.code or 400, {"error": error.description}
        except (PyMongoError, TrackingError):
            _log.exception("The collector recorded nothing of a request.")
            status, body = 503, {"error": "The database is unavailable. Nothing was recorded."}
        response = Response(json.dumps(body), status, headers, mimetype="application/json")
        return response(environ, start_response)

    def _handle(self, request: Request) -> tuple[int, dict[str, Any]]:
        # The app may be mounted at /events itself.
        if request.path not in ("/", "/events"):
            raise exceptions.NotFound("Post events to /events.")
        self._check_origin(request)
        if request.method == "OPTIONS":
            return 200, {}
        if request.method != "POST":
            raise exceptions.MethodNotAllowed(description="Send events with POST.")

        events = parse_events(self._body(request), self.types, self.max_events, self.max_depth)
        self._record(events, self._keys(events))
        return 202, {"recorded": len(events)}

    def _check_origin(self, request: Request) -> None:
        """A beacon needs no preflight, so leaving out the CORS headers would not stop one."""
        origin = request.origin
        if origin is None or origin in self.origins:
            return
        same_host = origin.partition("://")[2] == request.headers.get("Host")
        if not same_host and request.headers.get("Sec-Fetch-Site") != "same-origin":
            raise exceptions.Forbidden("This origin is not among the collector's origins.")

    def _body(self, request: Request) -> bytes:
        # One byte more, since Werkzeug cuts a body of unknown length off at the limit.
        request.max_content_length = self.max_bytes + 1
        if (request.content_length or 0) <= self.max_bytes:
            body = request.get_data()
            if len(body) <= self.max_bytes:
                return body
        raise exceptions.RequestEntityTooLarge(f"A body holds at most {self.max_bytes} bytes.")

    def _keys(self, events: list[Event]) -> list[dict[str, str]]:
        """Return each event's keys, once all are known to be within the limits."""
        too_long = exceptions.UnprocessableEntity(
            f"An id or a key has more than {self.max_id_length} characters."
        )
        if any(len(str(event["eventId"])) > self.max_id_length for event in events):
            raise too_long
        try:
            keys = [self.rollup.keys_of(event) for event in events]
        except InputError as error:
            raise exceptions.UnprocessableEntity(
                "A value is too long, or of the wrong kind, to be a key."
            ) from error
        if any(len(key) > self.max_id_length for each in keys for key in each.values()):
            raise too_long
        for dimension in self.rollup.dimensions:
            used = {each[dimension] for each in keys if dimension in each}
            if used and not self.rollup.has_room(dimension, used, self.max_ids):
                raise exceptions.UnprocessableEntity(
                    f"{dimension} has reached its limit of {self.max_ids} distinct ids."
                )
        return keys

    def _record(self, events: list[Event], keys: list[dict[str, str]]) -> None:
        total, now = self.rollup.total, UTC.moment(time.time())
        buffered_all = False
        try:
            with buffered():
                for each in keys:
                    total(**each).inc(now)
                buffered_all = True
        except TrackingError as error:
            if not buffered_all:
                raise
            # They are stored or soon will be, so a client that sent them again would count twice.
            _log.warning("%s", error)
            if isinstance(error, FlushError):
                return
        if self.tail is not None:
            try:
                self.tail.extend({"time": now, **event} for event in events)
            except (PyMongoError, TrackingError):
                _log.exception("Events were counted, but not added to the tail.")
