"""Trackoid's two layouts: the hash of hours that counters use, and the layout before 0.3."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from math import isfinite
from typing import Any

from .._results.timeline import Amount, Number
from .._time.slots import instant_for_day, stored_start
from .._time.spans import ALL_DAYS, DAY, HOUR, MINUTE, to_date, to_day
from .._time.zones import Zone
from ..errors import CorruptDataError, RefusedError
from .codec import MINUTE_STARTS, NOTHING, Codec, Holder, finite
from .collections import ModelCollections
from .decoding import malformed
from .documents import Doc
from .expressions import (
    Expression,
    each,
    entries,
    inside,
    is_empty,
    is_hash,
    key_within,
    let,
    outside,
    select,
    within,
)
from .format import TrackerFormat
from .history.chunks import ATTEMPTS
from .lazy_document import decoded
from .refs import DocumentRef, matching_holders

# What parts leave of a float total is nothing, if it is under this share of the largest amount.
_ROUNDING = 1e-9
_HOUR_STARTS = {key: hour * HOUR for hour in range(24) for key in (f"{hour}", f"{hour:02}")}


class TrackoidCodec(Codec):
    """`{day: {hour: total}}`, and `{day: {minute: amount}}` for slots that start within an hour.

    What an hour's parts leave of its total is the slot that starts on the hour.
    """

    has_totals = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.hashes = self.data, self.parts = f"{name}_data", f"{name}_parts"
        self.sub_hour_hashes = (self.parts,)

    def encode(self, day: str, minute: int, amount: Amount) -> Doc:
        holder = {self.data: {day: {str(minute // 60): amount}}}
        if minute % 60:
            holder[self.parts] = {day: {str(minute): amount}}
        return holder

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        key, midnight = str(day), day * DAY
        hours = self.numbers(holder.get(self.data, NOTHING).get(key, NOTHING))
        finite(sum(hours.values()))
        expected = len(slots) + len(hours)
        for hour, total in hours.items():
            slots[midnight + _HOUR_STARTS[hour]] = total
        if len(slots) < expected:  # An hour is there both padded and not.
            for digit in range(10):
                if f"{digit}" in hours and f"0{digit}" in hours:
                    slots[midnight + digit * HOUR] = hours[f"{digit}"] + hours[f"0{digit}"]
        if sub_hour and key in holder.get(self.parts, NOTHING):
            _cut(slots, midnight, self.numbers(holder[self.parts][key]))

    def numbers(self, cells: Holder) -> Holder:
        """Return one day's cells as numbers that Python can add."""
        return cells if type(cells) is dict else decoded(cells)

    def amount(self, fields: Holder) -> Amount:
        return finite(fields["total"].real)

    def merge_cells(self, cell: Any, other: Any) -> Any:
        return cell + other

    def extend_update(self, update: Doc, path: str, cell: Any) -> None:
        update.setdefault("$inc", {})[path] = cell

    def total(self, holder: Holder, days: range) -> Number:
        stored = holder.get(self.data, NOTHING)
        if days == ALL_DAYS:
            wanted = stored.values()
        else:
            wanted = [hours for day, hours in stored.items() if int(day) in days]
        total: Number = 0
        for hours in wanted:
            total += sum(self.numbers(hours).values())
        return finite(total)

    def check(self, holder: Holder) -> None:
        refuse(self.name, holder.get(self.data, NOTHING))

    def days_to_load(self, hash_: str, days: range) -> Collection[int]:
        return [*telltale_years(days), *days] if hash_ == self.data else days

    def replaceable(self, source: str) -> Expression:
        return {"$not": [is_in(source + self.data)]}

    def left_on_server(self, source: str, hash_: str, day: int, minutes: range) -> Expression:
        if hash_ == self.parts:
            return super().left_on_server(source, hash_, day, minutes)
        hours = range(minutes[0] // 60, minutes[-1] // 60 + 1)
        cells = [outside(f"{source}{self.data}.{day}", hours)]
        for hour in {hours[0], hours[-1]}:  # Only these can keep some of their slots.
            is_cut = hour * 60 < minutes.start or minutes.stop < (hour + 1) * 60
            if 0 <= hour < 24 and is_cut:
                slots = self.slots_of_hour_on_server(source, day, hour)
                left = select(slots, {"$not": [within("$$this.minute", minutes)]})
                cell = {"k": str(hour), "v": {"$sum": each("$$left", "slot", "$$slot.total")}}
                cells.append(let("left", left, {"$cond": [is_empty("$$left"), [], [cell]]}))
        return {"$concatArrays": cells}

    def slots_of_hour_on_server(self, source: str, day: int, hour: int) -> Expression:
        """`_cut` for an update's expression: one hour's slots, as `[{minute, total}]`."""
        whole = _by_minute(inside(f"{source}{self.data}.{day}", range(hour, hour + 1)), 60)
        minutes = range(hour * 60, (hour + 1) * 60)
        parts = _by_minute(inside(f"{source}{self.parts}.{day}", minutes), 1)

        totals, amounts = (each(slots, "slot", "$$slot.total") for slots in ("$$whole", "$$parts"))
        largest = {"$max": each({"$concatArrays": [totals, amounts]}, "n", {"$abs": "$$n"})}
        is_float = {"$eq": [{"$type": "$$rest"}, "double"]}
        is_tiny = {"$lt": [{"$abs": "$$rest"}, {"$multiply": [largest, _ROUNDING]}]}
        is_nothing = {"$or": [{"$eq": ["$$rest", 0]}, {"$and": [is_float, is_tiny]}]}
        first = {"$cond": [is_nothing, [], [{"minute": minutes.start, "total": "$$rest"}]]}
        rest = {"$subtract": [{"$sum": totals}, {"$sum": amounts}]}
        divided = {"$concatArrays": [let("rest", rest, first), "$$parts"]}
        is_uncut = {"$or": [is_empty("$$whole"), is_empty("$$parts")]}
        return let("whole", whole, let("parts", parts, {"$cond": [is_uncut, "$$whole", divided]}))


def _cut(slots: dict[int, Number], midnight: int, parts: Holder) -> None:
    """Divide the hours in `slots` into their parts, and what those leave."""
    left: dict[int, Number] = {}
    for minute, amount in parts.items():
        start = midnight + MINUTE_STARTS[minute]
        hour = start - start % HOUR
        if hour in slots:  # If not, the gem erased the hour, and it knows nothing of parts.
            left[hour] = (left[hour] if hour in left else slots[hour]) - amount
            slots[start] = amount
    for hour, rest in left.items():
        if not rest or (type(finite(rest)) is float and _is_rounding(rest, slots, hour)):
            del slots[hour]
        else:
            slots[hour] = rest


def _is_rounding(rest: float, slots: dict[int, Number], hour: int) -> bool:
    largest = max(abs(slots.get(start, 0)) for start in range(hour, hour + HOUR, MINUTE))
    return abs(rest) < largest * _ROUNDING


def _by_minute(cells: Expression, minutes_a_cell: int) -> Doc:
    """Some `[{k, v}]` as `[{minute, total}]`. `$sum` would skip text, which `$multiply` refuses."""
    minute = {"$multiply": [{"$toInt": "$$cell.k"}, minutes_a_cell]}
    return each(cells, "cell", {"minute": minute, "total": {"$multiply": ["$$cell.v", 1]}})


# As days, these would be in 1975.
_YEARS = range(1970, 2071)
_YEAR_KEYS = frozenset(map(str, _YEARS))


def years_in(data: Holder) -> Doc:
    """Return the entries of a `_data` hash that are years of months, not days of hours."""
    return {
        key: data[key]
        for key in _YEAR_KEYS.intersection(data)
        if isinstance(data[key], Mapping)
        and any(isinstance(v, Mapping) for v in data[key].values())
    }


def is_in(data: str) -> Doc:
    """Whether a `_data` hash has such years, as an expression."""
    months = select(entries("$$year.v"), is_hash("$$this.v"))
    # The length rules out today's days, without the cost of converting each to a number.
    is_year = {"$and": [{"$eq": [{"$strLenBytes": "$$this.k"}, 4]}, key_within(_YEARS)]}
    return {"$gt": [{"$sum": each(select(entries(data), is_year), "year", {"$size": months})}, 0]}


def refuse(name: str, data: Holder) -> None:
    if not _YEAR_KEYS.isdisjoint(data) and years_in(data):
        raise CorruptDataError(
            f"{name}_data is in the year, month and day layout of Trackoid before 0.3. "
            f"Convert it with Model.{name}.migrate(zone)."
        )


def telltale_years(days: range) -> list[int]:
    """Return the keys by which a read of only some days would still find this layout.

    Those are the years in which it was current, and those that could hold the days.
    """
    years = range(to_date(days.start - 1).year, to_date(days.stop).year + 1)
    return sorted({2010, 2011, *years})


def amounts(years: Holder, zone: Zone) -> dict[int, Number]:
    """Return each day's value by the slot that it goes to."""
    slots: dict[int, Number] = {}
    for year, months in years.items():
        for month, days in months.items():
            for day, value in days.items():
                if not isfinite(value):
                    raise ValueError(value)
                start = stored_start(
                    instant_for_day(to_day(date(int(year), int(month), int(day))), zone)
                )
                slots[start] = slots.get(start, 0) + value
    return slots


def migrate_all(collections: ModelCollections, name: str, zone: Zone) -> Iterator[bool]:
    """Convert each document and row that needs it, and yield whether it changed."""
    fmt = TrackerFormat(name, [TrackoidCodec(name)], None)
    for ref in matching_holders(collections, {"$expr": is_in(f"${fmt.main}")}):
        yield _migrate(ref, fmt, zone)


def _migrate(ref: DocumentRef, fmt: TrackerFormat, zone: Zone) -> bool:
    for _ in range(ATTEMPTS):
        years = years_in((ref.find({fmt.main: 1}) or {}).get(fmt.main, {}))
        if not years:
            return False
        with malformed(fmt, f"{ref.label} has a date or a value that is not valid"):
            addition = fmt.encode(amounts(years, zone))
        conditions: Doc = {f"{fmt.main}.{year}": months for year, months in years.items()}
        update = fmt.extend_update({"$unset": dict.fromkeys(conditions, 1)}, addition)
        if ref.update(update, conditions) is not None:
            return True
    raise RefusedError(f"{ref.label} keeps changing. Stop the old gem's writers, then migrate.")
