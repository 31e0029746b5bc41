"""`merge`: adding all of one tracker, the *source*, to another, the *target*, exactly once.

A source's first merge gives it a random *id*, which lasts until the source is cleared. A tracker
also has an *address*, which is a hash of where it is stored. The target's document keeps a *record*
for each id whose counts it has received, either directly or `via` another source. A record is
named by that id and stores its address. Where the id is not known, the record is named by the
address, and stands for anything that has ever come from that address.

A merge has five steps:

1. It refuses a source that has an id in common with the target, unless that id reached the target
   through an earlier merge of this same source.
2. It copies the source's slots, and refuses if the slots that were merged before have changed.
3. It stores the source's last slot in the record as `until`, with a digest of all the slots.
4. It adds the slots. Each update also stores the last slot that its document has `reached`.
5. It stores in the record that the merge is `done` up to `until`.

So nothing is added to the target before the checks have passed, and calling an interrupted merge
again resumes it at step 4.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby, islice
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import cast

from pymongo.errors import PyMongoError

from ..._results.timeline import Number
from ...errors import PartialWriteError, RefusedError, TrackingError, UsageError
from ..server.failures import is_transient
from ..server.refs import DocumentRef
from ..server.rows import RowFilter
from ..stores.store import TrackerStore
from ..values.bson_values import Doc, batches, equal_to, get_path, hashable
from ..writing.commit import upkeep
from ..writing.contention import MAX_ATTEMPTS, contention_error
from ..writing.write import Guard, Write, WritePart
from . import old_merges
from .source import BEFORE_ANY_SLOT, Slot, SourceCopy, digests, read_slots

_SLOTS_PER_STEP = 1000  # The most slots in one update of one document.
_SLOTS_PER_BATCH = 5000  # The most slots in memory, and in one command.
_BYTES_IN_MEMORY = 32 * 2**20  # The copy of a larger source goes to a temporary file.
_IDS_KEPT = 50  # A target keeps the records of at least this many ids from one address.


class _MergeState:
    """What the source or the target knew about merges, when this object read its document.

    Attributes:
        exists: Whether the document is stored. It may not be if the tracker came from `upsert`.
        merge_field: The tracker's stored merge field, which has its id and its records.
        id: The tracker's id as a source, or `None` if it has none yet.
        old_sources: The addresses of the sources that were merged into it in format 2.
        records: The tracker's records by name, with one for each of `old_sources`.
    """

    def __init__(self, store: TrackerStore) -> None:
        ref = store.locate()
        path = store.fmt.merged_path
        document = ref.find({path: 1}, store.conditions)
        if document is None and not ref.can_create:
            raise store.missing_error()
        self.store = store
        self.label = f"{store.fmt.name} of {ref.label}"
        self.exists = document is not None
        self.owner_id = get_path(document, "_id")
        self.merge_field: Doc | None = get_path(document, path)
        self.id: str | None = get_path(self.merge_field, "id")
        self.address = _address_of(store, self.owner_id)
        self.old_sources = old_merges.sources_of(store, self.owner_id, self.merge_field)
        self.records: dict[str, Doc] = {name: {"address": name} for name in self.old_sources}
        self.records |= get_path(self.merge_field, "from") or {}

    def is_current(self) -> bool:
        """Read again, and return whether the tracker has been neither cleared nor merged into."""
        path = self.store.fmt.merged_path
        document = self.store.locate().find({path: 1}, self.store.conditions)
        return bool(get_path(document, path) == self.merge_field)


def merge(
    target: TrackerStore, source: TrackerStore, filters: Sequence[RowFilter], *, force: bool
) -> None:
    """Add a source's total, and its rows that match any of `filters`, to the target.

    With `force`, steps 1 and 2 refuse nothing.
    """
    target.locate().gateway.require_server()
    same_server = target.locate().collections.client == source.locate().collections.client
    for _ in range(MAX_ATTEMPTS):
        target_state = _MergeState(target)
        source_state = _MergeState(source)
        if not source_state.exists:
            return
        if same_server and target_state.address == source_state.address:
            raise UsageError(f"{target_state.label} cannot be merged into itself.")
        _refuse_rerun_of_format_2(target_state, source_state)
        if not force:
            _refuse_overlap(target_state, source_state)
        if source_state.id is None:
            # The id is stored before the slots are read. Clearing the source removes the id, so
            # `is_current` notices if another caller merges and clears the source meanwhile.
            id_path = f"{source.fmt.merged_path}.id"
            set_id = {"$set": {id_path: secrets.token_hex(12)}}
            source.locate().update(set_id, source.conditions | {id_path: None})
            continue
        with SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
            slots = SourceCopy(read_slots(source, filters), file, _SLOTS_PER_STEP)
            if not source_state.is_current():
                continue
            if _merge_slots(target_state, source_state, slots, force=force):
                return
    raise contention_error(target.locate())


def _address_of(store: TrackerStore, owner_id: object) -> str:
    location = store.locate().gateway.collection.full_name, hashable(owner_id), store.fmt.path
    return blake2b(repr(location).encode(), digest_size=8).hexdigest()


def _refuse_rerun_of_format_2(target: _MergeState, source: _MergeState) -> None:
    """Refuse a source that format 2 has merged, because nothing here knows how far that merge got.

    Version 0.3.0 could rerun such a merge. Once it has done so, the source has a complete record.
    """
    was_rerun = any(
        record["address"] == source.address and "done" in record
        for record in target.records.values()
    )
    if source.address in target.old_sources and not was_rerun:
        raise UsageError(
            f"Version 0.2.0 has already merged {source.label} into {target.label}, so nothing was "
            "merged. If the source has later counts, write them to the target yourself."
        )


def _refuse_overlap(target: _MergeState, source: _MergeState) -> None:
    """Step 1: refuse a merge that would count something twice, or pass on half of another merge."""
    if any(_is_unfinished(record) for record in source.records.values()):
        raise UsageError(
            f"A merge into {source.label} is unfinished, so nothing was merged. Call that merge "
            "again first. If its source is gone, pass force=True to take what has arrived."
        )
    # What has come from this same source before is not an overlap.
    from_other_sources = {}
    for name, record in target.records.items():
        if record.get("via", name) not in (source.id, source.address):
            from_other_sources[name] = record
    target_names, target_addresses = _names_and_addresses(target, from_other_sources)
    source_names, source_addresses = _names_and_addresses(source, source.records)
    # Two different ids from one address do not overlap, so addresses are not compared with each
    # other. But a record that is named by an address overlaps with every id from that address.
    if target_names & (source_names | source_addresses) or source_names & target_addresses:
        raise UsageError(
            f"{target.label} and {source.label} have counts in common, from an earlier merge or a "
            "copy, so nothing was merged. Merge each tracker along one route only. If you know "
            "that those counts are gone from one of the two, pass force=True."
        )


def _names_and_addresses(
    state: _MergeState, records: Mapping[str, Doc]
) -> tuple[set[str], set[str]]:
    """Return the names and the addresses of some records, with the tracker's own id and address."""
    names = set(records) if state.id is None else {state.id, *records}
    addresses = {state.address, *(record["address"] for record in records.values())}
    return names, addresses


