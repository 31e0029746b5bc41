"""`keep_days`: old days move to a side collection, and nothing reads differently."""

import logging
from contextlib import ExitStack

import pytest
from mongoengine import Document
from pymongo.errors import AutoReconnect

from mongoengine_tracking import (
    CorruptDataError,
    PartialWriteError,
    RefusedError,
    Tracking,
    UsageError,
    buffered,
    track,
)
from mongoengine_tracking._storage.writing import upkeep
from mongoengine_tracking.events import Rollup
from tests.support import steps
from tests.support.helpers import TODAY, ago, collection, fresh, insert, key, race, store, stored
from tests.support.models import Blog, Greenhouse

DAYS = 100


@pytest.fixture
def blog(db):
    """Day n ago has n + 1 visits after Kolkata's midnight, all under one key. None is archived."""
    fields = {
        "visits_data": {key(ago(n)): {"18": n + 1} for n in range(DAYS)},
        "visits_parts": {key(ago(n)): {"1110": n + 1} for n in range(DAYS)},
    }
    blog = insert(Blog, **fields)
    row = {"blog_id": blog.pk, "ns": "browsers", "key": "a", **fields}
    collection(Blog, "_aggregates").insert_one(row)
    return blog


def chunks(**query):
    return list(collection(Blog, "_history").find(query))


def readings(blog):
    across = Blog.visits.across(Blog.objects).in_zone("Asia/Kolkata")
    own = fresh(blog).visits.in_zone("Asia/Kolkata")
    readers = own, Blog.visits.of(blog.pk), across, own.browsers("a")
    return [
        *((r.all_values, r.sum, r.first_date, r.last_date, r.on(ago(40))) for r in readers),
        across.top(days=50),
        across.browsers.top(first=ago(70), last=ago(20)),
    ]


def listed_ids():
    holders = [*collection(Blog).find(), *collection(Blog, "_aggregates").find()]
    return {entry["id"] for h in holders for entry in h.get("visits_history", {}).get("chunks", [])}


def stored_days():
    holders = [*collection(Blog).find(), *collection(Blog, "_aggregates").find(), *chunks()]
    return {
        day for h in holders for name in ("visits_data", "visits_parts") for day in h.get(name, {})
    }


def test_archiving_changes_no_reading(blog):
    before, seen = readings(blog), []
    assert Blog.visits.archive(progress=seen.append) == 2
    assert (seen, Blog.visits.archive(), readings(blog)) == ([1, 2], 0, before)
    assert stored(blog)["visits_data"].keys() == {key(ago(n)) for n in range(11)}
    assert blog.visits.sum == before[0][1]


def test_only_a_read_that_reaches_back_costs_a_query(blog, commands):
    Blog.visits.archive()
    visits = fresh(blog).visits
    with commands() as sent:
        assert visits.in_zone("Pacific/Kiritimati").last_days(10).sum > 0
        assert (visits.sum, visits.last_value) == (5050, 1)
        assert sent == []
        assert visits.last_days(60) == visits.last_days(60) == list(range(60, 0, -1))
    assert sent == ["find"]


def test_the_chunks_still_count_if_keep_days_is_taken_away(blog, monkeypatch):
    Blog.visits.archive()
    before = readings(blog)
    monkeypatch.setattr(Blog._fields["visits"].fmt, "keep_days", None)
    assert readings(blog) == before
    blog.visits.erase(ago(40).date())
    assert key(ago(40)) not in stored_days()


@pytest.mark.parametrize(
    ("write", "change"),
    [
        (lambda v: v(browsers="a").add(5, ago(40)), 5),
        (lambda v: v(browsers="a").add(5, ago(40), refresh=True), 5),
        (lambda v: v(browsers="a").set(1, ago(40).date()), -40),
        (lambda v: v.reset(1, ago(40).replace(hour=18)), -40),
        (lambda v: v.erase(ago(40).date()), -41),
        (lambda v: v.erase(ago(95).date(), ago(5).date()), -sum(range(6, 97))),
        (lambda v: v.erase(before=ago(2).date()), 6 - 5050),
    ],
)
def test_writers_reach_archived_days(blog, write, change):
    Blog.visits.archive()
    stale = fresh(blog)
    write(blog.reload().visits)
    for _ in range(2):
        for reader in (blog.visits, fresh(blog).visits, blog.visits.browsers("a")):
            assert reader.all_values.sum == reader.sum == 5050 + change
        assert {chunk["_id"] for chunk in chunks()} == listed_ids()
        Blog.visits.archive()
    assert stale.visits.all_values.sum == 5050 + change


