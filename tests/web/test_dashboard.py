"""The dashboard's responses. The browser suite covers what its script does."""

import re
import threading
import time
from datetime import datetime

import flask
import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpRequest, HttpResponseRedirect
from django.test import override_settings
from django.urls import clear_url_caches, include
from django.urls import path as route
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client
from werkzeug.utils import redirect

from mongoengine_tracking import DeclarationError, flush
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from mongoengine_tracking.web import dashboard
from tests.support.helpers import NOW, ROOT, ago, insert, utc
from tests.support.models import Blog, Room, Section
from tests.support.servers import wait_until
from tests.web.dashboard_support import MARKUP, bars, client, figures, found, rows, table

ROLLUP = Rollup("web", time="at", dimensions={"ids": "id"})
TAIL, LIVE = Tail("latest"), LiveCounter("requests")


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


def test_a_models_totals_chart_and_rankings(blog):
    blog.visits(browsers="firefox").add(1200, ago(40))
    blog.visits(browsers="chrome").add(-2, ago(1))
    blog.visits(browsers="chrome").add(5.5)
    response = client(Blog).get("/?days=7")
    assert figures(response) == {"Today": "5.5", "In this range": "3.5", "All time": "1,203.5"}
    assert bars(response)[-2:] == ["14 Jun 2025: -2", "15 Jun 2025 (so far): 5.5"]
    assert rows(response) == [(f"Blog {blog.pk}", "3.5"), ("chrome", "3.5")]


@pytest.mark.parametrize(
    ("query", "count", "filled"),
    [
        ("", 30, "1 Jun 2025: 1"),
        ("zone=asia/kolkata", 30, "2 Jun 2025: 1"),
        ("first=2025-06-01&last=2025-06-01", 24, "1 Jun 2025, 18:00: 1"),
        ("last=2025-06-01&first=&by=day", 30, "1 Jun 2025: 1"),
        ("days=365", 13, "1 to 15 Jun 2025 (so far): 1"),
        ("zone=Kolkata", 30, "2 Jun 2025: 1"),
        ("days=this-month&by=week", 3, "1 Jun 2025 (part of a week): 1"),
        ("first=2025-01-01&last=2025-12-31&by=quarter", 4, "Q2 2025 (so far): 1"),
        ("days=365&by=hour", 13, "1 to 15 Jun 2025 (so far): 1"),
    ],
)
def test_range_grouping_and_zone(db, query, count, filled):
    ROLLUP.record({"at": utc("2025-06-01 18:45")})
    for path in ("/", "/panel"):
        drawn = bars(client(ROLLUP).get(f"{path}?{query}"))
        assert (len(drawn), [bar for bar in drawn if not bar.endswith(": 0")]) == (count, [filled])


def test_gauges_live_counters_and_tails(room, clock):
    clock(utc("2100-01-01 12:00"))
    room.temperature.set(20)
    room.temperature.set(21)
    Room().save()
    LIVE.add(3)
    Tail("latest").append({"time": NOW, "text": "hello", "never": datetime.max})
    response = client(Room, LIVE, TAIL).get("/?zone=Asia/Tokyo")
    assert figures(response) == {
        **{"mean": "20.5", "min": "20", "max": "21", "last": "21", "readings": "2"},
        **{"This minute": "3", "Last 60 minutes": "3"},
    }
    assert all(text in response.text for text in ("15 Jun 2025, 21:00:00", "hello", "21:00: 3"))


def test_a_tails_data_is_json(db):
    data = {"plan": "pró", "paid": True, "coupon": None, "at": NOW, "raw": b"a", "n": [1.5]}
    Tail("latest").append({"data": data, "ok": False, "none": None, "empty": {}})
    assert found("<bdi>(.*?)</bdi>", client(TAIL).get("/")) == [
        '{"plan": "pró", "paid": true, "coupon": null, "at": "2025-06-15T12:00:00+00:00", '
        '"raw": {"$binary": {"base64": "YQ==", "subType": "00"}}, "n": [1.5]}',
        "false",
    ]


