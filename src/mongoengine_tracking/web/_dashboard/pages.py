"""Routes an authorized request, and renders the response.

| Path | Response |
|---|---|
| `/` | The whole page, with its panels already rendered. |
| `/panel` | One panel's body, with which the page's script refreshes the panel. |
| `/status` | JSON that the script polls for: the dates, and the sources that have an outage. |
| `/export.csv` | One panel's chart or ranking. |
| `/dashboard.css`, `/dashboard.js` | The assets. |

A panel that fails shows a message of its own, and the other panels of the page still appear.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.resources import files
from typing import NamedTuple, cast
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

from ..._api.kind import Kind
from ..._kinds.counter import COUNTER
from ..._time.settings import zone_in_force
from ...errors import CorruptDataError, InputError
from ...events import LiveCounter, ScopedTail, Tail
from .._requests.mounting import MountedRequest
from .._website import Website
from . import wording
from .address import (
    ALL_TIME,
    MAX_DAYS_BY_UNIT,
    PRESETS,
    Address,
    Period,
    UnknownZoneError,
    page_zone,
    parse_period,
    zones_by_offset,
)
from .chart import Chart, minute_points, report_points
from .export import csv_response
from .outages import OUTAGE_MESSAGE, Probe, failing_probes, is_outage
from .overview import Overview
from .rankings import MAX_SEARCH_LENGTH, Listing
from .report import Report
from .sources import Panel, recent_minutes
from .website import SiteFigures

_WEB_PACKAGE = __package__.rpartition(".")[0]  # It holds the folders `templates` and `static`.
_ASSET_TYPES = {"/dashboard.css": "text/css", "/dashboard.js": "text/javascript"}
_MAX_TAIL_ENTRIES = 50

_log = logging.getLogger("mongoengine_tracking")

_templates = Environment(
    loader=PackageLoader(_WEB_PACKAGE),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "caption": wording.main_caption,
    "number": wording.number_text,
    "percent": wording.rate_text,
    "shortened": wording.shortened,
    "visible": wording.visible,
}
_templates.globals |= {
    "change_text": wording.change_text,
    "presets": PRESETS,
    "units": list(MAX_DAYS_BY_UNIT),
    "max_search_length": MAX_SEARCH_LENGTH,
}


class _RenderedPanel(NamedTuple):
    """A panel with either its HTML or the error that it shows instead."""

    panel: Panel
    body: Markup | None = None
    error: HTTPException | None = None
    report: Report | None = None  # A tail, a live counter and a panel that failed have none.


def respond(request: MountedRequest, panels: list[Panel], title: str) -> Response:
    """Return the response to an authorized request, which may see only `panels`."""
    if request.http.method not in ("GET", "HEAD"):
        return Response("The dashboard only reads.", 405, {"Allow": "GET, HEAD"})
    if request.path in _ASSET_TYPES:
        asset = files(_WEB_PACKAGE) / "static" / request.path.removeprefix("/")
        return Response(asset.read_bytes(), mimetype=_ASSET_TYPES[request.path])

    root = quote(request.root_path)
    query = request.http.args
    address = Address.from_query(query)
    if request.path == "/":
        if "view" in query:  # A form was submitted.
            return redirect(f"{root}/{Address.from_form(query).link()}", 303)
        return _page_response(panels, address, root, title)
    try:
        if request.path == "/status":
            return _status_response(panels, address)
        if request.path == "/panel":
            panel = _single_reachable_panel(panels, address)
            return Response(_render_panel(panel, address, root).body, mimetype="text/html")
        if request.path == "/export.csv":
            panel = _single_reachable_panel(panels, address)
            with _as_http_errors(panel):
                return csv_response(panel, address)
        raise NotFound("Not found.")
    except InputError as error:
        return error_response(BadRequest(str(error)))
    except HTTPException as error:
        return error_response(error)


def error_response(error: HTTPException) -> Response:
    """Return an error as plain text, which the page's script can show."""
    return Response(error.description or "", error.code or 500, mimetype="text/plain")


def _period_and_panels(panels: list[Panel], address: Address) -> tuple[Period, list[Panel]]:
    """Check an address, and return its period and the panels that it selects."""
    period = parse_period(address, page_zone(address))
    selected = [
        panel
        for panel in panels
        if address.source in ("", panel.name) and address.tracker in ("", panel.tracker)
    ]
    needs_source = (
        address.id or address.open_keys or address.list or address.tracker or address.show
    )
    if (address.source and not selected) or (needs_source and not address.source):
        raise NotFound("This dashboard has no such source or tracker.")
    return period, selected


def _failing_probes_of(panels: list[Panel]) -> set[Probe]:
    return failing_probes({panel.probe: panel.read_cheaply for panel in panels})


def _single_reachable_panel(panels: list[Panel], address: Address) -> Panel:
    """Return the panel that an address selects, after checking that its database answers."""
    _, selected = _period_and_panels(panels, address)
    failing = _failing_probes_of(selected)
    if len(selected) != 1:
        raise NotFound("Name one source and tracker.")
    if failing:
        raise ServiceUnavailable(OUTAGE_MESSAGE)
    return selected[0]


def _status_response(panels: list[Panel], address: Address) -> Response:
    period, selected = _period_and_panels(panels, address)
    failing = _failing_probes_of(selected)
    status = {
        "heading": period.heading,
        # Finding the first day of all time would take a read of every document.
        "first": None if period.preset == ALL_TIME else str(period.first),
        "last": str(period.last),
        "away": {panel.name: OUTAGE_MESSAGE for panel in selected if panel.probe in failing},
    }
    return Response(json.dumps(status), mimetype="application/json")


