"""Choosing some of a document's aggregate rows, and the rows of two crossed aggregates.

A pair of keys has an ordinary row. The key of the aggregate whose name sorts first is at the end of
the row's `ns`, and the other key is the row's `key`:

    {ns: "countries+referrers:IN", key: "google.com"}

So any text can be either key, and the rows' one index finds a pair from both sides.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .collections import ModelCollections
from .documents import Doc
from .refs import RowKey


def pair_row(one: RowKey, other: RowKey) -> RowKey:
    """Return the row of two keys of different aggregates."""
    (first_ns, first_key), (second_ns, second_key) = sorted([one, other])
    return _pair_prefix(first_ns, second_ns) + first_key, second_key


class RowFilter(NamedTuple):
    """Some keys of one aggregate: their own rows, or their pairs with another aggregate's keys."""

    ns: str  # The aggregate's stored name.
    keys: Sequence[str] | None = None  # `None` stands for every key.
    containing: str | None = None  # Narrows every key to those that have this text.
    paired_with: RowFilter | None = None

    @property
    def query(self) -> Doc:
        """The conditions on the `ns` and the `key` of a row, a chunk or a slot."""
        if self.paired_with is None:
            return {"ns": self.ns, **self._key_query()}
        first, second, prefix = self._sides()
        if first.keys is not None:
            return {"ns": {"$in": [prefix + key for key in first.keys]}, **second._key_query()}
        ns = {"$gte": prefix, "$lt": _end_of(prefix)}
        if first.containing:
            ns |= _matching(f"^{re.escape(prefix)}.*", first.containing)
        return {"ns": ns, **second._key_query()}

    def expression(self, ns: Doc, key: Doc) -> Doc:
        """The same conditions for a pipeline, in which two expressions give a row's fields."""
        assert not self.containing  # Only a read searches.
        fields, conditions = {"ns": ns, "key": key}, []
        for field, condition in self.query.items():
            operators = condition if isinstance(condition, dict) else {"$eq": condition}
            for operator, value in operators.items():
                conditions.append({operator: [fields[field], {"$literal": value}]})
        return {"$and": conditions}

    def row_of(self, stored: Doc) -> RowKey:
        """Return the row of a matching document. Only a pair's needs to have its `ns` fetched."""
        return stored.get("ns", self.ns), stored["key"]

    def key_of(self, row: RowKey) -> str:
        """Return this aggregate's key in a matching row."""
        if self.paired_with is None or self.paired_with.ns < self.ns:
            return row[1]
        return row[0].removeprefix(_pair_prefix(self.ns, self.paired_with.ns))

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that `row_of` needs."""
        return ("key",) if self.paired_with is None else ("ns", "key")

    def _sides(self) -> tuple[RowFilter, RowFilter, str]:
        other = self.paired_with
        assert other is not None
        first, second = (self, other) if self.ns < other.ns else (other, self)
        return first, second, _pair_prefix(first.ns, second.ns)

    def _key_query(self) -> Doc:
        if self.keys is not None:
            return {"key": {"$in": list(self.keys)}}
        return {"key": _matching("", self.containing)} if self.containing else {}


def any_of(filters: Sequence[RowFilter]) -> Doc:
    """Match the rows that any of some filters matches."""
    return {"$or": [each.query for each in filters]}


def _pair_prefix(first_ns: str, second_ns: str) -> str:
    return f"{first_ns}+{second_ns}:"  # No aggregate's name has a "+" or a ":".


def _end_of(prefix: str) -> str:
    """Return the first text that sorts after all that begin with a prefix."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def _matching(start: str, text: str) -> Doc:
    pattern = start + re.escape(text).replace("\0", r"\x00")
    return {"$regex": pattern, "$options": "is"}


def selector(collections: ModelCollections, owner_id: Any, ns: str | None = None) -> Doc:
    """Match a document's rows: all of them, or one aggregate's."""
    query: Doc = {collections.owner_field: {"$eq": owner_id}}
    if ns is not None:
        query["ns"] = ns
    return query


def keys(collections: ModelCollections, owner_id: Any, ns: str) -> list[str]:
    collections.check_owner_field()
    found = collections.rows.find(selector(collections, owner_id, ns), {"_id": 0, "key": 1})
    used = {row["key"] for row in found}
    if collections.declared.has_sketches():
        slots = {"$match": {"tracked_id": {"$eq": owner_id}, "ns": ns}}
        by_key = collections.sketches.aggregate([slots, {"$group": {"_id": "$key"}}])
        used |= {key["_id"] for key in by_key}
    return sorted(used)
