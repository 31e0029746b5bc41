import pytest

from mongoengine_tracking import FlushError, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.cluster.outages import kill_mid_run
from tests.events.test_events import (  # noqa: F401
    make_tail,
    test_a_tail_under_concurrent_writers,
    test_a_tails_size_can_change,
)
from tests.support.models import Site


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


def test_the_primary_is_killed_mid_run(db, uri, tmp_path, replica_set):
    written, stored = kill_mid_run(uri, tmp_path, replica_set.primary())
    assert stored == (written, written)
