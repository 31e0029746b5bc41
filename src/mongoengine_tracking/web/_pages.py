"""The dashboard's responses: its page, its panels and its assets."""

import logging
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote

import pytz
from jinja2 import Environment, PackageLoader, StrictUndefined
from pymongo.errors import PyMongoError
from werkzeug import Response

from .._time.settings import use_timezone
from ..errors import InputError, TrackingError
from ._panels import Panel
from ._view import LONGEST_DAYS, PRESET_DAYS, View, read_view

_log = logging.getLogger("mongoengine_tracking")

_ASSETS = {"/dashboard.css": "text/css", "/dashboard.js": "text/javascript"}


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{round(value):,}"
    return f"{value:.4g}"


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["number"] = _number


class PageRequest(NamedTuple):
    """A request, from whichever framework."""

    method: str
    root_path: str
    path: str
    args: Mapping[str, str]


def respond(request: PageRequest, panels: list[Panel], title: str) -> Response:
    if request.method not in ("GET", "HEAD"):
        return Response("The dashboard only reads.", 405, {"Allow": "GET, HEAD"})
    if request.path in _ASSETS:
        asset = files(__package__) / "static" / request.path[1:]
        return Response(asset.read_bytes(), mimetype=_ASSETS[request.path])

    by_path = {f"/panels/{index}": panel for index, panel in enumerate(panels)}
    if request.path != "/" and request.path not in by_path:
        return text("Not found.", 404)
    try:
        view, problem = read_view(request.args), None
    except InputError as error:
        view, problem = read_view({}), str(error)

    if request.path in by_path:
        if problem:
            return text(problem, 400)
        panel = by_path[request.path]
        data, status = _read(panel, view)
        return _html("panel.html", status, panel=panel, data=data, view=view)

    shown, status = [], 400 if problem else 200
    for path, panel in () if problem else by_path.items():
        # Once the server is known to be away, do not wait for it again.
        data, panel_status = _read(panel, view) if status == 200 else (_UNAVAILABLE, status)
        shown.append((path, panel, data))
        status = panel_status
    return _html(
        "page.html",
        status,
        title=title,
        root=quote(request.root_path),
        query=request.args,
        view=view,
        problem=problem,
        shown=shown,
        presets=PRESET_DAYS,
        units=LONGEST_DAYS,
        zone_names=pytz.common_timezones,
    )


_UNAVAILABLE = {"problem": "The database is unavailable."}


def _read(panel: Panel, view: View) -> tuple[dict[str, Any], int]:
    try:
        with use_timezone(view.zone.info):
            return panel.read(view), 200
    except PyMongoError:
        _log.exception("Could not read %s.", panel.title)
        return _UNAVAILABLE, 503
    except TrackingError as error:
        return {"problem": str(error)}, 200


def _html(template: str, status: int, **context: Any) -> Response:
    return Response(_templates.get_template(template).render(context), status, mimetype="text/html")


def text(message: str, status: int) -> Response:
    return Response(message, status, mimetype="text/plain")
