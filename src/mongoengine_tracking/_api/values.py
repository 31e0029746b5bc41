"""Checking amounts and aggregate keys before anything is sent."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from .._orm.fields import AggregateField
from .._results.timeline import Number
from .._storage.encoding import check_storable
from .._storage.layout import INT64
from .._storage.targets import Row
from ..errors import InputError, UsageError

LONGEST_KEY = 8192


def amount(value: object) -> Number:
    """Return a number that MongoDB can add: a plain `int` or `float` within 64 bits."""
    number: Number
    if type(value) is int or type(value) is float:
        number = value
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = int(value) if isinstance(value, Integral) else float(value)
    else:
        raise UsageError(
            f"An amount is an int or a float, not the {type(value).__name__} {value!r:.100}. "
            "Convert it first."
        )
    if not -INT64 <= number < INT64:  # NaN fails this too.
        shown = number if isinstance(number, float) else "an integer this large"
        raise InputError(f"Cannot store {shown}. An amount is finite and within ±2**63.")
    return number


def key_text(name: str, key: object) -> str:
    if key is None:
        raise InputError(f"None is not a key of {name}. It only skips the aggregate in a write.")
    text = str(key)
    if len(text) > LONGEST_KEY:
        raise InputError(
            f"A key of {name} has {len(text):,} characters, and the most is {LONGEST_KEY:,}. "
            f"Shorten it: {text[:60]!r}..."
        )
    if not text.isascii():
        check_storable({"key": text}, f"the {name} key {text!r:.100}")
    return text


def rows_for(
    aggregates: Mapping[str, AggregateField], arguments: tuple[Any, ...], keys: dict[str, object]
) -> tuple[Row, ...]:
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
    return tuple((name, key_text(name, key)) for name, key in keys.items() if key is not None)
