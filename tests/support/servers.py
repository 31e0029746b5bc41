"""Servers that the tests start, on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError

needs_bind = pytest.mark.skipif(not hasattr(ClientSession, "bind"), reason="Needs session.bind()")
PADS_ARRAYS = pytest.mark.mongod("does not refuse a path through an array")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    """Wait for another process or thread, whose clock a test cannot set."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {seconds} s"
        time.sleep(0.05)
    return result


def with_database(uri, name, **options):
    """Return `uri` for another database. The one that it named is kept for logging in only."""
    parts = urlsplit(uri)
    query = parse_qsl(parts.query)
    if "@" in parts.netloc and parts.path.strip("/") and "authsource" not in parts.query.lower():
        query.append(("authSource", parts.path.strip("/")))
    query = urlencode([*query, *options.items()], safe=":,")
    return f"{parts.scheme}://{parts.netloc}/{name}{'?' if query else ''}{query}"


class Process:
    """A `mongod` or a `mongos` from PATH."""

    def __init__(self, folder, *flags, program="mongod"):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.uri = f"mongodb://{self.address}"
        self.log = folder / f"{self.port}.log"
        self.command = [program, "--port", str(self.port), "--bind_ip", "127.0.0.1", *flags]
        self.command += ["--nounixsocket", "--setParameter", "enableTestCommands=1"]
        self.command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
        # On a busy machine most commands count as slow, and logging them makes it busier.
        self.command += ["--slowms", "10000"]
        if program == "mongos":
            self.command += ["--setParameter", "mongosShutdownTimeoutMillisForSignaledShutdown=0"]
        else:
            (folder / str(self.port)).mkdir()
            self.command += ["--dbpath", str(folder / str(self.port))]
            self.command += ["--wiredTigerCacheSizeGB", "0.25"]
            # Tests set their clock to the past, and the server keeps real time. Its TTL monitor
            # would therefore delete a live count that a test has only just written.
            self.command += ["--setParameter", "ttlMonitorEnabled=false"]
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=subprocess.STDOUT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def admin(self, *command, **options):
        with MongoClient(self.uri, directConnection=True, serverSelectionTimeoutMS=5000) as client:
            return client.admin.command(*command, **options)

    def hello(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        try:
            return self.admin("hello")
        except PyMongoError:
            return {}

    def wait(self):
        wait_until(self.hello)


@contextmanager
def mongod(folder, *flags, program="mongod"):
    server = Process(folder, *flags, program=program)
    try:
        yield server
    finally:
        server.kill()
