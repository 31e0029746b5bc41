"""Keeping a slot small however much is added to it."""

import logging
from collections.abc import Iterable, Sequence

from pymongo.errors import PyMongoError

from ...errors import TrackingError
from ..documents import Doc
from ..format import TrackerFormat
from ..gateway import Change
from ..history.upkeep import chance
from ..refs import DocumentRef
from ..write import Write
from .format import SketchCodec

# A slot is looked at once in this many additions, on average.
ADDITIONS_A_LOOK = 32

_log = logging.getLogger("mongoengine_tracking")


def compact_if_due(writes: Sequence[Write]) -> None:
    """After some stored writes, compact those of their slots that are crowded. It never raises."""
    draw = chance.random() * ADDITIONS_A_LOOK
    due: dict[TrackerFormat, list[DocumentRef]] = {}
    for write in writes:
        for fmt, amounts in write.tallies.values():
            codec = fmt.codec
            if isinstance(codec, SketchCodec) and draw < sum(map(codec.weight, amounts.values())):
                due.setdefault(fmt, []).append(write.ref)
    for fmt, refs in due.items():
        assert isinstance(fmt.codec, SketchCodec)
        try:
            found = refs[0].gateway.find_each(refs, None, fmt.codec.crowded)
            if changes := compactions(fmt.codec, found.items()):
                refs[0].gateway.apply(changes, commutes=True)
        except (PyMongoError, TrackingError):
            _log.exception("Could not compact a slot of %s; it stays as it is.", fmt.name)


def compactions(codec: SketchCodec, slots: Iterable[tuple[DocumentRef, Doc]]) -> list[Change]:
    changes = []
    for ref, slot in slots:
        try:
            changes.append(Change(ref, *codec.compacted(slot)))
        except (KeyError, TypeError, ValueError, RuntimeError, IndexError):
            _log.exception("%s is corrupt, and stays as it is.", ref.label)
    return changes
