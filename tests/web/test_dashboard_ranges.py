"""The dashboard's date ranges, and how each is compared with the range before it."""

from datetime import date, timedelta
from html import unescape

import pytest
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, buffered, configure, track
from mongoengine_tracking.events import Rollup
from tests.support.helpers import NOW, ago, utc
from tests.web.dashboard_support import (
    Product,
    Story,
    bars,
    changes,
    client,
    figures,
    found,
    link,
    readouts,
    table,
)


class Branch(Tracking, Document):
    name = StringField()
    zone = StringField()
    orders = track(timezone="Asia/Tokyo")
    calls = track(timezone=lambda branch: branch.zone)


class Subscriber(Tracking, Document):
    name = StringField()
    billing_day = IntField()
    jobs = track(month_start=17)
    calls = track(month_start=lambda subscriber: subscriber.billing_day)


@pytest.mark.parametrize(
    ("before", "now", "text"),
    [
        (8, 10, "+25%"),
        (1000, 985, "-1.5%"),
        (1000, 4, "-99.6%"),
        (1_000_000, 4, "-99.9996%"),
        (1000, -4, "-100.4%"),
        (100_000, 100_002, "+0.002%"),
        (0, 3, "new"),
        (3, 0, "-100%"),
        (0, 0, "no change"),
        (-4, -2, "+50%"),
        (0, -2, "-2"),
    ],
)
def test_the_change_from_the_range_before(story, before, now, text):
    story.views.add(before, ago(8))
    story.views.add(now, ago(1))
    story.views.add(99, ago(14))
    response = client(Story).get("/?days=7")
    assert changes(response) == [text]
    assert readouts(response)[-2] == f"14 Jun 2025: {now:,} · {text}, 7 Jun 2025 had {before:,}"


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize("days", ["1", "7", "this-month"])
def test_a_steady_count_is_not_falling_while_its_range_runs(story, days, zone):
    for hours in range(1, 47 * 24, 6):
        story.views.inc(ago(hours=hours))
    assert changes(client(Story).get(f"/?days={days}&zone={zone}")) == ["no change"]


@pytest.mark.parametrize(
    ("now", "query", "heading", "earlier"),
    [
        ("2025-03-15", "days=last-month", "1 to 28 Feb 2025", "1 to 31 Jan 2025"),
        ("2025-01-01", "days=last-month", "1 to 31 Dec 2024", "1 to 30 Nov 2024"),
        ("2025-03-30", "days=this-month", "1 to 30 Mar 2025", "1 to 28 Feb 2025"),
        ("2025-03-01", "days=yesterday", "28 Feb 2025", "27 Feb 2025"),
        (
            "2026-03-15",
            "days=this-year",
            "1 Jan to 15 Mar 2026",
            "1 Jan to 15 Mar 2025, until 09:30",
        ),
        ("2025-06-30", "days=30", "1 to 30 Jun 2025", "2 to 31 May 2025, until 09:30"),
        (
            "2025-06-15",
            "first=2025-01-01&last=2025-03-31",
            "1 Jan to 31 Mar 2025",
            "1 Oct to 31 Dec 2024",
        ),
        (
            "2025-06-15",
            "first=2024-12-30&last=2025-01-02",
            "30 Dec 2024 to 2 Jan 2025",
            "26 to 29 Dec 2024",
        ),
    ],
)
def test_what_a_range_is_compared_with(db, clock, now, query, heading, earlier):
    clock(f"{now} 09:30")
    site = client(Story)
    assert f"Before: 0 ({earlier})" in site.get(f"/?{query}").text
    assert site.get(f"/status?{query}").json["heading"] == f"{heading} · UTC"


