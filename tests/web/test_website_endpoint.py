"""A website's public endpoint: its script, its beacons and their tokens."""

import asyncio
import gzip
import io
import sys
import types
import uuid

import flask
import pytest
from mongoengine import Document, StringField, UUIDField
from mongoengine.context_managers import switch_collection
from werkzeug.test import Client

from mongoengine_tracking import NotSavedError, Tracking, UsageError, flush, track
from mongoengine_tracking.web._website import tokens
from tests.support.helpers import everything
from tests.web.website_support import FIREFOX, SECRET, Essay, beacon, keys, website


@pytest.fixture
def site(db):
    return website()


def test_the_script_is_small_and_may_be_cached():
    client = Client(website())
    response = client.get("/script.js")
    assert (response.mimetype, response.cache_control.public) == ("text/javascript", True)
    assert len(gzip.compress(response.data)) < 2000
    others = client.post("/script.js"), client.get("/event"), client.get("/")
    assert [other.status_code for other in others] == [405, 405, 404]


def test_a_flask_blueprint_gives_its_request_to_the_functions(db):
    site = website(ignore=lambda request: flask.g.is_admin)
    app = flask.Flask("site")
    app.register_blueprint(site.flask_blueprint(), url_prefix="/<language>/t")

    @app.before_request
    def read_the_body_first():
        flask.g.is_admin = b"admin" in flask.request.get_data()

    client = app.test_client()
    assert client.get("/en/t/script.js").status_code == 200
    answers = [client.post("/en/t/event", data=f"path={path}").json for path in ("/a", "/admin")]
    assert (answers, site.views.pages.today) == ([{"recorded": 1}, {"recorded": 0}], {"/a": 1})


def test_django_takes_a_beacon_without_a_csrf_token(db, django_settings, monkeypatch):
    from django.test import AsyncClient, Client, override_settings
    from django.urls import include, path

    site = website(visitor=lambda request: request.COOKIES.get("user"))
    monkeypatch.setitem(sys.modules, "urls", urls := types.ModuleType("urls"))
    urls.urlpatterns = [path("<slug:language>/t/", include(site.django_urls()))]
    options = {"data": "path=/caf%25C3%25A9", "content_type": "text/plain"}
    middleware = ["django.middleware.csrf.CsrfViewMiddleware"]
    with override_settings(ROOT_URLCONF=urls, MIDDLEWARE=middleware, ALLOWED_HOSTS=["*"]):
        client = Client(enforce_csrf_checks=True)
        assert client.get("/en/t/script.js")["Content-Type"].startswith("text/javascript")
        assert client.post("/en/t/event", **options).json() == {"recorded": 1}
        assert client.post("/en/t/event", **options, HTTP_ORIGIN="http://a.test").status_code == 403
        asgi_client = AsyncClient(enforce_csrf_checks=True)
        asgi_client.cookies["user"] = "ann"
        assert asyncio.run(asgi_client.post("/en/t/event", **options)).status_code == 202
    assert (site.views.pages.today, site.visitors.today) == ({"/café": 2}, 2)


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("https://example.com", 202),
        ("http://www.example.com", 202),
        ("http://localhost", 202),
        ("https://docs.example.org", 202),
        ("https://blog.example.com", 403),
        ("https://example.com.evil.test", 403),
        ("null", 403),
    ],
)
def test_origins(db, caplog, origin, status):
    site = website(origins={"https://docs.example.org"})
    response = beacon(site, headers={"Origin": origin}, referrer=origin)
    assert (response.status_code, site.views.sum) == (status, status == 202)
    assert site.views.referrers.sum == {}
    assert ("Website at 'localhost' refused" in caplog.text) == (status == 403)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b'{"path": "/"}', 422),
        (b"\xff\xfe\0", 422),
        (b"path=https://example.com/", 422),
        (b"path=/&goal=other", 422),
        (b"path=/" + b"a" * 65_536, 413),
    ],
    ids=range(6),
)
def test_a_bad_beacon_is_refused(site, db, body, status):
    chunked = {"wsgi.input": io.BytesIO(body), "wsgi.input_terminated": True, "CONTENT_LENGTH": ""}
    chunked["HTTP_TRANSFER_ENCODING"] = "chunked"
    # Middleware that decompresses a body leaves a length that is too small.
    inflated = {
        "wsgi.input": io.BytesIO(body),
        "wsgi.input_terminated": True,
        "CONTENT_LENGTH": "1",
    }
    for options in (
        {"data": body},
        {"environ_overrides": chunked},
        {"environ_overrides": inflated},
    ):
        response = Client(site).post("/event", **options)
        assert (response.status_code, list(response.json)) == (status, ["error"])
    flush()
    assert everything(db) == {}


