"""Answering a request from one document or row, together with its archived days.

A holder that has archived days lists its chunks. Each *entry* in that list has a chunk's `id`, its
`first` and `last` UTC day, and its `total`. So a read takes up to three steps: fetch the holder and
make a `Snapshot` of it, fetch the chunks that the request needs, and call `Snapshot.answer`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._results.timeline import NO_SLOTS, Amount, Timeline, add_up, sum_timelines
from ..._time.spans import ALL_DAYS, Span
from ..encoding.decoding import Decoder, reporting_corruption
from ..encoding.format import TrackerFormat
from ..encoding.request import Answer, Request
from ..history import chunks
from ..history.chunks import is_within, listed
from ..server.gateway import Gateway
from ..server.refs import DocumentRef, RowKey
from ..values.bson_values import BsonValue, Doc


class Snapshot:
    """What one tracker of one document or row held at one moment.

    The days and the list of chunks come from the same query, and a chunk never changes. So an
    answer is exact, even if another process is archiving days meanwhile.

    Args:
        decoders: The decoder of the holder, followed by the decoders of any amounts that count with
            it, such as the instance's buffered writes.
        chunks: The chunks that have been fetched so far, by their ids. `fetch_chunks` adds to
            this same dict, so a cache that passes its own dict keeps the chunks.
    """

    __slots__ = ("_has_history", "chunks", "decoders", "fmt", "holder")

    def __init__(self, decoders: list[Decoder], chunks: dict[object, Decoder]) -> None:
        self.decoders = decoders
        self.chunks = chunks
        self.fmt = decoders[0].fmt
        self.holder = decoders[0].holder
        self._has_history = self.fmt.history in self.holder

    def missing_chunks(self, request: Request) -> list[Doc]:
        """Return the entries of the chunks that must be fetched before a request is answered."""
        if not self._has_history:
            return []
        needed = self._entries_on(self._timeline_days(request))
        for span in request.totals:
            needed += self._entries_to_decode(span)
        if not needed:
            return needed
        # A chunk may be needed for several spans, so the dict removes the duplicates.
        missing = {entry["id"]: entry for entry in needed if entry["id"] not in self.chunks}
        return list(missing.values())

    def answer(
        self,
        request: Request,
        group: object = None,
        key: str | None = None,
        row: RowKey | None = None,
    ) -> Answer:
        """Return the slots and the sums that a request asks for. No chunk may be missing.

        `group`, `key` and `row` are only copied into the `Answer`, which describes them.
        """
        totals = [self.total(span) for span in request.totals]
        return Answer(group, key, self._timeline(request), totals, row)

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. A span with no slots gives `None` or zero."""
        amounts = [decoder.total(span) for decoder in self.decoders]
        if self._has_history:
            for entry in self._entries_on(span.utc_days):
                if self._can_use_listed_total(entry, span):
                    with reporting_corruption(self.fmt, "a chunk's total is not a finite number"):
                        amounts.append(self.fmt.codec.amount(entry))
                else:
                    amounts.append(self.chunks[entry["id"]].total(span))
        return add_up(amounts)

    def _timeline(self, request: Request) -> Timeline:
        """Return the request's slots, from the holder, the other decoders and the chunks."""
        if request.slots is None:
            return NO_SLOTS
        days = self._timeline_days(request)
        timelines = [decoder.timeline(days, request.sub_hour_days) for decoder in self.decoders]
        if self.chunks:  # If no chunk has been fetched, the request needs none.
            for entry in self._entries_on(days):
                timelines.append(self.chunks[entry["id"]].timeline(days, request.sub_hour_days))
        return sum_timelines(timelines)

    def _timeline_days(self, request: Request) -> range:
        """Return the UTC days that have to be decoded for the request's timeline."""
        if request.slots is None:
            return range(0)
        if request.end is None:
            return request.slots.utc_days

        # The request wants only the first or the last hour that has data.
        filled_days = []
        for entry in self._entries_on(ALL_DAYS):
            filled_days += [entry["first"], entry["last"]]
        for decoder in self.decoders:
            filled_days += decoder.filled_days()
        choose = min if request.end == "first" else max
        day = choose(filled_days, default=0)
        return range(day - 1, day + 2)  # A local hour can reach into a neighbouring UTC day.

    def _entries_on(self, days: range) -> list[Doc]:
        """Return the entries of the chunks that overlap a range of UTC days."""
        return listed(self.fmt, self.holder, days) if days else []

    def _entries_to_decode(self, span: Span) -> list[Doc]:
        """Return the entries of the chunks whose slots have to be read to add up a span."""
        entries = self._entries_on(span.utc_days)
        return [entry for entry in entries if not self._can_use_listed_total(entry, span)]

    def _can_use_listed_total(self, entry: Doc, span: Span) -> bool:
        """Return whether the total in a chunk's entry is exactly the chunk's share of a span."""
        return self.fmt.codec.has_totals and is_within(entry, span.whole_utc_days)