def test_erased_days_are_physically_gone(blog):
    Blog.visits.archive()
    blog.visits.erase(before=ago(20).date())
    assert stored_days() == {key(ago(n)) for n in range(21)}
    blog.visits.browsers("a").clear()
    assert chunks(key="a") == []
    blog.visits.clear()
    assert (stored_days(), chunks(), fresh(blog).visits.sum) == (set(), [], 0)


def test_deleting_deletes_the_history_and_nothing_else_in_its_collection(blog):
    Blog.visits.archive()
    collection(Blog, "_history").insert_one({"_id": "the application's own"})
    blog.delete()
    Blog.drop_collection()
    assert chunks() == [{"_id": "the application's own"}]


def test_a_missing_chunk_is_an_error_and_never_zero(blog):
    Blog.visits.archive()
    collection(Blog, "_history").delete_many({})
    for reader in (fresh(blog).visits, Blog.visits.across(Blog.objects)):
        with pytest.raises(CorruptDataError, match="missing from blog_history"):
            reader.last_days(50)
    with pytest.raises(RefusedError, match="missing from blog_history"):
        blog.visits.erase(ago(40))
    with pytest.raises(PartialWriteError, match="reading the day back"):
        blog.visits.inc(ago(40), refresh=True)


def test_corrupt_days_are_not_archived_and_do_not_fail_a_write(blog, caplog, checked):
    store(blog, **{f"visits_data__{key(ago(50))}": {"1": "x"}})
    with pytest.raises(CorruptDataError):
        Blog.visits.archive()
    with caplog.at_level(logging.ERROR):
        Blog.visits.of(blog.pk).inc()
    assert "Could not archive" in caplog.text
    assert len(stored(blog)["visits_data"]) == DAYS


def test_archive_needs_keep_days(db):
    class Shared(Tracking, Document):
        visits = track(keep_days=None)

    with pytest.raises(UsageError, match="keep_days"):
        Shared.visits.archive()


def test_years_are_archived_in_steps_and_empty_days_dropped(db):
    days = {key(ago(n)): {"1": 1} for n in range(0, 1000, 7)}
    blog = insert(Blog, visits_data={**days, "100": {}})
    Blog.visits.archive()
    assert (len(stored(blog)["visits_data"]), fresh(blog).visits.all_values.sum) == (2, len(days))


def loaded(blog):
    return fresh(blog).visits


def unloaded(blog):
    return Blog.visits.of(blog.pk)


@pytest.mark.parametrize("tracker", [loaded, unloaded])
@pytest.mark.parametrize("buffer", [False, True])
def test_a_document_stops_growing_on_its_own(db, clock, tracker, buffer, checked):
    blog, sizes = Blog().save(), []
    for day in range(85):
        clock(ago(-day))
        if buffer:
            with buffered():
                tracker(blog)(browsers="a").inc()
        else:
            tracker(blog)(browsers="a").inc()
        sizes.append(len(stored(blog)["visits_data"]))
    assert max(sizes) == 40
    assert len(collection(Blog, "_aggregates").find_one()["visits_data"]) == sizes[-1]
    assert fresh(blog).visits.all_values == blog.visits.browsers("a").all_values == [1] * 85


def test_trackers_of_one_name_keep_their_own_number_of_days(db, checked):
    brief, long = (Rollup(f"r{days}", keep_days=days) for days in (1, 365))
    with buffered():
        for day in range(40):
            for rollup in (brief, long):
                rollup.total.inc(ago(day))
    assert {r["_id"]: len(r["total_data"]) for r in db.rollups.find()} == {"r1": 2, "r365": 40}


def test_a_total_past_64_bits_is_archived(db):
    blog = insert(Blog, visits_data={key(ago(50)): {"1": 2**62, "2": 2**62}})
    Blog.visits.archive()
    assert fresh(blog).visits.sum == 2**63


