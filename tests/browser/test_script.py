"""A website's script, in Chromium and in Firefox."""

import subprocess
import threading
from collections import Counter
from contextlib import ExitStack

import flask
import pytest
from werkzeug.serving import make_server

from mongoengine_tracking.web._website.keys import _countries_by_zone
from tests.browser.conftest import program, serving
from tests.support.servers import wait_until
from tests.web.website_support import CHROME, Essay, website

PAGE = """<!doctype html>
<title>A page</title>
<link rel="icon" href="data:,">
{head}
<script defer src="{endpoint}/t/script.js" {attributes}></script>
<script>
  const report = (event) => fetch(`/report/${{event}}`, {{ method: "POST", keepalive: true }});
  addEventListener("pageshow", ({{ persisted }}) => report(persisted ? "restored" : "loaded"));
  // Some routers save the position of the scroll bar like this.
  addEventListener("pagehide", () => history.replaceState(history.state, ""));
  if (document.prerendering) report("prerendered");
</script>
<a id="next" href="/next">Next</a> <a id="fragment" href="#part">A part</a>
<a id="leave" href="/next" data-goal="signup"><b>Sign up</b></a>
<label data-goal="signup"><input type="checkbox"> <span id="label">Tell me more</span></label>
<form action="/next" data-goal="signup"><input id="name"><button id="submit">Go</button></form>
"""


class Server:
    def __init__(self, app):
        self.running = threading.Event()
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.server.daemon_threads = False  # So that closing waits for its requests.
        self.url = f"http://127.0.0.1:{self.server.port}"


class Publisher:
    """An app whose every path is a page. `static` serves the same pages from another origin."""

    def __init__(self):
        app = flask.Flask(__name__)
        self.own, self.static = Server(app), Server(app)
        self.site = website(origins={self.static.url})
        self.heads, self.attributes, self.headers = {}, {}, {}  # For each path.
        self.served, self.reports = Counter(), Counter()
        app.register_blueprint(self.site.flask_blueprint(), url_prefix="/t")
        app.add_url_rule("/<path:path>", view_func=self._page)
        app.add_url_rule("/report/<event>", view_func=self._report, methods=["POST"])

    def _page(self, path):
        path = f"/{path}"
        self.served[path] += 1
        head, attributes = self.heads.get(path, ""), self.attributes.get(path, "")
        html = PAGE.format(head=head, endpoint=self.own.url, attributes=attributes)
        return html, self.headers.get(path, {})

    def _report(self, event):
        self.reports[event] += 1
        return ""

    def wait_for(self, views):
        wait_until(lambda: self.site.views.sum >= views, 30)

    def pages(self, tab, expected_views):
        """Return the views of each page, once a later view has arrived after any stray views."""
        self.wait_for(expected_views)
        tab.goto(f"{self.own.url}/last")
        wait_until(lambda: self.site.views.pages("/last").sum, 30)
        return {page: n for page, n in self.site.views.pages.sum.items() if page != "/last"}


@pytest.fixture
def publisher(db):
    publisher = Publisher()
    with ExitStack() as stack:
        for server in (publisher.own, publisher.static):
            stack.enter_context(serving(server))
        yield publisher


@pytest.fixture(params=["Chromium", "Firefox"])
def tab(request, publisher):
    if request.param == "Firefox":
        return request.getfixturevalue("firefox")
    # Headless Chromium's own agent is a crawler's.
    return request.getfixturevalue("open_tab")(user_agent=CHROME, timezone_id="Asia/Kolkata")


def test_a_load_counts_once_and_leaves_nothing_in_the_browser(publisher, tab):
    publisher.heads["/café"] = '<script src="/t/script.js"></script>'  # The tag is there twice.
    tab.goto(f"{publisher.own.url}/café?utm_campaign=spring&ref=Mail&email=a@b.example#top")
    tab.click("#fragment")
    tab.evaluate("history.replaceState(null, '', '?page=2')")
    stored = "[document.cookie, localStorage.length, sessionStorage.length]"
    assert tab.evaluate(stored) == ["", 0, 0]
    assert publisher.pages(tab, 1) == {"/café": 1}
    views = publisher.site.views
    assert (views.pages("/café").referrers.sum, views.campaigns.sum) == ({"mail": 1}, {"spring": 1})
    assert (views.devices.sum, publisher.site.visitors.distinct) == ({"desktop": 2}, 1)


