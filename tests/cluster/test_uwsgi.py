"""uWSGI forks its workers without running any of Python's hooks."""

import os
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.helpers import ROOT, race, written
from tests.support.models import Site
from tests.support.servers import free_port, wait_until


@pytest.mark.parametrize(
    ("flags", "at_import"),
    [("", ""), ("--threads 4", ""), ("", "1000")],
    ids=["without threads", "with threads", "after the master has counted"],
)
def test_four_workers_store_every_buffered_count(db, uri, tmp_path, flags, at_import):
    port, log = free_port(), tmp_path / "uwsgi.log"

    def get():
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request("GET", "/")
            response = connection.getresponse()
            assert response.status == 200
            return response.read()
        finally:
            connection.close()

    command = [Path(sys.executable).with_name("uwsgi"), "--virtualenv", sys.prefix]
    command += f"--http-socket 127.0.0.1:{port} --master --processes 4 {flags}".split()
    command += ["--module", "tests.cluster.uwsgi_app", "--pythonpath", ROOT, "--need-app"]
    written.add("*")
    environment = os.environ | {"MONGODB_URI": uri, "COUNT_AT_IMPORT": at_import}
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stderr=output)
    try:
        wait_until(lambda: "spawned uWSGI worker 4" in log.read_text() or server.poll(), 90)
        assert server.poll() is None, log.read_text()
        pids = race(8, lambda _: [get() for _ in range(50)])
        # A worker that is still ending its last request skips Python's exit handlers.
        wait_until(lambda: log.read_text().count("=> generated") == 400, 90)
        site = Site.objects.get()
        assert len({pid for some in pids for pid in some}) > 1
        assert (site.visits.sum, site.visits.browsers.sum) == (400, {"firefox": 400})
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(90)
    assert site.reload().slow.sum == 400 + int(at_import or 0)
