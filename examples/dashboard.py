"""A small site with live counts, a button that posts events, and the dashboard at /stats/."""

import argparse
import logging
import math
import random
from datetime import datetime, timedelta, timezone

from demo_server import connected
from flask import Flask
from mongoengine import Document, StringField
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from mongoengine_tracking import Tracking, aggregate, buffered, track
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from mongoengine_tracking.web import LiveStats, collector, dashboard

HOME = """<!doctype html>
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Demo site</title>
<link rel="icon" href="data:,">
<body style="font: 18px system-ui; max-width: 36em; margin: 3em auto; padding: 0 1em">
<h1>Demo site</h1>
<p>Open <a href="/stats/" target="_blank">the dashboard</a> beside this page, then send an event.
   Its five weeks of history are generated; what you do here is real.</p>
<label>Event id <input id="event-id" value="signup"></label>
<button id="send">Send a click</button>
<script>
  document.querySelector("#send").onclick = () => {
    const eventId = document.querySelector("#event-id").value;
    navigator.sendBeacon("/events", JSON.stringify({ type: "click", eventId }));
  };
</script>"""


class Page(Tracking, Document):
    meta = {"collection": "example_dashboard_pages"}
    url = StringField(unique=True)
    visits = track("visits")
    browsers = aggregate()

    def __str__(self):
        return self.url


requests = LiveCounter("example-requests")
events = Rollup("example-events", dimensions={"ids": "eventId", "types": "type"})
latest = Tail("example-latest", size=15)

app = Flask(__name__)


@app.get("/")
def home():
    Page.visits.upsert(url="/").inc()
    return HOME


site = DispatcherMiddleware(app.wsgi_app, {"/events": collector(events, {"click", "view"}, latest)})
stats = dashboard(
    requests,
    latest,
    Page,
    events,
    title="Demo (generated history)",
    authorize=lambda request: request.remote_addr == "127.0.0.1",
)
# The dashboard sits outside the middleware, so that its own polling is not counted.
app.wsgi_app = DispatcherMiddleware(LiveStats(site, requests), {"/stats": stats})


def generate_history():
    chance, now = random.Random(0), datetime.now(timezone.utc)
    urls = ["/", "/pricing", "/docs", "/blog", "/changelog", "/about"]
    pages, total = [Page(url=url).save() for url in urls], events.total
    total.clear()

    def pick(options):
        return chance.choices(options, [1 / rank for rank in range(1, len(options) + 1)])[0]

    with buffered():
        for hours in range(35 * 24):
            at = now - timedelta(hours=hours)
            busy = (1.3 - math.cos(at.hour / 24 * math.tau)) * (1 if at.weekday() < 5 else 0.55)
            busy *= 2 - hours / 840
            for _ in range(2):
                browser = pick(["Chrome", "Safari", "Firefox", "Edge"])
                pick(pages).visits(browsers=browser).add(round(busy * chance.uniform(8, 24)), at)
            name = pick(["search", "download", "signup", "share", "upgrade"])
            total(ids=name, types=pick(["view", "click"])).add(
                round(busy * chance.uniform(1, 6)), at
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5000)
    port = parser.parse_args().port
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with connected(Page):
        generate_history()
        server = make_server("127.0.0.1", port, app, threaded=True)
        print(f"Serving http://127.0.0.1:{server.port}/ until you press Ctrl+C", flush=True)
        server.serve_forever()