def _page_response(panels: list[Panel], address: Address, root: str, title: str) -> Response:
    """Return the whole page. If the address is wrong, the page has its forms and a message."""
    period = None
    problem = None
    document_label = None
    rendered_panels = []
    zone_choices = {}
    try:
        period, selected = _period_and_panels(panels, address)
        rendered_panels = _render_panels(selected, address, root)
        status = _page_status(rendered_panels)
        reports = [rendered.report for rendered in rendered_panels if rendered.report]
        if reports:
            document_label = reports[0].label
            if period.preset == ALL_TIME:
                first_counted = min(report.period.first for report in reports)
                period = parse_period(address, period.zone, first_counted=first_counted)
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
        rendered_panels=rendered_panels,
        open_document=document_label or address.id,
        zone_choices=zone_choices,
        default_zone=wording.zone_name(zone_in_force()),
        zone_names=pytz.common_timezones,
    )
    return Response(page, status, mimetype="text/html")


def _page_status(rendered_panels: list[_RenderedPanel]) -> int:
    """Return 503 if any panel has an outage, a 4xx if every panel has one, and otherwise 200."""
    statuses = []
    for rendered in rendered_panels:
        status = rendered.error.code if rendered.error else None
        # An internal error in one panel is shown in that panel, and does not fail the page.
        statuses.append(200 if status is None or status == 500 else status)
    return 503 if 503 in statuses else min(statuses, default=200)


def _render_panels(panels: list[Panel], address: Address, root: str) -> list[_RenderedPanel]:
    """Render each panel or its error, without reading from a database that does not answer."""
    failing = _failing_probes_of(panels)
    rendered_panels = []
    for panel in panels:
        if panel.probe in failing:
            rendered_panels.append(_RenderedPanel(panel, error=ServiceUnavailable(OUTAGE_MESSAGE)))
            continue
        try:
            rendered_panels.append(_render_panel(panel, address, root))
        except HTTPException as error:
            rendered_panels.append(_RenderedPanel(panel, error=error))
            if error.code == 503:
                # The outage began after the probes ran. Without new probes, each of the remaining
                # panels would wait for its own timeout.
                failing = {panel.probe} | _failing_probes_of(panels)
    return rendered_panels


def _render_panel(panel: Panel, address: Address, root: str) -> _RenderedPanel:
    """Read and render one panel. Any failure is raised as an `HTTPException`."""
    address = replace(address, source=panel.name, tracker=panel.tracker)
    render = partial(_render, panel=panel, address=address, root=root)
    with _as_http_errors(panel):
        if isinstance(panel.source, LiveCounter):
            minutes = recent_minutes(panel.source, page_zone(address))
            chart = Chart(minute_points(minutes), cast("Kind", COUNTER))
            return _RenderedPanel(panel, render("live.html", minutes=minutes, chart=chart))
        if isinstance(panel.source, Tail | ScopedTail):
            zone = page_zone(address).info
            newest_first = reversed(panel.source.last(_MAX_TAIL_ENTRIES))
            entries = [wording.entry_texts(entry, zone) for entry in newest_first]
            return _RenderedPanel(panel, render("tail.html", entries=entries))
        report = Report(panel, address)
        template, context = _read_report(report)
        return _RenderedPanel(panel, render(template, report=report, **context), report=report)


def _read_report(report: Report) -> tuple[str, Mapping[str, object]]:
    """Read a full ranking or an overview. Return the template's name, and its variables."""
    context: dict[str, object]
    if report.address.list:
        listing = Listing(report, report.address.list)
        items, has_next_page = listing.page(report.address.page_number)
        is_empty = not any(item.place for item in items)
        template = "list.html"
        context = {"listing": listing, "items": items, "has_next_page": has_next_page}
    else:
        overview = Overview(report, with_rankings=True)
        points, unpaired = report_points(overview)
        is_empty = overview.is_empty
        template = "report.html"
        context = {"overview": overview, "chart": Chart(points, report.kind), "unpaired": unpaired}
        if isinstance(report.panel.source, Website):
            return "website.html", context | {"site": SiteFigures(report.panel.source, overview)}

    # A zero would claim that nothing happened under the open key. A tracker that was never counted
    # by the key's aggregate cannot know that.
    if is_empty and (aggregate := report.unused_aggregate()):
        return "unused.html", {"aggregate": aggregate}
    return template, context


@contextmanager
def _as_http_errors(panel: Panel) -> Iterator[None]:
    """Turn any error into an `HTTPException` that is safe to show.

    An unexpected error is only logged, because PyMongo's messages contain the database's address.
    """
    try:
        yield
    except HTTPException:
        raise
    except InputError as error:
        raise BadRequest(str(error)) from error
    except Exception as error:
        _log.exception("The dashboard could not read %s.", panel.title)
        if is_outage(error):
            raise ServiceUnavailable(OUTAGE_MESSAGE) from error
        if isinstance(error, CorruptDataError):
            raise InternalServerError(str(error)) from error
        raise InternalServerError("This panel failed. The server's log has the cause.") from error


def _render(template: str, **context: object) -> Markup:
    return Markup(_templates.get_template(template).render(context))
