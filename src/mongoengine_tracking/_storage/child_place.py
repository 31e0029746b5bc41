"""A tracker of an embedded document, whose counts live on the root under the child's key."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._results.timeline import Number
from .._time.spans import FOREVER, Span
from ..errors import TrackingError
from .cache import ALL_DAYS, Cache
from .decoding import Hashes
from .layout import Doc
from .place import Place
from .targets import Row, Target


@dataclass(frozen=True, slots=True)
class Position:
    """Where a child is stored in its root, in terms that survive the reordering of lists."""

    # What its counts are stored under. `None` if that needs an id which is missing.
    key: str | None = ""
    # A filter that the root matches while it has the child.
    conditions: Doc = field(default_factory=dict)
    # The dotted path for filters, and the one for updates with its array filters. Either is
    # `None` where MongoDB's paths cannot reach the child.
    path: str | None = ""
    update_path: str | None = ""
    array_filters: tuple[Doc, ...] = ()
    # False if the key holds an id that MongoEngine may have made up while loading.
    certain: bool = True


class ChildPlace(Place):
    """Also counts the hash that Trackoid kept inside the child, until the root adopts it."""

    position = Position()
    inside: Doc

    def attach(self, position: Position, inside: Doc) -> None:
        self.position = position
        self.conditions = position.conditions
        self.can_buffer = position.certain  # Only a direct write finds out.
        self.inside = inside

    def replace(
        self, span: Span, value: Number | None, keys: Sequence[Row] = (), *, every_row: bool = False
    ) -> None:
        if self.inside.get(self.layout.data):
            self._adopt(keep=span != FOREVER)
        super().replace(span, value)

    def _adopt(self, *, keep: bool) -> None:
        """Move the child's hash to the root. The mark voids any copy that a stale save restores."""
        target, layout, position = self.locate(), self.layout, self.position
        mark = layout.prefix + layout.adopted
        conditions = {**self.conditions, mark: {"$exists": False}}
        update: Doc = {"$set": {mark: True}}
        if keep:
            own = {layout.data: self.inside[layout.data]}
            Hashes(layout, own).timeline(ALL_DAYS)  # Refuses what is corrupt.
            layout.extend_update(update, own)
        with self.lock:
            unmatched = target.update(conditions, update) is None
            if unmatched and target.find({"_id": 1}, self.conditions) is None:
                raise self._missing(target)
            self.cache = None
            del self.inside[layout.data]
        if position.update_path is not None:
            target.collection.update_one(
                target.filter | self.conditions,
                {"$unset": {position.update_path + layout.data: 1}},
                array_filters=list(position.array_filters) or None,
            )

    def _others(self, cache: Cache) -> tuple[Hashes, ...]:
        data = self.layout.data
        if data not in self.inside or self.layout.adopted in cache.live.holder:
            return ()
        return (Hashes(self.layout, {data: self.inside[data]}),)

    def _missing(self, target: Target) -> TrackingError:
        if target.find({"_id": 1}) is None:
            return target.missing()
        return target.missing(f"has no stored child that matches {self.conditions}. Reload it")
