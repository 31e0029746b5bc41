from datetime import datetime, timezone

from limits.storage import MongoDBStorage
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, buffered, track
from mongoengine_tracking.events import LiveCounter
from mongoengine_tracking.web import LiveStats
from tests.benchmarks.data import Tracked, raw_write

HEADING = "Writes"
EVENTS, DOCUMENTS = 30_000, 100


class WithInt(Document):
    visits = IntField()


class ByUrl(Tracking, Document):
    url = StringField(unique=True)
    visits = track()


def test_a_direct_write(db, measure, report):
    page = Tracked().save()
    contenders = {
        "raw": (raw_write(db.raw), 100),
        "inc": (lambda: page.visits.inc(), 100),
        "of": (lambda: Tracked.visits.of(page.pk).inc(), 100),
        "upsert": (lambda: ByUrl.visits.upsert(url="/").inc(), 100),
    }
    cpu, wall, _ = measure(contenders, rounds=25)
    report("a raw write, CPU", cpu["raw"], unit="µs")
    report("a raw write, wall", wall["raw"], unit="µs")
    report("`page.visits.inc()`", cpu["inc"] / cpu["raw"], floor=1.4)
    report("`Page.visits.of(pk).inc()`", cpu["of"] / cpu["raw"], floor=1.65, goal=1.35)
    label = "`Page.visits.upsert(url=...).inc()`, on a document that exists"
    report(label, cpu["upsert"] / cpu["raw"], floor=2.5)
    assert (page.reload().visits.sum, ByUrl.objects.get().visits.sum) == (2 * 26 * 100, 26 * 100)


def test_a_buffered_write_and_its_rivals(db, server, measure, report):
    pages, plain = [Tracked().save() for _ in range(DOCUMENTS)], WithInt().save()
    limits = MongoDBStorage(server, database_name=db.name)

    def buffered_events():
        with buffered():
            for _ in range(EVENTS // DOCUMENTS):
                for page in pages:
                    page.visits.inc()

    rivals = {
        "MongoEngine's `update(inc__visits=1)`": lambda: plain.update(inc__visits=1),
        "inserting one document for each event": lambda: db.events.insert_one(
            {"page": plain.pk, "at": datetime.now(timezone.utc)}
        ),
        "the MongoDB counter of the `limits` package": lambda: limits.incr("visits", 3600),
    }
    contenders = {name: (action, 50) for name, action in rivals.items()}
    contenders |= {"raw": (raw_write(db.raw), 100), "buffered": (buffered_events, 1)}
    cpu = measure(contenders, rounds=11).cpu
    limits.storage.close()

    label = "a buffered `inc()` with its share of the flush"
    report(label, cpu["buffered"] / EVENTS / cpu["raw"], floor=1 / 20)
    for name in rivals:
        report(name, cpu[name] / cpu["raw"])
    assert Tracked.visits.across(Tracked.objects).sum == 12 * EVENTS


def test_the_middleware(db, measure, report):
    def app(environ, start_response):
        return [b""]

    live = LiveCounter("requests")
    counted = LiveStats(app, live)
    contenders = {
        "raw": (raw_write(db.raw), 50),
        "bare": (lambda: app({}, None), 20_000),
        "counted": (lambda: counted({}, None), 20_000),
    }
    cpu = measure(contenders, rounds=15).cpu
    added = cpu["counted"] - cpu["bare"]
    report("what `LiveStats` adds to a request", added / cpu["raw"], floor=1 / 17, goal=1 / 20)
    assert live.last_minutes().sum == 16 * 20_000
