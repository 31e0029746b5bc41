"""Queries for aggregate rows.

A row stores the name of its aggregate in `ns`, and its key in `key`:

    {ns: "referrers", key: "google.com"}

When two aggregates are *crossed*, each *pair* of their keys has a row too. The pair's `ns` has both
names in sorted order, followed by the first aggregate's key. Its `key` is the second aggregate's:

    {ns: "countries+referrers:IN", key: "google.com"}

With this layout, either key can be any text, and the one index on `ns` and `key` finds a pair from
either of its keys.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..values.bson_values import Doc
from ..values.expressions import Expression, let
from .collections import ModelCollections
from .refs import RowKey

_MOST_CHARACTERS_IN_REGEX = 100


def pair_row(one: RowKey, other: RowKey) -> RowKey:
    """Return the row for a pair of keys of different aggregates, given in either order."""
    (first_ns, first_key), (second_ns, second_key) = sorted([one, other])
    return _pair_prefix(first_ns, second_ns) + first_key, second_key


class RowFilter(NamedTuple):
    """A choice of rows, by the keys of one aggregate."""

    # The aggregate's stored name.
    ns: str
    # The keys to choose, or `None` for every key.
    keys: Sequence[str] | None = None
    # If `keys` is `None`, this chooses only the keys that contain the text, in any case.
    containing: str | None = None
    # If given, the filter chooses the rows of pairs with this other aggregate's keys.
    paired_with: RowFilter | None = None

    @property
    def query(self) -> Doc:
        """The filter on the `ns` and the `key` of a row, a chunk or any document of a sketch."""
        if self.paired_with is None:
            return {"ns": self.ns, **self._key_query()}

        other = self.paired_with
        first, second = (self, other) if self.ns < other.ns else (other, self)
        prefix = _pair_prefix(first.ns, second.ns)
        ns_condition: Doc
        if first.keys is not None:
            ns_condition = {"$in": [prefix + key for key in first.keys]}
        else:
            ns_condition = {"$gte": prefix, "$lt": _first_text_after(prefix)}
            if first.containing:
                ns_condition |= _contains(first.containing, after=f"^{re.escape(prefix)}.*")
        return {"ns": ns_condition, **second._key_query()}

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields to fetch for `row_of`. Only a pair's `ns` is not known beforehand."""
        return ("key",) if self.paired_with is None else ("ns", "key")

    def row_of(self, stored: Doc) -> RowKey:
        """Return the `ns` and the `key` of a stored document that matches this filter."""
        return stored.get("ns", self.ns), stored["key"]

    def key_of(self, row: RowKey) -> str:
        """Return this aggregate's key in a matching row. For a pair, that key may be in `ns`."""
        ns, key = row
        if self.paired_with is None or self.paired_with.ns < self.ns:
            return key
        return ns.removeprefix(_pair_prefix(self.ns, self.paired_with.ns))

    def _key_query(self) -> Doc:
        if self.keys is not None:
            return {"key": {"$in": list(self.keys)}}
        return {"key": _contains(self.containing)} if self.containing else {}


def query_to_clear(chosen: RowFilter) -> Doc:
    """Return a query for the chosen rows, and for their pairs with any other aggregate."""
    return {"$or": _queries_to_clear(chosen, "$ns")}


def expression_to_clear(chosen: RowFilter, ns: Doc, key: Doc) -> Doc:
    """Return `query_to_clear` as an expression, given expressions for a row's two fields."""
    queries = _queries_to_clear(chosen, ns)
    return {"$or": [_as_expression(query, {"ns": ns, "key": key}) for query in queries]}


def _queries_to_clear(chosen: RowFilter, ns: Expression) -> list[Doc]:
    """Return the queries of which a row must match one. `ns` is an expression for that field.

    A cleared key must not remain anywhere. It may have pairs with an aggregate that is no longer
    crossed, or no longer declared, so these queries do not name the other aggregate.
    """
    assert not chosen.containing  # Only reads search for text.
    if chosen.paired_with is not None:
        return [chosen.query]

    name = _escaped(chosen.ns)
    as_second = chosen.query | {"ns": {"$regex": rf"^[^+]+\+{name}:"}}
    first_pattern = rf"^{name}\+[^:]+:"
    if chosen.keys is not None and len(chosen.keys) == 1:
        # This lets the index rule out most rows. A whole key could be too long for a regex.
        first_pattern += _escaped(chosen.keys[0][:_MOST_CHARACTERS_IN_REGEX])
    as_first: Doc = {"ns": {"$regex": first_pattern}}
    if chosen.keys is not None:
        as_first["$expr"] = {"$in": [_key_in(ns), {"$literal": list(chosen.keys)}]}
    return [chosen.query, as_second, as_first]


def _key_in(ns: Expression) -> Doc:
    """Return an expression for the first key of a pair, which follows the colon in its `ns`."""
    start = {"$add": [{"$indexOfCP": ["$$ns", ":"]}, 1]}
    rest = {"$substrCP": ["$$ns", start, {"$strLenCP": "$$ns"}]}
    return let("ns", {"$ifNull": [ns, ""]}, rest)  # A sketch's total has no `ns`.


def _as_expression(query: Doc, fields: dict[str, Doc]) -> Doc:
    """Convert a query on a row, given an expression for each field that the query names."""
    comparisons: list[Doc] = []
    for field, condition in query.items():
        if field == "$expr":
            comparisons.append(condition)
            continue
        operators = condition if isinstance(condition, dict) else {"$eq": condition}
        for operator, value in operators.items():
            if operator == "$regex":
                comparisons.append({"$regexMatch": {"input": fields[field], "regex": value}})
            else:
                comparisons.append({operator: [fields[field], {"$literal": value}]})
    return {"$and": comparisons}


def rows_query(collections: ModelCollections, owner_id: object, ns: str | None = None) -> Doc:
    """Return a query for one document's rows: all of them, or the rows of the aggregate `ns`."""
    of_owner: Doc = {collections.owner_field: {"$eq": owner_id}}
    return of_owner if ns is None else of_owner | RowFilter(ns).query


def keys(collections: ModelCollections, owner_id: object, ns: str) -> list[str]:
    """Fetch the sorted keys of an aggregate for which a document has a row or a sketch."""
    collections.check_owner_field()
    rows = collections.rows.find(rows_query(collections, owner_id, ns), {"_id": 0, "key": 1})
    used_keys = {row["key"] for row in rows}
    if collections.declared.has_sketches():
        query = {"tracked_id": {"$eq": owner_id}, **RowFilter(ns).query}
        groups = collections.sketches.aggregate([{"$match": query}, {"$group": {"_id": "$key"}}])
        used_keys |= {group["_id"] for group in groups}
    return sorted(used_keys)


def _pair_prefix(first_ns: str, second_ns: str) -> str:
    return f"{first_ns}+{second_ns}:"  # No aggregate's name has a "+" or a ":".


def _first_text_after(prefix: str) -> str:
    """Return the first text that sorts after every text that begins with a prefix."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def _contains(text: str, after: str = "") -> Doc:
    """Return the condition that a field has `text`, in any case, following the regex `after`."""
    return {"$regex": after + _escaped(text), "$options": "is"}


def _escaped(text: str) -> str:
    """Return the regex that matches a text literally."""
    return re.escape(text).replace("\0", r"\x00")  # MongoDB refuses a pattern with a null byte.
