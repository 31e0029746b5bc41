"""The *open document*, which takes all the writes to one sketch tracker of one owner and key.

    {"log": {...}, "last": 1798711200, "rev": 8113..., "packs": [{"id": ..., "first": ...}, ...]}

A write appends its slots to the *log*, and raises `last` to its latest slot. Packing later moves
the log's slots into packs. A pack counts only while `packs` lists it, so one update can swap the
beginning of the log for new packs, whatever writers have appended meanwhile.

Anything but an append gives the document a new revision, `rev`, and is applied only to the revision
that it was worked out from. A revision is random, so that a document which is deleted and created
again has none of its former revisions.

Formats 2 and 3 stored each slot as a document of the same collection. Such an *old slot* has its
start in the field `minute`, where the open document has a text.
"""

from __future__ import annotations

import secrets
import zlib
from typing import NamedTuple

from bson import ObjectId
from bson.errors import BSONError

from ..._time.slots import stored_minutes
from ..._time.spans import FOREVER, MINUTE, Span
from ..._time.zones import UTC
from ...errors import CorruptDataError
from ..encoding.decoding import MALFORMED
from ..server.collections import ModelCollections
from ..server.gateway import Change
from ..server.refs import DocumentRef, RowKey, side_ref
from ..values.bson_values import Doc, hashable
from .codec import SketchCodec
from .contents import LISTS, Contents

# The `minute` of an open document. A text follows all numbers in the index, so a query reaches a
# key's open document after the key's old slots.
OPEN = "open"
# The projection of what an `OpenDocument` needs.
FIELDS = dict.fromkeys(("tracked_id", "ns", "key", "rev", "log", "packs", "converted"), 1)
# A filter for the open documents that have no slots.
IS_EMPTY = {
    f"{path}.0": {"$exists": False} for path in ("packs", *(f"log.{name}" for name in LISTS))
}
# A filter for those that old slots have been moved into.
HAS_CONVERTED = {"converted": {"$exists": True}}
# What decoding raises for data that is not in the format. The first two are from datasketches.
UNDECODABLE = (RuntimeError, IndexError, *MALFORMED, BSONError, zlib.error)

_ALL_THE_REST = 2**31 - 1


class Entry(NamedTuple):
    """What an open document knows about one of its packs."""

    id: ObjectId
    first: int  # The start of the pack's first slot.
    last: int  # The start of its last slot.
    size: int  # The bytes of its encoded slots, before compression.

    def overlaps(self, span: Span) -> bool:
        return span.start <= self.last and self.first < span.end and span.start < span.end

    def is_within(self, span: Span) -> bool:
        return span.start <= self.first and self.last < span.end


def new_revision() -> int:
    return secrets.randbits(62)


def open_ref(
    collections: ModelCollections, owner_id: object, tracker: str, row: RowKey | None
) -> DocumentRef:
    """Return the ref of an open document. `row` is `None` for the tracker's total."""
    ns, key = row or (None, None)
    # The key comes last, so that one clause of a query can name many keys.
    match = {"tracked_id": owner_id, "tracker": tracker, "minute": OPEN, "ns": ns, "key": key}
    return side_ref(
        collections, collections.sketches, match, owner_id, row, lambda: {"rev": new_revision()}
    )


def ref_of(collections: ModelCollections, tracker: str, stored: Doc) -> DocumentRef:
    """Return the ref of the open document with the owner and the key of any stored document."""
    row = None if stored.get("ns") is None else (stored["ns"], stored["key"])
    return open_ref(collections, stored["tracked_id"], tracker, row)


def old_slots_in(span: Span) -> Doc:
    """Return a filter for the old slots that start in a span. It matches no open document."""
    minutes = stored_minutes(span)
    return {"minute": {"$gte": minutes.start, "$lt": minutes.stop}}


def add_old_slot(contents: Contents, ref: DocumentRef, slot: Doc) -> None:
    """Decode an old slot of the key whose open document is `ref`."""
    start = slot["minute"] * MINUTE
    try:
        contents.add_sketch(start, slot)
    except UNDECODABLE as error:
        what = f"The slot at {UTC.moment(start)} in {ref.gateway.name}"
        raise corrupt(ref, what, repr(error), "erase() its hour") from error


def corrupt(ref: DocumentRef, what: str, fault: str, remedy: str) -> CorruptDataError:
    """Return the error for a corrupt part of what is stored for the open document `ref`."""
    under = "" if ref.row is None else f" under the key {ref.row[1]!r:.100}"
    return CorruptDataError(
        f"{what}, which belongs to {ref.match['tracker']} of {hashable(ref.owner_id)!r:.200}"
        f"{under}, is corrupt: {fault}. Restore it from a backup, or {remedy}."
    )


class OpenDocument:
    """An open document, as it was read.

    Args:
        ref: The document's ref.
        stored: Its `FIELDS`. This is empty if the document does not exist.

    Attributes:
        entries: The entries of its packs, in time order.
        conversion: The id of the last step that moved old slots into its packs, or `None`.
        converted_minutes: The minutes of that step's old slots, until those have been deleted.
    """

    def __init__(self, ref: DocumentRef, stored: Doc) -> None:
        self.ref = ref
        self.rev = stored.get("rev")
        self._log = stored.get("log", {})
        try:
            self.entries = [
                Entry(entry["id"], int(entry["first"]), int(entry["last"]), int(entry["size"]))
                for entry in stored.get("packs", ())
            ]
            self.conversion: int | None = stored.get("converted", {}).get("step")
            self.converted_minutes: list[int] = stored.get("converted", {}).get("minutes", [])
        except UNDECODABLE as error:
            raise self._corrupt(error) from error

    def add_log(self, contents: Contents, span: Span) -> None:
        """Decode the log's slots that start in a span."""
        try:
            contents.add_encoded(self._log, span, is_in_order=False)
        except UNDECODABLE as error:
            raise self._corrupt(error) from error

    def log(self, codec: SketchCodec) -> Contents:
        contents = Contents(codec)
        self.add_log(contents, FOREVER)
        return contents

    def known_starts(self, codec: SketchCodec) -> set[int]:
        """Return the starts of the log's slots, and of the first and the last slot of each pack."""
        ends_of_packs = {start for entry in self.entries for start in (entry.first, entry.last)}
        return self.log(codec).starts() | ends_of_packs

    def is_current(self) -> bool:
        """Ask the primary whether the document still has this revision."""
        return self.ref.find({"_id": 1}, {"rev": self.rev}) is not None

    def swap(self, values: Doc, log: Doc, last: int | None) -> Change:
        """Return the change that sets some fields, and replaces the log as far as it was read."""
        fields: Doc = {path: {"$literal": value} for path, value in values.items()}
        fields["last"] = {"$max": ["$last", last]}
        for name in LISTS:
            if name in log or name in self._log:
                stored = {"$ifNull": [f"$log.{name}", []]}
                appended = {"$slice": [stored, len(self._log.get(name, ())), _ALL_THE_REST]}
                fields[f"log.{name}"] = {
                    "$concatArrays": [{"$literal": log.get(name, [])}, appended]
                }
        return Change(self.ref, [{"$set": fields}], {"rev": self.rev})

    def _corrupt(self, error: Exception) -> CorruptDataError:
        what = f"The open document in {self.ref.gateway.name}"
        return corrupt(self.ref, what, repr(error), "clear() it")
