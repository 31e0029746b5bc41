"""How each report's wall time and memory grow from 1,000 documents to 10,000."""

import random
import sys
import time
from decimal import Decimal
from functools import partial

import pytest
from mongoengine import Document, IntField

from mongoengine_tracking import Tracking, aggregate, buffered, gauge, histogram, track, unique
from tests.benchmarks.data import PEAK, Bounded, Tracked, dense, today
from tests.support.helpers import finish, start_script

HEADING = "From 1,000 to 10,000 documents"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")


class Item(Tracking, Document):
    section = IntField()
    views = track()
    sales = track(decimal=True)
    stock = gauge()
    visitors = unique()
    wait = histogram()
    countries = aggregate()


def across(name, count):
    return getattr(Item, name).across(Item.objects.limit(count))


REPORTS = {
    "top(10, days=7)": lambda n: across("views", n).top(10, days=7),
    "top(10)": lambda n: across("views", n).top(10),
    "trending(10)": lambda n: across("views", n).trending(10),
    "last_days(30)": lambda n: across("views", n).last_days(30),
    "last_date": lambda n: across("views", n).last_date,
    "a breakdown's top(10, days=30)": lambda n: across("views", n).countries.top(10, days=30),
    "two keys' top(10, days=30)": lambda n: across("views", n).countries(0, 1).top(10, days=30),
    "group_by().last_days(7)": lambda n: across("views", n).group_by("section").last_days(7),
    "records(days=30)": lambda n: sum(1 for _ in across("views", n).records(days=30)),
    "money's top(10, days=30)": lambda n: across("sales", n).top(10, days=30),
    "a gauge's top(10, days=30)": lambda n: across("stock", n).top(10, days=30),
    "visitors in 30 days": lambda n: across("visitors", n).overall(days=30),
    "visitors' top(10, days=30)": lambda n: across("visitors", n).top(10, days=30),
    "a histogram's last_days(30)": lambda n: across("wait", n).last_days(30),
}
# These two reports have a lower goal for their memory.
STREAMING = ("records(days=30)", "visitors' top(10, days=30)")


def build(db):
    """Write to 100 documents, and copy those with all that they own."""
    chance, now = random.Random(1), time.time()
    items = Item.objects.insert([Item(section=n % 20) for n in range(100)])

    def recently():
        return time.strftime("%F %TZ", time.gmtime(now - chance.random() * 30 * 86_400))

    with buffered():
        for item in items:
            for n in range(30):
                item.views(countries=n % 4).inc(recently())
                item.sales.add(Decimal(chance.randrange(10_000)) / 100, recently())
                item.stock.set(chance.random(), recently())
            for _ in range(3):
                item.visitors.add(chance.getrandbits(60), recently())
                item.wait.observe(chance.random(), recently())

    stored = {each.pop("_id"): each for each in db.item.find()}
    sides = {"item_aggregates": "item_id", "item_sketches": "tracked_id"}
    owned = {name: list(db[name].find({}, {"_id": 0})) for name in sides}
    for _ in range(99):
        copies = db.item.insert_many([dict(each) for each in stored.values()]).inserted_ids
        copy_of = dict(zip(stored, copies, strict=True))
        for name, owner in sides.items():
            db[name].insert_many({**each, owner: copy_of[each[owner]]} for each in owned[name])


def more_memory(uri, imports, call):
    """Return how many more megabytes a call on `n` documents takes for 10,000 than for 1,000."""
    script = f"""
    {imports}
    (call := lambda n: {call})(1)
    before = peak()
    call(int(sys.argv[1]))
    print(peak() - before)
    """
    few, many = (float(finish(start_script(uri, PEAK + script, n))) for n in (1000, 10_000))
    return many - few


def test_each_report(db, uri, measure, report):
    build(db)
    growth, memory = {}, {}
    for name, call in REPORTS.items():
        memory[name] = more_memory(uri, f"from {__name__} import REPORTS", f"REPORTS[{name!r}](n)")
        contenders = {"few": (partial(call, 1000), 3), "many": (partial(call, 10_000), 1)}
        wall = measure(contenders, rounds=3, warm_ups=0).wall  # The script has warmed the server.
        growth[name] = wall["many"] / wall["few"]
        print(f"{name}: {growth[name]:.1f} times the wall time, and {memory[name]:.1f} MB more")

    label = f"the least and the most growth in wall time among the {len(REPORTS)} reports"
    report(label, min(growth.values()), max(growth.values()), floor=12.5, goal=11)
    label = "the most extra memory among those reports"
    report(label, max(memory.values()), floor=3, goal=10, unit="MB")
    label = "the extra memory of `records(days=30)`, and of a `unique()`'s `top(10, days=30)`"
    report(label, *(memory[name] for name in STREAMING), floor=2, goal=2, unit="MB")


def test_ranking_documents_with_a_count_on_every_day(measure, report, commands):
    def ranking(model, count):
        days = [str(today() - n) for n in range(30)]
        model._get_collection().insert_many(
            {"visits_data": {day: {"12": n} for day in days}} for n in range(count)
        )
        return lambda: model.visits.across(model.objects).top(10, days=7)

    few, many = ranking(Tracked, 1000), ranking(Bounded, 10_000)
    with commands() as sent:
        assert len(many()) == 10
    assert sent == ["find", *["getMore"] * 10, "find"]
    wall = measure({"few": (few, 3), "many": (many, 1)}, rounds=5, warm_ups=0).wall
    label = "the growth in wall time of `top(10, days=7)`, with a count on every day"
    report(label, wall["many"] / wall["few"], floor=11, goal=10)


def test_memory_over_busy_documents(db, uri, report):
    """In India, each of these sends 22 kB for 30 days."""
    document = dense(31)
    for _ in range(10):
        db.tracked.insert_many(dict(document) for _ in range(1000))
    call = "Tracked.visits.across(Tracked.objects.limit(n)).in_zone('Asia/Kolkata').last_days(30)"
    grown = more_memory(uri, f"from {Tracked.__module__} import Tracked", call)
    label = "the extra memory of `last_days(30)` in Kolkata, on dense documents"
    report(label, grown, floor=3, goal=10, unit="MB")
