"""Chromium and Firefox, from PATH, CHROMIUM or FIREFOX, and a dashboard behind a login."""

import logging
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import flask
import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from mongoengine_tracking import buffered
from mongoengine_tracking.events import LiveCounter, Tail
from mongoengine_tracking.web import LiveStats, dashboard
from tests.browser.marionette import PREFERENCES, Marionette
from tests.support.helpers import ago
from tests.support.models import Room
from tests.support.servers import wait_until
from tests.web.dashboard_support import Story

DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
}
expect.set_options(timeout=30_000)
logging.getLogger("werkzeug").setLevel(logging.WARNING)


def program(variable, *names):
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    assert path, f"Put {names[0]} on PATH, or its path in {variable}"
    return path


@pytest.fixture(scope="session")
def server(own_server):
    return own_server


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="session")
def browser(playwright):
    return playwright.chromium.launch(
        executable_path=program("CHROMIUM", "chromium", "google-chrome"),
        ignore_default_args=["--disable-back-forward-cache"],
    )


@pytest.fixture
def open_tab(browser):
    """`open_tab(device)` gives a tab, and fails the test if a script in it does."""
    tabs, problems = [], []

    def open_tab(device="desktop", **options):
        tabs.append(tab := browser.new_page(**DEVICES[device], **options))
        tab.on("pageerror", lambda error: problems.append(error))
        return tab

    yield open_tab
    for tab in tabs:
        tab.context.close()
    assert problems == []


@pytest.fixture
def firefox(tmp_path):
    (tmp_path / "user.js").write_text(PREFERENCES)
    path, port = program("FIREFOX", "firefox-esr", "firefox"), tmp_path / "MarionetteActivePort"
    with subprocess.Popen([path, "--headless", "--marionette", "--profile", tmp_path]) as process:
        try:
            address = "127.0.0.1", int(wait_until(lambda: port.exists() and port.read_text(), 60))
            with socket.create_connection(address, 60) as link, link.makefile("rwb") as stream:
                yield Marionette(stream)
        finally:
            process.terminate()


class Site:
    """A Flask app in this process, with `LiveStats` around the dashboard's blueprint."""

    def __init__(self, *models):
        self.live, self.tail = LiveCounter("requests"), Tail("latest")
        self.verdict = True
        self.running = threading.Event()
        self.running.set()
        stats = dashboard(self.live, self.tail, *models, authorize=self._authorize)
        app = flask.Flask(__name__)
        app.register_blueprint(stats.flask_blueprint(), url_prefix="/stats")
        app.add_url_rule("/login", "login", lambda: "The login page")
        app.wsgi_app = LiveStats(app.wsgi_app, self.live)
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.server.daemon_threads = False  # So that closing waits for its requests.
        self.url = f"http://127.0.0.1:{self.server.port}/stats/"

    def _authorize(self, request):
        self.running.wait()
        return self.verdict


@contextmanager
def serving(site):
    thread = threading.Thread(target=site.server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield site
    finally:
        site.running.set()
        site.server.shutdown()
        thread.join()


@pytest.fixture
def site(db):
    with buffered():
        for n in range(1, 61):
            story = Story(url=f"/{'a-long-name/' * 6}{n}").save()
            story.views(countries="GB" if n % 2 else "IN").add(n, ago(n % 7))
        story.views.add(915, ago(8))
        Room(name="x" * 200).save().temperature.set(1234.56)
    with serving(Site(Story, Room)) as site:
        yield site


class Owner:
    """Works a desktop by the keyboard alone, and a phone by touch."""

    def __init__(self, tab, device):
        self.tab, self.touches = tab, device == "phone"

    def press(self, target):
        if self.touches:
            target.tap()
        else:
            self.tab_to(target)
            self.tab.keyboard.press("Enter")

    def tab_to(self, target):
        for _ in range(150):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.tab.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def follow(self, name, role="link"):
        with self.tab.expect_navigation():
            self.press(self.tab.get_by_role(role, name=name, exact=True).first)


@pytest.fixture(params=DEVICES)
def owner(request, site, open_tab):
    return Owner(open_tab(request.param), request.param)
