"""The encoding of slots that a log and a pack share.

Encoded slots are three lists, any of which may be missing:

    {"integers": [b"..."], "floats": [b"..."], "sketches": [{"start": 1798711200, ...}]}

The first two have binary strings of *records*. A record is the start of a slot and one of the
slot's values. A slot may appear any number of times, and its amount is the sum of its appearances.
The records of a pack are in time order.
"""

from __future__ import annotations

import sys
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from struct import Struct
from typing import NamedTuple, cast

import bson

from ..._results.timeline import Amount, Number, add_up
from ..._time.spans import Span
from ..values.bson_values import Doc
from ..writing.write import Amounts
from .codec import SketchCodec

_RECORDS = {"integers": Struct("<qq"), "floats": Struct("<qd")}
_BYTES_PER_RECORD = 16
LISTS = (*_RECORDS, "sketches")


def encode(codec: SketchCodec, amounts: Amounts) -> Doc:
    """Return the three lists for some slots, without the lists that would be empty."""
    lists: Doc = {}
    for start, amount in amounts.items():
        values = codec.to_values(amount)
        if values is None:
            lists.setdefault("sketches", []).append({"start": start, **codec.to_fields(amount)})
            continue
        for value in values:
            name = "floats" if isinstance(value, float) else "integers"
            lists.setdefault(name, []).append(_RECORDS[name].pack(start, value))
    for name in _RECORDS:
        if name in lists:
            lists[name] = [b"".join(lists[name])]
    return lists


def encoded_size(codec: SketchCodec, amount: Amount) -> int:
    """Return about how many bytes `encode` takes for one slot."""
    values = codec.to_values(amount)
    if values is None:
        return len(bson.encode(codec.to_fields(amount)))
    return len(values) * _BYTES_PER_RECORD


def portions(codec: SketchCodec, amounts: Amounts, most_bytes: int) -> Iterator[Amounts]:
    """Yield some slots in time order, in portions whose encoded size is limited."""
    portion: Amounts = {}
    size = 0
    for start in sorted(amounts):
        slot_size = encoded_size(codec, amounts[start])
        if portion and size + slot_size > most_bytes:
            yield portion
            portion, size = {}, 0
        portion[start] = amounts[start]
        size += slot_size
    if portion:
        yield portion


class _Column(NamedTuple):
    """Values in time order, and the start of each value's slot."""

    starts: Sequence[int]
    values: Sequence[Number]

    def within(self, span: Span) -> _Column:
        low, high = bisect_left(self.starts, span.start), bisect_left(self.starts, span.end)
        return _Column(self.starts[low:high], self.values[low:high])


def _decode_records(name: str, records: bytes, *, is_in_order: bool) -> _Column:
    if not is_in_order:
        return _Column(*zip(*sorted(_RECORDS[name].iter_unpack(records)), strict=True))
    # An array makes no Python object for a value until that value is used.
    starts, values = array("q", records), array(_RECORDS[name].format[-1], records)
    if sys.byteorder == "big":
        starts.byteswap()
        values.byteswap()
    return _Column(starts[0::2], values[1::2])


class Contents:
    """Decoded slots, in any order. Values stay bare until it is known which belong together."""

    __slots__ = ("_codec", "_columns", "_sketches")

    def __init__(self, codec: SketchCodec) -> None:
        self._codec = codec
        self._columns: list[_Column] = []
        self._sketches: list[tuple[int, Amount]] = []  # Each with the start of its slot.

    def add_encoded(self, lists: Doc, span: Span, *, is_in_order: bool) -> None:
        """Decode the slots that start in a span. Raise a built-in error if they are corrupt."""
        for name in _RECORDS:
            records = b"".join(lists.get(name, ()))
            if len(records) % _BYTES_PER_RECORD:
                raise ValueError(f"its {name} end in the middle of a record")
            if records:
                column = _decode_records(name, records, is_in_order=is_in_order)
                self._columns.append(column.within(span))
        for sketch in lists.get("sketches", ()):
            if span.start <= sketch["start"] < span.end:
                self.add_sketch(int(sketch["start"]), sketch)

    def add_sketch(self, start: int, fields: Doc) -> None:
        self._sketches.append((start, self._codec.from_fields(fields)))

    def starts(self) -> set[int]:
        starts = {start for start, _ in self._sketches}
        return starts.union(*(column.starts for column in self._columns))

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. Return `None` if the span has no slots."""
        values: list[Number] = []
        for column in self._columns:
            values += column.within(span).values
        amounts = [amount for start, amount in self._sketches if span.start <= start < span.end]
        if values:
            amounts.insert(0, self._codec.from_values(values))
        return add_up(amounts)

    def by_slot(self, place_of: Callable[[int], int | None] = int) -> Amounts:
        """Return the amount of each slot.

        Given a slot's start, `place_of` returns the start at which to count the slot, or `None` to
        leave the slot out.
        """
        by_start: dict[int, list[Number]] = defaultdict(list)
        for column in self._columns:
            for start, value in zip(column.starts, column.values, strict=True):
                by_start[start].append(value)
        by_place: dict[int, list[Number]] = defaultdict(list)
        for start, values in by_start.items():
            if (place := place_of(start)) is not None:
                by_place[place] += values

        amounts = {place: self._codec.from_values(values) for place, values in by_place.items()}
        sketches_by_place = defaultdict(list)
        for start, amount in self._sketches:
            if (place := place_of(start)) is not None:
                sketches_by_place[place].append(amount)
        for place, sketches in sketches_by_place.items():
            amounts[place] = cast("Amount", add_up([amounts.get(place), *sketches]))
        return amounts
