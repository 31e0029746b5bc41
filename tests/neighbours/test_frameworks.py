"""A serializer, an admin site and an async framework."""

import asyncio
import re
import socket
import threading

import httpx
import pytest
from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool
from flask import Flask
from flask_admin import Admin
from flask_admin.contrib.mongoengine import ModelView
from marshmallow_mongoengine import ModelSchema

from tests.support.articles import Article
from tests.support.helpers import fresh
from tests.support.models import Book, Meter, Page, Room

# Those packages' own use of what their dependencies are retiring.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("left_out", [(), ("visits",)])
def test_a_marshmallow_schema_is_as_it_was_without_trackers(page, left_out):
    class PageSchema(ModelSchema):
        class Meta:
            model, exclude = Page, left_out

    page.visits.inc()
    PageSchema().update(page, {"title": "new"}).save()
    assert PageSchema().dump(fresh(page)) == {"id": str(page.pk), "title": "new"}
    assert (PageSchema().load({"title": "other"}).save().visits.sum, fresh(page).visits.sum) == (
        0,
        1,
    )


def test_a_marshmallow_schema_of_tracked_children(book):
    class BookSchema(ModelSchema):
        class Meta:
            model = Book

    assert BookSchema().dump(book)["cover"] == {"colour": "red"}


def test_flask_admin_lists_numbers_and_edits_without_losing_them(page, room):
    app, meter = Flask(__name__), Meter().save()
    app.secret_key = "test"
    admin = Admin(app)
    for model in (Page, Room, Meter):
        admin.add_view(ModelView(model))
    page.visits.add(1234)
    room.temperature.set(21.5)
    meter.visitors.add("ann")

    client = app.test_client()
    for name, column, figure in (
        ("page", "visits", 1234),
        ("room", "temperature", 21.5),
        ("meter", "visitors", 1),
    ):
        html = client.get(f"/admin/{name}/").text
        assert re.search(rf'<td class="col-{column}">\s*{figure}\s*</td>', html)
        for link in set(re.findall(rf'href="(/admin/{name}/[^"]*)"', html)):
            assert client.get(link.replace("&amp;", "&")).status_code == 200, link
    client.post(f"/admin/page/edit/?id={page.pk}", data={"title": "new", "url": "/"})
    assert (fresh(page).title, fresh(page).visits.sum) == ("new", 1234)


def test_flask_admin_sorts_by_a_total_field_and_its_form_loses_no_count(db):
    app = Flask(__name__)
    app.secret_key = "test"
    Admin(app).add_view(ModelView(Article))
    articles = [Article(title=str(n)).save() for n in range(3)]
    for article, views in zip(articles, (20, 100, 3), strict=True):
        article.views.add(views)

    def follow_heading(html):
        link = re.search(r'col-view_count">\s*<a href="([^"]*)"', html)[1]
        return client.get(link.replace("&amp;", "&")).text

    def column(html):
        return re.findall(r'<td class="col-view_count">\s*(\d+)', html)

    client = app.test_client()
    ascending = follow_heading(client.get("/admin/article/").text)
    assert column(ascending) == ["3", "20", "100"]
    assert column(follow_heading(ascending)) == ["100", "20", "3"]

    articles[0].views.inc()  # While the form is open.
    form = {"title": "new", "view_count": "20"}
    client.post(f"/admin/article/edit/?id={articles[0].pk}", data=form)
    assert (fresh(articles[0]).title, fresh(articles[0]).view_count) == ("new", 21)


def test_fastapi_counts_on_the_loop_and_reads_in_a_thread(db, monkeypatch):
    app, loops, waited = FastAPI(), set(), set()

    @app.get("/{url}")
    async def show(url: str):
        loops.add(threading.current_thread())
        visits = Page.slow.upsert(url=url)
        visits.inc()
        return {"week": await run_in_threadpool(visits.last_days, 2)}

    send = socket.socket.sendall
    monkeypatch.setattr(
        socket.socket, "sendall", lambda *a: waited.add(threading.current_thread()) or send(*a)
    )

    async def visit():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.get("http://localhost/home")).json()

    assert [asyncio.run(visit()) for _ in range(2)] == [{"week": [0, n]} for n in (1, 2)]
    assert waited
    assert not waited & loops
