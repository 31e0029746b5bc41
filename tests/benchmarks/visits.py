"""A website's traffic, as requests for `Website.count` and as raw events."""

import random
from datetime import datetime, timezone
from itertools import accumulate

from werkzeug import Request

PAGES = [f"/blog/2026/a-story-with-the-number-{n}" for n in range(1000)]
REFERRERS = ["(direct)", *(f"site-{n}.example" for n in range(200))]
CAMPAIGNS = [f"campaign-{n}" for n in range(20)]
COUNTRIES = [first + second for first in "ABCDE" for second in "ABCDEFGH"]
_WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
# Each agent's device and browser, and its text with a place for the version.
_AGENTS = [
    ("mobile", "Chrome", f"(Linux; Android 10; K) {_WEBKIT} Chrome/%d.0.0.0 Mobile Safari/537.36"),
    ("desktop", "Chrome", f"(Windows NT 10.0; Win64; x64) {_WEBKIT} Chrome/%d.0.0.0 Safari/537.36"),
    ("mobile", "Safari", f"(iPhone; CPU iPhone OS 18_5) {_WEBKIT} Version/%d.0 Mobile Safari/604"),
    ("desktop", "Edge", f"(Windows NT 10.0) {_WEBKIT} Chrome/140.0.0.0 Safari/537.36 Edg/%d.0.0.0"),
    ("desktop", "Firefox", "(X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/%d.0"),
    ("tablet", "Safari", f"(iPad; CPU OS 18_5) {_WEBKIT} Version/%d.0 Mobile Safari/604"),
]


def views(count, start, seconds, seed=1):
    """Yield views in time order. A visit has two views on average, and 2% of visits sign up."""
    chance = random.Random(seed)

    def drawing(things):
        weights = list(accumulate(1 / n for n in range(1, len(things) + 1)))
        return lambda: chance.choices(things, cum_weights=weights)[0]

    page, referrer, campaign, country, agent, age = map(
        drawing, (PAGES, REFERRERS, CAMPAIGNS, COUNTRIES, _AGENTS, range(30))
    )
    for number in range(count):
        at = datetime.fromtimestamp(int(start + seconds * number / count), timezone.utc)
        if number == 0 or chance.random() < 0.5:
            device, browser, text = agent()
            visit = {"visitor": number, "country": country(), "device": device, "browser": browser}
            visit["agent"] = "Mozilla/5.0 " + text % (140 - age())
            arrival = {"referrer": referrer()}
            if chance.random() < 0.1:
                arrival["campaign"] = campaign()
            if chance.random() < 0.02:
                arrival["goal"] = "signup"
        yield {"at": at, "page": page(), **visit, **arrival}
        arrival = {}


def environ_of(view):
    """Return a view's WSGI environment, as it arrives through a CDN and the site's own proxy."""
    referrer = view.get("referrer", "example.com")
    address = ".".join(map(str, (198, *view["visitor"].to_bytes(3, "big"))))
    return {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": view["page"],
        "QUERY_STRING": f"utm_campaign={view['campaign']}" if "campaign" in view else "",
        "SERVER_NAME": "example.com",
        "SERVER_PORT": "443",
        "REMOTE_ADDR": "127.0.0.1",
        "HTTP_HOST": "example.com",
        "HTTP_USER_AGENT": view["agent"],
        "HTTP_REFERER": "" if referrer == "(direct)" else f"https://{referrer}/{view['visitor']}",
        "HTTP_X_FORWARDED_FOR": f"{address}, 203.0.113.1",
        "wsgi.url_scheme": "https",
    }


def replay(site, view):
    request, options = Request(environ_of(view)), {"at": view["at"], "countries": view["country"]}
    site.count(request, **options)
    if "goal" in view:
        site.count(request, goal=view["goal"], **options)
