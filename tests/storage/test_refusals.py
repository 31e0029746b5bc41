"""Which errors drop a buffered write, who hears of them, and whom they hold up."""

# ruff: noqa: PT012  # A block raises as it ends, so all of it is inside `raises`.

import logging
import threading
from contextlib import contextmanager

import pytest
from mongoengine import Document, EmbeddedDocument, EmbeddedDocumentListField, StringField
from pymongo import UpdateOne
from pymongo.collection import Collection
from pymongo.errors import BulkWriteError, OperationFailure, WriteConcernError, WriteError

from mongoengine_tracking import (
    FlushError,
    RefusedError,
    Tracking,
    aggregate,
    buffered,
    flush,
    gauge,
    track,
)
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.support.helpers import ago, collection, fresh, race, store
from tests.support.models import Page
from tests.support.servers import wait_until


class Sensor(Tracking, EmbeddedDocument):
    id = StringField()
    level = gauge()


class Station(Tracking, Document):
    sensors = EmbeddedDocumentListField(Sensor)


class Stall(Tracking, Document):
    visits = track(buffer_seconds=3600)
    browsers = aggregate()


@pytest.fixture(autouse=True)
def _no_background_retries(monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)


@contextmanager
def failing(text, code):
    """Answer each update that mentions `text` with a write error. No fail point gives those."""
    bulk_write, error = Collection.bulk_write, {"code": code, "errmsg": "on purpose"}

    def send(self, operations, **options):
        bad = [i for i, operation in enumerate(operations) if str(text) in repr(operation)]
        good = [operation for i, operation in enumerate(operations) if i not in bad]
        nothing = {"nMatched": 0, "nUpserted": 0, "upserted": [], "writeConcernErrors": []}
        result = bulk_write(self, good, **options) if good else None
        if not bad:
            return result
        details = result.bulk_api_result if result else nothing
        raise BulkWriteError(details | {"writeErrors": [{"index": i, **error} for i in bad]})

    def send_one(self, query, update, *arguments, _send=Collection.update_one, **options):
        if str(text) in repr(UpdateOne(query, update)):
            raise WriteError(error["errmsg"], code, error)
        return _send(self, query, update, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Collection, "bulk_write", send)
        patch.setattr(Collection, "update_one", send_one)
        yield


@contextmanager
def raising(error, *methods):
    def fail(*_, **__):
        raise error

    with pytest.MonkeyPatch.context() as patch:
        for method in methods or ("bulk_write", "update_one"):
            patch.setattr(Collection, method, fail)
        yield


@pytest.fixture
def corrupt(db):
    """A page that was sound when it was loaded, and whose counts the server now refuses."""
    page = Page().save()
    store(page, visits_data=None)
    return page


@pytest.mark.parametrize("code", [453, 450, 91331, 10045600, 13, 987654321])
@pytest.mark.parametrize("where", ["document", "row"])
def test_a_write_error_that_is_not_known_to_be_final_keeps_the_write(page, code, where):
    other = Page().save()
    for each in (page, other):
        each.slow(referrers=f"from {each is page}").inc()
    with failing(page.pk if where == "document" else "from True", code):
        with pytest.raises(FlushError, match="kept"):
            flush()
        assert (fresh(other).slow.sum, other.slow.referrers.sum) == (1, {"from False": 1})
    flush()
    assert (fresh(page).slow.sum, page.slow.referrers.sum) == (1, {"from True": 1})


def test_an_aborted_index_build_keeps_the_write(db):
    stall = Stall().save()
    stall.visits(browsers="a").inc()
    aborted = OperationFailure("Index build aborted", 276)
    with raising(aborted, "create_index", "create_indexes"), pytest.raises(FlushError):
        flush()
    flush()
    assert (fresh(stall).visits.sum, stall.visits.browsers.sum) == (1, {"a": 1})


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("can't start new thread"),
        MemoryError(),
        WriteConcernError("The code of a refusal, after the write", 2),
        OperationFailure("Labelled", 2, {"errorLabels": ["RetryableError"]}),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_of_the_whole_command_that_may_pass_keeps_its_writes(db, error):
    pages = [Page().save() for _ in range(3)]
    for page in pages:
        page.slow.inc()
    with raising(error), pytest.raises(FlushError, match="kept"):
        flush()
    flush()
    assert [fresh(page).slow.sum for page in pages] == [1, 1, 1]


