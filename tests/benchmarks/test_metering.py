from itertools import count

from limits import parse
from limits.storage import MongoDBStorage
from limits.strategies import FixedWindowRateLimiter

from tests.benchmarks.data import Tracked, dense, raw_write


def test_a_quota(db, server, measure, report, commands):
    storage = MongoDBStorage(server, database_name=db.name)
    limiter, items = FixedWindowRateLimiter(storage), [parse("99999/day"), parse("99999/month")]
    new = Tracked().save()
    busy = Tracked.objects.get(pk=db.tracked.insert_one(dense(62)).inserted_id)
    contenders = {
        "limits": (lambda: all(limiter.hit(item, "account") for item in items), 20),
        "a new account": (lambda: new.visits.consume(day=99_999, month=99_999), 20),
        "a dense one": (lambda: busy.visits.consume(day=99_999, month=99_999), 20),
    }
    cost = measure(contenders, rounds=15)
    storage.storage.close()
    for name in list(contenders)[1:]:
        label = f"consume(day=, month=), {name} / two hits of limits"
        report(label, cost[name], cost["limits"], at_most=2)
    with commands() as sent:
        assert busy.visits.consume(day=99_999, month=99_999)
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
