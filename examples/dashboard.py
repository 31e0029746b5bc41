"""A small site with live counts, a button that posts events, and the dashboard at /stats/."""

import argparse
import logging
import math
import random
from datetime import datetime, timedelta, timezone
from decimal import Decimal

from demo_server import connected
from flask import Flask, request, session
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
# Because the dimensions are crossed, the dashboard can show one language's event types, and one
# event type's languages.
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


def may_see_stats(request):
    """Admit only a signed-in administrator, unless the demo has made the dashboard public.

    Do not admit requests by their address. Behind a proxy on the same machine, every visitor's
    request comes from 127.0.0.1.
    """
    if app.config.get("PUBLIC_DEMO"):
        return True
    # The dashboard is mounted outside Flask, so reading the session needs a request context. Your
    # own login view would set session["admin"].
    with app.request_context(request.environ):
        return session.get("admin") is True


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
    authorize=may_see_stats,
)
# The dashboard sits outside the middleware, so that its own polling is not counted.
app.wsgi_app = DispatcherMiddleware(LiveStats(site, requests), {"/stats": stats})


# The rest of the file makes up nine weeks of history, and runs the demo.

URLS = ["/", "/pricing", "/docs", "/blog", "/changelog", "/about", "/docs/install", "/jobs"]
PRICES = {"Starter": Decimal("9.99"), "Team": Decimal("49.50"), "Business": Decimal("199.00")}

rng = random.Random(0)


def pick(options):
    """Choose at random, favouring the first options."""
    weights = [1 / rank for rank in range(1, len(options) + 1)]
    return rng.choices(options, weights)[0]


def generate_history():
    pages = [Page(url=url).save() for url in URLS]
    plans = [Plan(name=name).save() for name in PRICES]
    servers = [Server(name=name).save() for name in ("web-1", "web-2", "db-1")]
    events.total.clear()
    repositories.total.clear()

    now = datetime.now(timezone.utc)
    with buffered():
        for hours_ago in range(9 * 7 * 24):
            at = now - timedelta(hours=hours_ago)
            # Traffic peaks at noon, drops at weekends, and doubles over the nine weeks.
            time_of_day = 1.3 - math.cos(at.hour / 24 * math.tau)
            day_of_week = 1 if at.weekday() < 5 else 0.55
            growth = 2 - hours_ago / 1500
            traffic = time_of_day * day_of_week * growth

            page = pick(pages)
            browser = pick(["Chrome", "Safari", "Firefox", "Edge"])
            page.visits(browsers=browser).add(round(traffic * rng.uniform(16, 48)), at)
            # The other trackers are written less often, so that the demo starts quickly.
            if hours_ago % 4 == 0:
                plan = pick(plans)
                plan.revenue.add(PRICES[plan.name] * round(traffic), at)
                pick(servers).temperature.set(round(rng.gauss(44 + 4 * traffic, 1.5), 1), at)
                generate_events(at, traffic)
            if hours_ago % 24 == 4:
                generate_visitors(page, browser, at, growth)


def generate_events(at, traffic):
    event_id = pick(["search", "download", "signup", "share", "upgrade"])
    count = round(traffic * rng.uniform(4, 24))
    events.total(ids=event_id, types=pick(["view", "click"])).add(count, at)
    language = pick(["JavaScript", "Python", "Ruby"])
    action = pick(["Push", "Issue", "Fork"])
    repositories.total(languages=language, types=action).add(round(traffic * 20), at)


def generate_visitors(page, browser, at, growth):
    for _ in range(round(rng.uniform(80, 120) * growth)):
        page.visitors(browsers=browser).add(rng.randrange(5000), at)
    typical_ms = 150 + 25 * URLS.index(page.url)
    for _ in range(8):
        page.load_ms(browsers=browser).observe(round(rng.gauss(typical_ms, 30)), at)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5000)
    port = parser.parse_args().port
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with connected(Page, Plan, Server):
        generate_history()
        # The demo has no login, so ANYONE who can reach its port sees the dashboard. That is
        # acceptable only because the data is made up. Leave this line out of a real site.
        app.config["PUBLIC_DEMO"] = True
        server = make_server("127.0.0.1", port, app, threaded=True)
        print(f"Serving http://127.0.0.1:{server.port}/ until you press Ctrl+C", flush=True)
        server.serve_forever()
