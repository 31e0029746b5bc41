"""The fields that one tracker is stored in, and how amounts are added to them.

A *holder* is a mapping with those fields: a document, an aggregate row, a child's entry or a chunk
of history. What a write adds has the same shape, so one piece of code serves a write, a flush, a
migration and the return of archived days.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple

from bson import Decimal128

from .._results.timeline import Amount, Number
from .._time.spans import ALL_DAYS, DAY, MINUTE, MINUTES_A_DAY
from ..errors import InputError
from .codec import NOTHING, Codec, Holder
from .documents import INT64, Doc, storable
from .request import Request

CHILDREN = "_tracked_children"
WRITERS = "_tracked_writers"
# A projection names each day that it wants, so a longer range takes its hashes whole.
_MOST_NAMED_DAYS = 400


def loaded_days(days: range) -> range:
    """Return the days that a projection of some days brings."""
    return days if len(days) <= _MOST_NAMED_DAYS else ALL_DAYS


class TotalField(NamedTuple):
    """The user's own field that a counter keeps in step with its sum."""

    name: str  # The attribute's name.
    path: str  # The stored name.
    type: type[int] | type[float] | type[Decimal]

    def stored(self, amount: Number) -> object:
        """Return an amount as the field stores it."""
        return storable(self.type(amount))

    def value_in(self, document: Doc) -> object:
        """Return the field of a stored document as an instance has it."""
        stored = document.get(self.path) or 0
        return self.type(stored.to_decimal() if isinstance(stored, Decimal128) else stored)

    def can_hold(self, amount: Number) -> bool:
        if self.type is int and not -INT64 <= amount < INT64:
            return False
        return self.type(amount) == amount

    @property
    def remedy(self) -> str:
        """What to do about an amount that the field cannot hold."""
        return "Make it a FloatField" if self.type is int else "Make it an IntField"

    def check(self, amount: Number) -> None:
        if not self.can_hold(amount):
            raise InputError(
                f"The total field {self.name} cannot hold {amount}, so nothing was written. "
                f"{self.remedy}, or round the amount."
            )


