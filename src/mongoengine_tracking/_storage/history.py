"""Archived days: chunks in a side collection, which count only while their holder lists them.

A chunk never changes. Each change to a holder's list raises the list's `rev`, and a chunk can
only be listed at the `rev` that it was built from. So an unlisted chunk of an earlier `rev` is
dead for good, and can be deleted without a transaction.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from pymongo import UpdateOne

from .._time.spans import Span
from ..errors import CorruptDataError
from .cache import listed
from .layout import Doc, Layout
from .targets import Home, Target, batches, dig, find_all

# How often to read again when another process has changed a list under us.
ATTEMPTS = 8


def fetch(home: Home, owner_id: Any, entries: Sequence[Doc]) -> list[Doc] | None:
    """Return the chunks of some list entries, or `None` if any has been replaced since."""
    ids = [entry["id"] for entry in entries]
    query = {"_id": {"$in": ids}, "tracked_id": {"$eq": owner_id}}
    chunks = list(home.history.find(query, batch_size=len(ids) + 1)) if ids else []
    return chunks if len(chunks) == len(ids) else None


def lost(home: Home, layout: Layout) -> CorruptDataError:
    return CorruptDataError(
        f"Archived days of {layout.path} are missing from {home.history.name}. "
        "Copy or restore that collection together with the documents."
    )


def owner_id_of(target: Target, document: Doc) -> Any:
    return document["_id"] if target.row is None else target.key[target.home.owner_field]


def scope(target: Target, owner_id: Any, layout: Layout) -> Doc:
    """Return the fields by which a chunk names its holder."""
    ns, key = target.row or (None, None)
    return {"tracked_id": owner_id, "tracker": layout.path, "ns": ns, "key": key}


def straddling(span: Span) -> Doc:
    """Match a list that has a chunk partly, but not wholly, inside a span."""
    touched, whole = span.utc_days, span.whole_utc_days
    return {
        "$elemMatch": {
            "first": {"$lt": touched.stop},
            "last": {"$gte": touched.start},
            "$or": [{"first": {"$lt": whole.start}}, {"last": {"$gte": whole.stop}}],
        }
    }


def restore(target: Target, layout: Layout, document: Doc, span: Span) -> None:
    """Move the chunks that straddle a span back into their holder. No reading changes."""
    whole = span.whole_utc_days
    entries = [
        entry
        for entry in listed(layout, layout.holder(document), span.utc_days)
        if entry["first"] not in whole or entry["last"] not in whole
    ]
    chunks = fetch(target.home, owner_id_of(target, document), entries)
    if not chunks:
        return
    conditions = {layout.rev_path: dig(document, layout.rev_path)}
    update: Doc = {
        "$inc": {layout.rev_path: 1},
        "$pull": {layout.chunks_path: {"id": {"$in": [entry["id"] for entry in entries]}}},
    }
    for chunk in chunks:  # Chunks share no day, so their paths cannot clash.
        layout.extend_update(update, chunk)
    target.update(conditions, update)


def dead(chunks: Iterable[Doc], history: Doc | None) -> list[Any]:
    """Return the ids of those chunks that can never be listed, given a history read after them."""
    if history is None:
        return [chunk["_id"] for chunk in chunks]
    live = {entry["id"] for entry in history.get("chunks", [])}
    return [c["_id"] for c in chunks if c["rev"] < history["rev"] and c["_id"] not in live]


def delete(home: Home, owner_id: Any, ids: list[Any]) -> None:
    for some in batches(ids, 10_000):
        home.history.delete_many({"_id": {"$in": some}, "tracked_id": {"$eq": owner_id}})


def sweep(target: Target, owner_id: Any, layout: Layout, span: Span) -> None:
    """Delete the unlisted chunks, of a document and its rows, that hold any of a span."""
    home, days = target.home, span.utc_days
    overlapping = {
        "tracked_id": {"$eq": owner_id},
        "tracker": layout.path,
        "first": {"$lt": days.stop},
        "last": {"$gte": days.start},
    }
    by_row: dict[Any, list[Doc]] = {}
    for chunk in home.history.find(overlapping, {"ns": 1, "key": 1, "rev": 1}):
        by_row.setdefault(chunk["ns"] and (chunk["ns"], chunk["key"]), []).append(chunk)
    groups = [[target]] if None in by_row else []
    rows = [home.row(owner_id, row) for row in by_row if row]
    ids = []
    for group in (*groups, *batches(rows, 1000)):
        # Raising `rev` stops an archiver that is about to list a chunk, or crashed before it did.
        fences = [UpdateOne(holder.filter, {"$inc": {layout.rev_path: 1}}) for holder in group]
        group[0].collection.bulk_write(fences, ordered=False)
        found = find_all(group, {layout.prefix + layout.history: 1})
        for holder in group:
            ids += dead(
                by_row[holder.row], layout.holder(found.get(holder, {})).get(layout.history)
            )
    delete(home, owner_id, ids)
