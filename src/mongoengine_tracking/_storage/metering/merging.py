"""`merge`: adding all of one tracker to another exactly once, for every kind.

The first merge gives the source a random id, which lasts until the source is cleared. The target's
document has a *record* for each id that it has taken, directly or `via` another source, with the
*address* that the id was found at. A merge

1. refuses a source that has any id in common with the target, except through an earlier merge
   of this same source;
2. copies the source's slots, and refuses them if those that were merged before have changed;
3. records the last slot as `until`, with a digest of all up to it;
4. adds the slots. Each document, row or sketch notes in the same update the slot it has `reached`;
5. records that it is `done` up to that slot.

So nothing is added to the target before the checks have passed, and a repeat resumes at step 4.
"""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from pymongo.errors import PyMongoError

from ..._time.spans import FOREVER
from ...errors import PartialWriteError, RefusedError, TrackingError, UsageError
from .. import rows
from ..commit import upkeep
from ..documents import Doc, batches, equal_to, get_path
from ..failures import is_transient
from ..refs import DocumentRef, RowKey
from ..rows import RowFilter
from ..store import Store
from ..write import Guard, Write, WritePart
from . import old_merges
from .contention import ATTEMPTS, contention_error
from .merge_source import Slot, _digests, _slots_of

_SLOTS_A_STEP = 1000  # In one update of one document.
_SLOTS_A_BATCH = 5000  # In memory, and in one command.
_BYTES_IN_MEMORY = 32 * 2**20  # The copy of a larger source goes to a temporary file.
_IDS_KEPT = 50  # At least this many ids are remembered for one address.
_NOTHING_YET = FOREVER.start


class _Party:
    """The source or the target, as its document was when this was made.

    A record's name is an id. Where the id is not known, the name is the address itself, and the
    record stands for anything that has ever come from that address.
    """

    def __init__(self, store: Store) -> None:
        ref, path = store.locate(), store.fmt.merged_path
        document = ref.find({path: 1}, store.conditions)
        if document is None and not ref.can_create:
            raise store.missing()
        self.store = store
        self.label = f"{store.fmt.name} of {ref.label}"
        self.exists = document is not None
        self.owner_id = get_path(document, "_id")
        self.stored: Doc | None = get_path(document, path)
        self.id: str | None = get_path(self.stored, "id")
        self.address = old_merges.address_of(store, self.owner_id)
        self.old_sources = old_merges.sources_of(store, self.owner_id, self.stored)
        self.records: dict[str, Doc] = {each: {"address": each} for each in self.old_sources}
        self.records |= get_path(self.stored, "from") or {}


def merge(target: Store, source: Store, filters: Sequence[RowFilter], *, force: bool) -> None:
    """Add a source's total, and some of its rows. `force` skips the refusals."""
    target.locate().gateway.require_server()
    same_server = target.locate().collections.client == source.locate().collections.client
    for _ in range(ATTEMPTS):
        ours, theirs = _Party(target), _Party(source)
        if not theirs.exists:
            return
        if same_server and ours.address == theirs.address:
            raise UsageError(f"{ours.label} cannot be merged into itself.")
        if not force:
            _check_apart(ours, theirs)
        if theirs.id is None:
            # Before the slots are read, so that a racing merge and clear cannot go unnoticed.
            path = f"{source.fmt.merged_path}.id"
            named = {"$set": {path: secrets.token_hex(12)}}
            source.locate().update(named, source.conditions | {path: None})
            continue
        with SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
            slots = _Copy(_slots_of(source, filters), file)
            if _is_as_before(theirs) and _merge_copy(ours, theirs, slots, force):
                return
    raise contention_error(target.locate())


def _check_apart(ours: _Party, theirs: _Party) -> None:
    """Refuse a merge that would count something twice, or pass on half of another merge."""
    if any(map(_is_unfinished, theirs.records.values())):
        raise UsageError(
            f"A merge into {theirs.label} is unfinished, so nothing was merged. Call that merge "
            "again first. If its source is gone, pass force=True to take what has arrived."
        )
    held = {}
    for name, record in ours.records.items():
        # What has come from this same source before is not an overlap.
        if record.get("via", name) not in (theirs.id, theirs.address):
            held[name] = record
    our_names, our_addresses = _names_and_addresses(ours, held)
    their_names, their_addresses = _names_and_addresses(theirs, theirs.records)
    if our_names & (their_names | their_addresses) or their_names & our_addresses:
        raise UsageError(
            f"{ours.label} and {theirs.label} have counts in common, from an earlier merge or a "
            "copy, so nothing was merged. Merge each tracker along one route only. If you know "
            "that those counts are gone from one of the two, pass force=True."
        )


