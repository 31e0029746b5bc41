"""Buffering while the server is well."""

import asyncio
import logging
import os
import textwrap
import threading

import mongoengine
import pytest

from mongoengine_tracking import InputError, RefusedError, buffered, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from mongoengine_tracking._storage.buffer import delivery
from tests.support.helpers import (
    NOW,
    TODAY,
    ago,
    collection,
    finish,
    fresh,
    key,
    race,
    start_script,
    store,
    stored,
)
from tests.support.models import Page
from tests.support.servers import PADS_ARRAYS, wait_until

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")


def test_a_block_merges_writes_into_one_command_a_collection(page, commands):
    other = Page().save()
    page.visits("Warm up").add(0, ago(9))
    with commands() as sent, buffered():
        for each in (page, other) * 50:
            each.visits("Firefox").add(1.5)
            each.shares.dec(NOW.replace(hour=18, minute=45))
        assert (page.visits.today, page.shares.today, sent) == (75.0, -50, [])
    assert sent == ["update", "update"]
    for each in (page, fresh(page), fresh(other)):
        assert each.visits.today == each.visits.browsers("firefox").today == 75.0
        assert each.shares.in_zone("Asia/Kolkata").on(ago(-1)) == -50


def test_only_buffered_documents_get_bookkeeping(page):
    page.visits.inc()
    assert stored(page).keys() == {"_id", "visits_data"}
    with buffered():
        page.visits.inc()
    assert "_tracked_writers" in stored(page)
    assert "_tracked_writers" not in fresh(page).to_mongo()
    Page(id=page.pk).save()
    assert "_tracked_writers" in stored(page)


def test_one_document_reached_three_ways_in_one_flush(db):
    page = Page(url="/").save()
    with buffered():
        for visits in (page.visits, Page.visits.of(page.pk), Page.visits.upsert(url="/")):
            visits("Firefox").inc()
        Page.visits.upsert(url="/new")("Firefox").add(2)
    assert [(p.visits.today, p.visits.browsers.today) for p in Page.objects.order_by("url")] == [
        (3, {"firefox": 3}),
        (2, {"firefox": 2}),
    ]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda page: page.reload().visits.today, 5),
        (lambda page: page.modify(title="x") and page.visits.today, 5),
        (lambda page: page.visits.inc(refresh=True), 6),
        (lambda page: page.visits.set(1) or page.visits.today, 1),
        (lambda page: page.visits.erase(TODAY) or page.visits.today, 0),
        (lambda page: page.visits.browsers("firefox").today, 5),
        (lambda page: 5 * len(page.browsers.keys()), 5),
        (lambda page: Page.visits.of(page.pk).today, 5),
        (lambda page: Page.visits.across(Page.objects).today, 5),
        (lambda page: Page.objects.only("url").get().visits.today, 5),
    ],
)
def test_other_writes_and_queries_flush_first(page, use, expected):
    with buffered():
        page.visits("Firefox").add(5)
        assert use(page) == expected
    assert page.visits.today == fresh(page).visits.today == expected


def test_a_block_that_raises_still_sends(page):
    def work():
        with buffered():
            page.visits.inc()
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        work()
    assert fresh(page).visits.today == 1


def test_a_block_buffers_its_own_context_only(page):
    async def main():
        go = asyncio.Event()

        async def late():
            await go.wait()
            page.visits.add(100)

        with buffered():
            page.visits.inc()
            task = asyncio.create_task(late())
            thread = threading.Thread(target=page.visits.add, args=(10,))
            thread.start()
            thread.join()
            assert fresh(page).visits.today == 10
        go.set()
        await task

    asyncio.run(main())
    assert fresh(page).visits.today == 111


def test_as_a_decorator_it_buffers_each_call(page):
    @buffered()
    def view():
        page.visits.inc()
        return fresh(page).visits.sum

    @buffered()
    async def async_view():
        page.visits.inc()
        return fresh(page).visits.sum

    assert [view() for _ in range(3)] == [0, 1, 2]
    assert [asyncio.run(async_view()) for _ in range(2)] == [3, 4]
    assert fresh(page).visits.sum == 5


def test_buffer_seconds_sends_in_the_background(page):
    page.slow.inc()
    assert (page.slow.today, fresh(page).slow.today) == (1, 0)
    for total in (1, 2):
        page.quick.inc()
        assert wait_until(lambda total=total: fresh(page).quick.today == total)
    assert fresh(page).slow.today == 1


def test_threads_share_the_buffer(page):
    def work(index):
        for n in range(2000):
            page.quick(browsers=n % 3).inc()
            if index == 0 and n % 500 == 0:
                flush()

    race(4, work)
    flush()
    assert (
        page.quick.today == fresh(page).quick.today == sum(page.quick.browsers.sum.values()) == 8000
    )


