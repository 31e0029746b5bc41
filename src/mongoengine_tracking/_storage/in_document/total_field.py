"""Keeping a field of the application's equal to a counter's sum: `track(total_field=...)`.

Each update that changes the counter's sum also changes the field by the same amount, so the two
cannot drift apart. For an addition, `InDocument.add_to_owner` adds one more `$inc`. For `set`,
`erase` and `recount`, the amount depends on what is stored, so the server has to work it out.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import cast

from ..._results.timeline import Amount, Figure, Number
from ..._time.spans import ALL_DAYS, FOREVER
from ...errors import InputError
from ..encoding.format import TotalField, TrackerFormat
from ..encoding.request import Request
from ..reading.scanning import scan_holders
from ..reading.scope import BATCH, BY_ID, Scope
from ..server.refs import RowKey, document_ref
from ..server.sessions import in_transaction
from ..values.bson_values import Doc, batches
from ..values.expressions import (
    Expression,
    chunk_within,
    each,
    entries,
    inside,
    is_hash,
    let,
    select,
)
from ..writing.replacing import Replacement
from ..writing.write import NO_GUARD, Amounts, Guard, Write
from .document_store import DocumentStore

# If an erase leaves less than this share of a float field's old value, the rest is rounding error.
_ROUNDING_SHARE = 1e-12


class StoreWithTotal(DocumentStore):
    """The store of a counter with a total field. It also updates the instance's attribute.

    The attribute takes the server's value whenever a command returns the field. After any other
    write, the amount is added to the attribute in memory. A write in a transaction leaves the
    attribute alone, because the transaction may be rolled back or repeated. An attribute that
    `only` or `exclude` left out has nothing to add to, so it keeps the field's default.
    """

    @property
    def _field(self) -> TotalField:
        assert self.fmt.total_field is not None
        return self.fmt.total_field

    def add(
        self, start: int, amount: Amount, keys: Sequence[RowKey], seconds: float | None
    ) -> bool:
        with self.lock:
            is_buffered = super().add(start, amount, keys, seconds)
            if is_buffered:  # Otherwise `commit` has updated the attribute.
                self._add_to_attribute(amount)
        return is_buffered

    def commit(
        self,
        write: Write,
        guard: Guard = NO_GUARD,
        days: range | None = None,
        returning: Doc | None = None,
    ) -> Doc | None:
        if days is not None:
            returning = (returning or self.fmt.projection(days)) | {self._field.path: 1}
        with self.lock:
            document = super().commit(write, guard, days, returning)
            if document is None or in_transaction(write.ref.collections.client):
                return document
            if days is None:
                self._add_to_attribute(_sum_of_amounts(write.parts[0].amounts))
            else:
                self._set_attribute_from(document)
        return document

    def after_merge(self) -> None:
        if self._loaded is not None:
            with self.lock:
                document = self.locate().find({self._field.path: 1})
                self._set_attribute_from(document or {})

    def _owner_only_fields(self, replacement: Replacement) -> Doc:
        """Also change the total field, by as much as the replacement changes the counter's sum."""
        field = self._field
        span = replacement.span
        # Both sums cover the UTC days that the span touches, since no other day changes.
        sum_before = _sum_on_server(self.fmt, span.utc_days, span.whole_utc_days)
        remaining = _sum_of_days(replacement.remaining_main_hash, span.utc_days)
        sum_after = {"$add": [remaining, field.stored(_sum_of_amounts(replacement.amounts))]}

        old_value = {"$ifNull": [f"${field.path}", 0]}
        new_value = {"$add": [old_value, {"$subtract": [sum_after, sum_before]}]}
        if field.type is float:
            # Otherwise a cleared field might be left at 1e-16, and still match a filter for > 0.
            tolerance = {"$multiply": [{"$abs": old_value}, _ROUNDING_SHARE]}
            is_rounding = {"$lt": [{"$abs": "$$new"}, tolerance]}
            new_value = let("new", new_value, {"$cond": [is_rounding, 0, "$$new"]})
        fields = super()._owner_only_fields(replacement)
        return fields | {field.path: _in_type_of_field(field, new_value)}

    def _update_from_reply(self, document: Doc, days: range) -> None:
        super()._update_from_reply(document, days)
        self._set_attribute_from(document)

    def _set_attribute_from(self, document: Doc) -> None:
        """Give the instance the total field's value in a stored document, if it has the field."""
        field = self._field
        if self._loaded is None or in_transaction(self.locate().collections.client):
            return
        if field.path in document:
            self._loaded.attributes[field.name] = field.value_in(document)
            self._loaded.omitted_totals.discard(field.name)

    def _add_to_attribute(self, amount: Amount) -> None:
        field = self._field
        if self._loaded is None or field.name in self._loaded.omitted_totals:
            return
        attributes = self._loaded.attributes
        old_value = field.type(attributes.get(field.name) or 0)
        # The codec's own type of number keeps every digit of a decimal when it is added, whatever
        # the precision of the application's decimal context.
        new_value = self.fmt.codec.amount({"total": old_value}) + amount
        attributes[field.name] = field.type(cast("Figure", new_value))


