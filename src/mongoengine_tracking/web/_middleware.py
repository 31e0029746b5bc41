"""Counting requests without ever slowing or failing one."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from .._storage.buffer import flush
from ..errors import TrackingError
from ..events import LiveCounter

WsgiApp = Callable[[dict[str, Any], Any], Iterable[bytes]]

_log = logging.getLogger("mongoengine_tracking")
_QUIET_SECONDS = 60


class _Counting:
    def __init__(self, live: LiveCounter) -> None:
        self.live = live
        self._quiet_until = 0.0

    def _count(self) -> None:
        try:
            self.live.inc()
        except Exception:
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                _log.exception("Requests are being served but not counted.")


class LiveStats(_Counting):
    """WSGI middleware that counts each request as it arrives, and passes it on untouched."""

    def __init__(self, app: WsgiApp, live: LiveCounter) -> None:
        super().__init__(live)
        self.app = app

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        self._count()
        return self.app(environ, start_response)


class AsgiLiveStats(_Counting):
    """ASGI middleware that counts each HTTP request, and passes everything on untouched."""

    def __init__(self, app: Callable[..., Awaitable[None]], live: LiveCounter) -> None:
        super().__init__(live)
        self.app = app

    async def __call__(self, scope: Mapping[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            self._count()
        await self.app(scope, receive, send)
        if scope["type"] == "lifespan":
            # The server is stopping, and uvicorn then ends by its signal, which skips `atexit`.
            # This blocks the loop on purpose, so that the server cannot get there first.
            try:
                flush()
            except TrackingError:
                _log.exception("Could not send the last counts.")
