"""What format 3 added must mean the same for good. Add fixtures; never edit one."""

from decimal import Decimal

import pytest

from mongoengine_tracking import UsageError
from tests.support.articles import Article
from tests.support.helpers import everything, fixture_text, insert_fixture
from tests.support.models import Account, Meter


@pytest.fixture(autouse=True)
def _format_3(db, clock):
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-3.json"))


def test_keys_that_hold_are_repeats_and_can_be_refunded():
    account = Account.objects.get()
    calls = account.calls
    assert [calls.inc(once=key) for key in ("held", "spilled")] == [False, False]
    assert calls.last_days(2) == calls.endpoints("a").last_days(2) == [2, 3]
    assert [calls.refund(key) for key in ("held", "spilled")] == [3, 2]
    assert calls.last_days(2) == calls.endpoints("a").last_days(2) == [0, 0]
    assert account.owed.refund("held") == Decimal("0.10")


@pytest.mark.parametrize("key", ["refunded", "spilled refund", "erased", "being erased"])
def test_released_keys_count_again(key):
    calls = Account.objects.get().calls
    assert (calls.refund(key), calls.inc(once=key), calls.sum) == (0, True, 6)


@pytest.mark.parametrize("name", ["calls", "visitors", "latency"])
def test_merges_count_as_done_and_are_not_taken_by_a_second_route(db, name):
    first, second, third = (getattr(meter, name) for meter in Meter.objects.order_by("id"))
    before = everything(db)
    second.merge(first)
    third.merge(second)
    with pytest.raises(UsageError, match="counts in common"):
        third.merge(first)
    assert everything(db) == before
    assert third.last_days(2) == third.endpoints("a").last_days(2) == first.last_days(2)


def test_pairs_of_keys_and_a_total_field(db):
    insert_fixture(db, fixture_text("format-3-pairs.json"))
    article = Article.objects.get()
    views, readers = article.views, article.readers
    assert (article.view_count, views.sum) == (107, 7)
    assert views.countries("IN").referrers.sum == {"a:b": 5, "google.com": 2}
    assert views.referrers("a:b").countries("IN").on("2099-11-01") == 5
    assert readers.referrers("google.com").countries.today == {"IN": 1}
    assert views.refund("job") == 2
    assert (article.view_count, views.referrers("google.com").countries.sum) == (105, {"IN": 0})


@pytest.fixture
def sketches(db):
    """A source of sketches, a target that has all of it, and one whose merge was interrupted."""
    Meter.objects.delete()
    insert_fixture(db, fixture_text("format-3-sketches.json"))
    return list(Meter.objects.order_by("id"))


def assert_has_the_sources_readings(meter):
    for latency in (meter.latency, meter.latency.endpoints("a")):
        days = [(day.min, day.max, day.mean, day.readings) for day in latency.last_days(3)]
        assert days == [(1, 1, 1, 1), (2.5, 4, 3.25, 2), (8, 10, 9, 3)]


@pytest.mark.parametrize("is_converted", [False, True], ids=["old", "converted"])
def test_a_merge_of_sketches_goes_on_with_later_hours(sketches, is_converted):
    source, target, _ = sketches
    if is_converted:
        assert (Meter.visitors.archive(), Meter.latency.archive()) == (4, 4)
    source.visitors.add("later", "2100-01-01 13:00Z")
    for _ in range(2):
        target.visitors.merge(source.visitors)
        target.latency.merge(source.latency)
    assert target.visitors.last_days(2) == source.visitors.last_days(2) == [102, 2]
    assert target.visitors.endpoints("a").in_zone("Asia/Kolkata").today == 102
    assert_has_the_sources_readings(target)


@pytest.mark.parametrize("is_converted", [False, True], ids=["old", "converted"])
def test_an_interrupted_merge_of_a_histogram_is_finished(db, sketches, is_converted, caplog):
    source, _, target = sketches
    if is_converted:
        Meter.latency.archive()
        assert "is unfinished" in caplog.text
    target.latency.merge(source.latency)
    assert_has_the_sources_readings(target)
    Meter.latency.archive()
    assert db.meter_sketches.distinct("minute", {"tracker": "latency"}) == ["open"]
    assert_has_the_sources_readings(target)
