"""Crossed aggregates: the pairs of keys that a write, a clear and a merge take along."""

from collections.abc import Sequence
from itertools import product

from .._mongoengine.schema import Model, Schema, family, root_of, schema_of
from .._storage.refs import Row
from .._storage.rows import RowFilter, pair_row
from ..errors import InputError, UsageError

MOST_PAIRS = 1000


def with_pairs(schema: Schema, rows: Sequence[Row]) -> tuple[Row, ...]:
    """Return some rows, and the row of each two of them whose aggregates are crossed."""
    found = list(rows)
    for first_ns, second_ns in schema.crosses:
        firsts = [row for row in rows if row[0] == first_ns]
        seconds = [row for row in rows if row[0] == second_ns]
        check_pair_count(first_ns, len(firsts), second_ns, len(seconds))
        found += [pair_row(first, second) for first, second in product(firsts, seconds)]
    return tuple(dict.fromkeys(found))


def check_pair_count(one: str, keys_of_one: int, other: str, keys_of_other: int) -> None:
    if keys_of_one * keys_of_other > MOST_PAIRS:
        raise InputError(
            f"{keys_of_one:,} keys of {one} and {keys_of_other:,} of {other} make more than "
            f"{MOST_PAIRS:,} pairs, which is the most for one write. Give it fewer keys."
        )


def check_crossed(model: Model, one: str, other: str) -> None:
    """Refuse to read the keys of one aggregate by another, unless their pairs are stored."""
    if one == other:
        raise UsageError(f"{one} cannot be crossed with itself. Name all of its keys in one call.")
    if other not in schema_of(model).crossed_with(one):
        raise UsageError(
            f"The keys of {one} are not counted by {other}. To count their pairs from now on, "
            f"declare {other} = aggregate(cross=[{one!r}]), or give a rollup "
            f"cross=[({one!r}, {other!r})]."
        )


def rows_to_clear(model: Model, chosen: RowFilter) -> list[RowFilter]:
    """Return some rows, and their pairs with any other aggregate of the model's collection.

    Two aggregates that are not crossed today may have been, and a cleared key must be nowhere.
    """
    if chosen.paired_with is not None:
        return [chosen]
    others: set[str] = set()
    for member in family(root_of(model)):
        others.update(each.ns for each in schema_of(member).aggregates.values())
    others.discard(chosen.ns)
    return [chosen, *(chosen._replace(paired_with=RowFilter(ns)) for ns in sorted(others))]


def rows_to_merge(target: Model, source: Model) -> list[RowFilter]:
    """Return the rows of the aggregates, and of the pairs, that two models both have."""
    ours, theirs = schema_of(target), schema_of(source)
    for name in ours.aggregates.keys() & theirs.aggregates.keys():
        if ours.aggregates[name].ns != theirs.aggregates[name].ns:
            raise UsageError(
                f"{target.__name__}.{name} and {source.__name__}.{name} are stored under "
                "different names, so nothing was merged. merge matches aggregates by their stored "
                "names. To leave these two out, give their attributes different names as well."
            )
    shared = {each.ns for each in ours.aggregates.values()}
    shared &= {each.ns for each in theirs.aggregates.values()}
    filters = [RowFilter(ns) for ns in sorted(shared)]
    for first_ns, second_ns in ours.crosses:
        if (first_ns, second_ns) in theirs.crosses:
            filters.append(RowFilter(first_ns, paired_with=RowFilter(second_ns)))
    return filters
