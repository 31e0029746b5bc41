"""All that the shared code asks of a kind of tracker."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Amount, Number
from .._storage.documents import INT64
from .._storage.format import TrackerFormat
from .._storage.store import Storage
from .._time.periods import whole_number
from .._time.zones import Zone
from ..errors import InputError, UsageError

T = TypeVar("T")
if TYPE_CHECKING:
    import typing_extensions

    DayT = typing_extensions.TypeVar("DayT", default=Day)
    SeriesT = typing_extensions.TypeVar("SeriesT", default=Series[Day])
else:
    DayT, SeriesT = TypeVar("DayT"), TypeVar("SeriesT")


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
            "Convert it first, or for money declare track(decimal=True)."
        )
    if not -INT64 <= plain < INT64:  # NaN fails this too.
        shown = plain if isinstance(plain, float) else "an integer this large"
        raise InputError(f"Cannot store {shown}. An amount is finite and within ±2**63.")
    return plain


def month_day(value: Any) -> int:
    return whole_number(value, "month_start", 1, 31)


# Gives one figure of a merged amount. It gets `None` for a period that has nothing.
Measure = Callable[[Amount | None], Any]


def _all_or_nothing(amount: Amount, share: Fraction) -> Amount | None:
    """An amount that cannot be divided counts if most of its slot does. That leans neither way."""
    return amount if share >= Fraction(1, 2) else None


class Kind(NamedTuple):
    name: str
    # Where and how amounts are stored: `InDocument` for small ones, or `InSlots` for large ones.
    storage: Storage
    # What readers return. Its `_day` turns amounts into a value.
    series: type[Series[Any]]
    # What `top(by=)` ranks by. The first is the default, and is what `overall` gives.
    measures: Mapping[str, Measure]
    # What the dashboard shows of a range, by its column in a CSV. The default measure is first.
    columns: Mapping[str, Measure]
    # The figure of a period that has nothing.
    nothing: Any = None
    # The attributes of a value that `records` gives beside it.
    details: tuple[str, ...] = ()
    # Whether its figures are levels, such as temperatures, whose zero may be arbitrary.
    is_level: bool = False
    # Gives the part of a slot's amount that stands for a share of its time, in a comparison.
    share_of: Callable[[Amount, Fraction], Amount | None] = _all_or_nothing
    # The days that stay under `keep_days="auto"`, unless the document is crowded.
    least_days: int = 7
    # Checks a number that the user gave.
    number: Callable[[object], Any] = number
    # The options of its own that it was declared with, which `Model.tracker` shows.
    options: Mapping[str, Any] = {}

    @property
    def counts(self) -> bool:
        """Whether it counts things, so that a period with nothing has the figure 0."""
        return self.nothing is not None

    def measure(self, name: str | None = None) -> Measure:
        if name is not None and name not in self.measures:
            raise InputError(
                f"A {self.name} can be ranked by {', '.join(self.measures)}, not {name!r}."
            )
        return self.measures[name or next(iter(self.measures))]


class TrackerOptions(Protocol):
    """What a tracker was declared with."""

    name: str
    kind: Kind
    fmt: TrackerFormat
    buffer_seconds: float | None
    zone: Zone | None
    zone_from: Callable[[Any], Any] | None
    month_start: int | Callable[[Any], Any]


def writer(method: T) -> T:
    """Keep Django's templates, and Jinja's sandbox, from calling a method."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method
