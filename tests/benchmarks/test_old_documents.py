"""Writes, loads and reads of documents that have years of counts."""

from functools import partial
from itertools import count

import bson

from tests.benchmarks.data import Bounded, Tracked, Untracked, Whole, dense

HEADING = "Old documents"


def test_ten_dense_years_with_default_settings(db, measure, report):
    pk, plain = db.tracked.insert_one(dense(3650)).inserted_id, Untracked(url="/").save().pk
    Tracked.visits.archive()
    old, new, stored = Tracked.objects.get(pk=pk), Tracked().save(), db.tracked.find_one(pk)
    assert len(stored["visits_history"]["chunks"]) > 110
    kilobytes = len(bson.encode(stored)) / 1000
    assert kilobytes > 29  # Today is full, so the document is as large as archiving leaves it.
    report("the size of the old document", kilobytes, unit="kB")

    # A turn is long enough to include a write that checks for days to archive.
    wall = measure({"old": (old.visits.inc, 100), "new": (new.visits.inc, 100)}, rounds=9).wall
    report("a write / a new document, wall", wall["old"] / wall["new"], floor=1.6, goal=2.2)
    assert len(db.tracked.find_one(pk)["visits_data"]) == len(stored["visits_data"])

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
    cpu = measure(loads, rounds=31).cpu
    report("`get()` / an untracked `get()`, CPU", cpu["get"] / cpu["plain"], floor=1.65, goal=1.6)
    label = "`get()` and `last_days(7)` / an untracked `get()`, CPU"
    report(label, cpu["week"] / cpu["plain"], floor=3, goal=2.2)
    label = "`get()` and `save()` / the same calls untracked, CPU"
    report(label, cpu["save"] / cpu["plain save"], floor=1.65, goal=1.8)


def test_loading_a_year_that_is_never_archived(db, measure, report):
    pk, plain = db.whole.insert_one(dense(365)).inserted_id, Untracked(url="/").save().pk
    loads = {
        "plain": (lambda: Untracked.objects.get(pk=plain), 20),
        "get": (lambda: Whole.objects.get(pk=pk), 20),
    }
    cpu = measure(loads, rounds=31).cpu
    label = "`get()` of a dense year with `keep_days=None` / an untracked `get()`, CPU"
    report(label, cpu["get"] / cpu["plain"], floor=2.15, goal=2.2)


def test_keep_days_makes_the_cost_flat(db, measure, report):
    """The young document has `keep_days=None`, so that no write archives it during the test."""
    db.bounded.insert_one(dense(3650))
    db.whole.insert_one(dense(120))
    Bounded.visits.archive()
    pages = {"old": Bounded.objects.get(), "young": Whole.objects.get()}
    assert pages["old"].visits.sum == 3650 * 24 * 9

    for name, action, calls, floor in (
        ("a write", lambda page: page.visits.inc(), 10, 1.1),
        ("a load", lambda page: type(page).objects.get(pk=page.pk), 10, 1.1),
        ("`last_days(30)`", lambda page: page.visits.last_days(30), 100, 1.25),
    ):
        contenders = {age: (partial(action, page), calls) for age, page in pages.items()}
        wall = measure(contenders, rounds=21).wall
        label = f"{name}, with ten dense years and `keep_days=90` / 120 dense days, wall"
        report(label, wall["old"] / wall["young"], floor=floor, goal=1.25)


def test_finding_where_a_history_ends(db, measure, report):
    db.bounded.insert_one(dense(3650, parts=False))
    Bounded.visits.archive()
    across = Bounded.visits.across(Bounded.objects)
    contenders = {"last_date": (lambda: across.last_date, 5), "sum": (lambda: across.sum, 5)}
    wall = measure(contenders, rounds=9).wall
    label = "`across(...).last_date` on ten archived years / the same report's `sum`, wall"
    report(label, wall["last_date"] / wall["sum"], floor=1.2, goal=1.5)
