"""Exactly once, while processes are killed, replies are lost and the primary steps down."""

import os
import random
from contextlib import suppress

import bson
import pytest
from pymongo.errors import PyMongoError

from mongoengine_tracking import flush
from tests.support.helpers import finish, start_script, stored
from tests.support.models import Meter
from tests.support.servers import wait_until

KEYS, WORKERS = int(os.environ.get("ONCE_KEYS", 2000)), 4

# As a task queue would, it notes a delivery only once it has succeeded, and resumes from there.
WORKER = """
    import random
    from pathlib import Path
    from pymongo.errors import PyMongoError
    pk, index, workers, keys, note = sys.argv[1], *map(int, sys.argv[2:5]), Path(sys.argv[5])
    deliveries = list(range(keys)) * 3
    random.Random(1).shuffle(deliveries)
    with note.open("ab", buffering=0) as done:
        for key in deliveries[index::workers][note.stat().st_size :]:
            for _ in range(200):
                try:
                    Meter.calls.of(pk)(endpoints=key % 7).add(key % 5 + 1, once=key)
                    if key % 10 == 0:
                        Meter.visitors.of(pk).add(key)
                    break
                except (PyMongoError, PartialWriteError):
                    pass
            else:
                sys.exit("Too many failures")
            done.write(b".")
"""


@pytest.fixture(scope="module")
def server(replica_set):
    return f"mongodb://{replica_set.hosts}/?replicaSet={replica_set.name}"


def lose_replies(primary):
    """The server applies each of the next updates, and then reports that it cannot say so."""
    error = {"code": 64, "errmsg": "timed out"}
    data = {"failCommands": ["update"], "writeConcernError": error}
    primary.admin("configureFailPoint", "failCommand", mode={"times": 5}, data=data)
    # And these it applies, and then hangs up.
    primary.admin("configureFailPoint", "onPrimaryTransactionalWrite", mode={"times": 5})


def test_each_key_counts_once_whatever_happens(db, uri, replica_set, tmp_path):
    meter, chance = Meter().save(), random.Random(1)
    notes = [tmp_path / str(index) for index in range(WORKERS)]

    def start(index):
        notes[index].touch()
        return start_script(uri, WORKER, meter.pk, index, WORKERS, KEYS, notes[index])

    def delivered():
        return sum(note.stat().st_size for note in notes)

    workers = [start(index) for index in range(WORKERS)]
    try:
        for step, due in enumerate(range(KEYS // 10, KEYS * 5 // 2, KEYS // 5)):
            wait_until(lambda due=due: delivered() >= due, 600)
            victim = chance.randrange(WORKERS)
            workers[victim].kill()
            workers[victim].communicate()
            workers[victim] = start(victim)
            lose_replies(replica_set.primary())
            if step == 2:
                with suppress(PyMongoError):
                    replica_set.primary().admin("replSetStepDown", 10, force=True)
        wait_until(lambda: delivered() == 3 * KEYS, 600)
        for worker in workers:
            finish(worker)
    finally:
        for worker in workers:
            worker.kill()
        for member in replica_set.members:
            for point in ("failCommand", "onPrimaryTransactionalWrite"):
                member.admin("configureFailPoint", point, mode="off")

    by_row = {str(n): sum(key % 5 + 1 for key in range(n, KEYS, 7)) for n in range(7)}
    assert (meter.reload().calls.sum, meter.calls.endpoints.sum) == (sum(by_row.values()), by_row)
    assert meter.visitors.distinct == KEYS // 10
    assert len(bson.encode(stored(meter))) < 8000


def test_a_killed_process_doubles_no_reading_that_it_flushed(db, uri, tmp_path):
    script = """
        meter = Meter.objects.get()
        for n in range(10_000):
            for each in range(10):
                meter.latency(endpoints="a").observe(n, f"2025-06-01 {n % 24:02}:00Z")
                meter.users.add((n, each), "2025-06-01 10:00Z")
            flush()
            open(sys.argv[1], "a").write(".")
    """
    meter, note = Meter().save(), tmp_path / "flushes"
    note.touch()
    process = start_script(uri, script, note)
    wait_until(lambda: note.stat().st_size >= 30)
    process.kill()
    process.communicate()
    flush()
    flushed = note.stat().st_size * 10
    for figure in (meter.latency.all_values.readings, meter.users.distinct):
        assert figure in (flushed, flushed + 10)