@pytest.mark.parametrize("by", ["day", "week", "month", "quarter", "year"])
@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/New_York"])
def test_each_point_and_its_earlier_one_against_brute_force(story, by, zone):
    configure(week_start="sunday")
    counts = {date(2024, 7, 1) + timedelta(n): n + 1 for n in range(0, 330, 7)}
    for day, count in counts.items():
        story.views.in_zone(zone).add(count, day)
    query = f"first=2024-12-20&last=2025-04-18&by={by}&zone={zone}"  # 120 days.
    _, *points = table(client(Story).get(f"/export.csv?{query}"))

    def total(first, last, back):
        first, last = (date.fromisoformat(text) - timedelta(back) for text in (first, last))
        return str(sum(count for day, count in counts.items() if first <= day <= last))

    assert [(p[2], p[4]) for p in points] == [
        (total(*p[:2], 0), total(*p[:2], 120)) for p in points
    ]
    starts = story.views.on("2024-12-20", "2025-04-18").by(by).dates
    assert [p[0] for p in points] == ["2024-12-20", *map(str, starts[1:])]


def test_a_range_that_has_only_just_begun_is_not_compared(story, clock):
    clock("2025-06-15 00:00")
    story.views.inc()
    response = client(Story).get("/?days=1")
    assert (changes(response), "Too early to compare" in response.text) == ([], True)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize("now", ["00:05", "01:15", "01:30", "01:55", "12:20"])
def test_steady_traffic_is_no_change_at_any_minute(story, clock, now, zone):
    clock(now := utc(f"2025-06-15 {now}"))
    with buffered():
        for step in range(1, 2 * 24 * 12):
            story.views.add(5, now - timedelta(minutes=5 * step))
    site = client(Story)
    page = site.get(f"/?days=1&zone={zone}")
    assert changes(page) == ["no change"]
    assert all("no change" in text for text in readouts(page) if " · " in text)
    rising = site.get(f"/?days=1&zone={zone}&source=Story&list=id&order=trending")
    assert changes(rising) == ["no change"]


@pytest.mark.parametrize("days", [1, 7])
@pytest.mark.parametrize(
    ("now", "until"), [("00:06", "00:00"), ("00:44", "00:30"), ("03:20", "03:15")]
)
def test_steady_visitors_are_compared_up_to_the_same_slot(db, clock, now, until, days):
    clock(now := utc(f"2025-06-15 {now}"))
    product = Product().save()
    for at in (ago(3), ago(10)):  # One buyer in each week.
        product.buyers.add(at, at)
    with buffered():
        for minute in range(240):  # One new buyer a minute, today and in the earlier range.
            today = now.replace(hour=0, minute=0) + timedelta(minutes=minute)
            for at in (today - timedelta(days), today):
                if at < now:
                    product.buyers.add(at, at)
    site, view = client(Product), f"/?days={days}&source=Product&tracker=buyers"
    page, rising = site.get(view), site.get(f"{view}&list=id&order=trending")
    assert figures(page)["Today"] == str(now.hour * 60 + now.minute)
    if (days, until) == (1, "00:00"):
        assert (changes(page), "Too early to compare" in page.text) == ([], True)
        return
    for response in (page, rising):
        assert changes(response) == ["no change"]
        assert f"Both ranges are compared until {until}" in response.text
    assert all("no change" in text for text in readouts(page) if " · " in text)


def test_a_ranking_by_rise_has_the_pages_two_ranges_and_names_them(story, clock):
    clock("2026-12-15 12:00")
    for day, count in [("11-05", 1000), ("11-20", 100), ("12-05", 400)]:
        story.views.add(count, f"2026-{day}")
    site = client(Story)
    rising = site.get("/?days=this-month&source=Story&list=id&order=trending")
    opened = site.get(link(rising, "/a"))
    assert changes(rising) == changes(opened) == ["-60%"]
    for response in (rising, opened):
        assert "1 to 15 Dec 2026" in response.text
        assert "(1 to 15 Nov 2026, until 12:00)" in response.text


@pytest.fixture
def autumn(story, clock):
    """One view on each day of October and November 2026."""
    clock("2026-12-15 12:00")
    with buffered():
        for n in range(61):
            story.views.inc(date(2026, 10, 1) + timedelta(n))
    return client(Story)


def test_a_bar_of_one_day_is_compared_with_one_day(autumn):
    last = readouts(autumn.get("/?first=2026-11-01&last=2026-11-30&by=week"))[-1]
    assert last == "30 Nov 2026 (part of a week): 1 · no change, 30 Oct 2026 had 1"


