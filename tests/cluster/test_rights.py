"""The library needs no right beyond `readWrite`, and nothing outside the Stable API."""

import mongoengine
import pytest
from pymongo import MongoClient
from pymongo.server_api import ServerApi

from mongoengine_tracking import FlushError, Tracking, TrackingError, buffered, flush, track
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.conftest import forget_collections
from tests.support.helpers import ago, fresh
from tests.support.models import Blog, Meter, Page, Site
from tests.support.servers import mongod
from tests.support.sketches import held, write_and_pack

PASSWORD = "only-for-this-test"
WRITING = ["find", "insert", "update", "remove", "listIndexes"]


@pytest.fixture(scope="module")
def guarded(stack, tmp_path_factory):
    server = stack.enter_context(mongod(tmp_path_factory.mktemp("guarded"), "--auth"))
    server.wait()
    server.admin("createUser", "root", pwd=PASSWORD, roles=["root"])
    return server


@pytest.fixture(scope="module")
def server(guarded):
    return f"mongodb://root:{PASSWORD}@{guarded.address}/admin"


@pytest.fixture
def reconnect(db, uri, server, guarded):
    """Connect anew, as a process does when it starts: as a user with some rights, or as root."""
    with MongoClient(server) as root:
        admin = root[db.name]

        def connect(roles=None, *, actions=None, password=PASSWORD, **options):
            host = uri
            if actions:
                privileges = [{"resource": {"db": db.name, "collection": ""}, "actions": actions}]
                admin.command("createRole", "narrow", privileges=privileges, roles=[])
                roles = ["narrow"]
            if roles:
                admin.command("createUser", "app", pwd=PASSWORD, roles=roles)
                host = f"mongodb://app:{password}@{guarded.address}/{db.name}"
            mongoengine.disconnect()
            forget_collections()
            mongoengine.connect(host=host, uuidRepresentation="standard", **options)
            return admin

        yield connect
        flush()
        connect()
        admin.command("dropAllUsersFromDatabase")
        admin.command("dropAllRolesFromDatabase")


def use_everything():
    blog = Blog().save()
    blog.visits(browsers="a").add(5, ago(100))
    with buffered():
        blog.visits(browsers="b").inc()
        Page.visits.upsert(url="/")("Firefox").inc()
    assert Blog.visits.archive() == 2
    blog.visits(browsers="b").set(2)
    across = Blog.visits.across(Blog.objects)
    assert (across.sum, across.browsers.last_days(101)["a"].sum, across.top()) == (
        7,
        5,
        [(blog, 7)],
    )
    assert (blog.browsers.keys(), blog.reload().visits.on(ago(100))) == (["a", "b"], 5)
    blog.visits.erase(ago(0))
    meter = Meter().save()
    for days in range(3):
        write_and_pack(meter.visitors, "ann", ago(days))
    meter.visitors.erase(ago(1))
    assert (Meter.visitors.archive(), held(meter.visitors)) == (0, {0: 1, 2: 1})
    meter.delete()
    blog.delete()
    Page.objects.delete()
    db = mongoengine.get_db()
    return [
        db[n].count_documents({}) for n in ("blog_aggregates", "blog_history", "page_aggregates")
    ]


def test_read_write_is_enough(reconnect):
    reconnect(["readWrite"])
    assert use_everything() == [0, 0, 0]


def test_the_stable_api_is_enough(reconnect):
    reconnect(server_api=ServerApi("1", strict=True))
    assert use_everything() == [0, 0, 0]


def test_where_the_indexes_exist_no_right_to_create_them_is_needed(reconnect, monkeypatch):
    for model in (Site, Blog):
        monkeypatch.setitem(model._meta, "auto_create_index", False)
    site, blog = Site().save(), Blog().save()
    site.visits("Firefox").inc()
    blog.visits.inc(ago(200))
    Blog.visits.archive()

    reconnect(actions=WRITING)
    site, blog = fresh(site), fresh(blog)
    site.visits("Firefox").inc()
    with buffered():
        site.visits("Firefox").inc()
    blog.visits.inc(ago(100))
    assert (site.visits.browsers.sum, Blog.visits.archive()) == ({"firefox": 3}, 1)


def test_buffered_writes_wait_for_a_right_that_is_missing(reconnect, monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)
    pk = Site().save().pk
    admin = reconnect(["read"])
    Site.slow.of(pk).inc()
    with pytest.raises(FlushError, match=r"kept.*not authorized"):
        flush()
    admin.command("grantRolesToUser", "app", roles=["readWrite"])
    assert Site.slow.of(pk).sum == 1


def test_a_report_on_a_model_with_a_total_needs_only_the_right_to_find(reconnect):
    class Ranked(Tracking, mongoengine.Document):
        meta = {"auto_create_index": False}
        view_count = mongoengine.IntField(default=0)
        views = track(total_field="view_count")

    Ranked().save().views.add(3)
    reconnect(actions=["find"])
    assert Ranked.views.across(Ranked.objects(view_count__gte=1)).today == 3


def test_a_sum_that_cannot_log_in_says_so(reconnect):
    reconnect(["read"], password="mistyped")
    with pytest.raises(TrackingError, match="Authentication failed") as caught:
        _ = Site.visits.across(Site.objects).today
    assert "clear()" not in str(caught.value)