def recount(scope: Scope) -> Iterator[int]:
    """Set the total field to the counter's sum in each document of a scope.

    This yields, for each batch of documents, how many had a wrong value. The server adds up each
    document in the same update that sets its field, so no write can come between the two. The
    client reads the sums beforehand only to refuse corrupt data, and sums that do not fit.
    """
    field = scope.fmt.total_field
    assert field is not None
    true_sum = _in_type_of_field(field, _sum_on_server(scope.fmt, ALL_DAYS, ALL_DAYS))
    is_wrong = {"$expr": {"$ne": [f"${field.path}", true_sum]}}
    pipeline = [{"$set": {field.path: true_sum}}]

    # With `BY_ID`, the group of each answer is the id of its document.
    by_document = scope._replace(grouping=BY_ID, with_empty=True)
    for answers in batches(scan_holders(by_document, Request(totals=[FOREVER])), BATCH):
        for answer in answers:
            amount = cast("Figure", answer.totals[0] or 0)
            if not field.can_hold(amount):
                label = document_ref(scope.collections, answer.group).label
                raise InputError(
                    f"The sum of {scope.fmt.name} in {label} is {amount}, which {field.name} "
                    f"cannot hold. {field.remedy}, and recount again."
                )
        in_batch = {"_id": {"$in": [answer.group for answer in answers]}}
        yield scope.collections.documents.update_many(in_batch | is_wrong, pipeline)


def _sum_of_amounts(amounts: Amounts) -> Number:
    """Add up a write's amounts. Only a counter has a total field, so the amounts are numbers."""
    return sum(cast("dict[int, Number]", amounts).values())


def _in_type_of_field(field: TotalField, number: Expression) -> Doc:
    """Return an expression that converts a number. The server refuses an integer out of range."""
    conversions = {int: "$toLong", float: "$toDouble"}
    return {conversions.get(field.type, "$toDecimal"): number}


def _sum_on_server(fmt: TrackerFormat, days: range, archived_days: range) -> Doc:
    """Return an expression that adds up `days`, and the chunks wholly within `archived_days`."""
    chunks = select({"$ifNull": [f"${fmt.chunks_path}", []]}, chunk_within(archived_days))
    archived_sum = {"$sum": each(chunks, "chunk", "$$chunk.total")}
    return {"$add": [_sum_of_days(f"${fmt.main}", days), archived_sum]}


def _sum_of_days(hash_: Expression, days: range) -> Doc:
    """Return an expression that adds up a range of UTC days in a counter's main hash.

    A corrupt value counts as 0, so that `clear` still works on a corrupt counter.
    """
    is_finite = {"$and": [{"$gt": ["$$this.v", -inf]}, {"$lt": ["$$this.v", inf]}]}
    hours = select(entries(_hash_or_null("$$day.v")), is_finite)
    sum_of_day = {"$sum": each(hours, "hour", "$$hour.v")}
    days_in_range = inside(_hash_or_null("$$hash"), days)
    return let("hash", hash_, {"$sum": each(days_in_range, "day", sum_of_day)})


def _hash_or_null(value: Expression) -> Doc:
    return {"$cond": [is_hash(value), value, None]}