def test_a_bar_is_not_compared_with_a_shorter_one(autumn):
    page = autumn.get("/?first=2026-10-01&last=2026-10-31&by=week")
    assert readouts(page)[-1] == "26 to 31 Oct 2026 (part of a week): 6"
    assert "No bar is compared with 26 Sep 2026, or with 4 more" in page.text


@pytest.mark.parametrize("day", ["03-30", "03-31", "10-26", "10-27"])
def test_hours_are_compared_by_the_clock_when_it_changes(story, clock, day):
    clock(now := utc(f"2025-{day} 12:10"))
    with buffered():
        for step in range(1, 2 * 24 * 6):
            story.views.inc(now - timedelta(minutes=10 * step))
    site = client(Story)
    page = site.get("/?days=1&zone=Europe/Berlin")
    compared = [text for text in readouts(page) if " · " in text]
    assert all("no change" in text for text in compared)
    assert "so far" in compared[-1]
    _, *lines = table(site.get(link(page, "CSV")))
    assert f"Before: {sum(int(line[4] or 0) for line in lines)} (" in page.text


@pytest.mark.parametrize("by", ["hour", "day", "week", "month", "quarter", "year"])
def test_the_earlier_column_adds_up_to_the_figure_before(autumn, by):
    page = autumn.get(f"/?first=2026-11-01&last=2026-11-30&by={by}")
    _, *lines = table(autumn.get(link(page, "CSV")))
    assert "Before: 31 (1 to 31 Oct 2026)" in page.text
    assert sum(int(line[4]) for line in lines) == 31
    assert ("No bar is compared with 31 Oct 2026" in page.text) == (by in ("hour", "day", "week"))
    if by == "day":
        assert lines[-1] == ["", "", "", "2026-10-31", "1"]


@pytest.mark.parametrize("view", ["", "&source=Story&list=id&order=trending"])
def test_a_range_in_the_future_has_no_percentage(story, view):
    story.views.add(5)
    response = client(Story).get(f"/?first=2025-06-16&last=2025-06-22{view}")
    assert (changes(response), "Too early to compare" in response.text) == ([], True)
    assert not any("%" in text for text in readouts(response))


def test_today_is_shown_beside_a_range_long_past(db):
    product = Product(name="Tea").save()
    for buyer, at in [(1, "2020-03-02"), (2, "2020-03-03"), (3, "2023-01-01"), (4, NOW)]:
        product.buyers.add(buyer, at)
        product.sales.add(buyer, at)
    site, query = client(Product), "/?first=2020-03-01&last=2020-03-07&source=Product&tracker="
    assert figures(site.get(query + "buyers")) == {"In this range": "2", "Today": "1"}
    assert list(figures(site.get(query + "sales")).values()) == ["3", "4", "10"]


def test_whole_months_are_compared_with_whole_months(story):
    story.views.add(5, "2024-12-31")
    story.views.add(7, "2024-12-01")
    response = client(Story).get("/?first=2025-02-01&last=2025-03-31&by=month")
    assert readouts(response)[0] == "Feb 2025: 0 · -100%, Dec 2024 had 12"


def test_a_trackers_own_zone_is_its_default(db, clock):
    clock("2025-06-15 16:00")  # The 16th in Tokyo.
    branch = Branch(name="Osaka", zone="Asia/Tokyo").save()
    rollup = Rollup("tokyo", timezone="Asia/Tokyo")
    for tracker in (branch.orders, branch.calls, rollup.total):
        tracker.add(2, NOW)
        tracker.inc()
    site, note = client(Branch, rollup), "16 Jun 2025 · Asia/Tokyo, this tracker's own zone"
    for query, today, own in [
        ("source=Branch&tracker=orders", "1", True),
        ("source=Branch&tracker=orders&zone=UTC", "3", False),
        ("source=tokyo", "1", True),
        ("source=Branch&tracker=calls", "3", False),
        (f"source=Branch&tracker=calls&id={branch.pk}", "1", True),
    ]:
        response = site.get(f"/?days=1&{query}")
        assert (figures(response)["In this range"], note in unescape(response.text)) == (today, own)


