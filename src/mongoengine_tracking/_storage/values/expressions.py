"""Builders for the MongoDB aggregation expressions that work on stored hashes.

Each function returns an expression, and its docstring says what the server computes from it. The
*entries* of a hash are the array `[{k: key, v: value}, ...]` that `$objectToArray` makes of it.
"""

from .bson_values import BsonValue, Doc

# An aggregation expression: an operator's document, a "$field" or "$$variable", or a constant.
Expression = BsonValue

# For a range of up to this many numbers, looking a key up in a list is quicker than converting it.
_MAX_LISTED_KEYS = 4


def select(array: Expression, condition: Expression) -> Doc:
    """The items of an array for which a condition holds. The condition calls an item `$$this`."""
    return {"$filter": {"input": array, "cond": condition}}


def each(array: Expression, name: str, expression: Expression) -> Doc:
    """The value of an expression for each item of an array, with the item in a named variable."""
    return {"$map": {"input": array, "as": name, "in": expression}}


def let(name: str, value: Expression, expression: Expression) -> Doc:
    """The value of an expression, with `value` computed once and put in a named variable."""
    return {"$let": {"vars": {name: value}, "in": expression}}


def is_empty(array: Expression) -> Doc:
    return {"$eq": [{"$size": array}, 0]}


def is_hash(value: Expression) -> Doc:
    return {"$eq": [{"$type": value}, "object"]}


def within(value: Expression, numbers: range) -> Doc:
    """Whether a number is in a range."""
    return {"$and": [{"$gte": [value, numbers.start]}, {"$lt": [value, numbers.stop]}]}


def entries(hash_: Expression) -> Doc:
    """The entries of a hash. A missing hash has none."""
    return {"$objectToArray": {"$ifNull": [hash_, {}]}}


def inside(hash_: Expression, numbers: range) -> Doc:
    """The entries of a hash whose keys, read as numbers, are in a range."""
    return select(entries(hash_), key_within(numbers))


def outside(hash_: Expression, numbers: range) -> Doc:
    """The entries of a hash that `inside` leaves out."""
    return select(entries(hash_), {"$not": [key_within(numbers)]})


def key_within(numbers: range) -> Doc:
    """Whether the key of the entry `$$this`, read as a number, is in a range."""
    if len(numbers) > _MAX_LISTED_KEYS:
        key_as_number = {"$convert": {"input": "$$this.k", "to": "int", "onError": None}}
        return let("n", key_as_number, within("$$n", numbers))
    plain_keys = {str(number) for number in numbers}
    padded_keys = {f"{number:02}" for number in numbers}  # The gem Trackoid stores 7:00 as "07".
    return {"$in": ["$$this.k", {"$literal": sorted(plain_keys | padded_keys)}]}


def chunk_within(days: range) -> Doc:
    """Whether `$$this`, an item of a holder's list of chunks, lies wholly in a range of days."""
    return {"$and": [within("$$this.first", days), within("$$this.last", days)]}
