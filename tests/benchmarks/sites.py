"""Two sites' traffic: as the library counts it, and as raw events in a time-series collection."""

import random
import time
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from operator import itemgetter
from zoneinfo import ZoneInfo

from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, aggregate, buffered, histogram, track, unique

DAYS, COUNTRIES, VISITORS = 30, 40, 40_000
# The number of pages and of hits.
SITES = {"long tail": (1000, 150_000), "busy": (20, 300_000)}


class Article(Tracking, Document):
    url = StringField()
    views = track()
    visitors = unique()
    load_time = histogram(percentile=95)
    countries = aggregate()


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
            "load_time": round(chance.lognormvariate(0, 1), 3),
        }
        for article, country in zip(visited, countries, strict=True)
    ]

    by_pk = {article.pk: article for article in articles}
    with buffered():
        for event in sorted(events, key=itemgetter("at")):
            article, at = by_pk[event["page"]], event["at"]
            article.views(countries=event["country"]).inc(at)
            article.visitors.add(event["visitor"], at)
            article.load_time.observe(event["load_time"], at)

    store_hits(db, events)


def store_hits(db, events):
    # By hours, a bucket spans 30 days, so the server has the fewest buckets to unpack.
    layout = {"timeField": "at", "metaField": "page", "granularity": "hours"}
    db.create_collection("hits", timeseries=layout).insert_many(
        sorted(events, key=itemgetter("page", "at"))
    )


class RawEvents:
    """The same reports from `db.hits`, by the fastest pipelines that we could find."""

    def __init__(self, db, zone):
        self.hits, self.zone = db.hits, ZoneInfo(zone)

    def top_pages(self, days=None):
        return self._load(self._top(days, self._count_by("$page")))

    def top_countries(self, days):
        return self._top(days, self._count_by("$country"))

    def last_days(self, days):
        return self._by_day(days, self._count_by(self._day(days)))

    def visitors(self, days):
        return self._run(days, *self._visitors_by(None))[0]["n"]

    def visitors_by_day(self, days):
        return self._by_day(days, *self._visitors_by(self._day(days)))

    def top_pages_by_visitors(self, days):
        return self._load(self._top(days, *self._visitors_by("$page")))

    def percentile(self, days):
        p95 = {"$percentile": {"input": "$load_time", "p": [0.95], "method": "approximate"}}
        return self._run(days, {"$group": {"_id": None, "p": p95}})[0]["p"][0]

    def views_and_visitors(self, days, dimensions):
        """Return what a dashboard shows: the totals, the days, and the top keys of dimensions."""
        answers = [self._run(days, *self._visitors_by(None, views=True))]
        answers.append(self._run(days, *self._visitors_by(self._day(days), views=True)))
        for dimension in dimensions:
            answers.append(self._top(days, *self._visitors_by(f"${dimension}", views=True)))
        return answers

    def _day(self, days):
        """`$dateDiff` is several times faster than `$dateTrunc`, and more so with an offset."""
        start = self._start(days)
        same_offset = start.utcoffset() == datetime.now(self.zone).utcoffset()
        zone = f"{start:%z}" if same_offset else self.zone.key
        return {
            "$dateDiff": {"startDate": start, "endDate": "$at", "unit": "day", "timezone": zone}
        }

    def _by_day(self, days, *stages):
        counts = {found["_id"]: found["n"] for found in self._run(days, *stages)}
        return [counts.get(n, 0) for n in range(days)]

    def _top(self, days, *stages):
        first_ten = {"$sort": {"n": -1, "_id": 1}}, {"$limit": 10}
        return [(found["_id"], found["n"]) for found in self._run(days, *stages, *first_ten)]

    def _load(self, ranking):
        pages = PlainArticle.objects.in_bulk([pk for pk, _ in ranking])
        return [(pages[pk], count) for pk, count in ranking]

    def _count_by(self, key):
        return {"$group": {"_id": key, "n": {"$count": {}}}}

    def _visitors_by(self, key, views=False):
        """A set for each group is much faster than a second `$group`, but must fit in 100 MB."""
        group = {"_id": key, "n": {"$addToSet": "$visitor"}}
        if views:
            group["views"] = {"$count": {}}
        return {"$group": group}, {"$set": {"n": {"$size": "$n"}}}

    def _start(self, days):
        midnight = datetime.now(self.zone).replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight - timedelta(days - 1)

    def _run(self, days, *stages):
        since = [] if days is None else [{"$match": {"at": {"$gte": self._start(days)}}}]
        return list(self.hits.aggregate([*since, *stages]))
