"""`merge`: adding all of one tracker to another exactly once, for every kind.

The first merge gives the source a random id, which lasts until the source is cleared. The target's
document has a *record* for each id that it has taken, directly or `via` another source. A merge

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
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from hashlib import blake2b
from itertools import groupby, islice
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from pymongo.errors import PyMongoError

from ..._time.spans import FOREVER
from ...errors import PartialWriteError, RefusedError, TrackingError, UsageError
from ..commit import upkeep
from ..documents import Doc, batches, dig, equal_to
from ..failures import is_transient
from ..refs import Row
from ..request import EVERY_SLOT
from ..store import Store
from ..write import Guard, Part, Write
from . import old_merges
from .old_merges import Slot
from .once import ATTEMPTS, contended

_SLOTS_A_STEP = 1000  # In one update of one document.
_SLOTS_A_BATCH = 5000  # In memory, and in one command.
_BYTES_IN_MEMORY = 32 * 2**20  # The copy of a larger source goes to a temporary file.
_NOTHING_YET = FOREVER.start


class _Party:
    """The source or the target, as its document was when this was made."""

    def __init__(self, store: Store) -> None:
        ref, path = store.locate(), store.fmt.merged_path
        document = ref.find({path: 1}, store.conditions)
        if document is None and not ref.can_create:
            raise store.missing()
        self.store = store
        self.label = f"{store.fmt.name} of {ref.label}"
        self.exists = document is not None
        self.owner_id = dig(document, "_id")
        self.stored: Doc | None = dig(document, path)
        self.id: str | None = dig(self.stored, "id")
        self.records: dict[str, Doc] = dig(self.stored, "from") or {}
        # How format 2 named this tracker, and the sources that it merged into this tracker.
        self.mark = old_merges.mark_of(store, self.owner_id)
        self.old_marks = old_merges.marks_in(store, self.owner_id, self.stored)

    def ancestors(self) -> set[str]:
        """Return the names of all the trackers whose counts have been merged into this one."""
        return self.records.keys() | self.old_marks


def merge(target: Store, source: Store, aggregates: Collection[str]) -> None:
    """Add a source's total, and its rows of some aggregates, to a target."""
    target.locate().gateway.require_server()
    for _ in range(ATTEMPTS):
        ours, theirs = _Party(target), _Party(source)
        if not theirs.exists:
            return
        _check_apart(ours, theirs)
        if theirs.id is None:
            # Before the slots are read, so that a racing merge and clear cannot go unnoticed.
            path = f"{source.fmt.merged_path}.id"
            named = {"$set": {path: secrets.token_hex(12)}}
            source.locate().update(named, source.conditions | {path: None})
            continue
        with SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
            slots = _Copy(_slots_of(source, aggregates), file)
            if _is_as_before(theirs) and _merge_copy(ours, theirs, slots):
                return
    raise contended(target.locate())


def _check_apart(ours: _Party, theirs: _Party) -> None:
    """Refuse a merge that would count something twice."""
    same_server = ours.store.locate().collections.client == theirs.store.locate().collections.client
    if same_server and ours.mark == theirs.mark:
        raise UsageError(f"{ours.label} cannot be merged into itself.")
    if any(record.get("done") != record.get("until") for record in theirs.records.values()):
        raise UsageError(
            f"A merge into {theirs.label} is unfinished, so nothing was merged. Call that merge "
            "again first."
        )
    # What an earlier merge of this same source has brought is not an overlap.
    held = ours.old_marks - {theirs.mark}
    for name, record in ours.records.items():
        if record.get("via", name) != theirs.id:
            held.add(name)
    if ours.id is not None:
        held.add(ours.id)
    brought = theirs.ancestors()
    if held & {*brought, theirs.id, theirs.mark} or ours.mark in brought:
        raise UsageError(
            f"{ours.label} and {theirs.label} have counts in common, from an earlier merge or a "
            "copy, so nothing was merged. Merge each tracker along one route only. To start "
            "again, clear() the target."
        )


def _is_as_before(party: _Party) -> bool:
    """Whether a tracker has been neither cleared nor merged into since it was read."""
    store = party.store
    document = store.locate().find({store.fmt.merged_path: 1}, store.conditions)
    return bool(dig(document, store.fmt.merged_path) == party.stored)


def _merge_copy(ours: _Party, theirs: _Party, slots: _Copy) -> bool:
    """Check, record and add a source's slots. Return `False` if the target has to be read again."""
    assert theirs.id is not None
    target, ref = ours.store, ours.store.locate()
    records = f"{target.fmt.merged_path}.from"
    path, record = f"{records}.{theirs.id}", ours.records.get(theirs.id, {})
    before, done = record.get("until", _NOTHING_YET), record.get("done", _NOTHING_YET)
    digest_before, digest = _digests(slots, before)
    if digest_before != record.get("digest", digest_before):
        raise _changed(theirs)
    until = max(before, slots.last_start)
    fields: Doc = {f"{path}.until": until, f"{path}.digest": digest}
    for name in theirs.ancestors() - ours.records.keys():
        fields[f"{records}.{name}"] = {"via": theirs.id}

    # Format 2's mark is about the first source that has come from its address since.
    taken: set[tuple[Row | None, int]] | None = set()
    used_marks = {each.get("mark") for name, each in ours.records.items() if name != theirs.id}
    if done == _NOTHING_YET and theirs.mark in ours.old_marks - used_marks:
        taken = old_merges.taken(target, ours.owner_id, ours.stored, theirs.mark, slots)
        fields[f"{path}.mark"] = theirs.mark
    if taken is None:
        raise _changed(theirs)

    if side := target.layout.side_collection(ref.collections, slots.last_key):
        ref.collections.prepare(side)
    if until == done and ours.exists:
        return True
    update = {} if until == done else {"$set": fields}
    unchanged = target.conditions | {target.fmt.merged_path: equal_to(ours.stored)}
    document = ref.update(update, unchanged, {"_id": 1}, create=True)
    if document is None:
        return False
    new = (s for s in slots if s.start > done and (s.key, s.start) not in taken)
    _add_all(target, document["_id"], path, new, until)
    return True


