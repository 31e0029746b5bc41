"""Finding, restoring and deleting the chunks that hold archived days.

A holder lists its chunks in its history field, with one *entry* for each chunk, in time order:

    {"rev": 3, "chunks": [{"id": ..., "first": 20000, "last": 20031, "total": 57}, ...]}

`first` and `last` are UTC days. A chunk counts only while its holder lists it, so one update of the
holder can swap days for a chunk atomically.

A chunk never changes. Each change to a list raises the list's revision, `rev`. A chunk stores the
revision that it was built from, and can be added to the list only while the list is still at that
revision. So an unlisted chunk of an earlier revision is *dead*: it can never be listed, and it can
be deleted without a transaction.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from ..._time.spans import ALL_DAYS, Span
from ...errors import CorruptDataError
from ..encoding.decoding import MALFORMED, corrupt
from ..encoding.format import TrackerFormat
from ..server.collections import ModelCollections
from ..server.gateway import Change, Gateway
from ..server.refs import DocumentRef, document_ref, row_ref
from ..values.bson_values import BsonValue, Doc, batches, get_path

# How many times a step is tried when other processes keep changing what the step has read.
ATTEMPTS = 8

_HOLDERS_PER_RESTORE = 100
_HOLDERS_PER_CLEANUP = 1000
_CHUNKS_PER_DELETE = 10_000


def listed(fmt: TrackerFormat, holder: Doc, days: range = ALL_DAYS) -> list[Doc]:
    """Return the entries of a holder's chunks that overlap a range of UTC days."""
    if fmt.history not in holder:
        return []
    try:
        entries = holder[fmt.history].get("chunks", [])
        # Most reads are of recent days, which come after even the last chunk.
        if entries and entries[-1]["last"] < days.start:
            return []
        return [
            entry for entry in entries if entry["first"] < days.stop and entry["last"] >= days.start
        ]
    except MALFORMED as error:
        raise corrupt(fmt, f"{fmt.history} is not a list of chunks") from error


def is_within(entry: Doc, days: range) -> bool:
    """Return whether an entry's chunk lies wholly in a range of UTC days."""
    return bool(days.start <= entry["first"] and entry["last"] < days.stop)


def find(
    history: Gateway,
    owner_ids: Sequence[object],
    entries: Sequence[Doc],
    projection: Doc | None = None,
    **options: BsonValue,
) -> dict[object, Doc]:
    """Fetch the chunks of the given entries, and return them by their ids.

    A chunk that has been replaced since its entry was read is missing from the result. `owner_ids`
    must include the owner of each chunk. `options` go to PyMongo's `find`.
    """
    if not entries:
        return {}
    query = {"_id": {"$in": [entry["id"] for entry in entries]}, "tracked_id": {"$in": owner_ids}}
    chunks = history.find(query, projection, batch_size=len(entries) + 1, **options)
    return {chunk["_id"]: chunk for chunk in chunks}


def lost(collections: ModelCollections, fmt: TrackerFormat) -> CorruptDataError:
    """Return the error for a holder that keeps listing a chunk that is not stored."""
    return CorruptDataError(
        f"Archived days of {fmt.path} are missing from {collections.history.name}. "
        "Copy or restore that collection together with the documents."
    )


def owner_id_of(ref: DocumentRef, document: Doc) -> object:
    """Return the id of a holder's owner, given the holder's ref and its fetched document."""
    return document["_id"] if ref.row is None else ref.owner_id


def holder_fields(ref: DocumentRef, owner_id: object, fmt: TrackerFormat) -> Doc:
    """Return the fields in which a chunk names its holder and its tracker."""
    ns, key = ref.row or (None, None)
    return {"tracked_id": owner_id, "tracker": fmt.path, "ns": ns, "key": key}


def straddling(span: Span) -> Doc:
    """Return the condition that a list has a chunk that lies partly, but not wholly, in a span."""
    touched_days = span.utc_days
    whole_days = span.whole_utc_days
    return {
        "$elemMatch": {
            "first": {"$lt": touched_days.stop},
            "last": {"$gte": touched_days.start},
            "$or": [{"first": {"$lt": whole_days.start}}, {"last": {"$gte": whole_days.stop}}],
        }
    }


def overlapping(fmt: TrackerFormat, span: Span) -> Doc:
    """Return a filter for a tracker's chunks that overlap a span, whether listed or not."""
    days = span.utc_days
    return {"tracker": fmt.path, "first": {"$lt": days.stop}, "last": {"$gte": days.start}}


