"""What format 4 added must mean the same for good. Add fixtures; never edit one."""

import pytest

from mongoengine_tracking import InputError
from tests.support.helpers import fixture_text, insert_fixture
from tests.support.models import Account, Meter
from tests.web.website_support import Essay, beacon, get, website


@pytest.fixture
def calls(db, clock):
    """A counter with one finished `set`, and another whose process died after claiming a spill."""
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-4-corrections.json"))
    return Account.objects.get().calls


@pytest.mark.parametrize(("key", "charged"), [("replaced", 5), ("being replaced", 3)])
def test_the_key_of_a_replaced_write_holds_until_it_is_erased(calls, key, charged):
    assert (calls.refund(key), calls.consume(charged, day=99, once=key).repeat) == (0, True)
    with pytest.raises(InputError, match=f"was charged {charged}"):
        calls.consume(charged + 1, day=99, once=key)
    assert (calls.last_days(2), calls.endpoints("a").sum) == ([9, 1], 9)
    calls.erase("2099-12-31", "2100-01-01")
    assert (calls.inc(once=key), calls.sum) == (True, 1)


@pytest.fixture
def meter(db, clock):
    """Sketches with a pack and a log each, and a converted old slot that is not deleted yet."""
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-4-packs.json"))
    return Meter.objects.get()


def test_ids_in_packs_and_logs(meter):
    for known in (99, "bob"):
        meter.visitors(endpoints="a").add(known, "2099-12-31 10:00Z")
    for visitors in (meter.visitors, meter.visitors.endpoints("a")):
        assert (visitors.last_days(3), visitors.distinct) == ([100, 3, 71], 102)
        assert visitors.in_zone("Asia/Kolkata").last_days(3) == [0, 102, 71]


@pytest.mark.parametrize("is_finished", [False, True])
def test_readings_in_packs_and_logs(db, meter, is_finished):
    if is_finished:
        assert (Meter.latency.archive(), db.meter_sketches.distinct("minute")) == (1, ["open"])
    days = [day and (day.min, day.max, day.mean) for day in meter.latency.last_days(6)]
    assert days == [(7, 7, 7), None, None, (1, 2.5, 1.75), (-4, 9, 1.375), (3, 7, 5.25)]
    assert (meter.latency.overall(), meter.latency.endpoints.top(by="mean")) == (
        9,
        [("a", 3)],
    )


TOKEN = (
    ".eJyLjlYqyC8usXItLk6sVNJRKstMLS8G0impaYmlOSVAFkgaSLmlOwJBSlpieKCjpWeSfrmjfnJVmZFvrruHuaOjr"
    "a1SrA6aUUWpiSmpRWQaFgsAyswwUQ.y2wmKQQ1IP1ZRzifxHfAdNGLAtHEYdrgvSqbktLWG7Y"
)


def test_a_websites_counts_visitors_and_token(db, clock):
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-4-website.json"))
    site = website()
    assert (site.views.today, site.live.last_minutes(1)) == (2, [2])
    assert site.visitors.pages("/a").referrers.today == {"r.example": 1}
    assert site.goal("signup").pages.today == {"/a": 1}
    beacon(site, token=TOKEN)  # Both visitors return, and have the hashes that are stored.
    website(visitor=lambda request: 7).count(get())
    essay = Essay.objects.get().reload()
    assert (site.views.today, site.visitors.today) == (4, 2)
    assert (essay.views.today, essay.readers.today) == (1, 1)