def _add_all(target: Store, owner_id: Any, path: str, slots: Iterable[Slot], until: int) -> None:
    """Add some slots under the record at `path`, and note that it is done up to `until`."""
    ref, layout, fmt = target.locate(), target.layout, target.fmt
    recorded = target.conditions | {f"{path}.until": {"$exists": True}}
    try:
        with target.lock:
            target.cache = None
            for some in batches(slots, _SLOTS_A_BATCH):
                parts = [
                    Part(layout, fmt, key, {slot.start: slot.amount for slot in own})
                    for key, own in groupby(some, attrgetter("key"))
                ]
                if fmt.hashes and parts[0].key is None:
                    _add([Write(ref, parts[:1])], f"{path}.reached", recorded)
                _add(Write(ref, parts).sides(owner_id), f"{path}.reached", {})
            ref.update({"$max": {f"{path}.done": until}}, recorded)
    except (PyMongoError, TrackingError) as error:
        if is_transient(error):
            raise
        raise PartialWriteError(
            f"The merge into {ref.label} stopped halfway. Call merge again to finish it, which "
            f"adds nothing twice. The cause: {error}"
        ) from error


def _add(writes: list[Write], receipt: str, conditions: Doc) -> None:
    """Add to some documents of one collection whatever each has not yet reached."""
    while writes:
        gateway = writes[0].ref.gateway
        found = gateway.find_each([write.ref for write in writes], {receipt: 1}, conditions)
        unfinished, steps, changes = [], [], []
        for write in writes:
            ref, (part,) = write.ref, write.parts
            if ref not in found and not ref.is_dependent:
                raise RefusedError(f"{ref.label} was cleared or deleted meanwhile.")
            reached = dig(found.get(ref), receipt)
            left = (start for start in part.amounts if reached is None or start > reached)
            amounts = {start: part.amounts[start] for start in islice(left, _SLOTS_A_STEP)}
            if amounts:
                step = Write(ref, [Part(part.layout, part.fmt, part.key, amounts)])
                guard = Guard(conditions | {receipt: reached}, {"$set": {receipt: max(amounts)}})
                unfinished.append(write)
                steps.append(step)
                changes.append(step.change(guard, upsert=ref.is_dependent))
        gateway.apply_all(changes)
        upkeep(steps, is_direct=True)
        writes = unfinished


def _changed(theirs: _Party) -> UsageError:
    return UsageError(
        f"{theirs.label} has changed in hours that were merged before, so nothing was merged. "
        "Write those changes to the target yourself. Next time, stop the source's writers first, "
        "and clear() the source after each merge."
    )


def _slots_of(source: Store, aggregates: Collection[str]) -> Iterator[Slot]:
    """Yield the total's slots in order, and then those of one row after another."""
    for timeline in source.every_slot():
        yield from Slot.each_of(None, timeline)
    if aggregates and (scope := source.scope()) is not None:
        for ns in sorted(aggregates):
            for found in source.layout.scan(scope._replace(ns=ns), EVERY_SLOT):
                assert found.key is not None
                yield from Slot.each_of((ns, found.key), found.timeline)


class _Copy:
    """A source's slots, read once so that the slots that were checked are the ones added."""

    def __init__(self, slots: Iterable[Slot], file: IO[bytes]) -> None:
        self.last_start = _NOTHING_YET
        self.last_key: Row | None = (
            None  # The total comes first, so this is `None` only without rows.
        )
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


def _digests(slots: Iterable[Slot], before: int) -> tuple[str, str]:
    """Return the digest of the slots up to `before`, and that of all. Their order is no matter."""
    earlier = whole = 0
    for key, start, amount in slots:
        if amount != 0:  # Archiving may drop a zero.
            text = ascii([*(key or ()), start, _canonical(amount)])
            number = int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big")
            whole ^= number
            if start <= before:
                earlier ^= number
    return f"{earlier:016x}", f"{whole:016x}"


def _canonical(value: Any) -> str:
    """Return the same text for equal amounts, however they are stored."""
    if isinstance(value, int | float | Decimal):
        return "{}/{}".format(*value.as_integer_ratio())
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Mapping):
        items = [f"{field}:{_canonical(item)}" for field, item in value.items()]
    else:
        items = [_canonical(item) for item in value]
    return f"({','.join(sorted(items))})"
