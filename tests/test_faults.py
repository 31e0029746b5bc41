"""Exactly once, when the network fails. The cluster suite runs these through mongos too."""

from contextlib import suppress

import pytest
from pymongo.errors import ConnectionFailure

from mongoengine_tracking import FlushError, RefusedError, buffered, flush
from mongoengine_tracking._storage import lane
from tests.support.helpers import ago, collection, fresh, store, stored
from tests.support.models import Page, Room
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def page(proxy, monkeypatch):
    monkeypatch.setattr(lane, "RETRY_SECONDS", 3600)  # These tests decide when to flush.
    return Page().save()


def write_everything(page):
    page.slow("Firefox").inc()
    Page.slow.upsert(pk="a" * 24)("Firefox").inc()


def totals():
    return [(page.slow.sum, page.slow.browsers.sum) for page in Page.objects]


def flush_until_sent():
    for _ in range(8):
        with suppress(FlushError):
            return flush()
    return flush()


@pytest.mark.parametrize("name", ["page", "page_aggregates"])
@pytest.mark.parametrize(
    "faults",
    [
        ["request"],
        ["reply"],
        ["delay"],
        ["reply"] * 5,
        ["delay", "request", "reply", "delay", "reply"],
    ],
    ids="-".join,
)
def test_a_lost_or_late_message_counts_once(page, proxy, name, faults):
    write_everything(page)
    proxy.fail(name, *faults)
    with suppress(FlushError):
        flush()
    write_everything(page)
    flush_until_sent()
    assert proxy.faults == []
    proxy.release()
    assert totals() == [(2, {"firefox": 2})] * 2


def test_a_lost_reply_counts_a_reading_once(page, proxy):
    room = Room().save()
    room.temperature.set(0)
    proxy.fail("room", "reply")
    with buffered():
        room.temperature.set(10)
    assert fresh(room).temperature.today.mean == 5


def test_other_writers_in_between_do_not_make_a_resend_count_twice(page, proxy):
    page.slow.inc()
    proxy.fail("page", *["reply"] * 4)
    with pytest.raises(FlushError, match="do not repeat"):
        flush()
    proxy.faults.clear()
    target, layout = page.slow._place().locate(), Page._fields["slow"].layout
    for _ in range(120):
        other = lane.Lane("another process")
        other.add(target, layout, 0, 1, ())
        other.flush()
    flush()
    assert fresh(page).slow.sum == 121


def test_a_resend_whose_stamp_was_pruned_is_reported_and_not_repeated(page, proxy):
    page.slow.inc()
    proxy.fail("page", *["reply"] * 4)
    with pytest.raises(FlushError):
        flush()
    proxy.faults.clear()
    (sequence,) = stored(page)["_tracked_writers"]["seen"].values()
    store(page, _tracked_writers={"seen": {}, "floor": sequence})
    with pytest.raises(RefusedError, match="Cannot tell"):
        flush()
    assert fresh(page).slow.sum == 1


def test_a_replayed_row_stays_single_without_its_index(page, proxy):
    page.slow("Warm up").add(0)
    flush()
    collection(Page, "_aggregates").drop_indexes()
    page.slow("Firefox").inc()
    proxy.fail("page_aggregates", "reply")
    flush_until_sent()
    assert page.slow.browsers("firefox").sum == 1


def test_with_the_server_away_the_buffer_is_bounded_and_nothing_is_lost(page, proxy, monkeypatch):
    monkeypatch.setattr(lane, "CAPACITY", 5)
    proxy.go_away()
    for hours in range(5):
        page.slow.inc(ago(hours=hours))
    with pytest.raises(FlushError, match=r"not counted: the buffer .* is full"):
        page.slow.inc()
    with pytest.raises(FlushError, match="did nothing"):
        page.slow.set(1)
    with pytest.raises(ConnectionFailure):
        page.visits.inc()
    assert (page.slow.sum, page.visits.sum) == (5, 0)
    proxy.come_back()
    flush_until_sent()
    assert fresh(page).slow.sum == 5


def test_a_failed_flush_is_retried_in_the_background(page, proxy, monkeypatch, caplog):
    monkeypatch.setattr(lane, "RETRY_SECONDS", 0.05)
    proxy.fail("page", *["request"] * 9)
    with pytest.raises(FlushError), buffered():
        page.visits.inc()
    assert wait_until(lambda: fresh(page).visits.sum == 1)
    assert "will be sent again" in caplog.text
