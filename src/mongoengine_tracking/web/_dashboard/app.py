"""The dashboard's entry points: a WSGI app, a Flask blueprint and Django URL patterns.

The application's `authorize` and `scope` get the request of the framework that mounts the app.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from werkzeug import Response
from werkzeug.exceptions import Forbidden, HTTPException

from ...errors import DeclarationError
from .._requests import mounting
from .._requests.mounting import FrameworkRequest, FrameworkResponse, MountedRequest
from .pages import error_response, respond
from .sources import (
    DashboardSource,
    ScopeFunction,
    Showable,
    describe_sources,
    panels_in_scope,
    show_everything,
)

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment
    from django.urls import URLPattern
    from flask import Blueprint

_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # The page's script uses this header to tell the dashboard's responses from a login page.
    "Tracking-Dashboard": "1",
}


def dashboard(
    *sources: Showable,
    authorize: Callable[[FrameworkRequest], object],
    scope: ScopeFunction = show_everything,
    title: str = "Analytics",
) -> Dashboard:
    """Return a web app that shows tracked models, websites, rollups, tails and live counters.

    The dashboard only reads, and loads nothing from another host. Each tracker gets a panel with
    its figures, a chart, and rankings of the documents and of each aggregate's keys. A website
    gets one panel for its visitors, views and goals. The query string holds the whole view, so any
    view can be shared as a link.

    To give each customer a dashboard of their own data, pass `scope`. Every figure, ranking,
    search, CSV, label and error message then keeps to what `scope` returns:

    | For | `scope` may return |
    |---|---|
    | any source | `None` to hide it, or the source itself to show all of it |
    | a model | a queryset of the model, without a slice, `skip` or `limit` |
    | a tail | `tail.scoped(customer)`, or another `Tail` |
    | a website | the customer's own `Website` |
    | a rollup | the customer's own `Rollup` |
    | a live counter | the customer's own `LiveCounter` |

    A queryset may be `.none()` or `.using(alias)`. A website, a rollup or a live counter cannot
    be narrowed to one key, so give each customer one with its own name, and keep those objects
    between requests. A document outside the scope gives the same 404 as one that does not exist,
    and a hidden source gives the same 404 as an unknown one.

    If `scope` raises, or returns anything else, nothing is shown. The response is a 500, or a 503
    if `scope` could not reach the database, and only the `mongoengine_tracking` logger gets the
    cause.

    Args:
        *sources: The tracked models, websites, rollups, tails and live counters, in the order of
            the page.
        authorize: A function of the request, which is called for every page, asset and CSV. Only
            `True` lets the request in. The function may also return a response of the same
            framework, such as a redirect to a login page. Anything else gives a 403.
        scope: A function of the request and one source, which returns what the request may see of
            that source. It is called for each source on every authorized request, and an open page
            makes a request every 2 seconds, so keep it cheap. By default, everything is shown.
        title: The heading of the page.

    Returns:
        A `Dashboard`, which can be mounted in Flask, in Django or as a WSGI app.

    Raises:
        DeclarationError: A source is not of a kind that can be shown, or `authorize` or `scope` is
            not a function.

    Examples:
        >>> from flask import Flask, session
        >>> from mongoengine_tracking.web import dashboard
        >>> stats = dashboard(
        ...     Page,
        ...     authorize=lambda request: "section" in session,
        ...     scope=lambda request, source: Page.objects(section=session["section"]),
        ... )
        >>> app = Flask("site")
        >>> app.register_blueprint(stats.flask_blueprint(), url_prefix="/stats")
        >>> app.test_client().get("/stats/").status_code  # Nobody is signed in.
        403
    """
    if not callable(authorize):
        raise DeclarationError("authorize must be a function from a request to True or False.")
    if not callable(scope):
        raise DeclarationError(
            "scope must be a function from a request and a source to what is shown of that source. "
            "To show everything, leave it out."
        )
    return Dashboard(describe_sources(sources), authorize, scope, title)


@dataclass(frozen=True)
class Dashboard:
    """The web app that `dashboard()` returns. Do not construct it directly.

    There are three ways to mount it, and they decide which request `authorize` and `scope` get:

    | Mounted with | The request is |
    |---|---|
    | `flask_blueprint()` | Flask's |
    | `django_urls()` | Django's |
    | the dashboard itself, as a WSGI app | Werkzeug's |

    An open dashboard polls the server, and `LiveStats` counts those requests too. To keep them out
    of the count, mount the WSGI app beside the middleware. Flask does not handle those requests,
    so a function that needs `session` has to open the request context itself, as below.

    Attributes:
        sources: The dashboard's internal description of each source.
        authorize: The function that decides whether a request is let in.
        scope: The function that decides what a request may see of each source.
        title: The heading of the page.

    Examples:
        >>> from flask import Flask, session
        >>> from werkzeug.middleware.dispatcher import DispatcherMiddleware
        >>> from mongoengine_tracking.web import dashboard
        >>> app = Flask("site")
        >>> def is_admin(request):
        ...     with app.request_context(request.environ):
        ...         return session.get("admin") is True
        >>> mounts = {"/stats": dashboard(Page, authorize=is_admin)}
        >>> app.wsgi_app = DispatcherMiddleware(app.wsgi_app, mounts)
        >>> app.test_client().get("/stats/").status_code
        403
    """

    sources: list[DashboardSource]
    authorize: Callable[[FrameworkRequest], object]
    scope: ScopeFunction
    title: str

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Handle a request as a WSGI app."""
        return mounting.call_wsgi(self._respond, environ, start_response)

    def flask_blueprint(self, name: str = "dashboard") -> Blueprint:
        """Return a Flask blueprint that serves the dashboard.

        Register it with `app.register_blueprint(stats.flask_blueprint(), url_prefix="/stats")`.

        Args:
            name: The blueprint's name. Each dashboard of one Flask app needs a different name.

        Returns:
            The blueprint.
        """
        return mounting.flask_blueprint(self._respond, name, methods=["GET"])

    def django_urls(self) -> list[URLPattern]:
        """Return Django URL patterns that serve the dashboard.

        Add `path("stats/", include(stats.django_urls()))` to your `urlpatterns`.

        Returns:
            The URL patterns.
        """
        return mounting.django_urls(self._respond)

    def _respond(self, request: MountedRequest) -> Response | FrameworkResponse:
        authorization = self.authorize(request.original)
        if request.is_response(authorization):
            return authorization
        try:
            if authorization is not True:
                raise Forbidden("Forbidden: the dashboard's authorize() did not return True.")
            panels = panels_in_scope(self.sources, self.scope, request.original)
            response = respond(request, panels, self.title)
        except HTTPException as error:
            response = error_response(error)
        response.headers.update(_RESPONSE_HEADERS)
        return response