def restore(holders: Mapping[DocumentRef, Doc], fmt: TrackerFormat, span: Span) -> None:
    """Move the days of each chunk that straddles a span back into the chunk's holder.

    One update adds the days and takes the chunk off the list, so no reader sees a different count.

    `holders` has documents of one collection, as they were read. A holder whose list has changed
    since that read is left as it is.
    """
    straddling_entries: dict[DocumentRef, list[Doc]] = {}
    for ref, document in holders.items():
        touched = listed(fmt, fmt.holder(document), span.utc_days)
        entries = [entry for entry in touched if not is_within(entry, span.whole_utc_days)]
        if entries:
            straddling_entries[ref] = entries
    if not straddling_entries:
        return

    first_ref = next(iter(straddling_entries))
    owner_ids = [owner_id_of(ref, holders[ref]) for ref in straddling_entries]
    all_entries = [entry for entries in straddling_entries.values() for entry in entries]
    fetched = find(first_ref.collections.history, owner_ids, all_entries)

    changes = []
    for ref, entries in straddling_entries.items():
        ids = [entry["id"] for entry in entries]
        if any(chunk_id not in fetched for chunk_id in ids):
            continue
        update = {"$inc": {fmt.rev_path: 1}, "$pull": {fmt.chunks_path: {"id": {"$in": ids}}}}
        for chunk_id in ids:  # Chunks share no day, so their paths in the update cannot clash.
            fmt.extend_update(update, fetched[chunk_id])
        has_same_revision = {fmt.rev_path: get_path(holders[ref], fmt.rev_path)}
        changes.append(Change(ref, update, has_same_revision))
    first_ref.gateway.apply_all(changes)


def restore_each(refs: Sequence[DocumentRef], fmt: TrackerFormat, span: Span) -> None:
    """Read many holders of one collection, and `restore` their chunks that straddle a span."""
    projection = {fmt.history_path: 1}
    is_straddled = {fmt.chunks_path: straddling(span)}
    for batch in batches(refs, _HOLDERS_PER_RESTORE):
        holders = batch[0].gateway.find_each(batch, projection, is_straddled)
        restore(holders, fmt, span)


def dead_ids(chunks: Iterable[Doc], history: Doc | None) -> list[object]:
    """Return the ids of the chunks that can never be listed.

    `history` is the history field of the chunks' holder, which must have been read after the chunks
    were. It is `None` if the holder is gone or has no such field.
    """
    if history is None:
        return [chunk["_id"] for chunk in chunks]
    listed_ids = {entry["id"] for entry in history.get("chunks", [])}
    return [
        chunk["_id"]
        for chunk in chunks
        if chunk["rev"] < history["rev"] and chunk["_id"] not in listed_ids
    ]


def delete(
    collections: ModelCollections, owner_ids: Sequence[object], chunk_ids: Sequence[object]
) -> None:
    for batch in batches(chunk_ids, _CHUNKS_PER_DELETE):
        collections.history.delete_many({"_id": {"$in": batch}, "tracked_id": {"$in": owner_ids}})


def delete_unlisted(
    collections: ModelCollections, owner_ids: Sequence[object], fmt: TrackerFormat, span: Span
) -> None:
    """Delete the unlisted chunks that overlap a span, for the given owners and their rows."""
    query = {"tracked_id": {"$in": owner_ids}, **overlapping(fmt, span)}
    chunks_by_holder = _find_by_holder(collections, query)
    owners = [ref for ref in chunks_by_holder if ref.row is None]
    rows = [ref for ref in chunks_by_holder if ref.row is not None]

    chunk_ids = []
    for refs in (*batches(owners, _HOLDERS_PER_CLEANUP), *batches(rows, _HOLDERS_PER_CLEANUP)):
        gateway = refs[0].gateway
        # An unlisted chunk may be from an archiver that is about to list it, or that crashed before
        # it did. Raising the revision makes the chunk dead in either case.
        changes = [Change(ref, {"$inc": {fmt.rev_path: 1}}, conditions={}) for ref in refs]
        failures = gateway.apply(changes).failures
        if failures:
            raise next(iter(failures.values()))
        documents = gateway.find_each(refs, {fmt.history_path: 1})
        for ref in refs:
            holder = fmt.holder(documents.get(ref, {}))
            chunk_ids += dead_ids(chunks_by_holder[ref], holder.get(fmt.history))
    delete(collections, owner_ids, chunk_ids)


def _find_by_holder(collections: ModelCollections, query: Doc) -> dict[DocumentRef, list[Doc]]:
    """Fetch the id and the revision of each chunk that matches a query, grouped by holder."""
    refs_by_identity: dict[Hashable, DocumentRef] = {}  # Two refs to one holder are not equal.
    chunks_by_holder: dict[DocumentRef, list[Doc]] = {}
    for chunk in collections.history.find(query, {"tracked_id": 1, "ns": 1, "key": 1, "rev": 1}):
        if chunk["ns"] is None:
            ref = document_ref(collections, chunk["tracked_id"])
        else:
            ref = row_ref(collections, chunk["tracked_id"], (chunk["ns"], chunk["key"]))
        ref = refs_by_identity.setdefault(ref.identity, ref)
        chunks_by_holder.setdefault(ref, []).append(chunk)
    return chunks_by_holder
