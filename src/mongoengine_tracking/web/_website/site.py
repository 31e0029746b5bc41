"""`Website`: its public calls, and the checks of their arguments."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..._api.keys import key_text
from ..._api.kind import writer
from ..._kinds.counter import Counter
from ..._kinds.unique import Unique
from ..._mongoengine.fields import check_name
from ..._time.moments import When, instant_of
from ..._time.periods import whole_number
from ..._time.settings import zone_in_force
from ..._time.zones import ZoneLike, zone_of
from ...errors import DeclarationError, InputError, UsageError
from ...events import LiveCounter, Rollup
from .._requests import mounting
from .._requests.mounting import FrameworkRequest
from .._requests.posts import AllowedOrigins, check_functions
from .._requests.rate_limit import RateLimit
from .._requests.visitors import is_by_person
from .counting import Problems, Recorder, RequestFunction
from .endpoint import Endpoint
from .keys import DIMENSIONS, MAX_KEY_LENGTH, KeyLimit
from .tokens import Countable, Tokens
from .views import host_of, view_of_request

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment
    from django.urls import URLPattern
    from flask import Blueprint

_MIN_SECRET_LENGTH = 16
# A rollup's name has at most 100 characters, of which `_rollup_name` adds 10.
_MAX_DOMAIN_AND_GOAL_LENGTH = 90
_DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")


class Website:
    """The page views, visitors and goals of one website.

    Mount the site's endpoint, and put `<script defer src="/t/script.js"></script>` in each page. Or
    call `count` in your views. Pass the site to `dashboard()` to see its report. This class needs
    both the `web` and the `unique` extra.

    `views`, `visitors` and each goal have these breakdowns:

    | Breakdown | Key |
    |---|---|
    | `pages` | The decoded path, without its query or fragment. |
    | `referrers` | The page's `utm_source` or `ref`, or else the referrer's host, or `(direct)`. |
    | `campaigns` | The page's `utm_campaign`. |
    | `countries` | A two-letter code, from `country` or else from the browser's time zone. |
    | `devices` | `desktop`, `mobile` or `tablet`. |
    | `browsers` | The browser's family, such as `Chrome` or `Safari`. |

    A referrer is in lower case, without `www.`. A view that comes from the site's own pages has no
    referrer. A country, device or browser that cannot be told is `(unknown)`. A key is cut at 500
    characters.

    A visitor is a keyed hash of the site, the local date, the address and the user agent, so
    someone who returns on another day is a new visitor. No address, user agent or query string is
    stored or logged.

    `ignore`, `country`, `visitor` and `client` get your framework's request. With the script, that
    is the script's post, and not the request for the page. If one of the first three raises outside
    a `buffered()` block, the error is logged, and the view counts as if it had returned `None`.

    Args:
        domain: The site's domain, such as `"example.com"`. Websites with the same domain share
            their counts.
        secret: Random text or bytes of at least 16 characters, the same in every process. It hashes
            the visitors and signs the tokens.
        goals: The names of the goals, each of letters, digits, `_` or `-`. The domain and a goal's
            name may have 90 characters together.
        cross: More pairs of breakdowns to count together, such as `[("pages", "countries")]`. Pages
            and referrers are always crossed.
        ignore: A function of the request. If it returns a true value, nothing is counted.
        country: A function of the request that returns a country's two-letter code, as from a CDN's
            header or a GeoIP library. For any other result, the browser's time zone decides.
        visitor: A function of the request that returns who the visitor is, such as a user's id.
            That visitor is the same on every day. For `None` or `""`, the default applies.
        timezone: The time zone of the site's days. The default is the application's.
        alias: The MongoEngine connection to use.
        origins: Other sites whose pages may use the script, such as `{"https://blog.example.com"}`.
            Their pages count as the site's own. The domain, with or without `www.`, and the
            endpoint's own host need no entry.
        client: As in `collector()`.
        max_rate: The most posts of the script from one client in a minute, as in `collector()`.
        max_keys: The most different keys of one breakdown that a process counts by name in an hour.
            Further keys count as `(other)`, until the next hour. Two crossed breakdowns may have
            twice as many pairs, after which a new pair's second key counts as `(other)`.
        buffer_seconds: How long counts may wait in memory before they are sent.

    Attributes:
        domain: The domain, in lower case and without `www.`.
        goals: The names of the goals, sorted.
        live: A `LiveCounter` of the views of the last 60 minutes.

    Raises:
        DeclarationError: An option is not valid, the secret is missing or short, or the `unique`
            extra is not installed.
        InputError: A limit is out of range, or the time zone is unknown.

    Examples:
        >>> from flask import Flask
        >>> from mongoengine_tracking.web import Website
        >>> site = Website("example.com", secret="read this from your settings", goals={"signup"})
        >>> app = Flask("site")
        >>> app.register_blueprint(site.flask_blueprint(), url_prefix="/t")
        >>> beacon = "path=/pricing&referrer=https://www.google.com&zone=Asia/Calcutta"
        >>> app.test_client().post("/t/event", data=beacon).json  # As the script does.
        {'recorded': 1}
        >>> site.views.last_days(2), site.visitors.countries.today
        ([0, 1], {'IN': 1})
        >>> site.views.pages("/pricing").referrers.today
        {'google.com': 1}
    """

    def __init__(
        self,
        domain: str,
        *,
        secret: str | bytes,
        goals: Collection[str] = (),
        cross: Iterable[tuple[str, str]] = (),
        ignore: RequestFunction | None = None,
        country: RequestFunction | None = None,
        visitor: RequestFunction | None = None,
        timezone: ZoneLike | None = None,
        alias: str = "default",
        origins: Collection[str] = (),
        client: RequestFunction | None = None,
        max_rate: int | None = 6000,
        max_keys: int = 5000,
        buffer_seconds: float = 2,
    ) -> None:
        self.domain, own_origins = _parse_domain(domain)
        self.goals = _checked_goals(goals)
        allowed_origins = AllowedOrigins(origins, "Website", own_origins)
        check_functions(ignore=ignore, country=country, visitor=visitor, client=client)
        crosses = [("pages", "referrers"), *cross]

        def rollup(goal: str | None) -> Rollup:
            return Rollup(
                _rollup_name(self.domain, goal),
                dimensions={name: name for name in DIMENSIONS},
                unique=None if goal else {"visitors": "visitor"},
                cross=crosses,
                timezone=timezone,
                buffer_seconds=buffer_seconds,
                alias=alias,
            )

        views = rollup(goal=None)
        self.live = LiveCounter(views.name, buffer_seconds=buffer_seconds, alias=alias)
        self._recorder = Recorder(
            domain=self.domain,
            secret=_checked_secret(secret),
            zone=None if timezone is None else zone_of(timezone),
            own_hosts={self.domain, *map(host_of, origins)},
            ignore=ignore,
            country=country,
            visitor=visitor,
            key_limit=KeyLimit(whole_number(max_keys, "max_keys", 1), crosses),
            buffer_seconds=buffer_seconds,
            views=views,
            goals={goal: rollup(goal) for goal in self.goals},
            live=self.live,
            problems=Problems(self.domain),
        )
        self._tokens = Tokens(self._recorder.secret, self.domain)
        rate_limit = None if max_rate is None else RateLimit(whole_number(max_rate, "max_rate", 1))
        self._endpoint = Endpoint(self._recorder, self._tokens, allowed_origins, client, rate_limit)

    def __repr__(self) -> str:
        return f"<Website {self.domain}>"

    # Reading

    @property
    def views(self) -> Counter:
        """The `Counter` of the site's views. Each read queries the server."""
        return self._recorder.views.total

    @property
    def visitors(self) -> Unique:
        """The `Unique` count of the site's visitors. Each read queries the server."""
        visitors: Unique = self._recorder.views.visitors
        return visitors

    def goal(self, name: str) -> Counter:
        """Return the counter of a goal, which has the same breakdowns as `views`.

        Args:
            name: One of the site's `goals`.

        Returns:
            The `Counter` of the times that the goal was reached.

        Raises:
            InputError: The site has no such goal.

        Examples:
            >>> from werkzeug import Request
            >>> from mongoengine_tracking.web import Website
            >>> site = Website("example.com", secret="read this from your settings", goals={"buy"})
            >>> site.count(Request.from_values("/cart?utm_campaign=spring"), goal="buy")
            True
            >>> site.goal("buy").campaigns.top(5, days=30)
            [('spring', 1)]
        """
        if name not in self.goals:
            raise InputError(
                f"{self.domain} has no goal {name!r:.100}. It has {list(self.goals)}. Declare the "
                "goal with Website(goals=...)."
            )
        return self._recorder.goals[name].total

    # Writing

    @writer
    def count(
        self,
        request: FrameworkRequest,
        /,
        *trackers: Countable,
        goal: str | None = None,
        at: When | None = None,
        **keys: object,
    ) -> bool:
        """Count a view or a goal from your own code, in place of the script.

        A view counts only if `is_visit(request)` is true. A goal also counts from a `POST`.

        The call only writes to the buffer, so it never waits for the database. If the database has
        been unreachable for so long that the buffer is full, the call counts nothing and logs that.
        Inside a `buffered()` block it drops nothing, and waits and raises as other writes do.

        Args:
            request: A request of Flask, Werkzeug, Django or Starlette.
            *trackers: Counters and unique counts of your own documents, in which the view also
                counts. A counter gets 1, and a unique count gets the visitor. Each gets the view's
                keys for the aggregates that its model declares under the names of the breakdowns.
            goal: The name of a goal to count, instead of a view.
            at: When the view happened, for an import. Such a view is left out of `live`.
            **keys: A key to use in place of the computed key, by the name of its breakdown, as in
                `countries="IN"`. With `None`, the view has no key in that breakdown.

        Returns:
            Whether the site counted the view or the goal.

        Raises:
            InputError: The site has no such goal, or `at` is ambiguous.
            UsageError: The request, a tracker or a key is of the wrong kind.
            NotSavedError: A tracker's document has not been saved.

        Examples:
            >>> from werkzeug import Request
            >>> from mongoengine_tracking.web import Website
            >>> site = Website("example.com", secret="read this from your settings")
            >>> site.count(Request.from_values("/home"), page.visits, page.visitors, countries="IN")
            True
            >>> site.views.pages.today, page.visits.countries.today, page.visitors.today
            ({'/home': 1}, {'IN': 1}, 1)
        """
        view = view_of_request(request)
        _check_trackers(trackers)
        given_keys = _checked_keys(keys)
        if goal is not None:
            self.goal(goal)  # This is called only to check the name.
        instant = None if at is None else instant_of(at, self._recorder.zone or zone_in_force())
        methods = ("GET",) if goal is None else ("GET", "POST")
        if request.method not in methods or not is_by_person(request):
            return False
        return self._recorder.record(request, view, trackers, goal, instant, given_keys)

    def token(self, *trackers: Countable) -> str:
        """Return text with which the script also counts a view in your own documents.

        Put the token in the script's tag, as `data-count="..."`. The page can then be cached for
        any time, because a token does not expire until the secret changes. A token counts only in
        the trackers that it names, and never creates a document. If the token is forged, or its
        document or model is gone, the view still counts for the site.

        A token is signed but not encrypted. Its reader can learn the names of the model, the
        tracker, the collection and the alias, and the document's primary key and shard key.

        Args:
            *trackers: Up to 20 counters and unique counts, as for `count`. Each is the tracker of a
                saved document, or is from `of(pk)`.

        Returns:
            The token, which needs no escaping in HTML. Making it sends no command.

        Raises:
            UsageError: A tracker is of the wrong kind, has keys, is from `upsert`, or belongs to an
                embedded document.
            NotSavedError: A tracker's document has not been saved.

        Examples:
            >>> from werkzeug.test import Client
            >>> from mongoengine_tracking.web import Website
            >>> site = Website("example.com", secret="read this from your settings")
            >>> token = site.token(page.visits, page.visitors)
            >>> response = Client(site).post("/event", data=f"path=/home&token={token}")
            >>> page.reload().visits.today, page.visitors.today
            (1, 1)
        """
        _check_trackers(trackers)
        return self._tokens.make(trackers)

    @writer
    def erase(
        self, first: When | None = None, last: When | None = None, *, before: When | None = None
    ) -> None:
        """Remove a stretch of time from the site's views, visitors and goals, with their keys.

        Your own documents keep their counts. If the call is interrupted, repeat it.

        Args:
            first: As in `Tracker.erase`.
            last: As in `Tracker.erase`.
            before: As in `Tracker.erase`.

        Examples:
            >>> from werkzeug import Request
            >>> from mongoengine_tracking.web import Website
            >>> site = Website("example.com", secret="read this from your settings")
            >>> site.count(Request.from_values("/old"), at="2023-03-01")
            True
            >>> site.erase(before="2024-01-01")
            >>> site.views.sum, site.visitors.distinct, site.views.pages.sum
            (0, 0, {})
        """
        trackers: list[Countable] = [self.visitors, self.views, *map(self.goal, self.goals)]
        for tracker in trackers:
            tracker.erase(first, last, before=before)

    # Mounting the endpoint

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Handle a request to the endpoint, as a WSGI app."""
        return mounting.call_wsgi(self._endpoint, environ, start_response)

    def flask_blueprint(self, name: str = "website") -> Blueprint:
        """Return a Flask blueprint that serves the script and takes its posts. It is public.

        Register it with `app.register_blueprint(site.flask_blueprint(), url_prefix="/t")`.

        Args:
            name: The blueprint's name. Each website of one Flask app needs a different name.

        Returns:
            The blueprint.
        """
        return mounting.flask_blueprint(self._endpoint, name, methods=["GET", "POST", "OPTIONS"])

    def django_urls(self) -> list[URLPattern]:
        """Return Django URL patterns that serve the script and take its posts. They are public.

        Add `path("t/", include(site.django_urls()))` to your `urlpatterns`.

        Returns:
            The URL patterns.
        """
        return mounting.django_urls(self._endpoint, is_public=True)


# Checking the arguments


def _parse_domain(text: str) -> tuple[str, list[str]]:
    """Return a domain as it is stored, and the origins of its pages. A home page's URL will do."""
    try:
        url = urlsplit(text.strip() if "//" in text else f"//{text.strip()}")
        domain = host_of(url.geturl()).encode("idna").decode()
        port = "" if url.port is None else f":{url.port}"
        is_valid = url.path in ("", "/") and _DOMAIN.fullmatch(domain)
    except (ValueError, TypeError):
        is_valid = False
    if not is_valid:
        raise DeclarationError(
            f"A Website takes a domain without a path, such as 'example.com', not {text!r:.300}."
        )
    hosts = (domain + port, f"www.{domain}{port}")
    return domain, [f"{scheme}://{host}" for scheme in ("https", "http") for host in hosts]


