"""Count a web server's log, in combined format and plain or gzipped, by day, visitor and page."""

import argparse
import gzip
import re
import sys
import zlib
from functools import lru_cache

from demo_server import connected
from mongoengine import Document, StringField
from tqdm import tqdm

from mongoengine_tracking import (
    InputError,
    Tracking,
    aggregate,
    buffered,
    configure,
    histogram,
    track,
    unique,
)

QUOTED = r'"((?:[^"\\]|\\.)*)'
# The last quote is optional: a line that was cut short in the user agent still counts.
LINE = re.compile(rf'(\S+) [^\[]*\[([^\]]+)\] {QUOTED}" (\d{{3}}) (\S+)(?: {QUOTED}" {QUOTED})?')
# In this order, because most user agents also name the browsers after them.
BROWSERS = {
    "Bot": r"(?i)bot|spider|crawl|slurp|feed|rss",
    "Edge": r"Edge?/",
    "Opera": r"Opera|OPR/",
    "Firefox": r"Firefox/|Iceweasel/",
    "Chrome": r"Chrome/|CriOS/",
    "Safari": r"Safari/",
    "Internet Explorer": r"MSIE |Trident/",
}
# Longer paths and referrers are cut, so that one odd line cannot stop an import.
LONGEST = 2000


@lru_cache(maxsize=1000)
def browser_of(agent):
    return next((name for name, mark in BROWSERS.items() if re.search(mark, agent)), "Other")


class Site(Tracking, Document):
    """Every request, whatever became of it."""

    meta = {"collection": "example_sites"}
    requests = track("requests")
    visitors = unique()  # By the address of the client.
    sizes = histogram()
    browsers = aggregate(browser_of)
    referrers = aggregate()


class Page(Tracking, Document):
    """The requests for one path that did not fail."""

    meta = {"collection": "example_pages"}
    path = StringField(unique=True)
    visits = track("visits")


@lru_cache(maxsize=10_000)
def visits_to(path):
    return Page.visits.upsert(path=path)


def count(site, line):
    """Count one line. Return whether it could be read."""
    match = LINE.match(line)
    if not match or len(request := match[3].split()) < 2:
        return False
    client, at, _, status, size, referrer, agent = match.groups("")
    referrer = referrer[:LONGEST] if referrer not in ("", "-") else None
    try:
        site.requests(agent, referrers=referrer).inc(at)
    except InputError:
        return False
    site.visitors.add(client, at)
    if size.isdecimal() and len(size) < 19:
        site.sizes.observe(int(size), at)
    if int(status) < 400:
        visits_to(request[1].partition("?")[0][:LONGEST]).inc(at)
    return True


def import_log(site, path):
    """Return the numbers of the lines that could not be read."""
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as log, buffered():
        lines = enumerate(tqdm(log, unit=" lines"), 1)
        return [number for number, line in lines if line.strip() and not count(site, line)]


def report(site, unread):
    requests, visitors, sizes = site.requests, site.visitors.all_values, site.sizes.all_values
    print(f"{requests.sum} requests counted; {len(unread)} lines could not be read", end="")
    print(f", the first at line {unread[0]}." if unread else ".")
    print("\nDaily totals")
    for date, total in requests.all_values.items():
        print(f"{total:8}  {date}")
    print("\nVisitors")
    for date, total in [*visitors.items(), ("in all", visitors.distinct)]:
        print(f"{total:8}  {date}")
    print("\nResponse sizes")
    for percent in (0, 50, 95, 99, 100) if sizes else ():
        print(f"{sizes.percentile(percent):8.0f}  percentile {percent}")
    for title, ranking in (
        ("pages", [(page.path, total) for page, total in Page.visits.top(5)]),
        ("browsers", requests.browsers.top(5)),
        ("referrers", requests.referrers.top(5)),
    ):
        print(f"\nTop {title}")
        for name, total in ranking:
            print(f"{total:8}  {repr(name)[1:-1]}")  # Keeps control codes off the terminal.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the log; gzipped if its name ends in .gz")
    parser.add_argument("--zone", default="UTC", help="the zone of the days (default: UTC)")
    arguments = parser.parse_args()
    try:
        configure(timezone=arguments.zone)
        with connected(Site, Page):
            site = Site().save()
            report(site, import_log(site, arguments.file))
    except (InputError, OSError, EOFError, zlib.error) as error:
        sys.exit(f"Cannot import {arguments.file}: {error}")
