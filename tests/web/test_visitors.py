"""Telling visits from other requests, in each framework."""

import flask
import pytest
from django.test import RequestFactory
from starlette.requests import Request

from mongoengine_tracking.web import is_crawler, is_visit

FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
CUBOT = "Mozilla/5.0 (Linux; Android 9; CUBOT P30) AppleWebKit/537.36 Chrome/120.0 Mobile Safari"
GOOGLE = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
BLUESKY = (
    "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; Bluesky Cardyb/1.1; "
    "+mailto:support@bsky.app) Chrome/W.X.Y.Z Safari/537.36"
)


def of_flask(method, headers):
    return flask.Request.from_values(method=method, headers=headers)


def of_django(method, headers):
    return RequestFactory().generic(method, "/", headers=headers)


def of_starlette(method, headers):
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "method": method, "headers": raw})


@pytest.mark.parametrize("make", [of_flask, of_django, of_starlette])
@pytest.mark.parametrize(
    ("method", "headers", "visit", "crawler"),
    [
        ("GET", {"User-Agent": FIREFOX}, True, False),
        ("GET", {"User-Agent": CUBOT}, True, False),
        ("GET", {}, True, False),
        ("HEAD", {"User-Agent": FIREFOX}, False, False),
        ("POST", {"User-Agent": FIREFOX}, False, False),
        ("GET", {"Sec-Purpose": "prefetch;prerender"}, False, False),
        ("GET", {"Purpose": "prefetch"}, False, False),
        ("GET", {"X-Purpose": "Preview"}, False, False),
        ("GET", {"X-Moz": "prefetch"}, False, False),
        ("GET", {"HX-Request": "true", "RSC": "1"}, True, False),
        ("GET", {"HX-Preloaded": "true"}, False, False),
        ("GET", {"Next-Router-Prefetch": "1"}, False, False),
        ("GET", {"User-Agent": BLUESKY}, False, True),
        ("GET", {"User-Agent": GOOGLE}, False, True),
        ("POST", {"User-Agent": "curl/8.5.0"}, False, True),
    ],
)
def test_only_a_person_viewing_a_page_visits(
    django_settings, make, method, headers, visit, crawler
):
    request = make(method, headers)
    assert (is_visit(request), is_crawler(request)) == (visit, crawler)
