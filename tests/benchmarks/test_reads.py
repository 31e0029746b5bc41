import time
from itertools import count
from statistics import median

import bson
import pytest

from mongoengine_tracking._storage.history.archiving import BUSY_BYTES
from tests.benchmarks.data import (
    Bounded,
    Tracked,
    Untracked,
    Whole,
    WithDict,
    dense,
    raw_write,
    today,
)
from tests.support.helpers import finish, start_script
from tests.support.models import Page


def test_loading_a_dense_year(db, measure, report):
    pk = db.tracked.insert_one(dense(365, parts=False)).inserted_id

    def with_dict_field():
        data = WithDict.objects.get(pk=pk).visits_data
        return [sum(data[str(today() - n)].values()) for n in range(7)]

    contenders = {
        "ours": (lambda: Tracked.objects.get(pk=pk).visits.last_days(7), 10),
        "dict": (with_dict_field, 2),
    }
    cost = measure(contenders, rounds=15)
    label = "load 8,760 slots and read a week / the same with a DictField"
    report(label, cost["ours"], cost["dict"], at_most=1 / 12)


def test_a_cached_read(db, measure, report):
    one, ten = (
        Tracked.objects.get(pk=db.tracked.insert_one(dense(d)).inserted_id) for d in (365, 3650)
    )
    contenders = {
        "raw": (raw_write(db.raw), 20),
        "one": (lambda: one.visits.last_days(7), 300),
        "ten": (lambda: ten.visits.last_days(7), 300),
    }
    cost = measure(contenders, rounds=41)
    report("cached last_days(7) / raw update_one", cost["one"], cost["raw"], at_most=1 / 3)
    # The same work on both sides, so all that is allowed is the timer's noise.
    report("the same with ten years stored / with one", cost["ten"], cost["one"], at_most=1.05)


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_a_cached_read_against_the_last_release(db, uri, report, last_release, zone):
    db.tracked.insert_one(dense(62))
    script = f"""
    import timeit
    from tests.benchmarks.data import Tracked
    configure(timezone={zone!r})
    page = Tracked.objects.get()
    print(min(timeit.repeat(lambda: page.visits.last_days(7), number=1000, repeat=30)) * 1000)
    """
    turns = [
        [float(finish(start_script(uri, script, **release))) for release in ({}, last_release)]
        for _ in range(5)
    ]
    now, then = map(median, zip(*turns, strict=True))
    report(f"cached last_days(7) in {zone} / release 0.2.0", now, then, at_most=1)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kolkata"])
def test_one_key_of_one_document(db, measure, report, zone):
    page = Page().save()
    page.visits(browsers="other").inc()
    row = {"page_id": page.pk, "ns": "browsers", "key": "x", **dense(62)}
    db.page_aggregates.insert_one(row)
    visits = page.visits.in_zone(zone)
    assert visits.browsers("x").last_days(7)[0] in (23 * 9, 24 * 9, 25 * 9)
    contenders = {
        "raw": (raw_write(db.raw), 20),
        "key": (lambda: visits.browsers("x").last_days(7), 20),
    }
    cost = measure(contenders, rounds=21, timer=time.perf_counter)
    label = f'wall time of browsers("x").last_days(7) in {zone} / a raw write'
    report(label, cost["key"], cost["raw"], at_most=2.5)


def test_loading_a_window(db, measure, report):
    pk, plain = db.tracked.insert_one(dense(365)).inserted_id, Untracked(url="/").save().pk

    def windowed():
        return Tracked.objects.with_tracking("visits", days=7).get(pk=pk).visits.last_days(7)

    contenders = {"window": (windowed, 20), "plain": (lambda: Untracked.objects.get(pk=plain), 20)}
    cost = measure(contenders, rounds=41)
    label = "with_tracking(days=7) and last_days(7) / an untracked load"
    report(label, cost["window"], cost["plain"], at_most=2)


