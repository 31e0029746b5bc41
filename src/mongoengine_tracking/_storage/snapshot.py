"""What one document or row holds at one moment, and how that is fetched with its archived days."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._results.timeline import NO_SLOTS, Amount, Timeline, add_up, sum_timelines
from .._time.spans import ALL_DAYS, Span
from .decoding import Decoder, malformed
from .documents import Doc
from .format import TrackerFormat
from .history import chunks
from .history.chunks import is_within, listed
from .refs import DocumentRef, RowKey
from .request import Answer, Request


class Snapshot:
    """Answers a request, once it has been given the chunks that the request needs.

    The days and the list of chunks come from one read, and a chunk never changes. So the answer
    is exact, even if days are being archived meanwhile.

    Args:
        decoders: The holder, and then whatever else counts with it, such as buffered amounts.
        chunks: The chunks that have been fetched so far, by id. More are added to this dict.
    """

    __slots__ = ("_has_history", "chunks", "decoders", "fmt", "holder")

    def __init__(self, decoders: list[Decoder], chunks: dict[Any, Decoder]) -> None:
        self.decoders = decoders
        self.chunks = chunks
        self.fmt = decoders[0].fmt
        self.holder = decoders[0].holder
        self._has_history = self.fmt.history in self.holder

    def missing_chunks(self, request: Request) -> list[Doc]:
        """Return the entries of the chunks that a request needs, and that are yet to be fetched."""
        if not self._has_history:
            return []
        entries = self._listed(self._timeline_days(request))
        for span in request.totals:
            entries += self.chunks_for(span)
        if not entries:
            return entries
        return list({e["id"]: e for e in entries if e["id"] not in self.chunks}.values())

    def chunks_for(self, span: Span) -> list[Doc]:
        """Return the entries of the chunks whose listed totals are not enough to add up a span."""
        return [entry for entry in self._listed(span.utc_days) if not self._is_summed(entry, span)]

    def take_chunks(self, entries: Sequence[Doc], fetched: Mapping[Any, Doc]) -> bool:
        """Keep the chunks of some entries. Return `False` if any is not among those fetched."""
        if any(entry["id"] not in fetched for entry in entries):
            return False
        for entry in entries:
            self.chunks[entry["id"]] = Decoder(self.fmt, fetched[entry["id"]])
        return True

    def answer(
        self, request: Request, group: Any = None, key: str | None = None, row: RowKey | None = None
    ) -> Answer:
        totals = [self.total(span) for span in request.totals]
        return Answer(group, key, self._timeline(request), totals, row)

    def total(self, span: Span) -> Amount | None:
        """Add up a span. The result may be `None` if the span has nothing."""
        amounts = [decoder.total(span) for decoder in self.decoders]
        if self._has_history:
            for entry in self._listed(span.utc_days):
                if self._is_summed(entry, span):
                    with malformed(self.fmt, "a chunk's total is not a finite number"):
                        amounts.append(self.fmt.codec.amount(entry))
                else:
                    amounts.append(self.chunks[entry["id"]].total(span))
        return add_up(amounts)

    def _timeline(self, request: Request) -> Timeline:
        if request.slots is None:
            return NO_SLOTS
        days = self._timeline_days(request)
        timelines = [decoder.timeline(days, request.sub_hour_days) for decoder in self.decoders]
        if self.chunks:  # Any that the request needs have been fetched by now.
            for entry in self._listed(days):
                timelines.append(self.chunks[entry["id"]].timeline(days, request.sub_hour_days))
        return sum_timelines(timelines)

    def _timeline_days(self, request: Request) -> range:
        if request.slots is None:
            return range(0)
        if request.end is None:
            return request.slots.utc_days
        days = [entry[edge] for entry in self._listed(ALL_DAYS) for edge in ("first", "last")]
        for decoder in self.decoders:
            days += decoder.filled_days()
        day = min(days, default=0) if request.end == "first" else max(days, default=0)
        return range(day - 1, day + 2)  # A clock hour can reach into the next UTC day.

    def _listed(self, days: range) -> list[Doc]:
        return listed(self.fmt, self.holder, days) if days else []

    def _is_summed(self, entry: Doc, span: Span) -> bool:
        return self.fmt.codec.has_totals and is_within(entry, span.whole_utc_days)


def read_uncached(ref: DocumentRef, fmt: TrackerFormat, request: Request) -> Answer:
    """Answer a request about a row or a document, with no cache."""

    def fetch() -> Snapshot:
        holder = find_holder(ref, fmt, fmt.projection_for(request), {})
        if holder is None:
            raise ref.missing()
        return Snapshot([Decoder(fmt, holder)], {})

    return with_chunks(lambda: ref, request, fetch(), fetch).answer(request)


def find_holder(ref: DocumentRef, fmt: TrackerFormat, paths: Doc, conditions: Doc) -> Doc | None:
    """Return some paths of a tracker, or `None` if no write can create its missing document."""
    document = ref.find(paths, conditions)
    if document and fmt.main_path not in paths and fmt.main not in fmt.holder(document):
        # A projection of days also leaves the hash out if it is corrupt, and is not a hash.
        document = ref.find(fmt.projection(), conditions)
    if document is None and not ref.can_create:
        return None
    return fmt.holder(document or {})


def with_chunks(
    locate: Callable[[], DocumentRef],
    request: Request,
    snapshot: Snapshot,
    fetch_again: Callable[[], Snapshot],
) -> Snapshot:
    """Give a snapshot the chunks for a request. If any has been replaced, take a new snapshot."""
    for _ in range(chunks.ATTEMPTS):
        entries = snapshot.missing_chunks(request)
        if not entries:
            return snapshot
        ref = locate()
        found = chunks.find(ref.collections.history, [ref.find_owner_id()], entries)
        if snapshot.take_chunks(entries, found):
            return snapshot
        snapshot = fetch_again()
    raise chunks.lost(locate().collections, snapshot.fmt)
