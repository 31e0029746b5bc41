"""The fields that one tracker is stored in, and how amounts are added to those fields.

A counter named `visits` that counted 3 at 12:00 UTC on 15 June 2025 is stored as:

    {"visits_data": {"20254": {"12": 3}}}

The value of `visits_data` is a *hash*, which is the word of the Ruby gem Trackoid for a nested
document. The keys of a hash are UTC days, numbered from 1 January 1970. Each day has *cells*, such
as `"12": 3`. The tracker's codec decides which hashes there are, and what their cells look like.

An *addition* is a holder with only the amounts that are to be added to another holder. Since both
have the same shape, one piece of code serves a write, a flush, a migration and the return of
archived days.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple

from bson import Decimal128

from ..._results.timeline import Amount, Figure
from ..._time.spans import ALL_DAYS, DAY, MINUTE, MINUTES_PER_DAY
from ...errors import InputError
from ..values.bson_values import INT64, Doc, storable
from .codec import NOTHING, Codec, Holder
from .request import Request

# The owner's field that has an entry for each embedded document with trackers.
CHILDREN = "_tracked_children"
# The field in which buffers record their last write to a document, so that a retry counts once.
WRITERS = "_tracked_writers"
# A projection has a path for each day that it wants. For a longer range, it fetches whole hashes.
_MAX_PROJECTED_DAYS = 400


def loaded_days(days: range) -> range:
    """Return the UTC days that a query really fetches when it is asked for a range of days."""
    return days if len(days) <= _MAX_PROJECTED_DAYS else ALL_DAYS


class TotalField(NamedTuple):
    """The application's own field that a counter keeps equal to its sum, from `total_field=`."""

    name: str  # The name of the model's attribute.
    path: str  # The name of the stored field.
    type: type[int] | type[float] | type[Decimal]

    def stored(self, amount: Figure) -> object:
        """Return an amount in the BSON type of the field."""
        return storable(self.type(amount))

    def value_in(self, document: Doc) -> object:
        """Return the field's value in a stored document, in the type that an instance has."""
        stored = document.get(self.path) or 0
        return self.type(stored.to_decimal() if isinstance(stored, Decimal128) else stored)

    def can_hold(self, amount: Figure) -> bool:
        """Return whether the field can hold an amount exactly."""
        if self.type is int and not -INT64 <= amount < INT64:
            return False
        return self.type(amount) == amount

    @property
    def remedy(self) -> str:
        """The advice that an error gives about an amount that the field cannot hold."""
        return "Make it a FloatField" if self.type is int else "Make it an IntField"

    def check(self, amount: Figure) -> None:
        """Raise `InputError` unless the field can hold an amount exactly."""
        if not self.can_hold(amount):
            raise InputError(
                f"The total field {self.name} cannot hold {amount}, so nothing was written. "
                f"{self.remedy}, or round the amount."
            )


