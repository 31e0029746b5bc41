"""Moving a tracker's old days out of its holders and into chunks."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from bson import ObjectId

from . import history
from .cache import listed
from .decoding import Hashes
from .expressions import has_days_before, projection
from .layout import Doc, Layout, storable
from .targets import Home, Target, dig

# A holder has at most one chunk for each aligned block of this many UTC days.
BLOCK_DAYS = 32
_BLOCKS_A_STEP = 12


def archive(target: Target, layout: Layout) -> bool:
    """Move all of one holder's days that are past `keep_days`. Return whether any moved."""
    moved, conflicts = False, 0
    while conflicts < history.ATTEMPTS and (document := target.find(projection(layout))):
        holder, kept = layout.holder(document), layout.first_kept_day()
        Hashes(layout, holder).filled_days()  # Refuses keys that are not days.
        old = sorted({int(day) for _, day, _ in layout.days(holder) if int(day) < kept})
        blocks = [list(days) for _, days in groupby(old, lambda day: day // BLOCK_DAYS)]
        if not blocks:
            break
        if not _move(target, layout, document, blocks[:_BLOCKS_A_STEP]):
            conflicts += 1
            continue
        moved = True
        if len(blocks) <= _BLOCKS_A_STEP:
            break
    return moved


def with_old_days(layout: Layout, least: int = 1) -> Doc:
    """Match holders that have at least `least` days past `keep_days`."""
    return {"$expr": has_days_before(layout, layout.first_kept_day(), least)}


def holders(home: Home, query: Doc, *, rows: bool) -> Iterator[Target]:
    """Stream the rows that match `query`, and then the documents that do."""
    if rows:
        yield from matching_rows(home, query)
    with home.documents.find(query, {"_id": 1}, batch_size=100) as cursor:
        yield from (home.document(document["_id"]) for document in cursor)


def matching_rows(home: Home, query: Doc) -> Iterator[Target]:
    fields = {home.owner_field: 1, "ns": 1, "key": 1}
    with home.rows.find(query, fields, batch_size=100) as cursor:
        yield from (home.row(row[home.owner_field], (row["ns"], row["key"])) for row in cursor)


def _move(target: Target, layout: Layout, document: Doc, blocks: list[list[int]]) -> bool:
    """Insert chunks, then swap them for the days in one update that needs those unchanged."""
    home, holder = target.home, layout.holder(document)
    owner_id, rev = history.owner_id_of(target, document), dig(document, layout.rev_path)

    owner = history.scope(target, owner_id, layout)

    numbers = {days[0] // BLOCK_DAYS for days in blocks}
    entries = listed(layout, holder)
    replaced = history.fetch(
        home, owner_id, [entry for entry in entries if entry["first"] // BLOCK_DAYS in numbers]
    )
    if replaced is None:
        return False
    entries = [entry for entry in entries if entry["first"] // BLOCK_DAYS not in numbers]
    earlier = {chunk["first"] // BLOCK_DAYS: chunk for chunk in replaced}

    chunks, unchanged = [], {}
    for days in blocks:
        contents: Doc = {}
        layout.merge(contents, earlier.get(days[0] // BLOCK_DAYS, {}))
        moving = _pick(layout, holder, days)
        Hashes(layout, moving).timeline(range(days[0], days[-1] + 1))  # Refuses corrupt days.
        layout.merge(contents, moving)
        for key in layout.hashes:
            for day in map(str, days):
                unchanged[f"{layout.prefix}{key}.{day}"] = holder.get(key, {}).get(day)

        hashes = Hashes(layout, contents)
        if filled := hashes.filled_days():
            chunk_id, extent = ObjectId(), {"first": filled[0], "last": filled[-1]}
            chunks.append({"_id": chunk_id, **owner, "rev": rev or 0, **extent, **contents})
            entries.append({"id": chunk_id, **extent, "total": storable(hashes.total())})

    home.prepare_history()
    if chunks:
        home.history.insert_many(chunks)
    listing = {"rev": (rev or 0) + 1, "chunks": sorted(entries, key=lambda entry: entry["first"])}
    update = {
        "$unset": {path: 1 for path, cells in unchanged.items() if cells is not None},
        "$set": {layout.prefix + layout.history: listing},
    }
    # Read before the update, so that none of these can be of a later row with the same key.
    existing = list(home.history.find(owner, {"rev": 1}))
    if target.update({layout.rev_path: rev, **unchanged}, update) is None:
        history.delete(home, owner_id, [chunk["_id"] for chunk in chunks])
        return False
    history.delete(home, owner_id, history.dead(existing, listing))
    return True


def _pick(layout: Layout, holder: Doc, days: list[int]) -> Doc:
    picked: dict[str, Any] = {}
    for key in layout.hashes:
        for day in map(str, days):
            if cells := holder.get(key, {}).get(day):
                picked.setdefault(key, {})[day] = cells
    return picked
