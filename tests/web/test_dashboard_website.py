"""The dashboard's one report for a website."""

import random

import pytest
from werkzeug.test import Client

from mongoengine_tracking import buffered
from mongoengine_tracking.web import dashboard
from tests.support.helpers import ago
from tests.web.dashboard_support import MARKUP, bars, changes, client, found, link, table
from tests.web.website_support import (
    BREAKDOWNS,
    CHROME,
    FIREFOX,
    beacon,
    get,
    headlines,
    rankings,
    website,
)


@pytest.fixture
def site(db):
    site, chance = website(goals={"signup", "buy"}), random.Random(1)
    with buffered():
        for _ in range(300):
            url = f"/{chance.randrange(9)}?ref={chance.randrange(3)}&utm_campaign=spring"
            agent, address = chance.choice([FIREFOX, CHROME]), f"192.0.2.{chance.randrange(4)}"
            request, at = (
                get(url, agent=agent, address=address),
                ago(hours=chance.randrange(1, 300)),
            )
            site.count(request, at=at, countries=chance.choice(["in", "de"]))
            if chance.random() < 0.2:
                site.count(request, at=at, goal="signup")
    site.count(get("/0"))
    return site


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_the_figures_equal_the_readers(site, zone):
    views, visitors, signups = (
        tracker.in_zone(zone) for tracker in (site.views, site.visitors, site.goal("signup"))
    )
    app, all_changes = client(site), []
    for shown, ranked, beside in [
        ("", views, visitors),
        ("visitors", visitors, views),
        ("goal-signup", signups, visitors),
    ]:
        page = app.get(f"/?days=7&zone={zone}&source=example.com&show={shown}")
        expected = {"visitors": visitors.overall(days=7), "views": views.overall(days=7)}
        expected |= {"signup": signups.overall(days=7)} if ranked is signups else {}
        expected["Views in the last 5 minutes"] = 1
        assert headlines(page) == {caption: str(value) for caption, value in expected.items()}
        assert [int(bar.rpartition(" ")[2]) for bar in bars(page)] == ranked.last_days(7)
        assert (page.text.count("<section"), page.text.count("<figure")) == (1, 1)

        rows = rankings(page)
        assert list(rows) == [*BREAKDOWNS, "goals"]
        for name in BREAKDOWNS:
            second = getattr(beside, name).overall(days=7)
            leaders = getattr(ranked, name).top(6, days=7)
            assert rows[name] == [(key, str(second.get(key, 0)), str(n)) for key, n in leaders]
        rate = f"{100 * signups.overall(days=7) / expected['visitors']:.1f}%"
        assert rows["goals"] == [("signup", rate, str(signups.overall(days=7))), ("buy", "0%", "0")]
        all_changes.append(changes(page)[:2])
    assert all_changes[0] == all_changes[1] == all_changes[2]
    assert "returns on another day counts as a new visitor" in page.text


def test_links_open_a_goal_a_page_and_a_whole_ranking(site):
    app, signups = client(site), site.goal("signup")
    goal = app.get(link(app.get("/"), "signup"))
    path = signups.pages.top(1)[0][0]
    page = app.get(link(goal, path))
    figures = [tracker.pages(path).overall() for tracker in (site.visitors, site.views, signups)]
    assert list(headlines(page).values()) == list(map(str, figures))
    assert list(rankings(page)) == ["referrers", "goals"]

    whole = app.get(link(page, "See all"))
    visitors = site.visitors.pages(path).referrers.overall()
    expected = [(key, str(n), str(visitors[key])) for key, n in signups.pages(path).referrers.top()]
    assert rankings(whole)["referrers"] == [(key, second, n) for key, n, second in expected]
    header, *lines = table(app.get(link(whole, "CSV")))
    assert (header, lines) == (["referrers", "signup", "visitors"], list(map(list, expected)))
    assert "from" in app.get(link(whole, "Trending")).text
    assert table(app.get(link(page, "CSV")))[0][2::2] == ["signup", "earlier_signup"]
    assert "show=" not in link(page, "Overview")


def test_a_country_is_spelled_out_and_found_by_its_name(db):
    site = website()
    for zone in ("Asia/Calcutta", "Europe/Berlin", "UTC"):
        beacon(site, zone=zone)
    app = client(site)
    page = app.get("/?source=example.com&list=countries&q=india")
    assert rankings(page) == {"countries": [("IN · India", "1", "1")]}
    assert headlines(app.get(link(page, "IN · India"))) == {"visitors": "1", "views": "1"}


def test_a_path_a_referrer_and_a_campaign_stay_text(db):
    site, formula = website(), "=HYPERLINK(1)"
    beacon(site, f"/{MARKUP}", query=f"ref={MARKUP}&utm_campaign={MARKUP}")
    beacon(site, f"/{formula}", query=f"ref={formula}&utm_campaign={formula}")
    app = client(site)
    page = app.get("/")
    opened = app.get(found(r'href="([^"]*per=pages[^"]*img[^"]*)"', page)[0])
    assert (headlines(opened)["views"], "<img" in page.text + opened.text) == ("1", False)
    for name, cells in {
        "pages": [f"/{MARKUP}", f"/{formula}"],
        "referrers": [MARKUP, f"'{formula.lower()}"],
        "campaigns": [MARKUP, f"'{formula}"],
    }.items():
        assert rankings(page)[name][0][0] == cells[0]
        lines = table(app.get(f"/export.csv?source=example.com&list={name}"))
        assert lines == [[name, "views", "visitors"], *([cell, "1", "1"] for cell in cells)]


def test_an_empty_site_and_a_wrong_address(db):
    app = client(website())
    page = app.get("/?days=all")
    assert set(headlines(page).values()) == {"0"}
    assert rankings(page) == {"goals": [("signup", "\N{EN DASH}", "0")]}
    for query in ("show=views", "source=example.com&show=signup", "source=example.com&show=goal-a"):
        assert app.get(f"/?{query}").status_code == 404


def test_the_first_visitor_is_new_even_before_visitors_can_be_compared(db, clock):
    clock("2025-06-15 12:09")
    site = website()
    site.count(get())
    page = client(site).get("/")
    assert (changes(page), "Visitors are compared until 12:00" in page.text) == (["new"] * 2, True)


def test_each_customer_sees_only_their_own_site(db):
    sites = {"ann": website("ann.example"), "bob": website("bob.example", goals={"order"})}
    sites["ann"].count(get("/of-ann"))
    sites["bob"].count(get("/of-bob"), goal="order")
    stats = dashboard(
        sites["ann"],
        authorize=lambda request: True,
        scope=lambda request, source: sites.get(request.headers["User"], Client),
    )

    def as_bob(path):
        return Client(stats).get(path, headers={"User": "bob"})

    page = as_bob(link(as_bob("/"), "order"))
    assert [text in page.text for text in ("/of-bob", "/of-ann", "ann.example")] == [
        True,
        False,
        False,
    ]
    assert as_bob("/export.csv?source=ann.example&list=pages").status_code == 404
    assert Client(stats).get("/", headers={"User": "nobody"}).status_code == 500
