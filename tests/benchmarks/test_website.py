"""A `Website`: what a view costs its request and its flush, the dashboard, and a flood of paths."""

import io
import sys
import time
from datetime import datetime, timedelta, timezone
from functools import partial
from itertools import islice
from urllib.parse import urlencode

import flask
import pytest
import starlette.requests
from mongoengine import Document
from werkzeug import Request
from werkzeug.test import Client

from mongoengine_tracking import Tracking, aggregate, buffered, flush, track, unique
from mongoengine_tracking._storage.buffer import collection
from mongoengine_tracking.web import dashboard
from tests.benchmarks.data import PEAK, raw_write
from tests.benchmarks.sites import RawEvents, store_hits
from tests.benchmarks.visits import environ_of, replay, views
from tests.support.helpers import finish, start_script
from tests.web.website_support import headlines, rankings, website

HEADING = "A website"
ZONE = "America/New_York"
CALLS, SECONDS = 200, 29 * 86_400
SIZES = 150_000, 1_500_000
# The dashboard's pages, by their days and the figure that they rank by.
PAGES = (30, "views"), (30, "visitors"), (7, "views"), (7, "visitors")
FLUSH_SECONDS = 2  # A website's default. The timer is off here, so that each flush can be timed.


class Story(Tracking, Document):
    views = track()
    readers = unique()
    referrers = aggregate()


def scope_of(environ):
    """Return a WSGI environment as an ASGI scope."""
    headers = [(name.lower().encode(), text.encode()) for name, text in Request(environ).headers]
    scope = {"type": "http", "method": "GET", "path": environ["PATH_INFO"], "headers": headers}
    return scope | {"query_string": environ["QUERY_STRING"].encode(), "client": ("127.0.0.1", 1)}


def beacon_of(environ, token):
    fields = {"path": environ["PATH_INFO"], "query": environ["QUERY_STRING"], "token": token}
    fields |= {"referrer": environ["HTTP_REFERER"], "zone": "Europe/Madrid", "touch": "false"}
    body = urlencode(fields).encode()
    post = {"REQUEST_METHOD": "POST", "PATH_INFO": "/event", "CONTENT_LENGTH": str(len(body))}
    return environ | post | {"HTTP_ORIGIN": "https://example.com", "wsgi.input": io.BytesIO(body)}


def test_a_view_in_its_request(db, django_settings, measure, report):
    """Each call has a new request and a newly loaded document, as it would in an application."""
    from django.core.handlers.wsgi import WSGIRequest

    site, traffic, app = website(max_rate=10**6), views(10**6, 0, 1), flask.Flask("site")
    Story.objects.insert([Story() for _ in range(CALLS)])
    inputs = {}

    def count(request, story):
        assert site.count(request, story.views, story.readers)

    def in_flask(action, context, story):
        with context:
            action(flask.request, story)

    def post(environ, story):
        assert b"".join(site(environ, lambda *_: None)) == b'{"recorded": 1}'

    def flask_context(environ, story):
        return app.request_context(environ)

    # Each contender's action, and how its request is made beforehand.
    cases = {
        "Flask": (partial(in_flask, count), flask_context),
        "Flask alone": (partial(in_flask, lambda request, story: None), flask_context),
        "Django": (count, lambda environ, _: WSGIRequest(environ | {"wsgi.input": io.BytesIO()})),
        "Starlette": (count, lambda environ, _: starlette.requests.Request(scope_of(environ))),
        "post": (post, lambda env, story: beacon_of(env, site.token(story.views, story.readers))),
        "token": (lambda _, story: site.token(story.views, story.readers), lambda *_: None),
    }

    def prepare():
        flush()
        for name, (_, request_of) in cases.items():
            pairs = zip(Story.objects.with_tracking(days=1), traffic, strict=False)
            inputs[name] = [(request_of(environ_of(view), story), story) for story, view in pairs]

    def call(name):
        cases[name][0](*inputs[name].pop())

    contenders = {name: (partial(call, name), CALLS) for name in cases}
    contenders["raw"] = raw_write(db.raw), 100
    cpu, _, commands = measure(contenders, rounds=9, warm_ups=2, before_round=prepare)
    cpu["Flask"] -= cpu["Flask alone"]
    assert [commands[name] for name in cases] == [0] * len(cases)
    assert site.views.sum == Story.views.across(Story.objects).sum == 4 * 11 * CALLS
    ratios = [cpu[name] / cpu["raw"] for name in ("Flask", "Django", "Starlette")]
    report("`count` in Flask, Django and Starlette / a raw write, CPU", *ratios, floor=2, goal=2)
    report("the script's post with a token / a raw write, CPU", cpu["post"] / cpu["raw"], floor=4)
    report("`token` / a raw write, CPU", cpu["token"] / cpu["raw"], floor=0.6)


