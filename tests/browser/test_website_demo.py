"""The website example, run as its readers run it: with no server of its own."""

import re
import signal

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.conftest import DEVICES, Owner
from tests.support.helpers import ROOT, finish, start_python
from tests.web.website_support import CHROME

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def clock():
    """The example runs in another process, on the real clock."""


@pytest.fixture(scope="module")
def url():
    process = start_python("", ROOT / "examples" / "website.py", "--port", "0")
    yield re.search(r"http://\S+", process.stdout.readline())[0]
    process.send_signal(signal.SIGINT)
    finish(process)


def test_a_visit_appears_in_the_open_dashboard(open_tab, url):
    stats, visitor = open_tab(), open_tab(user_agent=CHROME, timezone_id="Asia/Tokyo")
    stats.goto(f"{url}stats/?days=7")
    expect(stats.locator(".now dd")).to_have_text("0")
    visitor.goto(f"{url}blog/slugs?utm_campaign={MARKUP}")
    visitor.get_by_role("link", name="Sign up").click()
    expect(stats.locator(".now dd")).to_have_text("2")
    expect(stats.locator(".rows li", has_text=MARKUP).locator("b")).to_have_text("1")
    assert stats.locator("img").count() == 0
    stats.goto(f"{url}stats/?source=allotment.example&show=goal-signup&list=countries&q=japan")
    expect(stats.locator(".rows b")).to_have_text("1")


@pytest.mark.parametrize(("device", "scheme"), [("desktop", "light"), ("phone", "dark")])
def test_an_owner_finds_where_a_pages_goals_came_from(open_tab, url, device, scheme):
    tab = open_tab(device, color_scheme=scheme)
    owner = Owner(tab, device)
    tab.goto(f"{url}stats/?days=last-month")
    for link in (
        "visitors",
        "signup",
        "/blog/no-dig-beds",
        "See all: allotment.example by referrers",
    ):
        results = Axe().run(tab)
        assert results.violations_count == 0, results.generate_report()
        width = tab.evaluate("document.documentElement.scrollWidth")
        assert width == DEVICES[device]["viewport"]["width"]
        owner.follow(link)
    expect(tab.locator(".filter bdi")).to_have_text(["pages: /blog/no-dig-beds"])
    expect(tab.locator(".columns span")).to_have_text(["all visitors", "signup"])
