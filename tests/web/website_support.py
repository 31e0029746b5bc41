"""A website, a model that it can count in, and the requests that reach it."""

import re
from html import unescape
from urllib.parse import urlencode

from mongoengine import Document, StringField
from werkzeug import Request
from werkzeug.test import Client

from mongoengine_tracking import Tracking, aggregate, gauge, track, unique
from mongoengine_tracking.web import Website

SECRET = "a secret for the tests"
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
CHROME = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36"
)
BREAKDOWNS = "pages", "referrers", "campaigns", "countries", "devices", "browsers"


class Essay(Tracking, Document):
    meta = {"collection": "post", "allow_inheritance": True}
    slug = StringField(unique=True, sparse=True)
    views = track()
    readers = unique()
    length = gauge()
    referrers = aggregate()
    topics = aggregate()


def website(domain="example.com", **options):
    """Return a site whose timer never fires during a test. Each read flushes."""
    defaults = {"secret": SECRET, "goals": {"signup"}, "buffer_seconds": 3600}
    return Website(domain, **defaults | options)


def get(url="/", *, agent=FIREFOX, address="198.51.100.7", method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Request.from_values(
        url,
        method=method,
        headers={"User-Agent": agent, **headers},
        environ_base={"REMOTE_ADDR": address},
    )


def beacon(site, path="/", *, agent=FIREFOX, address="198.51.100.7", headers=(), **fields):
    return Client(site).post(
        "/event",
        data=urlencode({"path": path, **fields}),
        content_type="text/plain",
        headers={"User-Agent": agent, **dict(headers)},
        environ_base={"REMOTE_ADDR": address},
    )


def keys(tracker):
    """Return a tracker's only key in each breakdown that has any."""
    found = {}
    for name in BREAKDOWNS:
        if totals := getattr(tracker, name).overall():
            (found[name],) = totals
    return found


def _text(html):
    return unescape(re.sub(r"<.*?>", "", html))


def headlines(response):
    pairs = re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", response.text)
    return {_text(caption): value for caption, value in pairs}


def rankings(response):
    """Return the rows under each heading, as (name, the figure beside, the ranked figure)."""
    row = r'(?s)<bdi>(.*?)</bdi>.*?"beside">(.*?)<.*?<b>(.*?)</b>'
    sections = re.findall(r"(?s)<h3>(.*?)</h3>(.*?)</ol>", response.text)
    return {
        title: [tuple(map(unescape, cells)) for cells in re.findall(row, html)]
        for title, html in sections
    }
