"""Many callers, in several processes, that all charge one account."""

import json
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.support.helpers import fresh, start_script
from tests.support.models import Account

PROCESSES, SECONDS = 8, 20

# For each line of its input, it calls for some seconds in each thread, and prints what that took.
CALLERS = """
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
    threads, way = int(sys.argv[1]), sys.argv[2]

    def call_until(end, with_key):
        calls, pk = [], Account.objects.get().pk
        while time.monotonic() < end:
            tracker = Account.calls.of(pk) if way == "by of(pk)" else Account.objects.get().calls
            if way == "with a breakdown":
                tracker = tracker(endpoints="a")
            CommandCount.sent.count, began = 0, time.monotonic()
            assert tracker.consume(month=10**9, once=uuid.uuid4() if with_key else None)
            calls.append((CommandCount.sent.count, began, time.monotonic()))
        return calls

    for line in sys.stdin:
        seconds, with_key = json.loads(line)
        end = time.monotonic() + seconds
        by_thread = race(threads, lambda _: call_until(end, with_key))
        print(json.dumps([call for calls in by_thread for call in calls]), flush=True)
"""


@pytest.mark.parametrize(("callers", "most_commands"), [(24, 3.5), (64, 5)])
@pytest.mark.parametrize("way", ["as in the manual", "by of(pk)", "with a breakdown"])
def test_many_callers_with_new_keys(db, uri, report, callers, most_commands, way):
    """The target for commands is for the manual's API. Each other way adds a command of its own."""
    account = Account().save()
    account.calls(endpoints="a").inc(once="creates the indexes")

    def run(seconds, with_key):
        for process in processes:
            print(json.dumps([seconds, with_key]), file=process.stdin, flush=True)
        lines = [process.stdout.readline() for process in processes]
        return [Call(*call) for line in lines for call in json.loads(line)]

    with ExitStack() as stack:
        processes = [
            stack.enter_context(start_script(uri, CALLERS, callers // PROCESSES, way))
            for _ in range(PROCESSES)
        ]
        warm_up = run(1, with_key=True)  # It opens the connections.
        plain, keyed = run(SECONDS, with_key=False), run(SECONDS, with_key=True)
    assert fresh(account).calls.sum == 1 + len(warm_up + plain + keyed)

    label = f"{callers} callers of consume, {way}"
    commands = sum(call.commands for call in keyed)
    at_most = most_commands if way == "as in the manual" else None
    report(f"{label}: commands with once", commands, len(keyed), at_most=at_most, unit="  ")
    rates = calls_a_second(plain), calls_a_second(keyed)
    report(f"{label}: calls a second, without once / with", *rates, at_most=4, unit="  ")
    report(f"{label}: slowest, with once / without", slowest(keyed), slowest(plain), unit="s ")


class Call(NamedTuple):
    commands: int
    start: float
    end: float


def calls_a_second(calls):
    return len(calls) / (max(call.end for call in calls) - min(call.start for call in calls))


def slowest(calls):
    return max(call.end - call.start for call in calls)
