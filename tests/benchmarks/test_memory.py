"""Peak resident memory, each case in a process of its own."""

import socket
import sys

import pytest

from tests.benchmarks.data import PEAK, today
from tests.support.helpers import finish, start_script
from tests.support.models import Meter, Page

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc")


def test_ten_million_buffered_events(uri, report):
    script = """
    Page.objects.insert([Page() for _ in range(1000)], load_bulk=False)
    pages, before = list(Page.objects), peak()
    for millions in (1, 9):
        with buffered():
            for _ in range(millions * 1000):
                for page in pages:
                    page.visits.inc()
        print(peak() - before)
    assert Page.visits.across(Page.objects).sum == 10**7
    """
    one, ten = map(float, finish(start_script(uri, PEAK + script)).split())
    report("memory for a million buffered events / the allowance", one, 50, at_most=1, unit="MB")
    report("memory for ten million / the allowance", ten, 50, at_most=1, unit="MB")
    assert ten - one < 2  # Whole pages of memory, and a second slot if the hour changes.


def test_a_full_buffer_with_the_server_away(report):
    """The worst case: every amount is for a document of its own."""
    script = """
    from bson import ObjectId
    class Hit(Tracking, mongoengine.Document):
        meta = {"auto_create_index": False}
        visits = track(buffer_seconds=3600)
    before, accepted, refused = peak(), 0, 0
    while refused < 20:
        try:
            Hit.visits.of(ObjectId()).inc()
            accepted += 1
        except FlushError as error:
            assert "is full" in str(error)
            refused += 1
    print(accepted, peak() - before, flush=True)
    os._exit(0)
    """
    with socket.socket() as closed:  # Our own port, on which nothing listens.
        closed.bind(("127.0.0.1", 0))
        away = f"mongodb://127.0.0.1:{closed.getsockname()[1]}/away?serverSelectionTimeoutMS=1"
        accepted, grown = finish(start_script(away, PEAK + script)).split()
    assert accepted == "20000"
    report("memory for a full buffer / the stated bound", float(grown), 100, at_most=1, unit="MB")


def test_a_year_of_a_breakdown_with_many_sparse_keys(db, uri, report):
    page = Page().save()
    db.page_aggregates.insert_many(
        {
            "page_id": page.pk,
            "ns": "referrers",
            "key": f"site-{n}.example",
            "visits_data": {str(today() - 1 - n % 360): {"12": 1}},
        }
        for n in range(10_000)
    )
    script = """
    page, before = Page.objects.get(), peak()
    by_key = page.visits.referrers.last_days(365)
    print(len(by_key), sum(series.sum for series in by_key.values()), peak() - before)
    """
    keys, total, grown = finish(start_script(uri, PEAK + script)).split()
    assert keys == total == "10000"
    label = "memory for a year of 10,000 sparse keys / the allowance"
    report(label, float(grown), 100, at_most=1, unit="MB")


def test_ranking_one_documents_many_keys(db, uri, report):
    page, days = Page().save(), {str(today()): {"0": 1}}
    db.page_aggregates.insert_many(
        {"page_id": page.pk, "ns": "referrers", "key": f"site-{n}.example", "visits_data": days}
        for n in range(50_000)
    )
    script = """
    page, before = Page.objects.get(), peak()
    assert page.visits.referrers.top(10).matches == 50_000
    print(peak() - before)
    """
    grown = float(finish(start_script(uri, PEAK + script)))
    report("memory for the top ten of 50,000 keys / allowed", grown, 10, at_most=1, unit="MB")


def test_reports_over_many_documents(db, uri, report):
    days = {str(today() - n): {"12": 1} for n in range(30)}
    script = """
    meters = Meter.objects.limit(int(sys.argv[1]))
    Meter.visitors.across(meters[:1]).top(), list(Meter.calls.across(meters[:1]).records(days=1))
    before = peak()
    assert sum(1 for _ in Meter.calls.across(meters).records(days=31)) == 30 * int(sys.argv[1])
    records = peak() - before
    assert len(Meter.visitors.across(meters).top(10, days=7)) == 10
    print(records, peak() - before - records)
    """
    ids = db.meter.insert_many({"calls_data": days} for _ in range(10_000)).inserted_ids
    Meter.visitors.of(ids[0]).add(0)
    slot = db.meter_sketches.find_one({}, {"_id": 0})
    db.meter_sketches.insert_many({**slot, "tracked_id": id_} for id_ in ids[1:])
    small, large = (
        finish(start_script(uri, PEAK + script, n), 0, 900).split() for n in (1000, 10_000)
    )
    for label, few, many in zip(
        ("records(days=30)", "a unique top(10)"), small, large, strict=True
    ):
        label = f"more memory for {label} over 10,000 documents than 1,000 / allowed"
        report(label, float(many) - float(few), 2, at_most=1, unit="MB")
