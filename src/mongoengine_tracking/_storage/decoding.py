"""From stored hashes to a timeline, refusing what is not in the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite

from .._results.timeline import Number, Readings, Timeline, merge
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
MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


class Hashes:
    """One holder's hashes, decoded a day at a time as readers ask."""

    __slots__ = ("_with_parts", "decoded", "holder", "layout")

    def __init__(self, layout: Layout, holder: Doc) -> None:
        self.layout = layout
        self.holder = holder
        self.decoded: dict[int, Timeline] = {}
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
        starts: list[int] = []
        amounts: list[object] = []
        for day in days if len(days) <= 400 else filter(days.__contains__, self.filled_days()):
            slots = self.decoded.get(day)
            if slots is None:
                slots = self.decoded[day] = self._decode(day)
            starts += slots[0]
            amounts += slots[1]
        return Timeline(starts, amounts)

    def total(self) -> Number:
        self.check()
        with malformed(self.layout, "a value is not a finite number"):
            days = self.holder.get(self.layout.data, {}).values()
            return _finite(sum(sum(hours.values()) for hours in days))

    def _decode(self, day: int) -> Timeline:
        layout, holder, key = self.layout, self.holder, str(day)
        try:
            counts = _counts(
                day * DAY,
                holder.get(layout.data, {}).get(key, {}),
                holder.get(layout.parts, {}).get(key, {}) if self._with_parts else {},
            )
            if layout.gauge:
                return _readings(day * DAY, holder.get(layout.readings, {}).get(key, {}), counts)
        except MALFORMED as error:
            raise corrupt(layout, f"day {day} is not a hash of hours to finite numbers") from error
        return counts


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
    except MALFORMED as error:
        raise corrupt(layout, cause) from error


def _counts(midnight: int, hours: Doc, parts: Doc) -> Timeline:
    starts, amounts = [midnight + _HOURS[hour] for hour in hours], list(hours.values())
    _finite(sum(amounts))
    if not parts and starts == sorted(starts):
        return Timeline(starts, amounts)

    slots: dict[int, Number] = {}
    for hour, total in zip(starts, amounts, strict=True):  # One may be there padded and not.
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
    return Timeline(starts, [slots[start] for start in starts])


def _readings(midnight: int, cells: Doc, counts: Timeline) -> Timeline:
    """Decode a gauge's day. Each slot that a counter's `set` left is one reading."""
    slots = {midnight + _MINUTES[minute]: load_readings(cell) for minute, cell in cells.items()}
    _finite(sum(r.latest[2] + r.min + r.max + r.sum + r.count for r in slots.values()))
    starts = sorted(slots)
    return merge(
        [
            Timeline(starts, [slots[start] for start in starts]),
            Timeline(counts.starts, list(map(Readings.one, counts.amounts, counts.starts))),
        ]
    )


def _finite(total: Number) -> Number:
    if not isfinite(total):
        raise ValueError(total)
    return total
