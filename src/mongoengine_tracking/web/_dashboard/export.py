"""Streams a chart or a ranking as CSV, with every digit and with dates that spreadsheets read."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import cast
from urllib.parse import quote

from werkzeug import Response
from werkzeug.exceptions import NotFound
from werkzeug.utils import secure_filename

from ..._api.kind import Kind
from ..._results.timeline import Figure
from ..._storage.values.bson_values import batches
from ..._time.zones import Zone
from ...events import LiveCounter
from .address import Address, page_zone
from .chart import Point, report_points
from .overview import Overview
from .rankings import Listing
from .report import Report
from .sources import Panel, recent_minutes
from .wording import offset_text, zone_name

_Cell = str | date | Figure | None

# The start of what a spreadsheet takes for a formula. Some also accept the full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel does not read a file as UTF-8.
_LINES_PER_CHUNK = 500
_MAX_NAME_PART_BYTES = 30  # All the parts must fit in the 255 bytes of a file's name.


def csv_response(panel: Panel, address: Address) -> Response:
    """Return the CSV of a panel: of the ranking that the address lists, or else of the chart."""
    if panel.style == "tail":
        raise NotFound("A tail has no CSV.")
    if isinstance(panel.source, LiveCounter):
        zone = page_zone(address)
        name_parts = [panel.title, zone_name(zone)]
        lines = _live_lines(panel.source, zone)
    else:
        report = Report(panel, address)
        name_parts = _file_name_parts(report)
        if address.list:
            lines = _ranking_lines(Listing(report, address.list))
        else:
            lines = _chart_lines(report)

    chunks = _csv_chunks(lines)
    # The first chunk is read before the response starts, so that a failure can set the status.
    first_chunk = _BYTE_ORDER_MARK + next(chunks)
    response = Response(chain([first_chunk], chunks), mimetype="text/csv")
    response.headers["Content-Disposition"] = _content_disposition(name_parts)
    return response


def _file_name_parts(report: Report) -> list[str]:
    """Return the parts of a file's name, which tell one view's CSV from another's."""
    address, period = report.address, report.period
    parts = [report.panel.title, report.caption, address.id, *(key for _, key in address.open_keys)]
    if address.list:
        parts += [address.list, address.order, address.sort]
        if address.q.strip():
            parts += ["search", address.q.strip()]
    return [*parts, str(period.first), str(period.last), zone_name(period.zone)]


def _content_disposition(name_parts: list[str]) -> str:
    """Return the header that names the file twice: in ASCII for older clients, and in Unicode."""
    short_parts = [
        part.encode()[:_MAX_NAME_PART_BYTES].decode(errors="ignore") for part in name_parts
    ]
    name = re.sub(r"[^\w.+-]+", "_", " ".join(short_parts)) + ".csv"
    return f"attachment; filename={secure_filename(name)}; filename*=UTF-8''{quote(name)}"


def _live_lines(live: LiveCounter, zone: Zone) -> Iterator[Sequence[_Cell]]:
    yield ["minute", "total", "utc_offset"]
    for minute, total in recent_minutes(live, zone).items():
        yield [minute, total.real, offset_text(cast(datetime, minute))]


def _chart_lines(report: Report) -> Iterator[Sequence[_Cell]]:
    kind = report.kind
    points, unpaired = report_points(Overview(report))

    columns = [report.caption] if report.caption else list(kind.columns)
    header = ["first", "last", *columns, "earlier_first", f"earlier_{columns[0]}"]
    if report.period.by == "hour":
        header.append("utc_offset")
    yield _without_duplicates(header)

    for point in points:
        figures = [measure(point.amount) for measure in kind.columns.values()]
        earlier_cells = _earlier_cells(point.earlier, kind)
        yield [point.first, point.last, *figures, *earlier_cells, *_offset_cells(point)]
    # With these lines, the earlier columns cover all of the earlier range.
    for earlier in unpaired:
        no_figures = [None] * len(kind.columns)
        yield [None, None, *no_figures, *_earlier_cells(earlier, kind), *_offset_cells(earlier)]


def _earlier_cells(earlier: Point | None, kind: Kind) -> list[_Cell]:
    if earlier is None:
        return [None, None]
    return [earlier.first, kind.measure()(earlier.amount)]


def _offset_cells(point: Point) -> list[_Cell]:
    """Return the offset of an hour's point, which tells apart an hour that the clocks repeat."""
    return [offset_text(point.first)] if isinstance(point.first, datetime) else []


def _ranking_lines(listing: Listing) -> Iterator[Sequence[_Cell]]:
    name_columns = ["name", "id"] if listing.is_of_documents else [listing.name]
    beside_columns = [listing.beside.caption] if listing.beside else []
    yield _without_duplicates([*name_columns, *listing.figure_names, *beside_columns])
    for batch in batches(listing.matches(), _LINES_PER_CHUNK):
        for item in listing.with_beside(batch):
            names = [item.name, item.id] if listing.is_of_documents else [item.name]
            figures = [item.value, item.before] if listing.is_trending else [item.value]
            yield [*names, *figures, *([item.beside] if listing.beside else [])]


def _without_duplicates(header: list[str]) -> list[str]:
    """Add "_value" to a column whose name is already taken, as a gauge's `last` is."""
    names: list[str] = []
    for name in header:
        names.append(f"{name}_value" if name in names else name)
    return names


def _csv_chunks(lines: Iterable[Sequence[_Cell]]) -> Iterator[str]:
    for batch in batches(lines, _LINES_PER_CHUNK):
        chunk = io.StringIO()
        # All text is quoted, because some spreadsheets also split a line at a semicolon.
        writer = csv.writer(chunk, quoting=csv.QUOTE_NONNUMERIC)
        for line in batch:
            writer.writerow([_for_spreadsheet(cell) for cell in line])
        yield chunk.getvalue()


class _AllDigits(Decimal):
    """A number that `csv` writes without quotes and without an exponent."""

    def __str__(self) -> str:
        return format(self, "f")


def _for_spreadsheet(cell: _Cell) -> str | Decimal | None:
    """Convert a cell so that a spreadsheet reads it as its own type, and never as a formula."""
    if cell is None:
        return None
    if isinstance(cell, str):
        text = cell.replace("\0", "\ufffd")  # Python 3.10's `csv` cannot write a NUL.
        return f"'{text}" if _FORMULA.match(text) else text
    if isinstance(cell, datetime):
        # With a T or an offset, a spreadsheet would take the time for text.
        return f"{cell:%Y-%m-%d %H:%M:%S}"
    if isinstance(cell, date):
        return cell.isoformat()
    return _AllDigits(str(cell.real))  # `real` turns a `Day` into a plain number.