class TrackerFormat:
    """Writes go to the first of `codecs`, and reads merge all. `child` names a child's entry.

    A tracker that stores nothing in its owner has no codecs.
    """

    def __init__(
        self,
        name: str,
        codecs: Sequence[Codec],
        keep_days: int | None,
        by_size: bool = False,
        child: str | None = None,
    ) -> None:
        self.name = name
        self.codecs = codecs
        self.keep_days = keep_days
        self.by_size = by_size  # Whether older days move only once the holder is large.
        self.child = child
        self.total_field: TotalField | None = None  # Set once the model's fields are known.

        self.hashes = {hash_: codec for codec in codecs for hash_ in codec.hashes}
        self.main = next(iter(self.hashes), f"{name}_sketches")
        self.history = f"{name}_history"
        self.adopted = f"{name}_adopted"
        # The fields that say where else this tracker's amounts are.
        self.marks = (self.history,) if child is None else (self.history, self.adopted)
        # Never stored: an instance or a pickle that has only some days says in it which.
        self.window = f"{name}_window"
        self.merged = f"{name}_merged"
        self.fields = (*self.hashes, *self.marks, self.window, self.merged, f"{name}_once")

        self.prefix = "" if child is None else f"{CHILDREN}.{child}."
        self.path = self.prefix + name
        self.main_path = self.prefix + self.main
        self.merged_path = self.prefix + self.merged
        self.once_path = f"{self.prefix}{name}_once"
        self.chunks_path = f"{self.prefix}{self.history}.chunks"
        self.rev_path = f"{self.prefix}{self.history}.rev"

    @cached_property
    def codec(self) -> Codec:
        return self.codecs[0]

    @property
    def by_age(self) -> bool:
        return self.keep_days is not None and not self.by_size

    def under(self, child: str) -> TrackerFormat:
        return TrackerFormat(self.name, self.codecs, self.keep_days, self.by_size, child)

    def first_kept_day(self) -> int:
        """Return the first UTC day to keep, so that `keep_days` local days stay in any zone."""
        assert self.keep_days is not None
        return int(time.time() // DAY) - self.keep_days

    def empty_filter(self) -> Doc:
        """Match a holder whose main hash is empty, and that has no archived days."""
        return {self.main_path: {}, f"{self.chunks_path}.0": {"$exists": False}}

    def holder(self, document: Holder) -> Doc:
        """Pick this tracker's fields out of a stored document."""
        if self.child is not None:
            document = document.get(CHILDREN, NOTHING).get(self.child, NOTHING)
        return {field: document[field] for field in self.fields if field in document}

    def projection(self, days: range = ALL_DAYS) -> Doc:
        """Project what the tracker stores for `loaded_days(days)`."""
        return dict.fromkeys(_paths(self, (days,), (days,)), 1)

    def projection_of_day(self, day: int) -> Doc:
        """Project one day alone, for a reader that has already checked the rest of the hashes."""
        paths = (*self.marks, *(f"{hash_}.{day}" for hash_ in self.hashes))
        return {self.prefix + path: 1 for path in paths}

    def projection_for(self, request: Request) -> Doc:
        """Project only what answers a request: its days, and the parts of hours that it cuts."""
        cut = [range(day, day + 1) for day in request.cut_days]
        if request.slots is not None and request.sub_hour:
            cut.append(request.slots.utc_days)
        days = tuple(span.utc_days for span in request.spans)
        return dict.fromkeys(_paths(self, days, tuple(cut)), 1)

    def encode(self, amounts: Mapping[int, Amount]) -> Doc:
        """Return a holder with some amounts, given by the starts of their slots."""
        holder: Doc = {}
        for start, amount in amounts.items():
            day, minute = divmod(start // MINUTE, MINUTES_A_DAY)
            one = self.codec.encode(str(day), minute, amount)
            if holder:
                self.merge(holder, one)
            else:
                holder = one
        return holder

    def merge(self, holder: Doc, addition: Holder) -> None:
        """Do to `holder` what `addition` does on the server. Days are replaced, never edited."""
        for hash_, day, cells in self.days(addition):
            days, merge = holder.setdefault(hash_, {}), self.hashes[hash_].merge_cells
            merged = {**days.get(day, NOTHING)}
            for cell, new in cells.items():
                merged[cell] = merge(merged[cell], new) if cell in merged else new
            days[day] = merged

    def merged_copy(self, holder: Holder, additions: Iterable[Holder]) -> Doc:
        """Return a holder with some additions merged in, and leave the original as it is."""
        copy = dict(holder)
        for hash_ in self.hashes.keys() & copy:
            copy[hash_] = dict(copy[hash_].items())
        for addition in additions:
            self.merge(copy, addition)
        return copy

    def with_days(self, holder: Holder, newer: Holder, days: range) -> Doc:
        """Return a copy of a holder in which some days are as a newer read has them."""
        copy = dict(holder)
        for hash_ in self.hashes:
            new = {d: cells for d, cells in newer.get(hash_, NOTHING).items() if int(d) in days}
            old = copy.pop(hash_, NOTHING).items()
            # The days stay in the server's order, which a quota's guard compares.
            merged = {d: cells for d, cells in old if d in new or int(d) not in days} | new
            if merged or hash_ == self.main:
                copy[hash_] = merged
        return copy

    def extend_update(self, update: Doc, addition: Holder) -> Doc:
        """Extend an update so that it adds `addition` to what is stored, and return it."""
        guards = update.setdefault("$pull", {})
        for hash_, day, cells in self.days(addition):
            # Through a corrupt array, `$inc` would pad it with nulls. Pulling from a key that is
            # never there does nothing in a hash and fails in an array, and unlike a condition in
            # the filter it keeps the server's fast path for `_id`.
            path = f"{self.prefix}{hash_}.{day}"
            guards[f"{self.prefix}{hash_}.guard"] = guards[f"{path}.guard"] = 1
            for cell, new in cells.items():
                self.hashes[hash_].extend_update(update, f"{path}.{cell}", new)
        return update

    def days(self, holder: Holder) -> Iterator[tuple[str, str, Holder]]:
        """Yield the hash's field, the day's key and the day's cells, for each day in each hash."""
        for hash_ in self.hashes:
            if hash_ in holder:
                for day, cells in holder[hash_].items():
                    yield hash_, day, cells


@lru_cache(maxsize=256)
def _paths(
    fmt: TrackerFormat, ranges: tuple[range, ...], sub_hour_ranges: tuple[range, ...]
) -> tuple[str, ...]:
    """Return the paths of some ranges of days. A hash comes whole if a range of it is long."""
    paths = [*fmt.marks]
    for hash_, codec in fmt.hashes.items():
        wanted = sub_hour_ranges if hash_ in codec.sub_hour_hashes else ranges
        if ALL_DAYS in map(loaded_days, wanted):
            paths.append(hash_)
        else:
            for days in wanted:
                paths += [f"{hash_}.{day}" for day in codec.days_to_load(hash_, days)]
    return tuple(fmt.prefix + path for path in paths)
