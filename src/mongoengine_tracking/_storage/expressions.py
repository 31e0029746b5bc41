"""Aggregation expressions over stored hashes."""

from typing import Any

from .cache import ALL_DAYS
from .decoding import OLD_YEARS
from .layout import Doc, Layout

Expression = Any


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


def keyed(hash_: Expression, numbers: range) -> Doc:
    """The entries of a hash whose keys, read as numbers, are in a range."""
    return select(entries(hash_), within(number("$$this.k"), numbers))


def day_entries(hash_: Expression, days: range) -> Doc:
    """The entries of some days, and any in the pre-0.3 layout, so that readers can refuse them."""
    if days == ALL_DAYS:
        return entries(hash_)
    wanted = {"$or": [within("$$day", days), within("$$day", OLD_YEARS)]}
    return select(entries(hash_), let("day", number("$$this.k"), wanted))


def projection(layout: Layout, days: range = ALL_DAYS) -> Doc:
    """Project what a tracker stores for some UTC days."""
    fields: Doc = {layout.prefix + key: 1 for key in layout.keys}
    if days != ALL_DAYS:
        for path in (layout.prefix + key for key in layout.hashes):
            window = {"$arrayToObject": day_entries(f"${path}", days)}
            fields[path] = {"$cond": [_is_hash(f"${path}"), window, f"${path}"]}
    return fields


def has_old_layout(layout: Layout) -> Doc:
    months = select(entries("$$year.v"), _is_hash("$$this.v"))
    years = each(keyed(f"${layout.prefix}{layout.data}", OLD_YEARS), "year", {"$size": months})
    return {"$gt": [{"$sum": years}, 0]}


def has_days_before(layout: Layout, day: int, least: int) -> Doc:
    """Whether one of a tracker's hashes has at least `least` days before `day`."""
    older = range(ALL_DAYS.start, day)
    sizes = [{"$size": keyed(f"${layout.prefix}{key}", older)} for key in layout.hashes]
    return {"$gte": [{"$max": sizes}, least]}


def _is_hash(value: Expression) -> Doc:
    return {"$eq": [{"$type": value}, "object"]}
