"""Ratios within one run. Every contender takes its turn in each round, and medians are compared."""

import gc
import os
import platform
import subprocess
import sys
import time
from statistics import median

import pytest

from mongoengine_tracking import configure
from tests.support.helpers import ROOT

_lines = []


@pytest.fixture(autouse=True)
def clock():
    """Leave the clock running: a stopped one costs more than a buffered write."""
    configure(timezone="America/New_York")


# Spins at the lowest priority until its parent goes, or for three hours.
KEEP_AWAKE = """
import os, time
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
parent, end = os.getppid(), time.monotonic() + 3 * 3600
while os.getppid() == parent and time.monotonic() < end:
    for _ in range(10**6):
        pass
"""


@pytest.fixture(scope="session")
def server(request):
    """Give the client a core to itself that never sleeps, unless SHARED_CORES is set.

    Otherwise the server and the hypervisor empty that core's caches during each wait, and the
    same client code costs more CPU time the slower the server is.
    """
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    if len(cores) < 2 or os.environ.get("SHARED_CORES"):
        yield request.getfixturevalue("own_server")
        return
    os.sched_setaffinity(0, cores - {max(cores)})  # The server inherits this.
    uri = request.getfixturevalue("own_server")
    os.sched_setaffinity(0, {max(cores)})
    with subprocess.Popen([sys.executable, "-c", KEEP_AWAKE]) as spinner:
        yield uri
        spinner.kill()


@pytest.fixture(autouse=True)
def _real_server(db, embedded):
    if embedded:
        pytest.skip("The embedded server runs in this process, so its CPU time would count")
    if not _lines:
        server = db.client.server_info()
        _lines.append(
            f"Python {platform.python_version()} on {platform.machine()}, MongoDB "
            f"{server['version']} built for {server['buildEnvironment']['target_arch']}"
        )


@pytest.fixture
def measure():
    """Return each contender's median microseconds a call, of client CPU time unless told."""

    def run(contenders, *, rounds, timer=time.process_time):
        samples = {name: [] for name in contenders}
        for number in range(rounds + 1):
            turns = list(contenders.items())
            for name, (action, calls) in turns[:: -1 if number % 2 else 1]:
                gc.collect(1)
                start = timer()
                for _ in range(calls):
                    action()
                samples[name].append((timer() - start) / calls * 1e6)
        return {name: median(values[1:]) for name, values in samples.items()}  # After a warm-up.

    return run


@pytest.fixture
def costs(db):
    """Print what one call costs the server and the client in CPU time, and the bytes received."""

    def used():
        status = db.command("serverStatus")
        cpu = status["extra_info"]["user_time_us"] + status["extra_info"]["system_time_us"]
        return cpu / 1000, status["network"]["bytesOut"] / 1000

    def line(label, action, calls):
        idle, before, start = used(), used(), time.process_time()
        for _ in range(calls):
            action()
        client, after = (time.process_time() - start) * 1000, used()
        # Asking costs something too, and `before - idle` is how much.
        server, kilobytes = (c - b - (b - a) for a, b, c in zip(idle, before, after, strict=True))
        _lines.append(
            f"    {label:<12} server {server / calls:8.1f} ms, client {client / calls:7.1f} ms, "
            f"{kilobytes / calls:8.1f} kB"
        )

    return line


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    """The environment in which a script imports release 0.2.0, taken from the git history."""
    folder = tmp_path_factory.mktemp("release")
    export = ["git", "-C", ROOT, "archive", "-o", folder / "src.tar", "31ee5ed", "src"]
    subprocess.run(export, check=True)
    subprocess.run(["tar", "-xf", "src.tar"], cwd=folder, check=True)
    return {"PYTHONPATH": os.pathsep.join([str(folder / "src"), str(ROOT)])}


@pytest.fixture
def report():
    """Print a ratio and, given `at_most`, hold it to that. All are printed before any fails."""
    misses = []

    def line(label, cost, base, *, at_most=None, unit="µs"):
        def shown(ratio):
            return f"1/{1 / ratio:.3g}" if 0 < ratio < 0.4 else f"{ratio:.2f}"

        target = f"(at most {shown(at_most)})" if at_most else ""
        _lines.append(
            f"{label:<72}{cost:9.1f} /{base:9.1f} {unit} = {shown(cost / base):<7}{target}"
        )
        if at_most and cost / base > at_most:
            misses.append(_lines[-1])

    yield line
    assert not misses


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("benchmark")
    for line in _lines:
        terminalreporter.write_line(line)
