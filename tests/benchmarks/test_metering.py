import time
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

import pytest
from limits import parse
from limits.storage import MongoDBStorage
from limits.strategies import FixedWindowRateLimiter
from mongoengine import Document, IntField

from mongoengine_tracking import Tracking, configure, track
from tests.benchmarks.data import Tracked, dense, raw_write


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