def test_users_text_is_text_and_nothing_is_written(db, commands):
    ROLLUP.record({"at": NOW, "id": MARKUP})
    Tail("latest").append({MARKUP: MARKUP})
    flush()
    everything = client(ROLLUP, TAIL, Tail("absent"), LIVE, Blog)
    # Reads list a collection's indexes until a write, or a read of its documents, has checked them.
    Blog().save().visits(browsers=MARKUP).inc()
    ROLLUP.ids.top()
    with commands() as sent:
        queries = [{}, {"zone": MARKUP}, {"first": MARKUP}, {"source": MARKUP}]
        queries += [
            {"source": "web", "per": "ids", "key": MARKUP},
            {"source": "Blog", "id": MARKUP},
        ]
        queries += [{"source": "web", "list": "ids", "q": MARKUP}]
        pages = [everything.get("/", query_string=query) for query in queries]
    assert set(sent) == {"find", "aggregate"}
    for page in pages:
        assert "<img" not in page.text
        assert "&lt;img src=x" in page.text
        assert "//" not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert everything.post("/").status_code == 405


@pytest.mark.parametrize("path", ["/", "/panel", "/status", "/export.csv", "/dashboard.css"])
def test_only_true_lets_a_request_in(db, path):
    def status(verdict):
        return client(ROLLUP, authorize=lambda request: verdict).get(path).status_code

    assert [status(v) for v in (True, False, None, "yes", redirect("/in"))] == [
        200,
        403,
        403,
        403,
        302,
    ]


def test_a_mistaken_dashboard_is_refused():
    with pytest.raises(TypeError, match="authorize"):
        dashboard(TAIL)
    for sources, authorize in (([TAIL], True), ([Section], bool), (["Page"], bool)):
        with pytest.raises(DeclarationError):
            dashboard(*sources, authorize=authorize)


def in_dispatcher():
    app = flask.Flask(__name__)
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/a/stats": dashboard(LIVE, authorize=bool)})
    return app.test_client()


def in_flask():
    app = flask.Flask(__name__)
    stats = dashboard(LIVE, authorize=lambda request: flask.current_app.name == app.name)
    app.register_blueprint(stats.flask_blueprint(), url_prefix="/a/stats")
    return app.test_client()


def in_django(verdict=True):
    stats = dashboard(LIVE, authorize=lambda request: isinstance(request, HttpRequest) and verdict)
    urlpatterns[:] = [route("a/stats/", include(stats.django_urls()))]
    clear_url_caches()
    return Client(WSGIHandler())


urlpatterns = []


@pytest.mark.usefixtures("db", "django_settings")
@override_settings(ROOT_URLCONF=__name__)
@pytest.mark.parametrize("mount", [in_dispatcher, in_flask, in_django])
def test_it_mounts_under_a_prefix(mount):
    site = mount()
    links = found(r'(?:href|src|data-source|data-status)="(/.*?)"', site.get("/a/stats/"))
    names = ["dashboard.css", "dashboard.js", "status", "panel", "export.csv"]
    assert [each.partition("?")[0] for each in links] == [f"/a/stats/{name}" for name in names]
    assert [site.get(each, buffered=True).status_code for each in links] == [200] * 5
    export = site.get(links[-1])
    assert "Content-Length" not in export.headers  # It is streamed.
    assert table(export)[-1] == ["2025-06-15 12:00:00", "0", "UTC+00:00"]


def test_the_manuals_dashboard_in_mounts_reads_flasks_session(db):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dashboard.md").read_text(), re.DOTALL)
    example = {"__name__": __name__}
    exec("".join(blocks[:2]), example)
    browser = example["app"].test_client()
    assert browser.get("/quiet-stats/").status_code == 403
    with browser.session_transaction() as session:
        session["admin"] = True
    response = browser.get("/quiet-stats/")
    assert (response.status_code, figures(response)["This minute"]) == (200, "0")


