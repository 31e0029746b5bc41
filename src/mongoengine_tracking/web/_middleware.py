"""WSGI and ASGI middleware that counts requests in a `LiveCounter`.

Counting must never slow a request or make it fail. A live counter only writes to the buffer, and
any error that it raises is logged here and not passed on.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import TYPE_CHECKING

from .._storage.buffer.process import flush_at_exit
from ..errors import DeclarationError
from ..events import LiveCounter

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment

# The types of ASGI. A connection's scope has the same type as a message.
_Message = MutableMapping[str, object]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
AsgiApplication = Callable[[_Message, _Receive, _Send], Awaitable[None]]

_SECONDS_BETWEEN_ERROR_LOGS = 60

_log = logging.getLogger("mongoengine_tracking")


class _RequestCounting:
    """The part that the two middlewares share."""

    def __init__(self, live: LiveCounter) -> None:
        if not isinstance(live, LiveCounter):
            raise DeclarationError(
                f"{type(self).__name__} counts in a LiveCounter, not in {live!r:.100}. "
                "Pass one such as LiveCounter('requests')."
            )
        self.live = live
        self._next_log_at = 0.0

    def _count_request(self) -> None:
        try:
            self.live.inc()
        except Exception:
            # During an outage every request fails in the same way, which would flood the log.
            if time.monotonic() >= self._next_log_at:
                self._next_log_at = time.monotonic() + _SECONDS_BETWEEN_ERROR_LOGS
                _log.exception("Requests are being served but not counted.")


class LiveStats(_RequestCounting):
    """WSGI middleware that counts each request as it arrives.

    It never waits for the database, never fails a request, and does not touch the response. If a
    request cannot be counted, the error is logged, at most once a minute.

    In Flask, write `app.wsgi_app = LiveStats(app.wsgi_app, live)`. In Django's `wsgi.py`, write
    `application = LiveStats(get_wsgi_application(), live)`.

    Args:
        app: The WSGI application to wrap.
        live: The live counter that counts the requests.

    Attributes:
        app: The wrapped application.
        live: The live counter.

    Examples:
        >>> from flask import Flask
        >>> from mongoengine_tracking.events import LiveCounter
        >>> from mongoengine_tracking.web import LiveStats
        >>> live = LiveCounter("requests")
        >>> app = Flask("site")
        >>> app.wsgi_app = LiveStats(app.wsgi_app, live)
        >>> response = app.test_client().get("/")
        >>> live.last_minutes(1)
        [1]
    """

    def __init__(self, app: WSGIApplication, live: LiveCounter) -> None:
        super().__init__(live)
        self.app = app

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Count a request, and pass it to the application."""
        self._count_request()
        return self.app(environ, start_response)


class AsgiLiveStats(_RequestCounting):
    """ASGI middleware that counts each HTTP request as it arrives.

    It never waits for the database during a request, never fails a request, and does not touch
    responses or websockets. If a request cannot be counted, the error is logged, at most once a
    minute.

    At shutdown it flushes all of the process's buffered writes. It does so before the
    application's own shutdown handler runs, so that handler may disconnect from MongoDB, and again
    afterwards. If the application declines the lifespan protocol, as Django does, the middleware
    answers the server in its place.

    Args:
        app: The ASGI application to wrap.
        live: The live counter that counts the requests.

    Attributes:
        app: The wrapped application.
        live: The live counter.

    Examples:
        >>> from starlette.applications import Starlette
        >>> from mongoengine_tracking.events import LiveCounter
        >>> from mongoengine_tracking.web import AsgiLiveStats
        >>> app = AsgiLiveStats(Starlette(), LiveCounter("requests"))
    """

    def __init__(self, app: AsgiApplication, live: LiveCounter) -> None:
        super().__init__(live)
        self.app = app

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        """Count a connection if it is an HTTP request, and pass it to the application."""
        if scope["type"] == "lifespan":
            await self._run_lifespan(scope, receive, send)
            return
        if scope["type"] == "http":
            self._count_request()
        await self.app(scope, receive, send)

    async def _run_lifespan(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        """Run the application's startup and shutdown, and flush the buffers at shutdown.

        After shutdown, uvicorn ends the process with a signal, so `atexit` handlers do not run.
        The flushes block the event loop on purpose, so that the server cannot exit before they end.
        """
        app_uses_lifespan = False

        async def receive_and_flush() -> _Message:
            nonlocal app_uses_lifespan
            app_uses_lifespan = True
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                flush_at_exit()  # The application may disconnect when it gets this message.
            return message

        async def flush_and_send(message: _Message) -> None:
            if message["type"] != "lifespan.startup.complete":
                flush_at_exit()  # The application may have counted more while it shut down.
            await send(message)

        try:
            await self.app(scope, receive_and_flush, flush_and_send)
        except Exception:
            # Raising before the first `receive` is how an application declines the protocol.
            if app_uses_lifespan:
                flush_at_exit()
                raise
        if not app_uses_lifespan:
            for _ in ("startup", "shutdown"):
                message = await receive_and_flush()
                await send({"type": f"{message['type']}.complete"})
