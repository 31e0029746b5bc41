"""Choosing which old days of a holder to archive, and moving those days into chunks.

A tracker with `keep_days=90` archives by age alone. With `keep_days="auto"`, what a tracker keeps
also depends on the *size* of its document. That size is the bytes of the document's trackers that
are on "auto", and of all its children's counts. The application's own fields are not included.

Days are divided into aligned *blocks* of 32, and a holder has at most one chunk for each block. To
archive more days of a block, the block's chunk is replaced with a new chunk that has all of them.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import bson
from bson import ObjectId

from ..._time.spans import ALL_DAYS, DAY, FOREVER
from ..encoding.decoding import Decoder
from ..encoding.format import TrackerFormat
from ..server.collections import ModelCollections
from ..server.failures import TooLargeError
from ..server.refs import DocumentRef, document_ref, matching_holders
from ..values.bson_values import Doc, batches, get_path, storable
from ..values.expressions import inside, is_hash
from . import chunks

# On "auto", a busy tracker archives once its document is past this size. A `$inc` then costs the
# server about twice what it costs on a new document.
BUSY_BYTES = 28_000
# A quiet tracker takes years to get that far, and stays whole until its document is past this size.
_LARGE_BYTES = 64_000
# A tracker is quiet if its days take fewer bytes than this, on average.
_QUIET_BYTES_PER_DAY = 100
# If a document is still past this size, its trackers keep fewer days than usual, in proportion.
_CROWDED_BYTES = 256_000

_DAYS_PER_BLOCK = 32
# Days move in steps. The update of one step names each day that it moves, and quotes the day's
# cells in its filter. These limits keep that command far below MongoDB's 16 MB.
_TRACKERS_PER_STEP = 100
_BYTES_PER_STEP = 2_000_000
_PATH_BYTES_PER_DAY = 300

# The field in which a query returns the document's size. It is never stored.
_SIZE_FIELD = "_tracked_size"


# Choosing the days

# A rule is given a tracker and its document's size. It returns the first UTC day that stays in the
# holder, or `None` if every day stays.
_Rule = Callable[[Decoder, int], int | None]


def _first_kept_day(tracker: Decoder, size: int) -> int | None:
    """Apply the usual rule: keep `keep_days`, or every day while a tracker on "auto" is small."""
    fmt = tracker.fmt
    if fmt.by_size and size <= _LARGE_BYTES:
        if size <= BUSY_BYTES:
            return None
        day_count = len(tracker.filled_days())  # This raises if a hash is corrupt.
        tracker_bytes = sum(len(bson.encode(tracker.holder.get(field, {}))) for field in fmt.hashes)
        is_quiet = tracker_bytes < day_count * _QUIET_BYTES_PER_DAY
        if is_quiet:
            return None
    return fmt.first_kept_day()


def _first_kept_day_if_crowded(tracker: Decoder, size: int) -> int | None:
    """Apply the rule for a document that the usual rule leaves too large. Today always stays."""
    if not tracker.fmt.by_size or size <= _CROWDED_BYTES:
        return None
    filled_days = tracker.filled_days()
    if not filled_days:
        return None
    tomorrow = int(time.time() // DAY) + 1
    days_held = tomorrow - max(filled_days[0], tracker.fmt.first_kept_day())
    days_to_keep = max(days_held * _CROWDED_BYTES // size, 1)
    return tomorrow - days_to_keep


def _size_on_server(collections: ModelCollections) -> Doc:
    """Return an expression for a document's size. A corrupt field counts as empty."""
    paths = [f"${field}" for field in collections.declared.sized_fields()]
    return {"$sum": [{"$cond": [is_hash(path), {"$bsonSize": path}, 0]} for path in paths]}


def may_be_due_filter(
    collections: ModelCollections, fmt: TrackerFormat, least_days: int = 1
) -> Doc:
    """Return a filter for the holders in which a tracker may have days to archive.

    On "auto", these are the large holders. Otherwise they have at least `least_days` old days.
    """
    if fmt.by_size:
        return {"$expr": {"$gt": [_size_on_server(collections), BUSY_BYTES]}}
    old_days = range(ALL_DAYS.start, fmt.first_kept_day())
    counts = [{"$size": inside(f"${fmt.prefix}{field}", old_days)} for field in fmt.hashes]
    return {"$expr": {"$gte": [{"$max": counts}, least_days]}}


# Moving the days


class _Block(NamedTuple):
    """The old days of one tracker that are to go into one chunk."""

    number: int  # Any of the block's days, divided by `_DAYS_PER_BLOCK`.
    days: list[int]
    contents: Doc  # A holder with only those days.


# The blocks that one update moves, for each tracker.
_Step = dict[TrackerFormat, list[_Block]]


def archive_all(collections: ModelCollections, fmt: TrackerFormat, query: Doc) -> Iterator[bool]:
    """Archive what is due in each row and owner that matches a query. Yield whether days moved."""
    for ref in matching_holders(collections, query | may_be_due_filter(collections, fmt)):
        yield archive(ref, [fmt])


