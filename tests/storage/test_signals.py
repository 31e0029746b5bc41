"""A signal handler may flush, write or raise at any point of a buffered write or of a flush."""

import linecache
import os
import re
import signal
import sys
from contextlib import suppress
from itertools import count

import pytest

from mongoengine_tracking import FlushError, buffered, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from mongoengine_tracking._storage.buffer.process import buffer_of
from mongoengine_tracking._storage.buffer.writes import BufferedWrite
from tests.support.helpers import finish, fresh, start_script
from tests.support.models import Meter, Page
from tests.support.steps import at_step

KEEPS_STATE = r"_storage.*(buffer.\w+|deferring|cache|store)\.py$"

UNDER_ALARMS = """
    import signal

    class Alarm(Exception):
        pass

    def handler(*_):
        global alarms, writing
        try:
            if writing:
                alarms, writing = alarms + 1, False
                if sys.argv[1] == "raise":
                    raise Alarm
                flush()
        finally:  # Not in the loop, since Python ignores what is raised inside a finalizer.
            signal.setitimer(signal.ITIMER_REAL, 0.0007)

    page, alarms, writes, writing = Page.objects.get(), 0, 0, False
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.0007)
    while alarms < 200:
        try:
            writing = True
            page.slow(browsers="a").inc()
            writing = False
            writes += 1
        except Alarm:
            pass
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    flush()
    print(writes, page.slow.sum)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Needs SIGALRM")
@pytest.mark.parametrize(("action", "in_doubt"), [("flush", 0), ("raise", 200)])
def test_real_signals_leave_only_the_interrupted_writes_in_doubt(page, uri, action, in_doubt):
    writes, own = map(int, finish(start_script(uri, UNDER_ALARMS, action)).split())
    assert writes <= own <= fresh(page).slow.sum == page.slow.browsers("a").sum <= writes + in_doubt


class Alarm(BaseException):
    pass


def alarm():
    raise Alarm


def interrupted(point, handler, call):
    """Run a handler before one of the lines of the buffer's or the cache's code that a call runs.

    That covers calls, loops and branches, wherever a version of Python may run a signal's handler.
    Return whether the call had that many lines.
    """
    points = count()

    def trace(frame, event, _):
        path = frame.f_code.co_filename
        if not re.search(KEEPS_STATE, path):
            return None
        # Python itself must release a lock at the end of a `with` statement.
        is_with = linecache.getline(path, frame.f_lineno or 0).lstrip().startswith("with ")
        if event == "line" and not is_with and next(points) == point:
            handler()
        return trace

    earlier_trace = sys.gettrace()
    with suppress(Alarm):
        try:
            sys.settrace(trace)
            call()
        finally:
            sys.settrace(earlier_trace)
    return next(points) > point


@pytest.fixture(autouse=True)
def _no_background_retries(monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)


@pytest.mark.parametrize("handler", ["flush", "write", "raise"])
@pytest.mark.parametrize("keys", [[], ["a", "b"]], ids=["plain", "keyed"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["the first write", "a later one"])
def test_every_point_of_a_write(page, handler, keys, earlier):
    write = page.slow(referrers=keys).inc
    action = {"flush": flush, "write": write, "raise": alarm}[handler]
    total = 0
    for point in count():
        for _ in range(earlier):
            write()
        was_reached = interrupted(point, action, write)
        if handler == "flush" and was_reached:
            assert fresh(page).slow.sum >= total + earlier, point
        flush()
        stored = fresh(page).slow.sum
        added, total = stored - total - earlier, stored
        if not was_reached:
            break
        assert added in {"flush": [1], "write": [2], "raise": [0, 1]}[handler], point
        # Only a write whose handler raised may be missing from the instance.
        assert total - page.slow.sum in ([0, added] if handler == "raise" else [0]), point
        page.reload()
    assert point > 40
    assert page.slow.referrers.sum == dict.fromkeys(keys, total)


def test_a_handlers_own_write_counts_wherever_it_raises(page):
    for point in count():
        if not interrupted(point, lambda: (page.slow.add(1000), alarm()), page.slow.inc):
            break
    assert page.reload().slow.sum // 1000 == point > 30


@pytest.mark.parametrize("handler", ["flush", "write", "raise"])
def test_every_point_of_a_flush(page, handler):
    write, runs = page.slow(referrers="a").inc, []
    action = {"flush": flush, "write": write, "raise": alarm}[handler]
    for point in count():
        write()
        was_reached = interrupted(point, lambda: (runs.append(1), action()), flush)
        flush()
        if not was_reached:
            break
    assert len(runs) == point > 200
    total = point + 1 + (point if handler == "write" else 0)
    assert page.slow.sum == fresh(page).slow.sum == page.slow.referrers("a").sum == total
    assert buffer_of(page.slow._store().locate().collections).size == 0


def interrupt_merging(monkeypatch, handler):
    """Run a handler once, in the middle of the next buffered write."""
    add = BufferedWrite.add

    def interrupted_add(*arguments):
        monkeypatch.setattr(BufferedWrite, "add", add)
        handler()
        return add(*arguments)

    monkeypatch.setattr(BufferedWrite, "add", interrupted_add)


def test_a_handler_that_writes_flushes_and_raises_loses_nothing_of_its_own(page, monkeypatch):
    def handler():
        with buffered():
            page.visits.add(10)
        page.slow.add(100)
        flush()
        alarm()

    page.slow.inc()
    interrupt_merging(monkeypatch, handler)
    with pytest.raises(Alarm):
        page.slow.add(1000)
    assert (fresh(page).visits.sum, fresh(page).slow.sum) == (10, 101)


def test_a_second_signal_loses_none_of_the_first_handlers_writes(page, monkeypatch):
    def handler():
        page.slow.add(10)
        flush()
        page.slow.add(100)

    interrupt_merging(monkeypatch, handler)
    with at_step(0, alarm), pytest.raises(Alarm):
        page.slow.inc()
    assert page.reload().slow.sum == 111


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork")
def test_a_child_that_a_handler_forks_sends_its_own_writes_and_no_others(page, uri):
    script = """
        import warnings
        from mongoengine_tracking._storage.buffer.writes import BufferedWrite

        def handler(*arguments):
            BufferedWrite.add = add
            page.slow.add(10)
            warnings.simplefilter("ignore")
            if os.fork() == 0:
                with buffered():
                    page.visits.add(100)
                print(Page.objects.get().visits.sum, flush=True)
                os._exit(0)
            os.wait()
            return add(*arguments)

        page, add = Page.objects.get(), BufferedWrite.add
        BufferedWrite.add = handler
        page.slow.inc()
    """
    assert finish(start_script(uri, script)).strip() == "100"
    assert (fresh(page).slow.sum, fresh(page).visits.sum) == (11, 100)


def test_a_handler_may_read_but_not_replace_counts(page, monkeypatch):
    def handler():
        assert Page.slow.of(page.pk).sum == 0
        with pytest.raises(FlushError, match="after the handler has returned"):
            page.slow.set(5)

    page.slow.inc()
    interrupt_merging(monkeypatch, handler)
    page.slow.inc()
    assert page.reload().slow.sum == 2


@pytest.mark.parametrize("tracker", ["slow", "visits"], ids=["with a timer", "in a block"])
def test_a_handler_that_ends_the_process_sends_what_is_buffered(page, uri, tracker):
    script = """
        from contextlib import nullcontext
        from mongoengine_tracking._storage.buffer.writes import BufferedWrite

        def handler(*_):
            BufferedWrite.add = add
            counter.add(10)
            flush()
            os._exit(0)

        counter, add = getattr(Page.objects.get(), sys.argv[1]), BufferedWrite.add
        with buffered() if sys.argv[1] == "visits" else nullcontext():
            counter.inc()
            BufferedWrite.add = handler
            counter.add(100)
    """
    finish(start_script(uri, script, tracker))
    assert getattr(fresh(page), tracker).sum == 11


def test_every_point_of_an_instance_reading_its_own_writes(page):
    for point in count():
        with buffered():
            page.visits.inc()
        was_reached = interrupted(point, alarm, lambda: page.visits.sum)
        assert page.visits.sum == point + 1
        if not was_reached:
            break
    assert fresh(page).visits.sum == point + 1 > 20


def test_every_point_of_adding_a_reading(db):
    latency = Meter().save().latency
    for point in count():
        latency(endpoints="a").observe(1)
        if not interrupted(point, alarm, lambda: latency(endpoints="a").observe(2)):
            break
    assert point < latency.today.readings == latency.endpoints("a").today.readings
