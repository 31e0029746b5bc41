"""Adding all of one holder to another, in steps that can be repeated.

Each step also records, for its source, the slot that it reached and a digest of all up to there.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b

from ..._results.timeline import Timeline
from ...errors import TrackingError
from ..commit import commit
from ..documents import Doc, dig
from ..format import TrackerFormat
from ..refs import DocumentRef
from ..write import Amounts, Guard, Layout, Part, Write

_SLOTS_A_STEP = 1000


def merge(
    ref: DocumentRef,
    layout: Layout,
    fmt: TrackerFormat,
    source: Timeline,
    mark: str,
    conditions: Doc,
    missing: Callable[[], TrackingError],
    floor: int | None = None,
) -> bool:
    """Add the slots that are past the mark. Return whether those before it are still the same.

    Those up to `floor` count as added even without a mark, which an erase takes with a row.
    """
    whole: Amounts = {}
    for start, amount in zip(*source, strict=True):
        whole[start] = whole[start] + amount if start in whole else amount
    slots = list(whole.items())
    path, unchanged = f"{fmt.prefix}{fmt.merged}.{mark}", None

    def digest(count: int) -> bytes:
        return blake2b(repr(slots[:count]).encode(), digest_size=8).digest()

    while True:
        document = ref.find({path: 1}, conditions)
        if document is None and (not ref.can_create or ref.find({"_id": 1})):
            raise missing()
        reached = dig(document, path)
        until = reached["until"] if reached else floor
        done = 0 if until is None else sum(start <= until for start, _ in slots)
        if unchanged is None:
            unchanged = not (done and reached) or reached["digest"] == digest(done)
        if not (step := slots[done : done + _SLOTS_A_STEP]):
            return unchanged
        mine = digest(done + len(step)) if unchanged else reached["digest"]
        receipt = {"$set": {path: {"until": step[-1][0], "digest": mine}}}
        write = Write(ref, [Part(layout, fmt, ref.row, dict(step))])
        commit(write, Guard(conditions | {path: reached}, receipt))