def _rollup_name(domain: str, goal: str | None) -> str:
    """Return the stored name of a site's views, or of a goal. No domain has a "_" or a ".."."""
    if len(domain) + len(goal or "") > _MAX_DOMAIN_AND_GOAL_LENGTH:
        raise DeclarationError(
            f"A domain and a goal's name may have {_MAX_DOMAIN_AND_GOAL_LENGTH} characters "
            f"together. Shorten {goal or domain!r}."
        )
    name = f"website-{domain.replace('.', '_')}"
    return f"{name}__{goal}" if goal else name


def _checked_goals(goals: Collection[str]) -> tuple[str, ...]:
    if isinstance(goals, str):
        raise DeclarationError(f"goals must be a set of names, such as {{{goals!r}}}.")
    return tuple(sorted({check_name(goal, "a goal") for goal in goals}))


def _checked_secret(secret: object) -> bytes:
    if not isinstance(secret, str | bytes) or len(secret.strip()) < _MIN_SECRET_LENGTH:
        raise DeclarationError(
            f"A Website needs a secret of at least {_MIN_SECRET_LENGTH} random characters, which "
            "is the same in every process. Make one with Python's secrets.token_hex(), and keep it."
        )
    return secret.encode() if isinstance(secret, str) else secret


def _check_trackers(trackers: Sequence[Countable]) -> None:
    """Refuse a bad tracker before anything is counted, and also in a crawler's request."""
    for tracker in trackers:
        if not isinstance(tracker, Counter | Unique):
            raise UsageError(
                "A view counts in a counter or a unique count of one document, such as "
                f"article.views, and not in {tracker!r:.100}. To count a goal, pass goal=."
            )
        store = tracker._store()
        store.locate()  # This raises if the document is not saved.
        if not store.can_buffer:
            raise UsageError(
                f"{tracker!r} cannot be buffered, as its embedded document may lack a stored id. "
                "Give the Tracking mixin to each embedded class that holds the document."
            )


def _checked_keys(keys: Mapping[str, object]) -> dict[str, str | None]:
    texts: dict[str, str | None] = {}
    for name, key in keys.items():
        if name not in DIMENSIONS:
            raise UsageError(f"A Website has no breakdown {name!r}. It has {list(DIMENSIONS)}.")
        if isinstance(key, str):
            key = key[:MAX_KEY_LENGTH]
        texts[name] = None if key is None else key_text(name, key)[:MAX_KEY_LENGTH]
    return texts
