"""Reading what one panel shows. Its failure stays inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from werkzeug.exceptions import BadRequest, HTTPException, InternalServerError, ServiceUnavailable

from ..._kinds.counter import COUNTER
from ..._time.settings import use_timezone
from ...errors import CorruptDataError, InputError
from .address import Address
from .chart import Chart
from .entries import entry_texts
from .overview import Overview
from .points import instants, points_of
from .probe import AWAY, is_outage, log
from .rankings import Listing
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


def minutes(panel: Panel, address: Address) -> Any:
    with use_timezone(zone_shown(address.zone).info):
        return panel.source.last_minutes(min(panel.source.minutes, 60))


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