@pytest.fixture
def history(db, monkeypatch):
    """`history(count)` gives a new site with that many views of 29 days, as `db.hits` has them."""

    def build(count):
        site = website(f"views-{count}.example")
        traffic = partial(views, count, time.time() - SECONDS - 600, SECONDS)
        with monkeypatch.context() as patch:
            # With a larger buffer, the emulated server stores the views in minutes, not hours.
            patch.setattr(collection, "CAPACITY", 10_000_000)
            with buffered():
                for view in traffic():
                    replay(site, view)
        db.drop_collection("hits")
        store_hits(db, [{k: v for k, v in view.items() if k != "agent"} for view in traffic()])
        return site

    yield build
    db.drop_collection("hits")  # The database's own collections cannot go while this one is there.


class RawWebsite(RawEvents):
    def dashboard(self, days):
        """Return the figures of a website's panel, by the fastest queries that we could find."""
        since = datetime.now(timezone.utc) - timedelta(minutes=5)
        figures = {
            "totals": self._run(days, *self._visitors_by(None, views=True))[0],
            "days": self.last_days(days),
            "goals": self._run(days, {"$match": {"goal": "signup"}}, self._count_by("$goal")),
            "recent": self.hits.count_documents({"at": {"$gte": since}}),
        }
        # The page is the collection's `metaField`, so the server can skip the other pages' buckets.
        pages = dict(self._top(days, self._count_by("$page"))[:6])
        only_pages = {"$match": {"page": {"$in": list(pages)}}}
        found = self._run(days, only_pages, *self._visitors_by("$page"))
        figures["page"] = [each | {"views": pages[each["_id"]]} for each in found]
        first_six = {"$sort": {"views": -1, "_id": 1}}, {"$limit": 6}
        for name in ("referrer", "campaign", "country", "device", "browser"):
            is_optional = name in ("referrer", "campaign")
            has_key = [{"$match": {name: {"$exists": True}}}] if is_optional else []
            by_key = self._visitors_by(f"${name}", views=True)
            figures[name] = self._run(days, *has_key, *by_key, *first_six)
        return figures


def check_same_figures(page, raw):
    def number(text):
        return int(text.replace(",", ""))

    shown = {caption: number(text) for caption, text in headlines(page).items()}
    assert shown["views"] == raw["totals"]["views"]
    assert shown["visitors"] == pytest.approx(raw["totals"]["n"], rel=0.03)
    *breakdowns, goals = rankings(page).values()
    assert number(goals[0][2]) == raw["goals"][0]["n"]
    names = "page", "referrer", "campaign", "country", "device", "browser"
    for name, rows in zip(names, breakdowns, strict=True):
        expected = sorted(((each["views"], each["n"]) for each in raw[name]), reverse=True)
        assert [(number(row[2]), number(row[1])) for row in rows] == [
            (views, pytest.approx(visitors, rel=0.03)) for views, visitors in expected
        ]


