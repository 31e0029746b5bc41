"""Every writer but the plain ones, on a new document and on one with ten dense years."""

import json
import time
from itertools import count

import pytest
from mongoengine import Document, StringField
from werkzeug.test import EnvironBuilder

from mongoengine_tracking import Tracking, aggregate, track
from mongoengine_tracking.events import Rollup, Tail
from mongoengine_tracking.web import collector
from tests.benchmarks.data import dense, raw_write

ROUNDS, CALLS = 7, 8
KEYS = {"browsers": "a", "countries": "a"}
every_age = pytest.mark.parametrize("days", [0, 3650], ids=["new", "old"])


class Keyed(Tracking, Document):
    url = StringField()
    visits = track()
    browsers = aggregate()
    countries = aggregate()


@pytest.fixture
def compare(db, measure, report, commands):
    """Report a writer's commands, and its wall time and client CPU time against a raw write."""

    def run(name, days, write, calls=CALLS):
        contenders = {"raw": (raw_write(db.raw), 20), "ours": (write, calls)}
        wall = measure(contenders, rounds=ROUNDS, timer=time.perf_counter)
        cpu = measure(contenders, rounds=ROUNDS)
        with commands() as sent:
            for _ in range(calls):
                write()
        label = f"{name}, {'old' if days else 'new'}, {len(sent) / calls:.3g} commands:"
        report(f"{label} wall / a raw write", wall["ours"], wall["raw"])
        report(f"{label} CPU / a raw write", cpu["ours"], cpu["raw"])

    return run


def with_two_rows(db, days):
    pk = db.keyed.insert_one(dense(days) if days else {}).inserted_id
    for ns, key in KEYS.items():
        counts = {field: value for field, value in dense(days).items() if field != "url"}
        db.keyed_aggregates.insert_one({"keyed_id": pk, "ns": ns, "key": key, **counts})
    Keyed.visits.archive()
    return Keyed.objects.get(pk=pk)


@every_age
def test_the_writers_of_a_document(db, compare, days):
    page, keys = with_two_rows(db, days), count()
    visits = page.visits
    compare("two keys", days, lambda: visits(**KEYS).inc())
    compare("refresh", days, lambda: visits.inc(refresh=True))
    compare("set", days, lambda: visits.set(5))
    compare("set with two keys", days, lambda: visits(**KEYS).set(5))
    assert visits.last_hours(1) == visits.browsers("a").last_hours(1) == [5]
    now = visits.last_hours(1).dates[0]
    compare("erase", days, lambda: visits.erase(now))
    assert visits.last_hours(1) == visits.browsers("a").last_hours(1) == [0]
    compare("once", days, lambda: visits.inc(once=next(keys)), calls=32)
    compare("once with two keys", days, lambda: visits(**KEYS).inc(once=next(keys)), calls=32)
    compare("erase with once keys", days, lambda: visits.erase(now))


@every_age
def test_a_delete(db, compare, measure, report, days):
    """Each call needs a document of its own, so all are copies of the first."""
    first, pages = with_two_rows(db, days), []
    owned = {db.keyed_aggregates: "keyed_id", db.keyed_history: "tracked_id"}
    originals = {side: list(side.find({}, {"_id": 0})) for side in owned}
    for _ in range(2 * ROUNDS + 3 + 2 * 4):
        pk = db.keyed.insert_one(db.keyed.find_one(first.pk, {"_id": 0})).inserted_id
        for side, owner in owned.items():
            if originals[side]:
                side.insert_many({**each, owner: pk} for each in originals[side])
        pages.append(Keyed.objects.get(pk=pk))
    compare("delete", days, lambda: pages.pop().delete(), calls=1)

    def raw_deletes():
        pk = pages.pop().pk
        db.keyed.delete_one({"_id": pk})
        for side, owner in owned.items():
            side.delete_many({owner: pk})

    contenders = {"raw": (raw_deletes, 1), "ours": (lambda: pages.pop().delete(), 1)}
    wall = measure(contenders, rounds=3, timer=time.perf_counter)
    label = f"delete, {'old' if days else 'new'}: wall / raw deletes of the same data"
    report(label, wall["ours"], wall["raw"])
    assert (db.keyed.count_documents({}), db.keyed_aggregates.count_documents({})) == (1, 2)


@every_age
def test_the_writers_of_events(db, compare, days):
    rollup = Rollup("site", dimensions={"types": "type", "ids": "eventId"})
    event = {"type": "click", "eventId": "buy"}
    if days:
        counts = {f"total_{name}": dense(days)[f"visits_{name}"] for name in ("data", "parts")}
        db.rollups.insert_one({"_id": "site", **counts})
        for ns, key in (("types", "click"), ("ids", "buy")):
            db.rollups_aggregates.insert_one({"rollup_id": "site", "ns": ns, "key": key, **counts})
        rollup.archive()
    before = rollup.total.sum
    compare("a rollup's record", days, lambda: rollup.record(event))
    compare("record_many of 1,000", days, lambda: rollup.record_many([event] * 1000), calls=1)

    app, statuses = collector(rollup, {"click"}, max_rate=None), set()

    def post():
        request = EnvironBuilder("/events", method="POST", data=json.dumps(event))
        list(app(request.get_environ(), lambda status, _: statuses.add(status[:3])))

    compare("the collector", days, post)
    assert statuses == {"202"}
    assert rollup.total.sum - before == (2 * ROUNDS + 3) * (2 * CALLS + 1000)


@pytest.mark.parametrize("is_full", [False, True], ids=["new", "old"])
def test_tails(db, compare, is_full):
    tail, entry = Tail("latest", size=1000), {"type": "click", "eventId": "buy"}
    for name, each in (("a tail's append", tail), ("a scoped tail's append", tail.scoped("ann"))):
        if is_full:
            each.extend([entry] * 1000)
        compare(name, is_full, lambda each=each: each.append(entry))
        assert each.last(1) == [entry]
