"""With default settings a tracker stays whole until it is large, and then stops growing."""

import pickle
from contextlib import nullcontext
from datetime import timedelta

import bson
import pytest
from mongoengine import (
    DateTimeField,
    DictField,
    Document,
    EmbeddedDocument,
    EmbeddedDocumentListField,
    ListField,
    ObjectIdField,
    ReferenceField,
    StringField,
    UUIDField,
)

from mongoengine_tracking import Tracking, buffered, track
from mongoengine_tracking.events import Rollup
from tests.support.helpers import NOW, ago, collection, fresh, insert, key, store, stored
from tests.support.models import Blog, Book, Page, Room

SLOTS = [timedelta(hours=hour, minutes=minute) for hour in range(24) for minute in (0, 15, 30)]
KEPT = 36  # The UTC days that hold the last 35 days of any zone.


class Item(Tracking, EmbeddedDocument):
    id = ObjectIdField(default=bson.ObjectId)
    views = track()


class Shelf(Tracking, Document):
    title = StringField()
    items = EmbeddedDocumentListField(Item)


def dense(days):
    keys = [key(ago(n)) for n in range(days)]
    parts = {str(hour * 60 + minute): 1 for hour in range(24) for minute in (15, 30)}
    return {
        "visits_data": {day: {str(hour): 3 for hour in range(24)} for day in keys},
        "visits_parts": dict.fromkeys(keys, parts),
    }


def one_dense_day(path, at):
    """Return the paths and values that `store` needs to give a tracker a dense day."""
    days = {name.removeprefix("visits"): hash_[key(NOW)] for name, hash_ in dense(1).items()}
    return {f"{path}{suffix}.{key(at)}": cells for suffix, cells in days.items()}


def size(holder):
    return len(bson.encode(holder))


def test_a_few_hits_a_week_stay_whole_for_years(page, commands):
    with buffered():
        for day in range(0, 5 * 365, 2):
            page.visits.inc(ago(day, minutes=20))
    assert Page.visits.archive() == 0
    with commands() as sent:
        loaded = fresh(page)
        loaded.visits.inc()
        assert loaded.visits.in_zone("Asia/Kolkata").all_values.sum == 914
    assert sent == ["find", "update"]


def test_a_long_backlog_does_not_cost_a_counter_its_last_month(db, checked):
    page = insert(Page, **dense(500))
    page.visits.inc()
    assert len(stored(page)["visits_data"]) == KEPT


def test_a_loaded_document_that_is_large_archives_at_its_next_check(db, checked):
    page = insert(Page, **dense(120))
    page.visits.inc()
    assert stored(page)["visits_data"].keys() == {key(ago(n)) for n in range(KEPT)}
    assert page.visits.sum == fresh(page).visits.all_values.sum == 120 * 72 + 1
    page.visits.erase(ago(80).date())
    assert fresh(page).visits.all_values.sum == 119 * 72 + 1


def test_an_instance_that_fetched_its_counts_later_archives_too(db, checked):
    insert(Page, **dense(120))
    page = Page.objects.only("url").get()
    assert page.visits.today == 72
    page.visits.inc()
    assert len(stored(page)["visits_data"]) == KEPT


def test_a_gauge_keeps_its_last_week_whatever_its_size(room):
    with buffered():
        for day in range(12):
            for slot in SLOTS:
                room.temperature.set(day, ago(day).replace(hour=0) + slot)
    assert stored(room)["temperature_readings"].keys() == {key(ago(n)) for n in range(8)}
    assert Room.temperature.across(Room.objects).all_values.readings == 12 * 72


def test_a_child_archives_and_leaves_a_quiet_tracker_whole(book, checked):
    cover = {name.replace("visits", "clicks"): days for name, days in dense(120).items()}
    book.visits.inc(ago(100))
    collection(Book).update_one({}, {"$set": {"_tracked_children.cover": cover}})
    book.reload().cover.clicks.inc()
    assert len(stored(book)["_tracked_children"]["cover"]["clicks_data"]) == KEPT
    assert (len(stored(book)["visits_data"]), fresh(book).cover.clicks.sum) == (1, 120 * 72 + 1)


