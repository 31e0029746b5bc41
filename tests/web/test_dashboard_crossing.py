"""On the dashboard, an open key lists the aggregates that are crossed with it, and two combine."""

import gzip
import json
from collections import Counter

import pytest
from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, aggregate, gauge, histogram, track, unique
from mongoengine_tracking.events import Rollup
from tests.support.helpers import ago
from tests.web.dashboard_support import bars, client, figures, found, link, rows, table


class Essay(Tracking, Document):
    title = StringField()
    views = track()
    readers = unique()
    depth = gauge()
    wait = histogram()
    referrers = aggregate(name="sources")
    countries = aggregate(cross=["referrers"])
    browsers = aggregate()


@pytest.fixture
def site(db):
    one, two = Essay(title="One").save(), Essay(title="Two").save()
    visits = [
        (one, "google", "IN", 1),
        (one, "google", "GB", 2),
        (two, "google", "IN", 4),
        (two, "bing", "IN", 8),
        (two, "google", None, 16),
    ]
    for essay, referrer, country, count in visits:
        keys = {"referrers": referrer, "countries": country, "browsers": "firefox"}
        essay.views(**keys).add(count, ago(1))
        essay.readers(**keys).add(count, ago(1))
        essay.depth(**keys).set(count, ago(1))
        essay.wait(**keys).observe(count, ago(1))
    return client(Essay)


def views(site, response, text):
    """Follow a link, and keep to the counter's panel."""
    return site.get(f"{link(response, text)}&tracker=views")


def test_an_open_key_lists_only_the_aggregates_that_are_crossed_with_it(site):
    overview = site.get("/?source=Essay&tracker=views")
    google, india, firefox = (views(site, overview, key) for key in ("google", "IN", "firefox"))
    assert rows(google) == [("Two", "20"), ("One", "3"), ("IN", "5"), ("GB", "2")]
    assert rows(india) == [("Two", "12"), ("One", "1"), ("bing", "8"), ("google", "5")]
    assert found("<h3>(.*?)<", firefox) == ["Essay"]


def test_two_keys_and_a_document_combine_and_each_can_be_dropped(site):
    google = views(site, site.get("/?days=7"), "google")
    both = views(site, google, "IN")
    assert "<title>countries: IN · referrers: google · Essay" in both.text
    assert (bars(both)[-2], rows(both)) == ("14 Jun 2025: 5", [("Two", "4"), ("One", "1")])
    assert figures(views(site, both, "Two"))["In this range"] == "4"
    assert rows(views(site, both, "Remove the filter countries: IN")) == rows(google)
    india = views(site, both, "Remove the filter referrers: google")
    assert figures(india)["In this range"] == "13"
    assert rows(views(site, india, "google")) == rows(both)
    assert figures(views(site, both, "Essay"))["In this range"] == "31"


@pytest.mark.parametrize(
    ("tracker", "column", "figure"),
    [("views", "total", "5"), ("readers", "distinct", "2"), ("depth", "mean", "2.5")],
)
def test_the_csvs_of_crossed_keys(site, tracker, column, figure):
    google = f"/export.csv?days=7&source=Essay&tracker={tracker}&per=referrers&key=google"
    assert table(site.get(f"{google}&list=countries&q=in")) == [
        ["countries", column],
        ["IN", figure],
    ]
    chart = site.get(f"{google}&per2=countries&key2=IN")
    assert table(chart)[-2][:3] == ["2025-06-14", "2025-06-14", figure]
    assert f"Essay_{tracker}_google_IN_2025" in chart.headers["Content-Disposition"]


def test_a_histogram_under_two_keys_for_all_time(site):
    both = "per=countries&key=IN&per2=referrers&key2=google"
    shown = figures(site.get(f"/?days=all&source=Essay&tracker=wait&{both}"))
    assert (shown["max"], shown["readings"]) == ("4", "2")


@pytest.mark.parametrize(
    "view",
    [
        "per2=browsers&key2=firefox",
        "per2=referrers&key2=bing",
        "per2=sources&key2=bing",
        "list=browsers",
        "per2=countries&key2=IN&list=countries",
    ],
)
def test_keys_that_are_not_crossed_do_not_combine(site, view):
    assert site.get(f"/?source=Essay&per=referrers&key=google&{view}").status_code == 404


def test_real_events_by_language_and_type(db, real_data):
    with gzip.open(real_data / "github-events.jsonl.gz") as lines:
        events = [json.loads(line) for line in lines]
    dimensions = {"languages": "repository.language", "types": "type"}
    cross = [("languages", "types")]
    github = Rollup("github", time="created_at", dimensions=dimensions, cross=cross)
    github.record_many(events)
    in_ruby = [e for e in events if (e.get("repository") or {}).get("language") == "Ruby"]
    counts = Counter(event["type"] for event in in_ruby)

    site = client(github)
    ruby = site.get(link(site.get("/?days=all"), "Ruby"))
    _, *lines = table(site.get(link(ruby, "CSV of github by types")))
    assert {name: int(count) for name, count in lines} == counts
    pushes = site.get(link(ruby, "PushEvent"))
    assert figures(pushes)["In this range"] == f"{counts['PushEvent']:,}"
