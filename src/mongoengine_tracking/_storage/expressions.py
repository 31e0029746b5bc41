"""Aggregation expressions over stored hashes."""

from functools import lru_cache
from typing import Any

from .._time.spans import to_date
from .cache import ALL_DAYS
from .decoding import OLD_YEARS, ROUNDING
from .layout import Doc, Layout

Expression = Any

# Naming the days of a range is several times cheaper for the server than filtering all days.
_MOST_NAMED_DAYS = 400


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


def day_entries(hash_: str, days: range) -> Doc:
    """The entries of some days, and of any pre-0.3 years that readers have to refuse."""
    if days == ALL_DAYS:
        return entries(hash_)
    if len(days) > _MOST_NAMED_DAYS:
        wanted = {"$or": [within("$$day", days), within("$$day", OLD_YEARS)]}
        return select(entries(hash_), let("day", number("$$this.k"), wanted))
    named = [{"k": key, "v": f"{hash_}.{key}"} for key in (*map(str, days), *_old_keys(days))]
    present = select(named, {"$ne": [{"$type": "$$this.v"}, "missing"]})
    return {"$cond": [_is_hash(hash_), present, entries(hash_)]}  # The last refuses a scalar.


@lru_cache(maxsize=256)
def projection(layout: Layout, days: range = ALL_DAYS) -> Doc:
    """Project what a tracker stores for `loaded_days(days)`. Do not edit the result."""
    paths = [*layout.marks]
    if loaded_days(days) == ALL_DAYS:
        paths += layout.hashes
    else:
        paths += [f"{key}.{day}" for key in layout.hashes for day in days]
        paths += [f"{layout.data}.{year}" for year in _old_keys(days)]
    return {layout.prefix + path: 1 for path in paths}


def loaded_days(days: range) -> range:
    return days if len(days) <= _MOST_NAMED_DAYS else ALL_DAYS


def _old_keys(days: range) -> list[str]:
    """The years in which the pre-0.3 layout was current, and those that could hold these days."""
    years = {2010, 2011, *range(to_date(days.start - 1).year, to_date(days.stop).year + 1)}
    return [str(year) for year in sorted(years) if year not in days]


def chunk_within(days: range) -> Doc:
    """Whether the chunk that `$$this` lists lies wholly within some days."""
    return {"$and": [within("$$this.first", days), within("$$this.last", days)]}


def is_rounding(rest: Expression, scale: Expression) -> Doc:
    """Whether a difference of sums is only their rounding, by the rule in `decoding`."""
    tiny = {"$lt": [{"$abs": rest}, {"$multiply": [scale, ROUNDING]}]}
    return {"$and": [{"$eq": [{"$type": rest}, "double"]}, tiny]}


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
