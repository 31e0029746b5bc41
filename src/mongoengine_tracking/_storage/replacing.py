"""Replacing a span of time with some amounts, or with nothing: `set`, `erase` and `clear`."""

from collections.abc import Hashable, Sequence
from typing import Any

from .._results.timeline import Amount
from .._time.slots import stored_minutes
from .._time.spans import FOREVER, MINUTES_A_DAY, Span
from ..errors import RefusedError
from .collections import ModelCollections
from .decoding import Decoder
from .documents import Doc
from .expressions import Expression, chunk_within, entries, is_empty, let, outside, select
from .format import WRITERS, TrackerFormat
from .gateway import Change
from .history import chunks
from .refs import DocumentRef, matching_rows
from .rows import RowFilter, any_of


class Replacement:
    """The filter and the pipeline that remove the slots which start in a span, and add amounts.

    It takes a pipeline, since what is left of a cut hour's total depends on the stored parts.
    """

    def __init__(self, fmt: TrackerFormat, span: Span, amounts: dict[int, Amount]) -> None:
        self.fmt = fmt
        self.span = span
        self.amounts = amounts
        self._source = f"${fmt.prefix}"

        self.conditions: Doc = {fmt.chunks_path: {"$not": chunks.straddling(span)}}
        fields = {fmt.history: self._history()} if span.whole_utc_days else {}
        if span == FOREVER:  # Reads nothing, so it also removes what is corrupt.
            fields |= dict.fromkeys([*fmt.hashes, fmt.merged], "$$REMOVE") | {
                fmt.main: {"$literal": {}}
            }
        else:
            self.conditions["$expr"] = {"$and": [c.replaceable(self._source) for c in fmt.codecs]}
            fields |= {hash_: self._hash(hash_) for hash_ in fmt.hashes}
        self.remainder = fields[fmt.main]  # What is left of the main hash.
        self.pipeline = [{"$set": {fmt.prefix + field: value for field, value in fields.items()}}]
        if amounts:
            added = fmt.extend_update({}, fmt.encode(amounts))["$inc"].items()
            sums = {path: {"$add": [{"$ifNull": [f"${path}", 0]}, n]} for path, n in added}
            self.pipeline.append({"$set": sums})

    def apply(self, ref: DocumentRef, conditions: Doc, also: Doc | None = None) -> Doc | None:
        """Change one holder, and return its days in the span. `None` if it does not exist.

        `also` has more fields for the same update to set, which are returned too.
        """
        fmt, also, creates = self.fmt, also or {}, bool(self.amounts)
        removing, *adding = self.pipeline
        pipeline = [{"$set": removing["$set"] | also}, *adding]
        returned = fmt.projection(self.span.utc_days) | dict.fromkeys(also, 1)
        for _ in range(chunks.ATTEMPTS):
            every = conditions | self.conditions
            if document := ref.update(pipeline, every, returned, create=creates):
                return document
            if (document := ref.find(returned, conditions)) is None:
                if creates and ref.can_create and not ref.find({"_id": 1}):
                    continue  # An erase has dropped the new row while it was still empty.
                return None
            Decoder(fmt, fmt.holder(document)).check()
            chunks.restore({ref: document}, fmt, self.span)
        raise RefusedError(
            f"Could not change archived days of {fmt.path} in {ref.label}: they are being "
            f"archived again and again, or are missing from {ref.collections.history.name}."
        )

    def _history(self) -> Expression:
        """The history without the chunks that lie wholly in the span."""
        listing, covered = f"${self.fmt.chunks_path}", chunk_within(self.span.whole_utc_days)
        changed = {
            "rev": {"$add": [f"${self.fmt.rev_path}", 1]},
            "chunks": select(listing, {"$not": [covered]}),
        }
        none_covered = is_empty(select({"$ifNull": [listing, []]}, covered))
        return {"$cond": [none_covered, self._source + self.fmt.history, changed]}

    def _hash(self, hash_: str) -> Expression:
        """A hash without the span's days, but for what is left of the first and the last."""
        minutes, ends = stored_minutes(self.span), []
        days = range(minutes[0] // MINUTES_A_DAY, minutes[-1] // MINUTES_A_DAY + 1)
        for day in sorted({days[0], days[-1]}):
            own = range(minutes.start - day * MINUTES_A_DAY, minutes.stop - day * MINUTES_A_DAY)
            left = self.fmt.hashes[hash_].left_on_server(self._source, hash_, day, own)
            ends.append({"k": str(day), "v": {"$arrayToObject": left}})
        filled = select(ends, {"$ne": ["$$this.v", {"$literal": {}}]})
        rebuilt: Expression = {"$arrayToObject": "$$kept"}
        if hash_ != self.fmt.main:
            rebuilt = {"$cond": [is_empty("$$kept"), "$$REMOVE", rebuilt]}
        return let(
            "kept", {"$concatArrays": [outside(self._source + hash_, days), filled]}, rebuilt
        )


def replace_in_rows(rows: Sequence[DocumentRef], change: Replacement) -> None:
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


def replace_in_side_documents(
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


def clear_in_rows(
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


def emptied_rows_filter(collections: ModelCollections, fmt: TrackerFormat) -> Doc:
    """Match the rows that an interrupted erase has emptied, and not yet dropped."""
    without_tracker = {fmt.main: {"$exists": False}}
    return {"$or": [fmt.empty_filter(), without_tracker | _unused(collections)]}


def _unused(collections: ModelCollections) -> Doc:
    """Match the rows that have the fields of no tracker."""
    own = ["_id", collections.owner_field, "ns", "key", WRITERS]
    others = select(entries("$$ROOT"), {"$not": [{"$in": ["$$this.k", own]}]})
    return {"$expr": is_empty(others)}
