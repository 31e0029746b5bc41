"""A report reads each document once, although counting moves documents within an index."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

import pytest
from mongoengine import Document, IntField, PointField, StringField
from mongoengine.context_managers import switch_collection

from mongoengine_tracking import Tracking, aggregate, buffered, track, unique
from mongoengine_tracking._storage.reading import scope
from tests.conftest import RECORDER
from tests.support.helpers import TODAY, ago
from tests.support.servers import wait_until

pytestmark = pytest.mark.mongod("reads all of a query's results at once")

STORIES = 12
COLLECTIONS = "feature", "feature_view"
DESCENDING, ASCENDING = [("view_count", -1), ("_id", 1)], [("view_count", 1), ("_id", 1)]
BY_SECTION = [("section", 1), ("view_count", -1)]


class Feature(Tracking, Document):
    section = StringField(default="news")
    place = PointField(auto_index=False)
    view_count = IntField(default=0)
    views = track(total_field="view_count")
    readers = unique()
    referrers = aggregate()


def stories(number):
    """Store some stories that each had one view and one reader of its own yesterday."""
    stored = Feature.objects.insert([Feature(place=[0, 0]) for _ in range(number)])
    with buffered():
        for story in stored:
            story.views(referrers="a").inc(ago(1))
            story.readers.add(story.pk, ago(1))
    return stored


class Column(Tracking, Document):
    """MongoEngine puts `_cls` in front of each index that is not sparse, and in every filter."""

    meta = {"allow_inheritance": True, "indexes": ["-view_count", "section"]}
    slug = StringField(unique=True, sparse=True)
    section = StringField()
    view_count = IntField(default=0)
    views = track(total_field="view_count")


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@contextmanager
def examining_at_most(db, documents):
    db.system.profile.drop()
    db.command("profile", 2)
    try:
        yield
    finally:
        db.command("profile", 0)
    reads = list(db.system.profile.find({"docsExamined": {"$exists": True}}))
    assert reads
    assert [read["command"] for read in reads if read["docsExamined"] > documents] == []


@pytest.fixture
def count_between_batches(db, monkeypatch):
    """Read in small batches, and count today's views before the second batch of documents."""
    monkeypatch.setattr(scope, "BATCH", 3)
    waiting, record = [], RECORDER.started

    def started(event):
        record(event)
        if event.command_name == "getMore" and event.command["collection"] in COLLECTIONS:
            while waiting:
                Feature.views.of(waiting.pop().pk).inc()

    monkeypatch.setattr(RECORDER, "started", started)
    return waiting.extend


READS = {
    "a counter": lambda found: Feature.views.across(found).yesterday,
    "a breakdown": lambda found: Feature.views.across(found).referrers.yesterday["a"],
    "a unique count": lambda found: Feature.readers.across(found).yesterday,
    "a ranking": lambda found: len(Feature.views.across(found).top(None, days=2)),
    "a ranking by readers": lambda found: len(Feature.readers.across(found).top(None, days=2)),
    "records": lambda found: len(list(Feature.views.across(found).records(last=ago(1).date()))),
}
QUERIES = {
    "a filter": (DESCENDING, lambda: Feature.objects(view_count__gte=1)),
    "an ascending index": (ASCENDING, lambda: Feature.objects(view_count__gte=1)),
    "a filter on another field": (BY_SECTION, lambda: Feature.objects(section="news")),
    "a wildcard": ([("$**", 1)], lambda: Feature.objects(view_count__gte=1)),
    "a hint": (DESCENDING, lambda: Feature.objects.hint(DESCENDING)),
    "a hint by name": (DESCENDING, lambda: Feature.objects.hint("view_count_-1__id_1")),
    "a slice": (DESCENDING, lambda: Feature.objects.order_by("-view_count", "id")[:100]),
}


@pytest.mark.parametrize(("index", "queryset"), QUERIES.values(), ids=QUERIES)
def test_no_document_is_missed_or_read_twice(db, count_between_batches, index, queryset):
    stored, figures = stories(STORIES), {}
    db.feature.create_index(index)
    for name, read in READS.items():
        db.feature.update_many({}, {"$set": {"view_count": 1}})
        count_between_batches([stored[0], stored[-1], stored[-2]])
        figures[name] = read(queryset())
    assert figures == dict.fromkeys(READS, STORIES)


