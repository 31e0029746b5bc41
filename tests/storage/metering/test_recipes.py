"""The manual's recipes for billing, with the inputs on which simpler recipes go wrong."""

import sys
from contextlib import suppress
from datetime import date
from itertools import count
from types import ModuleType

import mongoengine
import pytest
from mongoengine import NotUniqueError

from tests.support.helpers import ROOT, code_blocks, fresh
from tests.support.steps import EVERY_COMMAND, at_step, killed_at

MAY = date(2025, 5, 1), date(2025, 5, 31)


@pytest.fixture
def manual(db, monkeypatch):
    """The models and the functions that the metering page defines."""
    monkeypatch.setattr(mongoengine, "connect", lambda *_, **__: None)  # Already connected.
    monkeypatch.setitem(sys.modules, "recipes", module := ModuleType("recipes"))
    for kind, code in code_blocks(ROOT / "docs" / "metering.md"):
        if kind == "python" and "MongoDBStorage" not in code:
            exec(code, vars(module))
    return module


@pytest.fixture
def customer(manual):
    return manual.Customer(zone="Asia/Kolkata", billing_day=1).save()


@pytest.mark.parametrize("changed_on", ["06-02", "06-15", "06-20"])
def test_a_changed_billing_day_bills_no_day_twice(manual, customer, clock, changed_on):
    for day in range(1, 32):
        customer.calls.inc(f"2025-05-{day:02}")
        customer.calls.add(100, f"2025-06-{min(day, 30):02}")
    clock("2025-06-01 12:00")
    assert manual.invoice(customer).units == 31
    customer.update(billing_day=15)
    for today in (changed_on, "06-20", "07-15", "07-16"):
        clock(f"2025-{today} 12:00")
        manual.invoice(customer)
    assert [invoice.units for invoice in manual.Invoice.objects] == [1700, 1400, 31]


def test_a_late_event_and_a_late_refund_reach_the_next_invoice(manual, customer, clock):
    clock("2025-05-31 12:00")
    customer.calls.add(10, once="failed")
    clock("2025-06-01 12:00")
    assert manual.invoice(customer).units == 10
    fresh(customer).calls.add(3, "2025-05-30")
    fresh(customer).calls.refund("failed")
    assert manual.invoice(customer).units == 10
    clock("2025-07-01 12:00")
    assert manual.invoice(customer).units == -7


def test_jobs_that_race_make_one_invoice(manual, customer):
    customer.calls.add(10, "2025-05-30")
    with (
        at_step(0, lambda: manual.invoice(customer), ["insert_one"]),
        pytest.raises(NotUniqueError),
    ):
        manual.invoice(customer)
    assert [invoice.units for invoice in manual.Invoice.objects] == [10]


def test_a_billing_service_hears_of_a_refunded_hour(manual, customer, clock):
    service = {}
    clock("2025-06-15 12:30")
    customer.calls.add(5, once="job")
    clock("2025-06-22 12:00")  # The job runs at noon each day.
    manual.send_usage(customer, service.__setitem__)
    assert sum(service.values()) == 5
    clock("2025-06-22 12:29")  # The key's last minute.
    assert customer.calls.refund("job") == 5
    clock("2025-06-23 12:00")
    manual.send_usage(customer, service.__setitem__)
    assert set(service.values()) == {0}


def test_a_top_up_does_not_cancel_the_days_usage(manual, clock):
    wallet = manual.Wallet().save()
    manual.top_up(wallet, 1000, "payment")
    assert manual.spend(wallet, 900, "large").refused_by == ("day",)
    assert manual.spend(wallet, 100, "first")
    manual.top_up(wallet, 1000, "another payment")
    assert not manual.spend(wallet, 1, "second")
    clock("2025-06-16 00:00")
    assert (bool(manual.spend(wallet, 1, "second")), manual.balance(wallet)) == (True, 1899)


def test_a_payment_and_a_job_may_share_an_id_and_an_overdraft_shows(manual):
    wallet = manual.Wallet().save()
    stale = fresh(wallet)
    for _ in range(2):
        manual.top_up(wallet, 50, 7)
    assert (manual.spend(wallet, 30, 7).repeat, manual.balance(wallet)) == (False, 20)
    assert manual.spend(wallet, 21, 8).refused_by == ("total",)
    assert not manual.spend(stale, 21, 8)
    wallet.bought.refund(7)
    assert manual.balance(wallet) == -30


def test_api_keys_that_send_the_same_request_id_are_charged_apart(manual):
    account, keys = manual.Account().save(), [manual.ApiKey().save() for _ in range(3)]
    for _ in range(2):
        answers = [manual.charge(key, account, 8, "same") for key in keys]
        assert answers == ["Allowed.", *["The account's quota is used up."] * 2]
        assert [fresh(each).calls.today for each in (account, *keys)] == [8, 8, 0, 0]


@pytest.mark.parametrize("reached_by", ["a call whose process dies", "add"])
def test_a_warning_is_sent_once_however_the_threshold_is_reached(manual, clock, reached_by):
    account, sent = manual.Account().save(), []
    if reached_by == "add":
        account.calls.add(85)
    else:
        assert killed_at(1, lambda: manual.use(account, 85, "job", sent.append))
    for key in ("next", "next", "last"):
        assert manual.use(fresh(account), 1, key, sent.append)
    clock("2025-07-01 00:00")
    manual.use(account, 80, "july", sent.append)
    assert sent == ["86 of 100 are used.", "80 of 100 are used."]


def test_a_warning_that_could_not_be_sent_is_sent_by_the_next_call(manual):
    def fail(text):
        raise ConnectionError

    account, sent = manual.Account().save(), []
    with suppress(ConnectionError):
        manual.use(account, 85, "job", fail)
    manual.use(account, 85, "job", sent.append)
    assert sent == ["85 of 100 are used."]


@pytest.mark.parametrize(("tokens", "charged"), [(300, (1, 300)), (9000, (0, 0))])
def test_several_counters_agree_after_a_crash_at_any_command(manual, tokens, charged):
    for step in count():
        account = manual.Account().save()

        def charge(account=account):
            return manual.charge_request(fresh(account), "request", tokens)

        died = killed_at(step, charge, EVERY_COMMAND)
        assert charge() is any(charged)
        assert (fresh(account).calls.sum, fresh(account).tokens.sum) == charged
        if not died:
            break
    assert step >= 10


def test_a_level_lasts_through_a_month_without_changes(manual):
    team = manual.Team().save()
    for _ in range(2):  # The order is delivered twice.
        team.seats.add(5, "2025-01-10", once="order")
    team.seats.add(7, "2025-06-01 00:00")
    assert manual.levels(team.seats, *MAY, by="day") == [5] * 31


def test_gb_hours_count_the_hours_that_a_day_really_has(manual):
    gigabytes, day = manual.Team().save().gigabytes.in_zone("Europe/Madrid"), date(2025, 3, 30)
    gigabytes.add(10, "2025-03-01")
    assert sum(manual.levels(gigabytes, day, day, by="hour")) == 230
