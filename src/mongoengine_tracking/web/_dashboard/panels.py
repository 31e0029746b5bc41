"""Reading what one panel shows. Its failure stays inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from werkzeug.exceptions import BadRequest, HTTPException, InternalServerError, ServiceUnavailable

from mongoengine_tracking import CorruptDataError, InputError, use_timezone

from . import documents
from .address import Address
from .chart import Chart
from .clock import this_hour, zone_named
from .entries import entry_texts
from .kinds import kind_of
from .points import instants, points_of
from .probe import is_outage, log
from .rankings import LONG, SHORT, Ranking
from .report import Report
from .sources import Panel

AWAY = "The database is unavailable."
_TAIL_ENTRIES = 50


def read(panel: Panel, address: Address) -> tuple[str, dict[str, Any]]:
    """Return the name of a panel's template, and what it needs."""
    if panel.form == "live":
        series = minutes(panel, address)
        return "live", {"series": series, "chart": Chart(instants(series), kind_of("counter"))}
    if panel.form == "tail":
        zone = this_hour(zone_named(address.zone)).tzinfo
        entries = reversed(panel.source.last(_TAIL_ENTRIES))
        return "tail", {"entries": [entry_texts(entry, zone) for entry in entries]}

    report = Report(panel, address)
    opened = None if report.document is None else documents.label(report.document)
    shared = {"report": report, "opened": opened}
    if address.list:
        ranking, number = Ranking(report, address.list), address.page_number
        rows, more = ranking.page(LONG, number)
        start = LONG * (number - 1) + 1
        return "list", {**shared, "ranking": ranking, "rows": rows, "more": more, "start": start}
    rankings = [Ranking(report, name) for name in report.lists]
    return "report", {
        **shared,
        "chart": Chart(points_of(report), report.kind),
        "rankings": [(ranking, ranking.page(SHORT)[0]) for ranking in rankings],
    }


def minutes(panel: Panel, address: Address) -> Any:
    with use_timezone(this_hour(zone_named(address.zone)).tzinfo or "UTC"):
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
