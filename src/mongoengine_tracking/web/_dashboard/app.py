"""The dashboard behind its `authorize`, as a WSGI app or as views of Flask or Django."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import Forbidden, HTTPException

from ...errors import DeclarationError
from .pages import PageRequest, refusal, respond
from .sources import ScopeFunction, Source, everything, panels_in_scope, sources_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Tracking-Dashboard": "1",  # By which the script tells an answer from a login page.
}


def dashboard(
    *sources: Any,
    authorize: Callable[[Any], object],
    scope: ScopeFunction = everything,
    title: str = "Analytics",
) -> "Dashboard":
    """Return an app that shows tracked models, rollups, tails and live counters.

    Args:
        sources: What to show, in the order of the page.
        authorize: Gets each request. Only `True` lets it in. A response, such as a redirect to a
            login page, is sent instead, and anything else gives a 403.
        scope: Gets each request that was let in, once with each source, and returns what to show
            of that source. That is the source itself for all of it, `None` to hide it, a queryset
            of a model, `tail.scoped(...)`, or the visitor's own rollup, tail or live counter. If
            it raises, or returns anything else, nothing is shown. By default, all is shown.
        title: The heading of the page.

    Returns:
        A WSGI app, which also has `flask_blueprint()` and `django_urls()`.

    Example:
        >>> stats = dashboard(
        ...     Article,
        ...     authorize=lambda request: request.user.is_authenticated,
        ...     scope=lambda request, source: Article.objects(site=request.user.site),
        ... )
        >>> urlpatterns = [path("stats/", include(stats.django_urls()))]
    """
    if not callable(authorize):
        raise DeclarationError("authorize must be a function from a request to True or False.")
    if not callable(scope):
        raise DeclarationError(
            "scope must be a function from a request and a source to what is shown of that source. "
            "To show everything, leave it out."
        )
    return Dashboard(sources_of(sources), authorize, scope, title)


@dataclass(frozen=True)
class Dashboard:
    """A WSGI app. As a Flask or a Django view, its functions get that framework's request."""

    sources: list[Source]
    authorize: Callable[[Any], object]
    scope: ScopeFunction
    title: str

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        page_request = PageRequest(request.method, request.root_path, request.path, request.args)
        answer = self._answer(request, self.authorize(request), page_request)
        return answer(environ, start_response)

    def flask_blueprint(self, name: str = "dashboard") -> Any:
        """Return a blueprint to register under a `url_prefix`."""
        from flask import Blueprint, request, stream_with_context

        def view(path: str = "") -> Response:
            root = (request.root_path + request.path).removesuffix(f"/{path}")
            page_request = PageRequest(request.method, root, f"/{path}", request.args)
            answer = self._answer(request, self.authorize(request), page_request)
            if answer.is_streamed:  # A document's `__str__` may need the request.
                answer.response = stream_with_context(answer.iter_encoded())
            return answer

        blueprint = Blueprint(name, __name__)
        for rule in ("/", "/<path:path>"):
            blueprint.add_url_rule(rule, view_func=view)
        return blueprint

    def django_urls(self) -> list[Any]:
        """Return URL patterns to `include` under a prefix."""
        from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
        from django.urls import re_path

        def view(request: Any, path: str) -> Any:
            verdict = self.authorize(request)
            if isinstance(verdict, HttpResponseBase):
                return verdict
            root = request.path.removesuffix(f"/{path}")
            page_request = PageRequest(request.method, root, f"/{path}", request.GET)
            answer = self._answer(request, verdict, page_request)
            reply = StreamingHttpResponse if answer.is_streamed else HttpResponse
            return reply(answer.response, status=answer.status_code, headers=dict(answer.headers))

        return [re_path("^(?P<path>.*)$", view)]

    def _answer(self, request: object, verdict: object, page_request: PageRequest) -> Response:
        if isinstance(verdict, Response):
            return verdict
        try:
            if verdict is not True:
                raise Forbidden("Forbidden: the dashboard's authorize() did not return True.")
            panels = panels_in_scope(self.sources, self.scope, request)
            response = respond(page_request, panels, self.title)
        except HTTPException as error:
            response = refusal(error)
        response.headers.update(_HEADERS)
        return response
