"""Counts follow their document into copies and other collections, and reach no other document."""

import copy
import pickle

import pytest
from bson import ObjectId
from bson.json_util import RELAXED_JSON_OPTIONS
from mongoengine import Document, NotUniqueError, ReferenceField, StringField, get_db, signals
from mongoengine.context_managers import switch_collection
from mongoengine.errors import BulkWriteError, OperationError
from pymongo.errors import NetworkTimeout

from mongoengine_tracking import DeclarationError, Tracking, aggregate, buffered, track
from tests.support.helpers import ROOT, ago, collection, everything, fresh, store
from tests.support.models import Blog, Meter, Page, Site
from tests.support.steps import at_step, time_out

COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda document: pickle.loads(pickle.dumps(document)),
}


class Article(Tracking, Document):
    meta = {"aggregates": {"collection": "article_rows"}}
    title = StringField()
    visits = track()
    browsers = aggregate()


def archived_blog():
    blog = Blog().save()
    blog.visits(browsers="a").add(5, ago(100))
    blog.visits(browsers="a").add(2)
    Blog.visits.archive()
    return fresh(blog)


def readings(blog):
    return blog.visits.on(ago(100)), blog.visits.sum, blog.visits.browsers.on(ago(100))


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("reached_by", ["using", "switch_db"])
def test_a_copy_counts_in_the_database_of_its_original(db, duplicate, reached_by):
    pk = Site().save().pk
    get_db("other").site.insert_one({"_id": pk})
    site = Site.objects.using("other").get()
    if reached_by == "switch_db":
        site.switch_db("other")
    duplicate(duplicate(site)).visits.inc()
    assert (Site.objects.using("other").get().visits.sum, Site.objects.get().visits.sum) == (1, 0)


def test_dropping_a_switched_collection_leaves_the_others_rows(db):
    article = Article().save()
    article.visits(browsers="a").inc()
    with switch_collection(Article, "old_articles"):
        Article.drop_collection()
    assert fresh(article).visits.browsers.sum == {"a": 1}


def test_a_document_moved_to_another_collection_keeps_its_rows(db):
    article = Article().save()
    article.visits(browsers="a").inc()
    fresh(article).switch_collection("old_articles").save(force_insert=True)
    article.delete()
    with switch_collection(Article, "old_articles"):
        moved = Article.objects.get()
        assert (moved.visits.sum, moved.visits.browsers.sum) == (1, {"a": 1})


def test_an_insert_into_another_database_brings_rows_and_archived_days(db):
    blog = archived_blog()
    fresh(blog).switch_db("other", keep_created=False).save()
    assert readings(Blog.objects.using("other").get()) == (5, 7, {"a": 5})


def test_only_an_insert_copies_everything_and_json_has_only_the_document(db):
    meter = Meter().save()
    meter.calls(endpoints="a").inc()
    meter.visitors.add("ann")

    def take_copies():
        there = Meter.objects.using("other")
        figures = [(m.calls.sum, m.calls.endpoints.sum, m.visitors.distinct) for m in there]
        there.delete()
        return figures

    fresh(meter).switch_db("other").save()
    assert take_copies() == []
    text = fresh(meter).to_json(json_options=RELAXED_JSON_OPTIONS)
    Meter.from_json(text, created=True, json_options=RELAXED_JSON_OPTIONS).switch_db("other").save()
    assert take_copies() == [(1, {}, 0)]
    fresh(meter).switch_db("other").save(force_insert=True)
    assert take_copies() == [(1, {"a": 1}, 1)]


def unsaved(blog):
    """MongoEngine's `insert` takes only documents that it does not think are stored."""
    blog._created = True
    return blog


def test_a_bulk_insert_into_another_database_reads_the_same(db):
    Blog.objects.using("other").insert([unsaved(archived_blog()) for _ in range(2)])
    assert [readings(blog) for blog in Blog.objects.using("other")] == [(5, 7, {"a": 5})] * 2


def test_a_bulk_insert_that_stops_halfway_leaves_whole_copies_and_spares_the_rest(db):
    first, second = archived_blog(), archived_blog()
    get_db("other").blog.insert_one({"_id": second.pk})
    with pytest.raises((BulkWriteError, NotUniqueError)):
        Blog.objects.using("other").insert([unsaved(first), unsaved(second)])
    there = Blog.objects.using("other")
    assert readings(there.get(pk=first.pk)) == (5, 7, {"a": 5})
    assert readings(there.get(pk=second.pk)) == (0, 0, {})


@pytest.mark.parametrize("cause", ["MongoEngine's check", "a unique index"])
def test_an_insert_that_is_refused_leaves_nothing(db, cause):
    meter, blog = Meter().save(), archived_blog()
    meter.visitors.add("ann")
    for n in range(33):
        meter.calls(endpoints="a").inc(once=n)
    other = get_db("other")
    for original in (fresh(meter), blog):
        name = original._get_collection_name()
        if cause == "a unique index":
            other[name].insert_one({})
            other[name].create_index("absent", unique=True)
            original = unsaved(original)
        before = everything(other)
        with pytest.raises(OperationError):
            type(original).objects.using("other").insert([original])
        assert everything(other) == before
        other[name].drop()


def test_an_insert_whose_reply_is_lost_keeps_its_side_documents(db):
    blog = archived_blog()
    with at_step(1, time_out, ["insert_one"]), pytest.raises(NetworkTimeout):
        blog.switch_db("other").save(force_insert=True)
    assert readings(Blog.objects.using("other").get()) == (5, 7, {"a": 5})


