"""A sum over many documents that fails says why, and blames the data only if it is corrupt."""

import pytest
from mongoengine import Document, PointField, StringField

from mongoengine_tracking import CorruptDataError, RefusedError, Tracking, aggregate, track
from tests.support.helpers import TODAY, collection, key, store
from tests.support.models import Page


class Place(Tracking, Document):
    meta = {"indexes": ["name"]}
    name = StringField()
    loc = PointField()
    visits = track()
    browsers = aggregate()


@pytest.mark.parametrize("hint", [[("name", 1)], "name_1"], ids=["keys", "name"])
def test_a_hint_is_followed(db, hint):
    Place(name="a").save().visits(browsers="x").add(3)
    across = Place.visits.across(Place.objects.hint(hint))
    assert (across.today, across.browsers.sum, across.top(1)[0][1]) == (3, {"x": 3}, 3)


@pytest.mark.mongod("runs no JavaScript")
@pytest.mark.parametrize(
    "narrow",
    [lambda q: q(loc__near=[0, 0], loc__max_distance=10), lambda q: q.where("this[~name] == 'a'")],
    ids=["near", "where"],
)
def test_any_query_that_find_takes_can_be_read(db, narrow):
    Place(name="a", loc=[0, 0]).save().visits(browsers="x").inc()
    Place(name="b", loc=[1, 1]).save().visits(browsers="x").add(2)
    across = Place.visits.across(narrow(Place.objects))
    assert (across.today, across.browsers.sum, len(list(across.records()))) == (1, {"x": 1}, 1)


@pytest.mark.mongod("ignores a hint that it has no index for")
def test_a_query_that_is_refused_is_named_as_the_cause(db):
    Place().save().visits.inc()
    with pytest.raises(RefusedError, match="hint") as caught:
        _ = Place.visits.across(Place.objects.hint("absent")).today
    assert "clear()" not in str(caught.value)


@pytest.mark.parametrize(
    "corrupt", ["text", {key(TODAY): 5}, {key(TODAY): {"12": float("nan")}}], ids=str
)
@pytest.mark.parametrize(
    "read", [lambda a: a.today, lambda a: a.sum, lambda a: a.top()], ids=["today", "sum", "top"]
)
def test_the_corrupt_document_is_named(page, corrupt, read):
    Page().save().visits.inc()
    store(page, visits_data=corrupt)
    with pytest.raises(CorruptDataError, match=str(page.pk)):
        read(Page.visits.across(Page.objects))


def test_the_corrupt_row_is_named(page):
    page.visits("Firefox").inc()
    collection(Page, "_aggregates").update_one({}, {"$set": {"visits_data": "text"}})
    with pytest.raises(CorruptDataError, match=f"row 'firefox' of .*{page.pk}"):
        _ = Page.visits.across(Page.objects).browsers.sum
    with pytest.raises(CorruptDataError, match=f"row 'firefox' of .*{page.pk}"):
        _ = page.visits.browsers.today
