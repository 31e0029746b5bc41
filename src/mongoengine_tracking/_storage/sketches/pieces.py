"""Fetching what many keys have stored, while other processes write, pack and convert.

One query gives each key's old slots and then its open document. Further queries fetch the packs for
many keys at a time. A pack that only counts toward whole totals is read from its summary.

A key is read in *pieces*, each of which covers a window of time. Most keys are one piece. A key
with much data is several, which limits the memory that a read takes. If a piece turns out to be
outdated, because another process has packed or converted meanwhile, that piece alone is read again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import TypeVar

from ..._time.slots import stored_minutes
from ..._time.spans import MINUTE, Span
from ...errors import RefusedError
from ..encoding.request import Request
from ..reading.scope import BATCH, Scope
from ..server.refs import DocumentRef
from ..values.bson_values import Doc
from ..writing.contention import MAX_ATTEMPTS
from . import packs
from .codec import SketchCodec
from .contents import Contents
from .documents import FIELDS, OPEN, Entry, OpenDocument, add_old_slot, old_slots_in, ref_of
from .packs import Packs

GroupT = TypeVar("GroupT")

# A piece ends once it has this many old slots, or packs of this size. The packs of several pieces
# are fetched together until they have this size too.
_OLD_SLOTS_PER_PIECE = 500
_BYTES_AT_ONCE = 2_000_000
# What a log, an old slot or a pack's summary is taken to weigh.
_BYTES_OF_SMALL_PART = 4000

_INDEX_ORDER = [(field, 1) for field in ("tracked_id", "tracker", "ns", "key", "minute")]


class _Piece:
    """What one key has in a window of time, apart from the packs that are still to be fetched.

    The old slots must have been read before the open document was. Slots that were converted and
    deleted before they could be read are then sure to be in the document's packs.
    """

    def __init__(self, document: OpenDocument, window: Span, old_slots: list[Doc]) -> None:
        self.document = document
        self.window = window
        self.old_slots = old_slots
        # The packs to fetch, by the field that is needed of them.
        self.entries: dict[str, list[Entry]] = {"contents": [], "summary": []}
        self.size = _BYTES_OF_SMALL_PART * (1 + len(old_slots))


class PieceReader:
    """Reads the pieces that a request needs."""

    def __init__(self, codec: SketchCodec, scope: Scope, request: Request) -> None:
        self._codec = codec
        self._scope = scope
        self._request = request

    def read(
        self, query: Doc, group_of: Callable[[DocumentRef], GroupT]
    ) -> Iterator[dict[GroupT, Contents]]:
        """Yield the slots of the keys that match a query, a batch at a time and in groups.

        Given the ref of a key's open document, `group_of` returns the key's group. The keys of a
        group share one `Contents`, so that their values can be merged in one step.
        """
        spans = self._request.spans
        whole_range = Span(min(spans).start, max(span.end for span in spans))
        for batch in _batches_by_size(self._find_pieces(self._scope, query, whole_range)):
            fetched = self._fetch_packs(self._scope, batch)
            groups: dict[GroupT, Contents] = defaultdict(lambda: Contents(self._codec))
            for piece in batch:
                self._add_piece(groups[group_of(piece.document.ref)], piece, fetched)
            yield groups

    def _find_pieces(self, scope: Scope, query: Doc, window: Span) -> Iterator[_Piece]:
        """Stream the pieces of the keys that match a query, and that may have slots in a window."""
        sketches = scope.gateway(scope.collections.sketches)
        found = sketches.find(
            query | _may_have_slots(window, self._request.spans),
            {"_id": 0, "minute": 1, **FIELDS, **dict.fromkeys(self._codec.fields, 1)},
            sort=_INDEX_ORDER,
            batch_size=BATCH + 1,
            max_time_ms=scope.max_time_ms,
        )
        for _, of_key in groupby(found, itemgetter("tracked_id", "ns", "key")):
            start = window.start
            old_slots: list[Doc] = []
            open_fields: Doc = {}
            for stored in of_key:
                if stored["minute"] == OPEN:
                    open_fields = stored
                    continue
                if len(old_slots) == _OLD_SLOTS_PER_PIECE:
                    ref = ref_of(scope.collections, scope.fmt.name, stored)
                    document = OpenDocument(ref, ref.find(FIELDS) or {})
                    end = stored["minute"] * MINUTE
                    yield from self._split(document, Span(start, end), old_slots)
                    start, old_slots = end, []
                old_slots.append(stored)
            document = OpenDocument(ref_of(scope.collections, scope.fmt.name, stored), open_fields)
            yield from self._split(document, Span(start, window.end), old_slots)

    def _split(self, document: OpenDocument, window: Span, slots: list[Doc]) -> Iterator[_Piece]:
        """Yield the pieces for a window, each with the entries of the packs that it needs."""
        needed = [(entry, self._needed_field(entry, window)) for entry in document.entries]
        cuts, size = [window.start], 0
        for entry, field in needed:
            if size > _BYTES_AT_ONCE and cuts[-1] < entry.first < window.end:
                cuts.append(entry.first)
                size = 0
            size += _size_of(entry, field)

        for start, end in pairwise([*cuts, window.end]):
            in_part = [slot for slot in slots if start <= slot["minute"] * MINUTE < end]
            piece = _Piece(document, Span(start, end), in_part)
            for entry, field in needed:
                if field and (field := self._needed_field(entry, piece.window)):
                    piece.entries[field].append(entry)
                    piece.size += _size_of(entry, field)
            yield piece

    def _needed_field(self, entry: Entry, window: Span) -> str | None:
        """Return which field of a pack the request needs in a window, or `None` for neither."""
        request = self._request
        if not entry.overlaps(window):
            return None
        if request.slots is not None and entry.overlaps(request.slots):
            return "contents"
        totals = [span for span in request.totals if entry.overlaps(span)]
        if not totals:
            return None
        return "summary" if all(map(entry.is_within, [window, *totals])) else "contents"

    def _fetch_packs(self, scope: Scope, pieces: list[_Piece]) -> dict[str, Packs]:
        history = scope.gateway(scope.collections.history)
        fetched = {}
        for field in ("contents", "summary"):
            wanted = [(piece.document, entry) for piece in pieces for entry in piece.entries[field]]
            fetched[field] = packs.fetch(history, wanted, field, max_time_ms=scope.max_time_ms)
        return fetched

    def _add_piece(
        self,
        contents: Contents,
        piece: _Piece,
        fetched: dict[str, Packs],
        earlier: OpenDocument | None = None,
        attempt: int = 1,
    ) -> None:
        """Decode a piece, or read its window again if the piece is outdated.

        `earlier` is the open document as a former attempt read it, before the piece's old slots.
        """
        document, ref = piece.document, piece.document.ref
        old_slots = _unconverted_slots(piece, earlier)
        if old_slots is not None and all(
            packs.are_all_there(document, entries, fetched[field])
            for field, entries in piece.entries.items()
        ):
            for slot in old_slots:
                add_old_slot(contents, ref, slot)
            for field, entries in piece.entries.items():
                for entry in entries:
                    packs.add_pack(contents, ref, entry, fetched[field][entry.id], piece.window)
            document.add_log(contents, piece.window)
            return

        if attempt == MAX_ATTEMPTS:
            raise RefusedError(f"Other processes kept packing {ref.label}. Read it again.")
        scope = self._scope if self._scope.selection is None else self._scope.on_primary()
        query = {field: value for field, value in ref.filter.items() if field != "minute"}
        for again in self._find_pieces(scope, query, piece.window):
            self._add_piece(
                contents, again, self._fetch_packs(scope, [again]), document, attempt + 1
            )


def _unconverted_slots(piece: _Piece, earlier: OpenDocument | None) -> list[Doc] | None:
    """Return the piece's old slots that are not also in its packs, or `None` if that is unknown.

    It is known only if no step of a conversion can have come after the old slots were read.
    """
    conversion = piece.document.conversion
    if conversion is None or not piece.old_slots:
        return piece.old_slots
    if earlier is None or earlier.conversion != conversion:
        return None
    converted = set(earlier.converted_minutes)
    return [slot for slot in piece.old_slots if slot["minute"] not in converted]


def _size_of(entry: Entry, field: str | None) -> int:
    if field is None:
        return 0
    return entry.size if field == "contents" else _BYTES_OF_SMALL_PART


def _batches_by_size(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += piece.size
        if size > _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _may_have_slots(window: Span, spans: Iterable[Span]) -> Doc:
    """Return a filter for the old slots in a window's spans, and for the open documents.

    The filter names what to leave out. Unlike an `$or`, that lets the server read both kinds of
    document in one pass over the index, and so in the order that a `_Piece` needs.
    """
    minutes = stored_minutes(window)
    unwanted = [
        {"last": {"$lt": window.start}},
        {"minute": {"$lt": minutes.start}},
        {"minute": {"$gte": minutes.stop}},
    ]
    covered_until = window.start
    for span in sorted(spans):
        if span.start > covered_until:
            unwanted.append(old_slots_in(Span(covered_until, span.start)))
        covered_until = max(covered_until, span.end)
    return {"$and": [{field: {"$not": test}} for each in unwanted for field, test in each.items()]}
