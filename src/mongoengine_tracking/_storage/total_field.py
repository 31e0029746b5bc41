"""Keeping a field of the user's in step with a counter's sum: `track(total_field=...)`.

Each update that changes the sum changes the field by the same amount. An addition does so in
`InDocument.add_to_owner`. A replacement and a recount have the server work the amount out.
"""

from collections.abc import Iterator, Sequence
from math import inf

from .._results.timeline import Amount
from .._time.spans import ALL_DAYS, FOREVER
from ..errors import InputError
from .document_store import DocumentStore
from .documents import Doc, batches
from .expressions import Expression, chunk_within, each, entries, inside, is_hash, let, select
from .format import TotalField, TrackerFormat
from .refs import RowKey, document_ref
from .replacing import Replacement
from .request import Request
from .scanning import scan_holders
from .scope import BATCH, BY_ID, Scope
from .sessions import in_transaction
from .write import NO_GUARD, Guard, Write

# What an erase leaves of a float field is nothing, if it is under this share of the old value.
_ROUNDING = 1e-12


class StoreWithTotal(DocumentStore):
    """The instance's attribute follows its own writes, or the server's value where one is read.

    It does not follow a write in a transaction, which may be rolled back or repeated.
    """

    @property
    def _total(self) -> TotalField:
        assert self.fmt.total_field is not None
        return self.fmt.total_field

    def add(
        self, start: int, amount: Amount, keys: Sequence[RowKey], seconds: float | None
    ) -> bool:
        with self.lock:
            is_buffered = super().add(start, amount, keys, seconds)
            if is_buffered:
                self._follow(amount)
        return is_buffered

    def commit(
        self,
        write: Write,
        guard: Guard = NO_GUARD,
        days: range | None = None,
        returning: Doc | None = None,
    ) -> Doc | None:
        if days is not None:
            returning = (returning or self.fmt.projection(days)) | {self._total.path: 1}
        with self.lock:
            document = super().commit(write, guard, days, returning)
            if document is None or in_transaction(write.ref.collections.client):
                return document
            if days is None:
                self._follow(sum(write.parts[0].amounts.values()))
            else:
                self._take(document)
        return document

    def after_merge(self) -> None:
        if self._loaded is not None:
            with self.lock:
                self._take(self.locate().find({self._total.path: 1}) or {})

    def _also_replaced(self, change: Replacement) -> Doc:
        fmt, total, span = self.fmt, self._total, change.span
        before = _sum_on_server(fmt, span.utc_days, span.whole_utc_days)
        left = _sum_of_days(change.remainder, span.utc_days)
        after = {"$add": [left, total.stored(sum(change.amounts.values()))]}
        old = {"$ifNull": [f"${total.path}", 0]}
        new = {"$add": [old, {"$subtract": [after, before]}]}
        if total.type is float:  # Or a cleared field might be 1e-16, and still match a filter.
            is_rounding = {"$lt": [{"$abs": "$$new"}, {"$multiply": [{"$abs": old}, _ROUNDING]}]}
            new = let("new", new, {"$cond": [is_rounding, 0, "$$new"]})
        return super()._also_replaced(change) | {total.path: _as_stored(total, new)}

    def _absorb(self, document: Doc, days: range) -> None:
        super()._absorb(document, days)
        self._take(document)

    def _take(self, document: Doc) -> None:
        """Give the instance the field's stored value, if a document has it."""
        total = self._total
        if self._loaded is None or in_transaction(self.locate().collections.client):
            return
        if total.path in document:
            self._loaded.attributes[total.name] = total.value_in(document)

    def _follow(self, amount: Amount) -> None:
        if self._loaded is not None:
            total, attributes = self._total, self._loaded.attributes
            before = total.type(attributes.get(total.name) or 0)
            # The codec's own numbers keep every digit of a decimal, whatever the context.
            exact = self.fmt.codec.amount({"total": before})
            attributes[total.name] = total.type(exact + amount)


def recount(scope: Scope) -> Iterator[int]:
    """Set the field to the sum in some documents. Yield how many of each batch that changed.

    The server adds up each document in the update that sets its field, so no write can come
    between the two. The client reads the sums first only to refuse what is corrupt or does not fit.
    """
    total, documents = scope.fmt.total_field, scope.collections.documents
    assert total is not None
    exact = _as_stored(total, _sum_on_server(scope.fmt, ALL_DAYS, ALL_DAYS))
    is_wrong = {"$expr": {"$ne": [f"${total.path}", exact]}}
    each_document = scope._replace(grouping=BY_ID, with_empty=True)
    for some in batches(scan_holders(each_document, Request(totals=[FOREVER])), BATCH):
        for found in some:
            amount = found.totals[0] or 0
            if not total.can_hold(amount):
                label = document_ref(scope.collections, found.group).label
                raise InputError(
                    f"The sum of {scope.fmt.name} in {label} is {amount}, which {total.name} "
                    f"cannot hold. {total.remedy}, and recount again."
                )
        these = {"_id": {"$in": [found.group for found in some]}}
        yield documents.update_many(these | is_wrong, [{"$set": {total.path: exact}}])


def _as_stored(total: TotalField, number: Expression) -> Doc:
    """A number in the field's type. The server refuses an integer that is out of range."""
    conversions = {int: "$toLong", float: "$toDouble"}
    return {conversions.get(total.type, "$toDecimal"): number}


def _sum_on_server(fmt: TrackerFormat, days: range, archived_days: range) -> Doc:
    """The sum of some days of a document, and of its chunks that lie wholly within some days."""
    chunks = select({"$ifNull": [f"${fmt.chunks_path}", []]}, chunk_within(archived_days))
    archived = {"$sum": each(chunks, "chunk", "$$chunk.total")}
    return {"$add": [_sum_of_days(f"${fmt.main}", days), archived]}


def _sum_of_days(hash_: Expression, days: range) -> Doc:
    """The sum of some days of a hash. What is corrupt counts as 0, so that `clear` works."""
    is_finite = {"$and": [{"$gt": ["$$this.v", -inf]}, {"$lt": ["$$this.v", inf]}]}
    hours = select(entries(_if_hash("$$day.v")), is_finite)
    of_day = {"$sum": each(hours, "hour", "$$hour.v")}
    return let("hash", hash_, {"$sum": each(inside(_if_hash("$$hash"), days), "day", of_day)})


def _if_hash(value: Expression) -> Doc:
    return {"$cond": [is_hash(value), value, None]}