def _is_unfinished(record: Doc) -> bool:
    return record.get("done") != record.get("until")


def _merge_slots(
    target: _MergeState, source: _MergeState, slots: SourceCopy, *, force: bool
) -> bool:
    """Take steps 2 to 5. Return `False` if the target has changed, and has to be read again."""
    assert source.id is not None
    store = target.store
    ref = store.locate()
    record = target.records.get(source.id, {})
    previous_until = record.get("until", BEFORE_ANY_SLOT)
    done = record.get("done", BEFORE_ANY_SLOT)

    earlier_digest, digest = digests(slots, previous_until, source.store.storage.fingerprint)
    is_unchanged = record.get("digest", earlier_digest) == earlier_digest
    is_unchanged = is_unchanged or old_merges.has_digest(slots, record)
    if not force and not is_unchanged:
        raise _source_changed_error(target, source, record)
    total_field = store.fmt.total_field
    if total_field is not None:
        for slot in slots:
            total_field.check(cast("Number", slot.amount))  # Only a counter has a total field.

    until = max(previous_until, slots.last_start)
    if until == done and is_unchanged:  # There is nothing new.
        if not target.exists:
            ref.create()  # Any write through `upsert` creates its document.
        return True

    side_collection = store.storage.side_collection(ref.collections, slots.last_key)
    if side_collection:
        ref.collections.prepare(side_collection)
    record_path = f"{_records_path(store)}.{source.id}"
    already_added = set()
    if _is_unfinished(record):
        already_added = old_merges.slots_reached(store, target.owner_id, record_path)
    document = _store_record(target, source, until, digest)
    if document is None:
        return False

    new_slots = (
        slot for slot in slots if slot.start > done and (slot.key, slot.start) not in already_added
    )
    try:
        _add_slots(store, document["_id"], record_path, new_slots, until)
        _forget_earlier_ids(target, source)
        store.after_merge()
    except (PyMongoError, TrackingError) as error:
        if is_transient(error):
            raise  # The transaction was aborted, and is retried only for PyMongo's own error.
        raise PartialWriteError(
            f"The merge into {target.label} stopped halfway. Call merge again to finish it, which "
            f"adds nothing twice. The cause: {error}"
        ) from error
    return True


def _store_record(target: _MergeState, source: _MergeState, until: int, digest: str) -> Doc | None:
    """Step 3: store the source's record in the target, and pass on the source's own records.

    Return the target's document with its `_id`, or `None` if its merge field has changed.
    """
    store = target.store
    records_path = _records_path(store)
    path = f"{records_path}.{source.id}"
    fields: Doc = {
        f"{path}.until": until,
        f"{path}.digest": digest,
        f"{path}.address": source.address,
    }
    for name in source.records.keys() - target.records.keys():
        address = source.records[name]["address"]
        fields[f"{records_path}.{name}"] = {"via": source.id, "address": address}
    unchanged = store.conditions | {store.fmt.merged_path: equal_to(target.merge_field)}
    return store.locate().update({"$set": fields}, unchanged, {"_id": 1}, create=True)


