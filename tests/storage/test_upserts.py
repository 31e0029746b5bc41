"""An upsert and the unique index that it relies on."""

from contextlib import nullcontext

import pytest
from mongoengine import Document, IntField, ListField, StringField

from mongoengine_tracking import InputError, Tracking, buffered, track
from tests.conftest import forget_collections
from tests.support.helpers import race


class Link(Tracking, Document):
    url = StringField(unique=True)
    visits = track()


class Term(Tracking, Document):
    meta = {"indexes": [{"fields": ["name"], "unique": True, "collation": {"locale": "fr"}}]}
    name = StringField()
    visits = track()


@pytest.mark.mongod("never shows upsert races")
def test_threads_race_to_the_first_upsert_of_a_new_collection(db):
    for _ in range(3):
        db.link.drop()
        forget_collections()
        race(8, lambda _: Link.visits.upsert(url="/").inc())
        assert Link.objects.get().visits.sum == 8


@pytest.mark.mongod("has no profiler")
def test_an_upsert_uses_a_unique_index_that_has_a_collation(db):
    Term.objects.insert([Term(name=f"é{n}") for n in range(2000)], load_bulk=False)
    db.command("profile", 2)
    try:
        Term.visits.upsert(name="é1999").inc()
        with buffered():
            for name in ("é1999", "new"):
                Term.visits.upsert(name=name).inc()
        assert Term.visits.upsert(name="é1999").today == 2
    finally:
        db.command("profile", 0)
    examined = [entry.get("docsExamined", 0) for entry in db.system.profile.find()]
    assert max(examined) == 1


class Lowered(StringField):
    def __set__(self, instance, value):
        super().__set__(instance, value and value.lower())


class Tag(Tracking, Document):
    name = Lowered(unique=True)
    visits = track()


def test_a_field_that_changes_its_value_changes_the_key(db):
    for name in ("News", "NEWS"):
        Tag.visits.upsert(name=name).inc()
    assert [(tag.name, tag.visits.sum) for tag in Tag.objects] == [("news", 2)]


class Ranked(Tracking, Document):
    url = StringField(unique=True, choices=["/"])
    rank = IntField(min_value=0)
    tags = ListField()
    visits = track()


@pytest.mark.parametrize("block", [nullcontext, buffered])
@pytest.mark.parametrize("exists", [False, True])
def test_invalid_defaults_fail_at_once_and_store_nothing(db, block, exists):
    if exists:
        Ranked(url="/").save()
    with block(), pytest.raises(InputError, match="rank"):
        Ranked.visits.upsert(url="/", defaults={"rank": -1})
    assert Ranked.objects.count() == exists


def test_the_key_is_checked_and_the_defaults_are_taken_at_the_call(db):
    with pytest.raises(InputError, match="not a valid"):
        Ranked.visits.upsert(url="/other")
    tags = ["a"]
    visits = Ranked.visits.upsert(url="/", defaults={"tags": tags})
    tags.append("b")
    visits.inc()
    assert Ranked.objects.get().tags == ["a"]
