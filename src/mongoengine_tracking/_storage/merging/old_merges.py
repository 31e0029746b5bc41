"""Finding the sources that format 2 merged, so that their counts are not merged again.

Format 2 is the stored format of version 0.2.0. It gave a source no id, and knew the source only by
its address. A counter or a gauge has those addresses in its merge field, and a histogram has them
in its slots. A unique count has none, since merging its ids twice changes nothing.
"""

from ..stores.store import TrackerStore
from ..values.bson_values import Doc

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