def test_a_full_buffer_makes_the_writer_flush(page, monkeypatch):
    monkeypatch.setattr(buffering, "CAPACITY", 10)
    with buffered():
        for hours in range(25):
            page.visits.inc(ago(hours=hours))
        assert fresh(page).visits.sum == 20
    assert fresh(page).visits.sum == 25


def test_a_buffer_is_also_full_with_too_many_documents(db, monkeypatch):
    monkeypatch.setattr(buffering, "_MOST_WRITES", 3)
    pages = [Page().save() for _ in range(4)]
    with buffered():
        for page in pages:
            page.visits.inc()
        assert [fresh(page).visits.sum for page in pages] == [1, 1, 1, 0]


def test_writes_to_a_deleted_document_are_dropped_and_logged(page, caplog):
    other = Page().save()
    with buffered():
        for each in (page, other):
            each.visits("Firefox").inc()
        collection(Page).delete_one({"_id": page.pk})
    assert f"Page {page.pk!r} was not found" in caplog.text
    assert [row["page_id"] for row in collection(Page, "_aggregates").find()] == [other.pk]


@pytest.mark.parametrize(
    "corrupt", [None, pytest.param([], marks=PADS_ARRAYS), {key(TODAY): {"12": "x"}}], ids=str
)
def test_a_refused_document_does_not_block_the_rest(page, caplog, corrupt):
    other = Page().save()
    store(page, slow_data=corrupt)
    for each in (page, other):
        each.slow("Firefox").inc()
    with pytest.raises(RefusedError, match="1 document"):
        flush()
    assert caplog.records[-1].levelno == logging.ERROR
    other.slow.inc()
    flush()
    assert (fresh(other).slow.today, stored(page)["slow_data"]) == (2, corrupt)
    assert collection(Page, "_aggregates").count_documents({}) == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("keys", [[], ["a"]], ids=["plain", "keyed"])
def test_a_write_that_takes_a_buffered_sum_past_64_bits_is_refused(page, sign, keys):
    large = sign * (2**62 + 1)
    with buffered():
        page.visits(browsers=keys).add(large)
        with pytest.raises(InputError, match=r"2\*\*63"):
            page.visits(browsers=keys).add(large)
        page.visits(browsers=keys).inc()
    assert page.visits.today == fresh(page).visits.today == large + 1
    assert page.visits.browsers.today == dict.fromkeys(keys, large + 1)


def test_slots_that_take_their_hour_past_64_bits_are_refused_and_block_nothing(page):
    def work():
        with buffered():
            page.shares.inc()
            for minute in (0, 30):
                page.visits.add(2**62 + 1, NOW.replace(minute=minute))

    with pytest.raises(RefusedError, match=r"2\*\*63"):
        work()
    assert (page.visits.sum, fresh(page).visits.sum, fresh(page).shares.sum) == (0, 0, 1)


def test_writes_on_a_closed_connection_are_reported(page, uri):
    mongoengine.connect(alias="brief", host=uri, appname="brief", uuidRepresentation="standard")
    fresh(page).switch_db("brief").slow.inc()
    mongoengine.disconnect("brief")
    with pytest.raises(RefusedError, match=r"flush\(\) before disconnect\(\)"):
        flush()


def stamps(count, age_days):
    newest = int(ago(age_days).timestamp() * 1e6)
    return {f"w{age_days}x{n}": newest - n for n in range(count)}


@pytest.mark.parametrize(
    ("recent", "old", "kept"),
    [(3, 5, 8), (3, 500, delivery.ALWAYS_KEPT), (40, 9, 40), (1100, 9, delivery.MOST_KEPT)],
)
def test_the_bookkeeping_is_bounded(page, recent, old, kept):
    book = {"seen": stamps(recent, 1) | stamps(old, 8), "flushes": delivery.PRUNE_AFTER}
    store(page, _tracked_writers=book)
    with buffered():
        page.visits.inc()
    book = stored(page)["_tracked_writers"]
    assert (len(book["seen"]), book["flushes"], fresh(page).visits.today) == (kept + 1, 1, 1)


