"""`Kind`: everything that the shared code needs to know about a kind of tracker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Integral, Real
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from .._results.day import Day
from .._results.series import Series
from .._results.timeline import AmountT, Figure, Number, Timeline
from .._storage.stores.store import StorageLayout
from .._storage.values.bson_values import INT64
from .._time.comparing import Comparison
from .._time.periods import Bucket
from .._time.zones import Zone
from ..errors import InputError, UsageError

if TYPE_CHECKING:
    from collections.abc import Sequence

    import typing_extensions

    # The types of one day's value and of a series. The defaults are those of a counter.
    DayT = typing_extensions.TypeVar("DayT", default=Day)
    SeriesT = typing_extensions.TypeVar("SeriesT", default=Series[Day])
else:
    DayT = TypeVar("DayT")
    SeriesT = TypeVar("SeriesT")

MethodT = TypeVar("MethodT")

# A function that gives one figure of a range, such as its sum or its mean. The argument is the sum
# of the range's amounts, or `None` if the range has no data.
Measure = Callable[[AmountT | None], Figure | None]


def checked_number(value: object) -> Number:
    """Convert a user's value to a number that MongoDB can add: a plain 64-bit `int` or `float`."""
    number: Number
    if type(value) is int or type(value) is float:
        number = value
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = int(value) if isinstance(value, Integral) else float(value)
    else:
        raise UsageError(
            f"An amount is an int or a float, not the {type(value).__name__} {value!r:.100}. "
            "Convert it first, or for money declare track(decimal=True)."
        )
    if not -INT64 <= number < INT64:  # NaN fails this test too.
        shown = number if isinstance(number, float) else "an integer this large"
        raise InputError(f"Cannot store {shown}. An amount is finite and within ±2**63.")
    return number


class SeriesClass(Protocol):
    """A subclass of `Series`, whatever the type of its values. The class itself is the value."""

    @property
    def _day(self) -> type[Day]: ...

    def _from_timeline(
        self,
        timeline: Timeline,
        buckets: Sequence[Bucket],
        zone: Zone,
        month_start: int | None = 1,
        empty_values: dict[int, Day | None] | None = None,
    ) -> Sequence[Day | None]: ...


@dataclass(frozen=True, slots=True)
class Kind(Generic[AmountT]):
    """One kind of tracker, such as the counter or the gauge. `AmountT` is what one slot holds."""

    # The word for the kind, in error messages and in `Model.tracker.kind`.
    name: str
    # Where amounts are stored: `InDocument` for small amounts, or `InPacks` for large amounts.
    storage: StorageLayout
    # The class that readers return. Its `_day` is the class of each value.
    series: SeriesClass
    # The figures that `top(by=...)` can rank by. The first is the default, which `overall` gives.
    # Given `None`, each must return the value of the field `empty_figure`, by which a ranking knows
    # to leave an entry out.
    measures: Mapping[str, Measure[AmountT]]
    # The figures that the dashboard shows, by the headings of their CSV columns. The default
    # measure must be the first.
    columns: Mapping[str, Measure[AmountT]]
    # The figure of a range with no data: 0 for a kind that counts, and `None` for readings.
    empty_figure: Figure | None = None
    # The attributes of a day that `records` gives beside the day's value.
    details: tuple[str, ...] = ()
    # Whether the figures are levels, such as temperatures, so that a chart need not start at 0.
    is_level: bool = False
    # Returns the part of a slot's amount that stands for a share of the slot's time. `trending`
    # needs this for the slot in which the earlier range stops. It is `None` if an amount cannot be
    # divided.
    share_of: Callable[[AmountT, Fraction], AmountT] | None = None
    # How many days stay in a large document under `keep_days="auto"`.
    auto_keep_days: int = 7
    # Checks and converts the number in `top(at_least=...)`. A kind's writers check their own input.
    check_number: Callable[[object], Figure] = checked_number
    # The kind's own options as they were declared, for `Model.tracker.decimal` and the like.
    options: Mapping[str, Number] = field(default_factory=dict)

    @property
    def is_count(self) -> bool:
        """Whether the kind counts things, so that a range with no data has the figure 0."""
        return self.empty_figure is not None

    def measure(self, name: str | None = None) -> Measure[AmountT]:
        """Return the measure that has a name, or the default measure."""
        if name is None:
            return next(iter(self.measures.values()))
        if name not in self.measures:
            raise InputError(
                f"A {self.name} can be ranked by {', '.join(self.measures)}, not {name!r}."
            )
        return self.measures[name]

    def fit_comparison(self, comparison: Comparison, zone: Zone) -> Comparison:
        """Return a comparison that cuts no slot, if this kind cannot divide a slot's amount."""
        return comparison if self.share_of else comparison.by_whole_slots(zone)

    def plain(self, number: Figure) -> Figure:
        """Convert a number to the built-in type in which this kind gives numbers to the user."""
        return self.series._day._plain(number)


def writer(method: MethodT) -> MethodT:
    """Mark a method as one that writes, so that Django's templates and Jinja's sandbox skip it."""
    method.alters_data = True  # type: ignore[attr-defined]
    return method