def archive(ref: DocumentRef, formats: Sequence[TrackerFormat]) -> bool:
    """Archive the days that are due in the trackers of one holder. Return whether any day moved."""
    moved, size = _archive_by_rule(_first_kept_day, ref, formats)
    # The document may have been crowded only by the days that have just moved, so the second pass
    # measures it again.
    if size > _CROWDED_BYTES:
        auto_formats = [fmt for fmt in formats if fmt.by_size]
        moved_more, _ = _archive_by_rule(_first_kept_day_if_crowded, ref, auto_formats)
        moved |= moved_more
    return moved


def _archive_by_rule(
    rule: _Rule, ref: DocumentRef, formats: Sequence[TrackerFormat]
) -> tuple[bool, int]:
    """Archive the days that a rule does not keep.

    Return whether any day moved, and the document's size beforehand. The size is 0 if no tracker is
    on "auto", since it is then not measured.
    """
    size_projection: Doc = {}
    if any(fmt.by_size for fmt in formats):
        size_projection[_SIZE_FIELD] = _size_on_server(ref.collections)

    moved = False
    size = 0
    for batch in batches(formats, _TRACKERS_PER_STEP):
        document = ref.find(_projection_of_all(batch) | size_projection)
        if document is None:
            break
        # Every batch goes by the first size, so that all trackers give up the same share of days.
        size = size or document.get(_SIZE_FIELD, 0)
        first_kept_days = {}
        for fmt in batch:
            day = rule(Decoder(fmt, fmt.holder(document)), size)
            if day is not None:
                first_kept_days[fmt] = day
        moved |= _archive_before(ref, first_kept_days, document)
    return moved, size


def _projection_of_all(formats: Sequence[TrackerFormat]) -> Doc:
    return {path: 1 for fmt in formats for path in fmt.projection()}


def _archive_before(
    ref: DocumentRef, first_kept_days: Mapping[TrackerFormat, int], document: Doc | None
) -> bool:
    """Archive each tracker's days before its first kept day. Return whether any day moved.

    `document` is the holder as it was just read. It is read again after each step but the last.
    """
    moved = False
    conflicts = 0
    while document is not None and conflicts < chunks.ATTEMPTS:
        step, is_last_step = _next_step(first_kept_days, document)
        if not step:
            break
        if _move_to_chunks(ref, document, step):
            moved = True
            if is_last_step:
                break
        else:
            conflicts += 1
        document = ref.find(_projection_of_all(list(first_kept_days)))
    return moved


