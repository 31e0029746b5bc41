"""The unique count, which counts different ids, such as visitors.

Its amount is a set of hashed ids. A set that grows large is folded into a HyperLogLog sketch, which
estimates the number of different ids in a fixed amount of space.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from functools import cache
from hashlib import blake2b
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn, cast

from .._api.declarations import Declared
from .._api.keys import nonempty_key
from .._api.kind import Kind, writer
from .._api.options import MonthStart, TimezoneOption
from .._api.tracker import Tracker
from .._results.day import Day, Piece, amounts_in
from .._results.series import Series
from .._results.timeline import Figure, Number
from .._storage.encoding.codec import Holder
from .._storage.sketches.codec import SketchCodec
from .._storage.sketches.layout import InPacks
from .._storage.values.bson_values import Doc
from .._time.moments import When
from ..errors import DeclarationError, UsageError

if TYPE_CHECKING:
    from datasketches import hll_union

_LG_K = 14  # A sketch has 2**14 registers, which gives a standard error of 0.81% in 8 kB.
# Past these limits, the hashes and the sketches of an amount are folded into a single sketch.
_MAX_STORED_HASHES = 64
_MAX_HASHES_IN_MEMORY = 512
_MAX_SKETCH_BYTES_IN_MEMORY = 40_000


@cache
def _datasketches() -> ModuleType:
    """Import the library of sketches, which only the users of `unique()` need to install."""
    try:
        import datasketches
    except ImportError as error:
        raise DeclarationError(
            "unique() needs datasketches, which comes with the 'unique' extra: "
            "install mongoengine-tracking[unique]."
        ) from error
    return cast("ModuleType", datasketches)


class Ids:
    """The amount: the ids in `hashes`, and the ids in any of `sketches`. `+` is their union."""

    __slots__ = ("hashes", "sketches")

    def __init__(self, hashes: set[int], sketches: tuple[bytes, ...] = ()) -> None:
        self.hashes = hashes
        self.sketches = sketches

    def __repr__(self) -> str:
        return f"{self.count()} ids"

    def __iter__(self) -> Iterator[int | bytes]:
        """Yield the whole contents, from which `merge` makes a digest to notice a change."""
        yield from self.hashes
        yield from self.sketches

    def __copy__(self) -> Ids:
        return Ids(set(self.hashes), self.sketches)

    def __add__(self, other: Ids) -> Ids:
        union = copy(self)
        union += other
        return union

    def __iadd__(self, other: Ids) -> Ids:
        self.hashes |= other.hashes
        self.sketches += other.sketches
        return self.within_limits()

    def within_limits(self) -> Ids:
        """Return this amount, or a folded copy if this amount takes too much memory."""
        if len(self.hashes) > _MAX_HASHES_IN_MEMORY:
            return self.folded()
        if self.sketches and sum(map(len, self.sketches)) > _MAX_SKETCH_BYTES_IN_MEMORY:
            return self.folded()
        return self

    def folded(self, *, to_store: bool = False) -> Ids:
        """Return the same ids as a single sketch.

        A stored sketch has four bits for each register, and a union has eight. Converting between
        the two costs as much as ten merges do, so a sketch that stays in memory keeps all eight.
        """
        library = _datasketches()
        sketch = _union([self]).get_result(library.HLL_4 if to_store else library.HLL_8)
        return Ids(set(), (bytes(sketch.serialize_compact()),))

    @property
    def is_few(self) -> bool:
        """Whether the ids are so few that they are stored as their hashes."""
        return not self.sketches and len(self.hashes) <= _MAX_STORED_HASHES

    @property
    def is_wide(self) -> bool:
        """Whether a sketch has a whole byte for each register, as no stored sketch may have."""
        return any(len(sketch) >= 2**_LG_K for sketch in self.sketches)

    def count(self) -> int:
        return _count_distinct([self])


def _union(amounts: Iterable[Ids]) -> hll_union:
    library = _datasketches()
    union = library.hll_union(_LG_K)
    for ids in amounts:
        for sketch in ids.sketches:
            union.update(library.hll_sketch.deserialize(sketch))
        for hashed in ids.hashes:
            union.update(hashed)
    return union


def _count_distinct(amounts: Iterable[Ids]) -> int:
    union = _union(amounts)
    # Until a union has merged a sketch, its estimate depends on the order in which ids arrived.
    union.update(union.get_result(_datasketches().HLL_8))
    return round(float(union.get_estimate()))


def _ids_in(pieces: Iterable[Piece]) -> list[Ids]:
    return cast("list[Ids]", amounts_in(pieces))


class _IdsCodec(SketchCodec[Ids]):
    fields = ("hashes", "sketches")

    def from_values(self, values: Collection[Number]) -> Ids:
        return Ids(set(cast("Collection[int]", values))).within_limits()

    def to_values(self, amount: Ids) -> Collection[Number] | None:
        return None if amount.sketches else amount.hashes

    def from_fields(self, fields: Holder) -> Ids:
        # `int.__int__` turns an Int64 into an int, and raises for anything that is not an integer.
        hashes = set(map(int.__int__, fields.get("hashes", ())))
        sketches = tuple(fields.get("sketches", ()))
        for sketch in sketches:
            if _datasketches().hll_sketch.deserialize(sketch).lg_config_k != _LG_K:
                raise ValueError("it is a sketch of another size")
        return Ids(hashes, sketches)

    def to_fields(self, amount: Ids) -> Doc:
        if amount.is_wide:
            amount = self.compacted(amount)
        lists = {"hashes": list(amount.hashes), "sketches": list(amount.sketches)}
        return {field: items for field, items in lists.items() if items}

    def compacted(self, amount: Ids) -> Ids:
        is_one_sketch = not amount.hashes and len(amount.sketches) == 1
        if amount.is_few or (is_one_sketch and not amount.is_wide):
            return amount
        return amount.folded(to_store=True)

    def fingerprint(self, amount: Ids) -> object:
        """Leave out what depends on the order of the ids: a sketch's header, and its own order."""
        if amount.is_few:
            return amount
        (sketch,) = amount.folded(to_store=True).sketches
        header_bytes = 4 * sketch[0]
        return bytes(sorted(sketch[header_bytes:]))


