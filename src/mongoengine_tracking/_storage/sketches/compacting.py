"""Keeping a slot small however much is added to it."""

import logging
from collections.abc import Sequence

from pymongo.errors import PyMongoError

from ...errors import TrackingError
from ..gateway import Change
from ..history.upkeep import chance
from ..refs import DocumentRef
from ..sessions import detached, in_transaction
from ..write import Layout, Write
from .codec import SketchCodec

# A slot is checked once in this many additions, on average.
ADDITIONS_A_CHECK = 32

_log = logging.getLogger("mongoengine_tracking")


def compact_if_due(layout: Layout, codec: SketchCodec, writes: Sequence[Write]) -> None:
    """After stored writes to some slots, compact those of one layout that are crowded."""
    draw = chance.random() * ADDITIONS_A_CHECK  # One for all, so that they share a query.
    refs = []
    for write in writes:
        (part,) = write.parts
        if part.layout is layout and draw < sum(map(codec.weight, part.amounts.values())):
            refs.append(write.ref)
    if not refs:
        return
    try:
        if in_transaction(refs[0].collections.client):  # Nothing outside it can change its slots.
            _compact(codec, refs)
        else:
            detached(lambda: _compact(codec, refs))
    except (PyMongoError, TrackingError):
        _log.exception("Could not compact %s; it stays as it is.", refs[0].label)


def _compact(codec: SketchCodec, refs: list[DocumentRef]) -> None:
    gateway, changes = refs[0].gateway, []
    for ref, slot in gateway.find_each(refs, None, codec.crowded).items():
        try:
            changes.append(Change(ref, *codec.compacted(slot)))
        except (KeyError, TypeError, ValueError, RuntimeError, IndexError):
            _log.exception("%s is corrupt, and stays as it is.", ref.label)
    if changes:
        gateway.apply(changes, flush_first=False)
