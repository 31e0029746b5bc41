"""The application's read concern, write concern and sessions, on a replica set."""

from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from mongoengine import Document, StringField, get_connection
from pymongo import MongoClient

from mongoengine_tracking import Tracking, aggregate, buffered, track, unique
from mongoengine_tracking.events import Tail
from tests.support.helpers import TODAY, fresh
from tests.support.servers import needs_bind, wait_until


class Stand(Tracking, Document):
    url = StringField(unique=True, sparse=True)
    visits = track()
    visitors = unique()
    browsers = aggregate()


@pytest.fixture(scope="module")
def server(lone_primary):
    return f"{lone_primary.uri}/?replicaSet=solo"


def create_collections():
    stand = Stand().save()
    stand.visits(browsers="a").inc(once="k")
    stand.visitors.add(1)
    stand.delete()


@contextmanager
def majority_behind(primary):
    """Keep what a read of the majority sees from moving, as slow secondaries would."""
    primary.admin("configureFailPoint", "disableSnapshotting", mode="alwaysOn")
    try:
        yield
    finally:
        primary.admin("configureFailPoint", "disableSnapshotting", mode="off")


def test_writes_are_seen_by_their_own_later_steps(db, connect_with, lone_primary):
    create_collections()
    connect_with(w=1, readConcernLevel="majority")
    Stand.ensure_indexes()
    with majority_behind(lone_primary), buffered():
        for n in range(10):
            Stand.visits.upsert(url=f"/{n}")(browsers="a").inc()
            Stand.visitors.upsert(url=f"/{n}").add(n)
        visits = Stand.visits.upsert(url="/0")
        assert [visits.inc(once="k"), visits.inc(once="k"), visits.today] == [True, False, 2]
    sides = [get_connection()[db.name][f"stand_{name}"] for name in ("aggregates", "sketches")]
    wait_until(lambda: [side.count_documents({}) for side in sides] == [10, 10], 20)

    with majority_behind(lone_primary):
        Stand.objects.delete(write_concern={"w": 1})
    wait_until(lambda: not Stand.objects, 20)
    wait_until(lambda: [side.count_documents({}) for side in sides] == [0, 0], 20)


def test_a_report_reads_as_the_application_does(db, connect_with, lone_primary):
    create_collections()
    connect_with(w=1, readConcernLevel="majority")
    stand = Stand().save(write_concern={"w": "majority"})
    with majority_behind(lone_primary):
        stand.visits.inc()
        assert Stand.visits.across(Stand.objects).sum == fresh(stand).visits.sum == 0


@needs_bind
@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_a_transaction_on_a_connection_with_a_write_concern(db, connect_with, commit):
    create_collections()
    connect_with(w="majority")
    stand, tail = Stand().save(), Tail("latest").scoped("ann")
    with get_connection().start_session() as session, session.bind():
        session.start_transaction()
        stand.visits.inc()
        stand.visits.erase(TODAY)
        stand.visits(browsers=["a", "b"]).inc()
        stand.visits(browsers="a").inc(once="k")
        assert stand.visits.consume(day=3)
        stand.visitors.add("ann")
        tail.append({"n": 1})
        session.commit_transaction() if commit else session.abort_transaction()
    found = fresh(stand).visits.sum, stand.visits.browsers.sum, stand.visitors.today, tail.last()
    assert found == ((3, {"a": 2, "b": 1}, 1, [{"n": 1}]) if commit else (0, {}, 0, []))


@pytest.mark.parametrize(
    ("name", "is_own_client"), [("SESSION", False), ("audit", False), ("audit", True)]
)
def test_a_session_in_the_applications_own_variable_is_ignored(
    db, uri, commands, name, is_own_client
):
    stand, variable = Stand().save(), ContextVar(name)
    with MongoClient(uri) as other, (db.client if is_own_client else other).start_session() as held:
        token = variable.set(held)
        with held.start_transaction():
            stand.visits(browsers="a").inc()
            with commands() as sent:
                assert stand.visits.sum == 1
            held.abort_transaction()
        variable.reset(token)
    assert (sent, fresh(stand).visits.sum) == ([], 1)
    assert any(index.get("unique") for index in db.stand_aggregates.index_information().values())
