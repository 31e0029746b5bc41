"""The updates behind `set`, `erase` and `clear`, which all *replace* a span of time.

`set` replaces a span with new amounts, `erase` replaces it with nothing, and `clear` erases all of
time. `DocumentStore.replace` applies a `Replacement` to the owner first, and then uses the
functions here for the owner's rows and chunks.

A chunk of archived days never changes. If a chunk lies wholly in the span, the update takes it off
the holder's list. If a chunk *straddles* an end of the span, which means that it lies only partly
in the span, its days are first moved back into the holder.
"""

from collections.abc import Hashable, Sequence

from ..._results.timeline import Amount
from ..._time.slots import stored_minutes
from ..._time.spans import FOREVER, MINUTES_PER_DAY, Span
from ...errors import RefusedError
from ..encoding.decoding import Decoder
from ..encoding.format import WRITERS, TrackerFormat
from ..history import chunks
from ..server.collections import ModelCollections
from ..server.gateway import Change
from ..server.refs import DocumentRef, matching_rows
from ..server.rows import RowFilter, query_to_clear
from ..values.bson_values import Doc
from ..values.expressions import Expression, chunk_within, entries, is_empty, let, outside, select


class Replacement:
    """An update that removes the slots that start in a span, and then adds new amounts.

    The update is a pipeline, because the span may end inside an hour. What remains of that hour's
    total then depends on the parts of the hour that are stored.

    Attributes:
        pipeline: The update. Its first stage removes, and a second stage adds the amounts, if any.
        conditions: What a holder must match for the pipeline to be correct: no chunk straddles the
            span, and the codecs understand what is stored.
        remaining_main_hash: An expression for the main hash after the first stage.
    """

    def __init__(self, fmt: TrackerFormat, span: Span, amounts: dict[int, Amount]) -> None:
        self.fmt = fmt
        self.span = span
        self.amounts = amounts
        self._field_prefix = f"${fmt.prefix}"  # What precedes a field's name in an expression.

        self.conditions: Doc = {fmt.chunks_path: {"$not": chunks.straddling(span)}}
        if span != FOREVER:
            checks = [codec.replaceable(self._field_prefix) for codec in fmt.codecs]
            self.conditions["$expr"] = {"$and": checks}

        remaining = self._remaining_fields()
        self.remaining_main_hash = remaining[fmt.main]
        self.pipeline = [{"$set": {fmt.prefix + name: value for name, value in remaining.items()}}]
        if amounts:
            self.pipeline.append(self._adding_stage())

    def apply(
        self, ref: DocumentRef, conditions: Doc, extra_fields: Doc | None = None
    ) -> Doc | None:
        """Apply the replacement to one holder, and first restore any chunks that are in its way.

        Args:
            ref: The owner or the row. If there are amounts to add, it is created if the ref allows.
            conditions: A further filter that the document must match.
            extra_fields: More fields for the same update to set, as expressions by their paths.

        Returns:
            The document's days in the span and its extra fields, as the update left them. The
            result is `None` if the document is missing or does not match `conditions`.
        """
        fmt = self.fmt
        extra_fields = extra_fields or {}
        has_amounts = bool(self.amounts)
        removing_stage, *later_stages = self.pipeline
        pipeline = [{"$set": removing_stage["$set"] | extra_fields}, *later_stages]
        projection = fmt.projection(self.span.utc_days) | dict.fromkeys(extra_fields, 1)
        all_conditions = conditions | self.conditions

        for _ in range(chunks.ATTEMPTS):
            document = ref.update(pipeline, all_conditions, projection, create=has_amounts)
            if document:
                return document
            # The update matched nothing. Read the document to find out why.
            document = ref.find(projection, conditions)
            if document is None:
                if has_amounts and ref.can_create and not ref.find({"_id": 1}):
                    continue  # A concurrent erase deleted the new row while it was still empty.
                return None
            Decoder(fmt, fmt.holder(document)).check()
            chunks.restore({ref: document}, fmt, self.span)
        raise RefusedError(
            f"Could not change archived days of {fmt.path} in {ref.label}: they are being "
            f"archived again and again, or are missing from {ref.collections.history.name}."
        )

    def _remaining_fields(self) -> Doc:
        """Return an expression for each field that changes when the span is removed."""
        fmt = self.fmt
        fields: Doc = {}
        if self.span.whole_utc_days:
            fields[fmt.history] = self._remaining_history()
        if self.span == FOREVER:
            # A clear does not read the hashes, so it also removes hashes that are corrupt.
            fields |= dict.fromkeys([*fmt.hashes, fmt.merged], "$$REMOVE")
            fields[fmt.main] = {"$literal": {}}
        else:
            for field in fmt.hashes:
                fields[field] = self._remaining_hash(field)
        return fields

    def _remaining_history(self) -> Expression:
        """Return an expression for the history without the chunks that lie wholly in the span."""
        chunk_list = f"${self.fmt.chunks_path}"
        is_in_span = chunk_within(self.span.whole_utc_days)
        unchanged = self._field_prefix + self.fmt.history
        changed = {
            "rev": {"$add": [f"${self.fmt.rev_path}", 1]},
            "chunks": select(chunk_list, {"$not": [is_in_span]}),
        }
        has_none_in_span = is_empty(select({"$ifNull": [chunk_list, []]}, is_in_span))
        return {"$cond": [has_none_in_span, unchanged, changed]}

    def _remaining_hash(self, field: str) -> Expression:
        """Return an expression for one hash without the slots of the span."""
        codec = self.fmt.hashes[field]
        minutes = stored_minutes(self.span)
        first_day = minutes[0] // MINUTES_PER_DAY
        last_day = minutes[-1] // MINUTES_PER_DAY
        untouched_days = outside(self._field_prefix + field, range(first_day, last_day + 1))

        # Of the days that the span touches, only the first and the last can keep any cells.
        edge_days = []
        for day in sorted({first_day, last_day}):
            midnight = day * MINUTES_PER_DAY
            minutes_of_day = range(minutes.start - midnight, minutes.stop - midnight)
            cells = codec.left_on_server(self._field_prefix, field, day, minutes_of_day)
            edge_days.append({"k": str(day), "v": {"$arrayToObject": cells}})
        filled_edge_days = select(edge_days, {"$ne": ["$$this.v", {"$literal": {}}]})

        rebuilt: Expression = {"$arrayToObject": "$$kept"}
        if field != self.fmt.main:  # Only the main hash stays when it is empty.
            rebuilt = {"$cond": [is_empty("$$kept"), "$$REMOVE", rebuilt]}
        return let("kept", {"$concatArrays": [untouched_days, filled_edge_days]}, rebuilt)

    def _adding_stage(self) -> Doc:
        """Return the stage that adds the amounts. A pipeline has no `$inc`, so it uses `$add`."""
        increments = self.fmt.extend_update({}, self.fmt.encode(self.amounts))["$inc"]
        sums = {
            path: {"$add": [{"$ifNull": [f"${path}", 0]}, amount]}
            for path, amount in increments.items()
        }
        return {"$set": sums}


