"""A website's public endpoint, which serves the script and takes the script's beacons.

A beacon is a POST whose body is encoded like a form, so each of its fields is text. Only `path` is
required. `views.view_of_beacon` reads the view's fields, and `goal` and `token` are read here.
"""

from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from urllib.parse import parse_qsl

from werkzeug import Response
from werkzeug.exceptions import UnprocessableEntity

from .._requests.mounting import MountedRequest
from .._requests.posts import AllowedOrigins, answer_post, read_body
from .._requests.rate_limit import RateLimit
from .._requests.visitors import is_by_person
from .counting import Recorder, RequestFunction
from .tokens import Countable, Tokens
from .views import view_of_beacon

_SCRIPT = files(__package__.rpartition(".")[0]) / "static" / "script.js"
_SCRIPT_HEADERS = {
    "Cache-Control": "public, max-age=86400",
    "X-Content-Type-Options": "nosniff",
    # With these, a page of another origin can load the script however strict its own policies are.
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
}
_MAX_BYTES = 65_536  # A browser allows no more in a request that may outlive its page.


@dataclass(frozen=True)
class Endpoint:
    """The handler of `/script.js` and `/event`. `Website` describes its options."""

    recorder: Recorder
    tokens: Tokens
    origins: AllowedOrigins
    client: RequestFunction | None
    rate_limit: RateLimit | None

    def __call__(self, request: MountedRequest) -> Response:
        if request.path == "/event":
            return answer_post(request.http, self.origins, partial(self._record, request))
        if request.path != "/script.js":
            return Response("Not found. The script is at script.js.", 404, mimetype="text/plain")
        if request.http.method not in ("GET", "HEAD"):
            return Response(status=405, headers={"Allow": "GET, HEAD"})
        return Response(_SCRIPT.read_bytes(), headers=_SCRIPT_HEADERS, mimetype="text/javascript")

    def _record(self, request: MountedRequest) -> int:
        post = request.http
        fields = dict(parse_qsl(read_body(post, _MAX_BYTES).decode(errors="replace")))
        if not fields.get("path", "").startswith("/"):
            raise UnprocessableEntity("The body needs the field path, such as path=/pricing.")
        goal = fields.get("goal")
        if goal is not None and goal not in self.recorder.goals:
            self.recorder.problems.note("A page posted a goal that is not in Website(goals=...).")
            raise UnprocessableEntity(f"The goal {goal!r:.100} is not in Website(goals=...).")
        if not is_by_person(post):
            return 0
        if self.rate_limit:
            self.rate_limit.spend(post, self.client and self.client(request.original), 1)
        trackers = self._trackers_of(fields["token"]) if "token" in fields and not goal else []
        view = view_of_beacon(post, fields)
        return int(self.recorder.record(request.original, view, trackers, goal))

    def _trackers_of(self, token: str) -> list[Countable]:
        trackers, is_usable = self.tokens.read(token)
        if not is_usable:
            self.recorder.problems.note(
                "A view's token did not count in all of its trackers. The token is forged, or is "
                "for another secret or domain, or names a model that this process has not imported."
            )
        return trackers
