"""Finding where a history ends does not read all of it."""

import time

from tests.benchmarks.data import Tracked, dense


def test_the_last_date_of_ten_years(db, measure, report):
    db.tracked.insert_many([dense(3650, parts=False) for _ in range(2)])
    across = Tracked.visits.across(Tracked.objects)
    contenders = {"last_date": (lambda: across.last_date, 1), "sum": (lambda: across.sum, 1)}
    cost = measure(contenders, rounds=3, timer=time.perf_counter)
    label = "across().last_date on ten years / sum, in wall time"
    report(label, cost["last_date"] / 1000, cost["sum"] / 1000, at_most=1.5, unit="ms")
