"""Two sites' traffic: as the library counts it, and as raw events in a time-series collection."""

import random
import time
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from hashlib import blake2b
from itertools import accumulate
from zoneinfo import ZoneInfo

from mongoengine import Document, StringField

from mongoengine_tracking import Tracking, aggregate, buffered, track, unique

DAYS, COUNTRIES, VISITORS = 30, 40, 40_000
# The number of pages and of hits.
SITES = {"long tail": (1000, 150_000), "busy": (20, 300_000)}
# A slot with more visitors than this holds a sketch in place of their hashes.
MOST_HASHES = 64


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
            by_pk[event["page"]].views(countries=event["country"]).inc(event["at"])
    store_visitors(db, events)
    with buffered():
        for event in events:
            publisher.visitors.add(event["visitor"], event["at"])

    # By hours, a bucket spans 30 days, so the server has the fewest buckets to unpack.
    layout = {"timeField": "at", "metaField": "page", "granularity": "hours"}
    db.create_collection("hits", timeseries=layout).insert_many(events)


def store_visitors(db, events):
    """Store each page's visitors as the library would, but insert the small slots directly.

    The server takes ten times as long to upsert a slot, and the long tail has 100,000 slots.
    """
    visitors = defaultdict(set)
    for event in events:
        visitors[event["page"], slot_of(event["at"])].add(event["visitor"])
    first, *small = [slot for slot, ids in visitors.items() if len(ids) <= MOST_HASHES]
    large = [slot for slot, ids in visitors.items() if len(ids) > MOST_HASHES]

    def write(slots):
        with buffered():
            for page, at in slots:
                for visitor in visitors[page, at]:
                    Article.visitors.of(page).add(visitor, at)

    def fields(page, at):
        hashes = sorted(map(hash_of, visitors[page, at]))
        return {"tracked_id": page, "minute": int(at.timestamp()) // 60, "hashes": hashes}

    # The library writes the first slot, which is the pattern for the others and a check on them.
    write([first])
    pattern = db.article_sketches.find_one({}, {"_id": 0})
    pattern["hashes"].sort()
    assert pattern == pattern | fields(*first)
    db.article_sketches.insert_many(pattern | fields(*slot) for slot in small)
    write(large)


def slot_of(at):
    return at.replace(minute=min(at.minute // 15 * 15, 30), second=0)


def hash_of(visitor):
    digest = blake2b(str(visitor).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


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

    def visitors(self, days):
        """One set of all visitors is much the fastest, though it must fit in 100 MB."""
        everyone = {"$group": {"_id": None, "ids": {"$addToSet": "$visitor"}}}
        return self._run(days, everyone, {"$project": {"n": {"$size": "$ids"}}})[0]["n"]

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
