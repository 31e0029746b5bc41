"""Local days and clock hours, where UTC hours alone would be wrong."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from mongoengine import Document, StringField

from mongoengine_tracking import InputError, Tracking, UsageError, configure, track, use_timezone
from tests.support.helpers import collection, finish, fresh, key, start_script, stored, utc
from tests.support.models import Page

KOLKATA = ZoneInfo("Asia/Kolkata")


class Customer(Tracking, Document):
    name = StringField(unique=True, sparse=True)
    tz = StringField()
    calls = track(timezone=lambda customer: customer.tz)
    audits = track(timezone="UTC")
    plain = track()


def test_one_hit_in_two_zones(page):
    page.visits.inc(datetime(2011, 4, 19, 10, tzinfo=ZoneInfo("Europe/Madrid")))
    assert page.visits.in_zone("Europe/Madrid").on("2011-04-19").hourly[10] == 1
    assert page.visits.in_zone("America/Los_Angeles").on("2011-04-19").hourly[1] == 1


@pytest.mark.parametrize(
    ("zone", "hits", "first", "expected"),
    [
        (
            "America/New_York",
            ["2024-03-10 05:00", "2024-03-11 03:59", "2024-03-11 04:00"],
            "2024-03-10",
            [2, 1],
        ),
        ("Asia/Kolkata", ["2025-06-01 18:15", "2025-06-01 18:45"], "2025-06-01", [1, 1]),
        (
            "America/Sao_Paulo",
            ["2013-10-19 15:00", "2013-10-20 03:00", "2013-10-22 15:00"],
            "2013-10-19",
            [1, 1, 0, 1],
        ),
        ("Pacific/Apia", ["2011-12-30 09:59", "2011-12-30 10:00"], "2011-12-29", [1, 0, 1]),
    ],
)
def test_hits_fall_on_their_local_days(page, zone, hits, first, expected):
    for hit in hits:
        page.visits.inc(utc(hit))
    for copy in (page, fresh(page)):
        series = copy.visits.in_zone(zone).all_values
        assert (series, str(series.dates[0])) == (expected, first)


@pytest.mark.parametrize(
    ("zone", "midnight"),
    [("Africa/Monrovia", "1970-06-01 00:44:30"), ("America/Caracas", "2012-06-01 04:30:00")],
)
def test_old_offsets_are_exact_in_the_zone_of_the_write(page, zone, midnight):
    visits = page.visits.in_zone(zone)
    visits.inc(utc(midnight) - timedelta(seconds=1))
    visits.add(2, utc(midnight))
    assert fresh(page).visits.in_zone(zone).all_values == [1, 2]
    visits.set(5, midnight[:10])
    assert fresh(page).visits.in_zone(zone).all_values == [1, 5]


def test_the_stored_format_of_a_cut_hour(page):
    page.visits.add(3, utc("2026-12-31 07:00"))
    page.visits.add(3, utc("2026-12-31 18:10"))
    page.visits.add(2, utc("2026-12-31 18:40"))
    assert stored(page)["visits_data"] == {"20818": {"7": 3, "18": 5}}
    assert stored(page)["visits_parts"] == {"20818": {"1110": 2}}
    page.visits.add(4, utc("2026-12-31 07:29"))
    assert stored(page)["visits_parts"] == {"20818": {"1110": 2, "435": 4}}


def test_an_application_on_utc_has_exact_hours_in_india(page, clock):
    clock("2025-06-15 08:31")
    page.visits.inc()
    assert fresh(page).visits.in_zone(KOLKATA).today.hourly[13:15] == [0, 1]


@pytest.mark.parametrize(
    "writer", ["UTC", "Pacific/Honolulu", "Pacific/Auckland", "Asia/Kathmandu"]
)
def test_a_value_for_a_date_reads_as_that_date_elsewhere(page, room, writer):
    page.visits.in_zone(writer).add(10, at=date(2026, 3, 4))
    page.shares.in_zone(writer).set(10, "2026-03-04")
    room.temperature.in_zone(writer).set(10, "4 March 2026")
    for reader in ("Pacific/Honolulu", "America/New_York", "Asia/Tokyo", "Pacific/Auckland"):
        for tracker in (page.visits, page.shares, room.temperature):
            assert tracker.in_zone(reader).all_values.to_dict() == {"2026-03-04": 10}


@pytest.mark.parametrize(
    ("zone", "at"),
    [("Pacific/Pago_Pago", "11:00"), ("Etc/GMT+12", "12:00"), ("Pacific/Kiritimati", "09:00")],
)
def test_near_the_date_line_it_stays_in_the_writers_day(page, zone, at):
    page.visits.in_zone(zone).inc("2026-03-04")
    assert page.visits.in_zone(zone).on("2026-03-04") == 1
    assert page.visits.first_date == utc(f"2026-03-04 {at}")


def test_a_repeated_hour_is_two_buckets(page):
    for hit in ("2015-10-25 00:30", "2015-10-25 01:30"):
        page.visits.inc(utc(hit))
    london = page.visits.in_zone("Europe/London")
    hours = london.on("2015-10-25", "2015-10-25").by("hour")
    assert len(hours) == len(hours.to_dict()) == 25
    assert [(start.hour, n) for start, n in hours.items() if n] == [(1, 1), (1, 1)]
    assert london.on("2015-10-25").hourly[1] == 2


@pytest.mark.parametrize("minute", [0, 15, 29, 30, 45])
def test_set_and_erase_are_exact_in_a_half_hour_zone(page, minute):
    visits, at = page.visits.in_zone(KOLKATA), datetime(2025, 6, 1, 10, minute, tzinfo=KOLKATA)
    visits.inc(at)
    visits.set(5, at)
    assert visits.on(at) == fresh(page).visits.in_zone(KOLKATA).on(at).hourly[10] == 5
    visits.erase(at)
    assert (visits.on(at), stored(page)["visits_data"]) == (0, {})


def test_erase_spares_the_next_local_hour(page):
    visits = page.visits.in_zone(KOLKATA)
    for time in ("10:15", "10:45", "11:15"):
        visits.inc(f"2025-06-01 {time}")
    visits.erase("2025-06-01 10:15")
    assert fresh(page).visits.in_zone(KOLKATA).on("2025-06-01").hourly[10:12] == [0, 1]


def test_the_application_zone_cuts_hours_whatever_is_in_force(page):
    configure(timezone=KOLKATA)
    page.visits.in_zone("UTC").inc(utc("2025-06-01 05:45"))
    assert page.visits.on("2025-06-01").hourly[11] == 1


def test_float_rounding_leaves_nothing_on_the_day_before(page):
    visits = page.visits.in_zone("Asia/Kathmandu")
    for minute, amount in enumerate([0.1, 0.2, 0.7, 1.1, 0.3, 2.3]):
        visits.add(amount, f"2025-06-02 00:{minute * 7:02}")
    for reader in (visits, Page.visits.across(Page.objects).in_zone("Asia/Kathmandu")):
        assert reader.on("2025-06-01") == 0
        assert reader.all_values == [pytest.approx(4.7)]
    assert reader.top(first="2025-06-01", last="2025-06-01") == []
    visits.erase("2025-06-02")
    assert stored(page)["visits_data"] == {}
    assert "visits_parts" not in stored(page)


def test_reloading_one_tracker_brings_its_parts(page, uri):
    script = "Page.visits.of(sys.argv[1]).inc('2025-06-01 18:45Z')"
    finish(start_script(uri, script, page.pk, TZ="UTC"))
    assert page.reload("visits").visits.in_zone(KOLKATA).on("2025-06-01", "2025-06-02") == [0, 1]


def test_the_gems_documents_are_read_in_one_query(db, commands):
    Page.objects.first()
    collection(Page).insert_many({"visits_data": {key("2025-06-01"): {"18": 1}}} for _ in range(50))
    with commands() as sent:
        days = [page.visits.in_zone(KOLKATA).on("2025-06-01") for page in Page.objects]
    assert (days, sent) == ([1] * 50, ["find"])


def test_which_zone_is_in_force(db):
    customer = Customer(tz="Asia/Tokyo").save()

    def zone_of(tracker):
        tracker.inc()
        return tracker.last_date.tzinfo.key

    configure(timezone="Europe/Madrid")
    assert zone_of(customer.plain) == "Europe/Madrid"
    with use_timezone("America/Lima"):
        assert zone_of(customer.plain) == "America/Lima"
        assert zone_of(customer.audits) == "UTC"
        assert zone_of(customer.calls) == "Asia/Tokyo"
        assert zone_of(customer.calls.in_zone("Asia/Dubai")) == "Asia/Dubai"
        customer.tz = None
        assert zone_of(customer.calls) == "America/Lima"


def test_a_zone_ends_with_its_block_for_a_thread_that_inherited_it(page):
    """Free-threaded Python starts each thread with a copy of its starter's context."""
    page.visits.inc("2025-06-15 20:00Z")

    def day():
        return page.visits.first_date.isoformat()

    with use_timezone("America/Lima"):
        with use_timezone("Asia/Tokyo"):
            inherited = copy_context()
            assert inherited.run(day) == "2025-06-16T05:00:00+09:00"
        assert inherited.run(day) == "2025-06-15T15:00:00-05:00"
    assert inherited.run(day) == "2025-06-15T20:00:00+00:00"

    with ThreadPoolExecutor(1) as pool:
        with use_timezone("Asia/Tokyo"):
            pool.submit(day).result()
        assert pool.submit(day).result() == "2025-06-15T20:00:00+00:00"


