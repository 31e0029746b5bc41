"""`group_by`, and reading several keys as one. The contract suite has them for every kind."""

import enum
import pickle
from datetime import date
from uuid import UUID

import pytest
from bson import DBRef, ObjectId
from mongoengine import (
    CachedReferenceField,
    DateField,
    DictField,
    Document,
    DynamicDocument,
    DynamicField,
    EmbeddedDocument,
    EmbeddedDocumentField,
    EmbeddedDocumentListField,
    EnumField,
    GenericLazyReferenceField,
    GenericReferenceField,
    IntField,
    LazyReferenceField,
    ListField,
    ReferenceField,
    StringField,
    UUIDField,
)

from mongoengine_tracking import InputError, Tracking, UsageError, aggregate, track, unique
from tests.support.helpers import TODAY, ago, insert, key


class Plan(enum.Enum):
    FREE = "free"
    PAID = "paid"


class Tenant(Document):
    id = UUIDField(primary_key=True, binary=False)


class Address(EmbeddedDocument):
    city = StringField(db_field="c")


class Post(Tracking, Document):
    tenant = ReferenceField(Tenant, db_field="t")
    as_dbref = ReferenceField(Tenant, dbref=True)
    lazy = LazyReferenceField(Tenant)
    cached = CachedReferenceField(Tenant, auto_sync=False)
    generic = GenericReferenceField()
    generic_lazy = GenericLazyReferenceField()
    section = StringField()
    plan = EnumField(Plan)
    day = DateField()
    number = IntField()
    anything = DynamicField()
    address = EmbeddedDocumentField(Address)
    addresses = EmbeddedDocumentListField(Address)
    tags = ListField(StringField())
    extras = DictField()
    views = track()
    readers = unique()
    sources = aggregate()
    countries = aggregate()


def by(field):
    return Post.views.across(Post.objects).group_by(field)


@pytest.mark.parametrize(
    "field", ["tenant", "as_dbref", "lazy", "cached", "generic", "generic_lazy"]
)
def test_a_reference_is_its_primary_key_and_is_not_followed(db, commands, field):
    tenant = Tenant(id=UUID(int=7)).save()
    for count in (1, 2):
        Post(**{field: tenant}).save().views.add(count)
    Post().save().views.add(4)
    with commands() as sent:
        assert by(field).today == {None: 4, tenant.pk: 3}
    assert sent == ["find"]


@pytest.mark.parametrize(
    ("field", "fields", "value"),
    [
        ("plan", {"plan": Plan.PAID}, Plan.PAID),
        ("day", {"day": date(2025, 1, 2)}, date(2025, 1, 2)),
        ("number", {"number": 0}, 0),
        ("section", {"section": ""}, ""),
        ("address__city", {"address": Address(city="Oslo")}, "Oslo"),
        ("address.city", {"address": Address(city="Oslo")}, "Oslo"),
    ],
)
def test_a_groups_key_is_the_value_that_mongoengine_gives(db, field, fields, value):
    Post(**fields).save().views(sources="a").inc()
    Post().save()
    assert by(field).sum == by(field).sources("a").sum == {None: 0, value: 1}


def test_one_value_that_is_stored_in_two_ways_is_one_group(db):
    pk, counts = str(UUID(int=7)), {key(TODAY): {"1": 1}}
    for stored in (pk, DBRef("tenant", pk)):
        insert(Post, t=stored, views_data=counts)
    assert by("tenant").sum == {UUID(pk): 2}


def test_groups_of_mixed_types_are_sorted_and_their_ties_settled(db):
    values = [None, 2, 10, "1", ObjectId("1" * 24)]
    for value in reversed(values):
        Post(anything=value).save().views.inc()
    assert list(by("anything").today) == [value for value, _ in by("anything").top()] == values


def test_every_nan_is_one_group(db):
    for value in (2.5, float("nan"), 1.5, float("nan")):
        Post(anything=value).save().views.inc()
    assert repr(by("anything").sum) == "{1.5: 1, 2.5: 1, nan: 2}"


