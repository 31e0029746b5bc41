"""Every writer but the plain ones, on a new document and on one with ten dense years."""

import json
from functools import partial
from itertools import count

import pytest
from mongoengine import Document, StringField
from werkzeug.test import EnvironBuilder

from mongoengine_tracking import Tracking, aggregate, track
from mongoengine_tracking.events import Rollup, Tail
from mongoengine_tracking.web import collector
from tests.benchmarks.data import dense, raw_write

HEADING = "Other writers"
ROUNDS, CALLS = 5, 8
KEYS = {"browsers": "a", "countries": "a"}
OLD_DAYS = 3650


class Keyed(Tracking, Document):
    url = StringField()
    visits = track()
    browsers = aggregate()
    countries = aggregate()


@pytest.fixture
def compare(db, measure, tabulate):
    """Print what `write` costs in raw writes, on a new target and on an old target."""

    def run(name, write, targets, calls=CALLS):
        ages = {"new": targets[0], "old": targets[1]}
        contenders = {age: (partial(write, target), calls) for age, target in ages.items()}
        cpu, wall, sent = measure({"raw": (raw_write(db.raw), 20), **contenders}, rounds=ROUNDS)
        tabulate(
            {
                "Writer": name,
                "Commands": [sent[age] for age in ages],
                "Wall": [wall[age] / wall["raw"] for age in ages],
                "CPU": [cpu[age] / cpu["raw"] for age in ages],
            }
        )

    return run


def with_two_rows(db, days):
    pk = db.keyed.insert_one(dense(days) if days else {}).inserted_id
    for ns, key in KEYS.items():
        counts = {field: value for field, value in dense(days).items() if field != "url"}
        db.keyed_aggregates.insert_one({"keyed_id": pk, "ns": ns, "key": key, **counts})
    Keyed.visits.archive()
    return Keyed.objects.get(pk=pk)


def test_the_writers_of_a_document(db, compare):
    both, keys = [with_two_rows(db, days).visits for days in (0, OLD_DAYS)], count()

    def assert_this_hour_has(amount):
        for visits in both:
            assert visits.last_hours(1) == visits.browsers("a").last_hours(1) == [amount]

    compare("`inc()` with two keys", lambda visits: visits(**KEYS).inc(), both)
    compare("`inc(refresh=True)`", lambda visits: visits.inc(refresh=True), both)
    compare("`set`", lambda visits: visits.set(5), both)
    compare("`set` with two keys", lambda visits: visits(**KEYS).set(5), both)
    assert_this_hour_has(5)
    now = both[0].last_hours(1).dates[0]
    compare("`erase` of an hour, with both keys", lambda visits: visits.erase(now), both)
    assert_this_hour_has(0)
    compare("`inc(once=)`", lambda visits: visits.inc(once=next(keys)), both, 32)
    label = "`inc(once=)` with two keys"
    compare(label, lambda visits: visits(**KEYS).inc(once=next(keys)), both, 32)
    compare("`erase` on a counter that has `once` keys", lambda visits: visits.erase(now), both)


def test_a_delete(db, compare, measure, tabulate):
    """Each call needs a document of its own, so the calls delete copies."""
    owned = {db.keyed_aggregates: "keyed_id", db.keyed_history: "tracked_id"}

    def copies_of(page):
        originals = {
            side: list(side.find({owner: page.pk}, {"_id": 0})) for side, owner in owned.items()
        }
        copies = []
        for _ in range(ROUNDS + 1 + 2 * 4):
            pk = db.keyed.insert_one(db.keyed.find_one(page.pk, {"_id": 0})).inserted_id
            for side, owner in owned.items():
                if originals[side]:
                    side.insert_many({**each, owner: pk} for each in originals[side])
            copies.append(Keyed.objects.get(pk=pk))
        return copies

    def delete(pages):
        pages.pop().delete()

    def delete_with_pymongo(pages):
        pk = pages.pop().pk
        db.keyed.delete_one({"_id": pk})
        for side, owner in owned.items():
            side.delete_many({owner: pk})

    both = [copies_of(with_two_rows(db, days)) for days in (0, OLD_DAYS)]
    compare("`delete()` of the document", delete, both, calls=1)
    ratios = []
    for pages in both:
        contenders = {
            "raw": (partial(delete_with_pymongo, pages), 1),
            "ours": (partial(delete, pages), 1),
        }
        wall = measure(contenders, rounds=3).wall
        ratios.append(wall["ours"] / wall["raw"])
    label = "`delete()` / deleting the same data with PyMongo"
    tabulate({"Writer": label, "Commands": "", "Wall": ratios, "CPU": ""})
    assert (db.keyed.count_documents({}), db.keyed_aggregates.count_documents({})) == (2, 4)


def test_the_writers_of_events(db, compare):
    dimensions, event = {"types": "type", "ids": "eventId"}, {"type": "click", "eventId": "buy"}
    new, old = both = [Rollup(name, dimensions=dimensions) for name in ("new", "old")]
    counts = {f"total_{name}": dense(OLD_DAYS)[f"visits_{name}"] for name in ("data", "parts")}
    db.rollups.insert_one({"_id": "old", **counts})
    for ns, key in (("types", "click"), ("ids", "buy")):
        db.rollups_aggregates.insert_one({"rollup_id": "old", "ns": ns, "key": key, **counts})
    old.archive()
    before = old.total.sum
    compare("a rollup's `record`, with two dimensions", lambda rollup: rollup.record(event), both)
    events = [event] * 1000
    compare("`record_many` of 1,000 events", lambda rollup: rollup.record_many(events), both, 1)

    apps, statuses = [collector(rollup, {"click"}, max_rate=None) for rollup in both], set()

    def post(app):
        request = EnvironBuilder("/events", method="POST", data=json.dumps(event))
        list(app(request.get_environ(), lambda status, _: statuses.add(status[:3])))

    compare("one request to the collector", post, apps)
    assert statuses == {"202"}
    assert new.total.sum == old.total.sum - before == (ROUNDS + 1) * (2 * CALLS + 1000)


def test_tails(compare):
    tails = [Tail(name, size=1000) for name in ("new", "old")]
    entry = {"type": "click", "eventId": "buy"}
    for name, both in (("a tail", tails), ("a scoped tail", [t.scoped("ann") for t in tails])):
        both[1].extend([entry] * 1000)
        compare(f"{name}'s `append`", lambda tail: tail.append(entry), both)
        assert [tail.last(1) for tail in both] == [[entry], [entry]]
