"""The app that the uvicorn test serves. It disconnects in its own shutdown."""

import os
from contextlib import asynccontextmanager

from mongoengine import connect, disconnect
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from mongoengine_tracking.events import LiveCounter
from mongoengine_tracking.web import AsgiLiveStats


@asynccontextmanager
async def lifespan(app):
    connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
    yield
    disconnect()


site = Starlette(routes=[Route("/", lambda request: PlainTextResponse("ok"))], lifespan=lifespan)
app = AsgiLiveStats(site, LiveCounter("uvicorn", buffer_seconds=3600))
