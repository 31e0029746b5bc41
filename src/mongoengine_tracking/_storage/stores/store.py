"""The interface between a tracker and the place where its amounts are stored.

A `StorageLayout` is one way to store amounts. Each kind of tracker has one as its `storage`:
`InDocument` for counters and gauges, or `InPacks` for sketches. The layout makes a `TrackerStore`
for each tracker of each document. `page.visits` sends all of its reads and writes to that store.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, cast

from ..._results.timeline import Amount, Timeline
from ..._time.spans import DAY, Span
from ...errors import NotSavedError, TrackingError
from ..buffer.background import background_seconds, held_if_free
from ..buffer.blocks import current_block
from ..buffer.process import buffer_of
from ..buffer.writes import Block, BufferedCall
from ..encoding.format import TrackerFormat
from ..encoding.request import Answer, Request
from ..reading.scope import Scope
from ..reading.snapshot import MissingChunks, Snapshot, fetch_chunks
from ..server.collections import ModelCollections
from ..server.refs import DocumentRef, RowKey
from ..server.rows import RowFilter
from ..values.bson_values import Doc
from ..writing.write import Amounts, Write, WritePart, WritingLayout
from .cache import Cache
from .erasing import ErasingLayout

# Returns the ref of a store's document, or raises `NotSavedError` if the document is not saved. It
# is a function because a store can be made before its document has an id.
Locate = Callable[[], DocumentRef]

_NO_LOCK = nullcontext()


class StorageLayout(WritingLayout, ErasingLayout, Protocol):
    """Everything that depends on where a kind keeps its amounts: `InDocument` or `InPacks`."""

    def format(self, name: str, keep_days: int | None, by_size: bool) -> TrackerFormat:
        """Return the format of a tracker. `TrackerFormat` describes the arguments."""

    def store(
        self, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> TrackerStore:
        """Return the store of one tracker of one document.

        `loaded` is `None` if no instance of the document was loaded, as with `of(pk)`.
        """

    def scan(self, scope: Scope, request: Request) -> Iterator[Answer]:
        """Yield the answers of the documents, or the rows, that a scope covers."""

    def archive(
        self, collections: ModelCollections, fmt: TrackerFormat, owner_id: object = None
    ) -> Iterator[bool]:
        """Move what is due to the history, for one owner or for all. Yield whether each moved."""

    def fingerprint(self, amount: Amount) -> object:
        """Return what a merge's digest covers of an amount, which no upkeep may change."""


class LoadedDocument(Protocol):
    """The stored fields that arrived when an instance of a model was loaded."""

    def cache(self, fmt: TrackerFormat) -> Cache | None:
        """Return a new cache of one tracker, or `None` if the query left the tracker out."""

    @property
    def attributes(self) -> Doc:
        """The values of the instance's own fields. A value set here is not marked as changed."""

    @property
    def omitted_totals(self) -> set[str]:
        """The names of the total fields whose stored values `attributes` does not have."""