def test_a_backfill_is_archived_as_it_goes(db, checked):
    room = Greenhouse().save()
    for day in range(130, 30, -1):
        room.temperature.set(day, ago(day))
    assert len(stored(room)["temperature_readings"]) <= 31
    for temperature in (room.temperature, fresh(room).temperature):
        assert temperature.all_values == list(range(130, 30, -1))
    Greenhouse.temperature.of(room.pk).set(0, ago(100, hours=1))
    Greenhouse.temperature.archive()
    day = fresh(room).temperature.on(ago(100))
    assert (day, day.min, day.mean) == (100, 0, 50)


def test_a_write_archives_only_the_document_and_the_rows_that_it_adds_to(blog, checked):
    row = collection(Blog, "_aggregates").find_one({}, {"_id": 0})
    collection(Blog, "_aggregates").insert_many({**row, "key": str(n)} for n in range(3))
    blog.visits(browsers="1").inc()
    assert {chunk["key"] for chunk in chunks()} == {None, "1"}


@pytest.fixture
def at_step(monkeypatch):
    """`at_step(n, action)` runs an action once, just before (even n) or after (odd n) a write."""
    with ExitStack() as stack:
        reached = []

        def plan(step, action):
            reached.append(False)
            stack.enter_context(steps.at_step(step, lambda: (reached.pop(), action())))

        yield plan
    assert not reached, "The step was never reached"


def crash():
    raise AutoReconnect("interrupted")


# The row and then the document each take an insert and an update.
STEPS = [0, 1, 3, 5, 7]


@pytest.mark.parametrize("step", STEPS)
def test_interrupted_archiving(blog, at_step, step):
    before = readings(blog)
    at_step(step, crash)
    with pytest.raises(AutoReconnect):
        Blog.visits.archive()
    assert readings(blog) == before
    Blog.visits.archive()
    assert readings(blog) == before
    assert {chunk["_id"] for chunk in chunks()} == listed_ids()


@pytest.mark.parametrize("step", [1, 5])
def test_erase_also_removes_what_an_interrupted_archiver_left(blog, at_step, step):
    at_step(step, crash)
    with pytest.raises(AutoReconnect):
        Blog.visits.archive()
    blog.visits.erase(ago(40).date())
    assert key(ago(40)) not in stored_days()


@pytest.mark.parametrize("step", STEPS[1:])
@pytest.mark.parametrize(
    ("rival", "change"),
    [
        (lambda blog: Blog.visits.archive(), 0),
        (lambda blog: blog.visits(browsers="a").add(5, ago(40)), 5),
        (lambda blog: blog.visits.erase(ago(40).date()), -41),
        (lambda blog: blog.visits.erase(ago(40, hours=5)), 0),
    ],
    ids=["archive", "backfill", "erase", "erase nothing"],
)
def test_raced_archiving(blog, at_step, monkeypatch, step, rival, change):
    monkeypatch.setattr(upkeep, "MIN_DAYS_TO_ARCHIVE", 1000)
    at_step(step, lambda: rival(blog))
    Blog.visits.archive()
    for reader in (fresh(blog).visits, blog.visits.browsers("a")):
        assert (reader.all_values.sum, reader.on(ago(40))) == (5050 + change, 41 + change)
    assert {chunk["_id"] for chunk in chunks()} == listed_ids()


def test_two_erases_in_one_chunk_both_reach_the_rows(blog, at_step):
    Blog.visits.archive()
    # Just after the update that skips the row, whose chunk the rival then restores.
    at_step(3, lambda: Blog.visits.of(blog.pk).erase(ago(41).date()))
    blog.visits.erase(ago(40).date())
    assert blog.visits.browsers("a").on(ago(42), ago(39)) == [43, 0, 0, 40]


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_archivers_and_backfills_in_threads(blog):
    def work(index):
        for n in range(10):
            if index < 2:
                Blog.visits.archive()
            else:
                Blog.visits.of(blog.pk)(browsers="a").inc(ago(20 + 7 * n))
            assert 5050 <= Blog.visits.of(blog.pk).all_values.sum <= 5070

    race(4, work)
    assert fresh(blog).visits.all_values.sum == blog.visits.browsers("a").all_values.sum == 5070
    assert fresh(blog).visits.on(TODAY) == 1
