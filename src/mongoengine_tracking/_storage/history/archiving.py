"""Moving trackers' old days out of their holders and into chunks.

Under `keep_days="auto"`, how many days a tracker keeps depends on the size of its document. That
*size* is the bytes of all its children's counts, and of its own trackers that are on "auto". The
application's fields do not count.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import bson
from bson import ObjectId

from ..._time.spans import ALL_DAYS, DAY, FOREVER
from ..codec import Holder
from ..collections import ModelCollections
from ..decoding import Decoder
from ..documents import Doc, batches, get_path, storable
from ..expressions import inside, is_hash
from ..failures import TooLargeError
from ..format import TrackerFormat
from ..lazy_document import LazyDocument
from ..refs import DocumentRef, document_ref
from . import chunks

# Past this size, a `$inc` costs the server about twice what it does on a new document.
BUSY_BYTES = 28_000
# A quiet tracker takes years to get that far, and stays whole up to this size.
LARGE_BYTES = 64_000
_QUIET_BYTES_A_DAY = 100
# Past this size, trackers keep fewer days than usual, in proportion.
CROWDED_BYTES = 256_000


# Given a tracker and its document's size, returns the first UTC day to keep, or `None` for all.
Rule = Callable[[Decoder, int], int | None]


def first_kept_day(tracker: Decoder, size: int) -> int | None:
    """The usual rule: a tracker that archives at all keeps its `keep_days`."""
    fmt = tracker.fmt
    if fmt.by_size and size <= LARGE_BYTES:
        if size <= BUSY_BYTES:
            return None
        own = size_of(tracker.holder, list(fmt.hashes))
        if own < len(tracker.filled_days()) * _QUIET_BYTES_A_DAY:
            return None
    return fmt.first_kept_day()


def first_kept_day_if_crowded(tracker: Decoder, size: int) -> int | None:
    """The rule for a document that is still too large after that. Today always stays."""
    if not tracker.fmt.by_size or size <= CROWDED_BYTES or not (days := tracker.filled_days()):
        return None
    tomorrow = int(time.time() // DAY) + 1
    held = tomorrow - max(days[0], tracker.fmt.first_kept_day())
    return tomorrow - max(held * CROWDED_BYTES // size, 1)


def size_of(document: Holder, fields: list[str]) -> int:
    """Return the bytes that some fields of a loaded document take."""
    size = 0
    for field in fields:
        value = document.get(field)
        if type(value) is LazyDocument:
            size += len(value.raw)
        elif isinstance(value, dict):
            size += len(bson.encode(value))
    return size


def size_on_server(fields: list[str]) -> Doc:
    """Return the same as an expression. A corrupt field counts as empty."""
    paths = [f"${field}" for field in fields]
    return {"$sum": [{"$cond": [is_hash(path), {"$bsonSize": path}, 0]} for path in paths]}


# A holder has at most one chunk for each aligned block of this many UTC days.
BLOCK_DAYS = 32
# One update names all the days that it moves, and their cells. These keep it far below 16 MB.
_TRACKERS_A_STEP = 100
_BYTES_A_STEP = 2_000_000
_PATH_BYTES_A_DAY = 300
_SIZE = "_tracked_size"  # Computed by a query, and never stored.


class _Block(NamedTuple):
    """Some days of one tracker that go into one chunk."""

    number: int
    days: list[int]
    contents: Doc


def archive(ref: DocumentRef, formats: Sequence[TrackerFormat]) -> bool:
    """Move the days that are due, of some trackers of one document. Return whether any moved."""
    moved, size = _archive_by(first_kept_day, ref, formats)
    if size > CROWDED_BYTES:  # It may have been so only by its old days, which have now gone.
        by_size = [fmt for fmt in formats if fmt.by_size]
        moved |= _archive_by(first_kept_day_if_crowded, ref, by_size)[0]
    return moved


def _archive_by(rule: Rule, ref: DocumentRef, formats: Sequence[TrackerFormat]) -> tuple[bool, int]:
    """Move the days that a rule does not keep. Return whether any moved, and the size before."""
    measuring: Doc = {}
    if any(fmt.by_size for fmt in formats):
        measuring[_SIZE] = size_on_server(ref.collections.declared.sized_fields())
    moved, size = False, 0
    for some in batches(formats, _TRACKERS_A_STEP):
        document = ref.find(_projection(some) | measuring)
        if document is None:
            break
        size = size or document.get(_SIZE, 0)  # The first, so that all trackers give up alike.
        kept = {}
        for fmt in some:
            day = rule(Decoder(fmt, fmt.holder(document)), size)
            if day is not None:
                kept[fmt] = day
        moved |= _archive_before(ref, kept, document)
    return moved, size


def worth_reading(collections: ModelCollections, fmt: TrackerFormat, least_days: int = 1) -> Doc:
    """Match the holders that may have days to archive: by their size, or by having old days."""
    if fmt.by_size:
        size = size_on_server(collections.declared.sized_fields())
        return {"$expr": {"$gt": [size, BUSY_BYTES]}}
    older = range(ALL_DAYS.start, fmt.first_kept_day())
    counts = [{"$size": inside(f"${fmt.prefix}{hash_}", older)} for hash_ in fmt.hashes]
    return {"$expr": {"$gte": [{"$max": counts}, least_days]}}


def _projection(formats: Sequence[TrackerFormat]) -> Doc:
    return {path: 1 for fmt in formats for path in fmt.projection()}


def _archive_before(
    ref: DocumentRef, kept: Mapping[TrackerFormat, int], document: Doc | None
) -> bool:
    """Move each tracker's days before its first kept one, in as many steps as that takes."""
    moved, conflicts = False, 0
    while document is not None and conflicts < chunks.ATTEMPTS:
        step, is_last = _next_step(kept, document)
        if not step:
            break
        if not _move(ref, document, step):
            conflicts += 1
        elif is_last:
            return True
        else:
            moved = True
        document = ref.find(_projection(list(kept)))
    return moved


