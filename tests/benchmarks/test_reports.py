"""Reports against the same questions put to raw events."""

import gc
import time
from statistics import median
from typing import NamedTuple

import pytest
from werkzeug.test import Client

from mongoengine_tracking import use_timezone
from mongoengine_tracking.web import dashboard
from tests.benchmarks import sites
from tests.benchmarks.sites import Article, RawEvents

HEADING = "Reports"
NEW_YORK = "America/New_York"
ZONES = NEW_YORK, "Asia/Kolkata"

WEEK = "`top(10, days=7)`"
ALL_TIME = "`top(10)` of all time"
MONTH = "the site's `last_days(30)`"
COUNTRIES = "`countries.top(10, days=30)`"
VISITORS = "the site's visitors in 30 days"
BY_DAY = "the site's visitors on each of 30 days"
TOP_VISITORS = "the top ten pages by visitors in 30 days"
PERCENTILE = "the site's 95th percentile in 30 days"
ESTIMATES = VISITORS, BY_DAY, TOP_VISITORS, PERCENTILE

# How many times faster than the raw events. The floors are for New York and for Kolkata.
BOUNDS = {
    "long tail": {
        WEEK: {"floor": (4.4, 3.6), "goal": 3},
        ALL_TIME: {"floor": 1.2, "goal": 1},
        MONTH: {"floor": (23, 12), "goal": 20},
        COUNTRIES: {"floor": 1.75, "goal": 2},
        VISITORS: {"floor": 6, "goal": 5},
        BY_DAY: {"floor": 9, "goal": 5},
        TOP_VISITORS: {"floor": 7.5, "goal": 5},
        PERCENTILE: {"floor": 6.3, "goal": 2},
    },
    "busy": {
        WEEK: {"floor": (5.8, 5), "goal": 10},
        ALL_TIME: {"floor": 2, "goal": 1},
        MONTH: {"floor": (92, 31), "goal": 100},
        COUNTRIES: {"floor": 16.5, "goal": 10},
        VISITORS: {"floor": 58, "goal": 15},
        BY_DAY: {"floor": 27, "goal": 15},
        TOP_VISITORS: {"floor": 58, "goal": 15},
        PERCENTILE: {"floor": 33, "goal": 5},
    },
}


def calls_for_each_report(raw):
    views = Article.views.across(Article.objects)
    urls_only = Article.views.across(Article.objects.only("url"))
    visitors = Article.visitors.across(Article.objects)
    load_time = Article.load_time.across(Article.objects)
    return {
        WEEK: {
            "ours": lambda: views.top(10, days=7),
            "raw": lambda: raw.top_pages(7),
            "urls only": lambda: urls_only.top(10, days=7),
        },
        ALL_TIME: {"ours": views.top, "raw": raw.top_pages},
        MONTH: {"ours": lambda: views.last_days(30), "raw": lambda: raw.last_days(30)},
        COUNTRIES: {
            "ours": lambda: views.countries.top(10, days=30),
            "raw": lambda: raw.top_countries(30),
        },
        VISITORS: {
            "ours": lambda: visitors.overall(days=30),
            "raw": lambda: raw.visitors(30),
        },
        BY_DAY: {"ours": lambda: visitors.last_days(30), "raw": lambda: raw.visitors_by_day(30)},
        TOP_VISITORS: {
            "ours": lambda: visitors.top(10, days=30),
            "raw": lambda: raw.top_pages_by_visitors(30),
        },
        PERCENTILE: {"ours": lambda: load_time.overall(days=30), "raw": lambda: raw.percentile(30)},
    }


class Cost(NamedTuple):
    """What one call takes. Times are milliseconds, and all but `wall` are CPU times."""

    wall: float
    client: float
    server: float
    kilobytes: float


def used_by_server(db):
    """Return the server's milliseconds of CPU time so far, and the kilobytes that it has sent."""
    status = db.command("serverStatus")
    cpu = status["extra_info"]["user_time_us"] + status["extra_info"]["system_time_us"]
    return cpu / 1000, status["network"]["bytesOut"] / 1000


