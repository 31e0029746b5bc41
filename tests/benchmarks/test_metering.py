import time
from datetime import datetime, timedelta, timezone
from itertools import count, cycle
from zoneinfo import ZoneInfo

import pytest
from limits import parse
from limits.storage import MongoDBStorage
from limits.strategies import FixedWindowRateLimiter
from mongoengine import Document, IntField

from mongoengine_tracking import Tracking, buffered, configure, track
from tests.benchmarks.data import Tracked, dense, raw_write
from tests.support.models import Page

HEADING = "Metering"
CALLS = 20


class Billed(Tracking, Document):
    meta = {"strict": False}
    billing_day = IntField()
    visits = track(month_start=lambda account: account.billing_day)


@pytest.fixture
def limiter(db, server):
    storage = MongoDBStorage(server, database_name=db.name)
    yield FixedWindowRateLimiter(storage)
    storage.storage.close()


# The floors of a quota's wall time. Each has a number for UTC and one for Kolkata.
QUOTA_FLOORS = {
    ("new", "loaded"): (1.2, 1.3),
    ("new", "through `of(pk)`"): (1.65, 1.75),
    ("new", "stale"): (2.7, 2.9),
    ("dense", "loaded"): (2.65, 3.1),
    ("dense", "through `of(pk)`"): (3.25, 3.7),
    ("dense", "stale"): (5.4, 6.2),
}
QUOTA_GOALS = {"new": 1, "dense": 2.5}


def measure_quotas(db, measure, limiter, zone):
    configure(timezone=zone)
    # So that today is the last day of a billing month, whenever this runs.
    billing_day = (datetime.now(ZoneInfo(zone)) + timedelta(1)).day
    items = [parse("99999/day"), parse("99999/month")]

    def consume_in_turn(trackers):
        turns = cycle(trackers)

        def consume():
            assert next(turns).consume(day=99_999, month=99_999)

        return consume, CALLS

    contenders = {"limits": (lambda: all(limiter.hit(item, zone) for item in items), CALLS)}
    other_writers = []
    for age, counts in (("new", {}), ("dense", dense(36))):
        accounts = [{"billing_day": billing_day, **counts} for _ in range(2)]
        pk, shared_pk = db.billed.insert_many(accounts).inserted_ids
        contenders[age, "loaded"] = consume_in_turn([Billed.objects.get(pk=pk).visits])
        contenders[age, "through `of(pk)`"] = consume_in_turn([Billed.visits.of(pk)])
        # A call brings its instance up to date, so each call of a turn has an instance of its own.
        instances = [Billed.objects.get(pk=shared_pk) for _ in range(CALLS)]
        contenders[age, "stale"] = consume_in_turn([each.visits for each in instances])
        other_writers.append(Billed.visits.of(shared_pk))

    def make_stale():
        for writer in other_writers:
            writer.inc(datetime.now(timezone.utc) - timedelta(hours=1))

    return measure(contenders, rounds=11, before_round=make_stale)


def test_a_quota(db, measure, report, tabulate, limiter):
    by_zone = [measure_quotas(db, measure, limiter, zone) for zone in ("UTC", "Asia/Kolkata")]
    for case, floor in QUOTA_FLOORS.items():
        age, way = case
        wall = [cost.wall[case] / cost.wall["limits"] for cost in by_zone]
        cpu = [cost.cpu[case] / cost.cpu["limits"] for cost in by_zone]
        sent = [cost.commands[case] for cost in by_zone]
        label = f"`consume` on a {age} account, {way} / `limits`, wall"
        report(label, *wall, floor=floor, goal=QUOTA_GOALS[age])
        tabulate({"Account": f"{age}, {way}", "Commands": sent, "CPU / `limits`": cpu})
        if way == "loaded":
            assert max(sent) < 1.1  # A write sometimes checks for days to archive.


def test_counting_once(measure, report):
    page, new, old = Tracked().save(), count(), count()
    sent = measure({"new": (lambda: page.visits.inc(once=next(new)), 32)}, rounds=9).commands
    report("commands of a write with a new `once` key", sent["new"], floor=2.5, goal=3)
    sent = measure({"repeat": (lambda: page.visits.inc(once=next(old)), 32)}, rounds=4).commands
    report("commands of a write with a repeated `once` key", sent["repeat"], floor=1.2, goal=2)


def test_refunding(db, measure, report, commands):
    page, charged, lengths = Page().save(), count(), []
    for key in range(300):
        page.visits(browsers="a").inc(once=key)

    def refund():
        with commands() as sent:
            assert page.visits.refund(next(charged)) == 1
        lengths.append(len(sent))

    cpu, wall, sent = measure({"raw": (raw_write(db.raw), 32), "refund": (refund, 32)}, rounds=7)
    report("commands of a refund with an aggregate key", sent["refund"])
    # The longest refund may also be one that checks its document and its row for days to archive.
    report("the most commands of such a refund", max(lengths), floor=8, goal=6)
    report("that refund / a raw write, wall", wall["refund"] / wall["raw"])
    report("that refund / a raw write, CPU", cpu["refund"] / cpu["raw"])


@pytest.mark.parametrize(("keys", "days", "floor"), [(300, 1, 21), (300, 30, 25), (3, 365, 23)])
def test_merging(report, commands, keys, days, floor):
    source, copy, target = (Page().save() for _ in range(3))
    now = datetime.now(timezone.utc)

    def fill(page):
        with buffered():
            for day in range(days):
                page.visits(browsers=list(range(keys))).inc(now - timedelta(day))

    def seconds(call):
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    fill(source)
    writing = seconds(lambda: fill(copy))
    with commands() as sent:
        merging = seconds(lambda: target.visits.merge(source.visits))
    assert target.visits.browsers.sum == source.visits.browsers.sum
    label = f"commands of a merge of {keys} keys and {days} {'day' if days == 1 else 'days'}"
    report(label, len(sent), floor=floor, goal=36)
    report("that merge / writing the same counts in `buffered()`, wall", merging / writing)
