"""Trackoid's hash of whole hours, and ours beside it of the parts into which hours are cut."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from ..._results.timeline import Amount, Number, Timeline
from ..._time.spans import DAY, HOUR
from ..amounts import SUM
from ..codec import MINUTE_STARTS, NOTHING, Codec, Holder, cells_of, finite
from ..documents import Doc, storable
from ..packed import decoded
from ..pipelines.expressions import (
    Expression,
    day_entries,
    each,
    entries,
    is_empty,
    let,
    minute_of,
    outside,
    select,
    within,
)
from . import old_layout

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
        self.operators = {"total": SUM}

    def encode(self, day: str, minute: int, amount: Amount) -> Doc:
        holder = {self.data: {day: {str(minute // 60): amount}}}
        if minute % 60:
            holder[self.parts] = {day: {str(minute): amount}}
        return holder

    def decode(self, holder: Holder, day: int, parts: bool) -> Timeline:
        hours, cuts = cells_of(holder, self.data, day), parts and cells_of(holder, self.parts, day)
        hours, cuts = self.numbers(hours), cuts and self.numbers(cuts)
        totals = list(hours.values())
        finite(sum(totals))
        starts, in_order = _hour_starts(day, *hours)
        if in_order and not cuts:
            return Timeline(list(starts), totals)
        return _cut(day * DAY, zip(starts, totals, strict=True), cuts or NOTHING)

    def numbers(self, cells: Holder) -> Holder:
        """Return one day's cells as numbers that Python can add."""
        return cells

    def amount(self, fields: Holder) -> Amount:
        return finite(fields["total"].real)

    def merge_cells(self, cell: Any, other: Any) -> Any:
        return cell + other

    def extend_update(self, update: Doc, path: str, cell: Any) -> None:
        update.setdefault("$inc", {})[path] = storable(cell)

    def total(self, holder: Holder) -> Number:
        days = decoded(holder.get(self.data, NOTHING)).values()
        return finite(sum(sum(self.numbers(hours).values()) for hours in days))

    def check(self, holder: Holder) -> None:
        old_layout.refuse(self.name, holder.get(self.data, NOTHING))

    def days_to_load(self, days: range) -> Collection[int]:
        return old_layout.with_telltale_years(days)

    def replaceable(self, source: str) -> Expression:
        return {"$not": [old_layout.is_in(source + self.data)]}

    def slots_on_server(self, source: str, days: range, cut: Collection[int]) -> Expression:
        hours = _by_minute("$$day.v", 60)
        if cut:
            own = select("$$parted", {"$eq": ["$$this.k", "$$day.k"]})
            parts = _by_minute({"$first": each(own, "own", "$$own.v")}, 1)
            starts = {"$setUnion": each("$$hours", "hour", "$$hour.minute")}
            joined = {"$concatArrays": ["$$value", let("start", "$$this", _SLOTS_OF_HOUR)]}
            slots = {"$reduce": {"input": starts, "initialValue": [], "in": joined}}
            divided = {"$cond": [is_empty("$$parts"), "$$hours", slots]}
            hours = let("hours", hours, let("parts", parts, divided))
        slot = {"minute": minute_of("$$slot.minute"), "total": "$$slot.total"}
        stored = day_entries(source + self.data, self.days_to_load(days))
        by_day = each(stored, "day", each(hours, "slot", slot))
        return let("parted", day_entries(source + self.parts, cut), by_day) if cut else by_day

    def left_on_server(self, source: str, hash_: str, day: int, minutes: range) -> Expression:
        if hash_ == self.parts:
            return super().left_on_server(source, hash_, day, minutes)
        data, hours = f"{source}{self.data}.{day}", range(minutes[0] // 60, minutes[-1] // 60 + 1)
        left = select(_SLOTS_OF_HOUR, {"$not": [within("$$this.minute", minutes)]})
        total = {"$sum": each("$$left", "slot", "$$slot.total")}
        ends = [  # Only the first and the last hour can keep some of their slots.
            let(
                "left",
                let("start", hour * 60, left),
                {"$cond": [is_empty("$$left"), [], [{"k": str(hour), "v": total}]]},
            )
            for hour in {hours[0], hours[-1]}
            if 0 <= hour < 24
        ]
        cells = {"$concatArrays": [outside(data, hours), *ends]}
        parts = _by_minute(f"{source}{self.parts}.{day}", 1)
        return let("hours", _by_minute(data, 60), let("parts", parts, cells))


@lru_cache(maxsize=512)
def _hour_starts(day: int, *hours: str) -> tuple[tuple[int, ...], bool]:
    """Busy documents all have the same hours on the same days."""
    starts = [day * DAY + _HOUR_STARTS[hour] for hour in hours]
    return tuple(starts), starts == sorted(starts)


def _cut(midnight: int, totals: Iterable[tuple[int, Number]], parts: Holder) -> Timeline:
    """Divide a day's hours into their parts and what those leave."""
    slots: dict[int, Number] = {}
    for hour, total in totals:  # One may be there both padded and not.
        slots[hour] = slots.get(hour, 0) + total
    largest: dict[int, Number] = {}
    for minute, amount in parts.items():
        start = midnight + MINUTE_STARTS[minute]
        hour = start - start % HOUR
        if hour in slots:  # If not, the gem erased the hour, and it knows nothing of parts.
            largest[hour] = max(abs(largest.get(hour, slots[hour])), abs(finite(amount)))
            slots[hour] -= amount
            slots[start] = amount
    for hour, scale in largest.items():
        rest = slots[hour]
        if not rest or (isinstance(rest, float) and abs(rest) < scale * _ROUNDING):
            del slots[hour]
    starts = sorted(slots)
    return Timeline(starts, [slots[start] for start in starts])


def _by_minute(cells: Expression, minutes_a_cell: int) -> Doc:
    """One day's cells as `[{minute, total}]`. `$sum` would skip text, which `$multiply` refuses."""
    minute = {"$multiply": [{"$toInt": "$$cell.k"}, minutes_a_cell]}
    return each(entries(cells), "cell", {"minute": minute, "total": {"$multiply": ["$$cell.v", 1]}})


def _slots_of_hour() -> Doc:
    """`_cut` on the server: the slots of the hour at `$$start`, given `$$hours` and `$$parts`."""
    starts_in_hour = {"$subtract": ["$$this.minute", {"$mod": ["$$this.minute", 60]}]}
    whole, own = (select(a, {"$eq": [starts_in_hour, "$$start"]}) for a in ("$$hours", "$$parts"))
    totals, amounts = (each(slots, "slot", "$$slot.total") for slots in ("$$whole", "$$own"))
    largest = {"$max": each({"$concatArrays": [totals, amounts]}, "n", {"$abs": "$$n"})}
    tiny = {"$lt": [{"$abs": "$$rest"}, {"$multiply": [largest, _ROUNDING]}]}
    nothing = {
        "$or": [{"$eq": ["$$rest", 0]}, {"$and": [{"$eq": [{"$type": "$$rest"}, "double"]}, tiny]}]
    }
    first = {"$cond": [nothing, [], [{"minute": "$$start", "total": "$$rest"}]]}
    rest = {"$subtract": [{"$sum": totals}, {"$sum": amounts}]}
    divided = {"$concatArrays": [let("rest", rest, first), "$$own"]}
    uncut = {"$or": [is_empty("$$whole"), is_empty("$$own")]}
    return let("whole", whole, let("own", own, {"$cond": [uncut, "$$whole", divided]}))


_SLOTS_OF_HOUR = _slots_of_hour()
