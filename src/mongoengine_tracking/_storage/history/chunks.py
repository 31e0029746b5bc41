"""Archived days: chunks in a side collection, which count only while their holder lists them.

A chunk never changes. Each change to a holder's list raises the list's `rev`, and a chunk can
only be listed at the `rev` that it was built from. So an unlisted chunk of an earlier `rev` is
dead for good, and can be deleted without a transaction.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from ..._time.spans import ALL_DAYS, Span
from ...errors import CorruptDataError
from ..collections import ModelCollections
from ..decoding import MALFORMED, corrupt
from ..documents import Doc, batches, get_path
from ..format import TrackerFormat
from ..gateway import Change, Gateway
from ..refs import DocumentRef, document_ref, row_ref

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


def restore(holders: Mapping[DocumentRef, Doc], fmt: TrackerFormat, span: Span) -> None:
    """Move the chunks that straddle a span back into some holders. No reading changes.

    The holders are of one collection, and are given as they were read. A holder whose list has
    changed since then is left as it is.
    """
    wanted: dict[DocumentRef, list[Doc]] = {}
    for ref, document in holders.items():
        touching = listed(fmt, fmt.holder(document), span.utc_days)
        if entries := [e for e in touching if not is_within(e, span.whole_utc_days)]:
            wanted[ref] = entries
    if not wanted:
        return
    first = next(iter(wanted))
    owner_ids = [owner_id_of(ref, holders[ref]) for ref in wanted]
    fetched = find(first.collections.history, owner_ids, list(chain(*wanted.values())))

    changes = []
    for ref, entries in wanted.items():
        ids = [entry["id"] for entry in entries]
        if all(id_ in fetched for id_ in ids):
            update = {"$inc": {fmt.rev_path: 1}, "$pull": {fmt.chunks_path: {"id": {"$in": ids}}}}
            for id_ in ids:  # Chunks share no day, so their paths cannot clash.
                fmt.extend_update(update, fetched[id_])
            changes.append(
                Change(ref, update, {fmt.rev_path: get_path(holders[ref], fmt.rev_path)})
            )
    first.gateway.apply_all(changes)


def restore_each(refs: Sequence[DocumentRef], fmt: TrackerFormat, span: Span) -> None:
    """Read and `restore` some holders of one collection, with a few commands for each hundred."""
    projection, condition = {fmt.prefix + fmt.history: 1}, {fmt.chunks_path: straddling(span)}
    for some in batches(refs, 100):
        holders = some[0].gateway.find_each(some, projection, condition)
        restore(holders, fmt, span)


def dead(chunks: Iterable[Doc], history: Doc | None) -> list[Any]:
    """Return the ids of those chunks that can never be listed, given a history read after them."""
    if history is None:
        return [chunk["_id"] for chunk in chunks]
    live = {entry["id"] for entry in history.get("chunks", [])}
    return [c["_id"] for c in chunks if c["rev"] < history["rev"] and c["_id"] not in live]


def delete(collections: ModelCollections, owner_ids: list[Any], ids: list[Any]) -> None:
    for some in batches(ids, 10_000):
        collections.history.delete_many({"_id": {"$in": some}, "tracked_id": {"$in": owner_ids}})


def overlapping(fmt: TrackerFormat, span: Span) -> Doc:
    """Match a tracker's chunks that may hold any of a span, whether they are listed or not."""
    days = span.utc_days
    return {"tracker": fmt.path, "first": {"$lt": days.stop}, "last": {"$gte": days.start}}


def sweep(
    collections: ModelCollections, owner_ids: list[Any], fmt: TrackerFormat, span: Span
) -> None:
    """Delete the unlisted chunks, of some documents and their rows, that hold any of a span."""
    query = {"tracked_id": {"$in": owner_ids}, **overlapping(fmt, span)}
    refs: dict[Hashable, DocumentRef] = {}
    by_holder: dict[DocumentRef, list[Doc]] = {}
    for chunk in collections.history.find(query, {"tracked_id": 1, "ns": 1, "key": 1, "rev": 1}):
        ref = _holder_of(collections, chunk)
        by_holder.setdefault(refs.setdefault(ref.identity, ref), []).append(chunk)
    documents = [ref for ref in by_holder if ref.row is None]
    rows = [ref for ref in by_holder if ref.row is not None]
    ids = []
    for group in (*batches(documents, 1000), *batches(rows, 1000)):
        # Raising `rev` stops an archiver that is about to list a chunk, or crashed before it did.
        fences = [Change(holder, {"$inc": {fmt.rev_path: 1}}, {}) for holder in group]
        for error in group[0].gateway.apply(fences).failures.values():
            raise error
        found = group[0].gateway.find_each(group, {fmt.prefix + fmt.history: 1})
        for holder in group:
            ids += dead(by_holder[holder], fmt.holder(found.get(holder, {})).get(fmt.history))
    delete(collections, owner_ids, ids)


def _holder_of(collections: ModelCollections, chunk: Doc) -> DocumentRef:
    if chunk["ns"] is None:
        return document_ref(collections, chunk["tracked_id"])
    return row_ref(collections, chunk["tracked_id"], (chunk["ns"], chunk["key"]))
