from functools import partial

from tests.benchmarks.data import Tracked, Untracked, WithDict, dense, raw_write, today
from tests.support.models import Page

HEADING = "Reads"


def test_a_cached_read(db, measure, report):
    one, ten = (
        Tracked.objects.get(pk=db.tracked.insert_one(dense(d)).inserted_id) for d in (365, 3650)
    )
    in_kolkata = one.visits.in_zone("Asia/Kolkata")
    contenders = {
        "raw": (raw_write(db.raw), 20),
        "one": (lambda: one.visits.last_days(7), 300),
        "ten": (lambda: ten.visits.last_days(7), 300),
        "Kolkata": (lambda: in_kolkata.last_days(7), 300),
    }
    cpu = measure(contenders, rounds=41).cpu
    label = "`last_days(7)` on a loaded document / a raw write, CPU"
    report(label, cpu["one"] / cpu["raw"], floor=1 / 4.8, goal=1 / 3)
    report("the same in Kolkata", cpu["Kolkata"] / cpu["raw"], floor=1 / 4.3, goal=1 / 3)
    label = "`last_days(7)` with ten dense years / with one dense year, CPU"
    report(label, cpu["ten"] / cpu["one"], floor=1.2, goal=1.05)


def test_loading_a_dense_year(db, measure, report):
    pk = db.tracked.insert_one(dense(365, parts=False)).inserted_id

    def with_dict_field():
        data = WithDict.objects.get(pk=pk).visits_data
        return [sum(data[str(today() - n)].values()) for n in range(7)]

    contenders = {
        "ours": (lambda: Tracked.objects.get(pk=pk).visits.last_days(7), 10),
        "dict": (with_dict_field, 2),
    }
    cpu = measure(contenders, rounds=15).cpu
    label = "loading 8,760 hourly slots and reading a week / the same with a `DictField`, CPU"
    report(label, cpu["ours"] / cpu["dict"], floor=1 / 22, goal=1 / 12)


def test_loading_a_window(db, measure, report):
    pk, plain = db.tracked.insert_one(dense(365)).inserted_id, Untracked(url="/").save().pk

    def windowed():
        return Tracked.objects.with_tracking("visits", days=7).get(pk=pk).visits.last_days(7)

    contenders = {"window": (windowed, 20), "plain": (lambda: Untracked.objects.get(pk=plain), 20)}
    cpu = measure(contenders, rounds=41).cpu
    label = "`with_tracking(days=7)` and `last_days(7)` on a dense year / an untracked load, CPU"
    report(label, cpu["window"] / cpu["plain"], floor=2.55, goal=2)


def test_one_key_of_one_document(db, measure, report):
    page = Page().save()
    page.visits(browsers="other").inc()
    db.page_aggregates.insert_one({"page_id": page.pk, "ns": "browsers", "key": "x", **dense(62)})

    def week(visits):
        return visits.browsers("x").last_days(7)

    zones = ("UTC", "America/New_York", "Asia/Kolkata")
    contenders = {zone: (partial(week, page.visits.in_zone(zone)), 20) for zone in zones}
    for read, _ in contenders.values():
        assert read()[0] in (23 * 9, 24 * 9, 25 * 9)
    wall = measure({"raw": (raw_write(db.raw), 20), **contenders}, rounds=21).wall
    label = 'a dense `browsers("x").last_days(7)` in UTC, New York and Kolkata / a raw write, wall'
    report(label, *(wall[zone] / wall["raw"] for zone in zones), floor=(2.8, 2.8, 3.5), goal=2.5)
