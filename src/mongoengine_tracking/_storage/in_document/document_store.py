"""The store of a counter or a gauge, whose amounts are kept in the document itself.

The store sends reads and writes to the server, and keeps the instance's `Cache` in step with them.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from weakref import WeakSet

from ..._results.timeline import Timeline
from ..._time.spans import ALL_DAYS, FOREVER, Span
from ...errors import CorruptDataError, PartialWriteError
from ..encoding.decoding import Decoder
from ..encoding.format import TrackerFormat
from ..encoding.request import EVERY_SLOT, Answer, Request
from ..interrupts.locks import new_lock
from ..ledger.corrections import detach_keys_from_rows, finish_correction, ledger_fields
from ..reading.snapshot import Snapshot, find_holder, with_chunks
from ..server.failures import reporting_partial_write
from ..server.refs import DocumentRef, RowKey
from ..server.rows import RowFilter
from ..server.sessions import in_transaction
from ..stores.cache import Cache
from ..stores.store import LoadedDocument, Locate, StorageLayout, TrackerStore
from ..values.bson_values import Doc
from ..writing.commit import commit, upkeep
from ..writing.replacing import (
    Replacement,
    clear_in_rows,
    replace_in_rows,
    replace_in_side_documents,
)
from ..writing.write import NO_GUARD, Amounts, Guard, Write


class DocumentStore(TrackerStore):
    """One counter or gauge of one document.

    The store of an instance answers reads from a cache. The cache starts as what the instance was
    loaded with. If the load left the tracker out, the first read fetches the tracker and keeps it.

    With `of(pk)` or `upsert()` there is no instance, and `loaded` is `None`. Such a store has no
    cache and no lock, and each of its reads is a query.
    """

    def __init__(
        self,
        storage: StorageLayout,
        fmt: TrackerFormat,
        locate: Locate,
        loaded: LoadedDocument | None,
    ) -> None:
        super().__init__(storage, fmt, locate)
        self._loaded = loaded
        if loaded is not None:
            self.cache = loaded.cache(fmt)
            self.lock = new_lock()
            _stores_with_locks.add(self)

    def reloaded(self, loaded: LoadedDocument) -> None:
        """Replace the cache with the fields of a newer load of the document."""
        with self.lock:
            self._loaded, self.cache = loaded, loaded.cache(self.fmt)

    # Reading

    def read(self, request: Request) -> Answer:
        """Answer a request from the cache, and fetch only what the cache lacks."""
        with self.lock:
            snapshot = self.cached(request.days) or self.fetch(request)
            snapshot = self.with_chunks(request, snapshot)
            return snapshot.answer(request)

    def cached(self, days: range) -> Snapshot | None:
        """Return a snapshot of the cache, or `None` if the cache lacks any of the UTC days."""
        cache = self.cache
        if cache is None or not cache.covers(days):
            return None
        decoders = cache.decoders()
        return Snapshot(decoders + self._inline_decoders(decoders[0].holder), cache.chunks)

    def fetch(self, request: Request, conditions: Doc | None = None) -> Snapshot:
        """Query the document, and return a snapshot that has at least the days of a request.

        The store of an instance fetches the whole tracker, and keeps the result as its cache. It
        does not do so in a transaction, whose writes may be rolled back. A document that does not
        match `conditions` is treated as missing.
        """
        ref = self.locate()
        fmt = self.fmt
        will_cache = self._loaded is not None and not in_transaction(ref.collections.client)
        projection = fmt.projection() if will_cache else fmt.projection_for(request)
        with self.lock:
            holder = find_holder(ref, fmt, projection, conditions or {})
            if holder is None:
                raise self.missing_error()
            if not will_cache:
                return self.snapshot_of(holder, known_chunks={})
            self.cache = Cache(fmt, holder)
            return self.snapshot_of(holder, self.cache.chunks)

    def with_chunks(self, request: Request, snapshot: Snapshot) -> Snapshot:
        """Fetch the archived days that a request needs, and return a snapshot that has them.

        The result is the given snapshot, or a newer snapshot if the archive has changed meanwhile.
        """
        return with_chunks(self.locate, request, snapshot, lambda: self.fetch(request))

    def snapshot_of(self, holder: Doc, known_chunks: dict[object, Decoder]) -> Snapshot:
        """Return a snapshot of the tracker's fields, given the chunks that are already fetched."""
        return Snapshot([Decoder(self.fmt, holder), *self._inline_decoders(holder)], known_chunks)

    def every_slot(self) -> Iterator[Timeline]:
        with self.lock:
            snapshot = self.fetch(EVERY_SLOT, self.conditions)
            snapshot = self.with_chunks(EVERY_SLOT, snapshot)
        yield snapshot.answer(EVERY_SLOT).timeline

    # Adding

    def commit(
        self,
        write: Write,
        guard: Guard = NO_GUARD,
        days: range | None = None,
        returning: Doc | None = None,
    ) -> Doc | None:
        """Send a write to the server now, and then bring the cache up to date.

        Args:
            write: What to add. Its first part is for the tracker's total.
            guard: A condition that the document must meet for the write to be applied.
            days: The UTC days that the server is to return as the write left them. The cache then
                takes those days from the reply. With `None`, the cache adds the amounts itself.
            returning: The projection of the reply. The default is the full projection of `days`.

        Returns:
            The fields that were asked for, which may be an empty dict. The result is `None`, and
            nothing is written, if the document is missing or does not meet the guard.
        """
        if self.conditions:
            guard &= Guard(self.conditions, receipt={})
        if days is not None and returning is None:
            returning = self.fmt.projection(days)

        with self.lock:
            cache = self.cache
            try:
                document = commit(write, guard, returning)
            except PartialWriteError:
                self.cache = None  # The total has changed, or may have.
                raise
            if document is None or cache is None:
                return document

            if in_transaction(write.ref.collections.client):
                self.cache = None  # The write may be rolled back.
            elif days is None:
                cache.add(write.parts[0].amounts)
            else:
                self._update_from_reply(document, days)
        return document

    def _update_from_reply(self, document: Doc, days: range) -> None:
        """Copy UTC days into the cache from the document that an update returned.

        The cache is dropped if it cannot take the days, or if the update may be rolled back.
        """
        cache = self.cache
        self.cache = None  # It stays so unless one of the branches below succeeds.
        if self._loaded is None or in_transaction(self.locate().collections.client):
            return
        holder = self.fmt.holder(document)
        if days == ALL_DAYS:
            self.cache = Cache(self.fmt, holder)
        elif cache is not None:
            with suppress(CorruptDataError):  # The next read reports the corruption.
                if cache.replace_days(holder, days):
                    self.cache = cache

    # Replacing: `set`, `erase` and `clear`

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[RowKey] = (), *, every_row: bool = False
    ) -> None:
        """Replace a span in the document, then in its rows, and then in its archived days."""
        fmt = self.fmt
        write = self.plan(amounts, keys)  # It is not sent. It names the rows, and serves upkeep.
        ref = write.ref
        collections = ref.collections
        replacement = Replacement(fmt, span, amounts)
        in_all_rows = every_row and fmt.child is None and collections.declared.has_rows()
        if keys:
            collections.prepare(collections.rows)
        elif in_all_rows:
            collections.check_owner_field()  # If this raises, the total must not have changed.

        document = self.replace_in_owner(replacement)
        if document is None:
            if ref.can_create:
                return  # A document that `upsert()` has not created yet has nothing to erase.
            raise self.missing_error()

        row_writes = write.side_writes(document["_id"])
        with reporting_partial_write(ref.label, "changing its aggregate rows and its history"):
            finish_replacement(
                {self: document},
                replacement,
                rows=[row_write.ref for row_write in row_writes],
                in_all_rows=in_all_rows,
                may_have_chunks=fmt.by_age or fmt.history in fmt.holder(document),
            )
        if amounts:
            upkeep(row_writes)
            upkeep([write])

    def replace_in_owner(self, replacement: Replacement) -> Doc | None:
        """Apply a replacement to the document alone, which is the first step of `replace`.

        Return the changed fields of the document, or `None` if the document is missing.
        """
        with self.lock:
            ref = self.locate()
            document = replacement.apply(ref, self.conditions, self._owner_only_fields(replacement))
            if document is not None:
                self._update_from_reply(document, replacement.span.utc_days)
        return document

    def _owner_only_fields(self, replacement: Replacement) -> Doc:
        """Return the pipeline fields that a replacement sets in the owner, but not in its rows."""
        fmt = self.fmt
        fields = ledger_fields(replacement)
        if replacement.span == FOREVER:
            # Keep the merge field until `drop_fields`. Without the id in that field, the rows that
            # are not yet cleared would look like a new source, and a concurrent merge would add
            # them again.
            fields[fmt.merged_path] = f"${fmt.merged_path}"
        return fields

    def drop_fields(self) -> None:
        """Remove the tracker's fields after a clear, unless a concurrent writer has used them."""
        ref = self.locate()
        fmt = self.fmt
        is_unused = fmt.empty_filter() | {f"{fmt.once_path}.id": {"$exists": False}}
        paths = [fmt.prefix + field for field in fmt.fields if field != fmt.adopted]
        with self.lock:
            document = ref.update({"$unset": dict.fromkeys(paths, 1)}, is_unused, fmt.projection())
            if document is None:
                # The tracker is in use again, but the merge field from before the clear must go.
                ref.update({"$unset": {fmt.merged_path: 1}}, conditions={})
            else:
                self._update_from_reply(document, ALL_DAYS)

    def clear_rows(self, chosen: RowFilter) -> None:
        owner_id = self.locate().find_owner_id()
        if owner_id is not None:
            clear_rows_of({self: owner_id}, self.fmt, chosen)

    # Hooks for `ChildStore`. Only a child can have the *inline counts* that Trackoid stored in it.

    def adopt_inline_counts(self) -> None:
        """Move any inline counts into the tracker's holder, where a guard can see them."""

    def _inline_decoders(self, holder: Doc) -> list[Decoder]:
        """Return the decoders of any inline counts that a read must add to the holder's counts."""
        return []