def take_turn(db, call):
    """Return a call's answer and its cost. A quick call is repeated, so that it is not noise."""
    gc.collect(1)
    idle, before = used_by_server(db), used_by_server(db)
    calls, wall, start, cpu = 0, 0, time.perf_counter(), time.process_time()
    while wall < 0.25:
        answer = call()
        calls, wall = calls + 1, time.perf_counter() - start
    cpu, after = time.process_time() - cpu, used_by_server(db)
    # Asking costs something too, and `before - idle` is how much.
    server, kilobytes = (c - b - (b - a) for a, b, c in zip(idle, before, after, strict=True))
    return answer, Cost(*(total / calls for total in (wall * 1000, cpu * 1000, server, kilobytes)))


def compare(db, calls, error):
    """Return each call's median cost, and check that all of the calls give the same answer."""
    turns, answers = {name: [] for name in calls}, {}
    for number in range(7):
        for name in reversed(calls) if number % 2 else calls:
            answers[name], cost = take_turn(db, calls[name])
            turns[name].append(cost)
        if number == 2 and max(costs[-1].wall for costs in turns.values()) > 1000:
            break  # For calls that take seconds, three rounds let the median drop a slow call.
    for answer in answers.values():
        assert comparable(answer) == pytest.approx(comparable(answers["raw"]), rel=error)
    return {name: Cost(*map(median, zip(*costs, strict=True))) for name, costs in turns.items()}


def comparable(answer):
    """Turn a ranking into a dict, with each page's place and address in place of the page."""
    if not isinstance(answer, list) or not isinstance(answer[0], tuple):
        return answer
    return {(n, getattr(entry, "url", entry)): count for n, (entry, count) in enumerate(answer)}


def dashboard_milliseconds(measure):
    client = Client(dashboard(Article, authorize=lambda request: True))
    client.get("/?first=2001-01-01&last=2001-01-01&source=Article&tracker=views&list=id")  # Warms.

    def open_page():
        page = client.get(f"/?zone={NEW_YORK}").text
        assert (page.count("In this range"), page.count("See all<")) == (2, 4)

    return measure({"page": (open_page, 1)}, rounds=3, warm_ups=0).wall["page"] / 1000


@pytest.fixture(params=sites.SITES)
def site(request, db):
    sites.build(db, request.param)
    yield request.param
    db.drop_collection("hits")  # The database's own collections cannot go while this one is there.


def test_a_site(db, measure, report, tabulate, site):
    costs = {}
    for zone in ZONES:
        with use_timezone(zone):
            reports = calls_for_each_report(RawEvents(db, zone))
            costs[zone] = {
                name: compare(db, calls, error=0.03 if name in ESTIMATES else 0)
                for name, calls in reports.items()
            }

    def times_faster(name, call):
        return [costs[zone][name]["raw"].wall / costs[zone][name][call].wall for zone in ZONES]

    for name, bounds in BOUNDS[site].items():
        report(f"{site}: {name}", *times_faster(name, "ours"), **bounds, at_least=True)
        if name == WEEK:
            report('the same on a queryset with `only("url")`', *times_faster(name, "urls only"))
        ours, raw = ([costs[zone][name][call] for zone in ZONES] for call in ("ours", "raw"))
        tabulate(
            {
                "Report": f"{site}: {name}",
                "Server": [cost.server for cost in ours],
                "Client": [cost.client for cost in ours],
                "Kilobytes received": [cost.kilobytes for cost in ours],
                "Server, on raw events": [cost.server for cost in raw],
            }
        )

    if site == "long tail":
        queries = sum(costs[NEW_YORK][name]["raw"].wall for name in BOUNDS[site])
        label = f"{site}: the dashboard's page, against all eight queries"
        report(label, queries / dashboard_milliseconds(measure), floor=4.2, at_least=True)