def test_a_busy_counter_stays_under_36_kb_and_reads_a_month_with_no_query(
    db, clock, commands, checked
):
    page = insert(Page, **dense(30))
    for day in range(1, 60):
        clock(ago(-day))
        store(page, **one_dense_day("visits", ago(-day)))
        assert size(stored(page)) < 36_000
        fresh(page).visits.add(0)
        visits = fresh(page).visits.in_zone("Pacific/Kiritimati")
        with commands() as sent:
            assert visits.last_days(30)[0] == 72
            assert visits.this_month == visits.last_days(len(visits.this_month))
        assert sent == []
    assert fresh(page).visits.sum == 89 * 72


def test_trackers_are_judged_by_their_size_together(db, checked):
    names = "visits", "shares", "quick"
    page = insert(Page, **{k.replace("visits", n): v for n in names for k, v in dense(40).items()})
    page.visits.inc()
    assert len(stored(page)["visits_data"]) == KEPT


def shelf_with_busy_children(children, days):
    ids = [bson.ObjectId() for _ in range(children)]
    counts = {name.replace("visits", "views"): hash_ for name, hash_ in dense(days).items()}
    entries = {str(id_): counts for id_ in ids}
    return insert(Shelf, items=[{"id": id_} for id_ in ids], _tracked_children=entries)


def count_a_day(shelf, at, how):
    """Store a day with three counts an hour for each child, and then write one more to each."""
    days = {}
    for item in shelf.items:
        days |= one_dense_day(f"_tracked_children.{item.id}.views", at)
    store(shelf, **days)
    with buffered() if how == "buffered" else nullcontext():
        for item in fresh(shelf).items:
            item.views.inc()


@pytest.mark.mongod("takes minutes over this much data")
@pytest.mark.parametrize("how", ["direct", "buffered"])
def test_many_children_keep_as_few_days_as_it_takes(db, clock, how, checked):
    shelf = shelf_with_busy_children(20, 30)
    for day in range(1, 6):
        clock(ago(-day))
        count_a_day(shelf, ago(-day), how)
    kept = [len(entry["views_data"]) for entry in stored(shelf)["_tracked_children"].values()]
    assert size(stored(shelf)) < 300_000
    assert min(kept) >= 10
    assert {item.views.all_values.sum for item in fresh(shelf).items} == {35 * 72 + 5}


def test_a_corrupt_child_keeps_no_other_from_archiving(db, caplog, checked):
    shelf = shelf_with_busy_children(3, 50)
    store(shelf, **{f"_tracked_children.{shelf.items[1].id}.views_data.{key(ago(45))}": {"1": "x"}})
    with buffered():
        for item in shelf.items:
            item.views.inc()
    kept = [len(entry["views_data"]) for entry in stored(shelf)["_tracked_children"].values()]
    assert (kept, "Could not archive" in caplog.text) == ([KEPT, 50, KEPT], True)


@pytest.mark.mongod("takes minutes over this much data")
def test_a_thousand_busy_children_never_fill_their_document(db, clock):
    """The first 25 days are stored as if nothing had been archived, which is nearly 16 MB."""
    shelf = shelf_with_busy_children(1000, 25)
    with buffered():
        for item in shelf.items:
            item.views.inc()
    clock(ago(-1))
    count_a_day(shelf, ago(-1), "buffered")
    assert size(stored(shelf)) < 1_000_000
    assert {item.views.sum for item in fresh(shelf).items} == {26 * 72 + 2}


@pytest.mark.mongod("takes minutes over this much data")
@pytest.mark.parametrize("how", ["direct", "buffered"])
def test_a_document_that_is_already_full_makes_room_for_the_write(db, how):
    shelf = shelf_with_busy_children(2, 100)
    store(shelf, title="")
    store(shelf, title="x" * (16 * 2**20 - size(stored(shelf))))
    item = Shelf.objects.exclude("title").get().items[0]
    with buffered() if how == "buffered" else nullcontext():
        item.views.inc(ago(-1))
    assert item.views.sum == fresh(shelf).items[0].views.sum == 100 * 72 + 1


@pytest.mark.parametrize("is_loaded", [False, True])
def test_writes_look_seldom_and_still_find_what_is_large(db, commands, is_loaded):
    def visits(page):
        return page.visits if is_loaded else Page.visits.of(page.pk)

    small, large = Page().save(), insert(Page, **dense(120))
    visits(small)(browsers="a").inc()
    with commands() as sent:
        for _ in range(600):
            visits(small).inc()
    assert 600 < len(sent) <= 612
    for _ in range(1000):
        visits(large).inc()
        if collection(Page, "_history").find_one():
            break
    assert len(stored(large)["visits_data"]) == KEPT


