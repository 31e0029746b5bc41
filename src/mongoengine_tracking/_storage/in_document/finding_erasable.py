"""Finding the owners in which an `Erasure` has something to remove from a counter or a gauge."""

from collections.abc import Iterator

from ..._time.spans import FOREVER
from ...errors import CorruptDataError
from ..encoding.decoding import Decoder, corrupt_in
from ..encoding.request import Request
from ..history import chunks
from ..reading.scope import BATCH
from ..server.gateway import Gateway
from ..server.refs import document_ref
from ..stores.erasing import Erasure
from ..values.bson_values import Doc
from ..writing.replacing import emptied_rows_filter


def owners_to_erase(erasure: Erasure, ids: list[object]) -> Iterator[object]:
    """Yield the ids with something to remove in an owner, a row or a chunk. An id may repeat."""
    collections, fmt = erasure.scope.collections, erasure.scope.fmt
    has_tracker = {"$or": [{field: {"$exists": True}} for field in fmt.fields]}

    if erasure.rows is None:
        yield from _owners_with_slots(erasure, collections.documents, "_id", ids, has_tracker)
        # An erase puts an entry with no key in the ledger, until it has released the span's
        # `once` keys. Such an entry shows that an earlier erase was interrupted.
        is_releasing = {f"{fmt.once_path}.keys": {"$elemMatch": {"key": None}}}
        yield from erasure.owners_matching(collections.documents, "_id", ids, is_releasing)

    if collections.declared.has_rows():
        collections.check_owner_field()
        owner_field = collections.owner_field
        used_rows = {"$and": [erasure.rows_query, has_tracker]}
        yield from _owners_with_slots(erasure, collections.rows, owner_field, ids, used_rows)
        emptied_rows = {"$and": [erasure.rows_query, emptied_rows_filter(collections, fmt)]}
        yield from erasure.owners_matching(collections.rows, owner_field, ids, emptied_rows)

    chunks_in_span = chunks.overlapping(fmt, erasure.span) | erasure.rows_query
    yield from _owners_with_slots(erasure, collections.history, "tracked_id", ids, chunks_in_span)


def _owners_with_slots(
    erasure: Erasure, gateway: Gateway, owner_field: str, ids: list[object], condition: Doc
) -> Iterator[object]:
    """Yield the owner's id of each holder that matches a condition and has a slot to remove."""
    scope, span = erasure.scope, erasure.span
    if span == FOREVER:  # A clear also removes fields that are empty or corrupt.
        yield from erasure.owners_matching(gateway, owner_field, ids, condition)
        return

    # The client looks for the slots, because searching the days would cost the server far more
    # than sending them.
    request = Request(totals=[span])
    projection = scope.fmt.projection_for(request) | {owner_field: 1}
    query = {owner_field: {"$in": ids}, **condition}
    holders = gateway.stream(query, projection, batch_size=BATCH, max_time_ms=scope.max_time_ms)
    for holder in holders:
        try:
            timeline = Decoder(scope.fmt, holder).timeline(request.days, request.cut_days)
        except CorruptDataError as error:
            label = document_ref(scope.collections, holder[owner_field]).label
            raise corrupt_in(label, error) from error
        if any(span.start <= start < span.end for start in timeline.starts):
            yield holder[owner_field]