def replace_in_rows(rows: Sequence[DocumentRef], replacement: Replacement) -> None:
    """Apply a replacement to the given rows, and create the rows that are missing.

    Applying a replacement twice does no harm, so each fallback covers all of the rows again.
    """
    gateway = rows[0].gateway
    changes = [Change(row, replacement.pipeline, replacement.conditions) for row in rows]
    if gateway.apply(changes).applied == len(rows):
        return
    # A row may be missing. Create the missing rows, and try again.
    gateway.apply([Change(row, update={}, conditions={}, upsert=True) for row in rows])
    if gateway.apply(changes).applied == len(rows):
        return
    # A row has a chunk that straddles the span, or has an error to report.
    for row in rows:
        replacement.apply(row, conditions={})


def replace_in_side_documents(
    collections: ModelCollections,
    owner_ids: Sequence[object],
    replacement: Replacement,
    *,
    in_all_rows: bool,
    may_have_chunks: bool,
) -> None:
    """Carry a replacement from the owners that have had it to their rows and their history.

    Args:
        collections: The collections of the owners' model.
        owner_ids: The owners.
        replacement: The replacement to apply.
        in_all_rows: Whether every row of the owners is changed. Otherwise no row is changed.
        may_have_chunks: `False` if the owners and their rows are known to have no archived days.
    """
    query = {collections.owner_field: {"$in": owner_ids}}
    if in_all_rows:
        _replace_in_matching_rows(collections, query, replacement, may_have_chunks=may_have_chunks)
    if may_have_chunks:
        chunks.delete_unlisted(collections, owner_ids, replacement.fmt, replacement.span)
    if in_all_rows and not replacement.amounts:
        _drop_emptied_rows(collections, query, replacement.fmt)


