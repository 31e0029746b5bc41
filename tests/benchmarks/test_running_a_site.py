"""Total fields, crossed aggregates and retention, over 10,000 documents."""

import time
from itertools import count

import pytest
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, aggregate, track
from mongoengine_tracking._storage.encoding.format import WRITERS
from tests.benchmarks.data import PEAK, dense, today
from tests.support.helpers import finish, start_script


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


def test_a_page_sorted_by_the_total(db, measure, report, costs):
    fill(Plain, 10_000)
    fill(Few, 1000, lambda: hashes(range(30)))
    fill(Many, 10_000, lambda: hashes(range(30)))
    pages = {"plain": Plain.objects, "many": Many.objects, "few": Few.objects}
    contenders = {name: (page_of(queryset), 10) for name, queryset in pages.items()}
    assert contenders["many"][0]() == contenders["plain"][0]()
    for queryset in pages.values():
        plan = queryset.order_by("-view_count")[20:40].explain()
        assert plan["executionStats"]["totalKeysExamined"] == 40

    wall = measure(contenders, rounds=41, timer=time.perf_counter)
    label = "a page of 20 by the total / on an untracked model"
    report(f"wall time of {label}", wall["many"], wall["plain"], at_most=1.5)
    # The same work on both sides, so all that is allowed is the timer's noise.
    report("the same over 10,000 documents / over 1,000", wall["many"], wall["few"], at_most=1.05)
    cpu = measure(contenders, rounds=21)
    report(f"client CPU time of {label}", cpu["many"], cpu["plain"])
    for name in ("plain", "many"):
        costs(name, contenders[name][0], 300)

    # The most-read documents are the largest ones.
    busy = {f.replace("visits", "views"): hash_ for f, hash_ in dense(35).items() if f != "url"}
    Many._get_collection().update_many({"view_count": {"$gte": 9900}}, {"$set": busy})
    contenders["few"] = page_of(Many.objects.exclude("views")), 10
    undecoded = Many._get_collection().with_options(codec_options=DEFAULT_RAW_BSON_OPTIONS)

    def as_bytes(projection):
        return lambda: list(undecoded.find({}, projection).sort("view_count", -1)[20:40]), 10

    contenders |= {"bytes": as_bytes(None), "projected": as_bytes({WRITERS: 0})}
    wall = measure(contenders, rounds=21, timer=time.perf_counter)
    report(f"35 dense days each: wall time of {label}", wall["many"], wall["plain"])
    report("  PyMongo alone, with no decoding / the same", wall["bytes"], wall["plain"])
    report("  and with a load's projection / the same", wall["projected"], wall["plain"])
    report('the same with exclude("views")', wall["few"], wall["plain"], at_most=1.5)


def test_a_write_with_a_total_field(db, measure, report):
    fill(Many, 10_000)
    with_total, without = Many.objects[:2]
    contenders = {
        "with": (lambda: with_total.views.inc(), 40),
        "without": (lambda: without.likes.inc(), 40),
    }
    label = "inc() with a total field / without"
    cost = measure(contenders, rounds=60)
    report(label, cost["with"], cost["without"], at_most=1.1)

    documents, pk = Many._get_collection(), Many.objects[2].pk
    hour = {f"views_data.{today()}.12": 1}

    def raw(amounts):
        return lambda: documents.update_one({"_id": pk}, {"$inc": amounts}), 40

    rivals = {"raw with": raw(hour | {"view_count": 1}), "raw without": raw(hour)}
    wall = measure(contenders | rivals, rounds=40, timer=time.perf_counter)
    report(f"wall time of {label}, with an index", wall["with"], wall["without"])
    report("the same two as raw $inc", wall["raw with"], wall["raw without"])
    Many._get_collection().drop_indexes()
    wall = measure(contenders, rounds=40, timer=time.perf_counter)
    report(f"wall time of {label}, with no index", wall["with"], wall["without"], at_most=1.1)
    assert with_total.reload().view_count == with_total.views.sum == 143 * 40


def test_a_write_with_a_crossed_pair(db, measure, report, commands):
    fill(Many, 10_000)
    document, numbers = Many.objects.first(), count()

    def write(other):
        return lambda: document.likes(referrers=next(numbers) % 9, **{other: "a"}).inc()

    contenders = {"pair": (write("countries"), 20), "none": (write("plans"), 20)}
    wall = measure(contenders, rounds=21, timer=time.perf_counter)
    sent = {}
    for name, (action, _) in contenders.items():
        with commands() as sent[name]:
            for _ in range(1000):
                action()
    label = "inc() with two keys that are crossed / that are not"
    # One write in a hundred, by chance, also checks whether its rows have grown large.
    updates = [sent[name].count("update") / 1000 for name in contenders]
    report(f"updates of {label}", *updates, at_most=1, unit="  ")
    report(f"commands of {label}", *(len(sent[name]) / 1000 for name in contenders), unit="  ")
    report(f"wall time of {label}", wall["pair"], wall["none"])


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


@pytest.mark.parametrize("archived", [False, True], ids=["in documents", "archived"])
def test_retention(db, report, commands, archived):
    with_old_days(db, Many, 10_000, archived=archived)
    views = Many.views.across(Many.objects)
    cutoff, before = views.last_days(750).dates[0], views.last_days(750).sum
    start = time.perf_counter()
    with commands() as sent:
        assert views.erase(before=cutoff) == 100
    seconds = time.perf_counter() - start
    assert views.sum == views.referrers("a").sum == before

    where = "archived" if archived else "in the documents"
    label = f"commands of erase(before=) where 1% have old days, {where} / 1,000"
    report(label, len(sent), 1000, at_most=1, unit="  ")
    start = time.perf_counter()
    views.overall(), views.referrers.overall()
    report("its wall time / all-time reports", seconds, time.perf_counter() - start, unit="s ")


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
    report("memory of erase(before=) over 40,000 documents / 10,000", many, few, unit="MB")
    assert many - few < 1  # Whole pages of memory.
