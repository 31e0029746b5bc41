"""What the tests of `once=` and of `refund` share."""

from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, aggregate, track

FULL = 32  # The keys that a document holds before they move out.
ANY_CASE = {"locale": "en", "strength": 2}


def fill(tracker, count=FULL):
    assert all(tracker.inc(once=f"filler {n}") for n in range(count))


class Member(Tracking, Document):
    meta = {"indexes": [{"fields": ["name"], "unique": True, "collation": ANY_CASE}]}
    name = StringField()
    calls = track()
    endpoints = aggregate()
