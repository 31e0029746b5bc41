"""The dashboard's responses. The browser suite covers what its script does."""

import re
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
from tests.support.helpers import NOW, ago, insert, utc
from tests.support.models import Blog, Room, Section

MARKUP = '<img src=x onerror="alert(1)">'
ROLLUP = Rollup("web", time="at", dimensions={"ids": "id"})
TAIL, LIVE = Tail("latest"), LiveCounter("requests")


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


def client(*sources, authorize=lambda request: True):
    return Client(dashboard(*sources, authorize=authorize))


def figures(response):
    return dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", response.text))


def bars(response):
    return re.findall(r"<title>([^<]*: [^<]*)</title>", response.text)


def test_a_models_totals_chart_and_rankings(blog):
    blog.visits(browsers="firefox").add(1200, ago(40))
    blog.visits(browsers="chrome").add(-2, ago(1))
    blog.visits(browsers="chrome").add(5.5)
    response = client(Blog).get("/?days=7")
    assert figures(response) == {"Today": "5.5", "In this range": "3.5", "All time": "1,204"}
    assert bars(response)[-2:] == ["14 Jun: -2", "15 Jun: 5.5"]
    assert re.findall(r">([^<]*)</span><b>3.5", response.text) == [str(blog.pk), "chrome"]


@pytest.mark.parametrize(
    ("query", "count", "filled"),
    [
        ("", 30, "01 Jun: 1"),
        ("zone=asia/kolkata", 30, "02 Jun: 1"),
        ("first=2025-06-01&last=2025-06-01", 24, "01 Jun 18:00: 1"),
        ("last=2025-06-01&first=&by=day", 30, "01 Jun: 1"),
        ("days=365", 13, "Jun 2025: 1"),
    ],
)
def test_range_grouping_and_zone(db, query, count, filled):
    ROLLUP.record({"at": utc("2025-06-01 18:45")})
    for path in ("/", "/panels/0"):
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
    assert figures(response) == {"This minute": "3", "Last 60 minutes": "3"}
    assert re.findall(r"<td>([\d.]+)</td>", response.text) == ["21", "20", "20.5", "21"]
    assert all(text in response.text for text in ("15 Jun 21:00:00", "hello", "21:00: 3"))


def test_users_text_is_text_and_nothing_is_written(db, commands):
    ROLLUP.record({"at": NOW, "id": MARKUP})
    Tail("latest").append({MARKUP: MARKUP})
    flush()
    everything = client(ROLLUP, TAIL, Tail("absent"), LIVE, Blog)
    Blog.objects.first()
    with commands() as sent:
        pages = [everything.get("/"), everything.get("/", query_string={"zone": MARKUP})]
    assert set(sent) == {"find", "aggregate"}
    for page in pages:
        assert "<img" not in page.text
        assert "&lt;img src=x" in page.text
        assert "//" not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert everything.post("/").status_code == 405


@pytest.mark.parametrize("path", ["/", "/panels/0", "/dashboard.css"])
def test_only_true_lets_a_request_in(db, path):
    def status(verdict):
        return client(TAIL, authorize=lambda request: verdict).get(path).status_code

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
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/a/stats": dashboard(TAIL, authorize=bool)})
    return app.test_client()


def in_flask():
    app = flask.Flask(__name__)
    stats = dashboard(TAIL, authorize=lambda request: flask.current_app.name == app.name)
    app.register_blueprint(stats.flask_blueprint(), url_prefix="/a/stats")
    return app.test_client()


def in_django(verdict=True):
    stats = dashboard(TAIL, authorize=lambda request: isinstance(request, HttpRequest) and verdict)
    urlpatterns[:] = [route("a/stats/", include(stats.django_urls()))]
    clear_url_caches()
    return Client(WSGIHandler())


urlpatterns = []


@pytest.mark.usefixtures("db", "django_settings")
@override_settings(ROOT_URLCONF=__name__)
@pytest.mark.parametrize("mount", [in_dispatcher, in_flask, in_django])
def test_it_mounts_under_a_prefix(mount):
    site = mount()
    links = re.findall(r'(?:href|src|data-source)="(/.*?)"', site.get("/a/stats/").text)
    assert links == ["/a/stats/dashboard.css", "/a/stats/dashboard.js", "/a/stats/panels/0"]
    assert [site.get(link).status_code for link in links] == [200] * 3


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
        ("by=week", "by must be one of"),
        ("days=365&by=hour", "at most 31 days"),
        ("first=2025-06-02&last=2025-06-01", "before it starts"),
    ],
)
def test_a_bad_query_names_its_cause(db, query, cause):
    for path in ("/", "/panels/0"):
        response = client(ROLLUP).get(f"{path}?{query}")
        assert (response.status_code, cause in response.text) == (400, True)


def test_one_corrupt_source_does_not_hide_the_others(db):
    insert(Blog, visits_data={"20254": {"1": "x"}})
    response = client(Blog, ROLLUP).get("/")
    assert ("corrupt" in response.text, figures(response)["Today"]) == (True, "0")


def test_with_the_database_away(proxy):
    proxy.go_away()
    response = client(ROLLUP, TAIL).get("/")
    assert (response.status_code, response.text.count("is unavailable")) == (503, 2)


dates = st.dates().map(str) | st.sampled_from(
    ["2011-12-30", "2025-06-01", "1000-01-01", "9000-12-31"]
)
queries = st.fixed_dictionaries(
    {},
    optional={
        "days": st.sampled_from(["1", "365"]) | st.text(max_size=4),
        "first": dates | st.text("0123456789-/:.+ TZamJ\0", max_size=24),
        "last": dates | st.text(max_size=8),
        "by": st.sampled_from(["hour", "day", "month", "", "x"]),
        "zone": st.sampled_from(["Pacific/Apia", "asia/manila", "../x"]) | st.text(max_size=5),
    },
)


@settings(max_examples=200)
@given(path=st.sampled_from(["/", "/panels/0", "/panels/-1", "/../x", "/%ff"]), query=queries)
def test_no_query_gives_a_server_error(db, path, query):
    assert client(ROLLUP, TAIL).get(path, query_string=query).status_code in (200, 400, 404)


def test_a_range_that_the_zone_skipped_is_an_empty_chart(db):
    response = client(ROLLUP).get("/?zone=Pacific/Apia&first=2011-12-30&last=2011-12-30")
    assert (response.status_code, bars(response)) == (200, [])
