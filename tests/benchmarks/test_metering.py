import time
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

import pytest
from limits import parse
from limits.storage import MongoDBStorage
from limits.strategies import FixedWindowRateLimiter
from mongoengine import Document, IntField

from mongoengine_tracking import Tracking, buffered, configure, track
from tests.benchmarks.data import Tracked, dense, raw_write
from tests.support.models import Page


class Billed(Tracking, Document):
    meta = {"strict": False}
    billing_day = IntField()
    visits = track(month_start=lambda account: account.billing_day)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_a_quota(db, server, measure, report, commands, zone):
    configure(timezone=zone)
    storage = MongoDBStorage(server, database_name=db.name)
    limiter, items = FixedWindowRateLimiter(storage), [parse("99999/day"), parse("99999/month")]
    # So that today is the last day of a billing month, whenever this runs.
    billing_day = (datetime.now(ZoneInfo(zone)) + timedelta(1)).day
    new = Billed(billing_day=billing_day).save()
    pk = db.billed.insert_one({"billing_day": billing_day, **dense(36)}).inserted_id
    busy = Billed.objects.get(pk=pk)
    days = len(busy.visits.this_month)

    def consume(tracker):
        assert tracker.consume(day=99_999, month=99_999)

    rival = "two hits of limits"
    contenders = {
        rival: (lambda: all(limiter.hit(item, "account") for item in items), 20),
        "a new account": (lambda: consume(new.visits), 20),
        f"{days} dense days": (lambda: consume(busy.visits), 20),
        "a new one by of(pk)": (lambda: consume(unloaded[new.pk]), 20),
        "a dense one by of(pk)": (lambda: consume(unloaded[busy.pk]), 20),
    }
    unloaded = {each: Billed.visits.of(each) for each in (new.pk, busy.pk)}
    wall = measure(contenders, rounds=15, timer=time.perf_counter)
    cpu = measure(contenders, rounds=5)
    storage.storage.close()
    for name, most in zip(list(contenders)[1:], (1, 2.5, None, None), strict=True):
        label = f"consume in {zone}, {name} / {rival}"
        report(f"{label}, wall", wall[name], wall[rival], at_most=most)
        report(f"{label}, CPU", cpu[name], cpu[rival])
    consume(busy.visits)
    with commands() as sent:
        consume(busy.visits)
    assert sent == ["findAndModify"]


def test_counting_once(db, measure, report, commands):
    page, new, old = Tracked().save(), count(), count()
    contenders = {
        "raw": (raw_write(db.raw), 32),
        "a new once key": (lambda: page.visits.inc(once=next(new)), 32),
    }
    cost = measure(contenders, rounds=9)
    report("a new once key / raw update_one", cost["a new once key"], cost["raw"])
    for name, keys, most in (("a new once key", new, 3), ("a repeat", old, 2)):
        with commands() as sent:
            for _ in range(320):
                page.visits.inc(once=next(keys))
        report(f"commands for {name}", len(sent), 320, at_most=most, unit="  ")


def test_refunding(db, measure, report, commands):
    page, charged = Page().save(), count()
    for key in range(1000):
        page.visits(browsers="a").inc(once=key)
    contenders = {
        "raw": (raw_write(db.raw), 32),
        "a refund": (lambda: page.visits.refund(next(charged)), 32),
    }
    for label, timer in (("CPU", time.process_time), ("wall", time.perf_counter)):
        cost = measure(contenders, rounds=7, timer=timer)
        report(f"a refund with a key / raw update_one, {label}", cost["a refund"], cost["raw"])
    lengths = []
    for _ in range(320):
        with commands() as sent:
            assert page.visits.refund(next(charged)) == 1
        lengths.append(len(sent))
    report("commands for a refund", sum(lengths), 320, unit="  ")
    report("the most commands for a refund", max(lengths), 1, at_most=6, unit="  ")


@pytest.mark.parametrize(("keys", "days"), [(300, 1), (300, 30), (3, 365)])
def test_merging(db, report, commands, keys, days):
    source, copy, target = (Page().save() for _ in range(3))
    now = datetime.now(ZoneInfo("UTC"))

    def fill(page):
        with buffered():
            for day in range(days):
                page.visits(browsers=list(range(keys))).inc(now - timedelta(day))

    def milliseconds(call):
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1000

    fill(source)
    writing = milliseconds(lambda: fill(copy))
    with commands() as sent:
        merging = milliseconds(lambda: target.visits.merge(source.visits))
    assert target.visits.browsers.sum == source.visits.browsers.sum
    label = f"merge of {keys} keys and {days} days"
    report(f"{label} / writing them buffered, wall", merging, writing, unit="ms")
    report(f"commands for a {label}", len(sent), 1, at_most=36, unit="  ")
