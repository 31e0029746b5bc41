"""The app that the gunicorn test serves."""

import os

from mongoengine import connect

from mongoengine_tracking.events import LiveCounter
from mongoengine_tracking.web import LiveStats


def hello(environ, start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]


connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
app = LiveStats(hello, LiveCounter("gunicorn"))
