"""A tracker of an embedded document, whose counts live on the root under the child's key."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._time.spans import ALL_DAYS, FOREVER, Span
from ..errors import TrackingError
from .decoding import Decoder
from .document_store import DocumentStore
from .documents import Doc
from .refs import RowKey
from .write import Amounts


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


class ChildStore(DocumentStore):
    """Also counts the hashes that Trackoid kept inside the child, until the root adopts them."""

    position = Position()
    inside: Doc

    def attach(self, position: Position, inside: Doc) -> None:
        self.position = position
        self.conditions = position.conditions
        self.can_buffer = position.certain  # Only a direct write finds out.
        self.inside = inside

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        if own := self._held_inside():
            self._adopt(own, keep=span != FOREVER)
        super().replace(span, amounts)

    def adopt_inline_counts(self) -> None:
        if own := self._held_inside():
            self._adopt(own, keep=True)

    def _held_inside(self) -> Doc:
        return {hash_: self.inside[hash_] for hash_ in self.fmt.hashes if self.inside.get(hash_)}

    def _adopt(self, own: Doc, *, keep: bool) -> None:
        """Move the hashes to the root. The mark voids any copy that a stale save restores."""
        ref, fmt, position = self.locate(), self.fmt, self.position
        mark = fmt.prefix + fmt.adopted
        update: Doc = {"$set": {mark: True}}
        if keep:
            Decoder(fmt, own).timeline(ALL_DAYS)  # Refuses what is corrupt.
            fmt.extend_update(update, own)
        with self.lock:
            unmatched = ref.update(update, {**self.conditions, mark: {"$exists": False}}) is None
            if unmatched and ref.find({"_id": 1}, self.conditions) is None:
                raise self.missing()
            self.cache = None
            for hash_ in own:
                del self.inside[hash_]
        if position.update_path is not None:
            ref.gateway.update_many(
                ref.filter | self.conditions,
                {"$unset": {position.update_path + hash_: 1 for hash_ in own}},
                array_filters=list(position.array_filters) or None,
            )

    def _others(self, holder: Doc) -> list[Decoder]:
        own = self._held_inside()
        return [Decoder(self.fmt, own)] if own and self.fmt.adopted not in holder else []

    def missing(self) -> TrackingError:
        ref = self.locate()
        if ref.find({"_id": 1}) is None:
            return ref.missing()
        return ref.missing(f"has no stored child that matches {self.conditions}. Reload it")
