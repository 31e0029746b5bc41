"""`of(pk)` and `upsert(key)`: trackers of documents that are not loaded."""

from datetime import datetime

import pytest
from mongoengine import DateTimeField, Document, ListField, StringField

from mongoengine_tracking import (
    DeclarationError,
    InputError,
    RefusedError,
    Tracking,
    UsageError,
    buffered,
    track,
)
from tests.support.helpers import TODAY, ago, collection, fresh
from tests.support.models import Page


class Article(Tracking, Document):
    meta = {"indexes": [{"fields": ["site", "slug"], "unique": True}]}
    site = StringField()
    slug = StringField(db_field="s")
    author = StringField(required=True)
    state = StringField(default="draft")
    tags = ListField(StringField())
    visits = track()

    def clean(self):
        self.slug = self.slug and self.slug.lower()


class Edition(Tracking, Document):
    printed = DateTimeField(unique=True)
    visits = track()


def test_of_writes_without_reading(page, commands):
    visits = Page.visits.of(str(page.pk))
    with commands() as sent:
        visits.add(2)
    assert sent == ["update"]
    assert visits.today == 2
    page.visits.inc(ago(1))
    assert (visits.last_days(2), visits.sum, visits.first_value) == ([1, 2], 3, 1)
    assert visits.inc(refresh=True) == 3
    visits.erase(TODAY)
    assert fresh(page).visits.last_days(2) == [1, 0]


def test_of_a_missing_document(db):
    visits = Page.visits.of("0" * 24)
    for use in (visits.inc, lambda: visits.today):
        with pytest.raises(Page.DoesNotExist):
            use()
    assert Page.objects.count() == 0


@pytest.mark.parametrize("value", [None, {"$ne": None}, ["a"], 5], ids=str)
def test_a_key_cannot_be_an_operator(page, value):
    with pytest.raises(InputError, match="not a valid"):
        Page.visits.of(value)
    with pytest.raises(InputError, match="not a valid"):
        Page.visits.upsert(url=value)


def test_a_key_that_cannot_be_stored_never_reaches_the_buffer(db):
    with pytest.raises(InputError, match="cannot store this document"):
        Page.slow.upsert(url="/\udcff")


def test_a_buffered_upsert_is_not_lost_behind_a_write_by_pk(db):
    with buffered():
        Page.visits.of("a" * 24).add(0)
        Page.visits.upsert(pk="a" * 24).add(5)
    assert Page.objects.get().visits.today == 5


def test_a_collision_on_another_unique_key_is_refused(db):
    Page(url="/").save()
    visits = Page.visits.upsert(pk="a" * 24, defaults={"url": "/"})
    with pytest.raises(RefusedError, match="E11000"):
        visits.inc()
    with pytest.raises(RefusedError, match="E11000"), buffered():
        visits.inc()


def test_of_takes_no_other_key(page):
    with pytest.raises(UsageError, match="upsert"):
        Page.visits.of(page.pk, url="/")


@pytest.mark.parametrize("write", [lambda v: v.add(2), lambda v: v.set(2), lambda v: v("A").add(2)])
def test_the_first_write_creates_the_document(db, write):
    visits = Page.visits.upsert(url="/home")
    visits.erase(TODAY)
    visits.browsers.clear()
    assert (visits.today, visits.browsers.today, Page.objects.count()) == (0, {}, 0)
    write(visits)
    visits("Firefox").inc()
    page = Page.objects.get(url="/home")
    assert (page.visits.today, visits.today, visits.browsers("firefox").today) == (3, 3, 1)


def test_the_new_document_is_valid(db):
    with pytest.raises(InputError, match=r"author.*defaults="):
        Article.visits.upsert(site="a", slug="b")
    for slug, author in (("Home", "first"), ("HOME", "second")):
        Article.visits.upsert(site="a", slug=slug, defaults={"author": author}).inc()
    article = Article.objects.get()
    assert (article.slug, article.author, article.visits.today) == ("home", "first", 2)
    assert collection(Article).find_one()["state"] == "draft"


def test_upsert_needs_a_unique_index_on_exactly_its_key(db):
    for key in ({"site": "a"}, {"state": "a"}, {}):
        with pytest.raises(DeclarationError, match="unique index"):
            Article.visits.upsert(**key, defaults={"author": "x"})
    with pytest.raises(InputError, match="list"):
        Article.visits.upsert(tags=["a"], defaults={"author": "x"})


def test_keys_that_are_stored_alike_are_one_document(db):
    with buffered():
        for microsecond in (1, 2):
            Edition.visits.upsert(printed=datetime(2025, 1, 1, microsecond=microsecond)).inc()
    assert Edition.objects.get().visits.today == 2
