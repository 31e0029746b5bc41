"""A plain count of the real access log, which shares no code with the library."""

import gzip
import re
from collections import Counter
from datetime import datetime
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit
from zoneinfo import ZoneInfo

from crawlerdetect import CrawlerDetect

LINE = re.compile(r'(\S+) \S+ \S+ \[(.*?)\] "(\S+) (\S+)[^"]*" (\d+) (\S+) "(.*?)" "(.*?)"?$')


class Line(NamedTuple):
    client: str
    time: datetime
    method: str
    target: str
    status: int
    size: str
    referrer: str
    agent: str

    @property
    def path(self):
        return "/" + unquote(self.target.partition("?")[0]).lstrip("/")


class Counts(NamedTuple):
    views: Counter  # By day.
    visitors: dict  # By day.
    pages: Counter
    referrers: Counter


def lines(folder):
    with gzip.open(folder / "access.log.gz", "rt") as log:
        for text in log:
            client, time, method, target, status, size, *headers = LINE.match(text).groups()
            time = datetime.strptime(time, "%d/%b/%Y:%H:%M:%S %z")
            referrer, agent = ("" if header == "-" else header for header in headers)
            yield Line(client, time, method, target, int(status), size, referrer, agent)


def people(folder):
    """Yield the lines in which a person asks for something."""
    crawlers = CrawlerDetect()
    for line in lines(folder):
        gives_contact = re.search(r"mailto:|\+http", line.agent)
        if line.method == "GET" and not gives_contact and not crawlers.is_crawler(line.agent):
            yield line


def plain_count(counted_lines, zone):
    views, pages, referrers, visitors = Counter(), Counter(), Counter(), {}
    for line in sorted(counted_lines, key=lambda line: line.time):
        day = line.time.astimezone(ZoneInfo(zone)).date()
        views[day] += 1
        visitors.setdefault(day, set()).add((line.client, line.agent))
        pages[line.path[:500]] += 1
        query = parse_qs(line.target.partition("?")[2])
        tags = query.get("utm_source") or query.get("ref")
        source = tags[0] if tags else urlsplit(line.referrer).hostname or "(direct)"
        source = source.lower().removeprefix("www.")
        if source != "semicomplete.com":
            referrers[source] += 1
    return Counts(views, {day: len(each) for day, each in visitors.items()}, pages, referrers)
