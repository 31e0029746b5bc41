"""Tails, live counters and rollups, for users with few rights on a server with authentication."""

from contextlib import contextmanager

import mongoengine
import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from mongoengine_tracking import flush
from mongoengine_tracking.events import LiveCounter, Rollup, Tail, _tail
from tests.conftest import forget_collections
from tests.support.servers import mongod

ACTIONS = ["find", "insert", "update", "remove", "listIndexes", "listCollections"]
# Unauthorized, CommandNotSupported and AtlasError.
REFUSALS = [13, 115, 8000]


@pytest.fixture(scope="module")
def secured(stack, tmp_path_factory):
    """A server whose users are `root`, `writer` (readWrite) and `narrow`, who creates nothing."""
    server = stack.enter_context(mongod(tmp_path_factory.mktemp("auth"), "--auth"))
    server.wait()
    server.admin("createUser", "root", pwd="root", roles=["root"])
    with MongoClient(server.uri, username="root", password="root") as root:
        privileges = [{"resource": {"db": "app", "collection": ""}, "actions": ACTIONS}]
        root.admin.command("createRole", "narrow", privileges=privileges, roles=[])
        for user, role in (("writer", {"role": "readWrite", "db": "app"}), ("narrow", "narrow")):
            root.admin.command("createUser", user, pwd=user, roles=[role])
    return server


@pytest.fixture
def log_in(secured):
    def reconnect(user):
        flush()
        mongoengine.disconnect()
        forget_collections()
        host = f"mongodb://{user}:{user}@{secured.address}/app?authSource=admin"
        mongoengine.connect(host=host, uuidRepresentation="standard")
        return mongoengine.get_db()

    _tail._warn_once.cache_clear()
    yield reconnect
    db = reconnect("root")
    db.client.drop_database(db)
    mongoengine.disconnect()
    forget_collections()


def appended(size, numbers):
    """Append through a new tail of some size, and return what it then shows."""
    tail = Tail("commands", size=size)
    for n in numbers:
        tail.append({"n": n})
    return [entry["n"] for entry in tail.last()]


def test_read_write_can_shrink_a_tail(log_in):
    log_in("writer")
    assert appended(5, range(5)) == [0, 1, 2, 3, 4]
    assert appended(2, [5]) == [4, 5]


def test_read_write_goes_on_appending_to_a_tail_that_it_cannot_enlarge(log_in, caplog):
    log_in("writer")
    appended(2, range(2))
    assert (appended(4, [2, 3]), appended(4, [4])) == ([2, 3], [3, 4])
    (logged,) = caplog.messages
    assert "keeps 2 entries, not 4" in logged
    assert "collMod" in logged

    log_in("root")
    appended(4, [5])
    log_in("writer")
    assert appended(4, [6, 7]) == [4, 5, 6, 7]


@contextmanager
def failing(db, commands, code):
    data = {"failCommands": commands, "errorCode": code}
    db.client.admin.command("configureFailPoint", "failCommand", mode="alwaysOn", data=data)
    try:
        yield
    finally:
        db.client.admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.mark.parametrize("code", REFUSALS)
def test_a_tail_changes_size_on_a_host_that_refuses_coll_mod(log_in, caplog, code):
    db = log_in("root")
    appended(3, range(3))
    with failing(db, ["collMod"], code):
        assert appended(5, [3, 4]) == [2, 3, 4]
        assert appended(2, [5]) == [4, 5]
    (logged,) = caplog.messages
    assert "keeps 3 entries, not 5" in logged


@pytest.mark.parametrize("code", REFUSALS)
def test_a_tail_stays_small_on_a_host_without_capped_collections(log_in, code):
    db = log_in("root")
    with failing(db, ["create", "convertToCapped"], code):
        assert appended(3, range(101)) == [98, 99, 100]
    assert db["tails.commands"].count_documents({}) == 4


@pytest.mark.parametrize("code", [50, 89], ids=["MaxTimeMSExpired", "NetworkTimeout"])
def test_a_passing_failure_is_not_taken_for_a_refusal(log_in, code):
    db = log_in("root")
    appended(2, range(2))
    with failing(db, ["collMod"], code), pytest.raises(OperationFailure):
        appended(4, [2])
    assert appended(4, [2, 3]) == [0, 1, 2, 3]


@pytest.mark.parametrize("user", ["writer", "narrow"])
def test_a_tail_that_lost_its_cap_stays_small(log_in, user):
    db = log_in(user)
    db["tails.commands"].insert_many({"entry": {"n": n}} for n in range(50))
    assert appended(3, range(50, 151)) == [148, 149, 150]
    assert db["tails.commands"].count_documents({}) == 4


def test_nothing_is_created_where_it_exists(log_in):
    for n, user in enumerate(("writer", "narrow"), 1):
        log_in(user)
        live, rollup = LiveCounter("requests"), Rollup("r", dimensions={"ids": "id"})
        live.inc()
        flush()
        rollup.record({"id": "a"})
        assert (live.last_minutes(1), rollup.ids.sum) == ([n], {"a": n})
        assert appended(2, [n])[-1] == n
        Tail("commands").scoped(1).append({"n": n})
        assert len(Tail("commands").scoped(1).last()) == n
