"""Reading the merges that format 2 recorded, so that they still count as done.

Format 2 named a source only by its address. Under that address, a document or a row stores the last
slot that it took and a digest of all up to that slot. A histogram's slot stores a fingerprint.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ..documents import Doc, batches, get_path, hashable
from ..refs import RowKey, row_ref, slot_ref
from ..store import Store
from .merge_source import Slot

_FIELDS_OF_FORMAT_3 = ("id", "from")
_HOLDERS_A_QUERY = 200


class Taken(NamedTuple):
    """The key and the start of each slot that was merged, and whether all are still the same."""

    slots: set[tuple[RowKey | None, int]]
    is_unchanged: bool


def address_of(store: Store, owner_id: Any) -> str:
    """Return the hash of where a tracker is stored."""
    address = store.locate().gateway.collection.full_name, hashable(owner_id), store.fmt.path
    return blake2b(repr(address).encode(), digest_size=8).hexdigest()


def sources_of(store: Store, owner_id: Any, stored: Doc | None) -> set[str]:
    """Return the addresses of the sources that format 2 merged into a tracker.

    A counter or a gauge has them in `stored`, its merge field. A histogram has them in its slots.
    """
    if store.fmt.hashes or owner_id is None:
        return {name.removesuffix("_rows") for name in stored or ()}.difference(_FIELDS_OF_FORMAT_3)
    own = {"tracked_id": {"$eq": owner_id}, "tracker": store.fmt.name, "ns": None}
    slots = store.locate().collections.sketches.find(
        own | {"merged": {"$exists": True}}, {"merged": 1}
    )
    return {address for slot in slots for address in slot["merged"]}


def taken(
    target: Store, owner_id: Any, stored: Doc | None, address: str, slots: Iterable[Slot]
) -> Taken:
    """Find those of a source's slots that the target has taken."""
    if target.fmt.hashes:
        pairs = _of_holders(target, owner_id, stored or {}, address, slots)
    else:
        pairs = _of_sketches(target, owner_id, address, slots)
    found: set[tuple[RowKey | None, int]] = set()
    all_unchanged = True
    for merged, is_unchanged in pairs:
        all_unchanged &= is_unchanged
        found.update((slot.key, slot.start) for slot in merged)
    return Taken(found, all_unchanged)


def _of_holders(
    target: Store, owner_id: Any, stored: Doc, address: str, slots: Iterable[Slot]
) -> Iterator[tuple[list[Slot], bool]]:
    """Yield the slots that the document or a row took, and whether they are still the same."""
    collections, path = target.locate().collections, f"{target.fmt.merged_path}.{address}"
    holders = ((key, list(own)) for key, own in groupby(slots, attrgetter("key")))
    for some in batches(holders, _HOLDERS_A_QUERY):
        refs = {key: row_ref(collections, owner_id, key) for key, _ in some if key}
        rows = collections.rows.find_each(list(refs.values()), {path: 1})
        for key, own in some:
            receipt = get_path(rows.get(refs[key]), path) if key else stored.get(address)
            # An erase takes a row's receipt away with the row, so the document has one for all.
            until = receipt["until"] if receipt else stored.get(f"{address}_rows")
            merged = [slot for slot in own if until is not None and slot.start <= until]
            if receipt and merged:
                text = repr([(slot.start, slot.amount) for slot in merged])
                yield merged, receipt["digest"] == blake2b(text.encode(), digest_size=8).digest()
            else:
                yield merged, True  # There is nothing to compare.


def _of_sketches(
    target: Store, owner_id: Any, address: str, slots: Iterable[Slot]
) -> Iterator[tuple[list[Slot], bool]]:
    """Yield each slot that a histogram took, and whether it is still the same.

    The total was merged in order. So a gap in it was either erased from the target or added to the
    source since, and nothing tells which.
    """
    has_gap = False
    collections, path = target.locate().collections, f"merged.{address}"
    for some in batches(slots, _HOLDERS_A_QUERY):
        refs = [slot_ref(collections, owner_id, target.fmt.name, s.key, s.start) for s in some]
        found = collections.sketches.find_each(refs, {path: 1})
        for ref, slot in zip(refs, some, strict=True):
            if (fingerprint := get_path(found.get(ref), path)) is not None:
                now = [slot.amount[field] for field in ("count", "sum", "min", "max")]
                yield [slot], fingerprint == now and not (has_gap and slot.key is None)
            else:
                has_gap = True
