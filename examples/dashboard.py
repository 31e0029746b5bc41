"""A small site with live counts, a button that posts events, and the dashboard at /stats/."""

import argparse
import logging
import math
import random
from datetime import datetime, timedelta, timezone
from decimal import Decimal

from demo_server import connected
from flask import Flask, request
from mongoengine import Document, StringField
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from mongoengine_tracking import Tracking, aggregate, buffered, gauge, histogram, track, unique
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from mongoengine_tracking.web import LiveStats, collector, dashboard

HOME = """<!doctype html>
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Demo site</title>
<link rel="icon" href="data:,">
<body style="font: 18px system-ui; max-width: 36em; margin: 3em auto; padding: 0 1em">
<h1>Demo site</h1>
<p>Open <a href="/stats/" target="_blank">the dashboard</a> beside this page, then send an event.
   Its nine weeks of history are generated; what you do here is real.</p>
<p>In its last panel, open a language and then an event type to see the two together.</p>
<label>Event id <input id="event-id" value="signup"></label>
<button id="send">Send a click</button>
<p id="outcome" role="status"></p>
<script>
  document.querySelector("#send").onclick = async () => {
    const eventId = document.querySelector("#event-id").value;
    const body = JSON.stringify({ type: "click", eventId });
    const outcome = document.querySelector("#outcome");
    try {
      const response = await fetch("/events", { method: "POST", body });
      const { error } = await response.json();
      outcome.textContent = response.ok ? "Recorded." : `Not recorded: ${error}`;
    } catch {
      outcome.textContent = "Not recorded: the server gave no usable answer.";
    }
  };
</script>"""


class Page(Tracking, Document):
    meta = {"collection": "example_dashboard_pages"}
    url = StringField(unique=True)
    visits = track("visits")
    visitors = unique()
    load_ms = histogram(percentile=95)
    browsers = aggregate()


class Plan(Tracking, Document):
    meta = {"collection": "example_dashboard_plans"}
    name = StringField(unique=True)
    revenue = track(decimal=True, timezone="America/New_York")


class Server(Tracking, Document):
    meta = {"collection": "example_dashboard_servers"}
    name = StringField(unique=True)
    temperature = gauge()


requests = LiveCounter("example-requests")
events = Rollup("example-events", dimensions={"ids": "eventId", "types": "type"})
# The two dimensions are crossed, so open a language to see its event types, or the other way round.
repositories = Rollup(
    "example-repositories",
    dimensions={"languages": "language", "types": "type"},
    cross=[("languages", "types")],
)
latest = Tail("example-latest", size=15)

app = Flask(__name__)


@app.get("/")
def home():
    Page.visits.upsert(url="/").inc()
    Page.visitors.upsert(url="/").add(request.remote_addr)
    return HOME


site = DispatcherMiddleware(app.wsgi_app, {"/events": collector(events, {"click", "view"}, latest)})
stats = dashboard(
    requests,
    latest,
    Page,
    Plan,
    Server,
    events,
    repositories,
    title="Demo (generated history)",
    authorize=lambda request: request.remote_addr == "127.0.0.1",
)
# The dashboard sits outside the middleware, so that its own polling is not counted.
app.wsgi_app = DispatcherMiddleware(LiveStats(site, requests), {"/stats": stats})


def generate_history():
    chance, now = random.Random(0), datetime.now(timezone.utc)
    urls = ["/", "/pricing", "/docs", "/blog", "/changelog", "/about", "/docs/install", "/jobs"]
    pages = [Page(url=url).save() for url in urls]
    prices = {"Starter": "9.99", "Team": "49.50", "Business": "199.00"}
    plans = [Plan(name=name).save() for name in prices]
    servers = [Server(name=name).save() for name in ("web-1", "web-2", "db-1")]
    events.total.clear()
    repositories.total.clear()

    def pick(options):
        return chance.choices(options, [1 / rank for rank in range(1, len(options) + 1)])[0]

    with buffered():
        for hours in range(63 * 24):
            at = now - timedelta(hours=hours)
            busy = (1.3 - math.cos(at.hour / 24 * math.tau)) * (1 if at.weekday() < 5 else 0.55)
            busy *= 2 - hours / 1500
            page, browser = pick(pages), pick(["Chrome", "Safari", "Firefox", "Edge"])
            page.visits(browsers=browser).add(round(busy * chance.uniform(16, 48)), at)
            if hours % 4:  # The other trackers get less history, so that the demo starts soon.
                continue
            plan = pick(plans)
            plan.revenue.add(Decimal(prices[plan.name]) * round(busy), at)
            pick(servers).temperature.set(round(chance.gauss(44 + 4 * busy, 1.5), 1), at)
            name = pick(["search", "download", "signup", "share", "upgrade"])
            clicks = round(busy * chance.uniform(4, 24))
            events.total(ids=name, types=pick(["view", "click"])).add(clicks, at)
            language = pick(["JavaScript", "Python", "Ruby"])
            action = pick(["Push", "Issue", "Fork"])
            repositories.total(languages=language, types=action).add(round(busy * 20), at)
            if hours % 24 != 4:
                continue
            for _ in range(round(chance.uniform(80, 120) * (2 - hours / 1500))):
                page.visitors(browsers=browser).add(chance.randrange(5000), at)
            for _ in range(8):
                typical = 150 + 25 * pages.index(page)
                page.load_ms(browsers=browser).observe(round(chance.gauss(typical, 30)), at)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5000)
    port = parser.parse_args().port
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with connected(Page, Plan, Server):
        generate_history()
        server = make_server("127.0.0.1", port, app, threaded=True)
        print(f"Serving http://127.0.0.1:{server.port}/ until you press Ctrl+C", flush=True)
        server.serve_forever()
