"""The documents of a queryset, and how to read each of them exactly once while others count.

A cursor walks an index, and lets writers run between its steps. If the index includes a counter's
total field, each count moves a document within the index. The document can then move behind the
cursor and be missed, or move ahead of the cursor and be read again. This module calls such an
index *moving*, and has the server walk another index instead.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from bson import ObjectId

from ..values.bson_values import Doc

BY_ASCENDING_ID = [("_id", 1)]  # An order, and also the index that every collection has.
# The server answers these operators from a text index or a geospatial index, and refuses a hint.
_OPERATORS_WITH_OWN_INDEX = {"$text", "$near", "$nearSphere"}
_WILDCARD = "$**"  # In an index, this stands for every field.


class Selection(NamedTuple):
    """The documents of a queryset, in PyMongo's terms."""

    query: Doc
    # The arguments of `find` that choose documents: `sort`, `skip`, `limit`, `hint`, `collation`
    # and `allow_disk_use`.
    choosing: Doc
    # The read preference and the read concern. They also apply to rows, slots and chunks.
    reading: Doc
    max_time_ms: int | None

    @property
    def is_slice(self) -> bool:
        return "skip" in self.choosing or "limit" in self.choosing

    def depends_on(self, path: str) -> bool:
        """Return whether the filter or the order reads the top-level field of a stored path."""
        field = _top_level(path)
        sorted_by = [_top_level(key) for key, _ in self.choosing.get("sort", ())]
        return field in sorted_by or _reads_field(self.query, field)

    def with_options(self, **options: object) -> Selection:
        return self._replace(choosing=self.choosing | options)

    def avoiding_moving_indexes(self, indexes: list[Doc], totals: Collection[str]) -> Selection:
        """Return the same selection, with a hint if the server might walk a moving index.

        Args:
            indexes: The description of each index of the collection. If the list is empty, the
                indexes are unknown, and any of them may be moving.
            totals: The stored names of the model's total fields.
        """
        if not self._may_walk_moving_index(indexes, totals):
            return self

        # The index on `_id` is listed first, and so is chosen unless another index is more useful.
        steady = [
            index
            for index in indexes
            if self._can_be_read_by(index) and not _is_moving(_fields_of(index), totals)
        ]
        hint = max(steady, key=self._usefulness)["name"] if steady else BY_ASCENDING_ID
        selection = self.with_options(hint=hint)

        # Without its index, a sort by a total field leaves documents with equal totals in no order.
        sort = dict(self.choosing.get("sort", ()))
        if "_id" not in sort and any(total in sort for total in totals):
            return selection.with_options(sort=[*sort.items(), ("_id", 1)])
        return selection

    def _usefulness(self, index: Doc) -> tuple[int, int]:
        """Return a key by which the most useful index sorts last.

        The first number counts the index's leading fields that the filter reads, apart from `_cls`.
        The second number breaks ties, and also counts `_cls` and the fields of the order.
        """
        fields = _fields_of(index)
        filtered = takewhile(lambda path: _reads_field(self.query, _top_level(path)), fields)
        narrowing = set(filtered) - {"_cls"}  # MongoEngine adds that field to filters and indexes.
        return len(narrowing), len(list(takewhile(self.depends_on, fields)))

    def _can_be_read_by(self, index: Doc) -> bool:
        """Return whether an index can be the hint, without changing the results."""
        if index.get("partialFilterExpression") or index.get("hidden"):
            return False
        # A text, geospatial or hashed field has a name in place of its direction.
        if any(isinstance(order, str) or _WILDCARD in field for field, order in index["key"]):
            return False
        if index.get("sparse"):  # It has each document in which one of its fields has a value.
            return any(_asks_for_value(self.query, field) for field in _fields_of(index))
        return True

    def _may_walk_moving_index(self, indexes: list[Doc], totals: Collection[str]) -> bool:
        if _OPERATORS_WITH_OWN_INDEX.intersection(_keys_in(self.query)):
            return False
        if not indexes:
            return True
        hint = self.choosing.get("hint")
        if isinstance(hint, str):
            named = [index for index in indexes if index["name"] == hint]
            return any(_is_moving(_fields_of(index), totals) for index in named)
        if hint is not None:
            return _is_moving([key if isinstance(key, str) else key[0] for key in hint], totals)

        # The server considers an index if the query names the index's first field. So a filter on
        # the section alone may walk an index on the section and the total.
        for fields in map(_fields_of, indexes):
            first_fields = totals if fields[0] == _WILDCARD else fields[:1]
            if _is_moving(fields, totals) and any(map(self.depends_on, first_fields)):
                return True
        return False


def _fields_of(index: Doc) -> list[str]:
    return [field for field, _ in index["key"]]


def _is_moving(index_fields: list[str], totals: Collection[str]) -> bool:
    return any(field in totals or field == _WILDCARD for field in index_fields)


def _asks_for_value(query: Doc, path: str) -> bool:
    """Return whether a filter asks a field to equal a value, which a missing field cannot do."""
    if isinstance(query.get(path), str | int | float | ObjectId):
        return True
    return any(_asks_for_value(clause, path) for clause in query.get("$and", ()))


def _reads_field(query: Doc, field: str) -> bool:
    """Return whether a filter reads a top-level field of the documents."""
    name = re.escape(field)
    for key, value in query.items():
        if key in ("$and", "$or", "$nor"):
            is_read = any(_reads_field(clause, field) for clause in value)
        elif key == "$expr":
            is_read = bool(re.search(rf"[$.]{name}\b", str(value)))  # As "$n" or "$$ROOT.n".
        elif key in ("$where", "$jsonSchema"):
            is_read = bool(re.search(rf"\b{name}\b", str(value)))
        else:
            is_read = _top_level(key) == field
        if is_read:
            return True
    return False


def _top_level(path: str) -> str:
    return path.partition(".")[0]


def _keys_in(value: object) -> Iterator[str]:
    """Yield every field's name and every operator in a filter, at any depth."""
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys_in(item)
