"""A shared model with options that release 0.2.0 lacks."""

from mongoengine import Document, IntField, StringField

from mongoengine_tracking import Tracking, aggregate, track, unique


class Article(Tracking, Document):
    """Has a total field and crossed aggregates, and can be sharded by `_id`."""

    title = StringField()
    view_count = IntField(default=0, db_field="n")
    views = track(total_field="view_count", keep_days=10)
    readers = unique()
    referrers = aggregate()
    countries = aggregate(cross=["referrers"])
