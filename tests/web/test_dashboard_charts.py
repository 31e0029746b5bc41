"""The dashboard's figures and charts, for every kind of tracker."""

from decimal import Decimal

import pytest

from mongoengine_tracking.events import Rollup
from tests.support.helpers import ago, utc
from tests.support.models import Room
from tests.web.dashboard_support import (
    Product,
    Story,
    bars,
    changes,
    client,
    figures,
    found,
    link,
    rows,
    table,
    ticks,
)


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (1234.56, "1,234.56"),
        (-1234567.5, "-1,234,567.5"),
        (2**62 + 1, "4,611,686,018,427,387,905"),
        (0.1 + 0.2, "0.3"),
        (1.2e-7, "0.00000012"),
        (0.00012345, "0.0001234"),
        (1000.0, "1,000"),
    ],
)
def test_a_figure_keeps_its_digits(story, amount, text):
    story.views.add(amount)
    response = client(Story).get("/")
    assert {*figures(response).values(), rows(response)[0][1]} == {text}


def test_the_axis_has_years_and_the_peak_its_date(story):
    story.views.add(730, "2024-12-24")
    response = client(Story).get("/?days=365&by=day")
    assert ticks(response)[::2] == ["16 Jun 2024", "15 Dec 2024", "15 Jun 2025"]
    assert found("<figcaption[^>]*>(.*?)<", response) == ["Peak 730 · 24 Dec 2024"]
    assert found(r"<span>(\d+)</span>", response) == ["800", "600", "400", "200", "0"]


def test_a_part_of_a_month_is_marked(story):
    response = client(Story).get("/?first=2024-12-20&last=2024-12-31&by=month")
    assert bars(response) == ["20 to 31 Dec 2024 (part of a month): 0"]
    assert ticks(response) == ["20 to 31 Dec 2024"]


def test_a_repeated_hour_is_told_apart(story):
    story.views.inc(utc("2024-10-27 01:30"))
    drawn = bars(client(Story).get("/?first=2024-10-27&last=2024-10-27&zone=Europe/Madrid"))
    assert len(drawn) == 25
    assert drawn[2:4] == ["27 Oct 2024, 02:00 CEST: 0", "27 Oct 2024, 02:00 CET: 1"]


def test_money_is_exact(db):
    product = Product(name="Tea").save()
    product.sales.add(Decimal("12345678901234567.10"))
    product.sales.add(Decimal("0.4"), ago(1))
    product.sales.add(Decimal("0.125"), ago(7, hours=1))
    site = client(Product)
    response = site.get("/?source=Product&tracker=sales&days=7")
    assert list(figures(response).values()) == [
        "12,345,678,901,234,567.50",
        "12,345,678,901,234,567.10",
        "12,345,678,901,234,567.625",
    ]
    assert table(site.get(link(response, "CSV")))[-1][2::2] == ["12345678901234567.10", "0.125"]


def test_visitors_are_merged_and_never_added(db):
    tea, rice = Product(name="Tea").save(), Product(name="Rice").save()
    for product, buyer, days in [(tea, 1, 0), (tea, 1, 1), (rice, 1, 1), (rice, 2, 2), (tea, 3, 8)]:
        product.buyers(countries="GB").add(buyer, ago(days))
    response = client(Product).get("/?source=Product&tracker=buyers&days=7&by=week")
    assert figures(response) == {"In this range": "2", "Today": "1"}
    assert (changes(response), bars(response)) == (["+100%"], ["9 to 15 Jun 2025 (so far): 2"])
    assert rows(response) == [("Rice", "2"), ("Tea", "1"), ("GB", "2")]


def test_a_rollups_visitors(db):
    rollup = Rollup("shop", dimensions={"types": "type"}, unique={"people": "actor"})
    rollup.record_many({"type": "view", "actor": actor} for actor in "aab")
    response = client(rollup).get("/")
    assert found("<h2[^>]*>(.*?)<", response) == ["shop", "shop people"]
    assert rows(response) == [("view", "3"), ("view", "2")]


def test_percentiles_are_of_all_readings(db):
    products = [Product(name=name).save() for name in ("Tea", "Rice")]
    for value in range(1, 101):
        products[value > 50].wait.observe(value, ago(value % 3))
    response = client(Product).get("/?source=Product&tracker=wait&days=7")
    shown = {label: float(text) for label, text in figures(response).items()}
    expected = {"95th percentile": 95, "median": 50, "99th percentile": 99}
    expected |= {"max": 100, "readings": 100}
    assert shown == pytest.approx(expected, rel=0.011)
    assert ([name for name, _ in rows(response)], changes(response)) == (["Rice", "Tea"], ["new"])


def test_a_gauge_covers_all_documents_and_ranks_those_with_readings(db):
    rooms = [Room(name=f"Room {n}").save() for n in range(10)]
    for room, readings in [(rooms[8], (-5, 25, 4)), (rooms[9], (12,))]:
        for reading in readings:
            room.temperature.set(reading, ago(1))
    rooms[9].temperature.set(7.5, ago(8))
    site = client(Room)
    response = site.get("/?days=7")
    assert figures(response) == {
        "mean": "9",
        "min": "-5",
        "max": "25",
        "last": "12",
        "readings": "4",
    }
    assert (changes(response), rows(response)) == (["+1.5"], [("Room 9", "12"), ("Room 8", "8")])
    assert bars(response)[-2:] == [
        "14 Jun 2025: 9, from -5 to 25",
        "15 Jun 2025 (so far): no readings",
    ]
    by_max = site.get(link(site.get(link(response, "See all")), "Max"))
    assert rows(by_max) == [("Room 8", "25"), ("Room 9", "12")]


@pytest.mark.parametrize("query", ["", "days=1", "days=365&by=week", "days=last-month", "days=all"])
def test_every_kind_shows_without_data(db, query):
    site = client(Product)
    response = site.get(f"/?{query}")
    assert found("<figcaption[^>]*>(.*?)<", response) == ["Nothing in this range"] * 4
    assert all(table(site.get(each)) for each in found('href="(/export.*?)"', response))