def _names_and_addresses(party: _Party, records: Mapping[str, Doc]) -> tuple[set[str], set[str]]:
    names = set(records) if party.id is None else {party.id, *records}
    return names, {party.address, *(record["address"] for record in records.values())}


def _is_unfinished(record: Doc) -> bool:
    return record.get("done") != record.get("until")


def _is_as_before(party: _Party) -> bool:
    """Whether a tracker has been neither cleared nor merged into since it was read."""
    store = party.store
    document = store.locate().find({store.fmt.merged_path: 1}, store.conditions)
    return bool(get_path(document, store.fmt.merged_path) == party.stored)


def _merge_copy(ours: _Party, theirs: _Party, slots: _Copy, force: bool) -> bool:
    """Check, record and add a source's slots. Return `False` if the target has to be read again."""
    assert theirs.id is not None
    target, ref = ours.store, ours.store.locate()
    record = ours.records.get(theirs.id, {})
    before, done = record.get("until", _NOTHING_YET), record.get("done", _NOTHING_YET)
    digest_before, digest = _digests(slots, before)
    taken, is_unchanged = _taken_in_format_2(ours, theirs, slots)
    if not force and not (is_unchanged and digest_before == record.get("digest", digest_before)):
        raise _changed(ours, theirs, record)
    if (total_field := target.fmt.total_field) is not None:
        for slot in slots:
            total_field.check(slot.amount)
    until = max(before, slots.last_start)
    if until == done and digest == record.get("digest", digest):
        if not ours.exists:
            ref.create()  # Any write through `upsert` creates its document.
        return True

    if side := target.storage.side_collection(ref.collections, slots.last_key):
        ref.collections.prepare(side)
    records = f"{target.fmt.merged_path}.from"
    path = f"{records}.{theirs.id}"
    fields = {f"{path}.until": until, f"{path}.digest": digest, f"{path}.address": theirs.address}
    for name in theirs.records.keys() - ours.records.keys():
        fields[f"{records}.{name}"] = {"via": theirs.id, "address": theirs.records[name]["address"]}
    unchanged = target.conditions | {target.fmt.merged_path: equal_to(ours.stored)}
    document = ref.update({"$set": fields}, unchanged, {"_id": 1}, create=True)
    if document is None:
        return False
    new = (s for s in slots if s.start > done and (s.key, s.start) not in taken)
    with _unfinished_on_failure(ours):
        _add_all(target, document["_id"], path, new, until)
        _forget_earlier_ids(ours, theirs)
        target.after_merge()
    return True


def _taken_in_format_2(ours: _Party, theirs: _Party, slots: _Copy) -> old_merges.Taken:
    """Return the source's slots that a merge in format 2 has already added.

    Format 2 recorded an address and no id. Its merge counts for the first id that comes from that
    address, until that id's own merge is done. Any later id is a new source.
    """
    from_there = {n: r for n, r in ours.records.items() if r["address"] == theirs.address}
    is_first = from_there.keys() <= {theirs.address, theirs.id}
    is_done = any("done" in record for record in from_there.values())
    if theirs.address not in ours.old_sources or not is_first or is_done:
        return old_merges.Taken(set(), is_unchanged=True)
    return old_merges.taken(ours.store, ours.owner_id, ours.stored, theirs.address, slots)


def _forget_earlier_ids(ours: _Party, theirs: _Party) -> None:
    """Keep the target small if one source is merged and cleared again and again.

    The oldest of that source's records give way to one record of its address.
    """
    earlier = []
    for name, record in ours.records.items():  # They are stored oldest first.
        is_complete = "done" in record and not _is_unfinished(record)
        if is_complete and record["address"] == theirs.address and name != theirs.id:
            earlier.append(name)
    if len(earlier) < 2 * _IDS_KEPT:
        return
    ref, records = ours.store.locate(), f"{ours.store.fmt.merged_path}.from"
    forgetting = {"$unset": {f"{records}.{name}": 1 for name in earlier[:-_IDS_KEPT]}}
    if ours.store.fmt.hashes:  # A sketch's slot is merged into only for a short while.
        own_rows = rows.selector(ref.collections, ours.owner_id) | {records: {"$exists": True}}
        ref.collections.rows.update_many(own_rows, forgetting)
    address = {"$set": {f"{records}.{theirs.address}.address": theirs.address}}
    ref.update(forgetting | address, {f"{records}.{theirs.id}": {"$exists": True}})


