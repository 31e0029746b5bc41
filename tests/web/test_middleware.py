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
from tests.support.helpers import finish, start_python
from tests.support.servers import free_port, wait_until


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def live(db):
    return LiveCounter("requests", buffer_seconds=3600)


def test_wsgi_responses_pass_through_untouched(live):
    stream = iter([b"a", b"b"])
    assert LiveStats(lambda environ, start: stream, live)({}, None) is stream
    with pytest.raises(ZeroDivisionError):
        LiveStats(lambda environ, start: 1 / 0, live)({}, None)
    assert live.last_minutes(1) == [2]


def test_asgi_counts_http_only_and_passes_calls_on_untouched(live):
    calls, seen = [({"type": kind}, object(), object()) for kind in ("http", "websocket")], []

    async def app(*call):
        seen.append(call)

    for call in calls:
        asyncio.run(AsgiLiveStats(app, live)(*call))
    assert (seen, live.last_minutes(1)) == (calls, [1])


async def with_lifespan(scope, receive, send):
    for _ in range(2):
        await send({"type": f"{(await receive())['type']}.complete"})


async def like_django(scope, receive, send):
    raise ValueError("Only HTTP")


async def failing_to_start(scope, receive, send):
    await receive()
    raise ZeroDivisionError


def run_lifespan(app, live):
    events, sent = [{"type": "lifespan.startup"}, {"type": "lifespan.shutdown"}], []

    async def receive():
        return events.pop(0)

    async def send(event):
        sent.append(event["type"])

    asyncio.run(AsgiLiveStats(app, live)({"type": "lifespan"}, receive, send))
    return sent


@pytest.mark.parametrize("app", [with_lifespan, like_django])
def test_asgi_flushes_at_shutdown(live, db, app):
    live.inc()
    assert run_lifespan(app, live) == ["lifespan.startup.complete", "lifespan.shutdown.complete"]
    assert db.live_counters.count_documents({}) == 1


def test_what_the_app_counts_while_it_shuts_down_is_stored_before_the_server_hears(live, db):
    events, stored = [{"type": "lifespan.shutdown"}, {"type": "lifespan.startup"}], []

    async def app(scope, receive, send):
        for _ in range(2):
            event = await receive()
            live.inc()
            await send({"type": f"{event['type']}.complete"})

    async def receive():
        return events.pop()

    async def send(event):
        stored[:] = db.live_counters.distinct("count_data")

    asyncio.run(AsgiLiveStats(app, live)({"type": "lifespan"}, receive, send))
    assert [list(hours.values()) for hours in stored[0].values()] == [[2]]


def test_an_apps_failure_to_start_is_not_hidden(live):
    with pytest.raises(ZeroDivisionError):
        run_lifespan(failing_to_start, live)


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
    run_lifespan(with_lifespan, live)
    proxy.come_back()
    flush()
    assert live.last_minutes(1) == [100]


def test_without_a_connection_requests_are_served_and_the_log_is_not_flooded(caplog):
    app = LiveStats(lambda environ, start: [b"ok"], LiveCounter("requests", alias="undefined"))
    assert [app({}, None) for _ in range(3)] == [[b"ok"]] * 3
    assert len(caplog.records) == 1


def serve(uri, port, requests, *arguments, status=0):
    """Start a server, send it some requests, and stop it as a supervisor would."""
    process = start_python(uri, "-m", *arguments)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def request(_):
        with urlopen(f"http://127.0.0.1:{port}/", timeout=60) as response:
            return response.read()

    try:
        wait_until(listening)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(request, range(requests))) == {b"ok"}
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process, status)


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
def test_gunicorn_counts_every_request(db, uri, clock, preload):
    port = free_port()
    arguments = ["gunicorn", "-w", "2", "-b", f"127.0.0.1:{port}", *preload]
    serve(uri, port, 2000, *arguments, "tests.support.wsgi:app")
    clock(max(db.live_counters.distinct("expires_at")).isoformat())
    assert LiveCounter("gunicorn", minutes=120).last_minutes().sum == 2000


def test_uvicorn_counts_every_request_of_an_app_that_disconnects_at_shutdown(db, uri, clock):
    port = free_port()
    serve(uri, port, 10, "uvicorn", "--port", port, "tests.web.asgi:app", status=-signal.SIGTERM)
    clock(max(db.live_counters.distinct("expires_at")).isoformat())
    assert LiveCounter("uvicorn", minutes=120).last_minutes().sum == 10
