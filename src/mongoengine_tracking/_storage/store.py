"""One tracker of one document: its writes, and the cache that follows them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from threading import RLock
from typing import Any
from weakref import WeakSet

from .._results.timeline import Amount, Timeline
from .._time.spans import ALL_DAYS, DAY, FOREVER, Span
from ..errors import CorruptDataError, NotSavedError, TrackingError
from . import direct, rows
from .buffer.delivery import BufferedWrite
from .buffer.process import current_block
from .cache import Cache
from .decoding import Decoder
from .documents import Doc, dig, frozen
from .failures import after_total
from .format import TrackerFormat
from .gateway import in_transaction
from .history import chunks
from .history.upkeep import SLOTS_A_LOOK, archive_if_due, chance
from .metering import once
from .metering.merging import merge
from .pipelines.replacing import Replacement
from .refs import DocumentRef, Row
from .request import Found, Request
from .scope import Scope
from .snapshot import Snapshot
from .write import Write

_UNLOCKED = nullcontext()
_EVERY_SLOT = Request(FOREVER, sub_hour=True)


class TrackerStore:
    """With `remembers`, a missing cache is fetched once and kept; without, each read queries."""

    def __init__(
        self,
        fmt: TrackerFormat,
        locate: Callable[[], DocumentRef],
        cache: Cache | None = None,
        *,
        remembers: bool = True,
    ) -> None:
        self.fmt = fmt
        self.locate = locate
        self.cache = cache
        self.conditions: Doc = {}
        self.can_buffer = True
        self._remembers = remembers
        self._last: tuple[object, BufferedWrite, list[dict[int, Amount]]] | None = None
        # Held from a command until the cache shows it, so that a fetch cannot count it twice.
        self.lock: AbstractContextManager[Any] = _UNLOCKED
        if remembers:
            self.lock = RLock()
            _locked_stores.add(self)

    def remember(self, cache: Cache | None) -> None:
        """Take what a fresher load of the document brought, if this store keeps a cache."""
        with self.lock:
            self.cache = cache if self._remembers else None

    def read(self, request: Request, snapshot: Snapshot | None = None) -> Found:
        """Answer a request from the cache or from `snapshot`, and fetch whatever that lacks."""
        with self.lock:
            if snapshot is None:
                cache = self.cache
                if cache is not None and cache.covers(request.days):
                    snapshot = self._snapshot_of_cache(cache)
                else:
                    snapshot = self._fetch(request)
            for _ in range(chunks.ATTEMPTS):
                if self._fetch_chunks(snapshot, snapshot.missing_chunks(request)):
                    return snapshot.answer(request)
                snapshot = self._fetch(request)
        raise chunks.lost(self.locate().collections, self.fmt)

    def snapshot(self, days: range, totals: Sequence[Span] = ()) -> Snapshot:
        """Read some days now, with the chunks that it takes to add up each of `totals`."""
        ref, fmt = self.locate(), self.fmt
        for _ in range(chunks.ATTEMPTS):
            with self.lock:
                document = ref.find(fmt.projection(days), self.conditions)
                if document is None and ref.on_insert is None:
                    raise self.missing()
                self._absorb(document or {}, days)
            found = self.snapshot_of(document or {})
            if self._fetch_chunks(found, [e for span in totals for e in found.chunks_for(span)]):
                return found
        raise chunks.lost(ref.collections, fmt)

    def snapshot_of(self, document: Doc) -> Snapshot:
        """Return what this tracker holds in a document that the server has just returned."""
        holder = self.fmt.holder(document)
        return Snapshot([Decoder(self.fmt, holder), *self._others(holder)], {})

    def owner_id(self) -> Any:
        """Return the document's id, or `None` if it is yet to be created."""
        ref = self.locate()
        return (ref.find({"_id": 1}) or {}).get("_id") if ref.owner_id is None else ref.owner_id

    def scope(self) -> Scope | None:
        """Return the scope of its rows or slots, or `None` if the document is yet to be stored."""
        try:
            owner_id = self.owner_id()
        except NotSavedError:
            return None
        if owner_id is None:
            return None
        return Scope(self.locate().collections, self.fmt, None, owner_id)

    def address(self) -> tuple[str, Any, str] | None:
        """Return what tells it from every other, or `None` if a write is yet to create it."""
        ref = self.locate()
        if (document := ref.find({"_id": 1}, self.conditions)) is None and ref.on_insert is None:
            raise self.missing()
        name = ref.gateway.collection.full_name
        return (name, frozen(document["_id"]), self.fmt.path) if document else None

    def add(self, start: int, amount: Amount, keys: Sequence[Row], seconds: float | None) -> None:
        """Add an amount to a slot: through the buffer in a block or given `seconds`, else now."""
        block = current_block.get()
        if block is not None and not block.open:
            block = None
        if (block is None and seconds is None) or not self.can_buffer:
            self.add_now(start, amount, keys)
            return
        ref = self.locate()
        with self.lock:
            # Most writes repeat the last, and then only its amounts need to grow.
            alike, last = (ref, start, keys, block, self.cache), self._last
            if last is not None and last[0] == alike:
                _, write, tallies = last
                with ref.collections.buffer.merging:
                    if write.is_open:
                        for amounts in tallies:
                            amounts[start] += amount
                        return
            write = ref.collections.buffer.add(ref, self.fmt, start, amount, keys, block, seconds)
            tallies = [self.cache.add_buffered(write, start, amount)] if self.cache else []
            with ref.collections.buffer.merging:
                if write.is_open:
                    own = (write, *map(write.rows.__getitem__, keys))
                    tallies += [each.tallies[self.fmt.main_path].amounts for each in own]
                    self._last = alike, write, tallies

    def add_now(self, start: int, amount: Amount, keys: Sequence[Row]) -> None:
        ref, fmt = self.locate(), self.fmt
        if not (keys or self.conditions or ref.on_insert is not None or in_transaction()):
            # The commonest write is its update and no more. A whole plan costs a third as much
            # again as the command.
            with self.lock:
                if not ref.gateway.add(ref, fmt.update_for(start, amount)):
                    raise self.missing()
                if (cache := self.cache) is not None:
                    cache.add({start: amount})
            draw = chance.random() * SLOTS_A_LOOK if cache is None else 0
            if not fmt.by_size or (
                draw < 1 and not (cache and cache.is_small and cache.days == ALL_DAYS)
            ):
                self.archive_if_due(self.plan(start, amount, keys), draw or None)
            return
        write = self.plan(start, amount, keys)
        if (document := self.send(write, {})) is None:
            raise self.missing()
        if keys:
            direct.send_dependents(write, document)
        self.archive_if_due(write)

    def plan(self, start: int, amount: Amount, keys: Sequence[Row]) -> Write:
        write = Write(self.locate())
        write.add(self.fmt, start, amount, keys)
        return write

    def send(
        self, write: Write, conditions: Doc, days: range | None = None, more: Doc | None = None
    ) -> Doc | None:
        """Update the document and the cache. If it matched, return `days` as it left them."""
        returning = None if days is None else self.fmt.projection(days)
        with self.lock:
            document = direct.send(write, self.conditions | conditions, returning, more)
            if document is not None and self.cache is not None:
                if days is not None or in_transaction():
                    self._absorb(document, days)
                else:
                    self.cache.add(write.tallies[self.fmt.main_path].amounts)
        return document

    def merge_from(self, source: TrackerStore, mark: str, aggregates: Collection[str]) -> bool:
        """Add what `source` holds past `mark`. Return whether all before it is still the same."""
        ref, theirs = self.locate(), source.locate().collections
        with source.lock:
            timeline = source.read(_EVERY_SLOT, source._fetch(_EVERY_SLOT)).timeline
        with self.lock:
            self.cache = None
            unchanged = merge(ref, self.fmt, self.conditions, timeline, mark, self.missing)
        if not aggregates or not timeline.starts:
            return unchanged
        theirs.check_owner_field()
        ref.collections.prepare(ref.collections.rows)
        query = rows.selector(theirs, source.owner_id()) | {"ns": {"$in": list(aggregates)}}
        rows_done = f"{self.fmt.merged}.{mark}_rows"
        owner = ref.find({rows_done: 1}) or {}
        floor = dig(owner, rows_done)
        for row in theirs.matching(theirs.rows, query):
            assert row.row is not None
            own, slots = ref.collections.row(owner.get("_id"), row.row), _all_of(source.fmt, row)
            unchanged &= merge(own, self.fmt, {}, slots, mark, own.missing, floor)
        ref.update({"$max": {rows_done: timeline.starts[-1]}}, {})
        return unchanged

    def replace(
        self,
        span: Span,
        amounts: dict[int, Amount],
        keys: Sequence[Row] = (),
        *,
        every_row: bool = False,
    ) -> None:
        """Replace a span with some amounts or none: in the total, and in some rows or in all."""
        ref, fmt = self.locate(), self.fmt
        collections, change = ref.collections, Replacement(fmt, span, amounts)
        write, every_row = Write(ref), every_row and fmt.child is None and collections.has_rows()
        for start, amount in amounts.items():
            write.add(fmt, start, amount, keys)
        write.prepare()
        with self.lock:
            document = change.apply(ref, self.conditions)
            if document is None:
                if ref.on_insert is not None:
                    return
                raise self.missing()
            self._absorb(document, span.utc_days)

        owner_id = document["_id"]
        archived = fmt.by_age or fmt.history in fmt.holder(document)
        with after_total(ref.label, "changing its aggregate rows and its history"):
            once.close(ref, fmt, document, forget=span == FOREVER)
            if keys:
                rows.replace_some(
                    [each.ref for each in write.dependents(owner_id).values()], change
                )
            if every_row:
                rows.replace_all(
                    collections, rows.selector(collections, owner_id), change, archived
                )
            if archived:
                chunks.sweep(ref, owner_id, fmt, span)
            if every_row and not amounts:
                rows.drop_emptied(collections, rows.selector(collections, owner_id), fmt)
        self.archive_if_due(write)

    def clear_rows(self, ns: str, keys: Sequence[str] | None) -> None:
        """Forget some keys of an aggregate, or all of them for `None`. The total stays."""
        if (owner_id := self.owner_id()) is not None:
            ref = self.locate()
            once.close(ref, self.fmt, ref.find({self.fmt.once_path: 1}) or {})
            query = rows.selector(ref.collections, owner_id, ns, keys)
            rows.replace_all(ref.collections, query, Replacement(self.fmt, FOREVER, {}), False)
            chunks.sweep(ref, owner_id, self.fmt, FOREVER)
            rows.drop_emptied(ref.collections, query, self.fmt)

    def _others(self, holder: Doc) -> list[Decoder]:
        """Return what counts besides the holder."""
        return []

    def missing(self) -> TrackingError:
        """Explain why an update matched nothing."""
        return self.locate().missing()

    def gather(self) -> None:
        """Bring all that counts into the holder, where the server can see it."""

    def archive_if_due(self, write: Write, draw: float | None = None) -> None:
        fmt, cache = self.fmt, self.cache
        if cache is not None and cache.days != ALL_DAYS:
            cache = None
        if fmt.keep_days is None or (fmt.by_size and cache is not None and cache.is_small):
            return
        with self.lock:
            archive_if_due([write], cache, few=True, draw=draw)
        if write.owner_id is not None:
            archive_if_due(list(write.rows.values()), few=True)

    def _snapshot_of_cache(self, cache: Cache) -> Snapshot:
        decoders = cache.decoders()
        return Snapshot(decoders + self._others(decoders[0].holder), cache.chunks)

    def _fetch(self, request: Request) -> Snapshot:
        """Read what a request needs. A store that has a cache reads everything, and keeps it."""
        ref, fmt = self.locate(), self.fmt
        remembers = self._remembers and not in_transaction()
        projection = fmt.projection() if remembers else fmt.projection_for(request)
        document = ref.find(projection)
        if document and fmt.main_path not in projection and fmt.main not in fmt.holder(document):
            # A projection of days also leaves the hash out if it is corrupt, and is not a hash.
            document = ref.find(fmt.projection())
        if document is None and ref.on_insert is None:
            raise ref.missing()
        if not remembers:
            return self.snapshot_of(document or {})
        self.cache = Cache(fmt, fmt.holder(document or {}))
        return self._snapshot_of_cache(self.cache)

    def _fetch_chunks(self, snapshot: Snapshot, entries: list[Doc]) -> bool:
        """Return `False` if a chunk has been replaced since the snapshot's list was read."""
        if entries:
            found = chunks.find(self.locate().collections.history, [self.owner_id()], entries)
            return snapshot.take_chunks(entries, found)
        return True

    def _absorb(self, document: Doc, days: range | None) -> None:
        """Bring the cache up to an update's result. One that may be rolled back ends the cache."""
        cache, self.cache = self.cache, None
        if days is None or in_transaction():
            return
        holder = self.fmt.holder(document)
        if days == ALL_DAYS and self._remembers:
            self.cache = Cache(self.fmt, holder)
        elif cache is not None:
            with suppress(CorruptDataError):
                self.cache = cache if cache.absorb(holder, days) else None


def _all_of(fmt: TrackerFormat, row: DocumentRef) -> Timeline:
    return TrackerStore(fmt, lambda: row, remembers=False).read(_EVERY_SLOT).timeline


def fetch_history(stores: Sequence[TrackerStore], days: range) -> None:
    """Give the caches of some documents of one collection their chunks of some days."""
    request = Request(Span(days.start * DAY, days.stop * DAY))
    waiting = []
    for store in stores:
        if store.cache is not None:
            snapshot = store._snapshot_of_cache(store.cache)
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


_locked_stores: WeakSet[TrackerStore] = WeakSet()


def _in_forked_child() -> None:
    """A child lacks the threads that held these locks."""
    for store in list(_locked_stores):
        store.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
