"""Exactly once, when the network fails. The cluster suite runs these through mongos too."""

from contextlib import suppress

import pytest
from pymongo.errors import ConnectionFailure

from mongoengine_tracking import FlushError, PartialWriteError, RefusedError, buffered, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.support.articles import Article
from tests.support.helpers import ago, collection, fresh, store, stored
from tests.support.models import Meter, Room, Site
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def site(proxy, monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)  # These tests decide when to flush.
    return Site().save()


def write_everything(site):
    site.slow("Firefox").inc()
    Site.slow.upsert(pk="a" * 24)("Firefox").inc()


def totals():
    return [(site.slow.sum, site.slow.browsers.sum) for site in Site.objects]


def flush_until_sent():
    for _ in range(8):
        with suppress(FlushError):
            return flush()
    return flush()


@pytest.mark.parametrize("name", ["site", "site_aggregates"])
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
def test_a_lost_or_late_message_counts_once(site, proxy, name, faults):
    write_everything(site)
    proxy.fail(name, *faults)
    with suppress(FlushError):
        flush()
    write_everything(site)
    flush_until_sent()
    assert proxy.faults == []
    proxy.release()
    assert totals() == [(2, {"firefox": 2})] * 2


def test_a_lost_reply_counts_a_reading_once(site, proxy):
    room = Room().save()
    room.temperature.set(0)
    proxy.fail("room", "reply")
    with buffered():
        room.temperature.set(10)
    assert fresh(room).temperature.today.mean == 5


def test_other_writers_in_between_do_not_make_a_resend_count_twice(site, proxy):
    site.slow.inc()
    proxy.fail("site", *["reply"] * 4)
    with pytest.raises(FlushError, match="do not repeat"):
        flush()
    proxy.faults.clear()
    own = site.slow._store()
    ref = own.locate()
    for _ in range(120):
        other = buffering.CollectionBuffer(ref.collections, lambda: None)  # Another process's.
        other.add(ref, (own.storage, own.fmt, 0, 1, ()), None, None, None)
        other.flush()
    flush()
    assert fresh(site).slow.sum == 121


def test_a_resend_whose_stamp_was_pruned_is_reported_and_not_repeated(site, proxy):
    site.slow.inc()
    proxy.fail("site", *["reply"] * 4)
    with pytest.raises(FlushError):
        flush()
    proxy.faults.clear()
    (sequence,) = stored(site)["_tracked_writers"]["seen"].values()
    store(site, _tracked_writers={"seen": {}, "floor": sequence})
    with pytest.raises(RefusedError, match="Cannot tell"):
        flush()
    assert fresh(site).slow.sum == 1


def test_a_replayed_row_stays_single_without_its_index(site, proxy):
    site.slow("Warm up").add(0)
    flush()
    collection(Site, "_aggregates").drop_indexes()
    site.slow("Firefox").inc()
    proxy.fail("site_aggregates", "reply")
    flush_until_sent()
    assert site.slow.browsers("firefox").sum == 1


def test_with_the_server_away_the_buffer_is_bounded_and_nothing_is_lost(site, proxy, monkeypatch):
    monkeypatch.setattr(buffering, "CAPACITY", 5)
    proxy.go_away()
    for hours in range(5):
        site.slow.inc(ago(hours=hours))
    with pytest.raises(FlushError, match=r"not counted: the buffer .* is full"):
        site.slow.inc()
    with pytest.raises(FlushError, match="did nothing"):
        site.slow.set(1)
    with pytest.raises(ConnectionFailure):
        site.visits.inc()
    assert (site.slow.sum, site.visits.sum) == (5, 0)
    proxy.come_back()
    flush_until_sent()
    assert fresh(site).slow.sum == 5


def test_a_failed_flush_is_retried_in_the_background(site, proxy, monkeypatch, caplog):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 0.05)
    proxy.fail("site", *["request"] * 9)
    with pytest.raises(FlushError), buffered():
        site.visits.inc()
    assert wait_until(lambda: fresh(site).visits.sum == 1)
    assert "will be sent again" in caplog.text


@pytest.mark.parametrize("name", ["meter", "meter_sketches"])
@pytest.mark.parametrize("faults", [["reply"] * 3, ["delay", "request", "reply"]], ids="-".join)
def test_lost_messages_lose_no_id_and_double_no_reading(site, proxy, name, faults):
    meter = Meter().save()
    for first in (0, 100):
        for n in range(first, first + 100):
            meter.users(endpoints="a").add(n)
            meter.latency(endpoints="a").observe(n)
        if not first:
            proxy.fail(name, *faults)
        with suppress(FlushError):
            flush()
    flush_until_sent()
    proxy.release()
    assert (proxy.faults, meter.users.today, meter.users.endpoints.today) == ([], 200, {"a": 200})
    assert meter.latency.today.readings == meter.latency.endpoints("a").today.readings == 200


@pytest.mark.parametrize("name", ["article", "article_aggregates"])
@pytest.mark.parametrize("faults", [["reply"] * 3, ["delay", "request", "reply"]], ids="-".join)
def test_lost_messages_keep_a_total_field_and_a_pair_exact(site, proxy, name, faults):
    article = Article().save()
    for turn in range(2):
        with suppress(FlushError), buffered():
            article.views(referrers="a", countries="x").add(2)
            Article.views.upsert(pk="a" * 24)(referrers="a", countries="x").add(2)
            if not turn:
                proxy.fail(name, *faults)
    flush_until_sent()
    proxy.release()
    assert (proxy.faults, article.view_count) == ([], 4)
    for each in Article.objects:
        assert (each.view_count, each.views.sum) == (4, 4)
        assert each.views.referrers("a").countries.sum == {"x": 4}
        assert each.views.countries("x").referrers.sum == {"a": 4}


@pytest.mark.parametrize("name", ["article", "article_aggregates"])
def test_a_direct_write_that_is_repeated_after_a_lost_reply_keeps_both_exact(site, proxy, name):
    article = Article().save()
    views = article.views(referrers="a", countries="x")
    proxy.fail(name, "reply")
    with suppress(ConnectionFailure, PartialWriteError):  # A cluster's driver retries by itself.
        views.add(3, once="k")
    assert proxy.faults == []
    assert views.add(3, once="k") is False
    article.reload()
    assert article.view_count == article.views.sum == 3
    assert article.views.countries("x").referrers.sum == {"a": 3}
