"""Reports against the same questions put to raw events, and against the last release."""

import time

import pytest

from mongoengine_tracking import use_timezone
from tests.benchmarks import sites
from tests.benchmarks.sites import Article, Publisher, RawEvents
from tests.support.helpers import finish, start_script

ZONES = {"New York": "America/New_York", "Kolkata": "Asia/Kolkata"}

DASHBOARD = """
    import time
    from werkzeug.test import Client
    from mongoengine_tracking.web import dashboard
    from tests.benchmarks.sites import Article
    site = Client(dashboard(Article, authorize=lambda request: True))
    site.get("/?first=2001-01-01&last=2001-01-01&source=Article&tracker=views&list=id")  # Warms up.
    start = time.perf_counter()
    page = site.get("/?zone=America/New_York")
    assert page.text.count("In this range") == 2 and page.text.count("See all<") == 3
    print(time.perf_counter() - start)
"""


def reports(raw):
    """Yield a label, our call, the raw one, and how many times faster ours must be on each site."""
    views = Article.views.across(Article.objects)
    urls_only = Article.views.across(Article.objects.only("url"))
    visitors, publisher = Article.visitors.across(Article.objects), Publisher.objects.get()

    def week(views):
        return lambda: views.top(10, days=7)

    def month():
        return views.last_days(30)

    def people():
        return visitors.overall(days=30)

    yield "top(10, days=7)", week(views), lambda: raw.top_pages(7), (3, 10)
    yield '  the same with only("url")', week(urls_only), lambda: raw.top_pages(7), None
    yield "top(10)", views.top, raw.top_pages, (1, 1)
    yield "last_days(30)", month, lambda: raw.last_days(30), (20, 100)
    yield "  the same against $dateTrunc", month, lambda: raw.last_days_as_usual(30), None
    yield (
        "countries.top(10, days=30)",
        lambda: views.countries.top(10, days=30),
        lambda: raw.top_countries(30),
        (2, 10),
    )
    yield "visitors in 30 days", people, lambda: raw.visitors(30), (1.5, 5)
    yield "  the same against $group", people, lambda: raw.visitors_as_usual(30), None
    yield (
        "  from the site's own unique()",
        lambda: publisher.visitors.overall(days=30),
        lambda: raw.visitors(30),
        None,
    )


def comparable(answer):
    """Put each page's address in place of the page, if an answer is a ranking."""
    if not isinstance(answer[0], tuple):
        return answer
    return [(getattr(entry, "url", entry), count) for entry, count in answer]


def timed(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


@pytest.fixture(params=sites.SITES)
def site(request, db):
    sites.build(db, request.param)
    yield request.param
    db.drop_collection("hits")  # The database's own collections cannot go while this one is there.


def test_a_site(db, uri, measure, report, costs, last_release, site):
    for city, zone in ZONES.items():
        with use_timezone(zone):
            for name, ours, raw, targets in reports(RawEvents(db, zone)):
                (answer, our_seconds), (expected, raw_seconds) = timed(ours), timed(raw)
                if isinstance(answer, int):
                    assert answer == pytest.approx(expected, rel=0.03)  # It is an estimate.
                else:
                    assert comparable(answer) == comparable(expected)
                # Enough calls in each turn that the quick ones are not all noise.
                contenders = {
                    "ours": (ours, max(int(0.3 / our_seconds), 1)),
                    "raw events": (raw, max(int(0.3 / raw_seconds), 1)),
                }
                rounds = 7 if raw_seconds < 1 else 3 if targets else 1
                cost = measure(contenders, rounds=rounds, timer=time.perf_counter)
                at_most = targets and 1 / targets[list(sites.SITES).index(site)]
                label = f"{site}, {city}: {name} / raw events"
                ms = cost["ours"] / 1000, cost["raw events"] / 1000
                report(label, *ms, at_most=at_most, unit="ms")
                for who, (action, calls) in contenders.items():
                    if targets or who == "ours":
                        costs(who, action, calls)

    if site == "long tail":
        now, then = (
            float(finish(start_script(uri, DASHBOARD, **release), seconds=900))
            for release in ({}, last_release)
        )
        report(
            "long tail: the dashboard's page / release 0.2.0", now, then, at_most=1 / 8, unit="s "
        )
