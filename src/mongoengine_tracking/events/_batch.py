"""Recording a batch of events in a rollup, in the stricter way that the collector needs.

The collector must answer within seconds, and must tell its client whether to send the events again.
Its clients are not trusted, so it also limits the number and the length of a dimension's keys.
"""

import logging
from collections.abc import Sequence, Set
from datetime import datetime
from functools import partial
from typing import NamedTuple

import pymongo

from .._api.keys import key_text
from .._storage.buffer.blocks import run_block
from .._storage.buffer.process import buffer_of
from .._storage.buffer.writes import Block
from .._storage.server import rows
from .._storage.server.refs import DocumentRef
from .._storage.server.sessions import detached
from ..errors import FlushError, TrackingError
from ._rollup import Event, EventKeys, Rollup

# The key that stands for any key which a limit keeps out, so that its event still counts.
OTHER_KEY = "(other)"
# How long each step of `record_batch` waits for the server. A flush may wait twice as long: once
# for another thread's flush to end, and once for the server's reply.
BATCH_TIMEOUT_SECONDS = 2.0

_log = logging.getLogger("mongoengine_tracking")


class BatchResult(NamedTuple):
    """What became of the events that `record_batch` accepted."""

    recorded: int
    # True if the server has not confirmed the counts. The buffer sends them again until it does.
    in_doubt: bool


def limited_keys(rollup: Rollup, event: Event, max_length: int, max_count: int) -> EventKeys:
    """Return an event's keys, with "(other)" in place of the keys that are too long or too many.

    Args:
        rollup: The rollup that will count the event.
        event: The event.
        max_length: The most characters in a key.
        max_count: The most keys of one dimension that are counted by name.
    """

    def to_keys(dimension: str, value: object) -> list[str]:
        texts = []
        for key in value if isinstance(value, list | Set) else [value]:
            if key is not None:
                texts.append(OTHER_KEY if len(str(key)) > max_length else key_text(dimension, key))
        texts = list(dict.fromkeys(texts))
        return texts if len(texts) <= max_count else [*texts[:max_count], OTHER_KEY]

    return rollup._keys_of(event, to_keys)


def record_batch(
    rollup: Rollup, events: Sequence[Event], keys: Sequence[EventKeys], at: datetime, max_keys: int
) -> BatchResult:
    """Count events within a few seconds, for a caller that must tell a client whether to retry.

    If this function raises, no event was counted in the total, or ever will be. If it returns, the
    recorded events are stored or are waiting in the buffer, and must not be sent again.

    Args:
        rollup: The rollup that counts the events.
        events: The events.
        keys: The result of `limited_keys` for each event. These dicts are changed in place.
        at: The time at which the events count.
        max_keys: The most distinct keys that a dimension may have. Further keys count as "(other)".
    """
    store = rollup.total._store()
    ref = store.locate()
    # A query that is not detached flushes first, and that flush has no short timeout.
    detached(partial(_check_ready, ref))
    for dimension in rollup.dimensions:
        detached(partial(_fold_excess, ref, dimension, keys, max_keys))

    trackers = rollup._trackers()
    block = Block()
    recorded = 0
    try:
        with run_block(block, BATCH_TIMEOUT_SECONDS):
            for event, event_keys in zip(events, keys, strict=True):
                trackers.count_event(event_keys, rollup.ids_of(event), at)
                recorded += 1
    except TrackingError as error:
        if not recorded:
            raise
        for write, refusal in block.refused.items():
            # When the server refuses the total, the keys' counts are dropped with it. A retry is
            # then safe, because adding an id to a unique count again changes nothing.
            if not write.ref.is_side_document and store.fmt.main_path in write.trackers:
                raise refusal from None
        # The total is stored or soon will be, so a client that retried would be counted twice.
        _log.warning("%s", error)
        return BatchResult(recorded, in_doubt=isinstance(error, FlushError))
    return BatchResult(recorded, in_doubt=False)


def _check_ready(ref: DocumentRef) -> None:
    """Raise unless the server answers, and has accepted the rollup's earlier buffered writes.

    A buffered write cannot be withdrawn, so this is the last chance to refuse a batch outright.
    """
    with pymongo.timeout(2 * BATCH_TIMEOUT_SECONDS):
        ref.find({"_id": 1})
    buffer = buffer_of(ref.collections)
    failures = buffer.flush(BATCH_TIMEOUT_SECONDS)
    # All rollups share the buffer, and another rollup's failure is no reason to refuse.
    buffer.raise_if_kept(
        {write: error for write, error in failures.items() if write.ref.owner_id == ref.owner_id}
    )


def _fold_excess(
    ref: DocumentRef, dimension: str, keys: Sequence[EventKeys], max_keys: int
) -> None:
    """In `keys`, replace with "(other)" each new key that would take a dimension past its limit."""
    in_batch: list[str] = []
    for event_keys in keys:
        in_batch += event_keys.get(dimension, ())
    distinct_keys = [key for key in dict.fromkeys(in_batch) if key != OTHER_KEY]
    if not distinct_keys:
        return

    collection = ref.collections.rows
    of_dimension = rows.rows_query(ref.collections, ref.match["_id"], dimension)
    with pymongo.timeout(BATCH_TIMEOUT_SECONDS):
        stored = collection.find(
            of_dimension | {"key": {"$in": distinct_keys}}, {"_id": 0, "key": 1}
        )
        known_keys = {row["key"] for row in stored}
        new_keys = [key for key in distinct_keys if key not in known_keys]
        if not new_keys:
            return
        stored_count = collection.count(of_dimension | {"key": {"$ne": OTHER_KEY}})

    room = max(max_keys - stored_count, 0)
    excess = set(new_keys[room:])
    for event_keys in keys:
        event_keys[dimension] = [
            OTHER_KEY if key in excess else key for key in event_keys.get(dimension, ())
        ]
