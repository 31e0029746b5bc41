"""All that the shared code asks of a kind of tracker."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

from .._results.series import Series
from .._results.timeline import Number
from .._storage.codec import Codec
from .._storage.documents import INT64
from .._storage.format import TrackerFormat
from .._storage.pipelines.expressions import Expression
from .._time.zones import Zone
from ..errors import InputError, UsageError


class Kind(NamedTuple):
    # Given the stored name, how amounts are stored. Writes go to the first; reads merge all.
    codecs: Callable[[str], Sequence[Codec]]
    # What readers return. Its `_day` turns amounts into a value.
    series: type[Series[Any]]
    # What `top(by=)` ranks by, as expressions on an amount's fields. The first is the default.
    measures: Mapping[str, Expression]
    # The measure of a document that has nothing, which a ranking leaves out.
    nothing: Any = None
    # The days that always stay in the document under `keep_days="auto"`.
    least_days: int = 7


class Options(Protocol):
    """What a tracker was declared with."""

    name: str
    noun: str  # Its kind, for messages.
    kind: Kind
    fmt: TrackerFormat
    buffer_seconds: float | None
    zone: Zone | None
    zone_from: Callable[[Any], Any] | None


def number(value: object) -> Number:
    """Return a number that MongoDB can add: a plain `int` or `float` within 64 bits."""
    plain: Number
    if type(value) is int or type(value) is float:
        plain = value
    elif isinstance(value, Real) and not isinstance(value, bool):
        plain = int(value) if isinstance(value, Integral) else float(value)
    else:
        raise UsageError(
            f"An amount is an int or a float, not the {type(value).__name__} {value!r:.100}. "
            "Convert it first."
        )
    if not -INT64 <= plain < INT64:  # NaN fails this too.
        shown = plain if isinstance(plain, float) else "an integer this large"
        raise InputError(f"Cannot store {shown}. An amount is finite and within ±2**63.")
    return plain
