"""Count the page views in an access log of Apache or nginx, plain or gzipped, in a Website."""

import argparse
import gzip
import re
import secrets
import string
import sys
import zlib
from urllib.parse import quote, unquote

import apachelogs
from demo_server import connected
from tqdm import tqdm
from werkzeug import Request

from mongoengine_tracking import buffered, configure
from mongoengine_tracking.web import Website

FORMATS = {
    "combined": apachelogs.COMBINED,
    "common": apachelogs.COMMON,
    "vhost_combined": "%v " + apachelogs.COMBINED,
    "nginx_main": apachelogs.COMBINED + ' "%{X-Forwarded-For}i"',
}
# A format must have the client, the time, the request and the request's status.
REQUIRED_DIRECTIVES = "%h", "%t", "%r", "%>s"
# A browser loads these files for a page, so they are not views themselves.
ASSET = re.compile(
    r"\.(css|m?js|map|json|ico|png|jpe?g|gif|svg|webp|avif|woff2?|[ot]tf|eot)$", re.I
)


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
    if entry.request_time is None or not 1970 <= entry.request_time.year < 3000:
        raise ValueError("The line's time is not valid.")
    return entry


def entries(path, parser):
    """Yield each line's number, its text, and its entry or `None` if the line cannot be read."""
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as log:
        for number, line in enumerate(tqdm(map(str.strip, log), unit=" lines", disable=None), 1):
            if line:
                try:
                    yield number, line, parse(parser, line)
                except ValueError:
                    yield number, line, None


def check_log(path, parser, skip_bad_lines):
    """Read the whole log before anything is counted. Return the numbers of its bad lines."""
    advice = (
        f"Give --format as one of {', '.join(FORMATS)}, or as the server's Apache LogFormat. "
        "JSON logs, such as Caddy's, and W3C logs, such as CloudFront's, cannot be read."
    )
    bad_lines, has_entries = [], False
    for number, line, entry in entries(path, parser):
        if entry is not None:
            has_entries = True
        elif skip_bad_lines:
            bad_lines.append(number)
        else:
            raise ValueError(
                f"line {number} is not a valid entry of the format {parser.format}\n"
                f"  {line[:2000]!r}\n{advice}\nTo leave out damaged lines, give --skip-bad-lines."
            )
    if not has_entries:
        raise ValueError(f"no line has the format {parser.format}\n{advice}")
    return bad_lines


def count_entry(site, entry, domain):
    """Count an entry if it served a page. The site leaves out crawlers, and all but GET."""
    # A timeout or a probe leaves a request with no path.
    method, target, *_ = [*(entry.request_line or "").split(), "", ""]
    path, _, query = target.partition("?")
    was_served = entry.final_status in (200, 304)
    if not was_served or not path.startswith("/") or ASSET.search(path):
        return
    virtual_host = entry.directives.get("%v", "").partition(":")[0]
    environ = {
        "REQUEST_METHOD": method,
        "PATH_INFO": unquote(path, "latin-1"),  # WSGI gives each byte as one character.
        "QUERY_STRING": query,
        "REMOTE_ADDR": entry.remote_host,
        "HTTP_HOST": virtual_host or domain,
    }
    for name, value in getattr(entry, "headers_in", {}).items():
        environ[f"HTTP_{name.upper().replace('-', '_')}"] = value or ""
    keys = {"pages": virtual_host + unquote(path)} if virtual_host else {}
    site.count(Request(environ), at=entry.request_time, **keys)


def print_report(site, bad_lines):
    print(f"{site.views.sum} views counted; {len(bad_lines)} lines could not be read", end="")
    print(f", the first at line {bad_lines[0]}." if bad_lines else ".")
    tables = {}
    for title, tracker in (("Views", site.views), ("Visitors", site.visitors)):
        days = [(date, total) for date, total in tracker.all_values.items() if total]
        if len(days) > 31:
            months = tracker.all_values.by("month").items()
            days = [(f"{date:%Y-%m}", total) for date, total in months if total]
        tables[title] = days
    for name in ("pages", "referrers", "browsers"):
        tables[f"Top {name}"] = getattr(site.views, name).top(5)
    for title, rows in tables.items():
        print(f"\n{title}")
        for name, total in rows:
            print(f"{total:8}  {repr(str(name))[1:-1]}")  # `repr` escapes terminal control codes.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the log; gzipped if its name ends in .gz")
    parser.add_argument("--domain", default="", help="the site's domain, which is no referrer")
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
        bad_lines = check_log(arguments.file, log_parser, arguments.skip_bad_lines)
        with connected():
            # Each run ERASES this scratch site first. To keep the history of a real site, use that
            # site's own domain and secret here, and erase nothing.
            site = Website("access-log.example", secret=secrets.token_hex())
            site.erase(before="3000-01-01")
            with buffered():
                for _, _, entry in entries(arguments.file, log_parser):
                    if entry is not None:
                        count_entry(site, entry, arguments.domain)
            print_report(site, bad_lines)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        sys.exit(f"Cannot import {arguments.file}: {error}")
