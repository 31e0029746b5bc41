"""The dashboard behind its `authorize`, as a WSGI app or as views of Flask or Django."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from werkzeug import Request, Response

from ...errors import DeclarationError
from .pages import PageRequest, respond, text
from .sources import Panel, panels_of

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
    *sources: Any, authorize: Callable[[Any], object], title: str = "Analytics"
) -> "Dashboard":
    """Return an app that shows tracked models, rollups, tails and live counters.

    `authorize` gets each request. Only `True` lets it in; a response, such as a redirect to a
    login page, is sent instead, and anything else gives a 403.
    """
    if not callable(authorize):
        raise DeclarationError("authorize must be a function from a request to True or False.")
    return Dashboard(list(panels_of(sources)), authorize, title)


@dataclass(frozen=True)
class Dashboard:
    """A WSGI app. As a Flask or a Django view, `authorize` gets that framework's request."""

    panels: list[Panel]
    authorize: Callable[[Any], object]
    title: str

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        page_request = PageRequest(request.method, request.root_path, request.path, request.args)
        return self._answer(self.authorize(request), page_request)(environ, start_response)

    def flask_blueprint(self, name: str = "dashboard") -> Any:
        """Return a blueprint to register under a `url_prefix`."""
        from flask import Blueprint, request, stream_with_context

        def view(path: str = "") -> Response:
            root = (request.root_path + request.path).removesuffix(f"/{path}")
            page_request = PageRequest(request.method, root, f"/{path}", request.args)
            answer = self._answer(self.authorize(request), page_request)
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
            answer = self._answer(
                verdict, PageRequest(request.method, root, f"/{path}", request.GET)
            )
            reply = StreamingHttpResponse if answer.is_streamed else HttpResponse
            return reply(answer.response, status=answer.status_code, headers=dict(answer.headers))

        return [re_path("^(?P<path>.*)$", view)]

    def _answer(self, verdict: object, page_request: PageRequest) -> Response:
        if isinstance(verdict, Response):
            return verdict
        if verdict is True:
            response = respond(page_request, self.panels, self.title)
        else:
            response = text("Forbidden: the dashboard's authorize() did not return True.", 403)
        response.headers.update(_HEADERS)
        return response
