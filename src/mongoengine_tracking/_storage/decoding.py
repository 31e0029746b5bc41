"""From stored hashes to a timeline, refusing what is not in the format."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import isfinite

from .._results.timeline import Amount, Number, Readings, Timeline, merge
from .._time.spans import DAY, HOUR, MINUTE
from ..errors import CorruptDataError
from .layout import Doc, Layout, load_readings

# Trackoid before 0.3 had years where days are now. As days these would be in 1975.
OLD_YEARS = range(1970, 2071)
# What parts leave of a float total is nothing, if it is under this share of the largest amount.
ROUNDING = 1e-9

_OLD_KEYS = frozenset(map(str, OLD_YEARS))
_HOURS = {key: hour * HOUR for hour in range(24) for key in (f"{hour}", f"{hour:02}")}
_MINUTES = {str(minute): minute * MINUTE for minute in range(DAY // MINUTE)}
_EMPTY: Doc = {}
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)

# One day of a `Timeline`, as a plain pair.
Slots = tuple[list[int], list[Amount]]


class Hashes:
    """One holder's hashes, decoded a day at a time as readers ask."""

    __slots__ = ("_with_parts", "decoded", "holder", "layout")

    def __init__(self, layout: Layout, holder: Doc) -> None:
        self.layout = layout
        self.holder = holder
        self.decoded: dict[int, Slots] = {}
        self._with_parts = True

    def check(self) -> None:
        """Refuse what would hide counts from a reader that asks only for some days."""
        for key in self.layout.hashes:
            if not isinstance(self.holder.get(key, {}), dict):
                raise corrupt(self.layout, f"{key} is not a hash")
        if old_years(self.holder.get(self.layout.data, {})):
            raise CorruptDataError(
                f"{self.layout.data} is in the year, month and day layout of Trackoid before 0.3. "
                f"Convert it with Model.{self.layout.name}.migrate(zone)."
            )

    def filled_days(self) -> list[int]:
        """Return the UTC days that hold something, in order."""
        self.check()
        with malformed(self.layout, "a key is not a day's number"):
            return sorted({int(day) for _, day, cells in self.layout.days(self.holder) if cells})

    def timeline(self, days: range, parts: bool = True) -> Timeline:
        """Return the slots of some UTC days. Without `parts`, a slot is a whole hour."""
        self.check()
        if parts != self._with_parts:
            self.decoded, self._with_parts = {}, parts
        decode = self._readings if self.layout.gauge else self._counts
        starts: list[int] = []
        amounts: list[Amount] = []
        for day in days if len(days) <= 400 else filter(days.__contains__, self.filled_days()):
            if (slots := self.decoded.get(day)) is None:
                try:
                    slots = self.decoded[day] = decode(day)
                except _MALFORMED as error:
                    cause = f"day {day} is not a hash of hours to finite numbers"
                    raise corrupt(self.layout, cause) from error
            starts += slots[0]
            amounts += slots[1]
        return Timeline(starts, amounts)

    def total(self) -> Number:
        self.check()
        with malformed(self.layout, "a value is not a finite number"):
            days = self.holder.get(self.layout.data, {}).values()
            return _finite(sum(sum(hours.values()) for hours in days))

    def _counts(self, day: int) -> Slots:
        key = str(day)
        hours = self.holder.get(self.layout.data, _EMPTY).get(key, _EMPTY)
        parts = self._with_parts and self.holder.get(self.layout.parts, _EMPTY).get(key, _EMPTY)
        totals = list(hours.values())
        if not isfinite(sum(totals)):
            raise ValueError(totals)
        starts, in_order = _hour_starts(day, *hours)
        if in_order and not parts:
            return starts, totals
        return _cut(day * DAY, zip(starts, totals, strict=True), parts or _EMPTY)

    def _readings(self, day: int) -> Slots:
        """Decode a gauge's day. Each slot that a counter's `set` left is one reading."""
        cells = self.holder.get(self.layout.readings, _EMPTY).get(str(day), _EMPTY)
        slots = {day * DAY + _MINUTES[minute]: load_readings(c) for minute, c in cells.items()}
        _finite(sum(r.latest[2] + r.min + r.max + r.sum + r.count for r in slots.values()))
        starts, (set_at, values) = sorted(slots), self._counts(day)
        own = Timeline(starts, [slots[start] for start in starts])
        return merge([own, Timeline(set_at, list(map(Readings.one, values, set_at)))])


def old_years(data: Doc) -> list[str]:
    """Return the keys of a `_data` hash that are years of months, not days of hours."""
    return [
        key
        for key in data.keys() & _OLD_KEYS
        if isinstance(data[key], dict) and any(isinstance(v, dict) for v in data[key].values())
    ]


def corrupt(layout: Layout, cause: str) -> CorruptDataError:
    return CorruptDataError(
        f"What is stored for {layout.path} is corrupt: {cause}. "
        "Repair it in the database, or start again with clear()."
    )


@contextmanager
def malformed(layout: Layout, cause: str) -> Iterator[None]:
    """Report what Python raises on a hash of the wrong shape as corrupt data."""
    try:
        yield
    except _MALFORMED as error:
        raise corrupt(layout, cause) from error


@lru_cache(maxsize=512)
def _hour_starts(day: int, *hours: str) -> tuple[list[int], bool]:
    """Busy documents all have the same hours on the same days. Do not edit the result."""
    starts = [day * DAY + _HOURS[hour] for hour in hours]
    return starts, starts == sorted(starts)


def _cut(midnight: int, totals: Iterable[tuple[int, Number]], parts: Doc) -> Slots:
    """Divide a day's hours into their parts and what those leave."""
    slots: dict[int, Number] = {}
    for hour, total in totals:  # One may be there both padded and not.
        slots[hour] = slots.get(hour, 0) + total
    largest: dict[int, Number] = {}
    for minute, amount in parts.items():
        start = midnight + _MINUTES[minute]
        hour = start - start % HOUR
        if hour in slots:  # If not, the gem erased the hour, and it knows nothing of parts.
            largest[hour] = max(abs(largest.get(hour, slots[hour])), abs(_finite(amount)))
            slots[hour] -= amount
            slots[start] = amount
    for hour, scale in largest.items():
        rest = slots[hour]
        if not rest or (isinstance(rest, float) and abs(rest) < scale * ROUNDING):
            del slots[hour]
    starts = sorted(slots)
    return starts, [slots[start] for start in starts]


def _finite(total: Number) -> Number:
    if not isfinite(total):
        raise ValueError(total)
    return total
