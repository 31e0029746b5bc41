"""How counters are stored, which is the format of the Ruby gem Trackoid.

The gem keeps a counter in one hash of whole UTC hours. That is not enough for a time zone whose
hours begin at :15 or :30 of a UTC hour, so this library keeps a second hash beside the gem's:

    visits_data:   {day: {hour: total}}      as the gem stores it
    visits_parts:  {day: {minute: amount}}   the slots that start within an hour

The slot that starts on the hour is not stored. It is the hour's total minus the hour's parts.

The end of this file detects the layout that the gem used before its version 0.3.
"""

from collections.abc import Collection, Mapping
from typing import cast

from ..._results.timeline import Amount, Number
from ..._time.spans import ALL_DAYS, DAY, HOUR, MINUTE, to_date
from ...errors import CorruptDataError
from ..values.bson_values import BsonValue, Doc
from ..values.expressions import (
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
from ..values.lazy_document import decoded
from .codec import MINUTE_STARTS, NOTHING, Codec, Holder, finite

# Subtracting an hour's parts from its total can leave a rounding error in a float. A remainder
# under this share of the hour's largest amount counts as 0.
_ROUNDING = 1e-9
# For each valid key of an hour, the seconds from midnight to its start. The gem pads its keys.
_HOUR_STARTS = {key: hour * HOUR for hour in range(24) for key in (f"{hour}", f"{hour:02}")}


class CounterCodec(Codec):
    """Stores a counter's numbers in the gem's hash of hours, and in the hash of parts."""

    has_totals = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.data = f"{name}_data"
        self.parts = f"{name}_parts"
        self.hashes = self.data, self.parts
        self.sub_hour_hashes = (self.parts,)

    def encode(self, day: str, minute: int, amount: object) -> Doc:
        holder = {self.data: {day: {str(minute // 60): amount}}}
        if minute % 60:
            holder[self.parts] = {day: {str(minute): amount}}
        return holder

    def decode(self, holder: Holder, day: int, sub_hour: bool, slots: dict[int, Amount]) -> None:
        day_key = str(day)
        cells = holder.get(self.data, NOTHING).get(day_key, NOTHING)
        if cells is NOTHING:
            return
        midnight = day * DAY
        hours = self.numbers(cells)
        finite(sum(hours.values()))
        expected_size = len(slots) + len(hours)
        for hour, total in hours.items():
            slots[midnight + _HOUR_STARTS[hour]] = total
        if len(slots) < expected_size:  # An hour is stored twice, as "7" by us and "07" by the gem.
            for digit in range(10):
                if f"{digit}" in hours and f"0{digit}" in hours:
                    slots[midnight + digit * HOUR] = hours[f"{digit}"] + hours[f"0{digit}"]
        if sub_hour and day_key in holder.get(self.parts, NOTHING):
            parts = self.numbers(holder[self.parts][day_key])
            _divide_hours(cast("dict[int, Number]", slots), midnight, parts)

    def numbers(self, cells: Holder) -> Holder:
        """Return one day's cells as numbers that Python can add."""
        return cells if type(cells) is dict else decoded(cells)

    def amount(self, fields: Holder) -> Amount:
        total: Number = fields["total"].real
        return finite(total)

    def merge_cells(self, cell: BsonValue, other: BsonValue) -> BsonValue:
        return cell + other

    def extend_update(self, update: Doc, path: str, cell: BsonValue) -> None:
        update.setdefault("$inc", {})[path] = cell

    def total(self, holder: Holder, days: range) -> Number:
        stored_days = holder.get(self.data, NOTHING)
        if days == ALL_DAYS:
            wanted = stored_days.values()
        else:
            wanted = [hours for day, hours in stored_days.items() if int(day) in days]
        total: Number = 0
        for hours in wanted:
            total += sum(self.numbers(hours).values())
        return finite(total)

    def check(self, holder: Holder) -> None:
        data = holder.get(self.data, NOTHING)
        if not _OLD_YEAR_KEYS.isdisjoint(data) and old_years_in(data):
            raise CorruptDataError(
                f"{self.name}_data is in the year, month and day layout of Trackoid before 0.3. "
                f"Convert it with Model.{self.name}.migrate(zone)."
            )

    def days_to_load(self, hash_: str, days: range) -> Collection[int]:
        if hash_ == self.data:
            return [*_years_to_probe(days), *days]
        return days

    def replaceable(self, source: str) -> Expression:
        return {"$not": [has_old_layout(source + self.data)]}

    def left_on_server(self, source: str, hash_: str, day: int, minutes: range) -> Expression:
        if hash_ == self.parts:
            return super().left_on_server(source, hash_, day, minutes)
        hours = range(minutes[0] // 60, minutes[-1] // 60 + 1)
        cells = [outside(f"{source}{self.data}.{day}", hours)]
        # The first and the last hour may be erased only in part. Such an hour gets a new total,
        # which is the sum of its remaining slots.
        for hour in {hours[0], hours[-1]}:
            is_partly_erased = hour * 60 < minutes.start or minutes.stop < (hour + 1) * 60
            if 0 <= hour < 24 and is_partly_erased:
                slots = self._slots_of_hour_on_server(source, day, hour)
                remaining = select(slots, {"$not": [within("$$this.minute", minutes)]})
                cell = {"k": str(hour), "v": {"$sum": each("$$left", "slot", "$$slot.total")}}
                cells.append(let("left", remaining, {"$cond": [is_empty("$$left"), [], [cell]]}))
        return {"$concatArrays": cells}

    def _slots_of_hour_on_server(self, source: str, day: int, hour: int) -> Expression:
        """Return a server expression for the slots of one hour, as `[{minute, total}]`.

        This does on the server what `_divide_hours` does in Python.
        """
        minutes = range(hour * 60, (hour + 1) * 60)
        whole = _as_slots(inside(f"{source}{self.data}.{day}", range(hour, hour + 1)), 60)
        parts = _as_slots(inside(f"{source}{self.parts}.{day}", minutes), 1)

        # The rest is the hour's total minus its parts.
        totals = each("$$whole", "slot", "$$slot.total")
        amounts = each("$$parts", "slot", "$$slot.total")
        rest = {"$subtract": [{"$sum": totals}, {"$sum": amounts}]}

        # The rest is the slot that starts on the hour, unless it is 0 or a rounding error.
        largest = {"$max": each({"$concatArrays": [totals, amounts]}, "n", {"$abs": "$$n"})}
        is_float = {"$eq": [{"$type": "$$rest"}, "double"]}
        is_tiny = {"$lt": [{"$abs": "$$rest"}, {"$multiply": [largest, _ROUNDING]}]}
        is_nothing = {"$or": [{"$eq": ["$$rest", 0]}, {"$and": [is_float, is_tiny]}]}
        first_slot = {"$cond": [is_nothing, [], [{"minute": minutes.start, "total": "$$rest"}]]}

        divided = {"$concatArrays": [let("rest", rest, first_slot), "$$parts"]}
        is_undivided = {"$or": [is_empty("$$whole"), is_empty("$$parts")]}
        slots = {"$cond": [is_undivided, "$$whole", divided]}
        return let("whole", whole, let("parts", parts, slots))


def _divide_hours(slots: dict[int, Number], midnight: int, parts: Holder) -> None:
    """Replace the total of each hour in `slots` with the hour's parts and its remainder."""
    remainders: dict[int, Number] = {}
    for minute, amount in parts.items():
        start = midnight + MINUTE_STARTS[minute]
        hour = start - start % HOUR
        # The gem knows nothing of parts, so it leaves them behind when it erases an hour.
        if hour in slots:
            remainders[hour] = (remainders[hour] if hour in remainders else slots[hour]) - amount
            slots[start] = amount
    for hour, remainder in remainders.items():
        if not remainder or (
            type(remainder) is not int and _is_rounding_error(remainder, slots, hour)
        ):
            del slots[hour]
        else:
            slots[hour] = remainder


def _is_rounding_error(remainder: float, slots: dict[int, Number], hour: int) -> bool:
    if type(finite(remainder)) is not float:  # A decimal counter's sums are exact.
        return False
    largest = max(abs(slots.get(start, 0)) for start in range(hour, hour + HOUR, MINUTE))
    return abs(remainder) < largest * _ROUNDING


def _as_slots(cells: Expression, minutes_per_cell: int) -> Doc:
    """Return a server expression that turns cells, as `[{k, v}]`, into `[{minute, total}]`."""
    minute = {"$multiply": [{"$toInt": "$$cell.k"}, minutes_per_cell]}
    # Multiplying by 1 makes the server refuse a corrupt value, which `$sum` would skip.
    return each(cells, "cell", {"minute": minute, "total": {"$multiply": ["$$cell.v", 1]}})


# The old layout. Before version 0.3, the gem stored `{year: {month: {day: total}}}` in local days.

# The years that the old layout can have. Read as numbers of days, these keys would be in 1975.
_OLD_YEARS = range(1970, 2071)
_OLD_YEAR_KEYS = frozenset(map(str, _OLD_YEARS))


def old_years_in(data: Holder) -> Doc:
    """Return the entries of a `_data` hash that are years of months, and not days of hours."""
    years = {}
    for key in _OLD_YEAR_KEYS.intersection(data):
        entry = data[key]
        if isinstance(entry, Mapping) and any(isinstance(v, Mapping) for v in entry.values()):
            years[key] = entry
    return years


def has_old_layout(data: str) -> Doc:
    """Return a server expression that is true if `old_years_in` would find a year in a hash."""
    months = select(entries("$$year.v"), is_hash("$$this.v"))
    # The length rules out present-day keys, without the cost of converting each key to a number.
    is_year = {"$and": [{"$eq": [{"$strLenBytes": "$$this.k"}, 4]}, key_within(_OLD_YEARS)]}
    month_counts = each(select(entries(data), is_year), "year", {"$size": months})
    return {"$gt": [{"$sum": month_counts}, 0]}


def _years_to_probe(days: range) -> list[int]:
    """Return the extra keys that a read of `days` fetches, so as to notice the old layout.

    They are the years in which the gem used the old layout, and the years that contain `days`.
    """
    years = range(to_date(days.start - 1).year, to_date(days.stop).year + 1)
    return sorted({2010, 2011, *years})
