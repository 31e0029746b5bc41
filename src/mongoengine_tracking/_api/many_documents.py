"""The documents of a queryset as the source of a read: `Page.visits.across(queryset)`."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._mongoengine.locating import primary_key
from .._mongoengine.schema import Model
from .._mongoengine.selecting import scope_of
from .._storage.request import Found, Request
from .._storage.row_filter import RowFilter
from .._storage.type_registry import as_application_reads
from .._time.zones import Zone
from ..errors import UsageError
from .kind import Options
from .read import Read


class ManyDocuments:
    """A `Source` that asks the server each time."""

    def __init__(self, tracker: Options, model: Model, queryset: Any) -> None:
        self.tracker = tracker
        self.model = model
        self.queryset = queryset
        self._scope = scope_of(model, queryset, tracker.fmt)

    def afresh(self) -> "ManyDocuments":
        return self

    def declared_zone(self) -> Zone | None:
        if self.tracker.zone_from:
            raise UsageError(
                f"Each document has its own zone for {self.tracker.name}, so a sum over many has "
                "none. Choose one with across(...).in_zone(zone)."
            )
        return self.tracker.zone

    def month_start(self) -> int | None:
        start = self.tracker.month_start
        return None if callable(start) else start

    def find(self, read: Read, request: Request) -> Iterable[Found]:
        return read.scan(self._scope, request)

    def primary_key(self, stored_id: Any) -> Any:
        options = self._scope.collections.application_options
        return primary_key(self.model, as_application_reads(stored_id, options))

    def clear(self, filters: Sequence[RowFilter]) -> None:
        raise UsageError("across() only reads. Clear the tracker of each document.")
