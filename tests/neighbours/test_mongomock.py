"""An application's own tests may run on mongomock. This shows nothing about MongoDB."""

import mongoengine
import mongomock
import pytest

from mongoengine_tracking import UsageError, buffered
from tests.conftest import forget_collections
from tests.support.articles import Article
from tests.support.helpers import TODAY, ago, everything, fresh
from tests.support.models import Book, Meter, Page, Room, Section


@pytest.fixture(autouse=True)
def mock():
    client = mongoengine.connect(
        "mocked", mongo_client_class=mongomock.MongoClient, uuidRepresentation="standard"
    )
    forget_collections()
    yield client.mocked
    mongoengine.disconnect()
    forget_collections()


def test_counting_and_reading_work(mock):
    page, book = Page(url="/").save(), Book(sections=[Section()]).save()
    page.visits.inc()
    assert page.visits.today == fresh(page).visits.today == 1
    page.visits(browsers="a", referrers="b").inc(ago(minutes=20))
    for _ in range(300):
        Page.visits.of(page.pk).inc(ago(1))
    with buffered():
        Page.visits.upsert(url="/").inc()
        Page.visits.upsert(url="/new")(browsers="a").inc()
        page.shares.inc()
    assert page.visits.inc(refresh=True) == 4
    assert Page.visits.of(page.pk).last_days(2) == page.reload().visits.last_days(2) == [300, 4]
    assert Page.objects.with_tracking(days=7).get(url="/new").visits.today == 1
    book.sections[0].clicks.inc()
    assert fresh(book).sections[0].clicks.today == 1
    Page.objects.delete()
    assert mock.page_aggregates.count_documents({}) == 0


def test_a_total_field_and_a_pair_work():
    article = Article().save()
    article.views(referrers="google", countries="IN").add(2)
    Article.views.upsert(pk="a" * 24).inc()
    assert [each.view_count for each in Article.objects.order_by("view_count")] == [1, 2]
    assert article.views.countries("IN").referrers.today == {"google": 2}
    assert article.views.referrers("google").countries.top(containing="i") == [("IN", 2)]


def test_reports_work():
    one, two, never = (Page(url=url, title="site").save() for url in "abc")
    one.visits(browsers="a").add(2, ago(minutes=20))
    two.visits(browsers="b").add(3, ago(1))
    visits = Page.visits.across(Page.objects).in_zone("Asia/Kolkata")
    assert (visits.last_days(2), visits.sum, one.visits.browsers.today) == ([3, 2], 5, {"a": 2})
    assert Page.visits.top(zeros=True, days=7) == [(two, 3), (one, 2), (never, 0)]
    assert visits.browsers.top(containing="B") == [("b", 3)]
    assert visits.browsers("a", "b").trending(1, days=1) == [(one, 2, 0)]
    assert visits.group_by("title").today == {"site": 2}
    assert [record["value"] for record in visits.records(per="browsers")] == [2, 3]
    assert Page.visits.across(Page.objects.order_by("-url")[1:2]).last_date == ago(1)
    meter = Meter().save()
    assert (meter.visitors.today, meter.visitors.endpoints.last_date) == (0, {})


@pytest.mark.parametrize(
    "call",
    [
        lambda page: page.visits.set(5),
        lambda page: page.visits.erase(TODAY),
        lambda page: page.visits.browsers.clear(),
        lambda page: page.visits.inc(once="k"),
        lambda page: page.visits.consume(day=5),
        lambda page: page.visits.refund("k"),
        lambda page: page.visits.merge(page.shares),
        lambda page: Page.visits.archive(),
        lambda page: Page.visits.across(Page.objects).erase(before=TODAY),
        lambda page: Page.visits.across(Page.objects).clear(),
        lambda page: Page.visits.across(Page.objects).browsers("a").clear(),
        lambda page: Room.objects.get().temperature.set(20),
        lambda page: Meter.objects.get().visitors.add("ann"),
    ],
)
def test_what_cannot_work_says_so_before_it_writes(mock, call):
    page, *_ = Page().save(), Meter().save(), Room().save()
    page.visits(browsers="a").inc()
    before = everything(mock)
    with pytest.raises(UsageError, match="needs MongoDB itself"):
        call(page)
    assert everything(mock) == before
