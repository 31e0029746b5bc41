"""Searches, orders and comparisons say on the screen what is true of the data."""

import pytest
from mongoengine import Document, IntField, StringField
from playwright.sync_api import expect

from mongoengine_tracking import Tracking, buffered, track
from tests.browser.conftest import Site, serving
from tests.support.helpers import ago
from tests.web.dashboard_support import Product, Story


class Client(Tracking, Document):
    first = StringField()
    last = StringField()
    number = IntField()
    jobs = track(month_start=17)

    @property
    def caption(self):
        return f"{self.first} {self.last}" if self.first else f"No. {self.number}"

    def __str__(self):
        return self.caption


@pytest.fixture
def site(db):
    with serving(Site(Story, Product, Client)) as site:
        yield site


def search(owner, text):
    owner.tab.get_by_role("searchbox").fill(text)
    owner.follow("Search", "button")


def test_a_search_keeps_the_place_of_the_last_of_300(site, owner):
    with buffered():
        for n, story in enumerate(Story.objects.insert([Story(url=f"/{n}/") for n in range(300)])):
            story.views.add(300 - n)
    owner.tab.goto(f"{site.url}?source=Story&list=id")
    search(owner, "/299/")
    expect(owner.tab.locator(".rows .rank")).to_have_text(["300"])


def test_a_label_is_found_as_it_is_shown(site, owner):
    Client(first="Bob", last="Smith").save().jobs.inc()
    Client(number=1042).save().jobs.inc()
    owner.tab.goto(f"{site.url}?source=Client&list=id")
    for text, label in [("Bob Smith", "Bob Smith"), ("1042", "No. 1042")]:
        search(owner, text)
        expect(owner.tab.locator(".rows a")).to_have_text([label])


def test_a_page_with_nothing_in_the_range_is_listed_and_opens(site, owner):
    Story(url="/old").save().views.inc(ago(100))
    owner.tab.goto(f"{site.url}?source=Story&list=id")
    search(owner, "old")
    expect(owner.tab.locator(".rows b")).to_have_text(["0"])
    owner.follow("/old")
    expect(owner.tab.locator(".filter bdi")).to_have_text(["/old"])


def test_a_minimum_is_ranked_lowest_first_and_can_be_reversed(site, owner):
    for name, readings in [("Tea", (5, 6)), ("Rice", (-2, 9)), ("Salt", (0, 1))]:
        product = Product(name=name).save()
        for reading in readings:
            product.stock.set(reading)
    owner.tab.goto(f"{site.url}?source=Product&tracker=stock&list=id")
    owner.follow("Min")
    expect(owner.tab.locator(".rows a")).to_have_text(["Rice", "Salt", "Tea"])
    owner.follow("Highest first")
    expect(owner.tab.locator(".rows a")).to_have_text(["Tea", "Salt", "Rice"])


def test_a_tracker_that_never_had_the_open_aggregate_says_so(site, owner):
    product = Product(name="Tea").save()
    product.sales(countries="GB").inc()
    product.stock.set(3)
    owner.tab.goto(f"{site.url}?source=Product")
    owner.follow("GB")
    sales, stock = (
        owner.tab.locator("section", has_text=f"Product {n}") for n in ("sales", "stock")
    )
    expect(sales.locator("dd").first).to_have_text("1")
    expect(stock).to_contain_text("This tracker has never been counted by countries")
    expect(stock.locator("dd")).to_have_count(0)


def test_this_month_is_the_trackers_own(site, owner):
    jobs = Client(number=1).save().jobs
    for day, amount in [("2025-05-16", 1), ("2025-05-17", 2), ("2025-06-01", 4)]:
        jobs.add(amount, day)
    owner.tab.goto(f"{site.url}?source=Client")
    owner.follow("This month")
    expect(owner.tab.locator("dd").first).to_have_text("6")
    note = "17 May to 15 Jun 2025 · UTC, in months that start on day 17"
    expect(owner.tab.get_by_text(note)).to_be_visible()


def test_a_steep_fall_is_not_rounded_to_everything(site, owner):
    views = Story(url="/").save().views
    views.add(1000, ago(8))
    views.add(4, ago(1))
    owner.tab.goto(f"{site.url}?source=Story&days=7")
    expect(owner.tab.locator(".against")).to_have_text("-99.6%")
