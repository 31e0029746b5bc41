"""A `once` key stays in use after `set`, and never buys more than it was charged."""

from datetime import timedelta
from decimal import Decimal
from itertools import count

import pytest

from mongoengine_tracking import InputError
from mongoengine_tracking._storage.ledger import ledger
from tests.support.helpers import NOW, TODAY, ago, everything, fresh
from tests.support.models import Account
from tests.support.steps import killed_at

FULL = 4
wherever_the_key_is = pytest.mark.parametrize(
    "others", [0, FULL + 1], ids=["in the ledger", "moved out"]
)
CORRECTIONS = {
    "set an hour": lambda calls, value: calls(endpoints="a").set(value),
    "set a day": lambda calls, value: calls(endpoints="a").set(value, TODAY),
    "reset": lambda calls, value: calls.reset(value),
}


@pytest.fixture(autouse=True)
def _short_ledger(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_LEDGER_ENTRIES", FULL)


def use_other_keys(tracker, number):
    for n in range(number):
        tracker.add(0, ago(200), once=("other", n))


@wherever_the_key_is
@pytest.mark.parametrize("value", [9, 0])
@pytest.mark.parametrize("correct", CORRECTIONS.values(), ids=CORRECTIONS)
def test_a_redelivery_does_not_undo_a_correction(account, correct, value, others):
    keyed = account.calls(endpoints="a")
    keyed.add(5, once="a")
    keyed.add(10, once="b")
    keyed.add(2, ago(1), once="yesterday")
    use_other_keys(account.calls, others)
    for _ in range(2):
        correct(account.calls, value)
        assert [keyed.add(5, once="a"), keyed.refund("a"), keyed.add(5, once="a")] == [0, 0, 0]
        assert keyed.consume(10, day=10, once="b").repeat
    assert keyed.refund("yesterday") == 2
    assert fresh(account).calls.sum == account.calls.endpoints("a").sum == value


@pytest.mark.parametrize("value", [9, 0])
@pytest.mark.parametrize(
    "remove",
    [
        lambda calls: calls.erase(TODAY),
        lambda calls: calls.reset(None),
        lambda calls: calls.clear(),
        lambda calls: Account.calls.across(Account.objects).erase(TODAY),
    ],
    ids=["erase", "reset to None", "clear", "erase across"],
)
def test_an_erase_releases_the_keys_that_a_correction_kept(account, remove, value):
    account.calls.add(5, once="a")
    account.calls.set(value)
    remove(account.calls)
    assert (account.calls.add(3, once="a"), fresh(account).calls.sum) == (True, 3)
    assert account.calls.refund("a") == 3


@wherever_the_key_is
def test_a_correction_leaves_a_key_refunded_and_lets_a_key_expire(account, clock, others):
    account.calls.add(5, once="brief", within=timedelta(minutes=5))
    account.calls.add(5, once="refunded")
    account.calls.refund("refunded")
    use_other_keys(account.calls, others)
    account.calls.set(9)
    clock(NOW + timedelta(minutes=5))
    assert [account.calls.add(2, once=key) for key in ("brief", "refunded")] == [True, True]
    account.calls.erase(ago(300))  # This moves the keys out again.
    assert [account.calls.refund(key) for key in ("brief", "refunded")] == [2, 2]


@wherever_the_key_is
def test_keys_and_counts_agree_wherever_a_correction_is_interrupted(db, others):
    for step in count():
        calls = Account().save().calls
        calls.add(5, once="job")
        use_other_keys(calls, others)
        died = killed_at(step, lambda calls=calls: calls.set(9))
        assert calls.add(5, once="job") is False
        assert (calls.add(0, refresh=True), calls.refund("job")) in [(5, 5), (9, 0)]
        if not died:
            break
    assert step >= 8


@wherever_the_key_is
@pytest.mark.parametrize("limit", [10, 10_000, None])
@pytest.mark.parametrize("corrected", [False, True])
def test_a_repeat_may_not_ask_for_more_than_it_was_charged(account, db, limit, corrected, others):
    assert account.calls.consume(2, day=limit, once="k")
    use_other_keys(account.calls, others)
    if corrected:
        account.calls.set(1)
    before = everything(db)
    for calls in (account.calls, Account.calls.of(account.pk)):
        with pytest.raises(InputError, match="'k' was charged 2, so a repeat cannot ask for 5000"):
            calls.consume(5000, day=limit, once="k")
        assert [calls.consume(n, day=limit, once="k").repeat for n in (2, 1)] == [True, True]
        assert (calls.add(5000, once="k"), calls.inc(once="k")) == (False, False)
    assert everything(db) == before


def test_a_key_that_was_blocked_ignores_any_repeat(account):
    account.calls.add(0, once="k")
    assert (account.calls.consume(5000, day=10, once="k").repeat, account.calls.sum) == (True, 0)


def test_a_credit_and_a_fraction_are_compared_exactly(account):
    account.calls.add(-1000, once="payment")
    account.owed.consume(Decimal("0.10"), day=1, once="k")
    assert account.owed.consume(Decimal("0.1"), day=1, once="k").repeat
    with pytest.raises(InputError, match="charged -1000"):
        account.calls.consume(1, total=0, once="payment")
    with pytest.raises(InputError, match=r"charged 0\.10"):
        account.owed.consume(Decimal("0.1000000000000000000001"), day=1, once="k")
