"""`Read`: a description of what a reader is about, apart from the range of time.

In `Page.visits.across(pages).browsers.last_days(7)`, everything before `last_days` builds a `Read`:
the tracker `visits`, the documents of `pages`, and each key of `browsers`. `last_days` then makes a
`Request` for seven days, and passes it to `Read.by_group`, which adds up the `Answer` of each
document or row.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

from mongoengine import QuerySet

from .._mongoengine.schema import Model, schema_of
from .._storage.encoding.request import Answer, AnswerSum, Request
from .._storage.reading.scope import TOGETHER, Grouping, Scope
from .._storage.server.failures import reporting_refused_read
from .._storage.server.rows import RowFilter
from .._storage.values.bson_values import BsonValue, sort_key
from .._time.moments import When
from .._time.periods import chosen_span
from .._time.settings import zone_in_force
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import InputError, UsageError
from .aggregates import check_crossed
from .options import TrackerDeclaration
from .progress import Progress

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")

# What a read gives a separate result for: an aggregate's key, the value of a field, or a document's
# id. A read with a single result has the one group `None`.
Group = BsonValue

MAX_VALUES = 10_000_000  # In one result, over all of its groups.


class Source(Protocol):
    """The documents that a read is about: `OneDocument` or `ManyDocuments`."""

    @property
    def model(self) -> Model: ...

    @property
    def queryset(self) -> QuerySet | None:
        """The queryset of many documents, or `None` for one document."""

    def for_new_call(self) -> Source:
        """Return this source without anything that an earlier call has read from a document."""

    def declared_zone(self) -> Zone | None:
        """Return the tracker's own zone, if the tracker was declared with a zone."""

    def month_start(self) -> int | None:
        """Return the day on which months start, or `None` if each document has its own day."""

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        """Return the answers to a request. The answers of one document are adjacent."""

    def primary_key(self, stored_id: BsonValue) -> BsonValue:
        """Convert a document's stored `_id` to its primary key, as the model would give it."""

    def clear(self, rows: RowFilter, progress: Progress | None) -> int | None:
        """Remove the tracker from some rows and their pairs. A queryset counts its changes."""


