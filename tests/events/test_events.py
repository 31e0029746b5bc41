"""Rollups, tails and live counters."""

import gzip
import json
from datetime import timedelta
from functools import reduce

import bson
import pytest
from mongoengine import Document, StringField, connect, disconnect
from pymongo.server_api import ServerApi

from mongoengine_tracking import (
    DeclarationError,
    FlushError,
    InputError,
    RefusedError,
    UsageError,
    flush,
)
from mongoengine_tracking._storage.buffer import collection as buffering
from mongoengine_tracking._storage.buffer.process import buffer_of
from mongoengine_tracking.events import LiveCounter, Rollup, Tail
from tests.conftest import RECORDER
from tests.support.helpers import NOW, ago, race, utc

DIMENSIONS = {"actors": "actor", "langs": "repository.language", "types": "type"}


@pytest.fixture
def github(db):
    return Rollup("github", time="created_at", dimensions=DIMENSIONS)


def event(kind="Push", at=NOW, **more):
    return {"type": kind, "created_at": at, **more}


def test_an_event_counts_in_each_dimension_that_it_has(github):
    assert (github.total.today, github.types.today) == (0, {})
    github.record(event(repository={"language": "C#"}, actor="a.b"))
    github.record(event("Gist", "2025/06/01 23:20:24 -0700", repository=None))
    github.record(event("Gist", repository="not a mapping"))
    Rollup("other", dimensions={"types": "type"}).record(event())
    assert (github.total.today, github.total.sum) == (2, 3)
    assert github.types("Gist").this_month.by("week") == [0, 1, 1]
    assert (github.langs.top(10, days=30), github.actors.sum) == ([("C#", 1)], {"a.b": 1})
    assert not hasattr(github, "countries")


def test_a_list_or_a_set_counts_once_under_each_key_and_once_in_the_total(db):
    rollup = Rollup("r", dimensions={"tags": "tags"})
    rollup.record_many({"tags": tags} for tags in (["a", "b", "a", None], {"b"}, [], ("a", 1)))
    assert (rollup.total.sum, rollup.tags.sum) == (4, {"('a', 1)": 1, "a": 1, "b": 2})


def test_a_rollup_counts_different_values(db):
    rollup = Rollup("r", dimensions={"types": "type"}, unique={"visitors": "actor"})
    rollup.record(event(actor="ann"))
    rollup.record_many([event(actor="bob"), event("Gist", actor="ann"), event(), event(actor="")])
    assert (rollup.total.today, rollup.visitors.today, rollup.visitors.distinct) == (5, 2, 2)
    assert rollup.visitors.types.top() == [("Push", 2), ("Gist", 1)]
    with pytest.raises(UsageError, match="one key"):
        rollup.record(event(actor=["ann", "bob"]))
    assert (rollup.total.today, Rollup("s", unique={"visitors": "actor"}).visitors.today) == (5, 0)
    with pytest.raises(DeclarationError, match="would hide"):
        Rollup("r", dimensions={"a": "a"}, unique={"a": "a"})


def test_without_a_time_an_event_counts_now(db):
    rollup = Rollup("r", dimensions={"sizes": lambda e: len(e)}, timezone="Asia/Tokyo")
    rollup.record({"created_at": "2001-01-01"})
    assert rollup.sizes(1).today.hourly[21] == 1


def test_record_many_streams_in_bounded_memory(github, monkeypatch):
    monkeypatch.setattr(buffering, "CAPACITY", 50)
    sizes = []

    def events():
        for n in range(120):
            sizes.append(buffer_of(github.total._store().locate().collections).size)
            yield event(actor=n)

    assert github.record_many(events()) == github.total.sum == len(github.actors.sum) == 120
    assert max(sizes) == 50


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (event(at="03/04/2026"), "either way round"),
        (event(at=None), "no time at 'created_at'"),
        (event(at=1_700_000_000), "not a time"),
        (event("x" * 9000), "9,000 characters"),
        ("a line of JSON", "is a mapping"),
    ],
)
def test_an_unusable_event_says_which_it_was_and_how_many_were_recorded(github, bad, cause):
    with pytest.raises(
        InputError, match=f"Event 3 was not recorded; the 2 before it were.*{cause}"
    ):
        github.record_many([event(), event(), bad, event()])
    assert github.total.sum == github.types("Push").sum == 2


