"""Telling a person who views a page from all the other requests."""

from typing import Any

from crawlerdetect import CrawlerDetect

# Today's standard, and then those of older Chrome, Safari and Firefox, and of Turbo.
_PURPOSE_HEADERS = "Sec-Purpose", "Purpose", "X-Purpose", "X-Moz", "X-Sec-Purpose"
_AHEAD_OF_TIME = "prefetch", "prerender", "preview"
# Longer than any real one. The search takes time for each character, and the client picks them.
_LONGEST_AGENT = 512

_crawlers = CrawlerDetect()


def is_crawler(request: Any) -> bool:
    """Whether a request of Flask, Django or Starlette names a known bot as its user agent."""
    return bool(_crawlers.is_crawler(request.headers.get("User-Agent", "")[:_LONGEST_AGENT]))


def is_visit(request: Any) -> bool:
    """Whether a request is a GET that is not a prefetch, a prerender or a crawler's."""
    purpose = " ".join(request.headers.get(name, "") for name in _PURPOSE_HEADERS).lower()
    return (
        request.method == "GET"
        and not any(word in purpose for word in _AHEAD_OF_TIME)
        and not is_crawler(request)
    )