def finish_replacement(
    replaced: Mapping[DocumentStore, Doc],
    replacement: Replacement,
    *,
    rows: Sequence[DocumentRef] = (),
    in_all_rows: bool,
    may_have_chunks: bool,
) -> None:
    """Carry a replacement from its owners to their `once` keys, their rows and their history.

    Args:
        replaced: The result of `replace_in_owner` for each of one or more stores.
        replacement: The replacement.
        rows: The rows that get the replacement even if they have to be created.
        in_all_rows: Whether every stored row of the owners gets the replacement.
        may_have_chunks: `False` if the owners and their rows are known to have no archived days.
    """
    for store, document in replaced.items():
        finish_correction(store, document)
    if rows:
        replace_in_rows(rows, replacement)
    replace_in_side_documents(
        next(iter(replaced)).locate().collections,
        [document["_id"] for document in replaced.values()],
        replacement,
        in_all_rows=in_all_rows,
        may_have_chunks=may_have_chunks,
    )
    if replacement.span == FOREVER:
        for store in replaced:
            store.drop_fields()


def clear_rows_of(
    owner_ids: Mapping[DocumentStore, object], fmt: TrackerFormat, chosen: RowFilter
) -> None:
    """Remove a tracker from the chosen rows, given the owner's id of each of one or more stores."""
    for store in owner_ids:
        detach_keys_from_rows(store, chosen)
    collections = next(iter(owner_ids)).locate().collections
    clear_in_rows(collections, list(owner_ids.values()), fmt, chosen)


_stores_with_locks: WeakSet[DocumentStore] = WeakSet()


def _renew_locks_after_fork() -> None:
    """Give each store a new lock, since a thread that held the old lock is not in the child."""
    for store in list(_stores_with_locks):
        store.lock = new_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks_after_fork)
