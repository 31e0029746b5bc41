"""Peak resident memory, each case in a process of its own."""

import socket
import sys

import pytest

from tests.benchmarks.data import PEAK, today
from tests.support.helpers import finish, start_script
from tests.support.models import Page

HEADING = "Memory"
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
    report("a million buffered events over 1,000 documents", one, floor=8, goal=50, unit="MB")
    # Memory grows by whole pages, and the buffer has a second slot if the hour changes.
    report("what nine million more events add to that", ten - one, floor=2, goal=2, unit="MB")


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
    label = "a full buffer while the server is away, with each amount for a different document"
    report(label, float(grown), floor=78, goal=100, unit="MB")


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
    label = "a year of a breakdown with 10,000 sparse keys"
    report(label, float(grown), floor=55, goal=100, unit="MB")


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
    report("the top ten of one document's 50,000 keys", grown, floor=3, goal=10, unit="MB")
