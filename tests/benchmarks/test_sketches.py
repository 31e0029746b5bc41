import random
import time
from datetime import datetime, timedelta, timezone
from itertools import count

import bson
import pytest

from mongoengine_tracking import buffered
from mongoengine_tracking._storage.stores.store import TrackerStore
from tests.benchmarks.data import Summarised, Tracked, raw_write

HEADING = "Visitors and percentiles"
EVENTS = 30_000
UTC = timezone.utc


def slots_of(day):
    return [day + timedelta(hours=h, minutes=m) for h in range(24) for m in (0, 15, 30)]


def yesterday():
    now = datetime.now(UTC)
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
    for name in ("add", "observe"):
        label = f"a direct `{name}` / a raw write"
        report(label, cpu[f"direct {name}"] / cpu["raw"], floor=3.4, goal=3)


def fill(page, days, each_hour):
    """Give both trackers the days before today. The library writes one day, and then its copies."""
    ids, chance, sample = count(), random.Random(1), Summarised().save()
    slots = slots_of(yesterday())
    times = slots * (each_hour // 3) if each_hour else chance.sample(slots, 5)
    with buffered():
        for at in times:
            sample.visitors.add(next(ids), at)
            sample.load_time.observe(chance.lognormvariate(0, 1), at)
    for name in ("visitors", "load_time"):
        store = getattr(page, name)._store()
        (day,) = getattr(sample, name)._store().every_slot()
        for ago in reversed(range(days)):
            starts = [start - ago * 86_400 for start in day.starts]
            store.commit(TrackerStore.plan(store, dict(zip(starts, day.amounts, strict=True)), ()))


@pytest.mark.parametrize("each_hour", [0, 5000], ids=["quiet", "busy"])
def test_direct_writes_with_their_upkeep(db, measure, report, each_hour):
    """A turn is long enough to include packing. A quiet page has five visits a day."""
    young, old, ids, chance = Summarised().save(), Summarised().save(), count(), random.Random(1)
    fill(young, 1, each_hour)
    fill(old, 365, each_hour)
    seconds_apart, start = 3600 / (each_hour or 5 / 24), time.time()

    def writes(write):
        numbers = count()
        return lambda: write(
            datetime.fromtimestamp(start + next(numbers) * seconds_apart, UTC)
        ), 400

    contenders = {"raw": (raw_write(db.raw), 100)}
    for age, page in (("young", young), ("old", old)):
        contenders[age, "add"] = writes(lambda at, page=page: page.visitors.add(next(ids), at))
        contenders[age, "observe"] = writes(
            lambda at, page=page: page.load_time.observe(chance.lognormvariate(0, 1), at)
        )
    wall = measure(contenders, rounds=3, warm_ups=0).wall
    traffic = "5,000 an hour" if each_hour else "5 a day"
    for name in ("add", "observe"):
        label = f"a direct `{name}` at {traffic}, after a day and after a year / a raw write, wall"
        report(label, *(wall[age, name] / wall["raw"] for age in ("young", "old")), floor=4.8)


def test_reading_a_busy_month(db, measure, report):
    page = Summarised().save()
    fill(page, 40, each_hour=5000)
    visitors = page.visitors.in_zone("Asia/Kolkata")
    assert visitors.last_days(31)[:28] == [pytest.approx(120_000, rel=0.03)] * 28
    contenders = {"raw": (raw_write(db.raw), 100), "read": (lambda: visitors.last_days(31), 1)}
    cpu = measure(contenders, rounds=5).cpu
    label = "reading 30 days that have 5,000 ids an hour / a raw write"
    report(label, cpu["read"] / cpu["raw"], floor=1300, goal=3000)

    received = []
    for days in range(28, 33):  # The range begins in different places of a pack.
        before = bytes_sent(db)
        assert visitors.overall(days=days) == pytest.approx(120_000, rel=0.03)
        received.append((bytes_sent(db) - before) / 1e6)
    label = "the most that `overall(days=30)` of those days receives"
    report(label, max(received), floor=2, goal=2, unit="MB")


def bytes_sent(db):
    return db.command("serverStatus")["network"]["bytesOut"]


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
    """Each slot gets an equal share, so four hours are a sixth of the day."""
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
            stored = [*db.summarised_sketches.find({"tracker": name})]
            stored += db.summarised_history.find({"tracker": f"{name}/packs"})
            sizes.append(6 * sum(len(bson.encode(each)) for each in stored) / 1e6)
    for name, noun, floor in (("visitors", "ids", 0.68), ("load_time", "readings", (0.15, 0.19))):
        label = f"the stored size of a day with a million {noun}, and with ten million"
        report(label, *megabytes[name], floor=floor, goal=1, unit="MB")
