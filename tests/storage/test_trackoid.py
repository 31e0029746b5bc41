"""Moving from the gem."""

import pytest
from mongoengine import Document

from mongoengine_tracking import CorruptDataError, Tracking, TrackingError, aggregate, track
from tests.support.helpers import TODAY, collection, fresh, insert, key, stored, utc
from tests.support.models import Page, Room

OLD = {"2010": {"05": {"30": 10, "31": 2.5}}, "2011": {"1": {"1": 4}}}


def test_the_gems_documents_and_rows_are_used_as_they_are(db):
    class Site(Tracking, Document):
        meta = {
            "collection": "web_pages",
            "aggregates": {"collection": "web_page_aggregates", "owner_field": "web_page_id"},
        }
        visits = track()
        browsers = aggregate()

    data = {key(TODAY): {"07": 2}, "20000": {}}
    site = insert(Site, visits_data=data)
    db.web_page_aggregates.create_index([("web_page_id", 1), ("ns", 1), ("key", 1)], unique=True)
    row = {"web_page_id": site.pk, "ns": "browsers", "key": "mozilla", "visits_data": data}
    db.web_page_aggregates.insert_one(row)

    site.visits(browsers="mozilla").inc()
    assert site.visits.all_values == site.visits.browsers("mozilla").all_values == [3]
    assert site.visits.first_date == utc("2025-06-15 07:00")
    assert db.web_page_aggregates.count_documents({}) == 1


def test_a_part_whose_hour_the_gem_erased_is_gone(db):
    day = key(TODAY)
    page = insert(Page, visits_data={day: {"7": 1}}, visits_parts={day: {"1110": 2}})
    assert page.visits.today == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda page: page.visits.today,
        lambda page: page.visits.sum,
        lambda page: page.visits.erase(before=TODAY),
        lambda page: Page.visits.of(page.pk).today,
        lambda page: Page.objects.with_tracking(days=1).get().visits.today,
        lambda page: Page.visits.across(Page.objects).today,
        lambda page: Page.visits.across(Page.objects).top(days=1),
    ],
)
def test_the_old_layout_names_the_migration(db, use):
    page = insert(Page, visits_data=OLD)
    with pytest.raises(TrackingError, match=r"visits\.migrate\(zone\)"):
        use(page)
    assert stored(page)["visits_data"] == OLD


def test_days_of_1975_are_not_the_old_layout(page):
    page.visits.set(1, "1975-07-05")
    assert "2011" in stored(page)["visits_data"]
    assert (fresh(page).visits.sum, Page.visits.migrate("UTC")) == (1, 0)


def test_migrating_converts_documents_and_rows_once(db):
    page = insert(Page, visits_data=OLD)
    row = {"page_id": page.pk, "ns": "browsers", "key": "a", "visits_data": OLD}
    collection(Page, "_aggregates").insert_one(row)
    page.visits.inc()

    seen = []
    assert Page.visits.migrate("Asia/Kolkata", progress=seen.append) == 2
    assert (seen, Page.visits.migrate("Asia/Kolkata")) == ([1, 2], 0)
    visits = fresh(page).visits.in_zone("Asia/Kolkata")
    for reader in (visits, visits.browsers("a")):
        assert reader.on("2010-05-29", "2010-05-31") == [0, 10, 2.5]
        assert reader.on("2011-01-01") == 4
    assert visits.sum == 17.5


def test_a_gauge_migrates_too(db):
    room = insert(Room, temperature_data=OLD)
    Room.temperature.migrate("UTC")
    assert fresh(room).temperature.all_values.max == 10


@pytest.mark.parametrize("bad", [{"2": {"30": 1}}, {"2": {"3": float("nan")}}], ids=str)
def test_a_document_that_cannot_migrate_is_left_whole(db, bad):
    page = insert(Page, visits_data={**OLD, "2012": bad})
    with pytest.raises(CorruptDataError, match="not valid"):
        Page.visits.migrate("UTC")
    assert stored(page)["visits_data"].keys() == {"2010", "2011", "2012"}
