"""What a user's type checker sees. mypy reads this file, and nothing runs it."""

from datetime import datetime
from decimal import Decimal

from mongoengine import Document
from typing_extensions import assert_type

from mongoengine_tracking import (
    Breakdown,
    Counter,
    Day,
    Percentile,
    Reading,
    Series,
    Tracking,
    aggregate,
    gauge,
    histogram,
    track,
    unique,
)
from mongoengine_tracking.events import Rollup
from mongoengine_tracking.web import Website


class Page(Tracking, Document):
    visits = track("visits")
    load_time = gauge()
    browsers = aggregate()


page = Page()
assert_type(page.visits, Counter)
assert_type(page.visits.inc(), None)
assert_type(page.visits.inc(refresh=True), Day)
assert_type(page.visits.on("2026-01-01"), Day)
assert_type(page.visits.in_zone("UTC").last_days(7)[1:].by("week"), Series[Day])
assert_type(page.visits.consume(limit=5, since="2026-01-01")["limit"].crossed(0.8), bool)
assert_type(page.visits.refund("job"), int | float)
assert_type(page.visits.first_date, datetime | None)
assert_type(page.visits.today > 3, bool)
assert_type(page.visits.browsers, Breakdown)
assert_type(page.visits.browsers.today["firefox"], Day)
assert_type(page.browsers.keys(), list[str])
assert_type(page.load_time.today, Reading | None)
assert_type(page.load_time.browsers("a").last_days(7).readings, int)
assert_type(Page.load_time.across(Page.objects).today, Reading | None)
assert_type(Page.visits.of(1), Counter)
assert_type(Page.visits.across(Page.objects).today, Day)
assert_type(Page.visits.across(Page.objects).group_by("site").today["a"], Day)
assert_type(
    Page.visits.across(Page.objects).browsers("a", "b").group_by("pk").last_days()[1], Series[Day]
)
assert_type(Page.visits.top().matches, int)
assert_type(Rollup("github").total.langs.today["Python"], Day)

page.visits.add("5")  # type: ignore[call-overload]
page.load_time.set("5")  # type: ignore[arg-type]


# Every reader has a real result type, for each kind and for each thing that can be read.
Number = int | float
week = page.visits.last_days(7)
assert_type(page.visits.dec(once="job"), bool)
assert_type(page.visits.sum, Number)
assert_type(page.visits.overall(days=7), Number)
assert_type(page.visits.first_value, Day | None)
assert_type(page.visits.today.hourly, list[Number])
assert_type(week.sum, Number)
assert_type(week.max, Number | None)
assert_type(week.to_dict(), dict[str, Number])
assert_type(week.plus(week), Series[Day])
assert_type(page.visits.consume(day=5).remaining, Number | None)
assert_type(page.visits.consume(day=5)["day"].used, Number | None)
assert_type(page.visits.browsers.sum["firefox"], Number)
assert_type(page.visits.browsers.overall()["firefox"], Number)
assert_type(page.visits.browsers.last_date["firefox"], datetime | None)
assert_type(page.visits.browsers.top()[0], tuple[str, Number])
assert_type(page.visits.browsers.trending()[0], tuple[str, Number, Number])
assert_type(page.visits.browsers("firefox").sum, Number)
assert_type(Page.visits.across(Page.objects).sum, Number)
assert_type(Page.visits.across(Page.objects).group_by("site").sum["a"], Number)
assert_type(Page.visits.top()[0][1], Number)
assert_type(page.load_time.overall(), Number | None)
assert_type(page.load_time.last_days(7).mean, float | None)


class Shop(Tracking, Document):
    sales = track(decimal=True)
    visitors = unique()
    wait = histogram(timezone=lambda shop: shop.zone)
    browsers = aggregate(lambda request: request.user_agent)


shop = Shop()
assert_type(shop.sales.sum, Decimal)
assert_type(shop.sales.today * 2, Decimal)
assert_type(shop.sales.today.hourly, list[Decimal])
assert_type(shop.sales.last_days(7).sum, Decimal)
assert_type(shop.sales.last_days(7).mean, Decimal | None)
assert_type(shop.sales.consume(day=5).remaining, Decimal | None)
assert_type(shop.sales.refund("job"), Decimal)
assert_type(Shop.sales.top()[0][1], Decimal)
assert_type(shop.visitors.overall(), int)
assert_type(shop.visitors.last_days(7).distinct, int)
assert_type(Shop.visitors.across(Shop.objects).distinct, int)
assert_type(shop.wait.today, Percentile | None)
assert_type(shop.wait.last_days(7).percentile(99), float | None)

site = Website("example.com", secret="read this from your settings", goals={"signup"})
assert_type(site.views.last_days(7), Series[Day])
assert_type(site.visitors.last_days(7).distinct, int)
assert_type(site.goal("signup").campaigns.top()[0], tuple[str, Number])
assert_type(site.token(page.visits, shop.visitors), str)
