"""Ratios within one run. Every contender takes its turn in each round, and medians are compared."""

import gc
import os
import platform
import subprocess
import sys
import time
from statistics import mean, median
from typing import NamedTuple

import pytest

from mongoengine_tracking import configure
from tests.benchmarks.tables import Section

MACHINE = pytest.StashKey[str]()
SECTIONS = pytest.StashKey[list[Section]]()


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
def _real_server(db, embedded, pytestconfig):
    if embedded:
        pytest.skip("The embedded server runs in this process, so its CPU time would count")
    server = db.client.server_info()
    pytestconfig.stash[MACHINE] = (
        f"Python {platform.python_version()} on {platform.machine()}, MongoDB "
        f"{server['version']} built for {server['buildEnvironment']['target_arch']}"
    )


class Costs(NamedTuple):
    """What one call of each contender costs. Times are medians, and commands are an average."""

    cpu: dict  # Microseconds of the client's CPU time.
    wall: dict  # Microseconds.
    commands: dict


@pytest.fixture
def measure(commands):
    """Return the `Costs` of contenders, each of which is an action and its calls in one turn."""

    def take_turn(action, calls):
        gc.collect(1)
        with commands() as sent:
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(calls):
                action()
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return cpu / calls * 1e6, wall / calls * 1e6, len(sent) / calls

    def run(contenders, *, rounds, warm_ups=1, before_round=lambda: None):
        turns = {name: [] for name in contenders}
        for number in range(warm_ups + rounds):
            before_round()
            for name in reversed(contenders) if number % 2 else contenders:
                turns[name].append(take_turn(*contenders[name]))
        costs = Costs({}, {}, {})
        for name in contenders:
            cpu, wall, sent = zip(*turns[name][warm_ups:], strict=True)
            costs.cpu[name], costs.wall[name] = median(cpu), median(wall)
            costs.commands[name] = mean(sent)
            # pytest shows these lines if the test fails, or with `-rP`.
            print(f"{name}: {median(cpu):,.1f} µs of CPU time, {median(wall):,.1f} µs of wall time")
        return costs

    return run


@pytest.fixture(scope="module", autouse=True)
def section(request):
    """Each module is one section of docs/performance.md, whose heading is its `HEADING`."""
    section, start = Section(request.module.HEADING), time.monotonic()
    request.config.stash.setdefault(SECTIONS, []).append(section)
    yield section
    section.seconds = time.monotonic() - start


@pytest.fixture
def report(section):
    return section.report


@pytest.fixture
def tabulate(section):
    return section.tabulate


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test on its floors only when it ends, so that all of its figures are printed."""
    failures = item.funcargs["section"].failures
    failures.clear()
    yield
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def pytest_terminal_summary(terminalreporter, config):
    if MACHINE not in config.stash:
        return
    terminalreporter.section("benchmark")
    terminalreporter.write_line(config.stash[MACHINE])
    for section in config.stash[SECTIONS]:
        terminalreporter.write_line("\n".join(["", *section.lines()]))