def test_a_list_pages_figures_take_a_fixed_number_of_commands(db, commands):
    posts = [Post(number=n).save() for n in range(60)]
    for post in posts[::2]:
        post.readers.add("ann")
        post.readers.add(post.number, ago(3))
    page = Post.objects.order_by("-number")[5:55]
    with commands() as sent:
        figures = Post.readers.across(page).group_by("pk").overall(days=7)
    assert figures == {post.pk: 0 if post.number % 2 else 2 for post in posts[5:55]}
    assert sent == ["find", "find"]


def test_records_of_groups(db):
    for section, source, count in [("b", "x", 1), ("a", "x", 2), ("b", "y", 4), ("b", "x", 8)]:
        Post(section=section).save().views(sources=source).add(count)
    assert list(by("section").records()) == [
        {"section": "a", "date": TODAY, "value": 2},
        {"section": "b", "date": TODAY, "value": 13},
    ]
    found = by("section").records(days=1, per="sources")
    assert [(r["section"], r["sources"], r["value"]) for r in found] == [
        ("a", "x", 2),
        ("b", "x", 9),
        ("b", "y", 4),
    ]


def test_results_can_be_cached(db):
    Post(section="a").save().views.inc()
    days, ranking = pickle.loads(pickle.dumps((by("section").last_days(2), by("section").top(0))))
    assert (days, ranking, ranking.matches) == ({"a": [0, 1]}, [], 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: by("tags"), "single value"),
        (lambda: by("tags__0"), "single value"),
        (lambda: by("extras"), "single value"),
        (lambda: by("address"), "single value"),
        (lambda: by("addresses__city"), "single value"),
        (lambda: by("views"), "single value"),
        (lambda: by("sektion"), "no field 'sektion'.*section"),
        (lambda: by("sources"), "no field 'sources'.*aggregate"),
        (lambda: by("tenant__id"), "not followed"),
        (lambda: by(""), "no field"),
        (lambda: by(["section", "plan"]), "one field"),
        (lambda: by("section").sources.today, r"sources\(key\)\.group_by"),
        (lambda: by("section").sources("a").countries("b"), "not counted by countries"),
        (lambda: by("section").top(containing="a"), "filter the queryset"),
        (lambda: Post().views.sources("a").group_by("section"), "across"),
        (lambda: Post.views.across(Post.objects).sources.group_by("plan"), "Name the keys"),
        (lambda: Post().views.sources("a").records(per="countries"), "not counted by countries"),
    ],
)
def test_what_has_no_answer_is_refused_before_anything_is_sent(db, commands, call, cause):
    Post.objects.first()
    with commands() as sent, pytest.raises(UsageError, match=cause):
        call()
    assert sent == []


def test_a_dynamic_documents_field_must_be_declared_too(db):
    class Loose(Tracking, DynamicDocument):
        views = track()

    for name in ("colour", "$where", "views_data"):
        with pytest.raises(UsageError, match="no field"):
            Loose.views.across(Loose.objects).group_by(name)


def test_a_document_whose_value_is_a_list_is_named(db):
    post = Post(anything=["a", "b"]).save()
    with pytest.raises(InputError, match=f"{post.pk}.*single value"):
        _ = by("anything").today


@pytest.mark.parametrize("keys", [["a", "b"], {"a"}], ids=str)
def test_a_list_of_keys_is_told_how_to_ask(db, keys):
    with pytest.raises(UsageError, match=r'sources\("a"(, "b")?\)'):
        Post().views.sources(keys)


def test_several_keys_are_each_read_once_and_can_be_cleared(db):
    post = Post().save()
    for count, source in enumerate(("a", "b", "c", ("a", "b"))):
        post.views(sources=source).add(2**count)
    sources = post.views.sources
    assert (sources("a", "b", "a", "unknown").today, sources(("a", "b")).today) == (3, 8)
    sources("a", "c").clear()
    assert (sources.sum, post.views.sum) == ({"('a', 'b')": 8, "b": 2}, 15)
