"""With the server away, buffering costs no waiting, and an exit is quick and says what it lost."""

import socket
import time

import pytest
from pymongo.collection import Collection
from pymongo.errors import AutoReconnect, ServerSelectionTimeoutError

from mongoengine_tracking import FlushError, PartialWriteError, flush
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.support.helpers import ago, finish, fresh, race, start_script, wait_for_output
from tests.support.models import Site


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def away():
    """The address of a port of our own, on which nothing listens. PyMongo waits 30 s for it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"mongodb://127.0.0.1:{closed.getsockname()[1]}/away"


FIRST_WRITES = {
    "of": "Page.slow.of('a' * 24).inc()",
    "keyed": "Page.slow.of('a' * 24)('Firefox').inc()",
    "upsert": "Page.slow.upsert(url='/')('Firefox').inc()",
    "instance": """Page.from_json('{"_id": {"$oid": "%s"}}' % ('a' * 24)).slow.inc()""",
    "block": "(block := buffered()).__enter__(); Page.visits.upsert(url='/').inc()",
}


@pytest.mark.parametrize("write", FIRST_WRITES.values(), ids=FIRST_WRITES)
def test_the_first_buffered_write_of_a_process_does_not_wait(away, write):
    script = f"""
        import signal, time
        began = time.monotonic()
        {write}
        print(time.monotonic() - began, flush=True)
        signal.raise_signal(signal.SIGKILL)
    """
    process = start_script(away, script)
    output, errors = wait_for_output(process, 90)
    assert output, errors
    assert float(output) < 10


@pytest.mark.parametrize("ending", ["sys.exit(3)", "os._exit(3)"])
def test_an_exit_logs_what_is_unsent_and_then_does_not_wait(away, ending):
    script = f"""
        import logging, time
        logging.basicConfig(format="%(created)f %(message)s")
        class Hit(Tracking, mongoengine.Document):
            slow = track(buffer_seconds=3600)
        for amount, model in enumerate((Page, Site, Hit), 71):
            model.slow.of("a" * 24).add(amount)
        logging.error("Leaving")
        {ending}
    """
    lines = finish(start_script(away, script), status=3).splitlines()
    assert [line.partition(" ")[2].split()[0] for line in lines] == [
        *["Leaving", "Exiting", "Exiting", "Exiting"],
        *["The"] * 3,
    ]
    for amount, unsent, lost in zip((71, 72, 73), lines[1:4], lines[4:], strict=True):
        assert f"slow {amount} at" in unsent
        assert lost.endswith("are lost.")
    assert float(lines[-1].split()[0]) - float(lines[0].split()[0]) < 20


def test_threads_that_meet_a_full_buffer_share_one_attempt(db, monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)
    monkeypatch.setattr(buffering, "CAPACITY", 5)
    site, attempts = Site().save(), []
    for hours in range(5):
        site.slow.inc(ago(hours=hours))

    def no_server(*_, **__):
        attempts.append(1)
        time.sleep(1.5)
        raise ServerSelectionTimeoutError("No server")

    def write(_):
        with pytest.raises(FlushError, match=r"not counted.*No server"):
            Site.slow.of(site.pk).inc()

    with pytest.MonkeyPatch.context() as patch:
        for method in ("bulk_write", "update_one"):
            patch.setattr(Collection, method, no_server)
        race(4, write)
    flush()
    assert (len(attempts), fresh(site).slow.sum) == (1, 5)


def test_a_keyed_write_whose_reply_is_lost_says_what_may_have_been_applied(proxy):
    site = Site().save()
    proxy.fail("site", "reply")
    with pytest.raises(PartialWriteError, match="may have been changed") as caught:
        site.visits("Firefox").inc()
    assert isinstance(caught.value.__cause__, AutoReconnect)
    assert (fresh(site).visits.sum, site.visits.browsers.sum) == (1, {})


def test_failed_attempts_keep_no_earlier_errors_in_memory(away):
    script = """
        import gc, signal
        from pymongo.errors import ServerSelectionTimeoutError
        Page.slow.of('a' * 24).inc()
        for _ in range(6):
            try:
                flush()
            except FlushError:
                gc.collect()
                kept = sum(isinstance(o, ServerSelectionTimeoutError) for o in gc.get_objects())
                print(kept, flush=True)
        signal.raise_signal(signal.SIGKILL)
    """
    process = start_script(f"{away}?serverSelectionTimeoutMS=1", script)
    kept = [int(count) for count in wait_for_output(process, 90)[0].split()]
    assert len(kept) == 6
    assert max(kept) <= 3
