"""Transactions, retries and the server's own errors, on a replica set."""

import threading
import time
from contextlib import contextmanager

import pymongo
import pytest
from mongoengine import Document

from mongoengine_tracking import (
    FlushError,
    PartialWriteError,
    Tracking,
    aggregate,
    buffered,
    flush,
    histogram,
    track,
)
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.support.articles import Article
from tests.support.helpers import ago, collection, fresh, race
from tests.support.models import Meter, Site
from tests.support.servers import needs_bind
from tests.support.sketches import held, write_and_pack


class Booth(Tracking, Document):
    """Its collections are dropped after each test, so each makes their first writes."""

    visits = track()
    slow = track(buffer_seconds=3600)
    duration = histogram()
    browsers = aggregate()


@pytest.fixture(scope="module")
def server(lone_primary):
    return f"{lone_primary.uri}/?replicaSet=solo"


@pytest.fixture
def site(db, monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)
    site = Site().save()
    site.visits(browsers="a").add(0)  # Creates the rows' collection and index.
    return site


@pytest.fixture
def transaction(db):
    @contextmanager
    def run(*, commit):
        with db.client.start_session() as session, session.bind():
            session.start_transaction()
            yield
            session.commit_transaction() if commit else session.abort_transaction()

    return run


@pytest.fixture
def fail(lone_primary, db):
    """`with fail(command, collection, ...)` makes the server fail that command, once."""

    @contextmanager
    def once(commands, collection, **data):
        data |= {"failCommands": commands.split(), "namespace": f"{db.name}.{collection}"}
        point = "configureFailPoint", "failCommand"
        before = lone_primary.admin(*point, mode={"times": 1}, data=data)["count"]
        try:
            yield
        finally:
            after = lone_primary.admin(*point, mode="off")["count"]
        assert after == before + 1

    return once


@needs_bind
def test_a_transaction_that_flushes_and_aborts_takes_no_counts_with_it(site, transaction):
    race(1, lambda _: [Site.slow.of(site.pk)(browsers="a").inc() for _ in range(100)])
    with transaction(commit=False):
        site.reload()
    flush()
    assert (fresh(site).slow.sum, site.slow.browsers.sum) == (100, {"a": 100})


def test_a_flush_is_outside_its_callers_timeout(site, fail):
    site.slow.inc()
    with fail("update", "site", blockConnection=True, blockTimeMS=500), pymongo.timeout(0.2):
        flush()
    assert fresh(site).slow.sum == 1


@needs_bind
@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_the_first_keyed_write_can_be_in_a_transaction(db, transaction, commit):
    booth = Booth().save()
    with transaction(commit=commit):
        booth.visits(browsers="a").inc()
    expected = (1, {"a": 1}) if commit else (0, {})
    assert (fresh(booth).visits.sum, booth.visits.browsers.sum) == expected


@needs_bind
def test_the_first_keyed_write_can_follow_other_commands_of_a_transaction(db, transaction):
    Booth().save()
    with transaction(commit=True):
        booth = Booth.objects.get()
        booth.visits.inc()
        booth.visits(browsers="a").inc()
    assert (fresh(booth).visits.sum, booth.visits.browsers.sum) == (2, {"a": 1})


@needs_bind
@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.visits.add(5),
        lambda site: site.visits.add(5, refresh=True),
        lambda site: site.visits.set(6),
        lambda site: site.visits.add(5) or site.reload(),
    ],
    ids=["add", "refresh", "set", "reload"],
)
def test_an_instance_forgets_what_an_aborted_transaction_wrote(site, transaction, change):
    site.visits.inc()
    with transaction(commit=False):
        change(site)
        assert site.visits.sum == 6
    assert site.visits.sum == 1


@needs_bind
def test_every_report_works_inside_a_transaction_and_sees_its_writes(db, transaction):
    meter = Meter().save()
    meter.visitors(endpoints="a").add("ann", "2025-01-01")
    meter.calls(endpoints="a").inc("2025-01-01")
    with transaction(commit=False):
        meter.visitors(endpoints="b").add("bob")
        meter.calls(endpoints="b").inc()
        for name in ("visitors", "calls"):
            across = getattr(Meter, name).across(Meter.objects)
            for tracker in (getattr(meter, name), across):
                assert tracker.endpoints.today == {"a": 0, "b": 1}
                assert tracker.endpoints.top(days=1, zeros=True) == [("b", 1), ("a", 0)]
                assert tracker.last_value == 1
            assert across.group_by("pk").overall() == {meter.pk: 2}
    assert meter.visitors.endpoints.today == {"a": 0}


@needs_bind
@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_a_sketch_that_is_only_written_in_transactions_is_packed(db, transaction, commit):
    it = Booth().save().duration
    for days in range(3):  # The first also creates the history.
        with transaction(commit=commit or days < 2):
            for reading in (1, 2):
                write_and_pack(it, reading, ago(days))
            assert held(it) == dict.fromkeys(range(days + 1), 2)
    assert held(it) == dict.fromkeys(range(3 if commit else 2), 2)
    (pack,) = collection(it._owner, "_history").find()
    assert pack["summary"]["count"] == 2 * len(held(it))
    write_and_pack(it, 3)
    assert len(collection(it._owner, "_history").index_information()) == 3


