"""What format 2 added must read the same for good. Add fixtures; never edit one."""

from decimal import Decimal

import pytest
from bson import json_util

from tests.support.helpers import ROOT
from tests.support.models import Account, Meter


@pytest.fixture(autouse=True)
def _format_2(db, clock):
    clock("2100-01-01 12:00")
    text = (ROOT / "tests" / "fixtures" / "format-2.json").read_text()
    for name, documents in json_util.loads(text).items():
        db[name].insert_many(documents)


def test_once_keys_in_the_ledger_and_out_of_it():
    calls = Account.objects.get(name="a").calls
    assert [calls(endpoints="a").inc(once=key) for key in ("held", "spilled", "new")] == [0, 0, 1]
    assert calls.today == calls.endpoints("a").today == 6


def test_a_merged_source_is_not_added_again(monkeypatch):
    new, old = Account.objects.order_by("name")
    store = type(old.calls._store())  # The mark names the source's database, which was this one.
    monkeypatch.setattr(store, "address", lambda s: ("fixture2.account", s.owner_id(), "calls"))
    new.calls.merge(old.calls)
    assert new.calls.sum == new.calls.endpoints("a").sum == 9
    assert new.calls.in_zone("Asia/Kathmandu").on("2099-12-30").hourly[13] == 4


def test_decimals():
    owed = Account.objects.get(name="a").owed
    assert (owed.yesterday, owed.in_zone("Asia/Kolkata").today) == (Decimal("0.10"),) * 2


def test_sketches_and_hashes_of_ids():
    visitors = Meter.objects.get().visitors
    for known in (69, "ann"):
        visitors.add(known)
    assert (visitors.last_days(2), visitors.distinct) == ([71, 2], 71)
    assert visitors.endpoints.yesterday == {"a": 1}


def test_a_histogram():
    day = Meter.objects.get().latency.yesterday
    assert (day.min, day.percentile(40), day.max, day.readings) == (-2.5, 0, 40, 5)
    assert day.percentile(80) == pytest.approx(0.231, rel=0.01)
