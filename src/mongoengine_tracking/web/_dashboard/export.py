"""A chart or a ranking as CSV, with ISO dates and every digit."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from werkzeug import Response
from werkzeug.exceptions import NotFound
from werkzeug.utils import secure_filename

from ..._storage.documents import batches
from .address import Address
from .overview import Overview
from .panels import minutes
from .points import Point, points_of
from .rankings import Listing
from .report import Report
from .sources import Panel
from .wording import main_column

# What a spreadsheet takes for a formula, with the full-width signs that some read as the same.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_ROWS_TO_A_CHUNK = 500


def export(panel: Panel, address: Address) -> Response:
    name = [panel.title]
    rows: Iterable[Sequence[Any]]
    if panel.form == "tail":
        raise NotFound("A tail has no CSV.")
    if panel.form == "live":
        rows = [("minute", "total"), *minutes(panel, address).to_dict().items()]
    else:
        report = Report(panel, address)
        name += [address.id, address.key, address.list]
        name = [*(part[:40] for part in name), f"{report.period.first} {report.period.last}"]
        rows = _ranking(Listing(report, address.list)) if address.list else _chart(report)
    chunks = _chunks(rows)
    # Reading the first now gives a failure its status. Excel needs the mark to read UTF-8.
    response = Response(chain(["\ufeff" + next(chunks)], chunks), mimetype="text/csv")
    filename = secure_filename(" ".join(name)) + ".csv"
    response.headers.set("Content-Disposition", "attachment", filename=filename)
    return response


def _chart(report: Report) -> Iterator[Sequence[Any]]:
    kind = report.kind
    points, unpaired = points_of(Overview(report))

    def earlier_cells(earlier: Point | None) -> tuple[str | None, Any]:
        if earlier is None:
            return None, None
        return earlier.first.isoformat(), kind.measure()(earlier.amount)

    yield "first", "last", *kind.columns, "earlier_first", f"earlier_{main_column(kind)}"
    for point in points:
        figures = [measure(point.amount) for measure in kind.columns.values()]
        dates = point.first.isoformat(), point.last.isoformat()
        yield *dates, *figures, *earlier_cells(point.earlier)
    for earlier in unpaired:  # So that the earlier column covers all of the earlier range.
        yield *[None] * (2 + len(kind.columns)), *earlier_cells(earlier)


def _ranking(ranking: Listing) -> Iterator[Sequence[Any]]:
    report = ranking.report
    main = main_column(report.kind)
    figures = [main, f"earlier_{main}"] if ranking.is_trending else [report.address.order or main]
    names = ["name", "id"] if ranking.of_documents else [ranking.name]
    yield *names, *figures
    for row in ranking.everything():
        yield *row[: len(names)], *row[2 : 2 + len(figures)]


def _chunks(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    for some in batches(rows, _ROWS_TO_A_CHUNK):
        text = io.StringIO()
        # All text is quoted, since some spreadsheets also split at a semicolon.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in some)
        yield text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\0", "\ufffd")  # Python 3.10 cannot write it.
        return f"'{value}" if _FORMULA.match(value) else value
    return value if value is None else value.real
