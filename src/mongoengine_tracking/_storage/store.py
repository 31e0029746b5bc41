"""One tracker of one document, whatever its storage: where its writes are sent, and how."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from .._results.timeline import Amount, Timeline
from .._time.spans import Span
from ..errors import NotSavedError, TrackingError
from .buffer.blocks import current_block
from .buffer.collection import Repeat
from .buffer.process import buffer_of
from .buffer.writes import Addition, Block
from .cache import Cache
from .documents import Doc
from .format import TrackerFormat
from .refs import DocumentRef, RowKey
from .request import Answer, Request
from .rows import RowFilter
from .scope import Scope
from .write import Amounts, Write, WritePart, WriteStorage

Locate = Callable[[], DocumentRef]

_UNLOCKED = nullcontext()


class Storage(WriteStorage, Protocol):
    """All that depends on where a kind keeps its amounts: `InDocument` or `InSlots`."""

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        """Return the fields that a tracker of some name has in its owner."""

    def store(self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None) -> Store:
        """Return one document's tracker. `loaded` is `None` if there is no instance."""

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        """Read many documents, or the rows of some."""


class LoadedDocument(Protocol):
    """What the load of an instance brought."""

    def cache(self, fmt: TrackerFormat) -> Cache | None:
        """Return a new cache of one tracker, or `None` if the load left the tracker out."""

    def size(self, fields: list[str]) -> int:
        """Return the bytes that some fields took."""

    @property
    def attributes(self) -> Doc:
        """The instance's own fields. One that is set here is not marked as changed."""


class Store(ABC):
    """The base of `DocumentStore` and `SketchStore`."""

    # A filter that the document matches while it has this tracker.
    conditions: Doc = {}
    can_buffer = True
    cache: Cache | None = None
    # Held from a command until the cache shows it, so that a fetch cannot count it twice.
    lock: AbstractContextManager[Any] = _UNLOCKED

    def __init__(self, storage: Storage, fmt: TrackerFormat, locate: Locate) -> None:
        self.storage = storage
        self.fmt = fmt
        self.locate = locate
        self._repeat: Repeat | None = None

    @abstractmethod
    def read(self, request: Request) -> Answer: ...

    @abstractmethod
    def commit(self, write: Write) -> Doc | None:
        """Commit a write. The result is `None` if its document is missing."""

    @abstractmethod
    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        """Replace a span with some amounts or none: in the total, and in some rows or in all."""

    @abstractmethod
    def clear_rows(self, filters: Sequence[RowFilter]) -> None:
        """Forget what the tracker has in some rows. The total stays."""

    @abstractmethod
    def every_slot(self) -> Iterator[Timeline]:
        """Yield all that the server now has in the total, in order, a stretch at a time."""

    def add(
        self, start: int, amount: Amount, keys: Sequence[RowKey], seconds: float | None
    ) -> bool:
        """Add an amount to a slot: through the buffer in a block or given `seconds`, else now.

        Return whether it was buffered.
        """
        block = current_block.get()
        if block is not None or seconds is not None:
            repeat = self._repeat
            if repeat and not keys and repeat.add(self.locate(), start, amount, block):
                return True
            if block is not None and not block.is_open():
                block = None
            if self.can_buffer and (block is not None or seconds is not None):
                self._buffer((self.storage, self.fmt, start, amount, keys), block, seconds)
                return True
        if self.commit(self.plan({start: amount}, keys)) is None:
            raise self.missing()
        return False

    def plan(self, amounts: Amounts, keys: Sequence[RowKey]) -> Write:
        """Return the write of some amounts to the total, and to the rows of some keys."""
        parts = [WritePart(self.storage, self.fmt, None, amounts)]
        for key in keys:
            parts.append(WritePart(self.storage, self.fmt, key, amounts))
        return Write(self.locate(), parts)

    def _buffer(self, addition: Addition, block: Block | None, seconds: float | None) -> None:
        ref = self.locate()
        with self.lock:
            cache = self.cache
            own = None if cache is None else cache.buffered
            self._repeat = buffer_of(ref.collections).add(ref, addition, block, seconds, own)
            if cache is not None and len(cache.buffered) > 1:
                cache.take_ended()

    def after_merge(self) -> None:  # noqa: B027  # Most stores have nothing to do.
        """Bring the instance up to date with a merge, which has written around this store."""

    def owner_id(self) -> Any:
        """Return the document's id, or `None` if it is yet to be created."""
        return self.locate().find_owner_id()

    def scope(self) -> Scope | None:
        """Return the scope of its rows or slots, or `None` if the document is yet to be stored."""
        try:
            owner_id = self.owner_id()
        except NotSavedError:
            return None
        if owner_id is None:
            return None
        return Scope(self.locate().collections, self.fmt, None, owner_id)

    def missing(self) -> TrackingError:
        """Explain why an update matched nothing."""
        return self.locate().missing()
