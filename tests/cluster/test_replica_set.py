import mongoengine
import pytest
from pymongo import ReadPreference

from mongoengine_tracking import FlushError, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.cluster.outages import kill_mid_run
from tests.conftest import RECORDER, forget_collections
from tests.events.test_events import (  # noqa: F401
    make_tail,
    test_a_tail_under_concurrent_writers,
    test_a_tails_size_can_change,
)
from tests.support.helpers import ago
from tests.support.models import Blog, Meter, Site
from tests.support.sketches import write_and_pack


@pytest.fixture(scope="module")
def server(replica_set):
    return f"mongodb://{replica_set.hosts}/?replicaSet={replica_set.name}"


def fail_next_update(replica_set, **data):
    data["failCommands"] = ["update"]
    replica_set.primary().admin("configureFailPoint", "failCommand", mode={"times": 1}, data=data)


def test_a_direct_write_is_retried_once_and_counts_once(db, replica_set):
    site = Site().save()
    fail_next_update(
        replica_set,
        writeConcernError={"code": 91, "errmsg": "shutting down"},
        errorLabels=["RetryableWriteError"],
    )
    site.visits.inc()
    assert site.visits.sum == site.reload().visits.sum == 1


def test_a_flush_that_misses_its_write_concern_is_kept_and_counts_once(
    db, replica_set, monkeypatch
):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)
    site = Site().save()
    site.slow("Firefox").inc()
    fail_next_update(replica_set, writeConcernError={"code": 64, "errmsg": "timed out"})
    with pytest.raises(FlushError):
        flush()
    flush()
    assert (site.reload().slow.sum, site.slow.browsers.sum) == (1, {"firefox": 1})


@pytest.mark.parametrize("set_on", ["connection", "queryset"])
def test_across_follows_the_querysets_read_preference(db, uri, replica_set, monkeypatch, set_on):
    def connect(options):
        mongoengine.disconnect()
        forget_collections()
        mongoengine.connect(
            host=uri + options, uuidRepresentation="standard", event_listeners=[RECORDER]
        )

    def documents(model):
        preferred = ReadPreference.SECONDARY_PREFERRED
        return model.objects.read_preference(preferred) if set_on == "queryset" else model.objects

    def note(event):
        if event.command_name in ("find", "aggregate"):
            servers.setdefault(event.command[event.command_name], set()).add(event.connection_id)

    connect("&w=3" + ("&readPreference=secondaryPreferred" if set_on == "connection" else ""))
    try:
        blog, meter, servers = Blog().save(), Meter().save(), {}
        blog.visits(browsers="a").add(2, ago(40))
        Blog.visits.archive()
        write_and_pack(meter.visitors(endpoints="a"), "ann")
        visits, visitors = (
            Blog.visits.across(documents(Blog)),
            Meter.visitors.across(documents(Meter)),
        )
        with monkeypatch.context() as patch:
            patch.setattr(RECORDER, "started", note)
            assert visits.top(days=50) == [(blog, 2)]
            assert visits.browsers.on(ago(40)) == {"a": 2}
            assert visitors.endpoints.today == {"a": 1}
        assert servers.keys() == {
            "blog",
            "blog_aggregates",
            "blog_history",
            "meter",
            "meter_history",
            "meter_sketches",
        }
        primary = "127.0.0.1", replica_set.primary().port
        assert [name for name, used in servers.items() if primary in used] == []
    finally:
        connect("")


def test_the_primary_is_killed_mid_run(db, uri, tmp_path, replica_set):
    written, stored = kill_mid_run(uri, tmp_path, replica_set.primary())
    assert stored == (written, written)
