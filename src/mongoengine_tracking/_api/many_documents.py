"""The documents of a queryset, to be read or erased: `Page.visits.across(queryset)`."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._mongoengine.locating import primary_key, shard_key_paths
from .._mongoengine.schema import Model
from .._mongoengine.selecting import scope_of
from .._storage.erasing import Erasure
from .._storage.request import Found, Request
from .._storage.rows import RowFilter
from .._storage.type_registry import as_application_reads
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import UsageError
from .kind import Options
from .progress import Progress, count_changes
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
                f"Each document has its own zone for {self.tracker.name}, so together they have "
                "none. Choose one zone for all of them with across(...).in_zone(zone)."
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

    def clear(self, filters: Sequence[RowFilter], progress: Progress | None) -> int:
        return self.erase(FOREVER, progress, filters)

    def erase(
        self, span: Span, progress: Progress | None, filters: Sequence[RowFilter] = ()
    ) -> int:
        """Remove a span from each document, or from some rows. Return how many changed."""
        erasure = Erasure(self.tracker.kind.storage, self._scope.on_primary(), span, filters)
        return count_changes(erasure.run(shard_key_paths(self.model)), progress)