def _next_step(first_kept_days: Mapping[TrackerFormat, int], document: Doc) -> tuple[_Step, bool]:
    """Return as many blocks of old days as one update can move, and whether no more remain."""
    step: _Step = {}
    step_bytes = 0
    for fmt, first_kept in first_kept_days.items():
        holder = fmt.holder(document)
        Decoder(fmt, holder).filled_days()  # This raises if a key is not a day's number.
        old_days = sorted({int(day) for _, day, _ in fmt.days(holder) if int(day) < first_kept})
        for number, days_of_block in groupby(old_days, lambda day: day // _DAYS_PER_BLOCK):
            if step_bytes > _BYTES_PER_STEP:
                return step, False
            days = list(days_of_block)
            contents = _holder_with_only(fmt, holder, days)
            # This raises if a day is corrupt, so that the day stays where it can be repaired.
            Decoder(fmt, contents).timeline(range(days[0], days[-1] + 1))
            step.setdefault(fmt, []).append(_Block(number, days, contents))
            step_bytes += len(bson.encode(contents)) + len(days) * _PATH_BYTES_PER_DAY
    return step, True


def _holder_with_only(fmt: TrackerFormat, holder: Doc, days: list[int]) -> Doc:
    """Return a new holder that has only the given UTC days. An empty day is left out."""
    contents: Doc = {}
    for field in fmt.hashes:
        for day in map(str, days):
            cells = holder.get(field, {}).get(day)
            if cells:
                contents.setdefault(field, {})[day] = cells
    return contents


def _move_to_chunks(ref: DocumentRef, document: Doc, step: _Step) -> bool:
    """Insert the chunks of a step, and then swap the days for those chunks in one update.

    Return `False`, and leave the holder as it is, if another process has changed the days or the
    list of chunks since `document` was read.
    """
    collections = ref.collections
    owner_id = chunks.owner_id_of(ref, document)
    outdated_entries = _entries_of_same_blocks(document, step)
    outdated_chunks = chunks.find(collections.history, [owner_id], outdated_entries)
    if len(outdated_chunks) < len(outdated_entries):
        return False

    new_chunks: list[Doc] = []
    new_histories: dict[str, Doc] = {}  # By the path of the tracker.
    for fmt, blocks in step.items():
        revision = get_path(document, fmt.rev_path) or 0
        shared_fields = chunks.holder_fields(ref, owner_id, fmt) | {"rev": revision}
        built_chunks, entries = _build_chunks(fmt, fmt.holder(document), blocks, outdated_chunks)
        new_chunks += [shared_fields | chunk for chunk in built_chunks]
        new_histories[fmt.path] = {"rev": revision + 1, "chunks": entries}
    update, is_unchanged = _swap_update(document, step, new_histories)

    collections.prepare(collections.history)
    _mark_owner_as_archiving(collections, owner_id, document, list(step))
    if new_chunks:
        collections.history.insert_many(new_chunks)
    # The stored chunks are read before the update. After it, the row could be deleted and created
    # again, and the chunks of that later row would be taken for dead.
    stored_chunks = _find_stored_chunks(ref, owner_id, list(step))
    if ref.update(update, is_unchanged) is None:
        chunks.delete(collections, [owner_id], [chunk["_id"] for chunk in new_chunks])
        return False

    dead_ids = []
    for path, history in new_histories.items():
        chunks_of_tracker = [chunk for chunk in stored_chunks if chunk["tracker"] == path]
        dead_ids += chunks.dead_ids(chunks_of_tracker, history)
    chunks.delete(collections, [owner_id], dead_ids)
    return True


def _entries_of_same_blocks(document: Doc, step: _Step) -> list[Doc]:
    """Return the entries of the chunks that already hold other days of a step's blocks."""
    entries = []
    for fmt, blocks in step.items():
        numbers = {block.number for block in blocks}
        for entry in chunks.listed(fmt, fmt.holder(document)):
            if _block_number(entry) in numbers:
                entries.append(entry)
    return entries


def _build_chunks(
    fmt: TrackerFormat, holder: Doc, blocks: list[_Block], outdated_chunks: Mapping[object, Doc]
) -> tuple[list[Doc], list[Doc]]:
    """Return the new chunks for a tracker's blocks, and the holder's whole new list of entries.

    Each new chunk also has the days of the block's present chunk, which is in `outdated_chunks`.
    """
    new_chunks = []
    entries_by_block = {_block_number(entry): entry for entry in chunks.listed(fmt, holder)}
    for block in blocks:
        contents: Doc = {}
        if block.number in entries_by_block:
            outdated_entry = entries_by_block.pop(block.number)
            fmt.merge(contents, outdated_chunks[outdated_entry["id"]])
        fmt.merge(contents, block.contents)

        decoder = Decoder(fmt, contents)
        filled_days = decoder.filled_days()
        if not filled_days:
            continue
        chunk_id = ObjectId()
        extent = {"first": filled_days[0], "last": filled_days[-1]}
        total = decoder.total(FOREVER) if fmt.codec.has_totals else 0
        new_chunks.append({"_id": chunk_id, **extent, **contents})
        entries_by_block[block.number] = {"id": chunk_id, **extent, "total": storable(total)}
    return new_chunks, [entries_by_block[number] for number in sorted(entries_by_block)]


def _swap_update(document: Doc, step: _Step, new_histories: Mapping[str, Doc]) -> tuple[Doc, Doc]:
    """Return the update that removes a step's days and lists their chunks, and its conditions.

    The conditions require that each list and each day is still as `document` has it.
    """
    update: Doc = {"$set": {}, "$unset": {}}
    is_unchanged: Doc = {}
    for fmt, blocks in step.items():
        update["$set"][fmt.history_path] = new_histories[fmt.path]
        # `_mark_owner_as_archiving` turns a missing revision into 0, so both are accepted.
        is_unchanged[fmt.rev_path] = get_path(document, fmt.rev_path) or {"$in": [None, 0]}
        holder = fmt.holder(document)
        days = [str(day) for block in blocks for day in block.days]
        for field in fmt.hashes:
            for day in days:
                path = f"{fmt.prefix}{field}.{day}"
                cells = holder.get(field, {}).get(day)
                is_unchanged[path] = cells  # `None` requires that the day is still absent.
                if cells is not None:
                    update["$unset"][path] = 1
    return update, is_unchanged


def _mark_owner_as_archiving(
    collections: ModelCollections, owner_id: object, document: Doc, formats: list[TrackerFormat]
) -> None:
    """Give the owner a history field before the first chunks of the owner or its rows exist.

    For a tracker on "auto", `set` and `erase` look for chunks only if the owner has that field.
    """
    paths = [
        fmt.rev_path for fmt in formats if fmt.by_size and get_path(document, fmt.rev_path) is None
    ]
    if not paths:
        return
    with suppress(TooLargeError):  # A full document needs the move more than it needs the mark.
        owner = document_ref(collections, owner_id)
        owner.update({"$inc": dict.fromkeys(paths, 0)}, conditions={})


def _find_stored_chunks(
    ref: DocumentRef, owner_id: object, formats: list[TrackerFormat]
) -> list[Doc]:
    """Fetch the id, tracker and revision of each chunk of a holder's trackers, listed or not."""
    query = chunks.holder_fields(ref, owner_id, formats[0])
    query["tracker"] = {"$in": [fmt.path for fmt in formats]}
    return list(ref.collections.history.find(query, {"tracker": 1, "rev": 1}))


def _block_number(entry: Doc) -> int:
    return int(entry["first"] // _DAYS_PER_BLOCK)