def test_a_bad_field_loses_nothing_else_of_a_view(site):
    body = b"path=/%ED%A0%80$.%2500\xff&referrer=//[&query=%26%26%3D&zone=%00&touch=x&token=%FF.&a"
    assert Client(site).post("/event", data=body, headers={"User-Agent": FIREFOX}).json == {
        "recorded": 1
    }
    assert keys(site.views) == {
        "pages": "/\ufffd\ufffd\ufffd$.\0\ufffd",
        "referrers": "(direct)",
        "countries": "(unknown)",
        "devices": "desktop",
        "browsers": "Firefox",
    }


def test_a_crawlers_beacon_counts_nothing(site):
    for options in ({"agent": "Googlebot/2.1"}, {"headers": {"Sec-Purpose": "prefetch;prerender"}}):
        assert beacon(site, **options).json == {"recorded": 0}
    assert site.views.sum == 0


def test_a_client_has_a_rate_that_a_forged_header_does_not_raise(db):
    site = website(max_rate=2, client=lambda request: request.headers.get("CF-Connecting-IP"))
    forged = [beacon(site, headers={"X-Forwarded-For": f"192.0.2.{n}"}) for n in range(3)]
    assert [response.status_code for response in forged] == [202, 202, 429]
    assert int(forged[2].headers["Retry-After"]) <= 60
    assert beacon(site, headers={"CF-Connecting-IP": "192.0.2.1"}).status_code == 202
    assert site.views.sum == 3


# Tokens


def test_a_token_counts_in_its_trackers_and_sends_no_command(site, commands):
    essay, other = Essay(slug="a").save(), Essay(slug="b").save()
    with commands() as sent:
        token = site.token(essay.views, Essay.readers.of(essay.pk), other.readers)
        for _ in range(2):
            beacon(website(), token=token, referrer="https://r.example")
        beacon(site, token=token, goal="signup")
    assert (sent, token.isascii(), set(token) & set("<>&\"' ")) == ([], True, set())
    assert (essay.reload().views.today, essay.readers.referrers.today) == (2, {"r.example": 1})
    assert (other.reload().views.today, other.readers.today, site.views.today) == (0, 1, 2)


def test_a_token_keeps_any_kind_of_key_and_its_documents_place(site, db):
    class Sharded(Tracking, Document):
        meta = {"shard_key": ("region",)}
        id = UUIDField(primary_key=True)
        region = StringField()
        views = track()

    pk = uuid.uuid4()
    here = Sharded(id=pk, region="eu").save()
    there = Sharded(id=pk, region="eu").switch_db("other").save(force_insert=True)
    with switch_collection(Sharded, "moved"):
        moved = Sharded(id=pk, region="eu").save(force_insert=True)
    for times, document in enumerate((here, there, moved), 1):
        for _ in range(times):
            beacon(site, token=site.token(document.views))
    assert [document.reload().views.sum for document in (here, there, moved)] == [1, 2, 3]


def test_two_models_of_one_name_keep_their_own_tokens(site):
    def model(collection):
        attributes = {"views": track(collection), "meta": {"collection": collection}}
        return type("Twin", (Tracking, Document), attributes)

    first, second = model("first")().save(), model("second")().save()
    beacon(site, token=site.token(first.views))
    assert (first.reload().views.sum, second.reload().views.sum) == (1, 0)


def test_forged_foreign_and_outdated_tokens_change_no_document(site, db, caplog, monkeypatch):
    essay, deleted = Essay(slug="a").save(), Essay(slug="b").save()
    good, of_deleted = site.token(essay.views), site.token(deleted.views, deleted.readers)
    deleted.delete()
    forged = [good[:-5], good[1:], good.rpartition(".")[0] + "." + of_deleted.rpartition(".")[2]]
    foreign = [website("other.example").token(essay.views)]
    foreign.append(website(secret=SECRET * 2).token(essay.views))
    # An earlier version of the application had other models, trackers and aliases.
    target = tokens._target_of(essay.views)
    outdated = [of_deleted]
    for change in (
        {"model": "post:Gone"},
        {"model": "forum:Essay"},
        {"tracker": "gone"},
        {"tracker": "length"},
        {"alias": "gone"},
    ):
        changed = target._replace(**change)
        monkeypatch.setattr(tokens, "_target_of", lambda _, changed=changed: changed)
        outdated.append(site.token(essay.views))

    def documents():
        flush()
        return {name: rows for name, rows in everything(db).items() if name.startswith("post")}

    before = documents()
    for token in (*forged, *foreign, *outdated):
        assert beacon(site, token=token).json == {"recorded": 1}
    assert (documents(), site.views.today) == (before, 11)
    assert caplog.text.count("token did not count") == 1


def test_what_a_token_cannot_name(site, book):
    essay = Essay().save()
    for trackers, error, message in [
        ([Essay.views.upsert(slug="new")], UsageError, r"never creates.*of\(pk\)"),
        ([essay.views(topics="rain")], UsageError, "has keys"),
        ([book.sections[0].clicks], UsageError, "embedded"),
        ([essay.length], UsageError, "counter or a unique count"),
        ([Essay().views], NotSavedError, "save"),
        ([essay.views] * 21, UsageError, "at most 20"),
    ]:
        with pytest.raises(error, match=message):
            site.token(*trackers)
