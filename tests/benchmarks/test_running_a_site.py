"""Total fields, crossed aggregates and retention, over 10,000 documents."""

import time
from itertools import count

import pytest
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, aggregate, track
from tests.benchmarks.data import PEAK, dense, today
from tests.support.helpers import finish, start_script

HEADING = "Running a site"


class Plain(Document):
    meta = {"indexes": ["-view_count"]}
    url = StringField()
    view_count = IntField(default=0)


class Listed(Tracking, Document):
    meta = {"abstract": True, "indexes": ["-view_count"]}
    url = StringField()
    view_count = IntField(default=0)
    views = track(total_field="view_count")
    likes = track()
    referrers = aggregate()
    countries = aggregate(cross=["referrers"])
    plans = aggregate()


class Many(Listed):
    pass


class Few(Listed):
    pass


def hashes(days):
    """Return counts in three hours of each of `days`, where 0 is yesterday and 1 the day before.

    The days start at yesterday so that no count is in the future. `today()` is a day in UTC, which
    begins up to five hours before the same day does in New York, the benchmark's time zone.
    """
    return {"views_data": {str(today() - 1 - n): {"6": 1, "12": 2, "18": 1} for n in days}}


def fill(model, documents, stored=dict):
    """Each total is different, and out of the order of the ids."""
    totals = (n * 7919 % documents for n in range(documents))
    fields = [{"url": f"/{total}", "view_count": total, **stored()} for total in totals]
    return model._get_collection().insert_many(fields).inserted_ids


def page_of(queryset):
    return lambda: [(each.url, each.view_count) for each in queryset.order_by("-view_count")[20:40]]


def test_a_page_sorted_by_the_total(db, measure, report):
    fill(Plain, 10_000)
    fill(Few, 1000, lambda: hashes(range(30)))
    fill(Many, 10_000, lambda: hashes(range(30)))
    pages = {"plain": Plain.objects, "many": Many.objects, "few": Few.objects}
    contenders = {name: (page_of(queryset), 10) for name, queryset in pages.items()}
    assert contenders["many"][0]() == contenders["plain"][0]()
    for queryset in pages.values():
        plan = queryset.order_by("-view_count")[20:40].explain()
        assert plan["executionStats"]["totalKeysExamined"] == 40

    cpu, wall, _ = measure(contenders, rounds=31)
    label = "loading the list / an untracked model"
    report(f"{label}, wall", wall["many"] / wall["plain"], floor=1.6, goal=1.5)
    report(f"{label}, CPU", cpu["many"] / cpu["plain"])
    label = "loading the list / a collection of 1,000 documents, wall"
    report(label, wall["many"] / wall["few"], floor=1.2, goal=1.05)

    # The most-read documents are the largest ones.
    busy = {f.replace("visits", "views"): hash_ for f, hash_ in dense(35).items() if f != "url"}
    Many._get_collection().update_many({"view_count": {"$gte": 9900}}, {"$set": busy})
    undecoded = Many._get_collection().with_options(codec_options=DEFAULT_RAW_BSON_OPTIONS)
    contenders = {
        "plain": contenders["plain"],
        "busy": contenders["many"],
        "excluded": (page_of(Many.objects.exclude("views")), 10),
        "bytes": (lambda: list(undecoded.find().sort("view_count", -1)[20:40]), 10),
    }
    wall = measure(contenders, rounds=11).wall
    label = "loading a list of busy documents / an untracked model, wall"
    report(label, wall["busy"] / wall["plain"], floor=2.55, goal=1.5)
    report("the same with PyMongo alone and no decoding", wall["bytes"] / wall["plain"])
    label = 'the same with `exclude("views")`'
    report(label, wall["excluded"] / wall["plain"], floor=1.6, goal=1.5)


