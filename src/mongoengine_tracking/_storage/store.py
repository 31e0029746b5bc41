"""One tracker of one document: its writes, and the cache that follows them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from threading import RLock
from typing import Any
from weakref import WeakSet

from .._results.timeline import Amount, Number, Timeline
from .._time.spans import FOREVER, Span
from ..errors import CorruptDataError, TrackingError
from . import direct, rows
from .buffer.process import current_block
from .cache import Cache
from .decoding import Decoder
from .documents import Doc
from .failures import after_total
from .format import TrackerFormat
from .gateway import in_transaction
from .history import chunks
from .history.upkeep import archive_if_due
from .pipelines.expressions import ALL_DAYS, loaded_days
from .pipelines.replacing import Replacement
from .refs import DocumentRef, Row
from .write import Write

_UNLOCKED = nullcontext()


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
        # Held from a command until the cache shows it, so that a fetch cannot count it twice.
        self.lock: AbstractContextManager[Any] = _UNLOCKED
        if remembers:
            self.lock = RLock()
            _locked_stores.add(self)

    def timeline(self, span: Span, parts: bool) -> Timeline:
        days = span.utc_days
        with self.lock:
            return self._timeline(self._load(days), days, parts)

    def end_timeline(self, end: int) -> Timeline:
        """Return the slots around the first (0) or the last (-1), and fetch no other chunks."""
        with self.lock:
            cache = self._load(ALL_DAYS)
            day = cache.end_day(end, *self._others(cache))
            return self._timeline(cache, range(day - 1, day + 2))

    def total(self) -> Number:
        with self.lock:
            cache = self._load(ALL_DAYS)
            return cache.total(*self._others(cache))

    def owner_id(self) -> Any:
        """Return the document's id, or `None` if it is yet to be created."""
        ref = self.locate()
        return (ref.find({"_id": 1}) or {}).get("_id") if ref.owner_id is None else ref.owner_id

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
            write = ref.collections.buffer.add(ref, self.fmt, start, amount, keys, block, seconds)
            if self.cache is not None:
                self.cache.add_buffered(write, start, amount)

    def add_now(
        self, start: int, amount: Amount, keys: Sequence[Row], read: Span | None = None
    ) -> Timeline | None:
        """Add an amount in one update. Given `read`, return that span as the update left it."""
        ref, fmt = self.locate(), self.fmt
        write = Write(ref)
        write.add(fmt, start, amount, keys)
        with self.lock:
            document = direct.send(write, self.conditions, read and fmt.projection(read.utc_days))
            if document is None:
                raise self._missing(ref)
            if read or in_transaction():
                self._absorb(document, read and read.utc_days)
            elif self.cache is not None:
                self.cache.add({start: amount})
        if keys:
            direct.send_dependents(write, document)
        timeline = None
        if read:
            with after_total(ref.label, "reading the day back"), self.lock:
                days = read.utc_days
                timeline = self._timeline(Cache(fmt, fmt.holder(document), days), days)
        self._archive_if_due(write)
        return timeline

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
                raise self._missing(ref)
            self._absorb(document, span.utc_days)

        owner_id = document["_id"]
        archived = (fmt.keep_days is not None and not fmt.by_size) or fmt.history in fmt.holder(
            document
        )
        with after_total(ref.label, "changing its aggregate rows and its history"):
            if keys:
                rows.replace_some([each.ref for each in write.dependents(owner_id)], change)
            if every_row:
                rows.replace_all(
                    collections, rows.selector(collections, owner_id), change, archived
                )
            if archived:
                chunks.sweep(ref, owner_id, fmt, span)
            if every_row and not amounts:
                rows.drop_emptied(collections, rows.selector(collections, owner_id), fmt)
        self._archive_if_due(write)

    def clear_rows(self, ns: str, key: str | None) -> None:
        """Forget one aggregate's keys, or one of them. The total stays."""
        if (owner_id := self.owner_id()) is not None:
            ref = self.locate()
            query = rows.selector(ref.collections, owner_id, ns, key)
            rows.replace_all(ref.collections, query, Replacement(self.fmt, FOREVER, {}), False)
            chunks.sweep(ref, owner_id, self.fmt, FOREVER)
            rows.drop_emptied(ref.collections, query, self.fmt)

    def _others(self, cache: Cache) -> tuple[Decoder, ...]:
        """Return what counts besides the cache."""
        return ()

    def _missing(self, ref: DocumentRef) -> TrackingError:
        """Explain why an update matched nothing."""
        return ref.missing()

    def _archive_if_due(self, write: Write) -> None:
        fmt, cache = self.fmt, self.cache
        if cache is not None and cache.days != ALL_DAYS:
            cache = None
        if fmt.keep_days is None or (fmt.by_size and cache is not None and cache.is_small):
            return
        with self.lock:
            archive_if_due([write], cache, few=True)
        if write.owner_id is not None:
            archive_if_due(list(write.rows.values()), few=True)

    def _load(self, days: range) -> Cache:
        cache = self.cache
        return cache if cache is not None and cache.covers(days) else self._fetch(days)

    def _fetch(self, days: range) -> Cache:
        ref = self.locate()
        remembers = self._remembers and not in_transaction()
        days = ALL_DAYS if remembers else loaded_days(days)
        document = ref.find(self.fmt.projection(days))
        if document is None and ref.on_insert is None:
            raise ref.missing()
        holder = self.fmt.holder(document or {})
        if document and self.fmt.main not in holder and days != ALL_DAYS:
            return self._fetch(ALL_DAYS)  # A path into a corrupt scalar also comes back absent.
        cache = Cache(self.fmt, holder, days)
        if remembers:
            self.cache = cache
        return cache

    def _timeline(self, cache: Cache, days: range, parts: bool = True) -> Timeline:
        for _ in range(chunks.ATTEMPTS):
            if wanted := [e for e in cache.listed(days) if e["id"] not in cache.chunks]:
                found = chunks.fetch(self.locate().collections, [self.owner_id()], wanted)
                if found is None:  # They were replaced after the list was read.
                    cache = self._fetch(days)
                    continue
                cache.chunks.update((chunk["_id"], Decoder(self.fmt, chunk)) for chunk in found)
            return cache.timeline(days, parts, *self._others(cache))
        raise chunks.lost(self.locate().collections, self.fmt)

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


def fetch_history(stores: Sequence[TrackerStore], days: range) -> None:
    """Give the caches of some documents of one collection their chunks of some days."""
    wanted = [(s, s.cache, entry) for s in stores if s.cache for entry in s.cache.listed(days)]
    if wanted := [each for each in wanted if each[2]["id"] not in each[1].chunks]:
        owners = [store.locate().match["_id"] for store, _, _ in wanted]
        found = chunks.fetch(stores[0].locate().collections, owners, [e for _, _, e in wanted])
        by_id = {chunk["_id"]: chunk for chunk in found or ()}
        for store, cache, entry in wanted if found else ():
            cache.chunks[entry["id"]] = Decoder(store.fmt, by_id[entry["id"]])


_locked_stores: WeakSet[TrackerStore] = WeakSet()


def _in_forked_child() -> None:
    """A child lacks the threads that held these locks."""
    for store in list(_locked_stores):
        store.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
