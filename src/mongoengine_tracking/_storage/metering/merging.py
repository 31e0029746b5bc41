"""Adding all of one holder to another, in steps that can be repeated.

Each step also records, for its source, the slot that it reached and a digest of all up to there.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b

from ..._results.timeline import Timeline
from ...errors import TrackingError
from ..documents import Doc, dig
from ..format import TrackerFormat
from ..history.upkeep import archive_if_due
from ..refs import DocumentRef
from ..write import Write

_SLOTS_A_STEP = 1000


def merge(
    ref: DocumentRef,
    fmt: TrackerFormat,
    conditions: Doc,
    source: Timeline,
    mark: str,
    missing: Callable[[], TrackingError],
    floor: int | None = None,
) -> bool:
    """Add the slots that are past the mark. Return whether those before it are still the same.

    Those up to `floor` count as added even without a mark, which an erase takes with a row.
    """
    whole = Write(ref)
    for start, amount in zip(*source, strict=True):
        whole.add(fmt, start, amount)
    slots = [slot for tally in whole.tallies.values() for slot in tally.amounts.items()]
    path, unchanged = f"{fmt.prefix}{fmt.merged}.{mark}", None

    def digest(count: int) -> bytes:
        return blake2b(repr(slots[:count]).encode(), digest_size=8).digest()

    while True:
        document = ref.find({path: 1}, conditions)
        if document is None and (ref.on_insert is None or ref.find({"_id": 1})):
            raise missing()
        reached = dig(document, path)
        until = reached["until"] if reached else floor
        done = 0 if until is None else sum(start <= until for start, _ in slots)
        if unchanged is None:
            unchanged = not (done and reached) or reached["digest"] == digest(done)
        if not (step := slots[done : done + _SLOTS_A_STEP]):
            return unchanged
        write = Write(ref)
        for start, amount in step:
            write.add(fmt, start, amount)
        mine = digest(done + len(step)) if unchanged else reached["digest"]
        update = write.update() | {"$set": {path: {"until": step[-1][0], "digest": mine}}}
        if ref.update(update, conditions | {path: reached}, create=True) is not None:
            archive_if_due([write])