def _add_slots(
    target: TrackerStore, owner_id: object, record_path: str, slots: Iterable[Slot], until: int
) -> None:
    """Steps 4 and 5: add slots to the target, and then mark their record as done up to `until`."""
    ref, storage, fmt = target.locate(), target.storage, target.fmt
    has_record = target.conditions | {f"{record_path}.until": {"$exists": True}}
    reached_path = f"{record_path}.reached"
    with target.lock:
        target.cache = None
        for batch in batches(slots, _SLOTS_PER_BATCH):
            parts = []
            for key, key_slots in groupby(batch, attrgetter("key")):
                amounts = {slot.start: slot.amount for slot in key_slots}
                parts.append(WritePart(storage, fmt, key, amounts))
            # The total's slots come first. A sketch keeps its total in side documents.
            if fmt.is_in_owner and parts[0].key is None:
                _add_in_steps([Write(ref, parts[:1])], reached_path, has_record)
            _add_in_steps(Write(ref, parts).side_writes(owner_id), reached_path, {})
        if ref.update({"$max": {f"{record_path}.done": until}}, has_record) is None:
            raise _target_gone_error(ref)


def _add_in_steps(writes: list[Write], reached_path: str, conditions: Doc) -> None:
    """Add to each write's document the slots that are later than the slot it has reached.

    Each round reads how far the documents have got, and sends the next slots on condition that
    nothing has moved. So callers that race through the same merge add each slot only once.

    Args:
        writes: Writes to one collection, with one part each. A document's writes are in time order.
        reached_path: Where a document stores the start of the last slot that it has received.
        conditions: A filter that each document must also match.
    """
    while writes:
        gateway = writes[0].ref.gateway
        refs = [write.ref for write in writes]
        documents = gateway.find_each(refs, {reached_path: 1}, conditions)
        unfinished, steps, changes = [], {}, []
        for write in writes:
            ref = write.ref
            (part,) = write.parts
            if ref not in documents and not ref.is_side_document:
                raise _target_gone_error(ref)
            reached = get_path(documents.get(ref), reached_path)
            later_starts = (start for start in part.amounts if reached is None or start > reached)
            amounts = {
                start: part.amounts[start] for start in islice(later_starts, _SLOTS_PER_STEP)
            }
            if not amounts:
                continue
            unfinished.append(write)
            if ref.identity in steps:  # An earlier write to the same document goes first.
                continue
            step = Write(ref, [WritePart(part.storage, part.fmt, part.key, amounts)])
            receipt = {"$set": {reached_path: max(amounts)}}
            guard = Guard(conditions | {reached_path: reached}, receipt)
            steps[ref.identity] = step
            changes.append(step.change(guard, upsert=ref.is_side_document))
        gateway.apply_all(changes)
        upkeep(list(steps.values()))
        writes = unfinished


def _forget_earlier_ids(target: _MergeState, source: _MergeState) -> None:
    """Keep the target small if one source is merged and cleared again and again.

    Such a source has a new id each time. Once there are twice `_IDS_KEPT` complete records from its
    address, all but the newest `_IDS_KEPT` give way to one record that is named by the address.
    """
    earlier_ids = []
    for name, record in target.records.items():  # They are stored oldest first.
        is_complete = "done" in record and not _is_unfinished(record)
        if is_complete and record["address"] == source.address and name != source.id:
            earlier_ids.append(name)
    if len(earlier_ids) < 2 * _IDS_KEPT:
        return
    ref = target.store.locate()
    records_path = _records_path(target.store)
    unset_oldest = {"$unset": {f"{records_path}.{name}": 1 for name in earlier_ids[:-_IDS_KEPT]}}
    for gateway, owner_field in ref.collections.side_document_collections():
        with_records = {owner_field: {"$eq": target.owner_id}, records_path: {"$exists": True}}
        gateway.update_many(with_records, unset_oldest)
    set_address = {"$set": {f"{records_path}.{source.address}.address": source.address}}
    ref.update(unset_oldest | set_address, {f"{records_path}.{source.id}": {"$exists": True}})


def _records_path(store: TrackerStore) -> str:
    return f"{store.fmt.merged_path}.from"


def _target_gone_error(ref: DocumentRef) -> RefusedError:
    return RefusedError(f"{ref.label} was cleared or deleted meanwhile. Clear it once more first.")


def _source_changed_error(target: _MergeState, source: _MergeState, record: Doc) -> UsageError:
    if _is_unfinished(record):
        return UsageError(
            f"{source.label} has changed since its merge was interrupted, so {target.label} still "
            "holds only a part of it. Undo those changes and merge again. Or pass force=True to "
            "finish now, and the total or some keys may then lack those changes."
        )
    return UsageError(
        f"{source.label} has changed in hours that were merged before, so nothing was merged. "
        "Write those changes to the target yourself, and pass force=True to add the later hours. "
        "Next time, stop the source's writers first."
    )
