"""Moving a log into packs, so that the open document stays small without a scheduled job.

A write checks by chance whether its log is due, as a counter's write checks for days to archive.
A slot that falls inside a pack's stretch of time goes into a new copy of that pack, so that the
slot's parts end up together however late its writes are.

Readers want few packs, and writers want to copy few bytes. So the latest pack is small, and packs
grow by joining neighbours of a similar size, which copies each slot only a few times.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pymongo.errors import PyMongoError

from ..._time.spans import DAY, FOREVER
from ...errors import CorruptDataError, TrackingError
from ..server.refs import DocumentRef
from ..server.sessions import detached, in_transaction
from ..values.bson_values import Doc, batches
from ..writing.upkeep import chance
from ..writing.write import Amounts
from . import packs
from .codec import SketchCodec
from .contents import Contents, encoded_size, portions
from .documents import FIELDS, Entry, OpenDocument
from .packs import Packs, Rewrite

# A log is due once it is past this size.
LOG_BYTES = 4000
# A log is checked once in this many written bytes, on average.
BYTES_PER_CHECK = 800

# A read pays for each pack, and for the whole contents of a pack in which its range begins or ends.
# So neighbours are joined up to these sizes: a tiny pack whatever time it covers, a small pack
# within 32 days, and the largest within 8 days.
TINY_BYTES = 8000
SMALL_BYTES = 64_000
LARGEST_BYTES = 1_000_000
_SECONDS_IN_SMALL_PACK = 32 * DAY
_SECONDS_IN_LARGE_PACK = 8 * DAY
# Late writes can each fall into a different pack. One packing copies packs of about this size, or
# more for a large log, and leaves the slots of any other packs in the log for the next packing.
BYTES_TO_COPY = 2_000_000
_BYTES_TO_COPY_PER_NEW_BYTE = 16
_HALF_OF_A_DOCUMENT = 8_000_000

# How many open documents are rewritten together. Their packs are all in memory at once.
DOCUMENTS_PER_STEP = 20

_log = logging.getLogger("mongoengine_tracking")


def due_filter() -> Doc:
    return {"$expr": {"$gt": [{"$bsonSize": "$log"}, LOG_BYTES]}}


def pack_by_chance(codec: SketchCodec, written: Mapping[DocumentRef, Amounts]) -> None:
    """Now and then, pack the open documents that have just received some slots, if they are due."""
    # All of the documents use the same random number, so that their checks can share one query.
    threshold = chance.random() * BYTES_PER_CHECK
    to_check = []
    for ref, amounts in written.items():
        if threshold < sum(encoded_size(codec, amount) for amount in amounts.values()):
            to_check.append(ref)
    if to_check:
        _pack_and_log_failure(codec, to_check)


def make_room(codec: SketchCodec, ref: DocumentRef) -> bool:
    """Pack a document that a write did not fit in. Return whether the document has room now."""
    _pack_and_log_failure(codec, [ref])
    has_room = {"$expr": {"$lt": [{"$bsonSize": "$$ROOT"}, _HALF_OF_A_DOCUMENT]}}
    try:
        return ref.find({"_id": 1}, has_room) is not None
    except PyMongoError:  # The write is tried again, and then meets this error itself.
        return True


def _pack_and_log_failure(codec: SketchCodec, refs: list[DocumentRef]) -> None:
    """Pack what is due. A failure is not raised, because the caller's write is already stored.

    The exception is an error from the server inside a transaction, which has undone that write.
    """
    is_in_transaction = in_transaction(refs[0].collections.client)
    try:
        if is_in_transaction:
            _pack_due(codec, refs)  # Only the transaction can change the documents that it wrote.
        else:
            detached(partial(_pack_due, codec, refs))
    except (PyMongoError, TrackingError) as error:
        if is_in_transaction and isinstance(error, PyMongoError):
            raise
        _log.exception("Could not pack %s; nothing is lost.", refs[0].label)


def _pack_due(codec: SketchCodec, refs: list[DocumentRef]) -> None:
    due = refs[0].gateway.find_each(refs, FIELDS, due_filter())
    for batch in batches(due.items(), DOCUMENTS_PER_STEP):
        plans = []
        for ref, stored in batch:
            try:
                plans.append(Plan(codec, OpenDocument(ref, stored), {}))
            except CorruptDataError:  # One corrupt document must not hold up the others.
                _log.exception("Could not pack %s.", ref.label)
        # If another process gets ahead, that process has done the job or will do it.
        packs.store(rewrites_of(plans))


@dataclass(slots=True)
class _Run:
    """A stretch of time that is to be one pack, with the packs and the new slots that are in it."""

    first: int
    last: int
    size: int
    entries: list[Entry]
    new_starts: list[int]

    @property
    def is_changed(self) -> bool:
        return bool(self.new_starts) or len(self.entries) > 1

    @property
    def copied_size(self) -> int:
        return sum(entry.size for entry in self.entries)

    def absorb(self, later: _Run) -> None:
        self.last = max(self.last, later.last)
        self.size += later.size
        self.entries += later.entries
        self.new_starts += later.new_starts

    def can_absorb(self, later: _Run, *, is_latest: bool) -> bool:
        size = self.size + later.size
        seconds = later.last - self.first
        if size <= TINY_BYTES:
            return True
        if size <= SMALL_BYTES:
            return seconds <= _SECONDS_IN_SMALL_PACK
        # The latest pack is copied at each packing, and a large pack is not copied for a little.
        if is_latest or self.size > 2 * later.size:
            return False
        return size <= LARGEST_BYTES and seconds <= _SECONDS_IN_LARGE_PACK


def _changed_runs(entries: Sequence[Entry], new_sizes: Mapping[int, int]) -> list[_Run]:
    """Decide which packs to make, given the present packs and the size of each new slot."""
    parts = [_Run(entry.first, entry.last, entry.size, [entry], []) for entry in entries]
    parts += [_Run(start, start, size, [], [start]) for start, size in new_sizes.items()]
    separate: list[_Run] = []
    for part in sorted(parts, key=lambda run: run.first):
        if separate and part.first <= separate[-1].last:
            separate[-1].absorb(part)
        else:
            separate.append(part)

    runs: list[_Run] = []
    for run in separate:
        is_latest = run is separate[-1]
        runs.append(run)
        while len(runs) > 1 and runs[-2].can_absorb(runs[-1], is_latest=is_latest):
            later = runs.pop()
            runs[-1].absorb(later)
    return [run for run in runs if run.is_changed]


class Plan:
    """How one open document's log, and any old slots of its key, are to go into packs."""

    def __init__(self, codec: SketchCodec, document: OpenDocument, old_slots: Amounts) -> None:
        self._codec = codec
        self.document = document
        self._new = document.log(codec).by_slot()
        for start, amount in self._new.items():
            self._new[start] = codec.compacted(amount)
        self._add(self._new, old_slots)
        sizes = {start: encoded_size(codec, amount) for start, amount in self._new.items()}
        runs = _changed_runs(document.entries, sizes)

        # The runs that take the most from the log, for each byte that they copy, go first.
        runs.sort(key=lambda run: run.copied_size / run.size)
        bytes_left = max(BYTES_TO_COPY, _BYTES_TO_COPY_PER_NEW_BYTE * sum(sizes.values()))
        self._runs: list[_Run] = []
        self._postponed: Amounts = {}
        for run in runs:
            if bytes_left > 0:
                self._runs.append(run)
                bytes_left -= run.copied_size
            else:
                self._postponed |= {start: self._new[start] for start in run.new_starts}

    @property
    def entries_to_copy(self) -> list[Entry]:
        return [entry for run in self._runs for entry in run.entries]

    def rewrite(self, fetched: Packs) -> Rewrite:
        rewrite = Rewrite(self._codec, self.document)
        rewrite.logged = self._postponed
        for run in self._runs:
            amounts = {start: self._new[start] for start in run.new_starts}
            # A pack that cannot be read stays in the list, so that the log does not grow for ever.
            # If it is missing because another process has replaced it, the rewrite has no effect.
            for entry in run.entries:
                if entry.id in fetched and self._copy(entry, fetched[entry.id], amounts):
                    rewrite.drop_pack(entry)
            for portion in portions(self._codec, amounts, LARGEST_BYTES):
                rewrite.add_pack(portion)
        return rewrite

    def _copy(self, entry: Entry, pack: Doc, amounts: Amounts) -> bool:
        """Add a pack's slots to `amounts`. Return `False` if the pack is corrupt."""
        contents = Contents(self._codec)
        try:
            packs.add_pack(contents, self.document.ref, entry, pack, FOREVER)
        except CorruptDataError:
            _log.exception("A pack of %s stays as it is.", self.document.ref.label)
            return False
        self._add(amounts, contents.by_slot())
        return True

    def _add(self, amounts: Amounts, more: Amounts) -> None:
        """Add slots to `amounts`. A slot that gets nothing new is not compacted.

        That keeps an old slot exactly as it was, and so keeps the digest that format 3 made of it.
        """
        for start, amount in more.items():
            if start in amounts:
                amounts[start] = self._codec.compacted(amounts[start] + amount)
            else:
                amounts[start] = amount


def rewrites_of(plans: Sequence[Plan]) -> list[Rewrite]:
    """Fetch the packs that some plans copy, in one query, and make the new packs."""
    if not plans:
        return []
    wanted = [(plan.document, entry) for plan in plans for entry in plan.entries_to_copy]
    fetched = packs.fetch(plans[0].document.ref.collections.history, wanted, "contents")
    return [plan.rewrite(fetched) for plan in plans]