def test_a_single_page_app_counts_each_path_and_its_token_once(publisher, tab):
    essay = Essay().save()
    publisher.attributes["/app"] = f'data-count="{publisher.site.token(essay.views)}"'
    tab.goto(f"{publisher.own.url}/app?ref=mail")
    for change in ("pushState(null, '', '/a')", "pushState(null, '', '/a#b')", "go(-2)"):
        tab.evaluate(f"history.{change}")
    publisher.wait_for(3)
    tab.evaluate("history.replaceState(null, '', '/b')")
    assert publisher.pages(tab, 4) == {"/app": 2, "/a": 1, "/b": 1}
    assert (publisher.site.views.referrers("mail").sum, essay.reload().views.sum) == (1, 1)


@pytest.mark.parametrize("is_restored", [True, False], ids=["restored", "loaded again"])
def test_back_counts_once(publisher, tab, is_restored):
    listen = "window.channel = new BroadcastChannel('a'); channel.onmessage = () => {}"
    publisher.heads["/first"] = "" if is_restored else f"<script>{listen}</script>"
    tab.goto(f"{publisher.own.url}/first?ref=mail")
    wait_until(lambda: publisher.reports["loaded"] and publisher.site.views.sum, 30)
    # A page in which Firefox's driver has clicked is not kept for Back.
    tab.evaluate("void setTimeout(() => document.querySelector('#next').click(), 100)")
    wait_until(lambda: publisher.reports["loaded"] == 2, 30)
    # A message to a page that is kept for Back makes the browser discard that page.
    tab.evaluate("void setInterval(() => new BroadcastChannel('a').postMessage(1), 20)")
    tab.evaluate("void setTimeout(() => history.back(), 500)")
    wait_until(lambda: publisher.reports.total() == 3, 30)
    assert publisher.reports["restored"] == is_restored
    assert publisher.pages(tab, 3) == {"/first": 2, "/next": 1}
    assert publisher.site.views.pages("/first").referrers.sum == {"mail": 1}


@pytest.mark.parametrize("target", ["#leave b", "#submit"])
def test_a_goal_that_leaves_the_page_counts_once(publisher, tab, target):
    tab.goto(f"{publisher.own.url}/offer?utm_campaign=spring")
    tab.click("#name")
    tab.click(target)
    signups = publisher.site.goal("signup")
    wait_until(lambda: signups.sum, 30)
    assert publisher.pages(tab, 2) == {"/offer": 1, "/next": 1}
    assert (signups.pages.sum, signups.campaigns.sum) == ({"/offer": 1}, {"spring": 1})


def test_a_goal_on_a_label_counts_once(publisher, tab):
    tab.goto(f"{publisher.own.url}/offer")
    tab.click("#label")
    wait_until(lambda: publisher.site.goal("signup").sum, 30)
    assert (publisher.pages(tab, 1), publisher.site.goal("signup").sum) == ({"/offer": 1}, 1)


@pytest.mark.parametrize("remembers", [True, False])
def test_a_goal_on_a_later_page_has_the_source_only_if_it_is_remembered(publisher, tab, remembers):
    if remembers:
        publisher.attributes = dict.fromkeys(["/offer", "/next"], "data-remember-source")
    tab.goto(f"{publisher.own.url}/offer?utm_source=mail&utm_campaign=spring&email=hidden")
    tab.click("#next")
    wait_until(lambda: publisher.reports["loaded"] == 2, 30)
    tab.evaluate("tracking.goal('signup')")
    signups = publisher.site.goal("signup")
    wait_until(lambda: signups.sum, 30)
    assert "hidden" not in tab.evaluate("JSON.stringify(sessionStorage)")
    sources = signups.pages("/next").referrers.sum, signups.campaigns.sum
    assert sources == (({"mail": 1}, {"spring": 1}) if remembers else ({}, {}))
    assert publisher.pages(tab, 2) == {"/offer": 1, "/next": 1}
    assert publisher.site.views.campaigns.sum == {"spring": 1}


