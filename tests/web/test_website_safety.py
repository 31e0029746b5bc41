"""A website keeps nothing about a person, never holds up a page, and outlasts a flood."""

import gc
import logging
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import bson
import pytest
from mongoengine import get_connection
from pymongo import MongoClient

from mongoengine_tracking import FlushError, buffered, flush
from mongoengine_tracking._storage.buffer import collection
from tests.support.helpers import NOW, race
from tests.support.servers import wait_until
from tests.web.website_support import CHROME, Essay, beacon, get, website


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(collection, "CAPACITY", 50)


def test_no_address_agent_or_query_string_is_stored_or_logged(db, caplog):
    def country(request):
        raise LookupError(f"{request.remote_addr} is not in the database")

    caplog.set_level(logging.DEBUG, "mongoengine_tracking")
    site, essay, deleted = website(country=country, max_rate=3), Essay().save(), Essay().save()
    agent, query = f"{CHROME} Marker/1.2.3", "utm_campaign=spring&email=hidden-query"
    person = {"agent": agent, "address": "198.51.100.77"}
    referrer = "https://user:hidden-password@r.example/hidden-path?q=hidden-query"
    token = site.token(essay.views, essay.readers, deleted.views, deleted.readers)
    deleted.delete()

    request = get(f"/a?{query}", **person, Referer=referrer, X_Forwarded_For="203.0.113.88")
    for goal in (None, "signup"):
        site.count(request, essay.views, essay.readers, goal=goal)
    proxy = {"X-Forwarded-For": "203.0.113.88"}
    statuses = [
        beacon(site, query=query, referrer=referrer, headers=headers, token=text, **person)
        for headers, text in [(proxy, token), (proxy, "x"), ({"Origin": "http://a.test"}, "")] * 2
    ]
    assert [response.status_code for response in statuses] == [202, 202, 403, 202, 429, 403]
    flush()

    stored = b"".join(
        bson.encode(document) for name in db.list_collection_names() for document in db[name].find()
    )
    assert (b"spring" in stored, b"r.example" in stored, len(caplog.messages)) == (True, True, 5)
    for private in ("198.51.100", "203.0.113", "Marker", "AppleWebKit", "hidden", "email"):
        assert private.encode() not in stored
        assert private not in caplog.text
    assert bytes([198, 51, 100, 77]) not in stored


def test_no_page_waits_in_an_outage_and_the_counts_arrive_after_it(proxy, uri, caplog, monkeypatch):
    site, essay = website(buffer_seconds=0.05), Essay().save()
    token, waiting_threads = site.token(essay.views), set()
    topology = type(get_connection()._topology)
    select_server = topology.select_server  # Each command begins with this wait.

    def note_thread(*arguments, **options):
        waiting_threads.add(threading.current_thread())
        return select_server(*arguments, **options)

    monkeypatch.setattr(topology, "select_server", note_thread)
    proxy.go_away()
    assert site.count(get(), essay.views, essay.readers)
    wait_until(lambda: "Could not send" in caplog.text)  # From now on, the timer keeps trying.
    for _ in range(20):
        assert site.count(get(), essay.views, essay.readers)
        assert beacon(site, token=token).json == {"recorded": 1}
    assert waiting_threads
    assert threading.current_thread() not in waiting_threads

    proxy.come_back()
    with MongoClient(uri) as client:  # Unlike a tracker's read, these queries flush nothing.
        database = client.get_database()
        wait_until(lambda: database.post.find_one({"views_data.20254.12": 41}))
        wait_until(lambda: database.rollups.find_one({"total_data.20254.12": 41}))
    assert (site.views.pages.today, site.visitors.today, essay.readers.today) == ({"/": 41}, 1, 1)
    assert site.live.last_minutes(1) == [41]