class Read(NamedTuple):
    """What is read. `in_zone`, `.browsers`, `("firefox")` and `group_by` each change one field."""

    declaration: TrackerDeclaration
    source: Source
    # The zone from `in_zone`.
    chosen_zone: Zone | None = None
    # The aggregate that is read, or `None` to read the documents' totals.
    aggregate: str | None = None
    # The keys of that aggregate that are read as one. With `None`, every key is read separately.
    keys: tuple[str, ...] | None = None
    # Text that a key must contain, from `top(containing=...)`.
    containing: str | None = None
    # A crossed aggregate and its keys. Only what was also written under those keys is read.
    within: tuple[str, tuple[str, ...]] | None = None
    # How documents are put into groups, and the field's name if the groups are from `group_by`.
    grouping: Grouping = TOGETHER
    group_field: str | None = None
    # Whether a document or a key gives an answer even if it has no data in the range.
    with_empty: bool = False
    # Whether documents answer in the order of their ids.
    in_order: bool = False

    @property
    def is_by_key(self) -> bool:
        """Whether each key of an aggregate is read separately."""
        return self.aggregate is not None and self.keys is None

    @property
    def is_grouped(self) -> bool:
        """Whether readers return a dict: by an aggregate's keys, or by a field's values."""
        return self.is_by_key or self.group_field is not None

    @property
    def rows(self) -> RowFilter | None:
        """The rows that are read, or `None` if the documents' totals are read."""
        if self.aggregate is None:
            return None
        aggregates = schema_of(self.source.model).aggregates
        paired_with = None
        if self.within is not None:
            name, keys = self.within
            paired_with = RowFilter(aggregates[name].ns, keys)
        return RowFilter(aggregates[self.aggregate].ns, self.keys, self.containing, paired_with)

    def by(self, name: str) -> Read:
        """Return this read broken down by an aggregate. Keys chosen earlier still apply."""
        if self.aggregate is None:
            return self._replace(aggregate=name)
        if self.within is not None:
            raise UsageError(
                f"Only two aggregates can be crossed at a time, and this read already has "
                f"{self.within[0]} and {self.aggregate}. Leave one out to read by {name}."
            )
        check_crossed(self.source.model, self.aggregate, name)
        if self.keys is None:
            raise UsageError(
                f"A read is by the keys of one aggregate. Name the keys of {self.aggregate} first, "
                f"as in {self.aggregate}(key).{name}."
            )
        return self._replace(aggregate=name, keys=None, within=(self.aggregate, self.keys))

    def zone(self, fallback: Zone | None = None) -> Zone:
        """Return the zone whose days are read. `fallback` comes before the application's zone."""
        return self.chosen_zone or self.source.declared_zone() or fallback or zone_in_force()

    def find(self, request: Request) -> Iterable[Answer]:
        return self.source.find(self, request)

    def scan(self, documents: Scope, request: Request) -> Iterable[Answer]:
        """Query the server for this read's rows and groups. A source calls this from `find`."""
        scope = documents._replace(
            rows=self.rows,
            grouping=self.grouping,
            with_empty=self.with_empty,
            in_order=self.in_order,
        )
        with reporting_refused_read(self.declaration.name):
            yield from self.declaration.kind.storage.scan(scope, request)

    def by_group(self, request: Request, values_each: int = 1) -> dict[Group, AnswerSum]:
        """Read the data, and add up the answers of each group. The groups are sorted.

        `values_each` is how many values, such as days, the caller will make for each group.
        """
        if not self.is_grouped:
            return {None: AnswerSum(request, self.find(request))}
        answers = self._replace(with_empty=True).find(request)
        sums = self.sum_by_group(answers, request, values_each)
        return {group: sums[group] for group in sorted(sums, key=sort_key)}

    def sum_by_group(
        self, answers: Iterable[Answer], request: Request, values_each: int = 1
    ) -> dict[Group, AnswerSum]:
        """Add up the answers of each key, or of each group of documents."""
        sums: dict[Group, AnswerSum] = {}
        is_by_key = self.is_by_key
        for answer in answers:
            group = answer.key if is_by_key else answer.group
            if group not in sums:
                sums[group] = AnswerSum(request)
                check_result_size(len(sums) * values_each)
            sums[group].add(answer)
        return sums

    def overall(self, span: Span) -> object:
        """Return the kind's default figure for a span, in the form that `result` gives."""
        measure = self.declaration.kind.measure()
        sums = self.by_group(Request(totals=[span]))
        return self.result({group: measure(summed.totals[0]) for group, summed in sums.items()})

    def result(self, values: dict[Group, ValueT]) -> object:
        """Return what the user gets: a dict by group or, for an ungrouped read, the only value."""
        return ByKey(values) if self.is_grouped else values[None]


def check_result_size(values: int) -> None:
    """Refuse a result that has so many values that it could exhaust the process's memory."""
    if values > MAX_VALUES:
        raise InputError(
            f"A result holds at most {MAX_VALUES:,} values, and this one has more: it needs a "
            "value for each day or hour of each group or key. Read a shorter range or fewer "
            "groups, or stream the periods that have data with records()."
        )


class BaseReader:
    """The base of every object that reads: a tracker, a breakdown, `across(...)` and so on."""

    __slots__ = ("_given_read",)
    # Django's templates would otherwise call the readers that can be called with keys.
    do_not_call_in_templates = True

    def __init__(self, read: Read) -> None:
        self._given_read = read

    @property
    def _read(self) -> Read:
        """The `Read` for one call. A call keeps it in a variable, to load a document only once."""
        return self._given_read._replace(source=self._given_read.source.for_new_call())

    def _span(self, days: int | None, first: When | None, last: When | None) -> Span:
        """Return the range that the arguments `days`, `first` and `last` describe."""
        if days is None and first is None and last is None:
            return FOREVER  # All time is the same in every zone, so no zone is needed.
        return chosen_span(days, first, last, self._read.zone())


class ByKey(dict[KeyT, ValueT]):
    """A dict that a Django template can loop over, whatever its keys are.

    For `d.items`, Django tries `d["items"]` first, and visitors can choose keys such as "items".
    But before any lookup, Django calls an object that can be called, and goes on with the result.
    So calling this dict returns a copy that hides those keys from a lookup.
    """

    def __call__(self) -> dict[KeyT, ValueT]:
        return _ForTemplates(self)


class _ForTemplates(dict[KeyT, ValueT]):
    def __getitem__(self, key: KeyT) -> ValueT:
        if key in ("items", "keys", "values"):
            raise KeyError(key)
        return super().__getitem__(key)
