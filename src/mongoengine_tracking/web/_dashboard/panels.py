"""Reading what one panel shows. Its failure stays inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from werkzeug.exceptions import BadRequest, HTTPException, InternalServerError, ServiceUnavailable

from ..._kinds.counter import COUNTER
from ..._time.settings import use_timezone
from ...errors import CorruptDataError, InputError
from . import documents
from .address import Address
from .chart import Chart
from .entries import entry_texts
from .overview import Overview
from .points import instants, points_of
from .probe import AWAY, is_outage, log
from .rankings import LONG, Listing
from .report import Report
from .sources import Panel
from .zones import zone_shown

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
    opened = None if report.document is None else documents.label(report.document)
    shared = {"report": report, "opened": opened}
    if address.list:
        ranking, number = Listing(report, address.list), address.page_number
        rows, more = ranking.page(LONG, number)
        start = LONG * (number - 1) + 1
        return "list", {**shared, "ranking": ranking, "rows": rows, "more": more, "start": start}
    overview = Overview(report, with_rankings=True)
    points, unpaired = points_of(overview)
    chart = Chart(points, report.kind)
    return "report", {**shared, "overview": overview, "chart": chart, "unpaired": unpaired}


def minutes(panel: Panel, address: Address) -> Any:
    with use_timezone(zone_shown(address.zone).info):
        return panel.source.last_minutes(min(panel.source.minutes, 60))


@contextmanager
def explained(panel: Panel) -> Iterator[None]:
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
