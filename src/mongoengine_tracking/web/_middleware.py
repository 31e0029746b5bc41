"""Counting requests without ever slowing or failing one."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from .._storage.buffer.process import flush_at_exit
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
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _lifespan(self, scope: Mapping[str, Any], receive: Any, send: Any) -> None:
        """Flush at shutdown, after which uvicorn ends by its signal and skips `atexit`.

        The flushes block the loop on purpose, so that the server cannot end first.
        """
        listening = False

        async def listen() -> Any:
            nonlocal listening
            listening = True
            event = await receive()
            if event["type"] == "lifespan.shutdown":
                flush_at_exit()  # Before the app hears of it, and disconnects.
            return event

        async def tell(event: Mapping[str, Any]) -> None:
            if event["type"] != "lifespan.startup.complete":
                flush_at_exit()  # What the app counted on its way out.
            await send(event)

        try:
            await self.app(scope, listen, tell)
        except Exception:
            if listening:
                flush_at_exit()
                raise
        if not listening:  # The app declines the protocol, as Django does, so stand in for it.
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await listen())['type']}.complete"})
