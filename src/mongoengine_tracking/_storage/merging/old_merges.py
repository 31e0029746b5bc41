"""What the merges of formats 2 and 3 have left, by which their counts are not merged again.

Format 2 is the stored format of version 0.2.0. It gave a source no id, and knew the source only by
its address. A counter or a gauge has those addresses in its merge field. A histogram has them in
its old slots, or in its open document once those are converted. A unique count has none, since
merging its ids twice changes nothing.
"""

from collections.abc import Iterable

from ..._time.spans import FOREVER, MINUTE
from ..server.refs import RowKey
from ..sketches.documents import old_slots_in
from ..stores.store import TrackerStore
from ..values.bson_values import Doc
from .source import Slot, digests

# In a tracker's merge field, any other name is an address from format 2.
_FIELDS_OF_FORMAT_3 = ("id", "from")


def sources_of(store: TrackerStore, owner_id: object, merge_field: Doc | None) -> set[str]:
    """Return the addresses of the sources that format 2 merged into a tracker."""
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


def has_digest(slots: Iterable[Slot], record: Doc) -> bool:
    """Return whether a record has the digest that format 3 made, from the slots' stored bytes."""
    earlier_digest, _ = digests(slots, record["until"], fingerprint=lambda amount: amount)
    return bool(record["digest"] == earlier_digest)


def slots_reached(
    store: TrackerStore, owner_id: object, record_path: str
) -> set[tuple[RowKey | None, int]]:
    """Return the key and the start of each old slot of a sketch that a merge has added to."""
    if store.fmt.is_in_owner:
        return set()
    query = {
        "tracked_id": {"$eq": owner_id},
        "tracker": store.fmt.name,
        f"{record_path}.reached": {"$exists": True},
        **old_slots_in(FOREVER),
    }
    reached = set()
    for slot in store.locate().collections.sketches.find(query, {"ns": 1, "key": 1, "minute": 1}):
        key = None if slot["ns"] is None else (slot["ns"], slot["key"])
        reached.add((key, slot["minute"] * MINUTE))
    return reached