def _next_step(
    kept: Mapping[TrackerFormat, int], document: Doc
) -> tuple[dict[TrackerFormat, list[_Block]], bool]:
    """Return as many old blocks as one update can move, and whether those are all."""
    step: dict[TrackerFormat, list[_Block]] = {}
    size = 0
    for fmt, first_kept in kept.items():
        holder = fmt.holder(document)
        Decoder(fmt, holder).filled_days()  # Refuses keys that are not days.
        old = sorted({int(day) for _, day, _ in fmt.days(holder) if int(day) < first_kept})
        for number, run in groupby(old, lambda day: day // BLOCK_DAYS):
            if size > _BYTES_A_STEP:
                return step, False
            days = list(run)
            contents = _pick(fmt, holder, days)
            Decoder(fmt, contents).timeline(range(days[0], days[-1] + 1))  # Refuses corrupt days.
            step.setdefault(fmt, []).append(_Block(number, days, contents))
            size += len(bson.encode(contents)) + len(days) * _PATH_BYTES_A_DAY
    return step, True


def _move(ref: DocumentRef, document: Doc, step: Mapping[TrackerFormat, list[_Block]]) -> bool:
    """Insert chunks, then swap them for the days in one update that needs those unchanged."""
    collections, owner_id = ref.collections, chunks.owner_id_of(ref, document)
    replaced = []  # The chunks that already hold other days of the same blocks.
    for fmt, blocks in step.items():
        numbers = {block.number for block in blocks}
        replaced += [e for e in chunks.listed(fmt, fmt.holder(document)) if _block_of(e) in numbers]
    earlier = chunks.find(collections.history, [owner_id], replaced)
    if len(earlier) < len(replaced):
        return False

    new: list[Doc] = []
    histories: dict[str, Doc] = {}  # By the tracker's path.
    unchanged: Doc = {}
    update: Doc = {"$set": {}, "$unset": {}}
    for fmt, blocks in step.items():
        holder, rev = fmt.holder(document), get_path(document, fmt.rev_path)
        own, entries = _chunks_of(fmt, holder, blocks, earlier)
        new += [chunks.scope(ref, owner_id, fmt) | {"rev": rev or 0} | chunk for chunk in own]
        histories[fmt.path] = {"rev": (rev or 0) + 1, "chunks": entries}
        update["$set"][fmt.prefix + fmt.history] = histories[fmt.path]
        unchanged[fmt.rev_path] = rev or {"$in": [None, 0]}
        for hash_ in fmt.hashes:
            for day in (str(day) for block in blocks for day in block.days):
                path, cells = f"{fmt.prefix}{hash_}.{day}", holder.get(hash_, {}).get(day)
                unchanged[path] = cells
                if cells is not None:
                    update["$unset"][path] = 1

    collections.prepare(collections.history)
    _announce_history(collections, owner_id, document, list(step))
    if new:
        collections.history.insert_many(new)
    # Read before the update, so that none of these can be of a later row with the same key.
    query = chunks.scope(ref, owner_id, next(iter(step))) | {"tracker": {"$in": list(histories)}}
    existing = list(collections.history.find(query, {"tracker": 1, "rev": 1}))
    if ref.update(update, unchanged) is None:
        chunks.delete(collections, [owner_id], [chunk["_id"] for chunk in new])
        return False
    dead = []
    for path, history in histories.items():
        dead += chunks.dead([chunk for chunk in existing if chunk["tracker"] == path], history)
    chunks.delete(collections, [owner_id], dead)
    return True


def _chunks_of(
    fmt: TrackerFormat, holder: Doc, blocks: list[_Block], earlier: Mapping[Any, Doc]
) -> tuple[list[Doc], list[Doc]]:
    """Return the new chunks of some blocks, and the holder's whole list once it has them."""
    new, entries = [], {_block_of(entry): entry for entry in chunks.listed(fmt, holder)}
    for block in blocks:
        contents: Doc = {}
        if block.number in entries:
            fmt.merge(contents, earlier[entries.pop(block.number)["id"]])
        fmt.merge(contents, block.contents)
        decoder = Decoder(fmt, contents)
        if filled := decoder.filled_days():
            chunk_id, extent = ObjectId(), {"first": filled[0], "last": filled[-1]}
            new.append({"_id": chunk_id, **extent, **contents})
            total = decoder.total(FOREVER) if fmt.codec.has_totals else 0
            entries[block.number] = {"id": chunk_id, **extent, "total": storable(total)}
    return new, [entries[number] for number in sorted(entries)]


def _announce_history(
    collections: ModelCollections, owner_id: Any, document: Doc, formats: list[TrackerFormat]
) -> None:
    """Mark the owner before its first chunks exist, since `set` and `erase` go by that mark."""
    paths = [f.rev_path for f in formats if f.by_size and get_path(document, f.rev_path) is None]
    if paths:
        with suppress(TooLargeError):  # A full document needs the move more than the mark.
            document_ref(collections, owner_id).update({"$inc": dict.fromkeys(paths, 0)}, {})


def _block_of(entry: Doc) -> int:
    return int(entry["first"] // BLOCK_DAYS)


def _pick(fmt: TrackerFormat, holder: Doc, days: list[int]) -> Doc:
    picked: Doc = {}
    for hash_ in fmt.hashes:
        for day in map(str, days):
            if cells := holder.get(hash_, {}).get(day):
                picked.setdefault(hash_, {})[day] = cells
    return picked
