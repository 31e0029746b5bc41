"""A signal handler may flush, write or raise at any point of a buffered write or of a flush."""

import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import mongoengine_tracking
from mongoengine_tracking import buffered, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from mongoengine_tracking._storage.buffer.process import buffer_of
from tests.support.helpers import finish, fresh, start_script
from tests.support.models import Meter

PACKAGE = str(Path(mongoengine_tracking.__file__).parent)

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
def test_real_signals_leave_the_total_the_row_and_the_instance_equal(page, uri, action, in_doubt):
    writes, own = map(int, finish(start_script(uri, UNDER_ALARMS, action)).split())
    assert own == fresh(page).slow.sum == page.slow.browsers("a").sum
    assert writes <= own <= writes + in_doubt


class Alarm(BaseException):
    pass


def alarm():
    raise Alarm


def interrupted(point, handler, call):
    """Run a handler at one of the points in our code at which Python would run a signal's.

    Those are where a function begins and where a built-in returns. Return whether the call had
    that many points.
    """
    points = count()

    def profile(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(PACKAGE)
        # Python ignores an error in a generator that it is closing.
        is_generator = event == "call" and frame.f_code.co_name == "<genexpr>"
        if is_ours and event in ("call", "c_return") and not is_generator and next(points) == point:
            sys.setprofile(None)
            handler()

    with suppress(Alarm):
        try:
            sys.setprofile(profile)
            call()
        finally:
            sys.setprofile(None)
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
        flush()
        added, total = page.slow.sum - total - earlier, page.slow.sum
        if not was_reached:
            break
        assert added in {"flush": [1], "write": [2], "raise": [0, 1]}[handler], point
    assert point > 10
    assert fresh(page).slow.sum == total
    assert page.slow.referrers.sum == dict.fromkeys(keys, total)


@pytest.mark.parametrize("handler", [flush, alarm])
def test_every_point_of_a_flush(page, handler):
    for point in count():
        page.slow(referrers="a").inc()
        was_reached = interrupted(point, handler, flush)
        flush()
        if not was_reached:
            break
    assert page.slow.sum == fresh(page).slow.sum == page.slow.referrers("a").sum == point + 1
    assert buffer_of(page.slow._store().locate().collections).size == 0


def test_every_point_of_an_instance_reading_its_own_writes(page):
    for point in count():
        with buffered():
            page.visits.inc()
        was_reached = interrupted(point, alarm, lambda: page.visits.sum)
        assert page.visits.sum == point + 1
        if not was_reached:
            break
    assert fresh(page).visits.sum == point + 1


def test_every_point_of_adding_a_reading(db):
    latency = Meter().save().latency
    for point in count():
        latency(endpoints="a").observe(1)
        if not interrupted(point, alarm, lambda: latency(endpoints="a").observe(2)):
            break
    assert point < latency.today.readings == latency.endpoints("a").today.readings