def test_the_machines_zone_is_the_last_resort(uri):
    script = """
        page = Page().save()
        page.visits.inc("2011-12-31 10:00")
        print(page.visits.last_date.isoformat())
        page.delete()
    """
    printed = finish(start_script(uri, script, TZ="Europe/Moscow"))
    assert printed.strip() == "2011-12-31T10:00:00+04:00"


def test_a_documents_own_zone_holds_when_it_is_not_loaded(db):
    customer = Customer(tz="Asia/Tokyo").save()
    Customer.calls.of(customer.pk).inc("2025-06-02")
    Customer.calls.upsert(name="new", defaults={"tz": "Asia/Tokyo"}).inc("2025-06-02")
    assert [c.calls.in_zone("UTC").first_date for c in Customer.objects] == [
        utc("2025-06-02 10:00")
    ] * 2

    everyone = Customer.calls.across(Customer.objects)
    with pytest.raises(UsageError, match="in_zone"):
        _ = everyone.today
    assert everyone.in_zone("Asia/Tokyo").on(date(2025, 6, 2)) == everyone.sum == 2
    assert [total for _, total in everyone.top()] == [1, 1]
    customer.delete()
    with pytest.raises(Customer.DoesNotExist):
        Customer.calls.of(customer.pk).inc()


@pytest.mark.parametrize(
    "load",
    [
        lambda q: q.only("calls").get(),
        lambda q: q.exclude("tz").with_tracking(days=30).get(),
        lambda q: q.only("name").get(),
        lambda q: pickle.loads(pickle.dumps(q.only("calls").get())),
    ],
)
def test_a_documents_own_zone_holds_when_its_field_is_not_loaded(db, load):
    Customer(tz="Asia/Tokyo").save().calls.add(100, "2025-05-31 20:00Z")
    customer = load(Customer.objects)
    assert customer.calls.on("2025-05-31", "2025-06-01") == [0, 100]
    Customer.objects.update(tz="America/Lima")
    assert customer.reload().calls.on("2025-05-31", "2025-06-01") == [100, 0]


def test_an_error_in_a_zone_function_is_not_taken_for_a_missing_reader(db):
    class Mistaken(Tracking, Document):
        calls = track(timezone=lambda document: document.tz)

    with pytest.raises(InputError, match=r"timezone function .* raised AttributeError"):
        _ = Mistaken().calls.today
