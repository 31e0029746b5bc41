"""The encoding of slots that a log and a pack share.

Encoded slots are three lists, any of which may be missing:

    {"integers": [b"..."], "floats": [b"..."], "sketches": [{"start": 1798711200, ...}]}

The first two have binary strings of *records*. A record is the start of a slot and one of the
slot's values. A slot may appear any number of times, and its amount is the sum of its appearances.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from struct import Struct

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


class Contents:
    """Decoded slots, in any order. Values stay bare until it is known which belong together."""

    __slots__ = ("_codec", "sketches", "values")

    def __init__(self, codec: SketchCodec) -> None:
        self._codec = codec
        # Each item of both lists begins with the start of its slot.
        self.values: list[tuple[int, Number]] = []
        self.sketches: list[tuple[int, Amount]] = []

    def add_encoded(self, lists: Doc, span: Span) -> None:
        """Decode the slots that start in a span. Raise a built-in error if they are corrupt."""
        low, high = span
        for name, record in _RECORDS.items():
            if name in lists:
                records = record.iter_unpack(b"".join(lists[name]))
                self.values += [each for each in records if low <= each[0] < high]
        for sketch in lists.get("sketches", ()):
            if low <= sketch["start"] < high:
                self.add_sketch(int(sketch["start"]), sketch)

    def add_sketch(self, start: int, fields: Doc) -> None:
        self.sketches.append((start, self._codec.from_fields(fields)))

    def starts(self) -> set[int]:
        return {start for start, _ in self.values} | {start for start, _ in self.sketches}

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. Return `None` if the span has no slots."""
        low, high = span
        values = [value for start, value in self.values if low <= start < high]
        amounts = [amount for start, amount in self.sketches if low <= start < high]
        if values:
            amounts.append(self._codec.from_values(values))
        return add_up(amounts)

    def by_slot(self, place_of: Callable[[int], int | None] = int) -> Amounts:
        """Return the amount of each slot.

        Given a slot's start, `place_of` returns the start at which to count the slot, or `None` to
        leave the slot out.
        """
        by_start: dict[int, list[Number]] = defaultdict(list)
        for start, value in self.values:
            by_start[start].append(value)
        by_place: dict[int, list[Number]] = defaultdict(list)
        for start, values in by_start.items():
            if (place := place_of(start)) is not None:
                by_place[place] += values

        amounts = {place: self._codec.from_values(values) for place, values in by_place.items()}
        for start, amount in self.sketches:
            if (place := place_of(start)) is not None:
                amounts[place] = amounts[place] + amount if place in amounts else amount
        return amounts