@pytest.fixture
def subscriber(db):
    subscriber = Subscriber(name="Acme", billing_day=17).save()
    days = ["03-16", "03-17", "04-16", "04-17", "05-16", "05-17", "06-01"]
    for power, day in enumerate(days):
        for tracker in (subscriber.jobs, subscriber.calls):
            tracker.add(2**power, utc(f"2025-{day} 18:00"))
    return subscriber


@pytest.mark.parametrize("view", ["tracker=jobs", "tracker=calls&id={pk}"])
@pytest.mark.parametrize(
    ("days", "total", "dates", "before"),
    [
        ("this-month", 96, "17 May to 15 Jun 2025", "8 (17 Apr to 16 May 2025, until 12:00)"),
        ("last-month", 24, "17 Apr to 16 May 2025", "6 (17 Mar to 16 Apr 2025)"),
    ],
)
def test_a_month_is_the_trackers_own(subscriber, view, days, total, dates, before):
    response = client(Subscriber).get(
        f"/?source=Subscriber&days={days}&{view.format(pk=subscriber.pk)}"
    )
    assert figures(response)["In this range"] == str(total)
    assert total == getattr(subscriber.jobs, days.replace("-", "_")).sum
    assert found('class="note">(.*?)<', response)[:2] == [
        f"{dates} · UTC, in months that start on day 17",
        f"Before: {before}",
    ]


def test_a_chart_by_month_has_the_trackers_own_months(subscriber):
    site, query = client(Subscriber), "/?source=Subscriber&tracker=jobs&by=month"
    assert bars(site.get(f"{query}&first=2025-03-01&last=2025-05-31")) == [
        "1 to 16 Mar 2025 (part of a month): 1",
        "17 Mar to 16 Apr 2025: 6",
        "17 Apr to 16 May 2025: 24",
        "17 to 31 May 2025 (part of a month): 32",
    ]
    assert readouts(site.get(f"{query}&days=last-month")) == [
        "17 Apr to 16 May 2025: 24 · +300%, 17 Mar to 16 Apr 2025 had 6"
    ]


def test_documents_with_months_of_their_own_are_summed_by_the_calendar_and_say_so(subscriber):
    response = client(Subscriber).get("/?source=Subscriber&tracker=calls&days=this-month")
    assert figures(response)["In this range"] == "64"
    assert "By the calendar month. Open a document to see its own month." in response.text


def dates_in_the_form(response):
    return found(r'<input type="date"[^>]*value="(.*?)"', response)


@pytest.mark.parametrize(
    ("preset", "first", "last", "total"),
    [
        ("Yesterday", "2025-06-14", "2025-06-14", "2"),
        ("7 days", "2025-06-09", "2025-06-15", "3"),
        ("This year", "2025-01-01", "2025-06-15", "7"),
        ("All time", "2011-03-04", "2025-06-15", "31"),
    ],
)
def test_a_preset_and_its_dates(story, preset, first, last, total):
    for power, day in enumerate(["2025-06-15", "2025-06-14", "2025-01-01", "2024-12-31"]):
        story.views.add(2**power, day)
    story.views.add(16, "2011-03-04")
    site = client(Story)
    response = site.get(link(site.get("/"), preset))
    assert figures(response)["In this range"] == total
    assert dates_in_the_form(response) == [first, last]
    assert sum(int(line[2]) for line in table(site.get(link(response, "CSV")))[1:]) == int(total)


def test_all_time_starts_with_each_trackers_data_and_is_not_compared(db):
    product = Product(name="Tea").save()
    product.buyers.add("ann", "2024-02-10")
    product.buyers.add("bob")
    product.stock.set(5, "2025-06-10")
    site = client(Product)
    response = site.get("/?days=all")
    assert (dates_in_the_form(response), changes(response)) == (["2024-02-10", "2025-06-15"], [])
    assert response.text.count("No range comes before it") == 4
    buyers, stock = (
        site.get(f"/?days=all&source=Product&tracker={t}") for t in ("buyers", "stock")
    )
    assert (figures(buyers)["In this range"], len(bars(buyers)), len(bars(stock))) == ("2", 17, 6)
