"""`archive` for sketches, which moves the old slots of formats 2 and 3 into packs.

Each step takes the earliest old slots of one key. One update of the open document lists their packs
and notes the slots' minutes in `converted`, from which readers know to leave those old slots out.
The old slots are then deleted, and the note of their minutes goes too. A run that finds such a note
begins by finishing that step.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator

from ..._time.spans import FOREVER
from ..encoding.format import TrackerFormat
from ..server.collections import ModelCollections
from ..server.refs import DocumentRef, document_ref
from ..values.bson_values import Doc, get_path
from ..writing.contention import MAX_ATTEMPTS, contention_error
from . import packs
from .codec import SketchCodec
from .contents import Contents
from .documents import FIELDS, IS_EMPTY, OpenDocument, add_old_slot, old_slots_in, ref_of
from .packing import Plan, due_filter, rewrites_of

SLOTS_PER_STEP = 500

_log = logging.getLogger("mongoengine_tracking")


def convert_all(
    codec: SketchCodec, collections: ModelCollections, fmt: TrackerFormat, query: Doc
) -> Iterator[bool]:
    """Pack the old slots, and any log that is due, of each key that matches a query.

    Yield for each key whether anything moved.
    """
    collections.sketches.require_server()
    has_work = [old_slots_in(FOREVER), {"converted.minutes.0": {"$exists": True}}, due_filter()]
    pipeline = [
        {"$match": {**query, "tracker": fmt.name, "$or": has_work}},
        {"$group": {"_id": {"tracked_id": "$tracked_id", "ns": "$ns", "key": "$key"}}},
    ]
    for group in collections.sketches.aggregate(pipeline, batchSize=100, allowDiskUse=True):
        collections.prepare(collections.sketches)
        yield _convert(codec, fmt, ref_of(collections, fmt.name, group["_id"]))
    packs.delete_dead(collections, fmt.name, query)


def _convert(codec: SketchCodec, fmt: TrackerFormat, ref: DocumentRef) -> bool:
    moved, is_done = False, False
    limit, conflicts = SLOTS_PER_STEP, 0
    while conflicts < MAX_ATTEMPTS:
        # The open document is read before the slots, so that an erase in between stops this step.
        stored = ref.find(FIELDS)
        document = OpenDocument(ref, stored or {})
        if document.converted_minutes:
            _delete_converted(document)
            moved = True
        if is_done:
            return moved

        projection = dict.fromkeys(("minute", "merged", fmt.merged, *codec.fields), 1)
        query = ref.filter | old_slots_in(FOREVER)
        slots = list(ref.gateway.find(query, projection, sort=[("minute", 1)], limit=limit))
        if _has_unfinished_merge(fmt, ref, slots):
            _log.warning("A merge into %s is unfinished. Finish it, and archive again.", ref.label)
            return moved
        if not slots:  # If the key has been cleared meanwhile, its new document must not remain.
            ref.gateway.delete_many(ref.filter | IS_EMPTY)
        if stored is None:
            if not slots:
                return moved
            ref.create()
            continue

        rewrite = _rewrite(codec, document, slots)
        if packs.store([rewrite]):
            # Another process got ahead. A shorter step fits better between a writer's packings.
            limit, conflicts = max(limit // 2, 1), conflicts + 1
        else:
            moved, is_done = True, len(slots) < limit and not rewrite.logged
            limit, conflicts = min(2 * limit, SLOTS_PER_STEP), 0
    raise contention_error(ref)


def _rewrite(codec: SketchCodec, document: OpenDocument, slots: list[Doc]) -> packs.Rewrite:
    """Return the revision in which some old slots are packed together with the log."""
    contents = Contents(codec)
    for slot in slots:
        add_old_slot(contents, document.ref, slot)
    (rewrite,) = rewrites_of([Plan(codec, document, contents.by_slot())])
    if slots:
        minutes = [slot["minute"] for slot in slots]
        rewrite.other_fields["converted"] = {"step": rewrite.rev, "minutes": minutes}
    for slot in slots:  # Format 2 noted in a histogram's slots which sources it had merged.
        rewrite.other_fields |= {f"merged.{address}": True for address in slot.get("merged", ())}
    return rewrite


def _delete_converted(document: OpenDocument) -> None:
    ref = document.ref
    ref.gateway.delete_many(ref.filter | {"minute": {"$in": document.converted_minutes}})
    ref.update({"$unset": {"converted.minutes": 1}}, {"converted.step": document.conversion})


def _has_unfinished_merge(fmt: TrackerFormat, ref: DocumentRef, slots: list[Doc]) -> bool:
    """Return whether an interrupted merge still needs to know that it has reached these slots."""
    source_ids = {name for slot in slots for name in get_path(slot, f"{fmt.merged}.from") or ()}
    if not source_ids:
        return False
    owner = document_ref(ref.collections, ref.owner_id).find({fmt.merged: 1})
    records = get_path(owner, f"{fmt.merged}.from") or {}
    return any(
        records[name].get("done") != records[name].get("until")
        for name in source_ids & set(records)
    )
