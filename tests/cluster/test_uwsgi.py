"""uWSGI forks its workers without running any of Python's hooks."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from mongoengine_tracking.events import Rollup
from tests.support.helpers import ROOT, race, written
from tests.support.models import Site
from tests.support.servers import free_port, wait_until


@contextmanager
def uwsgi(uri, log, flags, **environment):
    """Serve the application with four workers, and give its port. Each must end by itself."""
    port = free_port()
    command = [Path(sys.executable).with_name("uwsgi"), "--virtualenv", sys.prefix]
    command += f"--http-socket 127.0.0.1:{port} --master --processes 4 {flags}".split()
    command += ["--module", "tests.cluster.uwsgi_app", "--pythonpath", ROOT, "--need-app"]
    written.add("*")
    environment = os.environ | {"MONGODB_URI": uri} | environment
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stderr=output)
    try:
        wait_until(lambda: "spawned uWSGI worker 4" in log.read_text() or server.poll(), 90)
        assert server.poll() is None, log.read_text()
        yield port
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(90)
    assert "NO MERCY" not in log.read_text()  # What uWSGI logs as it kills a worker.


def send(port, method, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, "/", body)
        response = connection.getresponse()
        assert response.status == (200 if method == "GET" else 202)
        return response.read()
    finally:
        connection.close()


def wait_for_requests_to_end(log, count):
    """A worker that is still ending its last request skips Python's exit handlers."""
    wait_until(lambda: log.read_text().count("=> generated") == count, 90)


@pytest.mark.parametrize(
    ("flags", "at_import"),
    [("", ""), ("--threads 4", ""), ("", "1000")],
    ids=["without threads", "with threads", "after the master has counted"],
)
def test_four_workers_store_every_buffered_count(db, uri, tmp_path, flags, at_import):
    log = tmp_path / "uwsgi.log"
    with uwsgi(uri, log, flags, COUNT_AT_IMPORT=at_import) as port:
        pids = race(8, lambda _: [send(port, "GET") for _ in range(50)])
        wait_for_requests_to_end(log, 400)
        site = Site.objects.get()
        assert len({pid for some in pids for pid in some}) > 1
        assert (site.visits.sum, site.visits.browsers.sum) == (400, {"firefox": 400})
    assert site.reload().slow.sum == 400 + int(at_import or 0)


@pytest.mark.parametrize("flags", ["", "--threads 4"], ids=["without threads", "with threads"])
def test_the_workers_of_a_collector_stop_when_they_are_asked(db, uri, tmp_path, flags):
    log = tmp_path / "uwsgi.log"
    with uwsgi(uri, log, f"--callable events {flags}") as port:
        race(4, lambda _: send(port, "POST", '{"type": "click", "eventId": "buy"}'))
        wait_for_requests_to_end(log, 4)
    assert Rollup("clicks").total.sum == 4