def clear_in_rows(
    collections: ModelCollections,
    owner_ids: Sequence[object],
    fmt: TrackerFormat,
    chosen: RowFilter,
) -> None:
    """Remove a tracker from the owners' chosen rows and their pairs, with its archived days."""
    query = {collections.owner_field: {"$in": owner_ids}, **query_to_clear(chosen)}
    clearing = Replacement(fmt, FOREVER, amounts={})
    _replace_in_matching_rows(collections, query, clearing, may_have_chunks=True)
    chunks.delete_unlisted(collections, owner_ids, fmt, FOREVER)
    _drop_emptied_rows(collections, query, fmt)


def _replace_in_matching_rows(
    collections: ModelCollections, query: Doc, replacement: Replacement, *, may_have_chunks: bool
) -> None:
    """Apply a replacement to each row that matches a query and has the replacement's tracker."""
    collections.check_owner_field()
    fmt = replacement.fmt
    span = replacement.span
    query = {**query, fmt.main: {"$exists": True}}

    def find_straddled_rows() -> dict[Hashable, DocumentRef]:
        if not may_have_chunks or span == FOREVER:
            return {}
        straddled = query | {fmt.chunks_path: chunks.straddling(span)}
        return {ref.identity: ref for ref in matching_rows(collections, straddled)}

    # The update skips each row that has a straddling chunk, so those chunks are restored first.
    straddled_before = find_straddled_rows()
    if straddled_before:
        chunks.restore_each(list(straddled_before.values()), fmt, span)
        straddled_before = find_straddled_rows()

    collections.rows.update_many(query | replacement.conditions, replacement.pipeline)

    # Other processes may archive or restore chunks meanwhile. So the update may have skipped any
    # row that was straddled just before it or is straddled now. Those rows are changed one by one.
    for ref in (straddled_before | find_straddled_rows()).values():
        replacement.apply(ref, conditions={})


def _drop_emptied_rows(collections: ModelCollections, query: Doc, fmt: TrackerFormat) -> None:
    """Remove a tracker's fields from the rows where it is empty, and delete the unused rows."""
    emptied = query | fmt.empty_filter()
    collections.rows.update_many(emptied, {"$unset": dict.fromkeys(fmt.fields, 1)})
    collections.rows.delete_many(query | _unused_rows_filter(collections))


def emptied_rows_filter(collections: ModelCollections, fmt: TrackerFormat) -> Doc:
    """Return a filter for the rows that an interrupted erase has emptied, but not yet dropped."""
    without_tracker = {fmt.main: {"$exists": False}}
    return {"$or": [fmt.empty_filter(), without_tracker | _unused_rows_filter(collections)]}


def _unused_rows_filter(collections: ModelCollections) -> Doc:
    """Return a filter for the rows that have no field of any tracker."""
    basic_fields = ["_id", collections.owner_field, "ns", "key", WRITERS]
    tracker_fields = select(entries("$$ROOT"), {"$not": [{"$in": ["$$this.k", basic_fields]}]})
    return {"$expr": is_empty(tracker_fields)}
