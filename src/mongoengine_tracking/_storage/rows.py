"""Writing aggregate rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymongo import UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError

from .._time.spans import FOREVER
from . import buffer
from .archiving import matching_rows
from .expressions import entries, select
from .failures import DUPLICATE_KEY
from .history import straddling
from .layout import WRITERS, Doc, Layout
from .replacing import Replacement
from .targets import Home, Row, Target


def add(home: Home, owner_id: Any, rows: Sequence[Row], update: Doc) -> None:
    """Apply an update to some rows in one command, creating those that are new."""
    targets = [home.row(owner_id, row) for row in rows]
    for lost_race in _bulk(home, _upserts(targets, update), ordered=False)["writeErrors"]:
        targets[lost_race["index"]].update({}, update, create=True)


def set_value(home: Home, owner_id: Any, rows: Sequence[Row], change: Replacement) -> None:
    """Apply a `set` to some rows, creating those that are new."""
    targets = [home.row(owner_id, row) for row in rows]
    query = {**selector(home, owner_id), "$or": [target.filter for target in targets]}
    every = UpdateMany(query | change.conditions, change.pipeline)
    result = _bulk(home, [*_upserts(targets, {}), every], ordered=True)
    if result["nUpserted"] + result["nMatched"] < 2 * len(targets):
        # A row has archived days in the span, or another writer has just created or dropped it.
        for target in targets:
            change.apply(target, {})


def replace(home: Home, query: Doc, change: Replacement, *, archived: bool) -> None:
    """Apply a change to those rows matching `query` that have its tracker."""
    query = {**query, change.layout.data: {"$exists": True}}

    def straddled() -> dict[Row | None, Target]:
        if not archived or change.span == FOREVER:
            return {}
        rows = matching_rows(home, query | {change.layout.chunks_path: straddling(change.span)})
        return {target.row: target for target in rows}

    # The update skips rows with a chunk across an end of the span. Those are listed on both sides
    # of it, since others may restore or archive chunks meanwhile, and changed one by one.
    before = straddled()
    home.rows.update_many(query | change.conditions, change.pipeline)
    for target in (before | straddled()).values():
        change.apply(target, {})


def drop_emptied(home: Home, query: Doc, layout: Layout) -> None:
    """Take a tracker off the rows where it is empty, and delete those that none uses."""
    emptied = {**query, layout.data: {}, f"{layout.chunks_path}.0": {"$exists": False}}
    home.rows.update_many(emptied, {"$unset": dict.fromkeys(layout.keys, 1)})
    own = ["_id", home.owner_field, "ns", "key", WRITERS]
    others = select(entries("$$ROOT"), {"$not": [{"$in": ["$$this.k", own]}]})
    home.rows.delete_many({**query, "$expr": {"$eq": [{"$size": others}, 0]}})


def keys(owner: Target, ns: str) -> list[str]:
    buffer.settle(owner.home)
    query = selector(owner.home, owner.key["_id"], ns)
    return sorted(row["key"] for row in owner.home.rows.find(query, {"_id": 0, "key": 1}))


def count(home: Home, owner_id: Any, ns: str, among: Sequence[str] | None = None) -> int:
    """Return how many keys an aggregate has, or how many of some keys."""
    buffer.settle(home)
    query = selector(home, owner_id, ns)
    return home.rows.count_documents(query if among is None else query | {"key": {"$in": among}})


def selector(home: Home, owner_id: Any, ns: str | None = None, key: str | None = None) -> Doc:
    """Match a document's rows: all, one aggregate's, or one key's."""
    query = {home.owner_field: {"$eq": owner_id}, "ns": ns, "key": key}
    return {field: value for field, value in query.items() if value is not None}


def _upserts(targets: Sequence[Target], update: Doc) -> list[UpdateOne | UpdateMany]:
    return [UpdateOne(target.filter, target.creating(update), upsert=True) for target in targets]


def _bulk(home: Home, writes: list[UpdateOne | UpdateMany], *, ordered: bool) -> Mapping[str, Any]:
    """Send writes in one command. The result's only errors are lost races to create a row."""
    try:
        return home.rows.bulk_write(writes, ordered=ordered).bulk_api_result
    except BulkWriteError as error:
        failed = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(e["code"] != DUPLICATE_KEY for e in failed):
            raise
        return error.details
