"""The dashboard example in headless Chromium, which is found on PATH or in CHROMIUM."""

import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.helpers import ROOT, finish, start_python

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


@pytest.fixture(autouse=True)
def clock():
    """The example runs in another process, on the real clock."""


@pytest.fixture(scope="module")
def url(uri):
    process = start_python(uri, ROOT / "examples" / "dashboard.py", "--port", "0")
    yield re.search(r"http://\S+", process.stdout.readline())[0]
    process.send_signal(signal.SIGINT)
    finish(process)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "Put chromium on PATH, or its path in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def test_a_click_shows_in_the_count_the_live_chart_and_the_tail(browser, url):
    site, stats = browser.new_page(), browser.new_page()
    problems, requested = [], []
    stats.on("dialog", problems.append)
    stats.on("pageerror", problems.append)
    stats.on("console", lambda message: message.type == "error" and problems.append(message.text))
    stats.on("request", lambda request: requested.append(request.url))

    site.goto(url)
    stats.goto(f"{url}stats/")
    all_time = stats.locator("section", has_text="example events").locator("dd").last
    before = int(all_time.inner_text().replace(",", ""))
    expect(stats.locator(".live dd").last).not_to_have_text("0")
    expect(stats.locator(".tail")).to_contain_text("No entries yet")
    requests = int(stats.locator(".live dd").last.inner_text())
    chart = stats.locator(".live svg").inner_html()

    site.fill("#event-id", MARKUP)
    site.click("#send")
    expect(stats.locator(".tail li").first).to_contain_text(MARKUP)
    expect(stats.locator(".live dd").last).to_have_text(str(requests + 1))
    assert stats.locator(".live svg").inner_html() != chart
    expect(all_time).to_have_text(f"{before + 1:,}")
    assert (problems, stats.locator("img").count()) == ([], 0)
    assert all(each.startswith((f"{url}stats/", "data:")) for each in requested)


def test_the_controls_work_on_a_phone(browser, url):
    phone = browser.new_page(viewport={"width": 360, "height": 740})
    phone.goto(f"{url}stats/")
    phone.click("text=7 days")
    phone.fill("[name=zone]", "Asia/Kolkata")
    phone.select_option("[name=by]", "hour")
    phone.click("text=Show")
    expect(phone.locator("header p")).to_contain_text("Asia/Kolkata")
    expect(phone.locator(".counter figure rect")).to_have_count(2 * 7 * 24)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
