"""The slots of a merge's source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import Any, NamedTuple

from ..._results.timeline import Amount, Timeline
from ..refs import RowKey
from ..request import EVERY_SLOT
from ..rows import RowFilter
from ..store import Store


class Slot(NamedTuple):
    """One amount of a tracker: of its total, or with a `key` of one of its rows."""

    key: RowKey | None
    start: int
    amount: Amount

    @classmethod
    def each_of(cls, key: RowKey | None, timeline: Timeline) -> Iterator[Slot]:
        """Yield a timeline's slots. One that is both archived and in its holder is added up."""
        amounts: dict[int, Amount] = {}
        for start, amount in zip(*timeline, strict=True):
            amounts[start] = amounts[start] + amount if start in amounts else amount
        for start, amount in amounts.items():
            yield cls(key, start, amount)


def _slots_of(source: Store, filters: Sequence[RowFilter]) -> Iterator[Slot]:
    """Yield the total's slots in order, and then those of one row after another."""
    for timeline in source.every_slot():
        yield from Slot.each_of(None, timeline)
    if filters and (scope := source.scope()) is not None:
        for each in filters:
            for found in source.storage.scan(scope._replace(rows=each), EVERY_SLOT):
                yield from Slot.each_of(found.row, found.timeline)


def _digests(slots: Iterable[Slot], before: int) -> tuple[str, str]:
    """Return the digest of the slots up to `before`, and that of all. Order does not matter."""
    earlier = whole = 0
    for key, start, amount in slots:
        if amount != 0:  # Archiving may drop a zero.
            text = ascii([*(key or ()), start, _canonical(amount)])
            number = int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big")
            whole ^= number
            if start <= before:
                earlier ^= number
    return f"{earlier:016x}", f"{whole:016x}"


def _canonical(value: Any) -> str:
    """Return the same text for equal amounts, however they are stored."""
    if isinstance(value, float) and not value.is_integer():
        value = Decimal(f"{value:.12g}")  # A later slot of an hour changes how an earlier rounds.
    if isinstance(value, int | float | Decimal):
        return "{}/{}".format(*value.as_integer_ratio())
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Mapping):
        items = [f"{field}:{_canonical(item)}" for field, item in value.items()]
    else:
        items = [_canonical(item) for item in value]
    return f"({','.join(sorted(items))})"
