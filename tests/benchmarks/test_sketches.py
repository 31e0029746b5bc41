import random
from datetime import datetime, timedelta, timezone
from itertools import count

import bson
import pytest

from mongoengine_tracking import buffered
from tests.benchmarks.data import Summarised, Tracked, raw_write

HEADING = "Visitors and percentiles"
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
    cpu = measure(contenders, rounds=9).cpu
    for name, floor in (("add", 1 / 12), ("observe", 1 / 15)):
        label = f"a buffered `{name}` with its share of the flush / a raw write"
        report(label, cpu[name] / EVENTS / cpu["raw"], floor=floor, goal=1 / 20)
    for name, floor in (("add", 3.4), ("observe", 3.2)):
        label = f"a direct `{name}` / a raw write"
        report(label, cpu[f"direct {name}"] / cpu["raw"], floor=floor, goal=3)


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
    cpu = measure(contenders, rounds=5).cpu
    label = "reading 30 days that have 5,000 ids an hour / a raw write"
    report(label, cpu["read"] / cpu["raw"], floor=1700, goal=3000)


def test_loading(measure, report):
    both, one = Summarised(url="/").save(), Tracked(url="/").save()
    both.visitors.add(1), both.load_time.observe(1), one.visits.inc()
    contenders = {
        "both": (lambda: Summarised.objects.get(pk=both.pk), 20),
        "one": (lambda: Tracked.objects.get(pk=one.pk), 20),
    }
    cpu = measure(contenders, rounds=41).cpu
    label = "loading a document that has both kinds of tracker / a document with one counter"
    report(label, cpu["both"] / cpu["one"], floor=1.2, goal=1.1)


def test_the_size_of_a_day(db, report, time_machine):
    """Each slot is stored alone and gets an equal share, so four hours are a sixth of the day."""
    page, chance, written = Summarised().save(), random.Random(1), 0
    slots, megabytes = slots_of(yesterday()), {"visitors": [], "load_time": []}
    for total in (10**6, 10**7):
        for at in slots[: len(slots) // 6]:
            time_machine.move_to(at.timestamp())
            for _ in range(5):
                with buffered():
                    for _ in range((total - written) // len(slots) // 5):
                        page.visitors.add(chance.getrandbits(60))
                        page.load_time.observe(chance.lognormvariate(0, 1))
        written = total
        for name, sizes in megabytes.items():
            stored = db.summarised_sketches.find({"tracker": name})
            sizes.append(6 * sum(len(bson.encode(slot)) for slot in stored) / 1e6)
    for name, noun, floor in (("visitors", "ids", 0.75), ("load_time", "readings", (0.3, 0.35))):
        label = f"the stored size of a day with a million {noun}, and with ten million"
        report(label, *megabytes[name], floor=floor, goal=1, unit="MB")
