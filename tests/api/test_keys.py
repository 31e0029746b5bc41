"""A key is what the thing is, and no two things share one by accident."""

import enum
from collections import namedtuple
from dataclasses import dataclass

import pytest
from bson import DBRef
from mongoengine import Document, ListField, StringField

from mongoengine_tracking import InputError, Tracking, UsageError, aggregate, buffered, track
from tests.support.helpers import fresh
from tests.support.models import Cover, Meter, Page

NEEDS_COLLATIONS = pytest.mark.mongod("does not apply collations as MongoDB does")
ANY_CASE = {"locale": "en", "strength": 2}


class Member(Document):
    tags = ListField(StringField())


class Handle(Tracking, Document):
    id = StringField(primary_key=True)
    visits = track()
    browsers = aggregate()


class Plan(str, enum.Enum):
    FREE = "free"


@dataclass
class Wrapped:
    member: Member


Pair = namedtuple("Pair", "left right")


def test_a_document_or_a_reference_is_its_primary_key(page):
    ann, bob = Member().save(), Member().save()
    for key in (ann, bob, DBRef("member", bob.pk), bob.pk):
        page.visits(referrers=key).inc()
    assert page.visits.referrers.sum == {str(ann.pk): 1, str(bob.pk): 3}
    assert page.visits.referrers(fresh(ann)).sum == 1


@pytest.mark.parametrize(
    "holding",
    [
        lambda member: (member, "x"),
        lambda member: Pair("x", member),
        lambda member: {"by": member},
        lambda member: ("x", [member]),
        lambda member: ("x", frozenset([member])),
    ],
    ids=["tuple", "named tuple", "dict", "list in a tuple", "set in a tuple"],
)
def test_documents_inside_a_key_stay_apart(page, holding):
    for member in (Member().save(), Member().save()):
        page.visits(referrers=holding(member)).inc()
    assert list(page.visits.referrers.sum.values()) == [1, 1]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (Plan.FREE, "free"),
        (404, "404"),
        (("a", 1), "('a', 1)"),
        ((Plan.FREE, 1), "('free', 1)"),
        (Pair(1, 2), "Pair(left=1, right=2)"),
        (("x", frozenset("cab")), "('x', ['a', 'b', 'c'])"),
        ("<b at 0x1f>", "<b at 0x1f>"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_text_of_a_key(page, key, text):
    page.visits(referrers=key).inc()
    assert page.visits.referrers.sum == {text: 1}


def test_a_list_field_inside_a_key_is_a_list(page):
    page.visits(referrers=("x", fresh(Member(tags=["a"]).save()).tags)).inc()
    assert page.visits.referrers.sum == {"('x', ['a'])": 1}


@pytest.mark.parametrize(
    "key",
    [object(), (1, object()), iter("ab"), Cover(), Wrapped(Member(id="a" * 24))],
    ids=["object", "object in a tuple", "iterator", "embedded document", "wrapped document"],
)
def test_a_text_that_does_not_say_which_thing_is_refused(page, key):
    with pytest.raises(UsageError, match="Pass its id"):
        page.visits(referrers=key).inc()
    assert fresh(page).visits.sum == 0


def test_an_unsaved_document_is_refused(page):
    with pytest.raises(InputError, match="Save it first"):
        page.visits(referrers=Member()).inc()


@pytest.mark.parametrize("several", [list, set])
def test_several_keys_count_once_each_and_once_in_the_total(page, several):
    page.visits(referrers=several(["a", "b", "b", None])).inc()
    page.visits(referrers=several(["b"])).inc()
    assert (page.visits.referrers.sum, fresh(page).visits.sum) == ({"a": 1, "b": 2}, 2)


@pytest.mark.parametrize(
    "read",
    [lambda v: v.today, lambda v: v.sum, lambda v: v.last_days(2), lambda v: v.last_date],
    ids=["today", "sum", "last_days", "last_date"],
)
def test_a_tracker_with_keys_only_writes(page, read):
    page.visits(referrers="GB").add(1)
    page.visits(referrers="US").add(10)
    with pytest.raises(UsageError, match=r"visits\.referrers\('GB'\)"):
        read(page.visits(referrers="GB"))


@NEEDS_COLLATIONS
def test_a_querysets_collation_selects_documents_and_leaves_keys_apart(db):
    page = Page(title="Home").save()
    page.visits(referrers="Firefox").add(2)
    page.visits(referrers="firefox").add(3)
    referrers = Page.visits.across(Page.objects(title="home").collation(ANY_CASE)).referrers
    assert referrers.sum == referrers.today == {"Firefox": 2, "firefox": 3}
    assert (referrers.top(), referrers("Firefox").sum) == ([("firefox", 3), ("Firefox", 2)], 2)


@NEEDS_COLLATIONS
def test_rows_name_their_owner_as_a_collated_collection_spells_it(db):
    db.create_collection("handle", collation=ANY_CASE)
    ann = Handle(id="ann").save()
    Handle.visits.of("Ann")(browsers="x").inc()
    with buffered():
        Handle.visits.of("ANN")(browsers="x").inc()
    assert ann.visits.browsers.sum == Handle.visits.of("aNN").browsers.sum == {"x": 2}
    assert [row["handle_id"] for row in db.handle_aggregates.find()] == ["ann"]


def test_a_mapping_is_one_key_in_any_order(db):
    meter = Meter().save()
    for key in ({"a": 1, "b": {1: 2, "c": 3}}, {"b": {"c": 3, 1: 2}, "a": 1}):
        meter.calls.inc(once=key)
        meter.visitors(endpoints=key).add(key)
    assert (meter.calls.sum, meter.visitors.distinct, len(meter.endpoints.keys())) == (1, 1, 1)
