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
# A format must have the client, the time, the request and the request's status.
REQUIRED_DIRECTIVES = "%h", "%t", "%r", "%>s"
# The order matters, because most user agents also name browsers further down the list.
BROWSERS = {
    "Edge": r"Edg(e|A|iOS)?/",
    "Opera": r"Opera|OPR/",
    "Firefox": r"Firefox/|Iceweasel/|FxiOS/",
    "Chrome": r"Chrome/|CriOS/",
    "Safari": r"Safari/",
    "Internet Explorer": r"MSIE |Trident/",
}
# Longer paths and referrers are cut, so that one odd line cannot stop an import.
MAX_TEXT_LENGTH = 2000

crawlers = CrawlerDetect()


@lru_cache(maxsize=1000)
def browser_of(agent):
    if crawlers.is_crawler(agent):
        return "Bot"
    for name, pattern in BROWSERS.items():
        if re.search(pattern, agent):
            return name
    return "Other"


class Site(Tracking, Document):
    """The counts of all requests, including the requests that failed."""

    meta = {"collection": "example_sites"}
    requests = track("requests")
    visitors = unique()  # A visitor is a client's address.
    sizes = histogram()
    browsers = aggregate(browser_of)
    referrers = aggregate()


class Page(Tracking, Document):
    """The count of the successful requests for one path."""

    meta = {"collection": "example_pages"}
    path = StringField(unique=True)
    visits = track("visits")


@lru_cache(maxsize=10_000)
def visits_to(path):
    return Page.visits.upsert(path=path)


def parser_for(name):
    log_format = FORMATS.get(name, name)
    if not all(directive in log_format for directive in REQUIRED_DIRECTIVES):
        raise ValueError(
            f"--format must be one of {', '.join(FORMATS)}, "
            f"or an Apache LogFormat that has {' '.join(REQUIRED_DIRECTIVES)}."
        )
    return apachelogs.LogParser(log_format)


def parse(parser, line):
    """Return a line's entry, or raise `ValueError`."""
    # A log may write "é" as it is, as \xC3\xA9 or as %C3%A9. The parser refuses the first form, and
    # the second can keep it busy for hours on a line that does not match. Both become the third.
    line = quote(line, safe=string.punctuation + " \t", errors="surrogateescape")
    line = line.replace("\\x", "%")
    if parser.format.endswith('"') and not line.endswith('"'):
        line += '"'  # A line that was cut short in its last field still counts.
    entry = parser.parse(line)
    # A user's name may contain spaces. So a line with extra fields at its start still parses, with
    # the next field's "-" inside the name.
    if "-" in (entry.directives.get("%u") or "").split():
        raise ValueError("The line has more fields before its time than the format.")
    return entry


def decoded(url):
    return unquote(url, errors="backslashreplace")[:MAX_TEXT_LENGTH]


def count_entry(site, entry):
    at = entry.request_time
    fields = entry.directives
    headers = getattr(entry, "headers_in", {})  # The format "common" has no headers.
    agent = decoded(headers.get("User-Agent") or "")
    referrer = decoded(headers.get("Referer") or "")
    site.requests(agent, referrers=referrer or None).inc(at)
    site.visitors.add(entry.remote_host, at)
    size = fields.get("%b", fields.get("%O"))  # The bytes sent, without or with headers.
    if size is not None and 0 <= size < 2**63:
        site.sizes.observe(size, at)

    # A timeout or a probe leaves a request with no path, which belongs to no page.
    request = (entry.request_line or "").split()
    if len(request) >= 2 and entry.final_status and entry.final_status < 400:
        host = fields.get("%v", "").partition(":")[0]
        path = request[1].partition("?")[0]
        visits_to(decoded(host + path)).inc(at)


def import_log(site, path, parser, skip_bad_lines):
    """Count each line of a log. Return the numbers of the lines that could not be read."""
    advice = (
        f"Give --format as one of {', '.join(FORMATS)}, or as the server's Apache LogFormat. "
        "JSON logs, such as Caddy's, and W3C logs, such as CloudFront's, cannot be read."
    )
    bad_lines = []
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as log, buffered():
        for number, line in enumerate(tqdm(log, unit=" lines", disable=None), 1):
            line = line.strip()
            if not line:
                continue
            try:
                count_entry(site, parse(parser, line))
            except ValueError as error:
                if not skip_bad_lines:
                    raise ValueError(
                        f"line {number} is not a valid entry of the format {parser.format}\n"
                        f"  {line[:MAX_TEXT_LENGTH]!r}\n{advice}\n"
                        "To leave out damaged lines, give --skip-bad-lines."
                    ) from error
                bad_lines.append(number)
    if not site.requests.sum:
        raise ValueError(f"no line has the format {parser.format}\n{advice}")
    return bad_lines


def print_report(site, bad_lines):
    requests = site.requests
    visitors = site.visitors.all_values
    sizes = site.sizes.all_values
    print(f"{requests.sum} requests counted; {len(bad_lines)} lines could not be read", end="")
    print(f", the first at line {bad_lines[0]}." if bad_lines else ".")
    print("\nDaily totals")
    for date, total in requests.all_values.items():
        print(f"{total:8}  {date}")
    print("\nVisitors")
    for date, total in [*visitors.items(), ("in all", visitors.distinct)]:
        print(f"{total:8}  {date}")
    print("\nResponse sizes")
    if sizes:
        for percent in (0, 50, 95, 99, 100):
            print(f"{sizes.percentile(percent):8.0f}  percentile {percent}")
    for title, ranking in (
        ("pages", [(page.path, total) for page, total in Page.visits.top(5)]),
        ("browsers", requests.browsers.top(5)),
        ("referrers", requests.referrers.top(5)),
    ):
        print(f"\nTop {title}")
        for name, total in ranking:
            print(f"{total:8}  {repr(name)[1:-1]}")  # `repr` escapes terminal control codes.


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
            bad_lines = import_log(site, arguments.file, log_parser, arguments.skip_bad_lines)
            print_report(site, bad_lines)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        sys.exit(f"Cannot import {arguments.file}: {error}")