def read_uncached(ref: DocumentRef, fmt: TrackerFormat, request: Request) -> Answer:
    """Fetch a row or a document with its chunks, and answer a request. Nothing is cached."""

    def fetch() -> Snapshot:
        holder = find_holder(ref, fmt, fmt.projection_for(request), conditions={})
        if holder is None:
            raise ref.missing_error()
        return Snapshot([Decoder(fmt, holder)], chunks={})

    snapshot = with_chunks(lambda: ref, request, fetch(), fetch_again=fetch)
    return snapshot.answer(request)


def find_holder(
    ref: DocumentRef, fmt: TrackerFormat, projection: Doc, conditions: Doc
) -> Doc | None:
    """Fetch the projected fields of a tracker. Return `None` if the document is missing.

    A missing document that a write would create, such as a row, gives an empty holder instead.
    """
    document = ref.find(projection, conditions)
    if document and fmt.main_path not in projection and fmt.main not in fmt.holder(document):
        # A projection of single days leaves the main hash out if nothing was ever counted, but also
        # if a corrupt value, such as a number, is in its place. The whole field tells them apart.
        document = ref.find(fmt.projection(), conditions)
    if document is None and not ref.can_create:
        return None
    return fmt.holder(document or {})


class MissingChunks(NamedTuple):
    """The entries of the chunks that a snapshot lacks, and the id of the snapshot's owner."""

    snapshot: Snapshot
    entries: list[Doc]
    owner_id: object


def fetch_chunks(history: Gateway, missing: Sequence[MissingChunks], **options: BsonValue) -> None:
    """Fetch the missing chunks of many snapshots in one query, and give each snapshot its chunks.

    A chunk that another process has replaced stays missing. `options` go to `chunks.find`.
    """
    all_entries: list[Doc] = []
    owner_ids = []
    for _snapshot, entries, owner_id in missing:
        all_entries += entries
        owner_ids.append(owner_id)
    fetched = chunks.find(history, owner_ids, all_entries, **options)
    for snapshot, entries, _owner_id in missing:
        for entry in entries:
            if entry["id"] in fetched:
                snapshot.chunks[entry["id"]] = Decoder(snapshot.fmt, fetched[entry["id"]])


def with_chunks(
    locate: Callable[[], DocumentRef],
    request: Request,
    snapshot: Snapshot,
    fetch_again: Callable[[], Snapshot],
) -> Snapshot:
    """Fetch the chunks that a request needs, and return a snapshot that has them all.

    A listed chunk is gone if another process has replaced it since the snapshot was taken.
    `fetch_again` then gives a newer snapshot, which lists the new chunk. `locate` is called only
    if a chunk has to be fetched, so an instance that is not saved can still be read.
    """
    for _ in range(chunks.ATTEMPTS):
        entries = snapshot.missing_chunks(request)
        if not entries:
            return snapshot
        ref = locate()
        missing = MissingChunks(snapshot, entries, ref.find_owner_id())
        fetch_chunks(ref.collections.history, [missing])
        if not snapshot.missing_chunks(request):
            return snapshot
        snapshot = fetch_again()
    raise chunks.lost(locate().collections, snapshot.fmt)