def test_an_erase_reaches_a_row_that_was_archived_before_its_document(page):
    row = {"page_id": page.pk, "ns": "browsers", "key": "a", **dense(120)}
    collection(Page, "_aggregates").insert_one(row)
    assert Page.visits.archive() == 1
    page.visits.erase(ago(80).date())
    assert page.visits.browsers("a").on(ago(81), ago(79)) == [72, 0, 72]


@pytest.mark.mongod("takes minutes over this much data")
@pytest.mark.parametrize("keep_days", ["auto", 90])
def test_a_nightly_job_keeps_a_rollup_and_all_its_rows_bounded(db, clock, keep_days):
    """The first 150 nights are stored as they would be."""
    rollup, keys = Rollup("r", time="at", dimensions={"k": "k"}, keep_days=keep_days), range(20)
    days = {name.replace("visits", "total"): value for name, value in dense(150).items()}
    db.rollups.insert_one({"_id": "r", **days})
    rows = ({"rollup_id": "r", "ns": "k", "key": str(n), **days} for n in keys)
    db.rollups_aggregates.insert_many(rows)
    for night in range(1, 6):
        clock(ago(-night))
        midnight = ago(-night).replace(hour=0)
        rollup.record_many({"k": n, "at": midnight + slot} for n in keys for slot in SLOTS)
    assert max(map(size, [*db.rollups.find(), *db.rollups_aggregates.find()])) < 64_000
    assert set(rollup.k.sum.values()) == {155 * 72}


@pytest.mark.parametrize("queryset", [lambda q: q, lambda q: q.no_cache()], ids=["cache", "none"])
def test_a_window_fetches_the_archived_days_of_a_batch_at_once(db, commands, queryset):
    for n in range(1, 9):
        insert(Blog, visits_data={key(ago(day)): {"1": n} for day in range(100)})
    Blog.visits.archive()
    with commands() as sent:
        blogs = queryset(Blog.objects.with_tracking(days=60))
        totals = [blog.visits.last_days(60).sum for blog in blogs]
    assert (totals, sent) == ([60 * n for n in range(1, 9)], ["find", "find"])


def own_fields():
    return {
        "when": DateTimeField(),
        "uuid": UUIDField(),
        "extra": DictField(),
        "links": ListField(ReferenceField(Page, dbref=True)),
        "meta": {"collection": "mixed", "strict": False},
    }


Tracked = type("Tracked", (Tracking, Document), {**own_fields(), "visits": track()})
Plain = type("NeverTracked", (Document,), own_fields())


def test_the_users_own_fields_load_as_without_trackers(page):
    extra = {"a": [{"b": [[{"c": NOW}]], "d": bson.Int64(5), "e": b"x"}], "f": {}}
    Tracked(when=NOW, uuid="1" * 32, extra=extra, links=[page]).save().visits.inc()

    def seen(model):
        sliced, done = model.objects.max_time_ms(60_000)[:5], model.objects.all()
        raw = [
            [{name: each[name] for name in ("when", "uuid", "extra", "links")} for each in found]
            for found in (
                [document._data for document in done],
                [sliced[0]._data, model.objects.no_dereference().get().to_mongo()],
                sliced.as_pymongo(),
                done.as_pymongo(),
                done.aggregate([]),
            )
        ]
        return repr([raw, done.distinct("extra"), list(sliced.scalar("extra")), done[0].links])

    assert seen(Tracked) == seen(Plain)
    assert type(Tracked.objects.as_pymongo()[0]["visits_data"]) is dict


def test_what_was_left_undecoded_is_exported_plain(db):
    page = insert(Page, **dense(3))
    page.visits.inc()
    exported = page.to_mongo()["visits_data"]
    assert {type(exported), *map(type, exported.values())} == {dict}
    assert pickle.loads(pickle.dumps(fresh(page))).visits.sum == 3 * 72 + 1


def test_a_models_own_loading_and_equality_are_left_alone(db):
    class Migrated(Tracking, Document):
        title = StringField()
        visits = track()

        @classmethod
        def _from_son(cls, son, *args, **kwargs):
            son["title"] = son.pop("name", "old")
            return super()._from_son(son, *args, **kwargs)

        def __eq__(self, other):
            return self.title == other.title

    insert(Migrated, name="old", **dense(1))
    for queryset in (Migrated.objects, Migrated.objects.with_tracking(days=1)):
        assert [(each.title, each.visits.sum) for each in queryset] == [("old", 72)]