@pytest.mark.usefixtures("db", "django_settings")
@override_settings(ROOT_URLCONF=__name__)
def test_django_can_refuse_or_redirect():
    verdicts = False, HttpResponseRedirect("/login")
    assert [in_django(verdict).get("/a/stats/").status_code for verdict in verdicts] == [403, 302]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("zone=Mars", "Unknown time zone"),
        ("days=8", "days must be one of"),
        ("zone=Kolkatta", "Did you mean Asia/Kolkata?"),
        ("by=decade", "by must be one of"),
        ("first=2000-01-01", "at most ten years"),
        ("first=0025-06-01", "From must be a date"),
        ("last=soon", "To must be a date"),
        ("first=2025-06-02&last=2025-06-01", "before it starts"),
    ],
)
def test_a_bad_query_names_its_cause(db, query, cause):
    for path in ("/", "/panel", "/status", "/export.csv"):
        response = client(ROLLUP).get(f"{path}?{query}")
        assert (response.status_code, cause in response.text) == (400, True)


def test_a_mistake_keeps_all_that_was_typed(db):
    response = client(ROLLUP).get("/?first=2024-12-01&last=2024-12-31&by=week&zone=Kolkatta")
    typed = found(r'<input (?!type="hidden")[^>]*value="(.*?)"', response)
    typed += found("selected>(.*?)<", response)
    assert typed == ["2024-12-01", "2024-12-31", "Kolkatta", "week"]
    assert "tzdata" not in response.text


@pytest.mark.parametrize("zone", ["Mumbai", "UTC+2", "GMT+2"])
def test_an_unknown_zone_is_answered_with_the_list_of_zones(db, zone):
    response = client(ROLLUP).get("/", query_string={"zone": zone})
    assert found('role="alert">(.+?)</p>', response) == [
        f"Unknown time zone {zone!r}. Choose one from the list of zones, which has names such as "
        "Europe/Madrid."
    ]
    offsets = found('<optgroup label="(.*?)"', response)
    assert (offsets[0], offsets[-1]) == ("UTC-11:00", "UTC+14:00")
    assert "Asia/Kolkata" in found(r'"UTC\+05:30">(.*?)</optgroup>', response)[0]


@pytest.mark.parametrize(
    ("form", "query"),
    [
        ({"view": "?days=7&key=a%0Ab", "zone": "Tokyo"}, "days=7&zone=Tokyo&key=a%0Ab"),
        ({"view": "?days=7&by=hour", "first": "2025-06-01", "by": ""}, "first=2025-06-01"),
        ({"view": "?list=id&page=3", "q": "a&b"}, "list=id&q=a%26b"),
        ({"view": "https://elsewhere.example/", "days": "7"}, "days=7"),
    ],
)
def test_a_form_leads_to_its_views_plain_address(db, form, query):
    response = client(ROLLUP).get("/", query_string=form)
    assert (response.status_code, response.location) == (303, f"/?{query}")


def test_a_grouping_that_cannot_be_drawn_gives_way_and_says_so(db):
    response = client(ROLLUP).get("/?first=2025-04-01&last=2025-05-31&by=hour")
    assert (response.status_code, len(bars(response))) == (200, 61)
    assert "at most 31 days, so these are by day" in response.text


def test_sources_of_one_name_each_have_their_address(db):
    Tail("web").append({"text": "hello"})
    site = client(ROLLUP, Tail("web"))
    panels = [site.get(source) for source in found('data-source="(.*?)"', site.get("/"))]
    assert [("hello" in panel.text, bool(bars(panel))) for panel in panels] == [
        (False, True),
        (True, False),
    ]


def test_one_corrupt_source_does_not_hide_the_others(db):
    insert(Blog, visits_data={"20254": {"1": "x"}})
    response = client(Blog, ROLLUP).get("/")
    assert ("corrupt" in response.text, figures(response)["Today"]) == (True, "0")


def test_with_the_database_away(proxy):
    proxy.go_away()
    response = client(ROLLUP, TAIL).get("/")
    assert (response.status_code, response.text.count("is unavailable")) == (503, 2)