def buffered_upsert(pk):
    with buffered():
        Site.visits.upsert(pk=pk).add(0)


@pytest.mark.parametrize(
    "create",
    [
        lambda pk: Site(id=pk).save(),
        lambda pk: Site.objects.create(id=pk),
        lambda pk: Site.objects.insert([Site(id=pk)]),
        lambda pk: Site.visits.upsert(pk=pk).add(0),
        buffered_upsert,
    ],
    ids=["save", "create", "insert", "upsert", "buffered upsert"],
)
def test_a_new_document_inherits_no_rows_from_an_expired_one_with_its_id(db, create):
    site = Site().save()
    site.visits(browsers="a").add(9)
    collection(Site).delete_one({"_id": site.pk})  # As a TTL index does.
    create(site.pk)
    assert (fresh(site).visits.sum, fresh(site).visits.browsers.sum) == (0, {})


def test_after_a_class_is_renamed_reading_its_rows_says_what_to_declare(db):
    def model(name, **meta):
        members = {"visits": track(), "browsers": aggregate()}
        return type(
            name, (Tracking, Document), {"meta": {"collection": "posts", **meta}, **members}
        )

    model("Post")().save().visits(browsers="a").inc()
    renamed = model("Story")
    story = renamed.objects.get()
    for read in (
        lambda: story.visits.browsers.sum,
        story.browsers.keys,
        lambda: renamed.visits.across(renamed.objects).browsers.sum,
    ):
        with pytest.raises(DeclarationError, match="'owner_field': 'post_id'"):
            read()
    declared = model("Tale", aggregates={"owner_field": "post_id"})
    assert declared.objects.get().visits.browsers.sum == {"a": 1}


@pytest.mark.parametrize(
    "shown",
    [
        lambda: Page.objects.to_json(json_options=RELAXED_JSON_OPTIONS),
        lambda: Page.objects.get().to_json(json_options=RELAXED_JSON_OPTIONS),
        lambda: Page.objects.exclude("title").to_json(json_options=RELAXED_JSON_OPTIONS),
        lambda: Page.objects.with_tracking(days=7).to_json(json_options=RELAXED_JSON_OPTIONS),
        lambda: str(list(Page.objects.as_pymongo())),
    ],
    ids=["queryset", "document", "exclude", "window", "as_pymongo"],
)
def test_no_json_shows_the_stamps_of_buffered_writers(page, shown):
    store(page, url="/", _tracked_writers={"seen": {f"w{n}": n for n in range(1300)}})
    assert "url" in shown()
    assert "_tracked_writers" not in shown()


@pytest.mark.parametrize(
    "load",
    [
        fresh,
        lambda page: page.reload(),
        lambda page: Page.objects[0],
        lambda page: Page.objects.in_bulk([page.pk]),
        lambda page: Page.objects.modify(title="x"),
    ],
    ids=["get", "reload", "index", "in_bulk", "modify"],
)
def test_no_load_fetches_the_stamps(page, monkeypatch, load):
    store(page, _tracked_writers={"seen": {"w1": 1}})
    fetched, build = [], Page._from_son
    monkeypatch.setattr(Page, "_from_son", lambda son, **o: fetched.append(son) or build(son, **o))
    load(page)
    assert ["_tracked_writers" in son for son in fetched] == [False]


@pytest.mark.mongod("has no $merge into a new collection")
def test_the_changelogs_step_brings_back_the_rows_of_a_switched_collection(db):
    class Shared(Tracking, Document):
        meta = {"aggregates": {"collection": "all_rows"}}
        visits = track()
        browsers = aggregate()

    db.last_year.insert_one({"_id": (pk := ObjectId()), "visits_data": {"1": {"1": 2}}})
    for owner in (pk, ObjectId()):
        row = {"shared_id": owner, "ns": "browsers", "key": "a", "visits_data": {"1": {"1": 2}}}
        db.all_rows.insert_one(row)
    step = {}
    exec((ROOT / "docs" / "changelog.md").read_text().split("```")[1].removeprefix("python"), step)
    step["move_rows"](db, "all_rows", "last_year", "shared_id")
    with switch_collection(Shared, "last_year"):
        assert Shared.objects.get().visits.browsers.sum == {"a": 2}
    assert db.last_year_aggregates.count_documents({}) == 1


class Author(Tracking, Document):
    mentor = ReferenceField("self")
    visits = track()


class Post(Tracking, Document):
    author = ReferenceField(Author)
    visits = track()


@pytest.mark.parametrize(("model", "field"), [(Post, "author"), (Author, "mentor")])
def test_a_reference_that_scalar_follows_is_as_one_read_from_its_document(db, model, field):
    author = Author().save()
    author.visits.add(5)
    holder = model(**{field: author}).save()
    holder.switch_db("other").save(force_insert=True)

    model.objects(pk=holder.pk).using("other").scalar(field).first().visits.inc()
    assert fresh(author).visits.sum == 6
    model.objects(pk=holder.pk).scalar(field).first().switch_db("other").save(force_insert=True)
    assert Author.objects.using("other").get(pk=author.pk).visits.sum == 6


def test_a_reference_that_a_signal_handler_follows_counts_in_its_own_collection(db):
    def follow(_, document):
        followed.append(document.mentor)

    mentor, followed = Author().save(), []
    Author(mentor=mentor).switch_db("other").save()
    with signals.post_init.connected_to(follow, sender=Author):
        Author.objects.using("other").get()
    followed[-1].visits.inc()
    assert fresh(mentor).visits.sum == 1
