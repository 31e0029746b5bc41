"""Removing a span of time from the sketches of some owners.

The old slots go first, then the slots of each open document, and then any dead packs. Each step can
be repeated, and `owners_to_erase` finds what an interrupted erase has left for any of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..._time.spans import FOREVER, Span
from ..reading.scope import BATCH
from ..server.refs import DocumentRef
from ..stores.erasing import Erasure
from ..values.bson_values import batches, hashable
from ..writing.contention import MAX_ATTEMPTS, contention_error
from ..writing.write import Amounts
from . import packs
from .codec import SketchCodec
from .contents import Contents
from .documents import FIELDS, IS_EMPTY, OPEN, Entry, OpenDocument, old_slots_in, ref_of
from .packing import DOCUMENTS_PER_STEP
from .packs import Packs, Rewrite


class SketchErasure:
    """An `Erasure`, applied to a batch of owners."""

    def __init__(self, codec: SketchCodec, erasure: Erasure, owner_ids: list[object]) -> None:
        self._codec = codec
        self._erasure = erasure
        self._owner_ids = owner_ids
        self._span = span = erasure.span
        self._collections = erasure.scope.collections
        self._fmt = erasure.scope.fmt
        self._max_time_ms = erasure.scope.max_time_ms
        self._clears_everything = span == FOREVER and erasure.rows is None

        of_keys = {"tracked_id": {"$in": owner_ids}, **erasure.rows_query}
        self._old_slots = {**of_keys, "tracker": self._fmt.name, **old_slots_in(span)}
        self._open_documents = {**of_keys, "tracker": self._fmt.name, "minute": OPEN}
        self._packs = {**of_keys, "first": {"$lt": span.end}, "last": {"$gte": span.start}}

    def owners_to_erase(self) -> Iterator[object]:
        """Yield each id whose owner has something to remove. An id may repeat."""
        collections, ids, matching = (
            self._collections,
            self._owner_ids,
            self._erasure.owners_matching,
        )
        yield from matching(collections.sketches, "tracked_id", ids, self._old_slots)
        if self._span == FOREVER:
            yield from matching(collections.sketches, "tracked_id", ids, self._open_documents)
            any_pack = self._packs | packs.of_tracker(self._fmt.name)
            yield from matching(collections.history, "tracked_id", ids, any_pack)
        else:
            empty = self._open_documents | IS_EMPTY
            yield from matching(collections.sketches, "tracked_id", ids, empty)
            yield from self._owners_with_slots()
            for dead in packs.find_dead(
                collections, self._fmt.name, self._packs, self._max_time_ms
            ):
                yield from (pack["tracked_id"] for pack in dead)
        if self._clears_everything:
            has_merges = {self._fmt.merged: {"$exists": True}}
            yield from matching(collections.documents, "_id", ids, has_merges)

    def run(self) -> None:
        sketches = self._collections.sketches
        sketches.delete_many(self._old_slots)
        if self._span == FOREVER:  # Nothing is decoded, so this also removes what is corrupt.
            sketches.delete_many(self._open_documents)
        else:
            # A conversion may have read the old slots. A new revision keeps it from storing them.
            sketches.update_many(self._open_documents, {"$inc": {"rev": 1}})
            for documents in batches(self._find_open_documents(), DOCUMENTS_PER_STEP):
                self._erase_from(documents)
            sketches.delete_many(self._open_documents | IS_EMPTY)
        packs.delete_dead(self._collections, self._fmt.name, self._packs)
        if self._clears_everything:
            forget_merges = {"$unset": {self._fmt.merged: 1}}
            self._collections.documents.update_many(
                {"_id": {"$in": self._owner_ids}}, forget_merges
            )

    def _find_open_documents(self) -> Iterator[OpenDocument]:
        query = self._open_documents | {"last": {"$gte": self._span.start}}
        sketches = self._collections.sketches
        for stored in sketches.find(query, FIELDS, batch_size=BATCH, max_time_ms=self._max_time_ms):
            yield OpenDocument(ref_of(self._collections, self._fmt.name, stored), stored)

    def _owners_with_slots(self) -> Iterator[object]:
        """Yield the owners that have a slot of the span in a log or a pack."""
        span, found = self._span, set()
        uncertain = []
        for document in self._find_open_documents():
            if hashable(document.ref.owner_id) in found:
                continue
            if any(span.start <= start < span.end for start in document.known_starts(self._codec)):
                found.add(hashable(document.ref.owner_id))
                yield document.ref.owner_id
            elif self._straddling(document):  # The span lies inside a pack, perhaps in a gap.
                uncertain.append(document)
            if len(uncertain) == DOCUMENTS_PER_STEP:
                yield from self._owners_to_change(uncertain)
                uncertain = []
        yield from self._owners_to_change(uncertain)

    def _owners_to_change(self, documents: list[OpenDocument]) -> list[object]:
        rewrites, outdated = self._rewrites(documents)
        return [ref.owner_id for ref in outdated + [each.document.ref for each in rewrites]]

    def _erase_from(self, documents: list[OpenDocument]) -> None:
        for _ in range(MAX_ATTEMPTS):
            rewrites, outdated = self._rewrites(documents)
            outdated += packs.store(rewrites)
            if not outdated:
                return
            stored = self._collections.sketches.find_each(outdated, FIELDS)
            documents = [OpenDocument(ref, fields) for ref, fields in stored.items()]
        raise contention_error(outdated[0])

    def _straddling(self, document: OpenDocument) -> list[Entry]:
        """Return the entries of the packs that lie partly, but not wholly, in the span."""
        span = self._span
        return [
            each for each in document.entries if each.overlaps(span) and not each.is_within(span)
        ]

    def _rewrites(
        self, documents: Iterable[OpenDocument]
    ) -> tuple[list[Rewrite], list[DocumentRef]]:
        """Return a rewrite for each document with slots in the span, and the refs to read again."""
        straddling = {document: self._straddling(document) for document in documents}
        wanted = [(document, entry) for document in straddling for entry in straddling[document]]
        fetched = packs.fetch(
            self._collections.history, wanted, "contents", max_time_ms=self._max_time_ms
        )
        rewrites, outdated = [], []
        for document, entries in straddling.items():
            if not packs.are_all_there(document, entries, fetched):
                outdated.append(document.ref)
            elif rewrite := self._rewrite(document, fetched):
                rewrites.append(rewrite)
        return rewrites, outdated

    def _rewrite(self, document: OpenDocument, fetched: Packs) -> Rewrite | None:
        """Return the document without the span's slots, or `None` if it has no such slots."""
        rewrite = Rewrite(self._codec, document)
        logged = document.log(self._codec).by_slot()
        rewrite.logged = _outside(self._span, logged)
        is_changed = len(rewrite.logged) < len(logged)
        for entry in document.entries:
            if entry.is_within(self._span):  # It is not decoded, so it may be corrupt or missing.
                rewrite.drop_pack(entry)
                is_changed = True
            elif entry.overlaps(self._span):
                contents = Contents(self._codec)
                packs.add_pack(contents, document.ref, entry, fetched[entry.id], FOREVER)
                packed = contents.by_slot()
                still_packed = _outside(self._span, packed)
                if len(still_packed) < len(packed):
                    rewrite.drop_pack(entry)
                    rewrite.add_pack(still_packed)
                    is_changed = True
        return rewrite if is_changed else None


def _outside(span: Span, amounts: Amounts) -> Amounts:
    return {start: each for start, each in amounts.items() if not span.start <= start < span.end}