def test_beside_racing_writers(db):
    stored = stories(1200)
    db.feature.create_index(DESCENDING)
    uncounted = iter(stored[::-1])

    def count_until(reading):
        for story in takewhile(lambda _: not reading.done(), uncounted):
            Feature.views.of(story.pk).inc()

    for name in ("a counter", "a breakdown", "a unique count"):
        with ThreadPoolExecutor(2) as pool:
            reading = pool.submit(READS[name], Feature.objects(view_count__gte=1))
            pool.submit(count_until, reading).result()
        assert reading.result() == len(stored)


@pytest.mark.parametrize("order", [("-view_count", "id"), ("-view_count",)])
def test_a_slice_still_chooses_by_its_order(db, order):
    stored = stories(6)
    db.feature.create_index(DESCENDING)
    stored[4].views.add(5)
    page = Feature.objects.order_by(*order)[1:4]
    ranked = [story for story, _ in Feature.views.across(page).top(None)]
    assert ranked == list(page) == stored[:3]


def test_an_erase_and_a_report_keep_to_the_index_that_narrows_the_query_most(db):
    stories(STORIES)
    Feature(section="sport").save().views.inc()
    db.feature.create_index(BY_SECTION)
    db.feature.create_index(
        "section", name="partial", partialFilterExpression={"place": {"$gt": 0}}
    )
    db.feature.create_index([("section", 1), ("_id", 1)])
    sport = Feature.views.across(Feature.objects(section="sport", view_count__gte=1))
    with examining_at_most(db, 2):
        assert sport.today == 1
        assert Feature.views.across(Feature.objects(section="sport")).erase(TODAY) == 1


def test_records_and_a_sparse_index_keep_a_query_narrow(db):
    for column in (Column(slug="a", section="sport"), *(Column() for _ in range(STORIES))):
        column.save().views.inc()
    db.column.create_index([("section", 1), ("view_count", -1)])
    with examining_at_most(db, 1):
        assert len(list(Column.views.across(Column.objects(section="sport")).records())) == 1
        assert Column.views.across(Column.objects(slug="a")).today == 1
    for without_slug in ({"slug": None}, {"slug__ne": "a"}, {"slug__exists": False}):
        assert Column.views.across(Column.objects(**without_slug)).today == STORIES


def test_while_an_index_is_being_built(db):
    stories(3)
    db.feature.create_index(BY_SECTION)
    pause = partial(db.client.admin.command, "configureFailPoint", "hangAfterStartingIndexBuild")
    with ThreadPoolExecutor(1) as pool:
        pause(mode="alwaysOn")
        try:
            pool.submit(db.feature.create_index, "section")
            wait_until(lambda: "section_1" in db.feature.index_information())
            figures = {name: read(Feature.objects(section="news")) for name, read in READS.items()}
        finally:
            pause(mode="off")
    assert figures == dict.fromkeys(READS, 3)


def test_a_view_whose_indexes_cannot_be_listed(db, count_between_batches):
    stored = stories(STORIES)
    db.feature.create_index(DESCENDING)
    db.command("create", "feature_view", viewOn="feature", pipeline=[])
    with switch_collection(Feature, "feature_view"):
        counted = Feature.views.across(Feature.objects(view_count__gte=1))
    count_between_batches([stored[0], stored[-1]])
    assert counted.yesterday == STORIES


def test_a_collection_that_does_not_exist_yet(db):
    assert Feature.views.across(Feature.objects.hint(DESCENDING)).today == 0


def test_a_query_that_needs_an_index_of_its_own_gets_no_hint(db):
    stories(3)
    for index in (DESCENDING, [("section", "text")], [("place", "2dsphere")]):
        db.feature.create_index(index)
    counted = Feature.objects(view_count__gte=1)
    for queryset in (counted.search_text("news"), counted.filter(place__near=[0, 0])):
        assert Feature.views.across(queryset).yesterday == 3
