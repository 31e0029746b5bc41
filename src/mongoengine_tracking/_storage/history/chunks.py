"""Archived days: chunks in a side collection, which count only while their holder lists them.

A chunk never changes. Each change to a holder's list raises the list's `rev`, and a chunk can
only be listed at the `rev` that it was built from. So an unlisted chunk of an earlier `rev` is
dead for good, and can be deleted without a transaction.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ..._time.spans import ALL_DAYS, Span
from ...errors import CorruptDataError
from ..collections import ModelCollections
from ..decoding import MALFORMED, corrupt
from ..documents import Doc, batches, dig
from ..format import TrackerFormat
from ..gateway import Change, Gateway
from ..refs import DocumentRef, row_ref

# How often to read again when another process has changed a list under us.
ATTEMPTS = 8


def listed(fmt: TrackerFormat, holder: Doc, days: range = ALL_DAYS) -> list[Doc]:
    """Return the entries of a holder's chunks that overlap some days."""
    if fmt.history not in holder:
        return []
    try:
        chunks = holder[fmt.history].get("chunks", [])
        if chunks and chunks[-1]["last"] < days.start:  # They are in order.
            return []
        return [c for c in chunks if c["first"] < days.stop and c["last"] >= days.start]
    except MALFORMED as error:
        raise corrupt(fmt, f"{fmt.history} is not a list of chunks") from error


def is_within(entry: Doc, days: range) -> bool:
    return bool(days.start <= entry["first"] and entry["last"] < days.stop)


def find(
    history: Gateway, owner_ids: list[Any], entries: Sequence[Doc], **options: Any
) -> dict[Any, Doc]:
    """Return, by id, the chunks of some list entries, but for any that were replaced since."""
    if not entries:
        return {}
    query = {"_id": {"$in": [entry["id"] for entry in entries]}, "tracked_id": {"$in": owner_ids}}
    found = history.find(query, batch_size=len(entries) + 1, **options)
    return {chunk["_id"]: chunk for chunk in found}


def fetch(
    collections: ModelCollections, owner_ids: list[Any], entries: Sequence[Doc]
) -> list[Doc] | None:
    """Return the chunks of some list entries, or `None` if any has been replaced since."""
    chunks = find(collections.history, owner_ids, entries)
    return list(chunks.values()) if len(chunks) == len(entries) else None


def lost(collections: ModelCollections, fmt: TrackerFormat) -> CorruptDataError:
    return CorruptDataError(
        f"Archived days of {fmt.path} are missing from {collections.history.name}. "
        "Copy or restore that collection together with the documents."
    )


def owner_id_of(ref: DocumentRef, document: Doc) -> Any:
    return document["_id"] if ref.row is None else ref.owner_id


def scope(ref: DocumentRef, owner_id: Any, fmt: TrackerFormat) -> Doc:
    """Return the fields by which a chunk names its holder."""
    ns, key = ref.row or (None, None)
    return {"tracked_id": owner_id, "tracker": fmt.path, "ns": ns, "key": key}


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


def restore(ref: DocumentRef, fmt: TrackerFormat, document: Doc, span: Span) -> None:
    """Move the chunks that straddle a span back into their holder. No reading changes."""
    whole = span.whole_utc_days
    entries = [
        entry
        for entry in listed(fmt, fmt.holder(document), span.utc_days)
        if not is_within(entry, whole)
    ]
    chunks = fetch(ref.collections, [owner_id_of(ref, document)], entries)
    if not chunks:
        return
    conditions = {fmt.rev_path: dig(document, fmt.rev_path)}
    update: Doc = {
        "$inc": {fmt.rev_path: 1},
        "$pull": {fmt.chunks_path: {"id": {"$in": [entry["id"] for entry in entries]}}},
    }
    for chunk in chunks:  # Chunks share no day, so their paths cannot clash.
        fmt.extend_update(update, chunk)
    ref.update(update, conditions)


def dead(chunks: Iterable[Doc], history: Doc | None) -> list[Any]:
    """Return the ids of those chunks that can never be listed, given a history read after them."""
    if history is None:
        return [chunk["_id"] for chunk in chunks]
    live = {entry["id"] for entry in history.get("chunks", [])}
    return [c["_id"] for c in chunks if c["rev"] < history["rev"] and c["_id"] not in live]


def delete(collections: ModelCollections, owner_id: Any, ids: list[Any]) -> None:
    for some in batches(ids, 10_000):
        collections.history.delete_many({"_id": {"$in": some}, "tracked_id": {"$eq": owner_id}})


def sweep(ref: DocumentRef, owner_id: Any, fmt: TrackerFormat, span: Span) -> None:
    """Delete the unlisted chunks, of a document and its rows, that hold any of a span."""
    collections, days = ref.collections, span.utc_days
    overlapping = {
        "tracked_id": {"$eq": owner_id},
        "tracker": fmt.path,
        "first": {"$lt": days.stop},
        "last": {"$gte": days.start},
    }
    by_row: dict[Any, list[Doc]] = {}
    for chunk in collections.history.find(overlapping, {"ns": 1, "key": 1, "rev": 1}):
        by_row.setdefault(chunk["ns"] and (chunk["ns"], chunk["key"]), []).append(chunk)
    groups = [[ref]] if None in by_row else []
    rows = [row_ref(collections, owner_id, row) for row in by_row if row]
    ids = []
    for group in (*groups, *batches(rows, 1000)):
        # Raising `rev` stops an archiver that is about to list a chunk, or crashed before it did.
        fences = [Change(holder, {"$inc": {fmt.rev_path: 1}}, {}) for holder in group]
        for error in group[0].gateway.apply(fences).failures.values():
            raise error
        found = group[0].gateway.find_each(group, {fmt.prefix + fmt.history: 1})
        for holder in group:
            ids += dead(by_row[holder.row], fmt.holder(found.get(holder, {})).get(fmt.history))
    delete(collections, owner_id, ids)