def _add_all(target: Store, owner_id: Any, path: str, slots: Iterable[Slot], until: int) -> None:
    """Add some slots under the record at `path`, and note that it is done up to `until`."""
    ref, storage, fmt = target.locate(), target.storage, target.fmt
    recorded = target.conditions | {f"{path}.until": {"$exists": True}}
    with target.lock:
        target.cache = None
        for some in batches(slots, _SLOTS_A_BATCH):
            parts = [
                WritePart(storage, fmt, key, {slot.start: slot.amount for slot in own})
                for key, own in groupby(some, attrgetter("key"))
            ]
            if fmt.hashes and parts[0].key is None:
                _add([Write(ref, parts[:1])], f"{path}.reached", recorded)
            _add(Write(ref, parts).sides(owner_id), f"{path}.reached", {})
        if ref.update({"$max": {f"{path}.done": until}}, recorded) is None:
            raise _gone(ref)


def _add(writes: list[Write], receipt: str, conditions: Doc) -> None:
    """Add to some documents of one collection whatever each has not yet reached."""
    while writes:
        gateway = writes[0].ref.gateway
        found = gateway.find_each([write.ref for write in writes], {receipt: 1}, conditions)
        unfinished, steps, changes = [], [], []
        for write in writes:
            ref, (part,) = write.ref, write.parts
            if ref not in found and not ref.is_side_document:
                raise _gone(ref)
            reached = get_path(found.get(ref), receipt)
            left = (start for start in part.amounts if reached is None or start > reached)
            amounts = {start: part.amounts[start] for start in islice(left, _SLOTS_A_STEP)}
            if amounts:
                step = Write(ref, [WritePart(part.storage, part.fmt, part.key, amounts)])
                guard = Guard(conditions | {receipt: reached}, {"$set": {receipt: max(amounts)}})
                unfinished.append(write)
                steps.append(step)
                changes.append(step.change(guard, upsert=ref.is_side_document))
        gateway.apply_all(changes)
        upkeep(steps, is_direct=True)
        writes = unfinished


@contextmanager
def _unfinished_on_failure(ours: _Party) -> Iterator[None]:
    try:
        yield
    except (PyMongoError, TrackingError) as error:
        if is_transient(error):
            raise
        raise PartialWriteError(
            f"The merge into {ours.label} stopped halfway. Call merge again to finish it, which "
            f"adds nothing twice. The cause: {error}"
        ) from error


def _gone(ref: DocumentRef) -> RefusedError:
    return RefusedError(f"{ref.label} was cleared or deleted meanwhile. Clear it once more first.")


def _changed(ours: _Party, theirs: _Party, record: Doc) -> UsageError:
    if _is_unfinished(record):
        return UsageError(
            f"{theirs.label} has changed since its merge was interrupted, so {ours.label} still "
            "holds only a part of it. Undo those changes and merge again. Or pass force=True to "
            "finish now, and the total or some keys may then lack those changes."
        )
    return UsageError(
        f"{theirs.label} has changed in hours that were merged before, so nothing was merged. "
        "Write those changes to the target yourself, and pass force=True to add the later hours. "
        "Next time, stop the source's writers first."
    )


class _Copy:
    """A source's slots, read once so that the slots that were checked are the ones added."""

    def __init__(self, slots: Iterable[Slot], file: IO[bytes]) -> None:
        self.last_start = _NOTHING_YET
        # The total comes first, so this stays `None` only if there are no rows.
        self.last_key: RowKey | None = None
        self._file = file
        self._batches = 0
        for some in batches(slots, _SLOTS_A_STEP):
            pickle.dump(some, file)
            self._batches += 1
            self.last_start = max(self.last_start, *(slot.start for slot in some))
            self.last_key = some[-1].key

    def __iter__(self) -> Iterator[Slot]:
        self._file.seek(0)
        for _ in range(self._batches):
            yield from pickle.load(self._file)
