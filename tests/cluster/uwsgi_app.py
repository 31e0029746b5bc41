"""An application that uWSGI imports once, and then forks into its workers."""

import os

import mongoengine

from mongoengine_tracking import buffered
from mongoengine_tracking.events import Rollup
from mongoengine_tracking.web import collector
from tests.support.helpers import end_pymongo_threads
from tests.support.models import Site

mongoengine.connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard", connect=False)
if os.environ.get("COUNT_AT_IMPORT"):
    Site.slow.upsert(pk="a" * 24).add(int(os.environ["COUNT_AT_IMPORT"]))
    end_pymongo_threads()
hits = Site.visits.upsert(pk="a" * 24)
slow_hits = Site.slow.upsert(pk="a" * 24)


def application(environ, start_response):
    with buffered():
        hits(browsers="firefox").inc()
    slow_hits.inc()
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]


# The last line, so that uWSGI forks while any thread that it starts is still running.
events = collector(Rollup("clicks"), {"click"})
