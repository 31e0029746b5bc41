"""Aggregates: their declaration, the rows that a write goes to, and crossing two aggregates.

An *aggregate* breaks a model's trackers down by keys, such as browsers. Each key of each document
has a *row* in a side collection, which a `RowKey` names: the aggregate's stored name (`ns`), and
the key. If two aggregates are *crossed*, each pair of their keys has a row too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import overload

from mongoengine import Document

from .._mongoengine.fields import AggregateField, check_name, stored_names
from .._mongoengine.schema import Model, Schema, schema_of
from .._mongoengine.state import state_of
from .._storage.server import rows
from .._storage.server.refs import RowKey
from .._storage.server.rows import RowFilter, pair_row
from ..errors import DeclarationError, InputError, UsageError
from .keys import key_texts
from .options import AppDefined

MAX_PAIRS = 1000  # For each two crossed aggregates, in one write.


def aggregate(
    key_of: Callable[[AppDefined], object] | None = None,
    *,
    name: str | None = None,
    cross: Iterable[str] = (),
) -> Aggregate:
    """Declare a way to break down all of the model's trackers, such as by browser or by country.

    A write names its keys, as in `page.visits(browsers="firefox").inc()`, and counts in the total
    and under each key. `page.visits.browsers` then reads the breakdown.

    Args:
        key_of: A function that turns the argument of `page.visits(argument)` into a key, or into a
            list of keys. It can return `None` to skip this aggregate.
        name: The name to store the aggregate under. The default is the attribute's name.
        cross: The attribute names of other aggregates. A write that has a key of this aggregate
            and a key of a crossed aggregate also counts under that pair of keys.

    Returns:
        The declaration, to assign to an attribute of the model. On a document, that attribute has
        a `keys()` method.

    Raises:
        DeclarationError: An option is not valid, or the model is an embedded document.

    Examples:
        >>> class Article(Tracking, Document):
        ...     views = track()
        ...     referrers = aggregate()
        ...     countries = aggregate(cross=["referrers"])
        >>> article = Article().save()
        >>> article.views(referrers="google.com", countries="IN").inc()
        >>> article.views.referrers.today
        {'google.com': 1}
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
    crossed = tuple(check_name(other, "an aggregate in cross=") for other in cross)
    return Aggregate(key_of, name, crossed)


class Aggregate(AggregateField):
    """The descriptor that `aggregate()` puts on a model."""

    @overload
    def __get__(self, document: None, model: type) -> Aggregate: ...

    @overload
    def __get__(self, document: object, model: type) -> Keys: ...

    def __get__(self, document: object, model: type) -> Aggregate | Keys:
        return self if document is None else Keys(document, self.ns)

    def __set__(self, document: object, value: object) -> None:
        raise UsageError(f"{type(document).__name__}.{self.name} is an aggregate, not a value.")


class Keys:
    """One aggregate of one document, such as `page.browsers`."""

    def __init__(self, document: Document, ns: str) -> None:
        self._document = document
        self._ns = ns

    def keys(self) -> list[str]:
        """List the keys that any of the document's trackers has used.

        Returns:
            The keys, sorted.

        Examples:
            >>> page.visits(browsers="firefox").inc()
            >>> page.browsers.keys()
            ['firefox']
        """
        state = state_of(self._document)
        if not state.stored:
            return []
        ref = state.locator(self._document)()
        return rows.keys(ref.collections, ref.match["_id"], self._ns)


def rows_to_write(
    aggregates: Mapping[str, AggregateField], arguments: tuple[object, ...], keys: dict[str, object]
) -> tuple[RowKey, ...]:
    """Return the rows that a call such as `page.visits(request, countries="IN")` selects.

    `arguments` has at most one item, which goes to the key function of each aggregate that `keys`
    does not name.
    """
    unknown = keys.keys() - aggregates.keys()
    if unknown:
        raise UsageError(
            f"There is no aggregate {unknown.pop()!r}. The model declares {list(aggregates)}."
        )
    if arguments:
        functions = {name: field.key_of for name, field in aggregates.items() if field.key_of}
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
    row_keys = []
    for name, key in keys.items():
        for text in key_texts(name, key):
            row_keys.append((aggregates[name].ns, text))
    return tuple(row_keys)


def with_pairs(schema: Schema, row_keys: Sequence[RowKey]) -> tuple[RowKey, ...]:
    """Return the given rows, and the row of each pair of them whose aggregates are crossed."""
    all_rows = list(row_keys)
    for first_ns, second_ns in schema.crosses:
        firsts = [(ns, key) for ns, key in row_keys if ns == first_ns]
        seconds = [(ns, key) for ns, key in row_keys if ns == second_ns]
        check_pair_count(first_ns, len(firsts), second_ns, len(seconds))
        all_rows += [pair_row(first, second) for first, second in product(firsts, seconds)]
    return tuple(dict.fromkeys(all_rows))


def check_pair_count(first: str, first_key_count: int, second: str, second_key_count: int) -> None:
    if first_key_count * second_key_count > MAX_PAIRS:
        raise InputError(
            f"{first_key_count:,} keys of {first} and {second_key_count:,} of {second} make more "
            f"than {MAX_PAIRS:,} pairs, which is the most for one write. Give it fewer keys."
        )


def check_crossed(model: Model, first: str, second: str) -> None:
    """Refuse to break the keys of one aggregate down by another, unless their pairs are stored."""
    if first == second:
        raise UsageError(
            f"{first} cannot be crossed with itself. Name all of its keys in one call."
        )
    if second not in schema_of(model).crossed_with(first):
        raise UsageError(
            f"The keys of {first} are not counted by {second}. To count their pairs from now on, "
            f"declare {second} = aggregate(cross=[{first!r}]), or give a rollup or a Website "
            f"cross=[({first!r}, {second!r})]."
        )


def rows_to_merge(target: Model, source: Model) -> list[RowFilter]:
    """Return filters for the rows of the aggregates, and of the pairs, that both models have."""
    target_schema = schema_of(target)
    source_schema = schema_of(source)
    for name in target_schema.aggregates.keys() & source_schema.aggregates.keys():
        if target_schema.aggregates[name].ns != source_schema.aggregates[name].ns:
            raise UsageError(
                f"{target.__name__}.{name} and {source.__name__}.{name} are stored under "
                "different names, so nothing was merged. merge matches aggregates by their stored "
                "names. To leave these two out, give their attributes different names as well."
            )
    shared_names = stored_names(target_schema.aggregates) & stored_names(source_schema.aggregates)
    filters = [RowFilter(ns) for ns in sorted(shared_names)]
    for first_ns, second_ns in target_schema.crosses:
        if (first_ns, second_ns) in source_schema.crosses:
            filters.append(RowFilter(first_ns, paired_with=RowFilter(second_ns)))
    return filters
