from datetime import datetime, timezone

from limits.storage import MongoDBStorage
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, buffered, track
from mongoengine_tracking.events import LiveCounter
from mongoengine_tracking.web import LiveStats
from tests.benchmarks.data import Tracked, raw_write

EVENTS, DOCUMENTS = 30_000, 100


class WithInt(Document):
    visits = IntField()


class ByUrl(Tracking, Document):
    url = StringField(unique=True)
    visits = track()


def test_a_direct_write(db, measure, report):
    page = Tracked().save()
    contenders = {
        "raw": (raw_write(db.raw), 40),
        "inc": (lambda: page.visits.inc(), 40),
        "of": (lambda: Tracked.visits.of(page.pk).inc(), 40),
        "upsert": (lambda: ByUrl.visits.upsert(url="/").inc(), 40),
    }
    cost = measure(contenders, rounds=60)
    report("inc() / raw update_one", cost["inc"], cost["raw"], at_most=1.25)
    report("of(pk).inc() / raw update_one", cost["of"], cost["raw"], at_most=1.35)
    report("upsert(url=).inc() / raw update_one", cost["upsert"], cost["raw"], at_most=1.6)
    assert (page.reload().visits.sum, ByUrl.objects.get().visits.sum) == (2 * 61 * 40, 61 * 40)


def test_a_buffered_write_and_its_rivals(db, server, measure, report):
    pages, plain = [Tracked().save() for _ in range(DOCUMENTS)], WithInt().save()
    limits = MongoDBStorage(server, database_name=db.name)

    def buffered_events():
        with buffered():
            for _ in range(EVENTS // DOCUMENTS):
                for page in pages:
                    page.visits.inc()

    rivals = {
        "MongoEngine's update(inc__visits=1)": lambda: plain.update(inc__visits=1),
        "one inserted document an event": lambda: db.events.insert_one(
            {"page": plain.pk, "at": datetime.now(timezone.utc)}
        ),
        "the limits package's MongoDB counter": lambda: limits.incr("visits", 3600),
    }
    contenders = {name: (action, 50) for name, action in rivals.items()}
    contenders |= {"raw": (raw_write(db.raw), 100), "buffered": (buffered_events, 1)}
    cost = measure(contenders, rounds=11)
    limits.storage.close()

    label = "buffered inc(), with its flush / raw update_one"
    report(label, cost["buffered"] / EVENTS, cost["raw"], at_most=1 / 50)
    for name in rivals:
        report(f"{name} / raw update_one", cost[name], cost["raw"])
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
    cost = measure(contenders, rounds=15)
    added = cost["counted"] - cost["bare"]
    report("what LiveStats adds to a request / raw update_one", added, cost["raw"], at_most=1 / 20)
    assert live.last_minutes().sum == 16 * 20_000
