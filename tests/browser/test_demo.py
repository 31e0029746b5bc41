"""The dashboard example, run as its readers run it."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import DEVICES, Owner
from tests.support.helpers import ROOT, finish, start_python

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def clock():
    """The example runs in another process, on the real clock."""


@pytest.fixture(scope="module")
def url(uri):
    process = start_python(uri, ROOT / "examples" / "dashboard.py", "--port", "0")
    yield re.search(r"http://\S+", process.stdout.readline())[0]
    process.send_signal(signal.SIGINT)
    finish(process)


def test_a_click_shows_in_the_count_the_live_chart_and_the_tail(open_tab, url):
    site, stats = open_tab(), open_tab()
    problems, requested = [], []
    stats.on("dialog", lambda dialog: problems.append(dialog))
    stats.on("console", lambda message: message.type == "error" and problems.append(message.text))
    stats.on("request", lambda request: requested.append(request.url))

    site.goto(url)
    stats.goto(f"{url}stats/")
    all_time = stats.locator("section", has_text="example events").locator("dd").last
    before = int(all_time.inner_text().replace(",", ""))
    expect(stats.locator(".live dd").last).not_to_have_text("0")
    expect(stats.locator(".tail")).to_contain_text("No entries yet")
    requests = int(stats.locator(".live dd").last.inner_text())
    chart = stats.locator(".live .plot").inner_html()

    site.fill("#event-id", MARKUP)
    site.click("#send")
    expect(site.get_by_role("status")).to_have_text("Recorded.")
    expect(stats.locator(".tail li").first).to_contain_text(MARKUP)
    expect(stats.locator(".live dd").last).to_have_text(str(requests + 1))
    assert stats.locator(".live .plot").inner_html() != chart
    expect(all_time).to_have_text(f"{before + 1:,}")
    assert (problems, stats.locator("img").count()) == ([], 0)
    assert all(each.startswith((f"{url}stats/", "data:")) for each in requested)


def test_the_controls_work_on_a_phone(open_tab, url):
    phone = open_tab("phone")
    phone.goto(f"{url}stats/")
    phone.click("text=7 days")
    phone.fill("[name=zone]", "Asia/Kolkata")
    phone.select_option("[name=by]", "hour")
    phone.click("text=Show")
    expect(phone.locator("#heading")).to_contain_text("Asia/Kolkata")
    expect(phone.locator(".report .bar")).to_have_count(7 * 7 * 24)
    expect(phone.locator(".failed")).to_have_count(0)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("device", DEVICES)
def test_a_visitor_opens_one_key_and_then_another(open_tab, url, device):
    tab = open_tab(device)
    visitor, total = Owner(tab, device), tab.locator("dd").first

    def figure_of(key):
        return tab.locator(".rows li", has_text=key).locator("b").inner_text()

    tab.goto(f"{url}stats/?days=last-month&source=example-repositories")
    python, pushes = figure_of("Python"), figure_of("Push")
    visitor.follow("Python")
    expect(total).to_have_text(python)
    expect(tab.locator("h3")).to_have_text(["types"])
    python_pushes = figure_of("Push")
    assert python_pushes not in (python, pushes, "0")

    visitor.follow("Push")
    expect(tab.locator(".filter bdi")).to_have_text(["languages: Python", "types: Push"])
    expect(total).to_have_text(python_pushes)
    visitor.follow("Remove the filter languages: Python")
    expect(total).to_have_text(pushes)
    assert figure_of("Python") == python_pushes


def test_the_button_says_why_an_event_was_refused(open_tab, url):
    site = open_tab()
    site.goto(url)
    site.fill("#event-id", "x" * 70_000)
    site.click("#send")
    expect(site.get_by_role("status")).to_have_text(re.compile("Not recorded: .*65536 bytes"))