def test_a_write_with_a_total_field(measure, report):
    fill(Many, 10_000)
    with_total, without = Many.objects[:2]
    documents, pk = Many._get_collection(), Many.objects[2].pk
    hour = {f"views_data.{today()}.12": 1}

    def raw(amounts):
        return lambda: documents.update_one({"_id": pk}, {"$inc": amounts}), 40

    contenders = {
        "with": (lambda: with_total.views.inc(), 40),
        "without": (lambda: without.likes.inc(), 40),
    }
    rivals = {"raw with": raw(hour | {"view_count": 1}), "raw without": raw(hour)}
    cpu, wall, _ = measure(contenders | rivals, rounds=25)
    label = "`inc()` with an indexed total field / with no total field"
    report(f"{label}, CPU", cpu["with"] / cpu["without"], floor=1.3, goal=1.1)
    report(f"{label}, wall", wall["with"] / wall["without"], floor=1.45, goal=1.1)
    report("the same two updates as raw writes, wall", wall["raw with"] / wall["raw without"])
    documents.drop_indexes()
    wall = measure(contenders, rounds=25).wall
    label = "`inc()` with a total field that has no index / with no total field, wall"
    report(label, wall["with"] / wall["without"], floor=1.25, goal=1.1)
    assert with_total.reload().view_count == with_total.views.sum == 2 * 26 * 40


def test_a_write_with_a_crossed_pair(measure, report, commands):
    fill(Many, 10_000)
    document, numbers = Many.objects.first(), count()

    def write(other):
        return lambda: document.likes(referrers=next(numbers) % 9, **{other: "a"}).inc()

    contenders = {"pair": (write("countries"), 20), "none": (write("plans"), 20)}
    wall = measure(contenders, rounds=15).wall
    updates = {}
    for name, (action, calls) in contenders.items():
        with commands() as sent:
            for _ in range(calls):
                action()
        updates[name] = sent.count("update")  # A write may also check for days to archive.
    label = "a write with two crossed keys / two keys that are not crossed"
    report(f"{label}, update commands", updates["pair"] / updates["none"], floor=1, goal=1)
    report(f"{label}, wall", wall["pair"] / wall["none"])


def with_old_days(db, model, documents, *, archived=False):
    """Every document has recent days and a row. One in a hundred also has days of two years ago."""
    name, owner = model._get_collection_name(), f"{model.__name__.lower()}_id"
    model(url="first").save().views(referrers="a").inc()  # This builds the rows' index.
    ids = fill(model, documents, lambda: hashes(range(10)))
    db[f"{name}_aggregates"].insert_many(
        {owner: pk, "ns": "referrers", "key": "a", **hashes(range(10))} for pk in ids
    )
    old = {"$set": hashes([*range(10), *range(720, 780)])}
    db[name].update_many({"_id": {"$in": ids[::100]}}, old)
    db[f"{name}_aggregates"].update_many({owner: {"$in": ids[::100]}}, old)
    if archived:
        members = {"views": track(keep_days=35), "referrers": aggregate()}
        meta = {"collection": name, "aggregates": {"owner_field": owner}}
        type("Archiver", (Tracking, Document), {**members, "meta": meta}).views.archive()


@pytest.mark.parametrize(("archived", "floor"), [(False, 230), (True, 250)])
def test_retention(db, report, commands, archived, floor):
    with_old_days(db, Many, 10_000, archived=archived)
    views = Many.views.across(Many.objects)
    cutoff, before = views.last_days(750).dates[0], views.last_days(750).sum
    start = time.perf_counter()
    with commands() as sent:
        assert views.erase(before=cutoff) == 100
    seconds = time.perf_counter() - start
    assert views.sum == views.referrers("a").sum == before

    where = "archived" if archived else "in the documents"
    label = f"commands of `erase(before=)` when the old days are {where}"
    report(label, len(sent), floor=floor, goal=1000)
    start = time.perf_counter()
    views.overall(), views.referrers.overall()
    label = "that erase / all-time reports of the total and the keys, wall"
    report(label, seconds / (time.perf_counter() - start))


def test_the_memory_of_retention(db, uri, report):
    script = """
    from datetime import date, timedelta
    from tests.benchmarks import test_running_a_site as site
    model, before = getattr(site, sys.argv[1]), peak()
    changed = model.views.across(model.objects).erase(before=date.today() - timedelta(750))
    print(changed, peak() - before)
    """
    used = {}
    for model, documents in ((Few, 10_000), (Many, 40_000)):
        with_old_days(db, model, documents)
        changed, used[model] = finish(start_script(uri, PEAK + script, model.__name__)).split()
        assert int(changed) == documents // 100
    few, many = float(used[Few]), float(used[Many])
    label = "the peak memory of that erase over 10,000 documents, and over 40,000"
    report(label, few, many, unit="MB")
    report("the difference between those two figures", many - few, floor=2, goal=1, unit="MB")
