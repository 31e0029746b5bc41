"""What format 2 added must read the same for good. Add fixtures; never edit one."""

from decimal import Decimal
from hashlib import blake2b

import pytest
from bson import json_util

from mongoengine_tracking import UsageError
from tests.kinds.cases import CASES, assert_reads, every_kind
from tests.support.helpers import everything, fixture_text, fresh, insert_fixture, utc
from tests.support.models import Account, Meter
from tests.support.oracle import Events


def mark(database, collection, id_, tracker):
    """Return the name that format 2 gave to a merge's source."""
    address = f"{database}.{collection}", id_, tracker
    return blake2b(repr(address).encode(), digest_size=8).hexdigest()


def restore(db, text, collection, tracker, part=None):
    """Store a fixture as if this database had been the one that it was made in, "fixture2"."""
    stored = json_util.loads(text)
    source = (stored[part] if part else stored)[collection][0]["_id"]
    old, new = (mark(name, collection, source, tracker) for name in ("fixture2", db.name))
    insert_fixture(db, text.replace(old, new), part)


@pytest.fixture(autouse=True)
def _format_2(db, clock):
    clock("2100-01-01 12:00")
    restore(db, fixture_text("format-2.json"), "account", "calls")


def test_once_keys_in_the_ledger_and_out_of_it():
    calls = Account.objects.get(name="a").calls
    assert [calls(endpoints="a").inc(once=key) for key in ("held", "spilled", "new")] == [0, 0, 1]
    assert calls.today == calls.endpoints("a").today == 6


def test_a_key_without_its_amount_is_not_refunded_and_outlasts_an_erase(db):
    calls, before = Account.objects.get(name="a").calls, everything(db)
    with pytest.raises(UsageError, match=r"0\.2\.0 recorded it without its amount"):
        calls.refund("spilled")
    assert everything(db) == before
    calls.erase("2100-01-01")
    assert [calls.inc(once=key) for key in ("spilled", "held")] == [False, True]


@pytest.mark.parametrize("others", [0, 40], ids=["in the ledger", "moved out"])
def test_a_key_with_its_amount_is_refunded(others):
    calls = Account.objects.get(name="a").calls
    for n in range(others):
        calls.add(0, once=n)
    assert (calls.inc(once="held"), calls.refund("held"), calls.refund("held")) == (False, 3, 0)
    assert calls.today == calls.endpoints("a").today == 2


def test_a_merged_source_is_not_added_again():
    new, old = Account.objects.order_by("name")
    with pytest.raises(UsageError, match=r"0\.2\.0 has already merged"):
        new.calls.merge(old.calls)
    assert new.calls.sum == new.calls.endpoints("a").sum == 9
    assert new.calls.in_zone("Asia/Kathmandu").on("2099-12-30").hourly[13] == 4


def test_decimals():
    owed = Account.objects.get(name="a").owed
    assert (owed.yesterday, owed.in_zone("Asia/Kolkata").today) == (Decimal("0.10"),) * 2


converted_or_not = pytest.mark.parametrize("is_converted", [False, True], ids=["old", "converted"])


@converted_or_not
def test_sketches_and_hashes_of_ids(is_converted):
    assert not is_converted or Meter.visitors.archive() == 2
    visitors = Meter.objects.get().visitors
    for known in (69, "ann"):
        visitors.add(known)
    assert (visitors.last_days(2), visitors.distinct) == ([71, 2], 71)
    assert visitors.endpoints.yesterday == {"a": 1}


@converted_or_not
def test_a_histogram(is_converted):
    assert not is_converted or Meter.latency.archive() > 0
    day = Meter.objects.get().latency.yesterday
    assert (day.min, day.percentile(40), day.max, day.readings) == (-2.5, 0, 40, 5)
    assert day.percentile(80) == pytest.approx(0.231, rel=0.01)


TIMES = {3: utc("2099-11-22 11:15"), 8: utc("2099-12-31 12:00"), 5: utc("2099-12-30 12:00")}
TIMES[7] = utc("2100-01-01 12:00")
marked_kind = pytest.mark.parametrize(  # A `unique()` recorded nothing, as a union can be repeated.
    "case", [case for case in CASES if case.name != "unique"], ids=lambda case: case.name
)


@pytest.fixture
def merged(db, case):
    """A source that has 3, and 8 under a key; and its target, which had 5 under that key."""
    text = fixture_text("format-2-merges.json")
    restore(db, text, "contract", "it", case.name)
    return list(case.model.objects.order_by("title"))


def assert_has(case, document, total, row):
    for reader, values in ((fresh(document).it, total), (document.it.browsers("a"), row)):
        events = Events()
        for value in values:
            events.add(value, TIMES[value])
        assert_reads(case, reader, events, TIMES[3].date(), TIMES[7].date(), "UTC")


@every_kind
def test_a_merge_reads_whole(case, merged):
    source, target = merged
    assert_has(case, source, [3, 8], [8])
    assert_has(case, target, [3, 8, 5], [8, 5])


@marked_kind
@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("later_hours", [False, True])
def test_a_merge_is_not_run_again(db, case, merged, force, later_hours):
    source, target = merged
    if later_hours:
        case.write(source.it(browsers="a"), 7, None)
    before = everything(db)
    with pytest.raises(UsageError, match=r"0\.2\.0 has already merged"):
        target.it.merge(source.it, force=force)
    assert everything(db) == before


@pytest.mark.parametrize("case", [case for case in CASES if case.name == "unique"])
def test_a_merge_of_unique_ids_can_be_repeated(case, merged):
    source, target = merged
    case.write(source.it(browsers="a"), 7, None)
    target.it.merge(source.it)
    assert_has(case, target, [3, 8, 5, 7], [8, 5, 7])


@marked_kind
def test_merged_counts_do_not_arrive_by_a_second_route(case, merged):
    (source, target), third, fourth = merged, case.model().save(), case.model().save()
    third.it.merge(target.it)
    fourth.it.merge(source.it)
    for into, other in ((source, target), (third, source), (target, fourth), (fourth, third)):
        with pytest.raises(UsageError, match="counts in common"):
            into.it.merge(other.it)
    assert_has(case, third, [3, 8, 5], [8, 5])


@marked_kind
def test_an_erased_day_of_a_merge_does_not_come_back(case, merged):
    source, target = merged
    target.it.erase(TIMES[3].date())
    with pytest.raises(UsageError):
        target.it.merge(source.it)
    assert_has(case, target, [8, 5], [8, 5])


@pytest.mark.parametrize("case", [case for case in CASES if case.name == "counter"])
def test_a_source_whose_merge_0_3_0_ran_again_can_start_again(db, case, merged):
    source, target = merged
    record = {"address": mark(db.name, "contract", source.pk, "it"), "until": 0, "done": 0}
    db.contract.update_one({"_id": target.pk}, {"$set": {"it_merged.from.earlier_id": record}})
    source.it.clear()
    case.write(source.it, 8, TIMES[8])
    target.it.merge(source.it)
    assert_has(case, target, [3, 8, 8, 5], [8, 5])


@pytest.mark.parametrize("case", [case for case in CASES if case.name == "histogram"])
def test_a_merge_is_not_run_again_after_its_slots_are_converted(case, merged):
    source, target = merged
    assert case.model.it.archive() == 4
    with pytest.raises(UsageError, match=r"0\.2\.0 has already merged"):
        target.it.merge(source.it)
    assert_has(case, target, [3, 8, 5], [8, 5])