class Distinct(Day):
    """The number of different ids in a day, or in another period."""

    @classmethod
    def _from_slots(cls, date: dt.date, pieces: tuple[Piece, ...]) -> Day:
        amounts = _ids_in(pieces)
        return cls._new(_count_distinct(amounts) if amounts else 0, date, pieces)

    @classmethod
    def _from_number(cls, number: Figure) -> Distinct:
        return IntDistinct(number)


class IntDistinct(Distinct, int):  # type: ignore[misc]
    pass


class UniqueSeries(Series[Day]):
    """A unique count's `Series`. It has no `sum`, which would count an id once for each day."""

    _day = Distinct

    @property
    def distinct(self) -> int:
        """The number of different ids in the whole series."""
        return _count_distinct(_ids_in(self._all_pieces()))

    @property
    def sum(self) -> NoReturn:
        """Raises `UsageError`. Use `distinct`."""
        raise UsageError("Adding days would count an id once for each. Use distinct.")

    @property
    def mean(self) -> float | None:
        """The average of the values, or `None` if the series is empty."""
        return sum(self._numbers()) / len(self) if self else None


class Unique(Tracker[Day, UniqueSeries, int]):
    """One document's count of different ids, such as `page.visitors`.

    A count is exact in practice up to 1,000 ids, and within about 1% beyond that. Every read sends
    a query.
    """

    __slots__ = ()

    @property
    def distinct(self) -> int:
        """The number of different ids of all time."""
        return self.overall()

    @writer
    def add(self, id: object, at: When | None = None) -> None:
        """Record that an id was seen. Only a hash of the id is stored.

        Args:
            id: What identifies the person or thing: text, a number, a saved document, or anything
                else that can be a key.
            at: When the id was seen, as a date, a datetime or text. The default is now.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The id is `None` or blank, or the time is ambiguous.
            UsageError: The id cannot be a key.

        Examples:
            >>> page.visitors.add("user-1", at="2025-06-14")
            >>> page.visitors.add("user-1")
            >>> page.visitors.add("user-2")
            >>> days = page.visitors.last_days(2)
            >>> days, days.distinct
            ([1, 2], 2)
        """
        digest = blake2b(nonempty_key("an id", id).encode(), digest_size=8).digest()
        self._write(int.from_bytes(digest, "little", signed=True), at)


def _distinct(ids: Ids | None) -> int:
    return 0 if ids is None else ids.count()


_UNIQUE: Kind[Ids] = Kind(
    "unique",
    InPacks(_IdsCodec()),
    UniqueSeries,
    measures={"distinct": _distinct},
    columns={"distinct": _distinct},
    empty_figure=0,
)


def unique(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    month_start: MonthStart = 1,
) -> Declared[Unique, Day, UniqueSeries, int]:
    """Declare a count of different ids, such as visitors. This needs the `unique` extra.

    Args:
        name: The name to store the count under. The default is the attribute's name.
        timezone: As in `track`.
        buffer_seconds: As in `track`.
        month_start: As in `track`.

    Returns:
        The declaration, to assign to an attribute of the model. On a document, that attribute is
        a `Unique`.

    Raises:
        DeclarationError: An option is not valid, the model is an embedded document, or the extra
            is not installed.

    Examples:
        >>> class Podcast(Tracking, Document):
        ...     listeners = unique()
        >>> podcast = Podcast().save()
        >>> podcast.listeners.add("user-1")
        >>> podcast.listeners.add("user-1")
        >>> podcast.listeners.today
        1
    """
    _datasketches()
    return Declared(Unique, _UNIQUE, name, timezone, buffer_seconds, None, month_start)
