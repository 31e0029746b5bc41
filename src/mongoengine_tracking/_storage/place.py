"""One tracker of one document: its writes, and the cache that follows them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from threading import RLock
from typing import Any
from weakref import WeakSet

from pymongo.errors import PyMongoError

from .._results.timeline import Amount, Number, Timeline
from .._time.spans import FOREVER, Span
from ..errors import CorruptDataError, PartialWriteError, TrackingError
from . import buffer, history, rows
from .cache import ALL_DAYS, Cache
from .decoding import Hashes
from .expressions import loaded_days, projection
from .layout import Doc, Layout, single_write
from .replacing import Replacement
from .targets import Row, Target
from .upkeep import keep_up

_UNLOCKED = nullcontext()


class Place:
    """With `remembers`, a missing cache is fetched once and kept; without, each read queries."""

    def __init__(
        self,
        layout: Layout,
        locate: Callable[[], Target],
        cache: Cache | None = None,
        *,
        remembers: bool = True,
    ) -> None:
        self.layout = layout
        self.locate = locate
        self.cache = cache
        self.conditions: Doc = {}
        self.can_buffer = True
        self._remembers = remembers
        # Held from a command until the cache shows it, so that a fetch cannot count it twice.
        self.lock: AbstractContextManager[Any] = _UNLOCKED
        if remembers:
            self.lock = RLock()
            _locked_places.add(self)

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
        """Return the document's id once its buffered writes are in; `None` if it is yet to be."""
        target = self.locate()
        buffer.settle(target.home)
        return (target.key if "_id" in target.key else target.find({"_id": 1}) or {}).get("_id")

    def add(self, start: int, amount: Amount, keys: Sequence[Row], seconds: float | None) -> None:
        """Add an amount to a slot: through the buffer in a block or given `seconds`, else now."""
        block = buffer.current_block.get()
        if block is not None and not block.open:
            block = None
        if (block is None and seconds is None) or not self.can_buffer:
            self.add_now(start, amount, keys)
            return

        target = self.locate()
        lane = buffer.lane_of(target.home)
        with self.lock:
            lane.add(target, self.layout, start, amount, keys)
            if self.cache is not None:
                try:
                    self.cache.buffered[start] += amount
                except KeyError:
                    self.cache.buffered[start] = amount
        if block is not None:
            block.lanes.add(lane)
            if not block.open:  # Another thread ended the block just now.
                lane.flush_within(0)
        elif seconds is not None and seconds < lane.timer_seconds:
            lane.flush_within(seconds)

    def add_now(
        self, start: int, amount: Amount, keys: Sequence[Row], read: Span | None = None
    ) -> Timeline | None:
        """Add an amount in one update. Given `read`, return that span as the update left it."""
        target, layout = self.locate(), self.layout
        addition, update = single_write(layout, start, amount)
        returned = None
        if read is not None:
            returned = projection(layout, read.utc_days)
        elif keys and "_id" not in target.key:
            returned = {"_id": 1}
        if keys:
            target.home.prepare_rows()

        with self.lock:
            if read is not None:
                buffer.settle(target.home)
            document = target.update(self.conditions, update, returned, create=True)
            if document is None:
                raise self._missing(target)
            if read is not None:
                self._absorb(document, read.utc_days)
            elif self.cache is not None:
                self.cache.add(addition)

        if keys:
            with _after_total(target, "adding to its aggregate rows"):
                owner_id = document.get("_id", target.key.get("_id"))
                rows.add(target.home, owner_id, keys, update)
        timeline = None
        if read is not None:
            with _after_total(target, "reading the day back"), self.lock:
                days = read.utc_days
                timeline = self._timeline(Cache(layout, layout.holder(document), days), days)
        if layout.keep_days is not None:
            with self.lock:
                keep_up(layout, [(target, [start])], cache=self.cache)
        return timeline

    def replace(
        self, span: Span, value: Number | None, keys: Sequence[Row] = (), *, every_row: bool = False
    ) -> None:
        """Replace a span with a value or nothing: in the total, and in some rows or in all."""
        target, layout = self.locate(), self.layout
        home, change = target.home, Replacement(layout, span, value)
        if keys:
            home.prepare_rows()
        with self.lock:
            buffer.settle(home)
            document = change.apply(target, self.conditions)
            if document is None:
                if target.on_insert is not None:
                    return
                raise self._missing(target)
            self._absorb(document, span.utc_days)

        owner_id = document["_id"]
        archived = layout.keep_days is not None or layout.history in layout.holder(document)
        with _after_total(target, "changing its aggregate rows and its history"):
            if keys:
                rows.set_value(home, owner_id, keys, change)
            if every_row:
                rows.replace(home, rows.selector(home, owner_id), change, archived=archived)
            if archived:
                history.sweep(target, owner_id, layout, span)
            if every_row and value is None:
                rows.drop_emptied(home, rows.selector(home, owner_id), layout)
        if layout.keep_days is not None and value is not None:
            with self.lock:
                keep_up(layout, [(target, [span.start])], cache=self.cache)

    def clear_rows(self, ns: str, key: str | None) -> None:
        """Forget one aggregate's keys, or one of them. The total stays."""
        if (owner_id := self.owner_id()) is not None:
            target = self.locate()
            query = rows.selector(target.home, owner_id, ns, key)
            rows.replace(
                target.home, query, Replacement(self.layout, FOREVER, None), archived=False
            )
            history.sweep(target, owner_id, self.layout, FOREVER)
            rows.drop_emptied(target.home, query, self.layout)

    def _others(self, cache: Cache) -> tuple[Hashes, ...]:
        """Return the hashes that count besides the cache's own."""
        return ()

    def _missing(self, target: Target) -> TrackingError:
        """Explain why an update matched nothing."""
        return target.missing()

    def _load(self, days: range) -> Cache:
        cache = self.cache
        return cache if cache is not None and cache.covers(days) else self._fetch(days)

    def _fetch(self, days: range) -> Cache:
        target = self.locate()
        buffer.settle(target.home)
        days = ALL_DAYS if self._remembers else loaded_days(days)
        document = target.find(projection(self.layout, days))
        if document is None and target.on_insert is None:
            raise target.missing()
        holder = self.layout.holder(document or {})
        if document and self.layout.main not in holder and days != ALL_DAYS:
            return self._fetch(ALL_DAYS)  # A path into a corrupt scalar also comes back absent.
        cache = Cache(self.layout, holder, days)
        if self._remembers:
            self.cache = cache
        return cache

    def _timeline(self, cache: Cache, days: range, parts: bool = True) -> Timeline:
        for _ in range(history.ATTEMPTS):
            if wanted := [e for e in cache.listed(days) if e["id"] not in cache.chunks]:
                chunks = history.fetch(self.locate().home, self.owner_id(), wanted)
                if chunks is None:  # They were replaced after the list was read.
                    cache = self._fetch(days)
                    continue
                cache.chunks.update((chunk["_id"], Hashes(self.layout, chunk)) for chunk in chunks)
            return cache.timeline(days, parts, *self._others(cache))
        raise history.lost(self.locate().home, self.layout)

    def _absorb(self, document: Doc, days: range) -> None:
        cache, self.cache = self.cache, None
        holder = self.layout.holder(document)
        if days == ALL_DAYS and self._remembers:
            self.cache = Cache(self.layout, holder)
        elif cache is not None:
            with suppress(CorruptDataError):
                self.cache = cache if cache.absorb(holder, days) else None


@contextmanager
def _after_total(target: Target, step: str) -> Iterator[None]:
    try:
        yield
    except (PyMongoError, TrackingError) as error:
        raise PartialWriteError(
            f"The total of {target.label} was changed, but {step} failed. Repeating a set or an "
            f"erase completes it; repeating an add counts the total twice. The cause: {error}"
        ) from error


_locked_places: WeakSet[Place] = WeakSet()


def _renew_locks() -> None:
    """A forked child lacks the threads that held these locks."""
    for place in list(_locked_places):
        place.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