def test_ranking_grows_with_the_collection(db, measure, report, commands):
    def ranking(model, count):
        days = [str(today() - n) for n in range(30)]
        model._get_collection().insert_many(
            {"visits_data": {day: {"12": n} for day in days}} for n in range(count)
        )
        return lambda: model.visits.across(model.objects).top(10, days=7)

    small, large = ranking(Tracked, 1000), ranking(Bounded, 10_000)
    with commands() as sent:
        assert len(large()) == 10
    assert sent == ["find", *["getMore"] * 10, "find"]
    cost = measure({"small": (small, 3), "large": (large, 1)}, rounds=5, timer=time.perf_counter)
    label = "wall time of top(10, days=7): 10,000 documents / 1,000"
    report(label, cost["large"] / 1000, cost["small"] / 1000, at_most=10, unit="ms")


def test_keep_days_makes_the_cost_flat(db, measure, report):
    old = db.bounded.insert_one(dense(3650)).inserted_id
    Bounded.visits.archive()
    young = db.bounded.insert_one(dense(120)).inserted_id
    pages = {pk: Bounded.objects.get(pk=pk) for pk in (old, young)}
    assert pages[old].visits.sum == 3650 * 24 * 9

    for name, action, calls in (
        ("a write", lambda pk: pages[pk].visits.inc(), 10),
        ("a load", lambda pk: Bounded.objects.get(pk=pk), 10),
        ("last_days(30)", lambda pk: pages[pk].visits.last_days(30), 100),
    ):
        contenders = {pk: (lambda pk=pk, action=action: action(pk), calls) for pk in pages}
        cost = measure(contenders, rounds=21, timer=time.perf_counter)
        label = f"keep_days=90, wall time of {name}: ten years / 120 days"
        report(label, cost[old], cost[young], at_most=1.25)
    assert len(db.bounded.find_one(young)["visits_data"]) <= 121


def test_ten_dense_years_with_default_settings(db, measure, report):
    pk, plain = db.tracked.insert_one(dense(3650)).inserted_id, Untracked(url="/").save().pk
    old, new = Tracked.objects.get(pk=pk), Tracked().save()
    old.visits.inc()  # Archives.
    kept = len(db.tracked.find_one(pk)["visits_data"])
    assert len(db.tracked.find_one(pk)["visits_history"]["chunks"]) > 110
    # Today is full, and a document of this size archives a day at its first write of each day.
    assert len(bson.encode(db.tracked.find_one(pk))) > BUSY_BYTES + 1000
    label = f"ten years, {len(bson.encode(db.tracked.find_one(pk))) / 1000:.1f} kB"

    writes = {"old": (old.visits.inc, 10), "new": (new.visits.inc, 10)}
    cost = measure(writes, rounds=41, timer=time.perf_counter)
    report(f"{label}: wall time of a write / a new document", cost["old"], cost["new"], at_most=2.2)
    assert len(db.tracked.find_one(pk)["visits_data"]) == kept

    def load_and_save(model, pk):
        page = model.objects.get(pk=pk)
        page.url = str(next(urls))
        page.save()

    urls = count()
    loads = {
        "plain": (lambda: Untracked.objects.get(pk=plain), 20),
        "get": (lambda: Tracked.objects.get(pk=pk), 20),
        "week": (lambda: Tracked.objects.get(pk=pk).visits.last_days(7), 20),
        "plain save": (lambda: load_and_save(Untracked, plain), 10),
        "save": (lambda: load_and_save(Tracked, pk), 10),
    }
    cost = measure(loads, rounds=31)
    report(f"{label}: get() / an untracked one", cost["get"], cost["plain"], at_most=1.6)
    report(f"{label}: get() and last_days(7) / the same", cost["week"], cost["plain"], at_most=2.2)
    label = f"{label}: get() and save() / both untracked"
    report(label, cost["save"], cost["plain save"], at_most=1.8)


def test_loading_a_year_that_is_never_archived(db, measure, report):
    pk, plain = db.whole.insert_one(dense(365)).inserted_id, Untracked(url="/").save().pk
    loads = {
        "plain": (lambda: Untracked.objects.get(pk=plain), 20),
        "get": (lambda: Whole.objects.get(pk=pk), 20),
    }
    cost = measure(loads, rounds=31)
    label = "keep_days=None, one dense year: get() / an untracked one"
    report(label, cost["get"], cost["plain"], at_most=2.2)
