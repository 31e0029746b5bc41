"""Reading the merges that format 2 recorded, so that their slots are not merged again.

Format 2 is the stored format of version 0.2.0. It gave a source no id, and knew the source only by
its address. Under that address, the target's document or row has a *receipt*: the last slot that
was merged into it, and a digest of the slots up to that slot. A histogram has no receipts. Each of
its slots stores a *fingerprint* of the slot that was merged in: the count, sum, min and max.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast

from ..documents import Doc, batches, get_path
from ..refs import RowKey, row_ref, slot_ref
from ..store import Store
from .merge_source import Slot

# In a tracker's merge field, any other name is an address from format 2.
_FIELDS_OF_FORMAT_3 = ("id", "from")
_DOCUMENTS_PER_QUERY = 200


class AlreadyMerged(NamedTuple):
    """The slots of a source that a merge in format 2 has added to the target."""

    slots: set[tuple[RowKey | None, int]]  # The key and the start of each slot.
    is_unchanged: bool  # Whether the source still has the same amounts in those slots.


def sources_of(store: Store, owner_id: object, merge_field: Doc | None) -> set[str]:
    """Return the addresses of the sources that format 2 merged into a tracker.

    A counter or a gauge has the addresses in its `merge_field`, and a histogram in its slots.
    """
    if store.fmt.is_in_owner or owner_id is None:
        names = {name.removesuffix("_rows") for name in merge_field or ()}
        return names.difference(_FIELDS_OF_FORMAT_3)
    merged_slots = {
        "tracked_id": {"$eq": owner_id},
        "tracker": store.fmt.name,
        "ns": None,
        "merged": {"$exists": True},
    }
    addresses: set[str] = set()
    for slot in store.locate().collections.sketches.find(merged_slots, {"merged": 1}):
        addresses.update(slot["merged"])
    return addresses


def find_merged(
    target: Store, owner_id: object, merge_field: Doc | None, address: str, slots: Iterable[Slot]
) -> AlreadyMerged:
    """Find which of a source's slots format 2 has merged into the target.

    Args:
        target: The tracker that is merged into.
        owner_id: The `_id` of the target's document.
        merge_field: The target's merge field, as stored.
        address: The source's address.
        slots: The source's slots.
    """
    if target.fmt.is_in_owner:
        groups = _merged_by_receipt(target, owner_id, merge_field or {}, address, slots)
    else:
        groups = _merged_by_fingerprint(target, owner_id, address, slots)
    merged: set[tuple[RowKey | None, int]] = set()
    all_unchanged = True
    for merged_slots, is_unchanged in groups:
        all_unchanged &= is_unchanged
        merged.update((slot.key, slot.start) for slot in merged_slots)
    return AlreadyMerged(merged, all_unchanged)


def _merged_by_receipt(
    target: Store, owner_id: object, merge_field: Doc, address: str, slots: Iterable[Slot]
) -> Iterator[tuple[list[Slot], bool]]:
    """For the total and for each row, yield the merged slots and whether they are unchanged."""
    collections = target.locate().collections
    path = f"{target.fmt.merged_path}.{address}"
    slots_by_key = ((key, list(group)) for key, group in groupby(slots, attrgetter("key")))
    for batch in batches(slots_by_key, _DOCUMENTS_PER_QUERY):
        refs = {key: row_ref(collections, owner_id, key) for key, _slots in batch if key}
        rows = collections.rows.find_each(list(refs.values()), {path: 1})
        for key, key_slots in batch:
            receipt = get_path(rows.get(refs[key]), path) if key else merge_field.get(address)
            # An erase may delete a row together with its receipt. So the target's document also
            # stores the slot up to which all rows were merged.
            until = receipt["until"] if receipt else merge_field.get(f"{address}_rows")
            merged = [slot for slot in key_slots if until is not None and slot.start <= until]
            if receipt and merged:
                text = repr([(slot.start, slot.amount) for slot in merged])
                yield merged, receipt["digest"] == blake2b(text.encode(), digest_size=8).digest()
            else:
                yield merged, True  # There is nothing to compare.


def _merged_by_fingerprint(
    target: Store, owner_id: object, address: str, slots: Iterable[Slot]
) -> Iterator[tuple[list[Slot], bool]]:
    """Yield each of a histogram's merged slots, in a list of one, and whether it is unchanged.

    The total was merged in time order. So if an unmerged slot comes before a merged slot, it was
    either erased from the target or added to the source later. Nothing tells which, so such a gap
    counts as a change.
    """
    collections = target.locate().collections
    path = f"merged.{address}"
    has_gap = False
    for batch in batches(slots, _DOCUMENTS_PER_QUERY):
        refs = [
            slot_ref(collections, owner_id, target.fmt.name, slot.key, slot.start) for slot in batch
        ]
        documents = collections.sketches.find_each(refs, {path: 1})
        for ref, slot in zip(refs, batch, strict=True):
            stored_fingerprint = get_path(documents.get(ref), path)
            if stored_fingerprint is None:
                has_gap = True
                continue
            summary = cast("Mapping[str, object]", slot.amount)
            fingerprint = [summary[field] for field in ("count", "sum", "min", "max")]
            follows_gap_in_total = has_gap and slot.key is None
            yield [slot], fingerprint == stored_fingerprint and not follows_gap_in_total
