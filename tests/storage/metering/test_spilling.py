"""Of the callers that find a ledger full, one spills the ledger and the others wait."""

from datetime import datetime
from types import SimpleNamespace

import pytest

from mongoengine_tracking._storage.ledger import ledger
from mongoengine_tracking._storage.writing import contention
from tests.support.helpers import fresh, race, store, stored
from tests.support.models import Account
from tests.support.steps import EVERY_COMMAND, at_step, killed_at

FULL = ledger.MAX_LEDGER_ENTRIES
CALLS = {
    "add": lambda calls: calls.inc(once="second"),
    "consume": lambda calls: calls.consume(day=99, once="second"),
    "refund": lambda calls: calls.refund(0),
}


@pytest.fixture
def calls(account, monkeypatch):
    """A counter whose ledger is full."""
    monkeypatch.setattr(ledger, "CLAIM_MILLISECONDS", 3_600_000)  # However slow the machine is.
    assert all(account.calls.inc(once=n) for n in range(FULL))
    return account.calls


@pytest.fixture
def instead_of_waiting(monkeypatch):
    """`instead_of_waiting(action)` has a caller that would sleep run the action."""

    def replace_sleep(action):
        clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda seconds: action())
        monkeypatch.setattr(contention, "time", clock)

    return replace_sleep


@pytest.mark.parametrize("name", CALLS)
def test_a_caller_waits_for_a_spill_and_does_not_repeat_it(
    account, db, calls, instead_of_waiting, name
):
    assert killed_at(2, lambda: calls.inc(once="first"))  # It has claimed the spill.
    spilled_while_waiting = []

    def finish_the_first_call():
        spilled_while_waiting.append(db.account_once.count_documents({}))
        assert calls.inc(once="first")

    instead_of_waiting(finish_the_first_call)
    assert CALLS[name](Account.calls.of(account.pk))
    assert spilled_while_waiting == [0]
    assert fresh(account).calls.sum == FULL + (0 if name == "refund" else 2)
    assert "claim" not in stored(account)["calls_once"]


@pytest.mark.parametrize("year", [2001, 2999], ids=["long ago", "by a clock that was ahead"])
def test_the_claim_of_a_caller_that_died_lapses(account, calls, instead_of_waiting, year):
    assert killed_at(2, lambda: calls.inc(once="first"))
    instead_of_waiting(lambda: store(account, calls_once__claim__at=datetime(year, 1, 1)))
    assert [calls.inc(once=key) for key in ("second", "first", 0)] == [True, True, False]


def test_of_two_callers_that_read_a_full_ledger_one_gets_the_claim(
    account, db, calls, instead_of_waiting
):
    other, spilled_while_waiting = Account.calls.of(account.pk), []

    def finish_the_other_call():
        spilled_while_waiting.append(db.account_once.count_documents({}))
        assert other.inc(once="other")

    instead_of_waiting(finish_the_other_call)
    with at_step(1, lambda: killed_at(2, lambda: other.inc(once="other")), EVERY_COMMAND):
        assert calls.inc(once="mine")
    assert (spilled_while_waiting, fresh(account).calls.sum) == ([0], FULL + 2)


def test_a_stale_instance_does_not_wait_for_its_own_claim(account, calls, instead_of_waiting):
    Account.calls.of(account.pk).inc("2025-06-14")
    instead_of_waiting(lambda: pytest.fail("It waited"))
    assert calls.consume(month=99, once="new")["month"].used == FULL + 2


def test_nobody_waits_for_the_claim_of_a_call_that_was_declined(account, calls, instead_of_waiting):
    Account.calls.of(account.pk).inc()  # The instance is now stale, and believes that it has room.
    assert not calls.consume(day=FULL + 1, once="declined")
    instead_of_waiting(lambda: pytest.fail("It waited"))
    assert (calls.refund(0), calls.inc(once="declined"), calls.inc(once=1)) == (1, True, False)


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_many_callers_each_count_once(account):
    def charge(caller):
        calls = Account.calls.of(account.pk)
        return all(calls.consume(month=999, once=(caller, n)) for n in range(6))

    assert race(24, charge) == [True] * 24
    assert fresh(account).calls.sum == 144


def test_waits_are_measured_in_attempts_and_have_a_limit(monkeypatch):
    now, waits = [0.0], []
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=waits.append)
    monkeypatch.setattr(contention, "time", clock)
    backoff = contention.Backoff()
    for attempt_seconds in (0.001, 0.001, 60):
        now[0] += attempt_seconds
        backoff.wait()
    first, second, third = waits
    assert 0.001 < second < first < 0.1
    assert first < third <= contention.MAX_WAIT_SECONDS
