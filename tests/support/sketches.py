"""Writing and checking either kind of sketch, and looking at what it has stored."""

from hashlib import blake2b
from math import ceil, log

import pytest

from mongoengine_tracking._storage.sketches import packing
from tests.support.helpers import TODAY, collection
from tests.support.models import Meter

both_kinds = pytest.mark.parametrize("name", ["visitors", "duration"])


def write(tracker, number, at=None):
    """Write a number as an id, or as a reading."""
    is_unique = tracker._declaration.kind.name == "unique"
    (tracker.add if is_unique else tracker.observe)(number, at)


def write_and_pack(tracker, number, at=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "LOG_BYTES", 0)
        patch.setattr(packing, "BYTES_PER_CHECK", 0)
        write(tracker, number, at)


def held(reader):
    """Return how many ids or readings each day has, by how many days ago it was."""
    counts = {}
    for date, day in reader.last_days(100).items():
        if count := getattr(day, "readings", day):
            counts[(TODAY - date).days] = int(count)
    return counts


def store_old_slot(meter, name, numbers, at, key=None):
    """Store some positive numbers as formats 2 and 3 did, in a document for their slot."""
    slot = {"tracked_id": meter.pk, "tracker": name, "ns": key and "endpoints", "key": key}
    slot["minute"] = int(at.timestamp()) // 60
    if name == "visitors":
        digests = (blake2b(str(number).encode(), digest_size=8).digest() for number in numbers)
        slot["hashes"] = [int.from_bytes(digest, "little", signed=True) for digest in digests]
    else:
        buckets = [str(ceil(log(number / 1e-9, 1.02))) for number in numbers]
        slot |= {"min": min(numbers), "max": max(numbers), "sum": float(sum(numbers))}
        slot |= {"count": len(numbers), "buckets": {each: buckets.count(each) for each in buckets}}
    collection(Meter, "_sketches").insert_one(slot)


def old_slots():
    return list(collection(Meter, "_sketches").find({"minute": {"$ne": "open"}}))


def open_documents():
    return list(collection(Meter, "_sketches").find({"minute": "open"}))


def stored_packs():
    return list(collection(Meter, "_history").find())


def unlisted_packs():
    listed = {entry["id"] for each in open_documents() for entry in each.get("packs", ())}
    return [pack for pack in stored_packs() if pack["_id"] not in listed]
