"""Many callers, in several processes, that all charge one account."""

import json
from contextlib import ExitStack, contextmanager
from statistics import mean
from typing import NamedTuple

import pytest

from tests.benchmarks.tables import shown
from tests.support.helpers import fresh, start_script
from tests.support.models import Account

HEADING = "Many callers on one account"
PROCESSES, CALLERS, SECONDS = 8, (24, 64), 10
# For each way of calling, the floors and the goals of its commands with 24 and with 64 callers.
# The goals are for the manual's API. Each other way adds a command of its own.
WAYS = {
    "loaded": {"floor": (3.3, 5.5), "goal": (3.5, 5)},
    "through `of(pk)`": {},
    "loaded, with an aggregate key": {},
}

# For each line of its input, it calls for some seconds in each thread, and prints what that took.
SCRIPT = """
    import json, threading, time, uuid
    from pymongo import monitoring
    from tests.support.helpers import race

    class CommandCount(monitoring.CommandListener):
        sent = threading.local()
        def started(self, event):
            self.sent.count = getattr(self.sent, "count", 0) + 1
        succeeded = failed = lambda self, event: None

    mongoengine.disconnect()
    mongoengine.connect(
        host=os.environ["MONGODB_URI"],
        uuidRepresentation="standard",
        event_listeners=[CommandCount()],
    )

    def call_until(end, way, with_key):
        calls, pk = [], Account.objects.get().pk
        while time.monotonic() < end:
            tracker = Account.calls.of(pk) if "of(pk)" in way else Account.objects.get().calls
            if "aggregate key" in way:
                tracker = tracker(endpoints="a")
            CommandCount.sent.count, began = 0, time.monotonic()
            assert tracker.consume(month=10**9, once=uuid.uuid4() if with_key else None)
            calls.append((CommandCount.sent.count, began, time.monotonic()))
        return calls

    for line in sys.stdin:
        threads, seconds, way, with_key = json.loads(line)
        end = time.monotonic() + seconds
        by_thread = race(threads, lambda _: call_until(end, way, with_key))
        print(json.dumps([call for calls in by_thread for call in calls]), flush=True)
"""


class Call(NamedTuple):
    commands: int
    start: float
    end: float


def calls_a_second(calls):
    return len(calls) / (max(call.end for call in calls) - min(call.start for call in calls))


def slowest(calls):
    return round(max(call.end - call.start for call in calls), 1)


@pytest.fixture
def run(uri):
    """Return a function that has all of the processes call for some seconds."""

    def run(callers, seconds, way, *, with_key):
        order = json.dumps([callers // PROCESSES, seconds, way, with_key])
        for process in processes:
            print(order, file=process.stdin, flush=True)
        lines = [process.stdout.readline() for process in processes]
        return [Call(*call) for line in lines for call in json.loads(line)]

    with ExitStack() as stack:
        processes = [stack.enter_context(start_script(uri, SCRIPT)) for _ in range(PROCESSES)]
        yield run


@contextmanager
def new_account():
    account = Account().save()
    account.calls(endpoints="a").inc(once="creates the indexes")
    yield account
    account.delete()


def test_many_callers_with_new_keys(run, report, tabulate):
    with new_account():
        run(max(CALLERS), 1, "loaded", with_key=True)  # This opens the connections.

    for way, bounds in WAYS.items():
        plain, keyed = [], []
        for callers in CALLERS:
            with new_account() as account:
                plain.append(run(callers, SECONDS, way, with_key=False))
                keyed.append(run(callers, SECONDS, way, with_key=True))
                assert fresh(account).calls.sum == 1 + len(plain[-1]) + len(keyed[-1])

        commands = [mean(call.commands for call in calls) for calls in keyed]
        report(f"{way}: commands with `once`", *commands, **bounds)
        shares = [calls_a_second(a) / calls_a_second(b) for a, b in zip(keyed, plain, strict=True)]
        label = f"{way}: calls a second with `once` / without"
        report(label, *shares, floor=1 / 3, goal=1 / 4, at_least=True)
        tabulate(
            {
                "The account is": way,
                "Calls a second with `once`": [round(calls_a_second(calls)) for calls in keyed],
                "Calls a second without": [round(calls_a_second(calls)) for calls in plain],
                "Slowest call with `once`": shown([slowest(calls) for calls in keyed], "s"),
                "Slowest call without": shown([slowest(calls) for calls in plain], "s"),
            }
        )
