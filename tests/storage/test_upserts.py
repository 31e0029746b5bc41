"""An upsert and the unique index that it relies on."""

import pytest
from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, buffered, track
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