class TrackerFormat:
    """The names of one tracker's stored fields, and the projections and updates that use them.

    Args:
        name: The tracker's name, with which the name of each of its fields begins.
        codecs: How amounts are stored. Writes use the first codec, and reads combine them all. A
            sketch has no codecs here, because it keeps no amounts in its owner.
        keep_days: How many days stay in a holder when older days are archived. `None` if the
            tracker never archives.
        by_size: Whether old days are archived only once the holder is large, as with
            `keep_days="auto"`.
        child: For a tracker of an embedded document, the key of that child's entry in `CHILDREN`.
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
        self.by_size = by_size
        self.child = child
        self.total_field: TotalField | None = None  # It is set once the model's fields are known.

        # The names of fields, as they appear in a holder.

        # Maps the field of each hash to the codec that reads and writes the hash.
        self.hashes = {field: codec for codec in codecs for field in codec.hashes}
        # The first hash, which every write adds to. A sketch has no hash, and gets only a name.
        self.main = next(iter(self.hashes), f"{name}_sketches")
        # The list of the holder's archived chunks, and the revision of that list.
        self.history = f"{name}_history"
        # Set once the counts that Trackoid kept inside a child have moved to the child's entry.
        self.adopted = f"{name}_adopted"
        # The range of days that an instance or a pickle has, if it lacks the rest. Never stored.
        self.window = f"{name}_window"
        # The record of what `merge` has added from other documents.
        self.merged = f"{name}_merged"
        # The ledger of `once` keys.
        once = f"{name}_once"
        # The fields that say whether some of the amounts are elsewhere. Every read fetches them.
        self.location_fields = (self.history,) if child is None else (self.history, self.adopted)
        self.fields = (*self.hashes, *self.location_fields, self.window, self.merged, once)

        # The dotted paths from the top of the stored document. Only a child's have a prefix.

        self.prefix = "" if child is None else f"{CHILDREN}.{child}."
        self.path = self.prefix + name  # It identifies the tracker, and is not a field.
        self.main_path = self.prefix + self.main
        self.merged_path = self.prefix + self.merged
        self.once_path = self.prefix + once
        self.history_path = self.prefix + self.history
        self.chunks_path = f"{self.history_path}.chunks"
        self.rev_path = f"{self.history_path}.rev"

    @cached_property
    def codec(self) -> Codec:
        """The codec that writes use."""
        return self.codecs[0]

    @property
    def is_in_owner(self) -> bool:
        """Whether the amounts are kept in the owner and its rows. This is `False` for a sketch."""
        return bool(self.hashes)

    @property
    def can_archive(self) -> bool:
        """Whether anything ever moves to the history. A sketch has no option against that."""
        return self.keep_days is not None or not self.is_in_owner

    @property
    def by_age(self) -> bool:
        """Whether old days are archived whatever the holder's size, as with `keep_days=90`."""
        return self.keep_days is not None and not self.by_size

    def for_child(self, child: str) -> TrackerFormat:
        """Return the format of the same tracker in the entry of one embedded document."""
        return TrackerFormat(self.name, self.codecs, self.keep_days, self.by_size, child)

    def first_kept_day(self) -> int:
        """Return the first UTC day not to archive, so that `keep_days` days stay in any zone."""
        assert self.keep_days is not None
        return int(time.time() // DAY) - self.keep_days

    # Reading

    def holder(self, document: Holder) -> Doc:
        """Return a new dict with only this tracker's fields, out of a stored document."""
        if self.child is not None:
            document = document.get(CHILDREN, NOTHING).get(self.child, NOTHING)
        return {field: document[field] for field in self.fields if field in document}

    def days(self, holder: Holder) -> Iterator[tuple[str, str, Holder]]:
        """Yield `(the hash's field, the day's key, the day's cells)` for each day of each hash."""
        for field in self.hashes:
            if field in holder:
                for day, cells in holder[field].items():
                    yield field, day, cells

    def empty_filter(self) -> Doc:
        """Return a filter for a holder that has an empty main hash and no archived days."""
        return {self.main_path: {}, f"{self.chunks_path}.0": {"$exists": False}}

    def projection(self, days: range = ALL_DAYS) -> Doc:
        """Return a projection of everything that a read of a range of UTC days needs."""
        return dict.fromkeys(_projected_paths(self, (days,), (days,)), 1)

    def projection_of_day(self, day: int) -> Doc:
        """Return a projection of one UTC day, for a reader that has already checked the holder.

        `projection` also fetches the keys that `Codec.check` looks at, which this leaves out.
        """
        day_paths = [f"{field}.{day}" for field in self.hashes]
        return {self.prefix + path: 1 for path in (*self.location_fields, *day_paths)}

    def projection_for(self, request: Request) -> Doc:
        """Return a projection of a request's days, with parts of hours only where it needs them."""
        ranges = tuple(span.utc_days for span in request.spans)
        sub_hour_ranges = [range(day, day + 1) for day in request.cut_days]
        if request.slots is not None and request.sub_hour:
            sub_hour_ranges.append(request.slots.utc_days)
        return dict.fromkeys(_projected_paths(self, ranges, tuple(sub_hour_ranges)), 1)

    # Adding

    def encode(self, amounts: Mapping[int, Amount]) -> Doc:
        """Return the addition for amounts that are given by the starts of their slots."""
        addition: Doc = {}
        for start, amount in amounts.items():
            day, minute = divmod(start // MINUTE, MINUTES_PER_DAY)
            encoded_slot = self.codec.encode(str(day), minute, amount)
            if addition:
                self.merge(addition, encoded_slot)
            else:
                addition = encoded_slot
        return addition

    def extend_update(self, update: Doc, addition: Holder) -> Doc:
        """Add to `update` the operators that apply an addition on the server. Return `update`."""
        # If a corrupt document has an array in place of a hash or a day, `$inc` takes the numeric
        # key for an index and pads the array with nulls. To prevent that, the update also pulls
        # from the key "array_check", which never exists. That does nothing in a hash, and fails the
        # whole update in an array. A filter would lose the server's fast path for `_id`.
        pulls = update.setdefault("$pull", {})
        for field, day, cells in self.days(addition):
            day_path = f"{self.prefix}{field}.{day}"
            pulls[f"{self.prefix}{field}.array_check"] = 1
            pulls[f"{day_path}.array_check"] = 1
            for cell_key, cell in cells.items():
                self.hashes[field].extend_update(update, f"{day_path}.{cell_key}", cell)
        return update

    def merge(self, holder: Doc, addition: Holder) -> None:
        """Apply an addition to a holder in memory, with the same result as on the server.

        A day that changes is replaced with a new dict, so copies of the holder can share days.
        """
        for field, day, added_cells in self.days(addition):
            stored_days = holder.setdefault(field, {})
            merge_cells = self.hashes[field].merge_cells
            cells = {**stored_days.get(day, NOTHING)}
            for key, added in added_cells.items():
                cells[key] = merge_cells(cells[key], added) if key in cells else added
            stored_days[day] = cells

    def merged_copy(self, holder: Holder, additions: Iterable[Holder]) -> Doc:
        """Return a copy of a holder with additions applied. The original does not change."""
        copy = dict(holder)
        for field in self.hashes.keys() & copy:
            copy[field] = dict(copy[field].items())
        for addition in additions:
            self.merge(copy, addition)
        return copy

    def with_days(self, holder: Holder, newer: Holder, days: range) -> Doc:
        """Return a copy of a holder in which a range of UTC days is as a newer read has it."""
        copy = dict(holder)
        for field in self.hashes:
            new_days = {
                day: cells for day, cells in newer.get(field, NOTHING).items() if int(day) in days
            }
            # A day that is in both keeps its position when `new_days` overwrites it. So the days
            # stay in the server's order, which matters because a quota's guard compares the hash.
            old_days = {
                day: cells
                for day, cells in copy.pop(field, NOTHING).items()
                if day in new_days or int(day) not in days
            }
            combined = old_days | new_days
            if combined or field == self.main:
                copy[field] = combined
        return copy


@lru_cache(maxsize=256)
def _projected_paths(
    fmt: TrackerFormat, ranges: tuple[range, ...], sub_hour_ranges: tuple[range, ...]
) -> tuple[str, ...]:
    """Return the paths to fetch for ranges of UTC days. For a long range, a hash comes whole.

    A hash that holds only parts of hours is fetched for `sub_hour_ranges`, and not for `ranges`.
    """
    paths = list(fmt.location_fields)
    for field, codec in fmt.hashes.items():
        wanted_ranges = sub_hour_ranges if field in codec.sub_hour_hashes else ranges
        if any(loaded_days(days) == ALL_DAYS for days in wanted_ranges):
            paths.append(field)
        else:
            for days in wanted_ranges:
                paths += [f"{field}.{day}" for day in codec.days_to_load(field, days)]
    return tuple(fmt.prefix + path for path in paths)
