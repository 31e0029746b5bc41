"""The models that several test modules share."""

from bson import ObjectId
from mongoengine import (
    Document,
    EmbeddedDocument,
    EmbeddedDocumentField,
    EmbeddedDocumentListField,
    IntField,
    ObjectIdField,
    StringField,
)

from mongoengine_tracking import Tracking, aggregate, gauge, histogram, track, unique


def first_word(text):
    return text.split()[0].lower() if text else None


class Page(Tracking, Document):
    url = StringField(unique=True, sparse=True)
    title = StringField()
    visits = track("visits")
    shares = track()
    quick = track(buffer_seconds=0.05)
    slow = track(buffer_seconds=3600)
    browsers = aggregate(first_word)
    referrers = aggregate()


class Site(Tracking, Document):
    """Has no unique index, so it can be sharded by `_id`."""

    visits = track()
    quick = track(buffer_seconds=0.05)
    slow = track(buffer_seconds=3600)
    browsers = aggregate(first_word)


class Shop(Tracking, Document):
    meta = {"shard_key": ("url",)}
    url = StringField(unique=True)
    visits = track()
    browsers = aggregate()


class Blog(Tracking, Document):
    title = StringField()
    visits = track(keep_days=10)
    browsers = aggregate()


class Room(Tracking, Document):
    name = StringField(unique=True, sparse=True)
    temperature = gauge()


class Greenhouse(Tracking, Document):
    temperature = gauge(keep_days=31)


class Word(Tracking, EmbeddedDocument):
    id = IntField()
    clicks = track()


class Paragraph(Tracking, EmbeddedDocument):
    id = StringField()
    words = EmbeddedDocumentListField(Word)
    clicks = track()


class Section(Tracking, EmbeddedDocument):
    id = ObjectIdField(db_field="_id", default=ObjectId)
    title = StringField()
    paragraphs = EmbeddedDocumentListField(Paragraph)
    clicks = track(keep_days=10)
    depth = gauge()


class Cover(Tracking, EmbeddedDocument):
    colour = StringField()
    clicks = track()


class Book(Tracking, Document):
    title = StringField()
    cover = EmbeddedDocumentField(Cover)
    sections = EmbeddedDocumentListField(Section)
    drafts = EmbeddedDocumentListField(Section)
    visits = track()


class Account(Tracking, Document):
    name = StringField(unique=True, sparse=True)
    billing_day = IntField()
    calls = track(month_start=lambda account: account.billing_day)
    brief = track(keep_days=3)
    owed = track(decimal=True)
    endpoints = aggregate()


class Meter(Tracking, Document):
    """Has no unique index, so it can be sharded by `_id`."""

    calls = track()
    users = unique(buffer_seconds=3600)
    visitors = unique()
    latency = histogram(percentile=95, buffer_seconds=3600)
    duration = histogram()
    endpoints = aggregate()
