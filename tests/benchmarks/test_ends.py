"""Finding where a history ends does not read all of it."""

import time

from tests.benchmarks.data import Bounded, dense


def test_the_last_date_of_ten_archived_years(db, measure, report):
    db.bounded.insert_one(dense(3650, parts=False))
    Bounded.visits.archive()
    across = Bounded.visits.across(Bounded.objects)
    contenders = {"last_date": (lambda: across.last_date, 1), "sum": (lambda: across.sum, 1)}
    cost = measure(contenders, rounds=5, timer=time.perf_counter)
    label = "across().last_date on ten years / sum, in wall time"
    report(label, cost["last_date"] / 1000, cost["sum"] / 1000, at_most=1.5, unit="ms")
