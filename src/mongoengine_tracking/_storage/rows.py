"""Writing aggregate rows."""

from collections.abc import Sequence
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
    for target in _upsert([home.row(owner_id, row) for row in rows], update):
        target.update({}, update, create=True)


def set_value(
    home: Home, owner_id: Any, rows: Sequence[Row], change: Replacement, *, archived: bool
) -> None:
    """Apply a `set` to some rows, creating those that are new."""
    targets = [home.row(owner_id, row) for row in rows]
    query = {**selector(home, owner_id), "$or": [target.filter for target in targets]}
    every = UpdateMany(query | change.conditions, change.pipeline)
    if _upsert(targets, {}, then=every):
        for target in targets:  # Another writer made a row first, which cut the batch short.
            change.apply(target, {})
    elif archived:
        _replace_straddled(home, query, change)


def replace(home: Home, query: Doc, change: Replacement, *, archived: bool) -> None:
    """Apply a change to those rows matching `query` that have its tracker."""
    query = {**query, change.layout.data: {"$exists": True}}
    home.rows.update_many(query | change.conditions, change.pipeline)
    if archived:
        _replace_straddled(home, query, change)


def drop_emptied(home: Home, query: Doc, layout: Layout) -> None:
    """Take a cleared tracker off its rows, and delete those that no other tracker uses."""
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


def _replace_straddled(home: Home, query: Doc, change: Replacement) -> None:
    if change.span != FOREVER:
        query = {**query, change.layout.chunks_path: straddling(change.span)}
        for target in list(matching_rows(home, query)):
            change.apply(target, {})


def _upsert(targets: Sequence[Target], update: Doc, then: UpdateMany | None = None) -> list[Target]:
    """Upsert rows in one command. Return those that another writer has just created."""
    writes: list[UpdateOne | UpdateMany] = [
        UpdateOne(target.filter, target.creating(update), upsert=True) for target in targets
    ]
    try:
        targets[0].collection.bulk_write([*writes, then] if then else writes, ordered=bool(then))
    except BulkWriteError as error:
        failed = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(e["code"] != DUPLICATE_KEY for e in failed):
            raise
        return [targets[e["index"]] for e in failed]
    return []