def test_a_cached_page_of_another_origin_counts_in_its_document(publisher, tab):
    essay = Essay().save()
    token = publisher.site.token(essay.views, essay.readers)
    publisher.attributes["/essay"] = f'data-count="{token}"'
    publisher.headers["/essay"] = {"Cache-Control": "max-age=999999999"}
    publisher.headers["/essay"]["Referrer-Policy"] = "no-referrer"
    for path in ("essay", "next", "essay"):
        tab.goto(f"{publisher.static.url}/{path}")
    assert publisher.pages(tab, 3) == {"/essay": 2, "/next": 1}
    assert (publisher.served["/essay"], essay.reload().views.sum, essay.readers.today) == (1, 2, 1)


def test_a_page_that_is_loaded_ahead_counts_nothing(publisher, tab):
    publisher.heads["/first"] = '<link rel="prefetch" href="/next">' + prerendering("/next")
    tab.goto(f"{publisher.own.url}/first")
    wait_until(lambda: publisher.served["/next"], 30)
    assert publisher.pages(tab, 1) == {"/first": 1}


def prerendering(*urls):
    rules = flask.json.dumps({"prerender": [{"urls": urls}]})
    return f'<script type="speculationrules">{rules}</script>'


def test_a_prerendered_page_counts_only_when_it_is_shown(publisher, tmp_path):
    """Firefox does not prerender, and nor does a Chromium that Playwright drives."""
    leave = """<script>setInterval(async () => {
      if ((await fetch("/may-leave")).headers.has("May-Leave")) location = "/shown";
    }, 200)</script>"""
    publisher.heads["/first"] = prerendering("/shown", "/hidden") + leave
    command = [program("CHROMIUM", "chromium", "google-chrome"), "--headless", "--no-sandbox"]
    command += [f"--user-data-dir={tmp_path}", f"--user-agent={CHROME}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with subprocess.Popen([*command, f"{publisher.own.url}/first"]) as process:
        try:
            wait_until(lambda: publisher.reports["prerendered"] == 2, 60)
            wait_until(lambda: publisher.reports["loaded"] == 3, 60)
            publisher.wait_for(1)
            assert publisher.site.views.pages.sum == {"/first": 1}
            publisher.headers["/may-leave"] = {"May-Leave": "yes"}
            publisher.wait_for(2)
        finally:
            process.terminate()
    assert publisher.site.views.pages.sum == {"/first": 1, "/shown": 1}
    assert publisher.served["/shown"] == 1


@pytest.mark.parametrize("name", ["Chromium", "Firefox"])
def test_a_crawler_that_runs_the_script_counts_nothing(publisher, request, tmp_path, name):
    agent = "Mozilla/5.0 (compatible; Googlebot/2.1)"
    if name == "Firefox":
        (tmp_path / "prefs.js").write_text(f'user_pref("general.useragent.override", "{agent}");')
        tab = request.getfixturevalue("firefox")
    else:
        tab = request.getfixturevalue("open_tab")(user_agent=agent)
    watch = """<script>const post = fetch; window.answers = [];
      fetch = async (...call) => answers.push(await (await post(...call)).text());</script>"""
    publisher.heads["/first"] = watch
    tab.goto(f"{publisher.own.url}/first")
    wait_until(lambda: '{"recorded": 0}' in tab.evaluate("window.answers"), 30)
    assert publisher.site.views.sum == 0


def test_the_browsers_time_zones_have_countries(publisher, tab):
    tab.goto(f"{publisher.own.url}/first")
    zones = tab.evaluate("Intl.supportedValuesOf('timeZone')")
    places = {zone for zone in zones if "/" in zone and not zone.startswith("Etc/")}
    assert (len(places) > 400, places - _countries_by_zone().keys()) == (True, set())
    zone = tab.evaluate("Intl.DateTimeFormat().resolvedOptions().timeZone")
    publisher.wait_for(1)
    assert publisher.site.views.countries.sum == {_countries_by_zone().get(zone, "(unknown)"): 1}
