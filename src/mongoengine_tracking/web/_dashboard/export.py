"""A chart or a ranking as CSV, with every digit, and dates that a spreadsheet reads."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any
from urllib.parse import quote

from werkzeug import Response
from werkzeug.exceptions import NotFound
from werkzeug.utils import secure_filename

from ..._storage.documents import batches
from .address import Address, offset_text, zone_name, zone_shown
from .chart import Point, points_of
from .overview import Overview
from .rankings import Listing
from .report import Report
from .sources import Panel, minutes
from .wording import main_column

# What a spreadsheet takes for a formula, with the full-width signs that some read as the same.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_ROWS_TO_A_CHUNK = 500
_LONGEST_PART_BYTES = 30  # So that all the parts fit in the 255 bytes of a file's name.


class _AllDigits(Decimal):
    """A number that `csv` writes without quotes, and without an exponent."""

    def __str__(self) -> str:
        return format(self, "f")


def export(panel: Panel, address: Address) -> Response:
    rows: Iterable[Sequence[Any]]
    if panel.form == "tail":
        raise NotFound("A tail has no CSV.")
    if panel.form == "live":
        name = [panel.title, zone_name(zone_shown(address.zone))]
        rows = _minutes(panel, address)
    else:
        report = Report(panel, address)
        name = _name_of(report)
        rows = _ranking(Listing(report, address.list)) if address.list else _chart(report)
    chunks = _chunks(rows)
    # Reading the first now gives a failure its status. Excel needs the mark to read UTF-8.
    response = Response(chain(["\ufeff" + next(chunks)], chunks), mimetype="text/csv")
    response.headers["Content-Disposition"] = _attachment(name)
    return response


def _name_of(report: Report) -> list[str]:
    """Return the parts of a file's name, which tell one view's CSV from another's."""
    address, period = report.address, report.period
    parts = [report.panel.title, address.id, *(key for _, key in address.open_keys)]
    if address.list:
        parts += [address.list, address.order, address.sort]
        if address.q.strip():
            parts += ["search", address.q.strip()]
    return [*parts, str(period.first), str(period.last), zone_name(period.zone)]


def _attachment(parts: list[str]) -> str:
    """Return the header that names a file in any script, and in ASCII for older clients."""
    short = [part.encode()[:_LONGEST_PART_BYTES].decode(errors="ignore") for part in parts]
    name = re.sub(r"[^\w.+-]+", "_", " ".join(short)) + ".csv"
    return f"attachment; filename={secure_filename(name)}; filename*=UTF-8''{quote(name)}"


def _minutes(panel: Panel, address: Address) -> Iterator[Sequence[Any]]:
    yield "minute", "total", "utc_offset"
    for minute, total in minutes(panel, address).items():
        yield minute, total, offset_text(minute)


def _chart(report: Report) -> Iterator[Sequence[Any]]:
    kind = report.kind
    points, unpaired = points_of(Overview(report))

    def earlier_cells(earlier: Point | None) -> tuple[date | None, Any]:
        if earlier is None:
            return None, None
        return earlier.first, kind.measure()(earlier.amount)

    def offset_cell(point: Point) -> list[str]:
        """An hour has its offset, since the clocks show one hour twice when they go back."""
        return [offset_text(point.first)] if isinstance(point.first, datetime) else []

    names = ["first", "last", *kind.columns, "earlier_first", f"earlier_{main_column(kind)}"]
    if report.period.by == "hour":
        names.append("utc_offset")
    yield _distinct(names)
    for point in points:
        figures = [measure(point.amount) for measure in kind.columns.values()]
        yield point.first, point.last, *figures, *earlier_cells(point.earlier), *offset_cell(point)
    for earlier in unpaired:  # So that the earlier column covers all of the earlier range.
        yield *[None] * (2 + len(kind.columns)), *earlier_cells(earlier), *offset_cell(earlier)


def _ranking(ranking: Listing) -> Iterator[Sequence[Any]]:
    names = ["name", "id"] if ranking.of_documents else [ranking.name]
    yield _distinct([*names, *ranking.figure_names])
    for row in ranking.matches():
        texts = [row.name, row.id] if ranking.of_documents else [row.name]
        figures = [row.value, row.before] if ranking.is_trending else [row.value]
        yield *texts, *figures


def _distinct(names: list[str]) -> list[str]:
    """Rename a figure that an earlier column is named like, as a gauge's `last` is."""
    distinct: list[str] = []
    for name in names:
        distinct.append(f"{name}_value" if name in distinct else name)
    return distinct


def _chunks(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    for some in batches(rows, _ROWS_TO_A_CHUNK):
        text = io.StringIO()
        # All text is quoted, since some spreadsheets also split at a semicolon.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in some)
        yield text.getvalue()


def _cell(value: Any) -> str | Decimal | None:
    if value is None:
        return None
    if isinstance(value, str):
        text = value.replace("\0", "\ufffd")  # Python 3.10 cannot write it.
        return f"'{text}" if _FORMULA.match(text) else text
    if isinstance(value, datetime):
        # With a T or an offset, a spreadsheet would take it as text.
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, date):
        return value.isoformat()
    return _AllDigits(str(value.real))