def test_archive_moves_the_old_days_of_one_rollup(db, clock):
    short = Rollup("short", dimensions={"types": "type"}, keep_days=7)
    whole = Rollup("whole", dimensions={"types": "type"}, keep_days=None)
    for rollup in (short, whole):
        rollup.record_many([event("Push"), event("Gist")])
    clock(NOW + timedelta(10))
    assert (short.archive((seen := []).append), seen, short.archive()) == (3, [1, 2, 3], 0)
    assert db.rollups_history.distinct("tracked_id") == ["short"]
    assert short.types.last_days(11) == whole.types.last_days(11)
    with pytest.raises(UsageError, match="rollup whole keeps all"):
        whole.archive()


@pytest.mark.mongod("takes minutes over this much data")
def test_by_default_a_rollup_stays_whole_until_it_is_large(github, db):
    github.record_many(event(at=ago(days)) for days in range(200))
    assert (github.archive(), db.rollups_history.count_documents({})) == (0, 0)
    github.record_many(event(at=ago(hours=hours)) for hours in range(24 * 500))
    github.archive()
    assert len(bson.encode(db.rollups.find_one()["total_data"])) <= 64_000
    assert db.rollups_history.count_documents({}) > 0
    assert github.total.sum == github.types("Push").sum == 12_200


def test_a_dimension_function_that_raises_records_nothing(db):
    rollup = Rollup("r", dimensions={"users": lambda e: e["user"]})
    with pytest.raises(InputError, match="users raised KeyError"):
        rollup.record({})
    assert rollup.total.sum == 0


@pytest.mark.parametrize(
    "options",
    [
        {"name": "a.b"},
        {"time": 5},
        *({"dimensions": {name: "x"}} for name in ("total", "record", "today", "id", "a b")),
        {"dimensions": {"a": ""}},
    ],
    ids=str,
)
def test_a_mistaken_rollup_is_refused(options):
    with pytest.raises(DeclarationError):
        Rollup(**{"name": "r", **options})


@pytest.mark.mongod("takes minutes over this much data")
def test_an_hour_of_github(real_data, github, commands):
    with gzip.open(real_data / "github-events.jsonl.gz") as lines, commands() as sent:
        assert github.record_many(map(json.loads, lines)) == 5712
    assert len(sent) <= 20, sent
    assert github.total.on("2012-04-11") == 5712
    assert (github.types.top(1), github.langs.top(1)) == (
        [("PushEvent", 2756)],
        [("JavaScript", 935)],
    )


def numbers(tail, *n):
    return [entry["n"] for entry in tail.last(*n)]


@pytest.fixture(params=["shared", "scoped"])
def make_tail(request, db):
    def make(size):
        tail = Tail("commands", size=size)
        return tail if request.param == "shared" else tail.scoped(1)

    return make


def test_a_tail_keeps_the_last_entries_oldest_first(make_tail):
    tail = make_tail(3)
    tail.extend([])
    assert tail.last() == []
    tail.extend({"n": n} for n in range(10))
    tail.append(entry := {"n": 10, "_id": "mine", "$set": {"a.b": "$n"}})
    assert (numbers(tail), numbers(tail, 2), numbers(tail, 0)) == ([8, 9, 10], [9, 10], [])
    assert (tail.last()[0], tail.last()[-1]) == ({"n": 8}, entry)


@pytest.mark.mongod("cannot resize a capped collection")
def test_a_tails_size_can_change(make_tail):
    make_tail(3).extend({"n": n} for n in range(3))
    make_tail(5).extend({"n": n} for n in range(3, 6))
    assert (numbers(make_tail(5)), numbers(make_tail(2))) == ([1, 2, 3, 4, 5], [4, 5])
    make_tail(2).append({"n": 6})
    assert numbers(make_tail(5)) == [5, 6]


@pytest.mark.parametrize(
    "bad",
    [
        {"n": object()},
        {"n": 2**70},
        {"a\0": 1},
        {"n": "x" * 2**20},
        reduce(lambda v, _: {"a": v}, range(185), 1),
        5,
    ],
)
def test_a_bad_entry_adds_none(make_tail, bad):
    with pytest.raises((InputError, UsageError)):
        make_tail(3).extend([{"n": 1}, bad])
    assert make_tail(3).last() == []


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_a_tail_under_concurrent_writers(make_tail):
    def work(index):
        tail = make_tail(5)
        tail.extend({"n": (index, -5 + n)} for n in range(5))
        for n in range(40):
            tail.append({"n": (index, n)})
            seen = numbers(tail)
            own = [n for writer, n in seen if writer == index]
            assert (len(seen), own) == (5, sorted(own))

    race(4, work)
    assert numbers(make_tail(5))[-1][1] == 39


