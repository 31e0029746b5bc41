"""*Packs*: documents that each hold the slots of one key for a stretch of time, and never change.

A pack has its encoded slots in `contents`, compressed, and their sum in `summary`. Packs are stored
in the history collection, beside the chunks of counters, and follow the same rule. A pack stores
the revision of the open document that it was built from, and only that revision can list it. So a
pack that is not listed is *dead* once the revision has changed, and is then safe to delete.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import bson
from bson import ObjectId

from ..._results.timeline import add_up
from ..._time.spans import Span
from ..._time.zones import UTC
from ...errors import CorruptDataError
from ..history import chunks
from ..server.collections import ModelCollections
from ..server.failures import translate_error
from ..server.gateway import Change, Gateway
from ..server.refs import DocumentRef
from ..server.sessions import in_transaction
from ..values.bson_values import BsonValue, Doc, batches, hashable
from ..writing.write import Amounts
from .codec import SketchCodec
from .contents import Contents, encode
from .documents import UNDECODABLE, Entry, OpenDocument, corrupt, new_revision, ref_of

# Fetched packs, by their ids.
Packs = Mapping[object, Doc]

# A higher level saves little more on hashes, and takes several times as long.
_COMPRESSION_LEVEL = 1
_PACKS_PER_CLEANUP = 1000


def of_tracker(tracker: str) -> Doc:
    """Return the field in which a pack names its tracker. No counter's chunk has such a value."""
    return {"tracker": f"{tracker}/packs"}


def fetch(
    history: Gateway, wanted: Sequence[tuple[OpenDocument, Entry]], field: str, **options: BsonValue
) -> Packs:
    """Fetch "contents" or "summary" of some packs. A pack that has been replaced is missing."""
    owner_ids = {hashable(each.ref.owner_id): each.ref.owner_id for each, _ in wanted}
    entries = [{"id": entry.id} for _, entry in wanted]
    # A flush could pack, and so replace the very packs that are wanted.
    return chunks.find(
        history, list(owner_ids.values()), entries, {field: 1}, flush_first=False, **options
    )


def add_pack(contents: Contents, ref: DocumentRef, entry: Entry, pack: Doc, span: Span) -> None:
    """Decode the slots of a pack that start in a span. A summary counts as the first slot."""
    try:
        if "summary" in pack:
            contents.add_sketch(entry.first, pack["summary"])
        else:
            lists = bson.decode(zlib.decompress(pack["contents"]))
            contents.add_encoded(lists, span, is_in_order=True)
    except UNDECODABLE as error:
        raise _corrupt(ref, entry, repr(error)) from error


def are_all_there(document: OpenDocument, entries: Iterable[Entry], packs: Packs) -> bool:
    """Return `False` if a pack was not found because the document has changed since it was read.

    Raises:
        CorruptDataError: The document still lists a pack that is not stored.
    """
    for entry in entries:
        if entry.id in packs:
            continue
        # The first query may have gone to a secondary that did not have the pack yet.
        on_primary = fetch(document.ref.collections.history, [(document, entry)], "_id")
        if not on_primary and document.is_current():
            raise _corrupt(document.ref, entry, "it is missing")
        return False
    return True


def _corrupt(ref: DocumentRef, entry: Entry, fault: str) -> CorruptDataError:
    what = f"The pack {entry.id} in {ref.collections.history.name}"
    first, last = (f"{UTC.moment(start):%Y-%m-%d %H:%MZ}" for start in (entry.first, entry.last))
    return corrupt(ref, what, fault, f"erase({first!r}, {last!r})")


