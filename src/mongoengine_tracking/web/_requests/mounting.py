"""Mounts one of our apps as a WSGI app, as a Flask blueprint or as Django URL patterns.

An app is a *handler*: a function from a `MountedRequest` to a Werkzeug response. So no other module
needs to know the framework.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from werkzeug import Request, Response

from ..._api.options import AppDefined

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment
    from django.urls import URLPattern
    from flask import Blueprint

# The request and the response of Flask, Django or Werkzeug, depending on how an app is mounted.
FrameworkRequest: TypeAlias = AppDefined
FrameworkResponse: TypeAlias = AppDefined


class MountedRequest(NamedTuple):
    """A request to one of our apps, from whichever framework."""

    original: FrameworkRequest  # What the application's own functions get.
    http: Request  # The method, the headers, the query and the body.
    root_path: str  # Where the app is mounted, such as "/stats".
    path: str  # The rest of the path, which starts with "/".
    response_classes: tuple[type, ...] = (Response,)

    def is_response(self, value: object) -> bool:
        """Return whether a handler may return a value that the application gave it."""
        return isinstance(value, self.response_classes)


Handler = Callable[[MountedRequest], FrameworkResponse]


def call_wsgi(
    handler: Handler, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    request = Request(environ)
    response: Response = handler(MountedRequest(request, request, request.root_path, request.path))
    return response(environ, start_response)


def flask_blueprint(handler: Handler, name: str, methods: list[str]) -> Blueprint:
    from flask import Blueprint, request, stream_with_context

    def view(path: str = "", **prefix_variables: object) -> Response:
        root_path = (request.root_path + request.path).removesuffix(f"/{path}")
        response: Response = handler(MountedRequest(request, request, root_path, f"/{path}"))
        # A CSV calls each document's `__str__` while it streams, which may need the request.
        if response.is_streamed:
            response.response = stream_with_context(response.iter_encoded())
        return response

    blueprint = Blueprint(name, __name__)
    for rule in ("/", "/<path:path>"):
        blueprint.add_url_rule(rule, view_func=view, methods=methods)
    return blueprint


def django_urls(handler: Handler, *, is_public: bool = False) -> list[URLPattern]:
    from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
    from django.urls import re_path

    def view(request: HttpRequest, path: str, **prefix_variables: object) -> HttpResponseBase:
        # `META` is like a WSGI environment, also under ASGI, but Django has decoded its paths.
        environ = request.META | {"SCRIPT_NAME": "", "PATH_INFO": "", "wsgi.input": request}
        environ |= {"QUERY_STRING": request.GET.urlencode(), "wsgi.input_terminated": True}
        root_path = request.path.removesuffix(f"/{path}")
        classes = (Response, HttpResponseBase)
        mounted = MountedRequest(request, Request(environ), root_path, f"/{path}", classes)
        response = handler(mounted)
        if isinstance(response, HttpResponseBase):
            return response
        django_class = StreamingHttpResponse if response.is_streamed else HttpResponse
        return django_class(
            response.response, status=response.status_code, headers=dict(response.headers)
        )

    if is_public:  # These exempt the view from `CsrfViewMiddleware` and `LoginRequiredMiddleware`.
        vars(view).update(csrf_exempt=True, login_required=False)
    return [re_path("^(?P<path>.*)$", view)]
