"""A counter or a gauge of one document: its reads and writes, and the cache that follows them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from threading import RLock
from weakref import WeakSet

from .._results.timeline import Timeline
from .._time.spans import ALL_DAYS, DAY, FOREVER, Span
from ..errors import CorruptDataError, PartialWriteError
from .cache import Cache
from .commit import commit, upkeep
from .decoding import Decoder
from .documents import Doc
from .failures import reporting_partial_write
from .format import TrackerFormat
from .history import chunks
from .history.upkeep import is_due
from .metering.ledger import detach_keys_from_rows, finish_key_release, key_release_fields
from .refs import RowKey
from .replacing import Replacement, clear_in_rows, replace_in_rows, replace_in_side_documents
from .request import EVERY_SLOT, Answer, Request
from .rows import RowFilter
from .sessions import in_transaction
from .snapshot import Snapshot, find_holder, with_chunks
from .store import LoadedDocument, Locate, Storage, Store
from .write import NO_GUARD, Amounts, Guard, Write


class DocumentStore(Store):
    """For an instance, a missing cache is fetched once and kept. Otherwise each read queries."""

    def __init__(
        self, storage: Storage, fmt: TrackerFormat, locate: Locate, loaded: LoadedDocument | None
    ) -> None:
        super().__init__(storage, fmt, locate)
        self._loaded = loaded
        self._last_slots: Collection[int] = ()  # Those of the instance's last direct write.
        if loaded is not None:
            self.cache = loaded.cache(fmt)
            self.lock = RLock()
            _locked_stores.add(self)

    def reloaded(self, loaded: LoadedDocument) -> None:
        """Take what a fresher load of the document brought."""
        with self.lock:
            self._loaded, self.cache = loaded, loaded.cache(self.fmt)

    def read(self, request: Request) -> Answer:
        with self.lock:
            snapshot = self.cached(request.days) or self.fetch(request)
            return self.with_chunks(request, snapshot).answer(request)

    def cached(self, days: range) -> Snapshot | None:
        """Return the cache as a snapshot, if it has some days."""
        cache = self.cache
        if cache is None or not cache.covers(days):
            return None
        decoders = cache.decoders()
        return Snapshot(decoders + self._others(decoders[0].holder), cache.chunks)

    def fetch(self, request: Request, conditions: Doc | None = None) -> Snapshot:
        """Read what a request needs. An instance reads everything, and keeps it as its cache."""
        ref, fmt = self.locate(), self.fmt
        keeps = self._loaded is not None and not in_transaction(ref.collections.client)
        paths = fmt.projection() if keeps else fmt.projection_for(request)
        with self.lock:
            holder = find_holder(ref, fmt, paths, conditions or {})
            if holder is None:
                raise self.missing()
            if not keeps:
                return self.snapshot_of(holder, {})
            self.cache = Cache(fmt, holder)
            return self.snapshot_of(holder, self.cache.chunks)

    def with_chunks(self, request: Request, snapshot: Snapshot) -> Snapshot:
        """Return a snapshot that can answer a request: the given one or, if need be, a newer."""
        return with_chunks(self.locate, request, snapshot, lambda: self.fetch(request))

    def snapshot_of(self, holder: Doc, known_chunks: dict[object, Decoder]) -> Snapshot:
        return Snapshot([Decoder(self.fmt, holder), *self._others(holder)], known_chunks)

    def commit(
        self,
        write: Write,
        guard: Guard = NO_GUARD,
        days: range | None = None,
        returning: Doc | None = None,
    ) -> Doc | None:
        """Commit a write, and have the cache follow. Return `days` as the write left them.

        `returning` may be a leaner projection of those days. The result is `None` if the document
        is missing, or if the guard declines.
        """
        if self.conditions:
            guard &= Guard(self.conditions, {})
        if days is not None and returning is None:
            returning = self.fmt.projection(days)
        with self.lock:
            cache = self.cache
            amounts = write.parts[0].amounts
            if cache is not None:
                write.may_be_due = self._may_be_due
                write.may_grow &= not self.fmt.by_size or amounts.keys() != self._last_slots
            try:
                document = commit(write, guard, returning)
            except PartialWriteError:
                self.cache = None
                raise
            if document is None or cache is None:
                return document
            self._last_slots = amounts.keys()
            if in_transaction(write.ref.collections.client):
                self.cache = None  # The write may be rolled back.
            elif days is None:
                cache.add(amounts)
            else:
                self._absorb(document, days)
        return document

    def every_slot(self) -> Iterator[Timeline]:
        with self.lock:
            snapshot = self.with_chunks(EVERY_SLOT, self.fetch(EVERY_SLOT, self.conditions))
        yield snapshot.answer(EVERY_SLOT).timeline

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        write, fmt = self.plan(amounts, keys), self.fmt
        ref, change = write.ref, Replacement(fmt, span, amounts)
        collections = ref.collections
        if keys:
            collections.prepare(collections.rows)
        document = self.replace_own(change)
        if document is None:
            if ref.can_create:
                return
            raise self.missing()
        if self.cache is not None:
            write.may_be_due = self._may_be_due

        owner_id = document["_id"]
        sides = write.sides(owner_id)
        every_row = every_row and fmt.child is None and collections.declared.has_rows()
        archived = fmt.by_age or fmt.history in fmt.holder(document)
        with reporting_partial_write(ref.label, "changing its aggregate rows and its history"):
            finish_key_release(self, document)
            if sides:
                replace_in_rows([side.ref for side in sides], change)
            replace_in_side_documents(
                collections, [owner_id], change, has_rows=every_row, archived=archived
            )
            if span == FOREVER:
                self.drop_fields()
        if amounts:
            upkeep(sides, is_direct=True)
            upkeep([write], is_direct=True)

    def replace_own(self, change: Replacement) -> Doc | None:
        """Take the first step of `replace`, which changes the document alone, and return that."""
        with self.lock:
            document = change.apply(self.locate(), self.conditions, self._also_replaced(change))
            if document is not None:
                self._absorb(document, change.span.utc_days)
        return document

    def clear_rows(self, filters: Sequence[RowFilter]) -> None:
        if (owner_id := self.owner_id()) is not None:
            detach_keys_from_rows(self, filters)
            clear_in_rows(self.locate().collections, [owner_id], self.fmt, filters)

    def drop_fields(self) -> None:
        """After a clear, leave no field behind, unless a racing writer has used it again."""
        ref, fmt = self.locate(), self.fmt
        unused = fmt.empty_filter() | {f"{fmt.once_path}.id": {"$exists": False}}
        paths = [fmt.prefix + field for field in fmt.fields if field != fmt.adopted]
        with self.lock:
            document = ref.update({"$unset": dict.fromkeys(paths, 1)}, unused, fmt.projection())
            if document is None:
                ref.update({"$unset": {fmt.merged_path: 1}}, {})
            else:
                self._absorb(document, ALL_DAYS)

    def adopt_inline_counts(self) -> None:
        """Bring all that counts into the holder, where a guard can see it."""

    def _others(self, holder: Doc) -> list[Decoder]:
        """Return what counts besides the holder."""
        return []

    def _also_replaced(self, change: Replacement) -> Doc:
        """Return the fields that a replacement sets in the document, and not in its rows."""
        fmt = self.fmt
        also = key_release_fields(fmt, change.span)
        if change.span == FOREVER:
            # Keep the merge field until `drop_fields`. Without its id, the rows that are not yet
            # cleared would look like a new source, and a racing merge would add them again.
            also[fmt.merged_path] = f"${fmt.merged_path}"
        return also

    def _may_be_due(self) -> bool:
        """Whether days may be due for archiving. Only a cache that is as loaded can say no."""
        cache, loaded = self.cache, self._loaded
        if cache is None or loaded is None or not cache.is_as_loaded:
            return True
        size = loaded.size(self.locate().collections.declared.sized_fields())
        return is_due(cache.stored(), size)

    def _absorb(self, document: Doc, days: range) -> None:
        """Bring the cache up to an update's result. One that may be rolled back ends the cache."""
        cache, self.cache = self.cache, None
        if self._loaded is None or in_transaction(self.locate().collections.client):
            return
        holder = self.fmt.holder(document)
        if days == ALL_DAYS:
            self.cache = Cache(self.fmt, holder)
        elif cache is not None:
            with suppress(CorruptDataError):
                self.cache = cache if cache.absorb(holder, days) else None


def fetch_history(stores: Sequence[Store], days: range) -> None:
    """Give the caches of some documents of one collection their chunks of some days."""
    request = Request(Span(days.start * DAY, days.stop * DAY))
    waiting = []
    for store in stores:
        if store.cache is not None:
            snapshot = Snapshot([store.cache.stored()], store.cache.chunks)
            if entries := snapshot.missing_chunks(request):
                waiting.append((store.locate(), snapshot, entries))
    if waiting:
        found = chunks.find(
            waiting[0][0].collections.history,
            [ref.match["_id"] for ref, _, _ in waiting],
            [entry for _, _, entries in waiting for entry in entries],
        )
        for _, snapshot, entries in waiting:
            snapshot.take_chunks(entries, found)


_locked_stores: WeakSet[DocumentStore] = WeakSet()


def _in_forked_child() -> None:
    """A child lacks the threads that held these locks."""
    for store in list(_locked_stores):
        store.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