def test_a_full_buffer_drops_and_logs_and_never_flushes(db, small_buffer, commands, caplog, clock):
    site, essay = website(), Essay().save()
    with commands() as sent:
        results = [site.count(get(f"/{n}"), essay.views) for n in range(100)]
    counted = results.count(True)
    assert (sent, results) == ([], [True] * counted + [False] * (100 - counted))
    assert (site.views.today, essay.reload().views.today) == (counted, 100)
    clock(NOW + timedelta(minutes=1))
    assert site.count(get())
    dropped = [message.rpartition(" ")[2] for message in caplog.messages if "dropped" in message]
    assert dropped == ["1.", f"{99 - counted}."]


def test_a_buffer_that_an_import_keeps_full_drops_no_view(db, small_buffer, monkeypatch):
    site = website()
    monkeypatch.setattr(collection.CollectionBuffer, "is_full", True)
    monkeypatch.setattr(site._recorder.live, "inc", lambda: None)
    assert (site.count(get()), site.views.today) == (True, 1)


def test_an_import_drops_nothing(db, small_buffer):
    site = website()
    with buffered():
        assert all(site.count(get(f"/{n}"), at=NOW) for n in range(100))
    assert (site.views.today, len(site.visitors.pages.today)) == (100, 100)


def test_an_import_raises_during_an_outage(proxy, small_buffer):
    def import_views():
        with buffered():
            for number in range(100):
                site.count(get(f"/{number}"), at=NOW)

    site = website()
    proxy.go_away()
    with pytest.raises(FlushError):
        import_views()
    proxy.come_back()
    assert 0 < site.views.today < 100


def test_a_direct_write_after_a_view_is_still_direct(db, commands):
    site, essay = website(), Essay().save()
    site.count(get(), essay.readers)
    with commands() as sent:
        essay.views.inc()
    assert "update" in sent


def test_a_view_does_not_wait_for_a_thread_that_shares_its_document(db):
    site, essay = website(), Essay().save()
    with ThreadPoolExecutor(1) as pool, essay.views._store().lock:  # As during a direct write.
        assert pool.submit(site.count, get(), essay.views).result(timeout=30)
    assert essay.reload().views.today == 1


def test_racing_threads_lose_no_view(db):
    site, essay = website(buffer_seconds=0.01), Essay().save()
    race(4, lambda n: [site.count(get(f"/{k % 5}"), Essay.views.of(essay.pk)) for k in range(100)])
    assert (sum(site.views.pages.today.values()), essay.reload().views.today) == (400, 400)


def test_a_flood_takes_no_memory_and_the_next_hour_is_counted_by_name(db, clock, caplog):
    """The benchmark repeats this with a million paths, and the default limit."""
    site = website(max_keys=10)
    site.count(get("/real"))

    def flood(numbers):
        for n in numbers:
            site.count(get(f"/{n}?utm_source={n}&utm_campaign={n}"))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early = flood(range(500))
        assert flood(range(500, 3000)) - early < 50_000
    finally:
        tracemalloc.stop()
    site.count(get("/real"))
    pages = site.views.pages.today
    assert (len(pages), pages["/real"], pages["(other)"], site.views.today) == (11, 2, 2991, 3002)
    assert db.rollups_aggregates.count_documents({}) < 50
    assert caplog.text.count("past max_keys") == 1

    clock(NOW + timedelta(hours=1))
    site.count(get("/new", Referer="https://r.example"))
    assert site.views.pages("/new").referrers.today == {"r.example": 1}


def test_a_flood_of_pairs_is_limited_too(db):
    site = website(max_keys=10)
    for n in range(100):
        site.count(get(f"/{n % 10}?ref={n // 10}"))
    assert site.views.pages.today == {f"/{n}": 10 for n in range(10)}
    assert site.views.referrers.today == {"0": 10, "1": 10, "(other)": 80}
    assert db.rollups_aggregates.count_documents({"ns": {"$regex": "^pages[+]"}}) == 30


def test_an_import_has_the_limit_for_each_of_its_own_hours(db):
    site = website(max_keys=2)
    with buffered():
        for n in range(20):
            site.count(get(f"/{n}"), at=NOW - timedelta(hours=n // 2))
    assert site.views.pages.sum == {f"/{n}": 1 for n in range(20)}
