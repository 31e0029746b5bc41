"""Two sites' traffic: as the library counts it, and as raw events in a time-series collection."""

import random
import time
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from zoneinfo import ZoneInfo

from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, aggregate, buffered, track, unique

DAYS, COUNTRIES, VISITORS = 30, 40, 40_000
# The number of pages and of hits.
SITES = {"long tail": (1000, 150_000), "busy": (20, 300_000)}


class Article(Tracking, Document):
    url = StringField()
    views = track()
    visitors = unique()
    countries = aggregate()


class Publisher(Tracking, Document):
    """The whole site, with a count of visitors of its own."""

    visitors = unique()


class PlainArticle(Document):
    """An article of an application that keeps raw events instead."""

    url = StringField()


def zipf(chance, things, exponent, count):
    """Draw from some things, of which the nth is `n ** exponent` times rarer than the first."""
    weights = list(accumulate(n**-exponent for n in range(1, len(things) + 1)))
    return chance.choices(things, cum_weights=weights, k=count)


def build(db, site):
    """Store a site's articles with their counts, and the same hits in `db.hits`."""
    (pages, hits), chance, now = SITES[site], random.Random(1), time.time()
    articles = Article.objects.insert([Article(url=f"/{n}") for n in range(pages)])
    PlainArticle.objects.insert([PlainArticle(id=each.pk, url=each.url) for each in articles])
    visited = zipf(chance, articles, 1, hits)
    countries = zipf(chance, [f"C{n}" for n in range(COUNTRIES)], 1.3, hits)
    events = [
        {
            "at": datetime.fromtimestamp(int(now - chance.random() * DAYS * 86_400), timezone.utc),
            "page": article.pk,
            "country": country,
            "visitor": chance.randrange(VISITORS),
        }
        for article, country in zip(visited, countries, strict=True)
    ]

    # A page at a time, so that the buffer merges most of each page's writes.
    events.sort(key=lambda event: (event["page"], event["at"]))
    by_pk, publisher = {article.pk: article for article in articles}, Publisher().save()
    with buffered():
        for event in events:
            article = by_pk[event["page"]]
            article.views(countries=event["country"]).inc(event["at"])
            article.visitors.add(event["visitor"], event["at"])
    with buffered():
        for event in events:
            publisher.visitors.add(event["visitor"], event["at"])

    # By hours, a bucket spans 30 days, so the server has the fewest buckets to unpack.
    layout = {"timeField": "at", "metaField": "page", "granularity": "hours"}
    db.create_collection("hits", timeseries=layout).insert_many(events)


class RawEvents:
    """The same reports from `db.hits`, by the fastest pipelines that we could find."""

    def __init__(self, db, zone):
        self.hits, self.zone = db.hits, ZoneInfo(zone)

    def top_pages(self, days=None):
        ranking = self._top("$page", days)
        pages = PlainArticle.objects.in_bulk([pk for pk, _ in ranking])
        return [(pages[pk], count) for pk, count in ranking]

    def top_countries(self, days):
        return self._top("$country", days)

    def last_days(self, days):
        """`$dateDiff` is several times faster than `$dateTrunc`, and more so with an offset."""
        start = self._start(days)
        same_offset = start.utcoffset() == datetime.now(self.zone).utcoffset()
        zone = f"{start:%z}" if same_offset else self.zone.key
        day = {"$dateDiff": {"startDate": start, "endDate": "$at", "unit": "day", "timezone": zone}}
        counts = {found["_id"]: found["n"] for found in self._run(days, self._count_by(day))}
        return [counts.get(n, 0) for n in range(days)]

    def last_days_as_usual(self, days):
        day = {"$dateTrunc": {"date": "$at", "unit": "day", "timezone": self.zone.key}}
        return [found["n"] for found in self._run(days, self._count_by(day), {"$sort": {"_id": 1}})]

    def visitors(self, days):
        """One set of all visitors is much the fastest, though it must fit in 100 MB."""
        everyone = {"$group": {"_id": None, "ids": {"$addToSet": "$visitor"}}}
        return self._run(days, everyone, {"$project": {"n": {"$size": "$ids"}}})[0]["n"]

    def visitors_as_usual(self, days):
        return self._run(days, {"$group": {"_id": "$visitor"}}, {"$count": "n"})[0]["n"]

    def _top(self, field, days):
        first_ten = {"$sort": {"n": -1, "_id": 1}}, {"$limit": 10}
        return [(f["_id"], f["n"]) for f in self._run(days, self._count_by(field), *first_ten)]

    def _count_by(self, key):
        return {"$group": {"_id": key, "n": {"$count": {}}}}

    def _start(self, days):
        midnight = datetime.now(self.zone).replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight - timedelta(days - 1)

    def _run(self, days, *stages):
        since = [] if days is None else [{"$match": {"at": {"$gte": self._start(days)}}}]
        return list(self.hits.aggregate([*since, *stages]))
