"""Moving a tracker's old days out of its holders and into chunks."""

from itertools import groupby
from typing import Any

from bson import ObjectId

from ..._time.spans import ALL_DAYS, FOREVER
from ..decoding import Decoder
from ..documents import Doc, dig, storable
from ..format import TrackerFormat
from ..pipelines.expressions import inside
from ..refs import DocumentRef
from . import chunks

# A holder has at most one chunk for each aligned block of this many UTC days.
BLOCK_DAYS = 32
_BLOCKS_A_STEP = 12
# Past this size, a `$inc` costs the server about three times what it does on a new document.
LARGE_BYTES = 64_000


def archive(ref: DocumentRef, fmt: TrackerFormat) -> bool:
    """Move all of one holder's days that are past `keep_days`. Return whether any moved."""
    moved, conflicts = False, 0
    while conflicts < chunks.ATTEMPTS and (document := ref.find(fmt.projection())):
        holder, kept = fmt.holder(document), fmt.first_kept_day()
        Decoder(fmt, holder).filled_days()  # Refuses keys that are not days.
        old = sorted({int(day) for _, day, _ in fmt.days(holder) if int(day) < kept})
        blocks = [list(days) for _, days in groupby(old, lambda day: day // BLOCK_DAYS)]
        if not blocks:
            break
        if not _move(ref, fmt, document, blocks[:_BLOCKS_A_STEP]):
            conflicts += 1
            continue
        moved = True
        if len(blocks) <= _BLOCKS_A_STEP:
            break
    return moved


def with_old_days(fmt: TrackerFormat, least: int = 1) -> Doc:
    """Match holders with at least `least` days past `keep_days` that are large, if they must be."""
    older = range(ALL_DAYS.start, fmt.first_kept_day())
    sizes = [{"$size": inside(f"${fmt.prefix}{hash_}", older)} for hash_ in fmt.hashes]
    old: Doc = {"$gte": [{"$max": sizes}, least]}
    if fmt.by_size:
        size = {"$sum": [{"$bsonSize": f"${fmt.prefix}{hash_}"} for hash_ in fmt.hashes]}
        old = {"$cond": [{"$gt": [size, LARGE_BYTES]}, old, False]}
    return {"$expr": old}


def _move(ref: DocumentRef, fmt: TrackerFormat, document: Doc, blocks: list[list[int]]) -> bool:
    """Insert chunks, then swap them for the days in one update that needs those unchanged."""
    collections, holder = ref.collections, fmt.holder(document)
    owner_id, rev = chunks.owner_id_of(ref, document), dig(document, fmt.rev_path)

    owner = chunks.scope(ref, owner_id, fmt)

    numbers = {days[0] // BLOCK_DAYS for days in blocks}
    entries = chunks.listed(fmt, holder)
    replaced = chunks.fetch(
        collections,
        [owner_id],
        [entry for entry in entries if entry["first"] // BLOCK_DAYS in numbers],
    )
    if replaced is None:
        return False
    entries = [entry for entry in entries if entry["first"] // BLOCK_DAYS not in numbers]
    earlier = {chunk["first"] // BLOCK_DAYS: chunk for chunk in replaced}

    new, unchanged = [], {}
    for days in blocks:
        contents: Doc = {}
        fmt.merge(contents, earlier.get(days[0] // BLOCK_DAYS, {}))
        moving = _pick(fmt, holder, days)
        Decoder(fmt, moving).timeline(range(days[0], days[-1] + 1))  # Refuses corrupt days.
        fmt.merge(contents, moving)
        for hash_ in fmt.hashes:
            for day in map(str, days):
                unchanged[f"{fmt.prefix}{hash_}.{day}"] = holder.get(hash_, {}).get(day)

        decoder = Decoder(fmt, contents)
        if filled := decoder.filled_days():
            chunk_id, extent = ObjectId(), {"first": filled[0], "last": filled[-1]}
            new.append({"_id": chunk_id, **owner, "rev": rev or 0, **extent, **contents})
            total = decoder.total(FOREVER) if fmt.codec.has_totals else 0
            entries.append({"id": chunk_id, **extent, "total": storable(total)})

    collections.prepare(collections.history)
    if (
        fmt.by_size and rev is None
    ):  # `set` and `erase` look for chunks only if the document says so.
        collections.document(owner_id).update({"$inc": {fmt.rev_path: 0}}, {})
    if new:
        collections.history.insert_many(new)
    listing = {"rev": (rev or 0) + 1, "chunks": sorted(entries, key=lambda entry: entry["first"])}
    update = {
        "$unset": {path: 1 for path, cells in unchanged.items() if cells is not None},
        "$set": {fmt.prefix + fmt.history: listing},
    }
    # Read before the update, so that none of these can be of a later row with the same key.
    existing = list(collections.history.find(owner, {"rev": 1}))
    if ref.update(update, {fmt.rev_path: rev or {"$in": [None, 0]}, **unchanged}) is None:
        chunks.delete(collections, owner_id, [chunk["_id"] for chunk in new])
        return False
    chunks.delete(collections, owner_id, chunks.dead(existing, listing))
    return True


def _pick(fmt: TrackerFormat, holder: Doc, days: list[int]) -> Doc:
    picked: dict[str, Any] = {}
    for hash_ in fmt.hashes:
        for day in map(str, days):
            if cells := holder.get(hash_, {}).get(day):
                picked.setdefault(hash_, {})[day] = cells
    return picked
