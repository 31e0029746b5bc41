import random
import time
from datetime import datetime, timedelta, timezone
from itertools import count

import bson
import pytest

from mongoengine_tracking import buffered
from tests.benchmarks.data import Summarised, Tracked, raw_write

EVENTS = 30_000


def slots_of(day):
    return [day + timedelta(hours=h, minutes=m) for h in range(24) for m in (0, 15, 30)]


def yesterday():
    now = datetime.now(timezone.utc)
    return now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(1)


def test_writes(db, measure, report):
    pages, ids, chance = [Summarised().save() for _ in range(100)], count(), random.Random(1)
    values = [chance.lognormvariate(0, 1) for _ in range(EVENTS // 100)]

    def add():
        with buffered():
            for _ in values:
                for page in pages:
                    page.visitors.add(next(ids))

    def observe():
        with buffered():
            for value in values:
                for page in pages:
                    page.load_time.observe(value)

    contenders = {
        "raw": (raw_write(db.raw), 100),
        "add": (add, 1),
        "observe": (observe, 1),
        "direct add": (lambda: pages[0].visitors.add(next(ids)), 100),
        "direct observe": (lambda: pages[0].load_time.observe(0.2), 100),
    }
    cost = measure(contenders, rounds=9)
    for name in ("add", "observe"):
        label = f"buffered {name}(), with its flush / raw update_one"
        report(label, cost[name] / EVENTS, cost["raw"], at_most=1 / 20)
        report(f"direct {name}() / raw update_one", cost[f"direct {name}"], cost["raw"], at_most=3)


def test_reading_a_busy_month(db, measure, report):
    """One day is written, with each slot left as crowded as it gets, and copied to the others."""
    page, ids = Summarised().save(), count()
    for each in (5000 // 3 - 64, 64):
        with buffered():
            for at in slots_of(yesterday()):
                for _ in range(each):
                    page.visitors.add(next(ids), at)
    day = list(db.summarised_sketches.find({}, {"_id": 0}))
    copies = ({**slot, "minute": slot["minute"] - n * 1440} for n in range(1, 30) for slot in day)
    db.summarised_sketches.insert_many(copies)
    visitors = page.visitors.in_zone("UTC")
    assert visitors.last_days(31)[:30] == [pytest.approx(120_000, rel=0.03)] * 30
    contenders = {"raw": (raw_write(db.raw), 100), "read": (lambda: visitors.last_days(31), 1)}
    cost = measure(contenders, rounds=5)
    report("30 days of 5,000 ids an hour / raw update_one", cost["read"], cost["raw"], at_most=3000)


def test_the_size_of_a_day(db, report, time_machine):
    page, chance, written = Summarised().save(), random.Random(1), 0
    slots = slots_of(yesterday())
    for millions in (1, 10):
        for at in slots:
            time_machine.move_to(at.timestamp())
            for _ in range(5):
                with buffered():
                    for _ in range((millions - written) * 10**6 // len(slots) // 5):
                        page.visitors.add(chance.getrandbits(60))
                        page.load_time.observe(chance.lognormvariate(0, 1))
        written = millions
        for name in ("visitors", "load_time"):
            size = sum(len(bson.encode(s)) for s in db.summarised_sketches.find({"tracker": name}))
            report(
                f"a day of {name}, {millions} million / allowed",
                size / 1e6,
                1,
                at_most=1,
                unit="MB",
            )


def test_loading(db, measure, report):
    both, one = Summarised(url="/").save(), Tracked(url="/").save()
    both.visitors.add(1), both.load_time.observe(1), one.visits.inc()
    contenders = {
        "both": (lambda: Summarised.objects.get(pk=both.pk), 20),
        "one": (lambda: Tracked.objects.get(pk=one.pk), 20),
    }
    cost = measure(contenders, rounds=41)
    report("get() with both kinds / with one counter", cost["both"], cost["one"], at_most=1.1)


def test_ranking_grows_with_the_collection(db, measure, report):
    ids = db.summarised.insert_many({"url": "/"} for _ in range(10_000)).inserted_ids
    Summarised.visitors.of(ids[0]).add(0)
    slot = db.summarised_sketches.find_one({}, {"_id": 0})
    db.summarised_sketches.insert_many({**slot, "tracked_id": id_} for id_ in ids[1:])

    def top(count):
        documents = Summarised.objects(pk__lte=ids[count - 1])
        return lambda: Summarised.visitors.across(documents).top(10, days=7)

    cost = measure(
        {"small": (top(1000), 3), "large": (top(10_000), 1)}, rounds=3, timer=time.perf_counter
    )
    label = "wall time of a unique top(10, days=7): 10,000 documents / 1,000"
    report(label, cost["large"] / 1000, cost["small"] / 1000, at_most=11, unit="ms")
