"""Reading the slots of a merge's source, and the digest that shows if they change later."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from hashlib import blake2b
from typing import IO, NamedTuple, cast

from ..._results.timeline import Amount, Timeline
from ..._time.spans import FOREVER
from ..encoding.request import EVERY_SLOT
from ..server.refs import RowKey
from ..server.rows import RowFilter
from ..stores.store import TrackerStore
from ..values.bson_values import batches

# An instant that is earlier than the start of any slot.
BEFORE_ANY_SLOT = FOREVER.start


class Slot(NamedTuple):
    """One amount of a tracker. `key` is the key of its row, or `None` if it is in the total."""

    key: RowKey | None
    start: int
    amount: Amount


def read_slots(source: TrackerStore, filters: Sequence[RowFilter]) -> Iterator[Slot]:
    """Yield the total's slots in time order, and then the slots of each matching row in turn."""
    for timeline in source.every_slot():
        yield from _timeline_slots(None, timeline)
    scope = source.scope() if filters else None
    if scope is None:
        return
    for row_filter in filters:
        for answer in source.storage.scan(scope._replace(rows=row_filter), EVERY_SLOT):
            yield from _timeline_slots(answer.row, answer.timeline)


def _timeline_slots(key: RowKey | None, timeline: Timeline) -> Iterator[Slot]:
    """Yield each slot once. A timeline lists a slot twice if only some of it is archived."""
    amounts: dict[int, Amount] = {}
    for start, amount in zip(timeline.starts, timeline.amounts, strict=True):
        amounts[start] = amounts[start] + amount if start in amounts else amount
    for start, amount in amounts.items():
        yield Slot(key, start, amount)


class SourceCopy:
    """A copy of a source's slots, which can be iterated over several times.

    The source is read only once, so that the slots which a merge adds are the slots it checked.

    Args:
        slots: The result of `read_slots`.
        file: An empty file, in which the copy is kept.
        batch_size: How many slots are written to the file, and read back, at a time.

    Attributes:
        last_start: The start of the latest slot, or `BEFORE_ANY_SLOT` if there are no slots.
        last_key: The key of the last row. It is `None` only if there are no rows, since the total
            comes first.
    """

    def __init__(self, slots: Iterable[Slot], file: IO[bytes], batch_size: int) -> None:
        self.last_start = BEFORE_ANY_SLOT
        self.last_key: RowKey | None = None
        self._file = file
        self._batch_count = 0
        for batch in batches(slots, batch_size):
            pickle.dump(batch, file)
            self._batch_count += 1
            self.last_start = max(self.last_start, *(slot.start for slot in batch))
            self.last_key = batch[-1].key

    def __iter__(self) -> Iterator[Slot]:
        self._file.seek(0)
        for _ in range(self._batch_count):
            yield from pickle.load(self._file)


def digests(
    slots: Iterable[Slot], until: int, fingerprint: Callable[[Amount], object]
) -> tuple[str, str]:
    """Return the digest of the slots that start at or before `until`, and the digest of all slots.

    A digest is the exclusive or of the slots' hashes, so the order of the slots does not matter.
    `fingerprint` gives the part of an amount that is hashed.
    """
    earlier_digest = whole_digest = 0
    for key, start, amount in slots:
        if amount != 0:  # A zero is left out, because archiving may drop it.
            text = ascii([*(key or ()), start, _canonical_text(fingerprint(amount))])
            slot_hash = int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big")
            whole_digest ^= slot_hash
            if start <= until:
                earlier_digest ^= slot_hash
    return f"{earlier_digest:016x}", f"{whole_digest:016x}"


def _canonical_text(value: object) -> str:
    """Return the same text for equal amounts, however they are stored."""
    if isinstance(value, float) and not value.is_integer():
        # Adding to a later slot of an hour can change the last digits of an earlier slot.
        value = Decimal(f"{value:.12g}")
    if isinstance(value, int | float | Decimal):
        numerator, denominator = value.as_integer_ratio()
        return f"{numerator}/{denominator}"
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Mapping):  # A summary of readings.
        items = [f"{field}:{_canonical_text(item)}" for field, item in value.items()]
    else:  # A set of ids.
        items = [_canonical_text(item) for item in cast("Iterable[object]", value)]
    return f"({','.join(sorted(items))})"
