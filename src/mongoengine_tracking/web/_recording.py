"""Counting one request's events soon, and knowing whether they were."""

import logging
import time
from collections.abc import Sequence

import pymongo
from pymongo.errors import PyMongoError

from .._storage import rows
from .._storage.buffer.blocks import opened
from .._storage.buffer.process import buffer_of
from .._storage.buffer.writes import Block
from .._storage.refs import DocumentRef
from .._storage.sessions import detached
from .._time.zones import UTC
from ..errors import FlushError, TrackingError
from ..events import Rollup, Tail
from ._payload import Event

# One event's keys, by dimension.
Keys = dict[str, list[str]]

OTHER = "(other)"
# The longest wait for the server. A flush may wait twice: for its turn, and for its answer.
_PATIENCE_SECONDS = 2.0

_log = logging.getLogger("mongoengine_tracking")


def record(
    rollup: Rollup, tail: Tail | None, events: Sequence[Event], keys: Sequence[Keys], max_ids: int
) -> int:
    """Return how many events are stored or being sent again. If it raises, none ever will be."""
    total, now = rollup.total, UTC.moment(time.time())
    ref = total._store().locate()
    # Detached, or each query would first flush, for as long as PyMongo waits for a server.
    detached(lambda: _check_ready(ref))
    for dimension in rollup.dimensions:
        detached(lambda: _fold_excess(ref, dimension, keys, max_ids))  # noqa: B023

    count, block, recorded, in_doubt = rollup._counting(), Block(), 0, False
    try:
        with opened(block, _PATIENCE_SECONDS):
            for event, each in zip(events, keys, strict=True):
                count(each, rollup.ids_of(event), now)
                recorded += 1
    except TrackingError as error:
        if not recorded:
            raise
        for write, refusal in block.refused.items():
            # If the total was dropped, so were its rows. Adding an id again does no harm.
            if not write.ref.is_side_document and total._store().fmt.main_path in write.trackers:
                raise refusal from None
        # They are stored or soon will be, so a client that sent them again would count twice.
        _log.warning("%s", error)
        in_doubt = isinstance(error, FlushError)

    if tail is not None and not in_doubt:
        try:
            with pymongo.timeout(_PATIENCE_SECONDS):
                tail.extend({"time": now, **event} for event in events)
        except (PyMongoError, TrackingError):
            _log.exception("Events were counted, but not added to the tail.")
    return recorded


def _check_ready(ref: DocumentRef) -> None:
    """Raise unless the server answers and has taken the rollup's earlier writes.

    A buffered write cannot be taken back, so this is the last moment for a plain no.
    """
    with pymongo.timeout(2 * _PATIENCE_SECONDS):
        ref.find({"_id": 1})
    buffer = buffer_of(ref.collections)
    failed = buffer.flush(_PATIENCE_SECONDS)
    buffer.raise_if_kept({w: e for w, e in failed.items() if w.ref.owner_id == ref.owner_id})


def _fold_excess(ref: DocumentRef, dimension: str, keys: Sequence[Keys], max_ids: int) -> None:
    """Replace with `OTHER` each new key that the dimension has no room for."""
    used = list({key: None for each in keys for key in each.get(dimension, ()) if key != OTHER})
    if not used:
        return
    stored, query = (
        ref.collections.rows,
        rows.selector(ref.collections, ref.match["_id"], dimension),
    )
    with pymongo.timeout(_PATIENCE_SECONDS):
        found = stored.find(query | {"key": {"$in": used}}, {"_id": 0, "key": 1})
        known = {row["key"] for row in found}
        if not (new := [key for key in used if key not in known]):
            return
        room = max_ids - stored.count(query | {"key": {"$ne": OTHER}})
    excess = set(new[max(room, 0) :])
    for each in keys:
        each[dimension] = [OTHER if key in excess else key for key in each.get(dimension, ())]
