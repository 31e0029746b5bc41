"""Aggregation expressions over stored hashes."""

from typing import Any

from .documents import Doc

Expression = Any

_MOST_LISTED = 4


def entries(hash_: Expression) -> Doc:
    """A hash as `[{k, v}]`. A missing one is empty."""
    return {"$objectToArray": {"$ifNull": [hash_, {}]}}


def number(key: Expression) -> Doc:
    return {"$convert": {"input": key, "to": "int", "onError": None}}


def within(value: Expression, numbers: range) -> Doc:
    return {"$and": [{"$gte": [value, numbers.start]}, {"$lt": [value, numbers.stop]}]}


def select(array: Expression, condition: Expression) -> Doc:
    """The items of an array for which a condition on `$$this` holds."""
    return {"$filter": {"input": array, "cond": condition}}


def each(array: Expression, name: str, expression: Expression) -> Doc:
    return {"$map": {"input": array, "as": name, "in": expression}}


def let(name: str, value: Expression, expression: Expression) -> Doc:
    return {"$let": {"vars": {name: value}, "in": expression}}


def is_empty(array: Expression) -> Doc:
    return {"$eq": [{"$size": array}, 0]}


def is_hash(value: Expression) -> Doc:
    return {"$eq": [{"$type": value}, "object"]}


def inside(hash_: Expression, numbers: range) -> Doc:
    """The entries of a hash whose keys, read as numbers, are in a range."""
    return select(entries(hash_), key_within(numbers))


def outside(hash_: Expression, numbers: range) -> Doc:
    return select(entries(hash_), {"$not": [key_within(numbers)]})


def key_within(numbers: range) -> Doc:
    """Whether the key of `$$this` is in a range. Looking in a list is quicker than converting."""
    if len(numbers) > _MOST_LISTED:
        return let("n", number("$$this.k"), within("$$n", numbers))
    keys = {key for n in numbers for key in (f"{n}", f"{n:02}")}  # The gem pads its hours.
    return {"$in": ["$$this.k", {"$literal": sorted(keys)}]}


def chunk_within(days: range) -> Doc:
    """Whether the chunk that `$$this` lists lies wholly within some days."""
    return {"$and": [within("$$this.first", days), within("$$this.last", days)]}
