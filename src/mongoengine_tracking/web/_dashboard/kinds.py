"""What the dashboard shows of each kind of tracker."""

from collections.abc import Callable, Mapping
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from .wording import Figure, spelled

Measure = Callable[[Any], Figure]


class Kind(NamedTuple):
    # The figures of a series, by their column in a CSV. The first is drawn and ranked.
    measures: Mapping[str, Measure]
    # The orders of a full ranking besides the default.
    orders: tuple[str, ...]
    counts: bool = False  # More is better, and nothing is 0.
    all_time: bool = False  # Its all-time figure is cheap.
    band: bool = False  # Drawn as a line between its extremes, on a scale that need not hold 0.

    @property
    def main(self) -> str:
        return next(iter(self.measures))

    @property
    def caption(self) -> str:
        return spelled(self.main)

    def figure(self, series: Any) -> Figure:
        return self.measures[self.main](series)


def _read(*names: str) -> dict[str, Measure]:
    return {name: attrgetter(name) for name in names}


def _last(series: Any) -> Figure:
    return next((value.real for value in reversed(series) if value is not None), None)


def kind_of(name: str, percentile: float | None = None) -> Kind:
    if name == "counter":
        return Kind({"total": attrgetter("sum")}, ("trending",), counts=True, all_time=True)
    if name == "unique":
        return Kind(_read("distinct"), ("trending",), counts=True)
    if name == "gauge":
        measures = _read("mean", "min", "max") | {"last": _last} | _read("readings")
        return Kind(measures, ("max", "min", "last"), band=True)
    declared = 50 if percentile is None else percentile
    percentiles = {f"p{p:g}": methodcaller("percentile", p) for p in (declared, 50, 99)}
    return Kind(percentiles | _read("max", "readings"), ())
