"""What a user's type checker sees. mypy reads this file, and nothing runs it."""

from datetime import datetime

from mongoengine import Document
from typing_extensions import assert_type

from mongoengine_tracking import (
    Breakdown,
    Counter,
    Day,
    Reading,
    Series,
    Tracking,
    aggregate,
    gauge,
    track,
)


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

page.visits.add("5")  # type: ignore[call-overload]
page.load_time.set("5")  # type: ignore[arg-type]