class TrackerStore(ABC):
    """One tracker of one document. The subclasses are `DocumentStore` and `SketchStore`.

    A write begins in `add`, and a read begins in `read`.
    """

    # An extra filter for the document. A child's tracker requires that the child is still stored.
    conditions: Doc = {}
    # `False` if writes must be sent at once, even where the caller asked for buffering.
    can_buffer = True
    _cache: Cache | None = None
    # A writer holds the lock from sending its command until the cache includes the write. Otherwise
    # another thread could fetch the new count in between, and the cache would have the write twice.
    lock: AbstractContextManager[object] = _NO_LOCK

    def __init__(self, storage: StorageLayout, fmt: TrackerFormat, locate: Locate) -> None:
        self.storage = storage
        self.fmt = fmt
        self.locate = locate

    @property
    def cache(self) -> Cache | None:
        """What the instance knows of the tracker, or `None` if a read has to query."""
        cache = self._cache
        if cache is not None and cache.is_changing:  # A signal or an error interrupted the change.
            cache = self._cache = None
        return cache

    @cache.setter
    def cache(self, cache: Cache | None) -> None:
        self._cache = cache

    @abstractmethod
    def read(self, request: Request) -> Answer:
        """Return the slots and the sums that a request asks for, from the tracker's total."""

    @abstractmethod
    def commit(self, write: Write) -> Doc | None:
        """Send a write to the server now. Return `None` if the document is missing."""

    @abstractmethod
    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        """Remove the slots that start in a span, and store new amounts in their place.

        Args:
            span: The time to replace in the tracker's total.
            amounts: The new amounts. This is empty for an erase.
            keys: The aggregate keys whose rows get the same change.
            every_row: Whether all of the document's rows get the same change.
        """

    @abstractmethod
    def clear_rows(self, chosen: RowFilter) -> None:
        """Remove the tracker's amounts from the chosen rows and their pairs. The total stays."""

    @abstractmethod
    def every_slot(self) -> Iterator[Timeline]:
        """Fetch the whole of the tracker's total, and yield it as timelines in time order."""

    def add(
        self, start: int, amount: Amount, keys: Sequence[RowKey], seconds: float | None
    ) -> bool:
        """Add an amount to one slot of the total, and to the same slot of each key's row.

        The amount goes to the buffer inside `buffered()` or `in_background`, or if the tracker was
        declared with `buffer_seconds`. Otherwise the amount is sent to the server at once.

        Args:
            start: The start of the slot.
            amount: What to add.
            keys: The aggregate keys that the amount also counts for.
            seconds: How long the tracker's writes may wait in the buffer, or `None` if the tracker
                was declared without `buffer_seconds`.

        Returns:
            `True` if the amount was buffered, and `False` if the server has stored it.
        """
        block = current_block.get()
        # A task or a forked process can outlive the block in which it began.
        if block is not None and not block.is_open():
            block = None
        if seconds is None:
            seconds = background_seconds.get()
        if self.can_buffer and (block is not None or seconds is not None):
            self._add_to_buffer((self.storage, self.fmt, start, amount, keys), block, seconds)
            return True

        write = self.plan({start: amount}, keys)
        if self.commit(write) is None:
            raise self.missing_error()
        return False

    def plan(self, amounts: Amounts, keys: Sequence[RowKey]) -> Write:
        """Return a `Write` that adds amounts to the total and to each key's row. Send nothing."""
        parts = [WritePart(self.storage, self.fmt, None, amounts)]  # The total has no key.
        for key in keys:
            parts.append(WritePart(self.storage, self.fmt, key, amounts))
        return Write(self.locate(), parts)

    def _add_to_buffer(
        self, call: BufferedCall, block: Block | None, seconds: float | None
    ) -> None:
        ref = self.locate()
        if ref.collections.has_wrong_owner_field:
            _storage, fmt, _start, _amount, keys = call
            if keys and fmt.is_in_owner:  # The rows could only wait, until they filled the buffer.
                ref.collections.check_owner_field()
        lock = self.lock
        if block is None and background_seconds.get() is not None and lock is not _NO_LOCK:
            # A thread that shares the instance may hold the lock while it waits for the server. The
            # cache then misses this write, as it would miss the write of another instance.
            lock = held_if_free(cast("threading.RLock", lock))
        with lock as is_held:
            cache = None if is_held is False else self.cache
            # The buffer also records the amount in the instance's share of the buffered write, so
            # that the instance reads its own write.
            shares = None if cache is None else cache.buffered
            buffer_of(ref.collections).add(ref, call, block, seconds, shares)
            # Of several buffered writes, the older have usually been flushed. Settling them here
            # keeps the cache from growing in an instance that is written to and never read.
            if cache is not None and len(cache.buffered) > 1:
                cache.settle_buffered_writes()

    def after_merge(self) -> None:  # noqa: B027  # Most stores have nothing to do.
        """Bring the instance up to date after `merge`, whose writes do not pass through a store."""

    def scope(self) -> Scope | None:
        """Return the scope of this document alone, for a read of its rows or its sketches.

        The result is `None` if the document is not stored yet.
        """
        try:
            ref = self.locate()
        except NotSavedError:
            return None
        owner_id = ref.find_owner_id()
        if owner_id is None:
            return None
        return Scope(ref.collections, self.fmt, selection=None, owner_id=owner_id)

    def missing_error(self) -> TrackingError:
        """Return the error to raise when a command did not find the document."""
        return self.locate().missing_error()


def fetch_history(stores: Sequence[TrackerStore], days: range) -> None:
    """Put the archived chunks of a range of UTC days into the caches of many stores, in one query.

    The stores must be of the same collection. A store that has no cache is skipped.
    """
    request = Request(Span(days.start * DAY, days.stop * DAY))
    missing = []
    for store in stores:
        if cache := store.cache:
            # The snapshot shares the cache's dict of chunks, so the cache gets the chunks too.
            snapshot = Snapshot([cache.settled_decoder()], cache.chunks)
            if entries := snapshot.missing_chunks(request):
                missing.append(MissingChunks(snapshot, entries, store.locate().match["_id"]))
    if missing:
        fetch_chunks(stores[0].locate().collections.history, missing)
