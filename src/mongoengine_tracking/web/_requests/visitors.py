"""Tells a person's view of a page from the requests of crawlers and of browsers that preload."""

import re
from typing import Protocol

from crawlerdetect import CrawlerDetect

# The headers in which a browser says why it makes a request. The first is the standard, and the
# others are sent by older versions of Chrome, Safari and Firefox, and by Turbo.
_PURPOSE_HEADERS = "Sec-Purpose", "Purpose", "X-Purpose", "X-Moz", "X-Sec-Purpose"
_PRELOAD_PURPOSES = "prefetch", "prerender", "preview"
# The headers that htmx and Next.js send only when they load a page ahead of a click.
_PRELOAD_HEADERS = (
    "HX-Preloaded",
    "Next-Router-Prefetch",
    "Next-Router-Segment-Prefetch",
    "X-Middleware-Prefetch",
)
# A polite bot says how to reach its owner, as no browser does.
_CONTACT_ADDRESS = re.compile(r"mailto:|\+https?://", re.IGNORECASE)
# No real user agent is this long. The search is slower for each character, and the client chooses
# the length, so the rest is ignored.
_MAX_AGENT_LENGTH = 512

_crawlers = CrawlerDetect()


class _Headers(Protocol):
    def get(self, name: str, default: str, /) -> str: ...


class WebRequest(Protocol):
    """What the requests of Flask, Django and Starlette have in common."""

    @property
    def method(self) -> str | None: ...

    @property
    def headers(self) -> _Headers: ...


def is_crawler(request: WebRequest) -> bool:
    """Return whether a request comes from a known bot.

    The `User-Agent` header is looked up in the list of the `crawlerdetect` package, which includes
    tools such as curl. An agent that gives its owner's contact address is a bot too. A bot that
    poses as a browser, or sends no user agent, is not detected.

    Args:
        request: A request of Flask, Werkzeug, Django or Starlette.

    Returns:
        `True` if the user agent is on the list, or has a contact address.

    Examples:
        >>> from werkzeug import Request
        >>> from mongoengine_tracking.web import is_crawler
        >>> is_crawler(Request.from_values(headers={"User-Agent": "Googlebot/2.1"}))
        True
    """
    agent = agent_of(request)
    return bool(_CONTACT_ADDRESS.search(agent) or _crawlers.is_crawler(agent))


def is_visit(request: WebRequest) -> bool:
    """Return whether a request looks like a person viewing a page.

    Count a page's visits under `if is_visit(request):`. A bot that poses as a browser, or sends no
    user agent, passes for a person.

    Args:
        request: A request of Flask, Werkzeug, Django or Starlette.

    Returns:
        `True` for a `GET` that is not a prefetch, a prerender or a preview, and for which
        `is_crawler()` is false.

    Examples:
        >>> from werkzeug import Request
        >>> from mongoengine_tracking.web import is_visit
        >>> is_visit(Request.from_values("/home"))
        True
        >>> is_visit(Request.from_values("/home", headers={"Sec-Purpose": "prefetch"}))
        False
    """
    return request.method == "GET" and is_by_person(request)


def is_by_person(request: WebRequest) -> bool:
    return not _is_preload(request.headers) and not is_crawler(request)


def agent_of(request: WebRequest) -> str:
    return request.headers.get("User-Agent", "")[:_MAX_AGENT_LENGTH]


def _is_preload(headers: _Headers) -> bool:
    if any(headers.get(name, "") for name in _PRELOAD_HEADERS):
        return True
    purposes = " ".join(headers.get(name, "") for name in _PURPOSE_HEADERS).lower()
    return any(purpose in purposes for purpose in _PRELOAD_PURPOSES)
