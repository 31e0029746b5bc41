"""`InDocument`: the storage of counters and gauges, whose amounts are small.

A tracker's total is kept in the user's own document, the *owner*. Its share for each aggregate key
is kept in that key's row, which has the same fields. Old days of both move to the history.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from ..._results.timeline import Amount, Number
from ...errors import InputError
from ..encoding.codec import Codec
from ..encoding.format import TrackerFormat
from ..encoding.request import Answer, Request
from ..history import chunks
from ..history.archiving import archive_all
from ..reading.scanning import scan_holders
from ..reading.scope import Scope
from ..server.collections import ModelCollections
from ..server.gateway import Gateway
from ..server.refs import DocumentRef, RowKey, row_ref
from ..stores.erasing import Erasure
from ..stores.store import LoadedDocument, Locate
from ..values.bson_values import INT64, Doc
from ..writing.replacing import Replacement
from ..writing.upkeep import archive_if_due, archive_to_make_room
from ..writing.write import Write, WritePart
from .document_store import DocumentStore, clear_rows_of, finish_replacement
from .finding_erasable import owners_to_erase
from .total_field import StoreWithTotal

_MIN_INT64 = -INT64


class InDocument:
    """A `StorageLayout`. That protocol and its bases describe each method.

    Args:
        make_codecs: Given a tracker's name, returns its codecs. Writes go to the first codec, and
            reads add up what all of the codecs find.
    """

    def __init__(self, make_codecs: Callable[[str], list[Codec]]) -> None:
        self._make_codecs = make_codecs

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        return TrackerFormat(name, self._make_codecs(name), keep_days, by_size)

    def store(
        self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> DocumentStore:
        store_class = DocumentStore if fmt.total_field is None else StoreWithTotal
        return store_class(self, fmt, locate, loaded)

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        return scan_holders(scope, request)

    def accumulate(self, so_far: Amount | None, value: Amount) -> Amount:
        """A writer's value is already an amount, so the buffer simply keeps the sum."""
        total = value if so_far is None else so_far + value
        if type(total) is int and not _MIN_INT64 <= total < INT64:
            raise InputError(
                f"Cannot add {value}: with the amounts that are buffered for this hour, the sum "
                "would be past ±2**63. Count in larger units."
            )
        return total

    def amount_of(self, so_far: Amount) -> Amount:
        return so_far

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        part.fmt.extend_update(update, part.fmt.encode(part.amounts))
        total_field = part.fmt.total_field
        if total_field is not None:
            numbers = cast("dict[int, Number]", part.amounts).values()
            update["$inc"][total_field.path] = total_field.stored(sum(numbers))

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        part.fmt.extend_update(update, part.fmt.encode(part.amounts))

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway | None:
        return None if key is None else collections.rows

    def side_documents(
        self, collections: ModelCollections, owner_id: object, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        if part.key is None:
            return []
        return [(row_ref(collections, owner_id, part.key), part)]

    def upkeep(self, writes: Sequence[Write]) -> None:
        archive_if_due(self, writes)

    def make_room(self, write: Write) -> bool:
        return archive_to_make_room(self, write)

    def archive(
        self, collections: ModelCollections, fmt: TrackerFormat, owner_id: object = None
    ) -> Iterator[bool]:
        query: Doc = {}
        if owner_id is not None:
            query["$or"] = [{"_id": owner_id}, {collections.owner_field: owner_id}]
        return archive_all(collections, fmt, query)

    def fingerprint(self, amount: Amount) -> object:
        return amount

    def owners_to_erase(self, erasure: Erasure, ids: list[object]) -> Iterator[object]:
        return owners_to_erase(erasure, ids)

    def erase_many(self, erasure: Erasure, refs: list[DocumentRef]) -> None:
        """Change each owner by itself, and then the rows and chunks of all of them together."""
        fmt = erasure.scope.fmt
        owner_ids = {self._unloaded_store(fmt, ref): ref.match["_id"] for ref in refs}
        if erasure.rows is not None:
            clear_rows_of(owner_ids, fmt, erasure.rows)
            return

        replacement = Replacement(fmt, erasure.span, amounts={})
        chunks.restore_each(refs, fmt, erasure.span)  # This saves commands for each owner.
        replaced = {}
        for store in owner_ids:
            if document := store.replace_in_owner(replacement):
                replaced[store] = document
        if replaced:
            has_rows = erasure.scope.collections.declared.has_rows()
            finish_replacement(replaced, replacement, in_all_rows=has_rows, may_have_chunks=True)

    def _unloaded_store(self, fmt: TrackerFormat, ref: DocumentRef) -> DocumentStore:
        return self.store(fmt, lambda: ref, loaded=None)
