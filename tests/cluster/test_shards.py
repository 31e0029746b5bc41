"""The fault tests and others again, through mongos, with the documented shard keys."""

import mongoengine
import pytest
from pymongo.client_session import ClientSession

from mongoengine_tracking import buffered
from tests.cluster.outages import kill_mid_run, write_while_down
from tests.events.test_events import (  # noqa: F401
    github,
    make_tail,
    test_a_live_counter_counts_by_the_minute,
    test_a_tail_keeps_the_last_entries_oldest_first,
    test_an_event_counts_in_each_dimension_that_it_has,
)
from tests.storage.test_concurrency import test_processes_flushing_to_one_new_key  # noqa: F401
from tests.storage.test_faults import (  # noqa: F401
    site,
    test_a_lost_or_late_message_counts_once,
    test_lost_messages_keep_a_total_field_and_a_pair_exact,
    test_lost_messages_lose_no_id_and_double_no_reading,
    test_with_the_server_away_the_buffer_is_bounded_and_nothing_is_lost,
)
from tests.storage.test_history import (  # noqa: F401
    blog,
    test_archiving_changes_no_reading,
    test_erased_days_are_physically_gone,
)
from tests.support.articles import Article
from tests.support.helpers import TODAY, ago, finish, race, start_script
from tests.support.models import Meter, Shop, Site
from tests.support.sketches import held, old_slots, store_old_slot, unlisted_packs

SHARD_KEYS = {
    "site": "_id",
    "site_aggregates": "site_id",
    "article": "_id",
    "article_aggregates": "article_id",
    "article_history": "tracked_id",
    "blog": "_id",
    "blog_aggregates": "blog_id",
    "blog_history": "tracked_id",
    "shop": "url",
    "shop_aggregates": "shop_id",
    "meter": "_id",
    "meter_aggregates": "meter_id",
    "meter_history": "tracked_id",
    "meter_once": "_id",
    "meter_sketches": "tracked_id",
    "rollups": "_id",
    "rollups_aggregates": "rollup_id",
    "rollups_history": "tracked_id",
    "live_counters": "_id",
    "scoped_tails": "_id",
}


@pytest.fixture(scope="module")
def server(cluster):
    return cluster[0].uri


@pytest.fixture(scope="module", autouse=True)
def _sharded(uri, cluster):
    name = mongoengine.get_db().name
    for collection, key in SHARD_KEYS.items():
        cluster[0].admin("shardCollection", f"{name}.{collection}", key={key: "hashed"})


def test_documents_and_rows_spread_over_both_shards_and_sum_exactly(db):
    with buffered():
        for n in range(30):
            Shop.visits.upsert(url=f"/{n}")(browsers=n % 2).add(n)
    for name in ("shop", "shop_aggregates"):
        counts = db[name].aggregate([{"$collStats": {"count": {}}}])
        assert [shard["count"] > 0 for shard in counts] == [True, True]

    across = Shop.visits.across(Shop.objects)
    assert (across.today, across.browsers.today) == (435, {"0": 210, "1": 225})
    assert [(shop.url, n) for shop, n in across.top(2)] == [("/29", 29), ("/28", 28)]


def test_an_erase_over_many_documents_and_a_recount_reach_every_shard(db):
    with buffered():
        for n in range(10):
            Shop.visits.upsert(url=f"/{n}")(browsers="a").inc(ago(n))
            Article.views.upsert(pk=f"{n:024}").inc()
    across = Shop.visits.across(Shop.objects)
    assert (across.erase(before=ago(3).date()), across.sum, across.browsers.sum) == (6, 4, {"a": 4})
    assert (across.browsers("a").clear(), across.clear(), across.sum) == (4, 10, 0)
    Article.objects.update(set__view_count=5)
    assert (Article.views.recount(), Article.objects.sum("view_count")) == (10, 10)


def test_every_writer_finds_its_shard(db):
    shop = Shop(url="/").save()
    for visits in (shop.visits, Shop.visits.of(shop.pk, url="/"), Shop.visits.upsert(url="/")):
        visits(browsers="a").set(5, ago(1))
        assert visits(browsers="a").inc(refresh=True) == 1
        visits.erase(TODAY)
    Shop.visits.of(shop.pk).inc()
    Shop(id=shop.pk, url="/").save()
    assert (shop.reload().visits.last_days(2), shop.visits.browsers.sum) == ([5, 1], {"a": 5})
    shop.delete()
    assert db.shop_aggregates.count_documents({}) == 0


def test_metering_on_shards(db):
    meter, old = Meter().save(), Meter().save()

    def deliver(_):
        calls = Meter.calls.of(meter.pk)
        return [bool(calls(endpoints=n % 2).consume(once=n, day=40)) for n in range(45)]

    assert race(3, deliver) == [[True] * 40 + [False] * 5] * 3
    old.calls(endpoints=0).add(5, ago(1))
    for _ in range(2):
        meter.calls.merge(old.calls)
    assert (meter.calls.sum, meter.calls.endpoints.sum) == (45, {"0": 25, "1": 20})
    shop = Shop.visits.upsert(url="/")
    assert [bool(shop.consume(once=key, day=1)) for key in "aab"] == [True, True, False]
    assert (shop.refund("a"), shop.consume(limit=1, since=TODAY)["limit"].used) == (1, 1)
    shop.merge(meter.calls)
    assert Shop.objects.get().visits.sum == 46


