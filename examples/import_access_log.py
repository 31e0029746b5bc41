"""Count an access log of Apache or nginx, plain or gzipped, by day, visitor and page."""

import argparse
import gzip
import re
import string
import sys
import zlib
from functools import lru_cache
from urllib.parse import quote, unquote

import apachelogs
from crawlerdetect import CrawlerDetect
from demo_server import all_or_nothing, connected
from mongoengine import Document, StringField
from tqdm import tqdm

from mongoengine_tracking import (
    Tracking,
    aggregate,
    buffered,
    configure,
    histogram,
    track,
    unique,
)

FORMATS = {
    "combined": apachelogs.COMBINED,
    "common": apachelogs.COMMON,
    "vhost_combined": "%v " + apachelogs.COMBINED,
    "nginx_main": apachelogs.COMBINED + ' "%{X-Forwarded-For}i"',
}
# The client, the time, the request and its status.
NEEDED = "%h", "%t", "%r", "%>s"
# In this order, because most user agents also name the browsers after them.
BROWSERS = {
    "Edge": r"Edg(e|A|iOS)?/",
    "Opera": r"Opera|OPR/",
    "Firefox": r"Firefox/|Iceweasel/|FxiOS/",
    "Chrome": r"Chrome/|CriOS/",
    "Safari": r"Safari/",
    "Internet Explorer": r"MSIE |Trident/",
}
# Longer paths and referrers are cut, so that one odd line cannot stop an import.
LONGEST = 2000

crawlers = CrawlerDetect()


@lru_cache(maxsize=1000)
def browser_of(agent):
    if crawlers.is_crawler(agent):
        return "Bot"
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


def parser_for(name):
    log_format = FORMATS.get(name, name)
    if not all(directive in log_format for directive in NEEDED):
        raise ValueError(
            f"--format must be one of {', '.join(FORMATS)}, "
            f"or an Apache LogFormat that has {' '.join(NEEDED)}."
        )
    return apachelogs.LogParser(log_format)


def parse(parser, line):
    """Return a line's entry, or raise `ValueError`."""
    # A letter may be raw, \xC3\xA9 or %C3%A9. The parser refuses the first, and the second can
    # keep it busy for hours on a line that does not match, so both become the third.
    line = quote(line, safe=string.punctuation + " \t", errors="surrogateescape")
    line = line.replace("\\x", "%")
    if parser.format.endswith('"') and not line.endswith('"'):
        line += '"'  # A line that was cut short in its last field still counts.
    entry = parser.parse(line)
    # A user's name may have spaces, so it absorbs the dash of a line with more fields in front.
    if "-" in (entry.directives.get("%u") or "").split():
        raise ValueError("The line has more fields before its time than the format.")
    return entry


def decoded(url):
    return unquote(url, errors="backslashreplace")[:LONGEST]


def count(site, entry):
    at, fields, headers = entry.request_time, entry.directives, getattr(entry, "headers_in", {})
    agent = decoded(headers.get("User-Agent") or "")
    referrer = decoded(headers.get("Referer") or "")
    site.requests(agent, referrers=referrer or None).inc(at)
    site.visitors.add(entry.remote_host, at)
    size = fields.get("%b", fields.get("%O"))
    if size is not None and 0 <= size < 2**63:
        site.sizes.observe(size, at)

    # A timeout or a probe leaves a request with no path, which belongs to no page.
    request = (entry.request_line or "").split()
    if len(request) >= 2 and entry.final_status and entry.final_status < 400:
        host = fields.get("%v", "").partition(":")[0]
        path = request[1].partition("?")[0]
        visits_to(decoded(host + path)).inc(at)


def import_log(site, path, parser, skip_bad_lines):
    """Return the numbers of the lines that could not be read."""
    advice = (
        f"Give --format as one of {', '.join(FORMATS)}, or as the server's Apache LogFormat. "
        "JSON logs, such as Caddy's, and W3C logs, such as CloudFront's, cannot be read."
    )
    unread = []
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as log, buffered():
        for number, line in enumerate(tqdm(log, unit=" lines", disable=None), 1):
            if not (line := line.strip()):
                continue
            try:
                count(site, parse(parser, line))
            except ValueError as error:
                if not skip_bad_lines:
                    raise ValueError(
                        f"line {number} is not a valid entry of the format {parser.format}\n"
                        f"  {line[:LONGEST]!r}\n{advice}\n"
                        "To leave out damaged lines, give --skip-bad-lines."
                    ) from error
                unread.append(number)
    if not site.requests.sum:
        raise ValueError(f"no line has the format {parser.format}\n{advice}")
    return unread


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
    parser.add_argument(
        "--format",
        default="combined",
        help=f"{', '.join(FORMATS)}, or an Apache LogFormat (default: combined)",
    )
    parser.add_argument(
        "--skip-bad-lines", action="store_true", help="go on past lines that cannot be read"
    )
    arguments = parser.parse_args()
    try:
        configure(timezone=arguments.zone)
        log_parser = parser_for(arguments.format)
        with connected(Site, Page), all_or_nothing(Site, Page):
            site = Site().save()
            unread = import_log(site, arguments.file, log_parser, arguments.skip_bad_lines)
            report(site, unread)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        sys.exit(f"Cannot import {arguments.file}: {error}")
