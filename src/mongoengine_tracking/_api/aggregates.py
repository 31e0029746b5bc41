"""Aggregates: their declaration, the rows that a write selects, and crossing two of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, overload

from .._mongoengine.fields import AggregateField, check_name
from .._mongoengine.schema import Model, Schema, family, root_of, schema_of
from .._mongoengine.state import state_of
from .._storage import rows
from .._storage.refs import RowKey
from .._storage.rows import RowFilter, pair_row
from ..errors import DeclarationError, InputError, UsageError
from .keys import key_texts


class Aggregate(AggregateField):
    @overload
    def __get__(self, document: None, model: type) -> Aggregate: ...
    @overload
    def __get__(self, document: object, model: type) -> Keys: ...
    def __get__(self, document: object, model: type) -> Aggregate | Keys:
        return self if document is None else Keys(document, self.ns)

    def __set__(self, document: Any, value: Any) -> None:
        raise UsageError(f"{type(document).__name__}.{self.name} is an aggregate, not a value.")


class Keys:
    """One aggregate of one document: `page.browsers`."""

    def __init__(self, document: Any, ns: str) -> None:
        self._document = document
        self._ns = ns

    def keys(self) -> list[str]:
        """Return the keys that any of the document's trackers has used, sorted."""
        state = state_of(self._document)
        if not state.stored:
            return []
        ref = state.locator(self._document)()
        return rows.keys(ref.collections, ref.match["_id"], self._ns)


def aggregate(
    key_of: Callable[[Any], object] | None = None,
    *,
    name: str | None = None,
    cross: Iterable[str] = (),
) -> Aggregate:
    """Declare a breakdown of the model's trackers.

    Args:
        key_of: Turns the argument of `page.visits(argument)` into a key, or into `None` to skip it.
        name: The name to store it under, if that is not the attribute's.
        cross: The attribute names of other aggregates. A write that has a key of this aggregate
            and a key of one of those also counts under that pair of keys.

    Returns:
        The declaration, to be assigned to an attribute of the model.

    Example:
        >>> class Article(Tracking, Document):
        ...     views = track()
        ...     referrers = aggregate()
        ...     countries = aggregate(cross=["referrers"])
        >>> article.views(referrers="google.com", countries="IN").inc()
        >>> article.views.referrers("google.com").countries.today
        {'IN': 1}
    """
    if key_of is not None and not callable(key_of):
        raise DeclarationError(
            f"aggregate() takes a function or nothing, not {key_of!r}. Its name is the "
            "attribute's. To store it under another, pass name=."
        )
    if name is not None:
        check_name(name, "an aggregate")
    if isinstance(cross, str) or not isinstance(cross, Iterable):
        raise DeclarationError(
            f"cross= takes a list of names, such as cross=['referrers'], and not {cross!r}."
        )
    others = tuple(check_name(each, "an aggregate in cross=") for each in cross)
    return Aggregate(key_of, name, others)


def rows_for(
    aggregates: Mapping[str, AggregateField], arguments: tuple[Any, ...], keys: dict[str, object]
) -> tuple[RowKey, ...]:
    """Return the rows that a tracker's call selects, by key functions and by direct keys."""
    if unknown := keys.keys() - aggregates.keys():
        raise UsageError(
            f"There is no aggregate {unknown.pop()!r}. The model declares {list(aggregates)}."
        )
    if arguments:
        functions = {name: each.key_of for name, each in aggregates.items() if each.key_of}
        if len(arguments) > 1 or not functions:
            raise UsageError(
                "A tracker takes one argument for the model's aggregate(function) declarations, "
                "or keys by name, as in visits(browsers='firefox')."
            )
        for name in functions.keys() - keys.keys():
            try:
                keys[name] = functions[name](arguments[0])
            except Exception as error:
                raise InputError(
                    f"The key function of {name} raised {error!r}, so nothing was written. "
                    "Have it return None to skip an argument."
                ) from error
    return tuple(
        (aggregates[name].ns, text) for name, key in keys.items() for text in key_texts(name, key)
    )


MOST_PAIRS = 1000


def with_pairs(schema: Schema, rows: Sequence[RowKey]) -> tuple[RowKey, ...]:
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
