"""A dashboard for each customer shows nothing of any other."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import flask
import pytest
from bson import ObjectId
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from django.urls import clear_url_caches, include, path
from mongoengine import Document, StringField
from pymongo.errors import AutoReconnect
from werkzeug.test import Client

from mongoengine_tracking import DeclarationError, Tracking, aggregate, track, unique
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from mongoengine_tracking.web import dashboard
from mongoengine_tracking.web._dashboard import rankings
from tests.support.helpers import ago, collection
from tests.web.dashboard_support import Story, figures, found, link, rows, table


class Post(Tracking, Document):
    site = StringField()
    title = StringField()
    views = track()
    readers = unique()
    referrers = aggregate()
    countries = aggregate(cross=["referrers"])


def rollup(name):
    return Rollup(name, dimensions={"buttons": "button"})


LATEST, CLICKS, LIVE = Tail("latest"), rollup("clicks"), LiveCounter("requests")
STAFF_ONLY = rollup("rivalry")
OWN_CLICKS = {site: rollup(f"clicks-{site}") for site in ("acme", "rival")}
OWN_LIVE = {site: LiveCounter(f"requests-{site}") for site in ("acme", "rival")}
OURS, THEIRS, MISSING = (ObjectId(letter * 24) for letter in "abc")
urlpatterns = []


def by_site(request, source):
    site = request.headers["Site"]
    if source is Post:
        return Post.objects(site=site)
    if source is LATEST:
        return LATEST.scoped(site)
    return {CLICKS: OWN_CLICKS[site], LIVE: OWN_LIVE[site]}.get(source)


def stats(scope=by_site):
    sources = Post, LATEST, CLICKS, LIVE, STAFF_ONLY
    return dashboard(*sources, authorize=lambda request: "Site" in request.headers, scope=scope)


def add_customer(site, pk, amount, days_ago):
    post = Post(pk=pk, site=site, title=f"{site} news").save()
    for at in (ago(0), ago(days_ago)):
        for referrer in (f"{site}.example", "shared.example"):
            keys = {"referrers": referrer, "countries": f"{site}land"}
            post.views(**keys).add(amount, at)
            post.readers(**keys).add(site, at)
    LATEST.scoped(site).append({"text": f"{site} signed up"})
    OWN_CLICKS[site].total(buttons=f"{site} button").add(amount)
    OWN_LIVE[site].add(amount)


def add_the_rival():
    add_customer("rival", THEIRS, 7777, days_ago=400)
    LATEST.append({"text": "rival"})
    LIVE.add(7777)
    for everyones in (CLICKS, STAFF_ONLY):
        everyones.total(buttons="rival button").add(7777)


@pytest.fixture
def customers(db):
    add_customer("acme", OURS, 3, days_ago=40)
    add_the_rival()


def in_flask():
    app = flask.Flask(__name__)
    app.register_blueprint(stats().flask_blueprint(), url_prefix="/stats")
    return app.test_client()


def in_django():
    urlpatterns[:] = [path("stats/", include(stats().django_urls()))]
    clear_url_caches()
    return Client(WSGIHandler())


@pytest.fixture(params=[in_flask, in_django])
def visit(request, db, django_settings):
    """`visit(url)` gets a page of the mounted dashboard, as the customer acme."""
    with override_settings(ROOT_URLCONF=__name__):
        site = request.param()
        yield lambda url: site.get(url, headers={"Site": "acme"}, buffered=True)


def get(scope, url="/"):
    return Client(stats(scope)).get(url, headers={"Site": "acme"})


def only_posts(queryset):
    return lambda request, source: queryset() if source is Post else None


def whole(response):
    headers = [f"{name}: {value}" for name, value in response.headers if name != "Date"]
    return "\n".join([response.status, *headers, response.text])


def crawl(visit):
    """Follow every link, and search every ranking. Return each response by its address.

    Ranges, orders and searches would multiply the same pages. So each range is opened from the
    overview only, and a page in another range, order or search is followed only to its CSVs.
    """
    responses, waiting = {}, ["/stats/"]
    while waiting:
        url = waiting.pop()
        if url in responses:
            continue
        response = responses[url] = visit(url)
        query = dict(parse_qsl(urlsplit(url).query))
        is_variation = bool(query.keys() & {"days", "order", "sort", "q"})
        for href in re.findall(r'(?:href|src|data-source|data-status)="([/?].*?)"', response.text):
            target = urlsplit(urljoin("/stats/", unescape(href)))
            wanted = dict(parse_qsl(target.query))
            is_repeat = is_variation or (query and "days" in wanted)
            if target.path.endswith(".csv") or not is_repeat:
                waiting.append(f"{target.path}?{urlencode(sorted(wanted.items()))}".rstrip("?"))
        if 'role="search"' in response.text and not is_variation:
            waiting.append(f"{url}&q=a")  # Every name and key of both customers has this letter.
    return responses


def test_no_link_search_or_csv_shows_anything_of_another_customer(visit):
    add_customer("acme", OURS, 3, days_ago=40)
    alone = {url: whole(response) for url, response in crawl(visit).items()}
    add_the_rival()
    for url, expected in alone.items():
        shown = whole(visit(url))
        assert shown.startswith("200 OK"), url
        assert not re.search(f"rival|7,?777|{THEIRS}", shown, re.IGNORECASE), url
        assert shown == expected, url  # So not even a sum, a rank or a date depends on the rival.

    everything = "".join(alone.values())
    for own in ("acme news", "acme.example", "acmeland", "acme signed up", "acme button", OURS):
        assert str(own) in everything
    for part in (
        "/export.csv?",
        "/panel?",
        "/status",
        "q=a",
        "order=trending",
        "key2=",
        f"id={OURS}",
    ):
        assert any(part in url for url in alone), part


@pytest.mark.parametrize("view", ["list=id", "list=referrers", "list=id&q=a&days=all"])
def test_no_page_of_a_long_ranking_shows_anything_of_another_customer(visit, monkeypatch, view):
    monkeypatch.setattr(rankings, "_ITEMS_PER_PAGE", 2)

    def add_posts(site, amounts):
        for amount in amounts:
            post = Post(site=site, title=f"{site} {amount}").save()
            post.views(referrers=post.title).add(amount, ago(amount))

    def pages():
        responses = [visit(f"/stats/?source=Post&tracker=views&{view}")]
        for text in ("Next", "Next", "Previous", "CSV"):
            target = urlsplit(link(responses[-1], text))
            page = "export.csv" if text == "CSV" else ""
            responses.append(visit(f"/stats/{page}?{target.query}"))
        return responses

    add_posts("acme", [1, 3, 5, 7, 9])
    alone = pages()
    shown = [[total for _, total in rows(response)] for response in alone[:-1]]
    assert shown == [["9", "7"], ["5", "3"], ["1"], ["5", "3"]]
    add_posts("rival", [2, 4, 6, 8, 10])
    assert list(map(whole, pages())) == list(map(whole, alone))


@pytest.mark.parametrize("page", ["", "panel", "export.csv"])
@pytest.mark.parametrize("view", ["", "&list=referrers", "&per=referrers&key=shared.example"])
def test_another_customers_id_is_as_one_that_does_not_exist(customers, visit, page, view):
    theirs, missing, ours = (
        visit(f"/stats/{page}?source=Post&tracker=views&id={pk}{view}")
        for pk in (THEIRS, MISSING, OURS)
    )
    assert (theirs.status_code, ours.status_code) == (404, 200)
    assert whole(theirs).replace(str(THEIRS), str(MISSING)) == whole(missing)


def test_another_customers_names_and_keys_find_nothing(customers, visit):
    views = "source=Post&tracker=views"
    for search in (f"list=id&q={THEIRS}", "list=id&q=rival", "list=referrers&q=rival"):
        assert rows(visit(f"/stats/?{views}&{search}")) == []
        assert table(visit(f"/stats/export.csv?{views}&{search}"))[1:] == []
    theirs, missing = (
        visit(f"/stats/?source=Post&per=referrers&key={site}.example")
        for site in ("rival", "other")
    )
    assert whole(theirs).replace("rival", "other") == whole(missing)


@pytest.mark.parametrize("page", ["", "panel", "status", "export.csv"])
def test_a_hidden_source_is_as_one_that_does_not_exist(customers, visit, page):
    hidden, missing = (visit(f"/stats/{page}?source={name}") for name in ("rivalry", "nothing"))
    assert hidden.status_code == 404
    assert whole(hidden).replace("rivalry", "nothing") == whole(missing)


def test_each_request_has_its_own_scope(customers):
    site = Client(stats())
    for name, today in [("acme", "6"), ("rival", "15,554"), ("acme", "6")]:
        response = site.get("/?source=Post&tracker=views", headers={"Site": name})
        assert (figures(response)["Today"], rows(response)[0][0]) == (today, f"{name} news")
        assert response.headers["Cache-Control"] == "no-store"


def test_the_source_itself_shows_all_of_it(customers):
    response = get(lambda request, source: source, "/?source=Post&tracker=views")
    assert figures(response)["Today"] == "15,560"


def test_with_every_source_hidden(customers):
    response = get(lambda request, source: None)
    assert (response.status_code, found("<section", response)) == (200, [])
    assert "There is nothing to show." in response.text


def test_scope_is_not_asked_about_a_request_that_was_refused(db):
    asked = []
    assert Client(stats(lambda *both: asked.append(both))).get("/").status_code == 403
    assert asked == []


@pytest.mark.parametrize(
    "queryset",
    [
        lambda: Post.objects(pk=OURS),
        lambda: Post.objects(pk__in=[OURS]),
        lambda: Post.objects(pk__ne=THEIRS),
        lambda: Post.objects(__raw__={"_id": {"$in": [OURS]}}),
        lambda: Post.objects(__raw__={"$and": [{"site": "acme"}]}),
        lambda: Post.objects(site="acme").order_by("-title").only("title").no_cache(),
        lambda: Post.objects(site="acme").scalar("title"),
        lambda: Post.objects(site="acme").as_pymongo(),
    ],
)
def test_an_id_cannot_replace_the_scopes_own_condition(customers, queryset):
    scope, views = only_posts(queryset), "?source=Post&tracker=views"
    statuses = [get(scope, f"/{views}&id={pk}").status_code for pk in (OURS, THEIRS)]
    assert statuses == [200, 404]
    assert table(get(scope, f"/export.csv{views}&list=id&q=news"))[1:] == [
        ["acme news", str(OURS), "6"]
    ]


@pytest.mark.parametrize("queryset", [lambda: Post.objects.none(), lambda: Post.objects[:0]])
def test_an_empty_queryset_shows_no_document(customers, queryset):
    scope, views = only_posts(queryset), "/?source=Post&tracker=views"
    assert set(figures(get(scope, views)).values()) == {"0"}
    for view in ("", "&list=id&q=news", "&list=referrers&q=example"):
        assert rows(get(scope, views + view)) == []
    assert get(scope, f"{views}&id={THEIRS}").status_code == 404


def test_a_customers_own_database(customers):
    Post(pk=MISSING, title="elsewhere").switch_db("other").save().views(referrers="x").add(5)
    scope, views = only_posts(lambda: Post.objects.using("other")), "/?source=Post&tracker=views"
    assert rows(get(scope, views)) == [("elsewhere", "5"), ("x", "5")]
    assert rows(get(scope, f"{views}&list=id&q=e")) == [("elsewhere", "5")]
    assert get(scope, f"{views}&id={THEIRS}").status_code == 404


def test_another_customers_corrupt_data_is_not_reported(customers):
    collection(Post).update_one({"_id": THEIRS}, {"$set": {"views_data": "broken"}})
    assert "corrupt" in get(lambda request, source: source).text
    assert "corrupt" not in get(by_site).text


def fail():
    raise LookupError("rival")


@pytest.mark.parametrize(
    ("source", "result", "logged"),
    [
        (Post, fail, "LookupError: rival"),
        (Post, lambda: True, "no queryset of Post"),
        (Post, lambda: Story, "no queryset of Post"),
        (Post, lambda: Story.objects, "no queryset of Post"),
        (Post, lambda: list(Post.objects), "no queryset of Post"),
        (Post, lambda: Post.objects.first(), "no queryset of Post"),
        (Post, lambda: Post.objects[:1], "without skip or limit"),
        (Post, lambda: Post.objects.skip(1), "without skip or limit"),
        (LATEST, lambda: Post.objects, "Return a Tail or a ScopedTail"),
        (LATEST, lambda: False, "Return a Tail or a ScopedTail"),
        (CLICKS, lambda: CLICKS.buttons("acme button"), "Return a Rollup"),
        (LIVE, lambda: CLICKS, "Return a LiveCounter"),
    ],
)
def test_a_scope_that_fails_shows_nothing(customers, caplog, source, result, logged):
    def scope(request, asked):
        return result() if asked is source else asked

    for url in ("/", "/status", "/panel?source=rivalry", "/export.csv?source=rivalry"):
        response = get(scope, url)
        assert (response.status_code, response.text) == (
            500,
            "The dashboard's scope() failed, so nothing is shown. The server's log has the cause.",
        )
    assert logged in caplog.text


def test_a_scope_that_cannot_reach_the_database(db):
    def scope(request, source):
        raise AutoReconnect("db.internal:27017")

    response = get(scope)
    assert (response.status_code, response.text) == (503, "The database is unavailable.")


@pytest.mark.parametrize("scope", [None, Post.__name__])
def test_a_scope_that_is_no_function_is_refused(scope):
    with pytest.raises(DeclarationError, match="scope must be a function"):
        stats(scope)


@pytest.mark.parametrize("values", [dict.keys, iter])
def test_a_scope_whose_values_cannot_be_copied_opens_its_documents(customers, values):
    def scope(request, source):
        return Post.objects(site__in=values({"acme": 1})) if source is Post else None

    def status(pk):
        query = {"source": "Post", "tracker": "views", "id": pk}
        client = Client(stats(scope))
        return client.get("/panel", query_string=query, headers={"Site": "acme"}).status_code

    assert (status(OURS), status(THEIRS)) == (200, 404)