def test_a_command_that_is_refused_as_a_whole_is_split(db):
    pages = [Page().save() for _ in range(3)]
    for page in pages:
        page.slow.inc()
    with raising(OperationFailure("BSONObj size is invalid", 10334), "bulk_write"):
        flush()
    assert [fresh(page).slow.sum for page in pages] == [1, 1, 1]


@pytest.mark.parametrize("reached_by", ["instance", "upsert"])
def test_a_document_that_keeps_failing_holds_up_only_itself(db, monkeypatch, reached_by):
    monkeypatch.setattr(buffering, "CAPACITY", 10)
    stuck, other = Page(url="/stuck").save(), Page(url="/other").save()
    slow = stuck.slow if reached_by == "instance" else Page.slow.upsert(url="/stuck")
    with failing(stuck.pk if reached_by == "instance" else "/stuck", 453):
        for hours in range(30):
            slow.inc()
            with buffered():
                other.visits.inc(ago(hours=hours))
        other.visits.erase(ago(0))
        assert other.reload().visits.sum == 29
        with pytest.raises(FlushError, match="did nothing"):
            stuck.slow.set(0)
    assert stuck.reload().slow.sum == 30


def test_a_row_that_keeps_failing_does_not_fill_the_buffer(page, monkeypatch):
    monkeypatch.setattr(buffering, "CAPACITY", 10)
    with failing("stuck", 453):
        for _ in range(30):
            page.slow(referrers="stuck").inc()
            assert Page.slow.across(Page.objects).referrers.sum == {}
        with pytest.raises(FlushError, match="did nothing"):
            page.slow.clear()
    assert (page.slow.referrers.sum, fresh(page).slow.sum) == ({"stuck": 30}, 30)


def test_retries_of_a_failing_write_are_spaced_out(page, caplog):
    with failing(page.pk, 453):
        page.quick.inc()
        wait_until(lambda: caplog.records, 30)
        threading.Event().wait(0.5)
        assert len(caplog.records) == 1
    assert page.reload().quick.sum == 1


def test_each_call_of_a_decorated_function_hears_only_of_its_own_refusals(corrupt, page):
    @buffered()
    def view(document):
        document.visits.inc()

    with pytest.raises(RefusedError):
        view(corrupt)
    view(page)
    view(page)
    assert fresh(page).visits.sum == 2


def test_a_corrupt_tracker_takes_no_other_tracker_of_its_document_with_it(corrupt):
    names = "shares", "visits", "quick", "slow"
    with pytest.raises(RefusedError, match="1 document"), buffered():
        for name in names:
            getattr(corrupt, name)(browsers="a").add(2)
    stored = Page.objects.exclude("visits").get()
    assert (stored.shares.sum, stored.quick.sum, stored.slow.sum) == (2, 2, 2)
    assert [getattr(corrupt, name).sum for name in names] == [2, 0, 2, 2]
    assert [getattr(corrupt, name).browsers("a").sum for name in names] == [2, 0, 2, 2]


def test_a_corrupt_tracker_takes_no_other_tracker_of_its_row_with_it(page):
    page.visits(browsers="a").inc()
    collection(Page, "_aggregates").update_one({}, {"$set": {"visits_data": None}})
    with pytest.raises(RefusedError, match="row 'a'"), buffered():
        page.visits(browsers="a").inc()
        page.shares(browsers="a").inc()
    assert (page.shares.browsers.sum, fresh(page).visits.sum) == ({"a": 1}, 2)


def test_a_block_does_not_hear_of_anothers_refused_tracker(corrupt):
    def innocent(_):
        with buffered():
            corrupt.shares.inc()
        return corrupt.shares.sum

    sums = []
    with pytest.raises(RefusedError), buffered():
        corrupt.visits.inc()
        sums += race(1, innocent)
    assert sums == [1]


def test_an_instance_stops_showing_a_write_that_was_dropped(corrupt):
    with pytest.raises(RefusedError), buffered():
        corrupt.visits.add(5)
        assert corrupt.visits.today == 5
    assert (corrupt.visits.today, corrupt.visits.sum) == (0, 0)