@needs_bind
def test_a_transaction_whose_packing_fails_is_retried(db, fail):
    it = Booth().save().duration
    write_and_pack(it, 1)
    transient = {"errorCode": 112, "errorLabels": ["TransientTransactionError"]}
    with (
        fail("insert", "booth_history", **transient),
        db.client.start_session() as session,
        session.bind(),
    ):
        session.with_transaction(lambda _: write_and_pack(it, 2))
    assert held(it) == {0: 2}


@needs_bind
def test_a_read_does_not_wait_for_a_flush_that_waits_for_its_own_transaction(site, transaction):
    began = time.monotonic()
    with transaction(commit=True):
        site.visits.inc()
        site.slow.add(5)
        assert site.reload().visits.sum == 1
    assert time.monotonic() - began < 30  # The server would end the transaction after 60 s.
    assert (site.reload().visits.sum, site.slow.sum) == (1, 5)


@needs_bind
def test_what_must_follow_such_a_flush_says_to_flush_outside(site, transaction):
    with transaction(commit=True):
        site.visits.inc()
        with pytest.raises(FlushError, match=r"flush\(\) outside it"), buffered():
            site.slow.add(5)
        with pytest.raises(FlushError, match=r"did nothing.*flush\(\) outside it"):
            site.slow.set(0)
    assert (site.reload().visits.sum, site.slow.sum) == (1, 5)


@needs_bind
def test_a_transactions_short_wait_does_not_fail_another_threads_flush(site, transaction):
    rival = threading.Timer(0.3, lambda: sums.append(Site.slow.of(site.pk).sum))
    sums = []
    with transaction(commit=True):
        site.visits.inc()
        site.slow.add(5)
        rival.start()
        site.reload()
    rival.join()
    assert sums == [5]


@needs_bind
@pytest.mark.parametrize("collection", ["site", "site_aggregates"])
@pytest.mark.parametrize("write", ["add", "set"])
def test_with_transaction_retries_a_write_that_meets_a_transient_error(
    db, site, fail, collection, write
):
    calls = []

    def work(_):
        calls.append(1)
        getattr(site.visits(browsers="a"), write)(3)

    with (
        fail("update findAndModify", collection, errorCode=251),
        db.client.start_session() as session,
        session.bind(),
    ):
        session.with_transaction(work)
    assert len(calls) == 2
    assert (site.visits.sum, fresh(site).visits.sum, site.visits.browsers.sum) == (3, 3, {"a": 3})


def test_a_keyed_write_that_misses_its_write_concern_says_what_it_left(site, fail):
    timed_out = {"code": 64, "errmsg": "timed out", "errInfo": {"wtimeout": True}}
    with (
        fail("update findAndModify", "site", writeConcernError=timed_out),
        pytest.raises(PartialWriteError, match=r"may have been changed.*rows were not"),
    ):
        site.visits(browsers="a").inc()
    assert (fresh(site).visits.sum, site.visits.browsers("a").sum) == (1, 0)


@pytest.mark.parametrize(
    "fault", [{"closeConnection": True}, {"errorCode": 6}], ids=["connection", "host unreachable"]
)
@pytest.mark.parametrize("command", ["update", "delete"])
def test_a_clear_is_retried(site, fail, command, fault):
    site.visits(browsers="a").inc()
    with fail(command, "site_aggregates", **fault):
        site.visits.clear()
    assert (fresh(site).visits.sum, site.browsers.keys()) == (0, [])


@pytest.mark.parametrize("collection", ["site", "site_aggregates"])
def test_a_keyed_set_that_loses_its_connection_is_retried(site, fail, collection):
    with fail("update findAndModify", collection, closeConnection=True):
        site.visits(browsers="a").set(4)
    assert (fresh(site).visits.sum, site.visits.browsers.sum) == (4, {"a": 4})


@pytest.mark.parametrize(
    ("command", "collection", "code"),
    [("createIndexes", "booth_aggregates", 276), ("update", "booth", 450)],
)
def test_a_flush_keeps_what_the_server_turns_away_for_now(site, fail, command, collection, code):
    booth = Booth().save()
    booth.slow(browsers="a").inc()
    with fail(command, collection, errorCode=code), pytest.raises(FlushError, match="kept"):
        flush()
    assert (booth.reload().slow.sum, booth.slow.browsers.sum) == (1, {"a": 1})


@needs_bind
@pytest.mark.parametrize("commit", [True, False])
def test_corrections_commit_or_roll_back_together(site, transaction, commit):
    source = Site().save()
    source.visits(browsers="b").add(100, "2025-06-01")
    for n in range(64):  # One ledger that has moved out, and one that is full.
        site.visits(browsers="a").inc("2025-06-10" if n < 10 else None, once=n)
    with transaction(commit=commit):
        assert [site.visits.refund(key) for key in (20, 63, 20)] == [1, 1, 0]
        site.visits.erase("2025-06-10")
        for _ in range(2):
            site.visits.merge(source.visits)
    assert site.visits.browsers.sum == ({"a": 52, "b": 100} if commit else {"a": 64})
    assert site.visits.sum == fresh(site).visits.sum == (152 if commit else 64)
    assert [site.visits.inc(once=key) for key in (0, 20, 21)] == [commit, commit, False]


@needs_bind
@pytest.mark.parametrize("commit", [True, False])
def test_a_total_field_is_in_the_transaction_and_its_attribute_waits(db, transaction, commit):
    article = Article().save()
    article.views.add(2)
    with transaction(commit=commit):
        article.views.inc()
        article.views.inc(refresh=True)
    assert article.view_count == 2
    assert article.reload().view_count == article.views.sum == (4 if commit else 2)
