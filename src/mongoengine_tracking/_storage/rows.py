"""Listing and replacing in aggregate rows. Adding to them is part of a `Write`."""

from collections.abc import Hashable, Sequence
from typing import Any

from .._time.spans import FOREVER
from .collections import ModelCollections
from .documents import Doc
from .format import WRITERS, TrackerFormat
from .gateway import Change
from .history import chunks
from .pipelines.expressions import entries, is_empty, select
from .pipelines.replacing import Replacement
from .refs import DocumentRef, matching_rows
from .row_filter import RowFilter, any_of


def selector(collections: ModelCollections, owner_id: Any, ns: str | None = None) -> Doc:
    """Match a document's rows: all of them, or one aggregate's."""
    query: Doc = {collections.owner_field: {"$eq": owner_id}}
    if ns is not None:
        query["ns"] = ns
    return query


def keys(collections: ModelCollections, owner_id: Any, ns: str) -> list[str]:
    collections.check_owner_field()
    found = collections.rows.find(selector(collections, owner_id, ns), {"_id": 0, "key": 1})
    used = {row["key"] for row in found}
    if collections.declared.has_sketches():
        slots = {"$match": {"tracked_id": {"$eq": owner_id}, "ns": ns}}
        by_key = collections.sketches.aggregate([slots, {"$group": {"_id": "$key"}}])
        used |= {key["_id"] for key in by_key}
    return sorted(used)


def replace_some(rows: Sequence[DocumentRef], change: Replacement) -> None:
    """Apply a change to some rows, creating those that are new."""
    gateway, changes = (
        rows[0].gateway,
        [Change(r, change.pipeline, change.conditions) for r in rows],
    )
    if gateway.apply(changes).applied < len(rows):
        gateway.apply([Change(row, {}, {}, upsert=True) for row in rows])
        if gateway.apply(changes).applied < len(rows):
            for row in rows:  # One has archived days in the span, or has an error to report.
                change.apply(row, {})


def replace_beside(
    collections: ModelCollections,
    owner_ids: list[Any],
    change: Replacement,
    *,
    has_rows: bool,
    archived: bool,
) -> None:
    """Carry a change of some documents to all of their rows, and to their history."""
    query = {collections.owner_field: {"$in": owner_ids}}
    if has_rows:
        _replace_all(collections, query, change, archived)
    if archived:
        chunks.sweep(collections, owner_ids, change.fmt, change.span)
    if has_rows and not change.amounts:
        _drop_emptied(collections, query, change.fmt)


def clear(
    collections: ModelCollections,
    owner_ids: list[Any],
    fmt: TrackerFormat,
    filters: Sequence[RowFilter],
) -> None:
    """Take a tracker off some rows of some documents, and delete what those rows had archived."""
    query = {collections.owner_field: {"$in": owner_ids}, **any_of(filters)}
    _replace_all(collections, query, Replacement(fmt, FOREVER, {}), archived=False)
    chunks.sweep(collections, owner_ids, fmt, FOREVER)
    _drop_emptied(collections, query, fmt)


def _replace_all(
    collections: ModelCollections, query: Doc, change: Replacement, archived: bool
) -> None:
    """Apply a change to those rows matching `query` that have its tracker."""
    collections.check_owner_field()
    query = {**query, change.fmt.main: {"$exists": True}}

    def straddled() -> dict[Hashable, DocumentRef]:
        if not archived or change.span == FOREVER:
            return {}
        crossing = query | {change.fmt.chunks_path: chunks.straddling(change.span)}
        return {ref.identity: ref for ref in matching_rows(collections, crossing)}

    # The update skips rows with a chunk across an end of the span, so those chunks are restored.
    before = straddled()
    if before:
        chunks.restore_each(list(before.values()), change.fmt, change.span)
        before = straddled()
    # Others may restore or archive chunks meanwhile. So the rows that still have such a chunk are
    # listed on both sides of the update, and changed one by one.
    collections.rows.update_many(query | change.conditions, change.pipeline)
    for ref in (before | straddled()).values():
        change.apply(ref, {})


def _drop_emptied(collections: ModelCollections, query: Doc, fmt: TrackerFormat) -> None:
    """Take a tracker off the rows where it is empty, and delete those that none uses."""
    emptied = query | fmt.empty_filter()
    collections.rows.update_many(emptied, {"$unset": dict.fromkeys(fmt.fields, 1)})
    collections.rows.delete_many(query | _unused(collections))


def left_over(collections: ModelCollections, fmt: TrackerFormat) -> Doc:
    """Match the rows that an interrupted erase has emptied, and not yet dropped."""
    without_tracker = {fmt.main: {"$exists": False}}
    return {"$or": [fmt.empty_filter(), without_tracker | _unused(collections)]}


def _unused(collections: ModelCollections) -> Doc:
    """Match the rows that have the fields of no tracker."""
    own = ["_id", collections.owner_field, "ns", "key", WRITERS]
    others = select(entries("$$ROOT"), {"$not": [{"$in": ["$$this.k", own]}]})
    return {"$expr": is_empty(others)}