@pytest.mark.mongod("cannot convert a collection to capped")
def test_a_dropped_tail_is_capped_again(db):
    tail = Tail("commands", size=60)
    tail.append({"n": 0})
    db.drop_collection("tails.commands")
    for _ in range(3):
        tail.extend({"n": n} for n in range(60))
        assert numbers(tail) == list(range(60))
    assert db["tails.commands"].count_documents({}) == db["tails.commands"].options()["max"] == 60


@pytest.mark.mongod("reports a full document as an internal error")
def test_a_full_scope_is_refused(db):
    scope, large = Tail("commands", size=20).scoped(1), [{"n": "x" * 10**6}] * 9
    with pytest.raises(InputError, match="Trim"):
        scope.extend(large * 2)
    scope.extend(large)
    with pytest.raises(RefusedError, match="16 MB"):
        scope.extend(large)


@pytest.mark.mongod("words its errors otherwise")
def test_a_scope_that_is_refused_for_another_cause_is_not_called_full(db):
    db.scoped_tails.insert_one({"_id": "commands:1", "entries": 5})
    with pytest.raises(RefusedError, match=r"'commands:1'.*must be an array") as refusal:
        Tail("commands").scoped(1).append({"n": 1})
    assert "16 MB" not in str(refusal.value)


@pytest.mark.mongod("has no Stable API")
def test_tails_and_live_counters_work_under_the_strict_stable_api(db, uri):
    options = {"server_api": ServerApi("1", strict=True), "event_listeners": [RECORDER]}
    connect(alias="strict", host=uri, uuidRepresentation="standard", **options)
    try:
        tail, live = Tail("commands", size=3, alias="strict"), LiveCounter("l", alias="strict")
        for each in (tail, tail.scoped(1)):
            for n in range(102):
                each.append({"n": n})
            assert numbers(each) == [99, 100, 101]
        assert db["tails.commands"].count_documents({}) == 5
        live.inc()
        flush()
    finally:
        disconnect("strict")


def test_a_documents_scope_is_its_primary_key(db):
    class Member(Document):
        name = StringField()

    tail, ann, bob = Tail("commands"), Member(name="Ann").save(), Member(name="Bob").save()
    tail.scoped(ann).append({"n": 1})
    assert (numbers(tail.scoped(bob)), numbers(tail.scoped(ann.pk))) == ([], [1])
    for unclear in (Member(), object(), [ann, bob]):
        with pytest.raises((InputError, UsageError)):
            tail.scoped(unclear)


def test_scopes_are_separate(db):
    tail = Tail("commands")
    for n, scope in enumerate((1, {"$ne": 1})):
        tail.scoped(scope).append({"n": n})
    tail.scoped(1).clear()
    assert (tail.last(), tail.scoped(1).last(), numbers(tail.scoped({"$ne": 1}))) == ([], [], [1])


def test_a_live_counter_counts_by_the_minute(db, clock):
    start = utc("2100-01-01 23:58:30")  # In the future, or the server would expire these.
    live = LiveCounter("requests", minutes=3)
    for minute, count in ((0, 1), (1, 2), (3, 4)):
        clock(start + timedelta(minutes=minute))
        live.inc()
        live.add(count - 1)
    LiveCounter("other").inc()
    assert live.last_minutes() == [2, 0, 4]
    assert live.last_minutes(1).dates == [utc("2100-01-02 00:01")]
    assert live.last_minutes().by("day") == [2, 4]
    with pytest.raises(InputError, match="from 1 to 3"):
        live.last_minutes(4)

    expiry = min(db.live_counters.distinct("expires_at"))
    assert expiry == utc("2100-01-02 00:02").replace(tzinfo=None)
    assert db.live_counters.index_information()["expires_at_1"]["expireAfterSeconds"] == 0


def test_a_live_counter_with_a_full_buffer_does_not_wait(db, monkeypatch, commands):
    live = LiveCounter("requests", buffer_seconds=3600)
    live.inc()
    monkeypatch.setattr(buffering, "CAPACITY", 1)
    with commands() as sent, pytest.raises(FlushError, match="full"):
        live.inc()
    assert sent == []
    flush()
