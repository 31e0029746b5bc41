"""A read as plain dicts, one for each document, key and period: `records`."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from .._mongoengine.schema import schema_of
from .._results.timeline import Amount, add_up
from .._storage.documents import sort_key
from .._storage.request import Answer, Request
from .._storage.scope import BY_ID
from .._time import periods
from .._time.periods import Unit
from .._time.spans import Span
from ..errors import UsageError
from .read import Read


def records(read: Read, span: Span, unit: Unit, per: str | None) -> Iterator[dict[str, Any]]:
    """Check the arguments of `Reader.records`, and return its stream."""
    kind, aggregates = read.tracker.kind, schema_of(read.source.model).aggregates
    if per is None and read.is_by_key:
        per = read.aggregate
    if per is not None:
        if per not in aggregates:
            raise UsageError(f"There is no aggregate {per!r}. The model has {list(aggregates)}.")
        if read.aggregate != per:
            read = read.by(per)
    for name in (per, read.group_field):
        if name in ("date", "value", *kind.details):
            raise UsageError(
                f"A record has a {name!r} of its own. Rename that aggregate or field, or use a "
                "reader that returns a dict, such as on(first, last)."
            )
    if read.group_field is None:
        read = read._replace(grouping=BY_ID)
    seconds = 0 if span.is_open else span.end - span.start  # An open range has no length to limit.
    periods.check_unit(unit, seconds)
    return _Records(read, span, unit, per).stream()


class _Records:
    def __init__(self, read: Read, span: Span, unit: Unit, per: str | None) -> None:
        self.read = read
        self.span = span
        self.per = per
        self.zone = zone = read.zone()
        month_start = 1
        if unit == "month":
            month_start = periods.shared_month_start(read.source.month_start())

        # Each of these is worked out once, and not again for each document.
        self.period_of = cache(lambda slot: periods.period_at(slot, unit, zone, month_start))
        self.date_of = cache(lambda start: periods.label(start, unit, zone))

        request = Request(span, sub_hour=periods.cuts_utc_hours(span, zone))
        self.answers = read._replace(in_order=True).find(request)

    def stream(self) -> Iterator[dict[str, Any]]:
        if self.read.group_field is not None:
            by_group: dict[Any, dict[tuple[str, int], Amount]] = {}
            for found in self.answers:
                self._add(by_group.setdefault(found.group, {}), found)
            for group in sorted(by_group, key=sort_key):
                yield from self._records({self.read.group_field: group}, by_group[group])
            return
        for stored_id, own in groupby(self.answers, attrgetter("group")):
            amounts: dict[tuple[str, int], Amount] = {}
            for found in own:
                self._add(amounts, found)
            if amounts:
                yield from self._records({"id": self.read.source.primary_key(stored_id)}, amounts)

    def _add(self, amounts: dict[tuple[str, int], Amount], found: Answer) -> None:
        """Add an answer's slots to some amounts by key and period."""
        key = found.key if self.per and found.key else ""  # Without `per`, keys count as one.
        starts = found.timeline.starts
        index = bisect_left(starts, self.span.start)
        while index < len(starts) and starts[index] < self.span.end:
            period = self.period_of(starts[index])
            total = found.timeline.total(Span(starts[index], min(period.end, self.span.end)))
            amounts[key, period.start] = add_up([amounts.get((key, period.start)), total])
            index = bisect_left(starts, period.end, index)

    def _records(
        self, owner: dict[str, Any], amounts: dict[tuple[str, int], Amount]
    ) -> Iterator[dict[str, Any]]:
        kind = self.read.tracker.kind
        day = kind.series._day
        for key, start in sorted(amounts):
            date = self.date_of(start)
            value = day._from_slots(date, ((self.zone, [start], [amounts[key, start]]),))
            if value == kind.nothing:
                continue
            record = {**owner, "date": date}
            if self.per is not None:
                record[self.per] = key
            record["value"] = day._plain(value)
            for name in kind.details:
                record[name] = getattr(value, name)
            yield record