EXITS = {
    "exit": "page.slow.add(7)",
    "in atexit": "import atexit; page.slow.add(3); atexit.register(page.slow.add, 4)",
    "late thread": """
        import threading
        page.slow.add(3)
        threading.Thread(target=lambda: (threading.main_thread().join(), page.slow.add(4))).start()
    """,
    "after the main thread": """
        import threading
        def work():
            threading.main_thread().join()
            for _ in range(7):
                page.slow.inc()
            if Page.objects.get().slow.sum == 7:  # They were sent one by one.
                os._exit(1)
        threading.Thread(target=work).start()
    """,
    "a signal in the middle of a write": """
        import threading
        from mongoengine_tracking._storage.buffer.process import buffer_of
        page.slow.add(7)
        with buffer_of(page.slow._store().locate().collections).merge_lock:
            rival = threading.Thread(target=flush)
            rival.start()
            rival.join(0.2)
            flush()
    """,
    "open block": "block = buffered(); block.__enter__(); page.slow.add(7)",
    "fork": """
        page.slow.add(5)
        if (child := os.fork()) == 0:
            page.slow.add(2)
        else:
            os.waitpid(child, 0)
    """,
    "a fork that ends in os._exit, as RQ's does": """
        page.slow.add(5)
        if (child := os.fork()) == 0:
            page.slow.add(2)
            os._exit(0)
        os.waitpid(child, 0)
    """,
    "SIGTERM during the flush of os._exit, as under Celery": """
        import signal
        from pymongo.collection import Collection
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        def terminated(send):
            return lambda *a, **k: signal.raise_signal(signal.SIGTERM) or send(*a, **k)
        Collection.update_one = terminated(Collection.update_one)
        page.slow.add(7)
        os._exit(0)
    """,
    "SIGTERM as os._exit begins, as under Celery": """
        import signal
        set_handler = signal.signal
        set_handler(signal.SIGTERM, lambda *_: sys.exit(0))
        signal.signal = lambda *a: signal.raise_signal(signal.SIGTERM) or set_handler(*a)
        page.slow.add(7)
        os._exit(0)
    """,
    "a fork that runs none of Python's hooks, as uWSGI's": """
        import ctypes, threading
        from tests.support.helpers import end_pymongo_threads
        with buffered():
            page.visits.inc()
        end_pymongo_threads()
        # Creating the model's indexes would start PyMongo's threads again.
        Page._meta["auto_create_index"] = False
        visits = Page.visits.of(page.pk)
        with buffered():
            visits.add(4)
            assert threading.active_count() == 1
            if (child := ctypes.PyDLL(None).fork()) == 0:
                with buffered():
                    visits.add(2)
                flush()
                os._exit(0)
            os.waitpid(child, 0)
    """,
    "fork in a block": """
        import multiprocessing
        with buffered():
            page.visits.add(5)
            child = multiprocessing.get_context("fork").Process(target=page.visits.add, args=(2,))
            child.start()
            child.join()
    """,
    "multiprocessing": """
        import multiprocessing
        page.slow.add(5)
        child = multiprocessing.get_context("fork").Process(target=page.slow.add, args=(2,))
        child.start()
        child.join()
    """,
    "fork with a full buffer": """
        from mongoengine_tracking._storage.buffer import collection as buffering
        buffering.CAPACITY = 5
        for hour in range(5):
            page.slow.inc(f"2025-01-01 0{hour}:00Z")
        child = os.fork()
        page.slow.inc()
        child and os.waitpid(child, 0)
    """,
    "fork while a thread holds the document": """
        import threading
        held = threading.Event()
        lock = page.slow._store().lock
        page.slow.add(5)
        hold = lambda: (lock.acquire(), held.set(), threading.Event().wait())
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        os.waitpid(child, 0) if (child := os.fork()) else page.slow.add(2)
    """,
}


@needs_fork
@pytest.mark.parametrize("script", EXITS.values(), ids=EXITS)
def test_each_write_lands_once_at_exit(page, uri, script):
    finish(start_script(uri, "page = Page.objects.get()\n" + textwrap.dedent(script)))
    assert fresh(page).slow.sum + fresh(page).visits.sum == 7


@needs_fork
def test_a_forked_childs_set_replaces_what_its_parent_had_buffered(page, uri):
    script = """
        page = Page.objects.get()
        page.slow.add(5)
        wait, sent = os.pipe()
        if child := os.fork():
            flush()
            os.write(sent, b".")
            os.waitpid(child, 0)
        else:
            os.read(wait, 1)
            print(page.slow.sum)
            page.slow.set(1)
            print(page.slow.sum)
    """
    assert finish(start_script(uri, script)).split() == ["5", "1"]


@pytest.mark.parametrize(
    ("script", "is_wrapped"),
    [
        ("with buffered(): page.visits.inc()", False),
        ("page.slow.inc()", True),
        ("configure(flush_on_hard_exit=False); page.slow.inc()", False),
    ],
    ids=["a block", "a timer", "refused"],
)
def test_only_a_process_with_a_flush_timer_wraps_its_hard_exit(page, uri, script, is_wrapped):
    script = f"page, real = Page.objects.get(), os._exit\n{script}\nprint(os._exit is not real)"
    assert finish(start_script(uri, script)).strip() == str(is_wrapped)
    assert fresh(page).slow.sum + fresh(page).visits.sum == 1
