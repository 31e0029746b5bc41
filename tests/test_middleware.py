"""Counting requests."""

import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from mongoengine_tracking import flush
from mongoengine_tracking.events import LiveCounter
from mongoengine_tracking.web import AsgiLiveStats, LiveStats
from tests.support.helpers import finish, start_python, utc
from tests.support.servers import free_port, wait_until


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def live(db, clock):
    clock(utc("2100-01-01 12:00"))  # In the future, or the server would expire the counts.
    return LiveCounter("requests", buffer_seconds=3600)


def test_wsgi_responses_pass_through_untouched(live):
    stream = iter([b"a", b"b"])
    assert LiveStats(lambda environ, start: stream, live)({}, None) is stream
    with pytest.raises(ZeroDivisionError):
        LiveStats(lambda environ, start: 1 / 0, live)({}, None)
    assert live.last_minutes(1) == [2]


def test_asgi_counts_http_only_and_flushes_at_shutdown(live, db):
    calls, seen = (
        [({"type": kind}, object(), object()) for kind in ("http", "websocket", "lifespan")],
        [],
    )

    async def app(*call):
        seen.append(call)

    for call in calls:
        asyncio.run(AsgiLiveStats(app, live)(*call))
    assert (seen, db.live_counters.count_documents({})) == (calls, 1)
    assert live.last_minutes(1) == [1]


def test_with_the_database_down_a_request_opens_no_connection(proxy, live, monkeypatch):
    proxy.go_away()
    connecting, connect = set(), socket.socket.connect
    monkeypatch.setattr(
        socket.socket,
        "connect",
        lambda *args: connecting.add(threading.current_thread()) or connect(*args),
    )
    app = LiveStats(lambda environ, start: [b"ok"], live)
    assert [app({}, None) for _ in range(100)] == [[b"ok"]] * 100
    assert threading.current_thread() not in connecting

    async def lifespan(*_):
        pass

    asyncio.run(AsgiLiveStats(lifespan, live)({"type": "lifespan"}, None, None))
    proxy.come_back()
    flush()
    assert live.last_minutes(1) == [100]


def test_without_a_connection_requests_are_served_and_the_log_is_not_flooded(caplog):
    app = LiveStats(lambda environ, start: [b"ok"], LiveCounter("requests", alias="undefined"))
    assert [app({}, None) for _ in range(3)] == [[b"ok"]] * 3
    assert len(caplog.records) == 1


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
def test_gunicorn_counts_every_request(db, uri, clock, preload):
    port = free_port()
    arguments = ["-m", "gunicorn", "-w", "2", "-b", f"127.0.0.1:{port}", *preload]
    process = start_python(uri, *arguments, "tests.support.wsgi:app")

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def request(_):
        with urlopen(f"http://127.0.0.1:{port}/", timeout=60) as response:
            return response.read()

    try:
        wait_until(listening)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(request, range(2000))) == {b"ok"}
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process)
    clock(max(db.live_counters.distinct("expires_at")).isoformat())
    assert LiveCounter("gunicorn", minutes=120).last_minutes().sum == 2000
