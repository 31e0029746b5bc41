"""Sums and rankings over many documents, and loading only recent days."""

import pickle

import pytest
from mongoengine import DictField, Document, StringField

from mongoengine_tracking import CorruptDataError, RefusedError, Tracking, UsageError, track
from tests.support.helpers import TODAY, ago, fresh, insert, key, utc
from tests.support.models import Book, Page


@pytest.fixture
def pages(db):
    a, b, c = (Page(url=url, title="site").save() for url in "abc")
    a.visits("Firefox").add(10, ago(30))
    b.visits("Firefox").add(3)
    b.visits("Chrome").add(1, ago(1))
    c.shares.inc()
    Page(url="z").save().visits("Chrome").add(100)
    return Page.objects(title="site")


def urls(ranking):
    return [(page.url, total) for page, total in ranking]


def test_any_reader_is_summed_in_one_query(pages, commands):
    visits = Page.visits.across(pages)
    with commands() as sent:
        assert visits.last_days(2) == [1, 3]
    assert sent == ["find"]
    assert (visits.sum, visits.first_date, visits.today.hourly[12]) == (14, ago(30), 3)
    assert visits.browsers.sum == {"chrome": 1, "firefox": 13}
    assert visits.browsers.top(5, days=7) == [("firefox", 3), ("chrome", 1)]
    assert visits.browsers("firefox").all_values == [10, *[0] * 29, 3]


def test_top_is_one_scan_and_one_fetch(pages, commands):
    top = Page.visits.across(pages).top
    with commands() as sent:
        assert urls(top(10, days=7)) == [("b", 4)]
    assert sent == ["find", "find"]
    assert urls(top()) == [("a", 10), ("b", 4)]
    assert urls(top(1, skip=1)) == [("b", 4)]


@pytest.mark.mongod("has no text search")
def test_top_after_a_text_search(db):
    class Searched(Tracking, Document):
        meta = {"indexes": ["$title"]}
        id = DictField(primary_key=True)
        title = StringField()
        visits = track()

    for n, title in enumerate(("red fish", "blue fish", "red car"), 1):
        Searched(id={"n": n}, title=title).save().visits.add(n)
    ranking = Searched.visits.across(Searched.objects.search_text("fish").exclude("id")).top()
    assert [(found.title, total) for found, total in ranking] == [("blue fish", 2), ("red fish", 1)]


def test_top_is_exact_in_a_half_hour_zone(db):
    Page(url="before").save().visits.add(5, utc("2025-06-01 18:15"))
    after = Page(url="after").save()
    after.visits.add(2, utc("2025-06-01 18:45"))
    after.visits.add(1, utc("2025-06-02 18:15"))
    after.visits.add(9, utc("2025-06-02 18:45"))
    top = Page.visits.across(Page.objects).in_zone("Asia/Kolkata").top
    assert urls(top(first="2025-06-02", last="2025-06-02")) == [("after", 3)]
    assert urls(top(last="2025-06-01")) == [("before", 5)]


@pytest.mark.parametrize(
    ("narrow", "total"),
    [
        (lambda q: q.none(), 0),
        (lambda q: q[:0], 0),
        (lambda q: q.order_by("-url")[1:2], 4),
        (lambda q: q.order_by("url").limit(1), 10),
        (lambda q: q.skip(3), 0),
        (lambda q: q.only("url").hint("_id_").max_time_ms(60_000), 14),
    ],
)
def test_the_querysets_own_limits_apply(pages, narrow, total):
    assert Page.visits.across(narrow(pages)).sum == total


def test_across_refuses_what_it_cannot_do(pages):
    for other in (list(pages), Book.objects):
        with pytest.raises(UsageError):
            Page.visits.across(other)


@pytest.mark.parametrize("value", ["5", float("nan")])
def test_a_corrupt_document_is_not_summed_as_zero(db, value):
    insert(Page, visits_data={key(TODAY): {"12": value}})
    visits = Page.visits.across(Page.objects)
    for read in (lambda: visits.today, lambda: visits.sum, visits.top):
        with pytest.raises((CorruptDataError, RefusedError), match="corrupt"):
            read()


@pytest.mark.parametrize("zone", ["Etc/GMT+12", "Asia/Kolkata", "Pacific/Kiritimati"])
@pytest.mark.parametrize("now", ["2025-06-15 00:00", "2025-06-15 23:59"])
def test_with_tracking_loads_enough_for_any_zone(page, commands, clock, zone, now):
    for hours in range(0, 24 * 10, 7):
        page.visits.inc(ago(hours=hours, minutes=20))
    clock(now)
    with commands() as sent:
        loaded = Page.objects.with_tracking("visits", days=7).get()
        assert loaded.visits.in_zone(zone).last_days(7) == page.visits.in_zone(zone).last_days(7)
    assert sent == ["find"]


@pytest.mark.parametrize(
    "load",
    [
        lambda q: q.with_tracking("visits", days=7),
        lambda q: q[:5].with_tracking("visits", days=7),
        lambda q: q.with_tracking("visits", days=7).only("url"),
        lambda q: q.exclude("title").with_tracking("visits", days=7),
    ],
)
def test_older_days_and_other_trackers_come_on_demand(db, commands, load):
    page = Page(url="/", title="t").save()
    for at in (ago(100), ago(1), ago(-3)):
        page.visits.inc(at)
    page.shares.inc()
    assert load(Page.objects).as_pymongo()[0]["visits_data"].keys() == {key(ago(1))}

    loaded = pickle.loads(pickle.dumps(load(Page.objects)[0]))
    loaded.visits.inc(ago(100))
    with commands() as sent:
        assert (loaded.url, loaded.visits.yesterday, sent) == ("/", 1, [])
        assert loaded.visits.on(ago(-3)) == 1
        assert (loaded.visits.sum, loaded.visits.on(ago(100)), loaded.shares.today) == (4, 2, 1)
    assert sent == ["find", "find"]
    assert fresh(page).title == "t"


def test_with_tracking_keeps_children_and_exclusions(book, commands):
    book.sections[0].clicks.inc()
    book.visits.inc()
    for queryset in (Book.objects.exclude("title"), Book.objects.exclude("cover.colour")):
        with commands() as sent:
            loaded = queryset.with_tracking(days=1).get()
            assert (loaded.visits.today, loaded.sections[0].clicks.today) == (1, 1)
        assert sent == ["find"]
    assert loaded.cover.colour is None


def test_querysets_made_from_a_windowed_one_leave_it_alone(pages):
    windowed = pages.order_by("url").exclude("shares").with_tracking(days=7)
    assert [page.url for page in windowed] == ["a", "b", "c"]
    assert [page.title for page in windowed.only("url")(url="b")] == [None]
    assert [page.url for page in windowed[1:].exclude("title")] == ["b", "c"]
    assert [(page.url, page.title) for page in windowed.exclude("quick")[:1]] == [("a", "site")]


def test_with_tracking_names_a_wrong_tracker(db):
    with pytest.raises(UsageError, match="no tracker 'vists'"):
        Page.objects.with_tracking("vists", days=1)
