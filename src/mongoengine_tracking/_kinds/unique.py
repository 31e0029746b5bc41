"""Unique counts: an amount is a set of hashed ids, folded into HyperLogLog sketches as it grows."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NoReturn

from .._api.declarations import Declared, MonthStart, TimezoneOption
from .._api.keys import nonempty_key
from .._api.kind import Kind, writer
from .._api.tracker import Tracker
from .._results.day import Day, Piece
from .._results.series import Series
from .._storage.codec import Holder
from .._storage.documents import Doc
from .._storage.sketches import InSlots, SketchCodec
from .._time.moments import When
from ..errors import DeclarationError, UsageError

_LG_K = 14  # A standard error of 0.81%, in 8 kB.
# How many hashes may wait beside the sketch: in a stored slot, and in memory.
_MOST_STORED, _MOST_HELD = 64, 512


@cache
def _library() -> Any:
    try:
        import datasketches
    except ImportError as error:
        raise DeclarationError(
            "unique() needs datasketches, which comes with the 'unique' extra: "
            "install mongoengine-tracking[unique]."
        ) from error
    return datasketches


class Ids:
    """Some ids: those in `hashes`, and those in any of `sketches`. Adding is their union."""

    __slots__ = ("hashes", "sketches")

    def __init__(self, hashes: set[int], sketches: tuple[bytes, ...] = ()) -> None:
        self.hashes = hashes
        self.sketches = sketches

    def __repr__(self) -> str:
        return f"{self.count()} ids"

    def __iter__(self) -> Iterator[int | bytes]:
        """Yield all that is held, for the digest by which `merge` notices a change."""
        yield from self.hashes
        yield from self.sketches

    def __copy__(self) -> Ids:
        return Ids(set(self.hashes), self.sketches)

    def __add__(self, other: Ids) -> Ids:
        return copy(self).__iadd__(other)

    def __iadd__(self, other: Ids) -> Ids:
        self.hashes |= other.hashes
        self.sketches += other.sketches
        if len(self.hashes) > _MOST_HELD or len(self.sketches) > 4:
            self.hashes, self.sketches = set(), (self.folded(),)
        return self

    def folded(self) -> bytes:
        return bytes(_union([self]).get_result(_library().HLL_4).serialize_compact())

    def count(self) -> int:
        return _count([self])


def _union(several: Iterable[Ids]) -> Any:
    library = _library()
    union = library.hll_union(_LG_K)
    for ids in several:
        for sketch in ids.sketches:
            union.update(library.hll_sketch.deserialize(sketch))
        for hashed in ids.hashes:
            union.update(hashed)
    return union


def _count(several: Iterable[Ids]) -> int:
    union = _union(several)
    union.update(union.get_result())  # Until it has merged, its estimate depends on the order.
    return round(float(union.get_estimate()))


class _Codec(SketchCodec):
    fields = ("hashes", "sketches")
    crowded = {
        "$or": [{f"hashes.{_MOST_STORED}": {"$exists": True}}, {"sketches.1": {"$exists": True}}]
    }

    def of_values(self, values: Sequence[int]) -> Ids:
        return Ids(set(values))

    def update(self, amount: Ids) -> Doc:
        if len(amount.hashes) > _MOST_STORED or len(amount.sketches) > 1:
            amount = Ids(set(), (amount.folded(),))
        fields = {"hashes": list(amount.hashes), "sketches": list(amount.sketches)}
        return {"$addToSet": {field: {"$each": new} for field, new in fields.items() if new}}

    def amount(self, fields: Holder) -> Ids:
        ids = Ids(
            set(map(int.__int__, fields.get("hashes", ()))), tuple(fields.get("sketches", ()))
        )
        for sketch in ids.sketches:
            if _library().hll_sketch.deserialize(sketch).lg_config_k != _LG_K:
                raise ValueError("it is a sketch of another size")
        return ids

    def compacted(self, slot: Doc) -> tuple[list[Doc], Doc]:
        """Swap what was read for its sketch. Whatever was added meanwhile stays."""
        read = {field: slot.get(field, []) for field in self.fields}
        left = {f: {"$setDifference": [{"$ifNull": [f"${f}", []]}, read[f]]} for f in read}
        sketches = {"$setUnion": [left["sketches"], [self.amount(slot).folded()]]}
        # Not after an erase, or after another compaction, which would leave two sketches.
        still_there = {field: {"$all": values} for field, values in read.items() if values}
        return [{"$set": {**left, "sketches": sketches}}], still_there

    def weight(self, amount: Ids) -> int:
        return len(amount.hashes) + _MOST_STORED * len(amount.sketches)


class Distinct(Day):
    """How many different ids a day, or another bucket, has."""

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Any:
        several = [ids for piece in pieces for ids in piece[2]]
        return cls._new(_count(several) if several else 0, date, pieces)


if not TYPE_CHECKING:

    class IntDistinct(Distinct, int): ...


class UniqueSeries(Series[Day]):
    _day = Distinct

    @property
    def distinct(self) -> int:
        """How many different ids the whole series has."""
        return _count(ids for _, pieces in self._pieces() for piece in pieces for ids in piece[2])

    @property
    def sum(self) -> NoReturn:
        raise UsageError("Adding days would count an id once for each. Use distinct.")

    @property
    def mean(self) -> float | None:
        return sum(self._numbers()) / len(self) if self else None


class Unique(Tracker[Day, UniqueSeries]):
    """Counts different ids: exactly in practice up to 1,000, and beyond that within about 1%."""

    __slots__ = ()

    @property
    def distinct(self) -> int:
        """How many different ids it has ever seen."""
        count: int = self.overall()
        return count

    @writer
    def add(self, id: object, at: When | None = None) -> None:
        """Note an id, which is read as an aggregate's key is. Only its hash is stored."""
        digest = blake2b(nonempty_key("an id", id).encode(), digest_size=8).digest()
        self._write(int.from_bytes(digest, "little", signed=True), at)


def _distinct(ids: Ids | None) -> int:
    return 0 if ids is None else ids.count()


_KIND = Kind(
    "unique",
    InSlots(_Codec()),
    UniqueSeries,
    measures={"distinct": _distinct},
    columns={"distinct": _distinct},
    nothing=0,
)


def unique(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    month_start: MonthStart = 1,
) -> Declared[Unique, Day, UniqueSeries]:
    """Declare a count of different ids, such as visitors. The options are `track()`'s."""
    _library()
    return Declared(Unique, _KIND, name, timezone, buffer_seconds, None, month_start)
