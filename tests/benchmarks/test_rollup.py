"""A small website as a rollup with visitors: its import, its disk space and its dashboard."""

import random
import time
from datetime import datetime, timezone

import pytest
from werkzeug.test import Client

from mongoengine_tracking.events import Rollup
from mongoengine_tracking.web import dashboard
from tests.benchmarks.data import raw_write
from tests.benchmarks.sites import DAYS, RawEvents, store_hits, zipf

HEADING = "A rollup with visitors"
ZONE = "America/New_York"
EVENTS, VISITORS = 50_000, 15_000
KEYS = {"page": 1000, "referrer": 200, "country": 40, "device": 3, "browser": 8}


@pytest.fixture
def events(db):
    chance, now = random.Random(1), time.time()
    times = sorted(int(now - chance.random() * DAYS * 86_400) for _ in range(EVENTS))
    events = [
        {"at": datetime.fromtimestamp(at, timezone.utc), "visitor": chance.randrange(VISITORS)}
        for at in times
    ]
    for dimension, count in KEYS.items():
        keys = zipf(chance, [f"{dimension} {n}" for n in range(count)], 1, EVENTS)
        for event, key in zip(events, keys, strict=True):
            event[dimension] = key
    store_hits(db, map(dict, events))
    yield events
    db.drop_collection("hits")  # The database's own collections cannot go while this one is there.


def megabytes_on_disk(db, *names):
    """Return the space that some collections and their indexes use, and the size of their files.

    The files also have free blocks. How many depends on when the server last wrote a checkpoint.
    """
    stats = [db.command("collStats", name) for name in names]
    files = sum(each["storageSize"] + each["totalIndexSize"] for each in stats)
    free = sum(each["freeStorageSize"] for each in stats)
    return (files - free) / 1e6, files / 1e6


def test_a_small_website(db, events, measure, report):
    dimensions = {name: name for name in KEYS}
    site = Rollup("site", time="at", dimensions=dimensions, unique={"visitors": "visitor"})
    raw_wall = measure({"raw": (raw_write(db.raw), 100)}, rounds=5).wall["raw"]
    wall = measure({"ours": (lambda: site.record_many(events), 1)}, rounds=1, warm_ups=0).wall
    label = "`record_many`, for each event / a raw write, wall"
    report(label, wall["ours"] / EVENTS / raw_wall, floor=0.87)

    db.client.admin.command("fsync")
    used, files = megabytes_on_disk(db, "rollups_sketches", "rollups_history")
    report("the disk space that the visitors use, with indexes", used, floor=4.9, unit="MB")
    report("the size of those files, with their free blocks", files, unit="MB")
    for noun, names in (("counts", ["rollups", "rollups_aggregates"]), ("raw events", ["hits"])):
        report(f"the disk space that the {noun} use", megabytes_on_disk(db, *names)[0], unit="MB")

    client, raw = Client(dashboard(site, authorize=lambda request: True)), RawEvents(db, ZONE)
    assert site.visitors.overall(days=30) == pytest.approx(raw.visitors(30), rel=0.03)

    def open_page():
        page = client.get(f"/?zone={ZONE}").text
        assert (page.count("In this range"), page.count("See all<")) == (2, 10)

    contenders = {"ours": (open_page, 1), "raw": (lambda: raw.views_and_visitors(30, KEYS), 1)}
    wall = measure(contenders, rounds=3).wall
    label = "how many times faster the dashboard's page is than seven queries over the raw events"
    report(label, wall["raw"] / wall["ours"], floor=10, goal=3, at_least=True)
