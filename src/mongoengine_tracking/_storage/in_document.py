"""The storage of small amounts: in the owner and its rows, and later in the history."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from .._results.timeline import Amount
from ..errors import InputError
from .codec import Codec
from .collections import ModelCollections
from .document_store import DocumentStore
from .documents import INT64, Doc
from .format import TrackerFormat
from .gateway import Gateway
from .history.upkeep import archive_if_due
from .refs import DocumentRef, RowKey, row_ref
from .request import Answer, Request
from .scanning import scan_holders
from .scope import Scope
from .store import LoadedDocument, Locate
from .total_field import StoreWithTotal
from .write import WritePart

_LEAST_INT = -INT64


class InDocument:
    """A `Storage`. Given a tracker's name, `codecs` says how its amounts are spelled.

    Writes go to the first codec, and reads merge all of them.
    """

    def __init__(self, codecs: Callable[[str], list[Codec]]) -> None:
        self._codecs = codecs

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        return TrackerFormat(name, self._codecs(name), keep_days, by_size)

    def store(
        self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> DocumentStore:
        store = DocumentStore if fmt.total_field is None else StoreWithTotal
        return store(self, fmt, locate, loaded)

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        return scan_holders(scope, request)

    def accumulate(self, cell: Amount | None, value: Amount) -> Amount:
        """A writer's value is already an amount, and small enough to add at once."""
        total = value if cell is None else cell + value
        if type(total) is int and not _LEAST_INT <= total < INT64:
            raise InputError(
                f"Cannot add {value}: with the amounts that are buffered for this hour, the sum "
                "would be past ±2**63. Count in larger units."
            )
        return total

    def amount_of(self, cell: Amount) -> Amount:
        return cell

    def add_to_owner(self, update: Doc, part: WritePart) -> None:
        self.add_to_side(update, part)  # An owner has the same fields as its rows.
        if (total := part.fmt.total_field) is not None:
            update["$inc"][total.path] = total.stored(sum(part.amounts.values()))

    def add_to_side(self, update: Doc, part: WritePart) -> None:
        fmt, amounts = part.fmt, part.amounts
        if len(amounts) == 1 and not update:
            ((start, amount),) = amounts.items()
            if type(amount) is int:  # The commonest write, whose paths are worked out once a slot.
                guards, counts = _paths_of_slot(fmt, start)
                update["$pull"] = dict.fromkeys(guards, 1)
                update["$inc"] = dict.fromkeys(counts, amount)
                return
        fmt.extend_update(update, fmt.encode(amounts))

    def side_collection(self, collections: ModelCollections, key: RowKey | None) -> Gateway | None:
        return None if key is None else collections.rows

    def side_documents(
        self, collections: ModelCollections, owner_id: Any, part: WritePart
    ) -> list[tuple[DocumentRef, WritePart]]:
        return [] if part.key is None else [(row_ref(collections, owner_id, part.key), part)]

    upkeep = archive_if_due


@lru_cache(maxsize=256)
def _paths_of_slot(fmt: TrackerFormat, start: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    update = fmt.extend_update({}, fmt.encode({start: 1}))
    return tuple(update["$pull"]), tuple(update["$inc"])