def test_the_dashboard(db, history, measure, report):
    """The pages of a site take turns with those of a site that has ten times the views."""
    pages, raw_walls = {}, {}
    for count in SIZES:
        site = history(count)
        client = Client(dashboard(site, authorize=lambda request: True))
        for days, show in PAGES:
            query = {"source": site.domain, "days": days, "show": show}
            pages[count, days, show] = partial(client.get, "/", query_string=query)
        for days in (30, 7):
            raw_walls[count, days], raw_figures = time_raw_queries(db, days, count, measure)
            check_same_figures(pages[count, days, "views"](), raw_figures)

    cpu, wall, _ = measure({name: (page, 1) for name, page in pages.items()}, rounds=7)
    for count, floors in zip(SIZES, [(48, 34, 18, 13), (315, 165, 84, 42)], strict=True):
        for unit, costs in (("wall", wall), ("CPU", cpu)):
            milliseconds = [costs[count, days, show] / 1000 for days, show in PAGES]
            report(f"{count:,} views: the page, {unit}", *milliseconds, unit="ms")
        ratios = [raw_walls[count, days] / wall[count, days, show] for days, show in PAGES]
        label = f"{count:,} views: how many times faster the page is than the raw queries"
        report(label, *ratios, floor=floors, goal=5, at_least=True)
    small, large = SIZES
    growth = [wall[large, days, show] / wall[small, days, show] for days, show in PAGES]
    label = "the page with ten times the views / the page, wall"
    report(label, *growth, floor=(1.6, 2.2, 1.8, 2.7))


def time_raw_queries(db, days, count, measure):
    """Return the queries' wall time and figures. One round on the larger site takes minutes."""
    raw, figures = RawWebsite(db, ZONE), []
    contenders = {"raw": (lambda: figures.append(raw.dashboard(days)), 1)}
    costs = measure(contenders, rounds=3 if count == SIZES[0] else 1, warm_ups=0)
    return costs.wall["raw"], figures[0]


def test_the_flush(db, history, measure, report):
    site = history(SIZES[0])
    for rate in (1, 200):
        time_flushes(db, site, rate, measure, report)


def time_flushes(db, site, rate, measure, report):
    """Time the flush of two seconds of views, each of which also counts in a document."""
    stories = Story.objects.insert([Story() for _ in range(1000)])
    traffic = views(10**6, time.time(), 1, seed=rate)

    def count_views():
        for view in islice(traffic, rate * FLUSH_SECONDS):
            story = stories[int(view["page"].rpartition("-")[2])]
            site.count(Request(environ_of(view)), story.views, countries=view["country"])

    contenders = {"flush": (flush, 1), "raw": (raw_write(db.raw), 100)}
    cpu, wall, commands = measure(contenders, rounds=21, before_round=count_views)
    for unit, costs in (("CPU", cpu), ("wall", wall)):
        for_each_view = costs["flush"] / (rate * FLUSH_SECONDS) / costs["raw"]
        report(
            f"at {rate} a second, a view's share of the flush / a raw write, {unit}", for_each_view
        )
    report(f"at {rate} a second, the commands of one flush", commands["flush"])


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")
def test_a_million_invented_paths(db, uri, report):
    script = """
    from datetime import datetime, timedelta, timezone
    from werkzeug import Request
    from mongoengine_tracking.web import Website
    site = Website("example.com", secret="a secret for the benchmark")
    hour = datetime.now(timezone.utc) - timedelta(hours=2)

    def count(path, at):
        assert site.count(Request({"REQUEST_METHOD": "GET", "PATH_INFO": path}), at=at)

    count("/", hour)
    flush()
    before = peak()
    for tenth in range(10):
        for number in range(100_000):
            count(f"/invented/{tenth}/{number}", hour)
        print(peak() - before)
    count("/real", hour + timedelta(hours=1))
    pages = site.views.pages.sum
    assert (len(pages), pages["(other)"], pages["/real"]) == (5002, 995_001, 1)
    """
    peaks = list(map(float, finish(start_script(uri, PEAK + script), seconds=1200).split()))
    report("memory for the first 100,000 invented paths", peaks[0], floor=115, unit="MB")
    report("what 900,000 more paths add to that", peaks[-1] - peaks[0], floor=5, unit="MB")
    names = [name for name in db.list_collection_names() if name.startswith("rollups")]
    size = sum(db.command("collStats", name)["size"] for name in names)
    report("the documents that the million paths leave", size / 1e6, floor=6.6, unit="MB")
