"""The implementation of `Reader.records`, which streams a read as plain dicts."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from operator import attrgetter

from .._mongoengine.schema import schema_of
from .._results.timeline import Amount
from .._storage.encoding.request import Answer, Request
from .._storage.reading.scope import BY_ID
from .._storage.values.bson_values import BsonValue, sort_key
from .._time import periods
from .._time.periods import Unit
from .._time.spans import Span
from ..errors import UsageError
from .read import Group, Read

Record = dict[str, BsonValue]
# The amounts of one document or group, keyed by the aggregate's key and the start of the period.
_AmountsByPeriod = dict[tuple[str, int], Amount]


def records(read: Read, span: Span, unit: Unit, per: str | None) -> Iterator[Record]:
    """Check the arguments of `Reader.records` at once, and return its stream."""
    aggregates = schema_of(read.source.model).aggregates
    if per is None and read.is_by_key:
        per = read.aggregate
    if per is not None:
        if per not in aggregates:
            raise UsageError(f"There is no aggregate {per!r}. The model has {list(aggregates)}.")
        if read.aggregate != per:
            read = read.by(per)
    for name in (per, read.group_field):
        if name in ("date", "value", *read.declaration.kind.details):
            raise UsageError(
                f"A record has a {name!r} of its own. Rename that aggregate or field, or use a "
                "reader that returns a dict, such as on(first, last)."
            )
    if read.group_field is None:
        read = read._replace(grouping=BY_ID)
    seconds = 0 if span.is_open else span.end - span.start  # An open range has no length to limit.
    periods.check_unit(unit, seconds)
    return _RecordStream(read, span, unit, per).records()


class _RecordStream:
    def __init__(self, read: Read, span: Span, unit: Unit, per: str | None) -> None:
        self._read = read
        self._span = span
        self._per = per
        self._zone = zone = read.zone()
        month_start = 1
        if unit == "month":
            month_start = periods.shared_month_start(read.source.month_start())
        # Every document has the same periods, so each period is worked out only once.
        self._period_of = cache(lambda slot: periods.period_at(slot, unit, zone, month_start))
        self._date_of = cache(lambda start: periods.period_label(start, unit, zone))
        request = Request(span, sub_hour=periods.cuts_utc_hours(span, zone))
        self._answers = read._replace(in_order=True).find(request)

    def records(self) -> Iterator[Record]:
        field = self._read.group_field
        return self._of_documents() if field is None else self._of_groups(field)

    def _of_documents(self) -> Iterator[Record]:
        """A document's answers are adjacent, so only one document is in memory at a time."""
        for stored_id, answers in groupby(self._answers, attrgetter("group")):
            amounts: _AmountsByPeriod = {}
            self._add(amounts, answers)
            if amounts:
                yield from self._records({"id": self._read.source.primary_key(stored_id)}, amounts)

    def _of_groups(self, field: str) -> Iterator[Record]:
        """A group's documents come in any order, so all of them are read before any record."""
        by_group: dict[Group, _AmountsByPeriod] = {}
        for answer in self._answers:
            self._add(by_group.setdefault(answer.group, {}), [answer])
        for group in sorted(by_group, key=sort_key):
            yield from self._records({field: group}, by_group[group])

    def _add(self, amounts: _AmountsByPeriod, answers: Iterable[Answer]) -> None:
        """Add the slots of the answers to `amounts`, one period at a time."""
        span = self._span
        for answer in answers:
            key = answer.key if self._per and answer.key else ""  # Without `per`, keys are merged.
            starts = answer.timeline.starts
            index = bisect_left(starts, span.start)
            while index < len(starts) and starts[index] < span.end:
                period = self._period_of(starts[index])
                total = answer.timeline.total(Span(starts[index], min(period.end, span.end)))
                assert total is not None
                place = key, period.start
                amounts[place] = amounts[place] + total if place in amounts else total
                index = bisect_left(starts, period.end, index)

    def _records(self, identity: Record, amounts: _AmountsByPeriod) -> Iterator[Record]:
        """Yield the records of one document or group. `identity` has the field that names it."""
        kind = self._read.declaration.kind
        day_class = kind.series._day
        for key, start in sorted(amounts):
            date = self._date_of(start)
            piece = self._zone, [start], [amounts[key, start]]
            value = day_class._from_slots(date, (piece,))
            if value is None or value == kind.empty_figure:
                continue
            record = {**identity, "date": date}
            if self._per is not None:
                record[self._per] = key
            record["value"] = day_class._plain(value)
            for name in kind.details:
                record[name] = getattr(value, name)
            yield record
