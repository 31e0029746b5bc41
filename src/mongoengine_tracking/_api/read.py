"""The value that describes a read, and the protocol for where its amounts come from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from .._mongoengine.schema import Model, schema_of
from .._storage.documents import sort_key
from .._storage.failures import reading
from .._storage.request import Answer, AnswerSum, Request
from .._storage.rows import RowFilter
from .._storage.scope import TOGETHER, Grouping, Scope
from .._time.settings import zone_in_force
from .._time.zones import Zone
from ..errors import UsageError
from .aggregates import check_crossed
from .kind import TrackerOptions
from .progress import Progress

K = TypeVar("K")
T = TypeVar("T")


class Source(Protocol):
    """The documents that a read is about: `OneDocument`, or `ManyDocuments`."""

    @property
    def model(self) -> Model: ...

    @property
    def queryset(self) -> Any:
        """The queryset of many documents, or `None` for one document."""

    def for_new_call(self) -> Source:
        """Return the source for a new call, without what earlier calls have read of documents."""

    def declared_zone(self) -> Zone | None:
        """Return the tracker's own zone, if it was declared with one."""

    def month_start(self) -> int | None:
        """Return the day on which months start, or `None` if the documents share no such day."""

    def find(self, read: Read, request: Request) -> Iterable[Answer]:
        """Return the answers to a request. Those of one document come together."""

    def primary_key(self, stored_id: Any) -> Any:
        """Return the primary key of a document that has answered in the group of its id."""

    def clear(self, filters: Sequence[RowFilter], progress: Progress | None) -> int | None:
        """Forget what the tracker has in some rows. Of many documents, return how many changed."""


class Read(NamedTuple):
    """What is read. `in_zone`, `.browsers`, `("firefox")` and `group_by` each change one part."""

    tracker: TrackerOptions
    source: Source
    chosen_zone: Zone | None = None
    # An aggregate, and the keys of it that are read as one. Without `keys`, each is read apart.
    aggregate: str | None = None
    keys: tuple[str, ...] | None = None
    containing: str | None = None
    # Another aggregate and some of its keys, if only what was also written under those is read.
    within: tuple[str, tuple[str, ...]] | None = None
    # How documents are told apart, and the name of the field if that is `group_by`'s.
    grouping: Grouping = TOGETHER
    group_field: str | None = None
    # See `Scope`.
    with_empty: bool = False
    in_order: bool = False

    @property
    def is_by_key(self) -> bool:
        return self.aggregate is not None and self.keys is None

    @property
    def is_grouped(self) -> bool:
        """Whether its readers return a dict: by an aggregate's keys, or by a field's values."""
        return self.is_by_key or self.group_field is not None

    @property
    def rows(self) -> RowFilter | None:
        """The rows that are read, or `None` for the documents' own totals."""
        if self.aggregate is None:
            return None
        aggregates, paired_with = schema_of(self.source.model).aggregates, None
        if self.within is not None:
            name, keys = self.within
            paired_with = RowFilter(aggregates[name].ns, keys)
        return RowFilter(aggregates[self.aggregate].ns, self.keys, self.containing, paired_with)

    def by(self, name: str) -> Read:
        """Return this read by the keys of an aggregate. Any keys that it has still narrow it."""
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
        return self.chosen_zone or self.source.declared_zone() or fallback or zone_in_force()

    def find(self, request: Request) -> Iterable[Answer]:
        return self.source.find(self, request)

    def scan(self, documents: Scope, request: Request) -> Iterable[Answer]:
        """Ask the server for this read's part of what some documents have."""
        scope = documents._replace(
            rows=self.rows,
            grouping=self.grouping,
            with_empty=self.with_empty,
            in_order=self.in_order,
        )
        with reading(self.tracker.name):
            yield from self.tracker.kind.storage.scan(scope, request)

    def by_group(self, request: Request) -> dict[Any, AnswerSum]:
        """Read and add up every group, in sorted order. An ungrouped read's group is `None`."""
        if not self.is_grouped:
            return {None: AnswerSum(request, self.find(request))}
        groups = self.merged(self._replace(with_empty=True).find(request), request)
        return {group: groups[group] for group in sorted(groups, key=sort_key)}

    def merged(self, answers: Iterable[Answer], request: Request) -> dict[Any, AnswerSum]:
        """Add up the answers of each key, or of each group of documents."""
        groups: dict[Any, AnswerSum] = {}
        is_by_key = self.is_by_key
        for found in answers:
            group = found.key if is_by_key else found.group
            if group not in groups:
                groups[group] = AnswerSum(request)
            groups[group].add(found)
        return groups

    def result(self, by_group: dict[Any, Any]) -> Any:
        """Return what a reader returns, given its value for each group."""
        return ByKey(by_group) if self.is_grouped else by_group[None]


class ByKey(dict[K, T]):
    """A dict that a Django template can loop over whatever its keys are.

    Django tries `d["items"]` before `d.items`, and visitors choose the keys. But first it calls
    whatever can be called, and goes on with the result.
    """

    def __call__(self) -> dict[K, T]:
        return _ForTemplates(self)


class _ForTemplates(dict[K, T]):
    def __getitem__(self, key: K) -> T:
        if key in ("items", "keys", "values"):
            raise KeyError(key)
        return super().__getitem__(key)