@pytest.mark.skipif(not hasattr(ClientSession, "bind"), reason="Needs session.bind()")
def test_once_and_refund_in_a_transaction(db, commands):
    """Before MongoDB 8.0, a `$lookup` into a sharded collection cannot be in a transaction."""
    meter = Meter().save()
    meter.visitors.add("ann")
    for n in range(40):
        meter.calls(endpoints="a").inc(once=n)

    def charge(_session):
        calls = Meter.calls.of(meter.pk)(endpoints="a")
        Meter.visitors.of(meter.pk).add("bob")
        repeats = [calls.consume(day=99, once=key).repeat for key in (0, 39, "new")]
        return repeats, calls.add(5, once="job"), calls.refund(1)

    with db.client.start_session() as session, session.bind(), commands() as sent:
        assert session.with_transaction(charge) == ([True, True, False], True, 1)
    assert "aggregate" not in sent
    meter.reload()
    assert (meter.calls.sum, meter.calls.endpoints.sum, meter.visitors.distinct) == (
        45,
        {"a": 45},
        2,
    )


def test_corrections_on_shards(db):
    meter = Meter().save()
    for n in range(80):
        meter.calls(endpoints=n % 2).inc(ago(n // 40), once=n)
    refunds = race(3, lambda _: sum(Meter.calls.of(meter.pk).refund(n) for n in range(10)))
    assert (sum(refunds), meter.calls.endpoints.today) == (10, {"0": 15, "1": 15})
    meter.calls.erase(ago(1).date())
    meter.calls.endpoints(0).clear()
    assert [meter.calls.refund(n) for n in (10, 11, 40, 79)] == [1, 1, 0, 0]
    assert (meter.reload().calls.sum, meter.calls.endpoints.sum) == (28, {"1": 14})
    meter.calls.clear()
    assert (db.meter.find_one(), db.meter_once.count_documents({})) == ({"_id": meter.pk}, 0)


@pytest.mark.parametrize("is_packed", [False, True], ids=["logged", "packed"])
def test_sketches_and_reports_on_shards(db, request, is_packed):
    if is_packed:
        request.getfixturevalue("packed")
    meters = [Meter().save() for _ in range(12)]
    with buffered():
        for size, meter in enumerate(meters):
            meter.calls(endpoints="a").add(size)
            for n in range(size * 10):
                meter.visitors(endpoints=n % 2).add(n, ago(n % 3))
                meter.latency.observe(size)
    race(3, lambda index: [meters[0].visitors.add((index, n)) for n in range(50)])
    visitors = Meter.visitors.across(Meter.objects)
    assert (visitors.distinct, visitors.endpoints.distinct) == (260, {"0": 55, "1": 55})
    assert [n for _, n in visitors.top(3, days=7)] == [150, 110, 100]
    assert [r["value"] for r in visitors.records(by="year")] == [150, *range(10, 120, 10)]
    assert [r["value"] for r in Meter.calls.across(Meter.objects).records()] == list(range(1, 12))
    assert Meter.latency.top(1) == [(meters[-1], 11)]
    meters[1].latency.merge(meters[2].latency)
    assert meters[1].latency.today.readings == 30
    Meter.objects.delete()
    assert db.meter_sketches.count_documents({}) == db.meter_history.count_documents({}) == 0


def test_old_slots_are_converted_and_erased_on_shards(db):
    meters = [Meter().save() for _ in range(4)]
    for meter in meters:
        for days in range(3):
            store_old_slot(meter, "duration", [1, 2, 3], ago(days))
    duration = Meter.duration.across(Meter.objects)
    assert (Meter.duration.archive(), duration.erase(ago(1).date())) == (4, 4)
    assert (held(duration), old_slots(), unlisted_packs()) == ({0: 12, 2: 12}, [], [])


def test_a_fork_with_a_full_buffer(db, uri):
    script = """
        from mongoengine_tracking._storage.buffer import collection
        from datetime import datetime, timezone
        site = Site().save()
        collection.CAPACITY = 20_000
        for hour in range(collection.CAPACITY):
            site.slow.inc(datetime.fromtimestamp(hour * 3600, timezone.utc))
        child = os.fork()
        site.slow.inc()
        child and os.waitpid(child, 0)
    """
    finish(start_script(uri, script))
    assert Site.objects.get().slow.sum == 20_002


def test_a_shards_primary_is_killed_mid_run(db, uri, tmp_path, cluster):
    written, stored = kill_mid_run(uri, tmp_path, cluster[1][0].primary())
    assert stored == (written, written)


def test_mongos_is_down_for_a_while(proxy, cluster):
    assert write_while_down(cluster[0]) == (3, {"firefox": 3})
