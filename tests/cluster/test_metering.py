"""Exactly once, while processes are killed, replies are lost and the primary steps down."""

import json
import os
import random
from contextlib import suppress
from itertools import chain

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
    data = {"failCommands": ["update", "findAndModify"], "writeConcernError": error}
    primary.admin("configureFailPoint", "failCommand", mode={"times": 5}, data=data)
    # And these it applies, and then hangs up.
    primary.admin("configureFailPoint", "onPrimaryTransactionalWrite", mode={"times": 5})


def run_with_faults(replica_set, start, notes, faults_at, total, chance):
    """Run workers until their notes have `total` entries, with a fault at each of `faults_at`.

    A fault kills one worker and loses some replies. At the third, the primary also steps down.
    """
    workers = [start(index) for index in range(WORKERS)]

    def noted():
        assert all(worker.poll() in (None, 0) for worker in workers)
        return sum(note.stat().st_size for note in notes)

    try:
        for step, due in enumerate(faults_at):
            wait_until(lambda due=due: noted() >= due, 600)
            victim = chance.randrange(WORKERS)
            workers[victim].kill()
            workers[victim].communicate()
            workers[victim] = start(victim)
            lose_replies(replica_set.primary())
            if step == 2:
                with suppress(PyMongoError):
                    replica_set.primary().admin("replSetStepDown", 10, force=True)
        wait_until(lambda: noted() == total, 600)
        for worker in workers:
            finish(worker)
    finally:
        for worker in workers:
            worker.kill()
        for member in replica_set.members:
            for point in ("failCommand", "onPrimaryTransactionalWrite"):
                member.admin("configureFailPoint", point, mode="off")


def test_each_key_counts_once_whatever_happens(db, uri, replica_set, tmp_path):
    meter, chance = Meter().save(), random.Random(1)
    notes = [tmp_path / str(index) for index in range(WORKERS)]

    def start(index):
        notes[index].touch()
        return start_script(uri, WORKER, meter.pk, index, WORKERS, KEYS, notes[index])

    faults_at = range(KEYS // 10, KEYS * 5 // 2, KEYS // 5)
    run_with_faults(replica_set, start, notes, faults_at, 3 * KEYS, chance)

    by_row = {str(n): sum(key % 5 + 1 for key in range(n, KEYS, 7)) for n in range(7)}
    assert (meter.reload().calls.sum, meter.calls.endpoints.sum) == (sum(by_row.values()), by_row)
    assert meter.visitors.distinct == KEYS // 10
    assert len(bson.encode(stored(meter))) < 8000


REFUNDED_KEYS = min(KEYS, 300)
LIMIT = REFUNDED_KEYS * 4 // 3  # The keys that end up consumed ask for half as much again.

# It does its share of a list of calls, and notes each answer once it has one.
BILLER = """
    import json
    from pathlib import Path
    from pymongo.errors import PyMongoError
    pk, limit, calls, note = sys.argv[1], int(sys.argv[2]), *map(Path, sys.argv[3:5])
    with note.open("ab", buffering=0) as answers:
        for call, key in json.loads(calls.read_text())[note.stat().st_size :]:
            for _ in range(200):
                try:
                    tracker = Meter.calls.of(pk)(endpoints=key % 7)
                    if call == "refund":
                        amount = tracker.refund(key)
                        assert amount in (0, key % 5 + 1)
                        answer = b"R" if amount else b"r"
                    else:
                        quota = tracker.consume(key % 5 + 1, total=limit, once=key)
                        assert 0 <= quota["total"].used <= limit
                        answer = b"A" if quota else b"D"
                    break
                except (PyMongoError, PartialWriteError):
                    pass
            else:
                sys.exit("Too many failures")
            answers.write(answer)
"""


def run_calls(uri, replica_set, folder, meter, calls, chance):
    """Share calls among processes that keep failing. Return each call with its answer."""
    folder.mkdir()
    shares = [calls[index::WORKERS] for index in range(WORKERS)]
    notes = [folder / f"answers {index}" for index in range(WORKERS)]

    def start(index):
        (folder / str(index)).write_text(json.dumps(shares[index]))
        notes[index].touch()
        return start_script(uri, BILLER, meter.pk, LIMIT, folder / str(index), notes[index])

    faults_at = [len(calls) * sixths // 6 for sixths in range(1, 6)]
    run_with_faults(replica_set, start, notes, faults_at, len(calls), chance)
    answers = [
        zip(share, note.read_text(), strict=True) for share, note in zip(shares, notes, strict=True)
    ]
    return list(chain(*answers))


def test_refunds_and_retries_agree_with_an_independent_account(db, uri, replica_set, tmp_path):
    meter, chance, keys = Meter().save(), random.Random(2), range(REFUNDED_KEYS)

    def in_random_order(calls):
        """Keep the calls of a key close together, so that different processes race on that key."""
        order = chance.sample(keys, len(keys))
        return sorted(calls, key=lambda call: order.index(call[1]) + chance.uniform(0, 8))

    # First any order at all, after which no outsider can know which keys are charged.
    mixed = [(call, key) for key in keys for call in ("consume", "refund") * 2 + ("consume",)]
    first = run_calls(uri, replica_set, tmp_path / "mixed", meter, in_random_order(mixed), chance)
    # Then each key gets one verdict, delivered twice. Anything lost or doubled before stays so.
    verdicts = [("consume" if key % 3 else "refund", key) for key in keys] * 2
    last = run_calls(uri, replica_set, tmp_path / "last", meter, in_random_order(verdicts), chance)

    assert {answer for _, answer in first + last} == set("ADRr")
    charged = {key for (_, key), answer in last if answer == "A"}
    by_row = {str(n): sum(key % 5 + 1 for key in charged if key % 7 == n) for n in range(7)}
    assert (meter.reload().calls.sum, meter.calls.endpoints.sum) == (sum(by_row.values()), by_row)
    assert max(every_total(db, meter)) <= LIMIT
    assert len(bson.encode(stored(meter))) < 8000


def every_total(db, meter):
    """Replay the replica set's own log, and yield the total after each update of the document."""
    cells, updates = {}, {"ns": f"{db.name}.meter", "op": "u", "o2._id": meter.pk}
    for entry in db.client.local["oplog.rs"].find(updates):
        diff = entry["o"]["diff"]
        note_cells(cells, (), diff.get("i", {}).get("calls_data") or diff.get("scalls_data", {}))
        yield sum(cells.values())
    assert sum(cells.values()) == meter.calls.sum


def note_cells(cells, path, diff):
    """In the log, "i" and "u" hold new values, and "s" comes before a field with changes inside."""
    for field, value in diff.items():
        inner = path if field in ("i", "u") else (*path, field.removeprefix("s"))
        if isinstance(value, dict):
            note_cells(cells, inner, value)
        else:
            cells[inner] = value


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