def test_an_outage_is_told_in_seconds_though_a_flush_waits(patient):
    site = client(LIVE, ROLLUP, TAIL, Blog)
    assert site.get("/").status_code == 200
    patient.go_away()
    LIVE.inc()
    for path in ("/", "/status", "/panel?source=requests", "/export.csv?source=requests"):
        began = time.monotonic()
        response = site.get(path)
        assert time.monotonic() - began < 5
        assert "The database is unavailable." in response.text
        assert "127.0.0.1" not in response.text
    assert sum("(run)" in thread.name for thread in threading.enumerate()) <= 4
    patient.come_back()
    wait_until(lambda: site.get("/status").json["away"] == {})
    assert figures(site.get("/"))["This minute"] == "1"


def test_an_outage_leaves_the_sources_of_another_connection(proxy):
    Tail("elsewhere", alias="other").append({"text": "hello"})
    proxy.go_away()
    site = client(ROLLUP, Tail("elsewhere", alias="other"))
    assert list(site.get("/status").json["away"]) == ["web"]
    assert "hello" in site.get("/").text


CUSTOMERS_OWN = {
    "model": (Blog, lambda alias: Blog.objects.using(alias)),
    "rollup": (ROLLUP, lambda alias: Rollup("own", alias=alias)),
    "live": (LIVE, lambda alias: LiveCounter("own", alias=alias)),
    "tail": (TAIL, lambda alias: Tail("own", alias=alias)),
    "scoped tail": (TAIL, lambda alias: Tail("own", alias=alias).scoped("ann")),
}


@pytest.mark.parametrize("kind", CUSTOMERS_OWN)
def test_an_outage_leaves_the_customers_of_another_connection(proxy, kind):
    source, own = CUSTOMERS_OWN[kind]
    shown = {alias: own(alias) for alias in ("default", "other")}

    def scope(request, source):
        return shown[request.headers["Alias"]]

    site = Client(dashboard(source, authorize=lambda request: True, scope=scope))
    proxy.go_away()
    assert site.get("/", headers={"Alias": "default"}).status_code == 503
    assert site.get("/", headers={"Alias": "other"}).status_code == 200


dates = st.dates().map(str) | st.sampled_from(
    ["2011-12-30", "2025-06-01", "1000-01-01", "9000-12-31"]
)
queries = st.fixed_dictionaries(
    {},
    optional={
        "days": st.sampled_from(["1", "365", "this-month", "last-month", "this-year", "all"])
        | st.text(max_size=4),
        "first": dates | st.text("0123456789-/:.+ TZamJ\0", max_size=24),
        "last": dates | st.text(max_size=8),
        "by": st.sampled_from(["hour", "day", "week", "month", "quarter", "year", "", "x"]),
        "source": st.sampled_from(["web", "Blog", "Blog", "latest", "x"]),
        "tracker": st.sampled_from(["", "total", "visits", "x"]),
        "id": st.sampled_from(["", "0" * 24]) | st.text(max_size=3),
        "per": st.sampled_from(["", "ids", "browsers", "clear"]),
        "key": st.text(max_size=3),
        "per2": st.sampled_from(["", "", "ids", "browsers", "clear"]),
        "list": st.sampled_from(["", "id", "ids", "browsers", "clear"]),
        "q": st.text("a(\\*$\0", max_size=3),
        "order": st.sampled_from(["", "trending", "max"]),
        "sort": st.sampled_from(["", "lowest", "x"]),
        "page": st.sampled_from(["", "2", "0", "999999", "9" * 30, "²"]),
        "zone": st.sampled_from(["Pacific/Apia", "asia/manila", "../x"]) | st.text(max_size=5),
    },
)


@settings(max_examples=200)
@given(path=st.sampled_from(["/", "/panel", "/export.csv", "/../x", "/%ff"]), query=queries)
def test_no_query_gives_a_server_error(db, path, query):
    response = client(ROLLUP, TAIL, Blog).get(path, query_string=query)
    assert response.status_code in (200, 400, 404)
    assert "This panel failed" not in response.text


def test_a_range_that_the_zone_skipped_is_an_empty_chart(db):
    response = client(ROLLUP).get("/?zone=Pacific/Apia&first=2011-12-30&last=2011-12-30")
    assert (response.status_code, bars(response)) == (200, [])
