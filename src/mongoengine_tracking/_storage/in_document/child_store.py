"""The store of a tracker that belongs to an embedded document.

The embedded document is the *child*, and the stored document that contains it is the *root*. A
child's counts are not kept inside the child, because MongoEngine rewrites whole lists when it saves
and would overwrite them. They are kept in the root, in the child's entry in `_tracked_children`.

The gem Trackoid did keep counts inside the child. Reads include such *inline counts*. Before a
write that depends on the stored counts, the root *adopts* them: it moves them to the child's entry.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._time.spans import ALL_DAYS, FOREVER, Span
from ...errors import TrackingError
from ..encoding.decoding import Decoder
from ..server.refs import RowKey
from ..values.bson_values import Doc
from ..writing.write import Amounts
from .document_store import DocumentStore


@dataclass(frozen=True, slots=True)
class Position:
    """Where a child is stored in its root, in terms that stay true when a list is reordered.

    The default values describe the root itself.

    Args:
        key: The key of the child's entry. `None` if the key needs an id that a child lacks.
        conditions: A filter that the root matches for as long as it contains the child.
        path: The dotted path of the child in a filter. `None` if no path can reach the child.
        update_path: The dotted path of the child in an update. `None` if no path can reach it.
        array_filters: The array filters that `update_path` refers to.
        certain: `False` if `key` has an id that MongoEngine may have made up while loading.
    """

    key: str | None = ""
    conditions: Doc = field(default_factory=dict)
    path: str | None = ""
    update_path: str | None = ""
    array_filters: tuple[Doc, ...] = ()
    certain: bool = True


class ChildStore(DocumentStore):
    """One counter or gauge of one child. `attach` must be called before the store is used."""

    position = Position()
    inside: Doc

    def attach(self, position: Position, inside: Doc) -> None:
        """Give the store the child's position, and the trackers' fields found inside the child."""
        self.position = position
        self.conditions = position.conditions
        # If the child's id may be made up, only a direct write can tell the caller so.
        self.can_buffer = position.certain
        self.inside = inside

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        inline_counts = self._inline_counts()
        if inline_counts:
            self._adopt(inline_counts, keep_counts=span != FOREVER)
        super().replace(span, amounts)  # A child has no aggregate rows.

    def adopt_inline_counts(self) -> None:
        inline_counts = self._inline_counts()
        if inline_counts:
            self._adopt(inline_counts, keep_counts=True)

    def missing_error(self) -> TrackingError:
        """Return an error that says whether the root or only the child is missing."""
        ref = self.locate()
        if ref.find({"_id": 1}) is None:
            return ref.missing_error()
        return ref.missing_error(f"has no stored child that matches {self.conditions}. Reload it")

    def _inline_counts(self) -> Doc:
        """Return this tracker's hashes that are stored inside the child and are not empty."""
        return {name: self.inside[name] for name in self.fmt.hashes if self.inside.get(name)}

    def _inline_decoders(self, holder: Doc) -> list[Decoder]:
        inline_counts = self._inline_counts()
        if not inline_counts or self.fmt.adopted in holder:
            return []
        return [Decoder(self.fmt, inline_counts)]

    def _adopt(self, inline_counts: Doc, *, keep_counts: bool) -> None:
        """Remove inline counts from the child. With `keep_counts`, add them to the child's entry.

        The first update also marks the entry as adopted. Inline counts are ignored from then on,
        even if a stale instance saves them into the child again.
        """
        ref = self.locate()
        fmt = self.fmt
        position = self.position
        mark_path = fmt.prefix + fmt.adopted
        update: Doc = {"$set": {mark_path: True}}
        if keep_counts:
            Decoder(fmt, inline_counts).timeline(ALL_DAYS)  # This raises if the counts are corrupt.
            fmt.extend_update(update, inline_counts)

        with self.lock:
            not_yet_adopted = {**self.conditions, mark_path: {"$exists": False}}
            was_applied = ref.update(update, not_yet_adopted) is not None
            # If the child is still there, another process has adopted the counts first.
            if not was_applied and ref.find({"_id": 1}, self.conditions) is None:
                raise self.missing_error()
            self.cache = None
            for name in inline_counts:
                del self.inside[name]

        if position.update_path is not None:
            ref.gateway.update_many(
                ref.filter | self.conditions,
                {"$unset": {position.update_path + name: 1 for name in inline_counts}},
                array_filters=list(position.array_filters) or None,
            )
