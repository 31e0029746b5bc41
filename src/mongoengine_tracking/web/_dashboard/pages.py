"""The dashboard's responses: its page, its assets, and what its script and its links ask for."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote

import pytz
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from werkzeug import Response
from werkzeug.exceptions import (
    BadRequest,
    HTTPException,
    InternalServerError,
    NotFound,
    ServiceUnavailable,
)
from werkzeug.utils import redirect

from ..._kinds.counter import COUNTER
from ..._time.settings import zone_in_force
from ...errors import CorruptDataError, InputError
from . import wording
from .address import (
    ALL_TIME,
    PRESETS,
    UNITS,
    Address,
    Period,
    UnknownZoneError,
    period_of,
    zone_name,
    zone_shown,
    zones_by_offset,
)
from .chart import Chart, instants, points_of
from .export import export
from .outages import AWAY, is_outage, log, unanswered
from .overview import Overview
from .rankings import LONGEST_SEARCH, Listing
from .report import Report
from .sources import Panel, minutes
from .wording import entry_texts

_WEB = __package__.rpartition(".")[0]
_ASSETS = {"/dashboard.css": "text/css", "/dashboard.js": "text/javascript"}

_templates = Environment(
    loader=PackageLoader(_WEB),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "caption": wording.caption,
    "number": wording.number,
    "shortened": wording.shortened,
    "visible": wording.visible,
}
_templates.globals |= {
    "change": wording.change,
    "presets": PRESETS,
    "units": UNITS,
    "longest_search": LONGEST_SEARCH,
}


class PageRequest(NamedTuple):
    """A request, from whichever framework."""

    method: str
    root_path: str
    path: str
    args: Mapping[str, str]


class Shown(NamedTuple):
    panel: Panel
    body: Markup | None = None
    failure: HTTPException | None = None
    report: Report | None = None


def respond(request: PageRequest, panels: list[Panel], title: str) -> Response:
    if request.method not in ("GET", "HEAD"):
        return Response("The dashboard only reads.", 405, {"Allow": "GET, HEAD"})
    if request.path in _ASSETS:
        asset = files(_WEB) / "static" / request.path[1:]
        return Response(asset.read_bytes(), mimetype=_ASSETS[request.path])

    root, address = quote(request.root_path), Address.of(request.args)
    if request.path == "/" and "view" in request.args:
        return redirect(f"{root}/{Address.submitted(request.args).link()}", 303)
    if request.path == "/":
        return _page(panels, address, root, title)
    if request.path not in ("/status", "/panel", "/export.csv"):
        return text("Not found.", 404)
    try:
        period, chosen = _understand(address, panels)
        away = unanswered(panel.probe for panel in chosen)
        if request.path == "/status":
            status = {
                "heading": period.heading,
                "first": None if period.preset == ALL_TIME else str(period.first),
                "last": str(period.last),
                "away": {p.name: AWAY for p in chosen if p.probe in away},
            }
            return Response(json.dumps(status), mimetype="application/json")
        if len(chosen) != 1:
            raise NotFound("Name one source and tracker.")
        if away:
            raise ServiceUnavailable(AWAY)
        if request.path == "/panel":
            return Response(_show(chosen[0], address, root).body, mimetype="text/html")
        with translate_error(chosen[0]):
            return export(chosen[0], address)
    except InputError as error:
        return text(str(error), 400)
    except HTTPException as error:
        return refusal(error)


def text(message: str, status: int) -> Response:
    return Response(message, status, mimetype="text/plain")


def refusal(error: HTTPException) -> Response:
    return text(error.description or "", error.code or 500)


def _understand(address: Address, panels: list[Panel]) -> tuple[Period, list[Panel]]:
    period = period_of(address, zone_shown(address.zone))
    chosen = [
        panel
        for panel in panels
        if address.source in ("", panel.name) and address.tracker in ("", panel.tracker)
    ]
    narrowed = address.id or address.open_keys or address.list or address.tracker
    if (address.source and not chosen) or (narrowed and not address.source):
        raise NotFound("This dashboard has no such source or tracker.")
    return period, chosen


def _show(panel: Panel, address: Address, root: str) -> Shown:
    address = replace(address, source=panel.name, tracker=panel.tracker)
    with translate_error(panel):
        template, data = read(panel, address)
        body = _render(f"{template}.html", panel=panel, address=address, root=root, **data)
        return Shown(panel, Markup(body), report=data.get("report"))


def _show_all(panels: list[Panel], address: Address, root: str) -> list[Shown]:
    shown, away = [], unanswered(panel.probe for panel in panels)
    for panel in panels:
        try:
            if panel.probe in away:
                raise ServiceUnavailable(AWAY)
            shown.append(_show(panel, address, root))
        except HTTPException as failure:
            shown.append(Shown(panel, failure=failure))
            if failure.code == 503 and panel.probe not in away:  # It has only just gone.
                away = {panel.probe} | unanswered(panel.probe for panel in panels)
    return shown


def _page(panels: list[Panel], address: Address, root: str, title: str) -> Response:
    period, problem, shown, opened, zone_choices = None, None, [], None, {}
    try:
        period, chosen = _understand(address, panels)
        shown = _show_all(chosen, address, root)
        # One panel's own failure is not the page's.
        codes = [s.failure.code if s.failure and s.failure.code != 500 else 200 for s in shown]
        status = 503 if 503 in codes else min((code or 200 for code in codes), default=200)
        if reports := [each.report for each in shown if each.report]:
            opened = reports[0].label
            if period.preset == ALL_TIME:
                began = min(report.period.first for report in reports)
                period = period_of(address, period.zone, began=began)
    except InputError as error:
        problem, status = str(error), 400
        if isinstance(error, UnknownZoneError):
            zone_choices = zones_by_offset()
    except NotFound as error:
        problem, status = error.description, 404
    page = _render(
        "page.html",
        title=title,
        root=root,
        address=address,
        period=period,
        problem=problem,
        shown=shown,
        opened=opened or address.id,
        zone_choices=zone_choices,
        default_zone=zone_name(zone_in_force()),
        zone_names=pytz.common_timezones,
    )
    return Response(page, status, mimetype="text/html")


def _render(template: str, **context: Any) -> str:
    return _templates.get_template(template).render(context)


_TAIL_ENTRIES = 50


def read(panel: Panel, address: Address) -> tuple[str, dict[str, Any]]:
    """Return the name of a panel's template, and what it needs."""
    if panel.form == "live":
        series = minutes(panel, address)
        return "live", {"series": series, "chart": Chart(instants(series.items()), COUNTER)}
    if panel.form == "tail":
        zone = zone_shown(address.zone).info
        entries = reversed(panel.source.last(_TAIL_ENTRIES))
        return "tail", {"entries": [entry_texts(entry, zone) for entry in entries]}

    report = Report(panel, address)
    if address.list:
        ranking = Listing(report, address.list)
        rows, more = ranking.page(address.page_number)
        is_empty = not any(row.place for row in rows)
        template, data = "list", {"ranking": ranking, "rows": rows, "more": more}
    else:
        overview = Overview(report, with_rankings=True)
        points, unpaired = points_of(overview)
        chart, is_empty = Chart(points, report.kind), overview.is_empty
        template, data = "report", {"overview": overview, "chart": chart, "unpaired": unpaired}
    # A zero would say that nothing happened under the key, which this tracker cannot know.
    if is_empty and (unused := report.unused_aggregate()):
        template, data = "unused", {"aggregate": unused}
    return template, {"report": report, **data}


@contextmanager
def translate_error(panel: Panel) -> Iterator[None]:
    """Turn any error into one that is fit to show. A driver's names the database's address."""
    try:
        yield
    except HTTPException:
        raise
    except InputError as error:
        raise BadRequest(str(error)) from error
    except Exception as error:
        log.exception("The dashboard could not read %s.", panel.title)
        if is_outage(error):
            raise ServiceUnavailable(AWAY) from error
        if isinstance(error, CorruptDataError):
            raise InternalServerError(str(error)) from error
        raise InternalServerError("This panel failed. The server's log has the cause.") from error