@pytest.mark.parametrize("flusher", ["a reader", "another thread", "a full buffer"])
def test_a_block_hears_of_its_refused_write_whoever_flushed_it(corrupt, page, monkeypatch, flusher):
    monkeypatch.setattr(buffering, "CAPACITY", 10)
    with pytest.raises(RefusedError, match=str(corrupt.pk)), buffered():
        corrupt.visits.inc()
        for hours in range(12 if flusher == "a full buffer" else 1):
            page.visits.inc(ago(hours=hours))
        if flusher == "a reader":
            assert Page.visits.of(page.pk).sum == 1
        elif flusher == "another thread":
            race(1, lambda _: page.reload())
    assert fresh(page).visits.sum == page.visits.sum > 0


def test_a_block_hears_of_a_refusal_that_another_thread_is_still_logging(corrupt, page):
    logging_it, ended = threading.Event(), threading.Event()

    def slow_log(record):
        logging_it.set()
        ended.wait(0.5)
        return True

    log, reader = logging.getLogger("mongoengine_tracking"), threading.Thread(target=page.reload)
    log.addFilter(slow_log)
    try:
        with pytest.raises(RefusedError), buffered():
            corrupt.visits.inc()
            reader.start()
            assert logging_it.wait(30)
    finally:
        ended.set()
        reader.join()
        log.removeFilter(slow_log)


def test_a_block_does_not_hear_of_anothers_refused_write(corrupt, page):
    def innocent(_):
        with buffered():
            page.visits.inc()
        return fresh(page).visits.sum

    sums = []
    with pytest.raises(RefusedError), buffered():
        corrupt.visits.inc()
        sums += race(1, innocent)
    assert sums == [1]


def test_a_refused_row_reaches_only_the_block_that_used_its_key(page):
    def innocent(_):
        with buffered():
            page.visits(referrers="good").inc()
        return page.visits.referrers.sum

    sums = []
    with failing("'bad'", 121), pytest.raises(RefusedError, match="'bad'"), buffered():
        page.visits(referrers="bad").inc()
        sums += race(1, innocent)
    assert sums == [{"good": 1}]


@pytest.mark.parametrize("book", [{"flushes": 100}, {"flushes": 100, "seen": {"w1": "x"}}], ids=str)
def test_bookkeeping_that_was_edited_by_hand_stops_no_write(page, book):
    other = Page().save()
    store(page, _tracked_writers=book)
    with buffered():
        page.visits.inc()
        other.visits.inc()
    assert page.reload().visits.sum == other.reload().visits.sum == 1


@pytest.mark.mongod("takes minutes over updates of this size")
def test_a_backfill_whose_one_update_would_pass_16_mb_is_stored(db):
    station = Station(sensors=[Sensor(id="東京都千代田区丸の内一丁目観測所")]).save()
    hours = 2 * 365 * 24
    with buffered():
        for hour in range(hours):
            station.sensors[0].level.set(hour, ago(hours=hour))
    days = station.reload().sensors[0].level.last_days(731)
    assert sum(day.readings for day in days) == hours


@pytest.mark.parametrize("applied", [False, True], ids=["before the write", "after it"])
def test_ctrl_c_during_a_flush_loses_and_repeats_nothing(page, monkeypatch, applied):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 0.05)
    stall = Stall().save()

    def interrupted(send):
        def run(*arguments, **options):
            if threading.current_thread() is not threading.main_thread():
                return send(*arguments, **options)
            if applied:
                send(*arguments, **options)
            raise KeyboardInterrupt

        return run

    with pytest.MonkeyPatch.context() as patch:
        for method in ("bulk_write", "update_one"):
            patch.setattr(Collection, method, interrupted(getattr(Collection, method)))
        with pytest.raises(KeyboardInterrupt), buffered():
            page.visits("Firefox").inc()
            stall.visits.inc()
    wait_until(lambda: fresh(page).visits.sum and fresh(stall).visits.sum, 20)
    assert (page.visits.browsers.sum, page.reload().visits.sum) == ({"firefox": 1}, 1)
    assert stall.reload().visits.sum == 1


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
def test_a_blocks_failed_flush_does_not_replace_an_interrupt(page, interrupt):
    with failing(page.pk, 453), pytest.raises(interrupt), buffered():
        page.visits.inc()
        raise interrupt
    assert page.reload().visits.sum == 1