class Rewrite:
    """The next revision of an open document. It begins with the same packs and an empty log.

    Attributes:
        logged: The slots that take the place of the log that was read.
        other_fields: Any further values to store, by their paths.
    """

    def __init__(self, codec: SketchCodec, document: OpenDocument) -> None:
        self._codec = codec
        self.document = document
        self.rev = new_revision()
        self.entries = {entry.id: entry for entry in document.entries}
        self.new_packs: list[Doc] = []
        self.logged: Amounts = {}
        self.other_fields: Doc = {}

    def drop_pack(self, entry: Entry) -> None:
        del self.entries[entry.id]

    def change(self) -> Change:
        """Return the update that makes this the document's revision."""
        entries = sorted(self.entries.values(), key=lambda entry: entry.first)
        values = {"rev": self.rev, "packs": [entry._asdict() for entry in entries]}
        # A converted slot may be later than any slot that was written to the document.
        last = max([*self.logged, *(entry.last for entry in entries)], default=None)
        log = encode(self._codec, self.logged)
        return self.document.swap(values | self.other_fields, log, last)

    def add_pack(self, amounts: Amounts) -> None:
        """Make a pack of one or more slots."""
        codec, match = self._codec, self.document.ref.match
        encoded = bson.encode(encode(codec, dict(sorted(amounts.items()))))
        entry = Entry(ObjectId(), min(amounts), max(amounts), len(encoded))
        total = add_up(amounts.values())
        assert total is not None
        self.entries[entry.id] = entry
        self.new_packs.append(
            {
                "_id": entry.id,
                "tracked_id": match["tracked_id"],
                **of_tracker(match["tracker"]),
                "ns": match["ns"],
                "key": match["key"],
                "rev": self.document.rev,
                "first": entry.first,
                "last": entry.last,
                "summary": codec.to_fields(codec.compacted(total)),
                "contents": zlib.compress(encoded, _COMPRESSION_LEVEL),
            }
        )


def store(rewrites: Sequence[Rewrite]) -> list[DocumentRef]:
    """Insert the new packs, swap each document's list, and delete the packs that are left over.

    Return the refs of the documents that another process has rewritten or deleted meanwhile. If it
    did so first, the rewrite has had no effect.
    """
    if not rewrites:
        return []
    refs = [rewrite.document.ref for rewrite in rewrites]
    collections = refs[0].collections
    new_packs = [pack for rewrite in rewrites for pack in rewrite.new_packs]
    if new_packs:
        # Building an index would abort a transaction, and a pack is found by its id without one.
        if not in_transaction(collections.client):
            collections.prepare(collections.history)
        collections.history.insert_many(new_packs)

    changes = [rewrite.change() for rewrite in rewrites]
    result = collections.sketches.apply(changes, flush_first=False)

    listed = {pack_id for rewrite in rewrites for pack_id in rewrite.entries}
    overtaken = []
    if result.applied < len(changes):
        stored = collections.sketches.find_each(refs, {"rev": 1, "packs": 1})
        listed = {entry["id"] for each in stored.values() for entry in each.get("packs", ())}
        for ref, rewrite in zip(refs, rewrites, strict=True):
            if stored.get(ref, {}).get("rev") != rewrite.rev:
                overtaken.append(ref)

    pack_ids = [entry.id for rewrite in rewrites for entry in rewrite.document.entries]
    pack_ids += [pack["_id"] for pack in new_packs]
    left_over = [pack_id for pack_id in pack_ids if pack_id not in listed]
    chunks.delete(collections, [ref.owner_id for ref in refs], left_over)
    for index, error in result.failures.items():
        raise translate_error(refs[index].label, error)
    return overtaken


def find_dead(
    collections: ModelCollections, tracker: str, query: Doc, max_time_ms: int | None = None
) -> Iterator[list[Doc]]:
    """Yield batches of the dead packs that match a query, with their ids and their owners' ids.

    Dead packs remain when a process stops in the middle of `store`.
    """
    fields = dict.fromkeys(("tracked_id", "ns", "key", "rev"), 1)
    found = collections.history.find(
        query | of_tracker(tracker),
        fields,
        batch_size=_PACKS_PER_CLEANUP + 1,
        max_time_ms=max_time_ms,
    )
    for packs in batches(found, _PACKS_PER_CLEANUP):
        by_document: dict[Hashable, tuple[DocumentRef, list[Doc]]] = {}
        for pack in packs:
            ref = ref_of(collections, tracker, pack)
            by_document.setdefault(ref.identity, (ref, []))[1].append(pack)
        # The open documents are read after the packs, so a revision that differs is a later one.
        refs = [ref for ref, _ in by_document.values()]
        stored = collections.sketches.find_each(
            refs, {"rev": 1, "packs": 1}, max_time_ms=max_time_ms
        )
        dead = []
        for ref, its_packs in by_document.values():
            document = OpenDocument(ref, stored.get(ref, {}))
            listed = {entry.id for entry in document.entries}
            for pack in its_packs:
                can_be_listed = ref in stored and pack.get("rev") == document.rev
                if pack["_id"] not in listed and not can_be_listed:
                    dead.append(pack)
        if dead:
            yield dead


def delete_dead(collections: ModelCollections, tracker: str, query: Doc) -> None:
    for dead in find_dead(collections, tracker, query):
        owner_ids = [pack["tracked_id"] for pack in dead]
        chunks.delete(collections, owner_ids, [pack["_id"] for pack in dead])
