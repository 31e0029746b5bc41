"""Where a chart's marks go. A point is one unit wide, and the scale is 100 units high."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..._api.kind import Kind
from .points import Point
from .wording import Figure, change, number


class Bar(NamedTuple):
    point: Point
    value: Figure
    before: Figure
    ends: tuple[Figure, Figure]
    text: str


class Chart:
    def __init__(self, points: Iterable[Point], kind: Kind) -> None:
        self.kind = kind
        self.bars = [_bar(point, kind) for point in points]
        drawn = [float(v) for bar in self.bars for v in (*bar.ends, bar.before) if v is not None]
        whole = kind.counts and all(value.is_integer() for value in drawn)
        self.scale = _scale(min(drawn, default=0), max(drawn, default=0), whole)

    @property
    def summary(self) -> str:
        """The peak and its date."""
        empty = (None, 0) if self.kind.counts else (None,)
        peaks = [(bar.ends[1], bar.point.label) for bar in self.bars if bar.value not in empty]
        if not peaks:
            return "Nothing in this range"
        value, label = max(peaks, key=lambda peak: peak[0] or 0)
        return f"Peak {number(value)} · {label}"

    @property
    def ticks(self) -> list[tuple[int, str]]:
        """The first point, the last, and up to three between them, each with its index."""
        last = len(self.bars) - 1
        indexes = sorted({round(last * step / 4) for step in range(5)}) if self.bars else []
        return [(index, self.bars[index].point.tick) for index in indexes]

    def y(self, value: Figure) -> float:
        low, high = self.scale[0], self.scale[-1]
        return round(100 * (high - float(value or 0)) / (high - low), 2)

    def line(self, values: Iterable[Figure]) -> str:
        """Return an SVG path that breaks where there is no value, and shows a lone one as a dot."""
        steps, joined = [], False
        for index, value in enumerate(values):
            if value is not None:
                steps.append(f"{'L' if joined else 'M'}{index + 0.5} {self.y(value)}h0")
            joined = value is not None
        return "".join(steps)


def _bar(point: Point, kind: Kind) -> Bar:
    measure, earlier = kind.measure(), point.earlier
    value = measure(point.amount)
    before = measure(earlier.amount) if earlier else None
    ends = 0, value
    if kind.is_level:
        ends = kind.measure("min")(point.amount), kind.measure("max")(point.amount)
    text = f"{point.label}{f' ({point.remark})' if point.remark else ''}: "
    text += "no readings" if value is None else number(value)
    if kind.is_level and value is not None:
        text += f", from {number(ends[0])} to {number(ends[1])}"
    if earlier and before is not None:
        difference = change(value, before, not kind.is_level)
        text += f" · {difference}{', ' if difference else ''}{earlier.label} had {number(before)}"
    return Bar(point, value, before, ends, text)


def _scale(low: float, high: float, whole: bool) -> list[float]:
    """Return a few evenly spaced round numbers that enclose two values."""
    spread = max(high - low, abs(high) / 100, 1e-12) if high or low else 1
    rough = max(spread / 4, whole)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
