"""The keys that a tracker is stored under, and how amounts are added to them.

A *holder* is a mapping with a tracker's keys: a document, an aggregate row, a child's entry or a
history chunk. An amount to add has the same shape, so one piece of code serves a write, a flush,
a migration and the return of archived days.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from .._results.timeline import Amount, Number, Readings
from .._time.spans import DAY, MINUTE

Doc = dict[str, Any]

CHILDREN = "_tracked_children"
WRITERS = "_tracked_writers"

INT64 = 2**63
_NOTHING: Doc = {}


class Layout:
    """One tracker's keys: on a document itself or, given `child`, under that child's entry."""

    def __init__(
        self, name: str, *, gauge: bool, keep_days: int | None, child: str | None = None
    ) -> None:
        self.name = name
        self.gauge = gauge
        self.keep_days = keep_days
        self.child = child

        self.data = f"{name}_data"
        self.parts = f"{name}_parts"
        self.readings = f"{name}_readings"
        self.history = f"{name}_history"
        self.adopted = f"{name}_adopted"
        self.main = self.readings if gauge else self.data
        self.hashes = (self.readings, self.data, self.parts) if gauge else (self.data, self.parts)
        # The keys that say where else this tracker's counts are.
        self.marks = (self.history,) if child is None else (self.history, self.adopted)
        # Never stored: an instance or a pickle that has only some days says in it which.
        self.window = f"{name}_window"
        self.keys = (*self.hashes, *self.marks, self.window)

        self.prefix = "" if child is None else f"{CHILDREN}.{child}."
        self.path = self.prefix + name
        self.chunks_path = f"{self.prefix}{self.history}.chunks"
        self.rev_path = f"{self.prefix}{self.history}.rev"

    def under(self, child: str) -> Layout:
        return Layout(self.name, gauge=self.gauge, keep_days=self.keep_days, child=child)

    def first_kept_day(self) -> int:
        """Return the first UTC day to keep, so that `keep_days` local days stay in any zone."""
        assert self.keep_days is not None
        return int(time.time() // DAY) - self.keep_days

    def holder(self, document: Mapping[str, Any]) -> Doc:
        """Pick this tracker's keys out of a stored document."""
        if self.child is not None:
            document = document.get(CHILDREN, {}).get(self.child, {})
        return {key: document[key] for key in self.keys if key in document}

    def slot(self, start: int, amount: Amount) -> Doc:
        """Return a holder with one amount, in the slot that begins at `start`."""
        index, minute = divmod(start // MINUTE, DAY // MINUTE)
        day = str(index)
        if self.gauge:
            return {self.readings: {day: {str(minute): dump_readings(amount)}}}
        holder = {self.data: {day: {str(minute // 60): amount}}}
        if minute % 60:
            holder[self.parts] = {day: {str(minute): amount}}
        return holder

    def slots(self, amounts: Mapping[int, Amount]) -> Doc:
        holder: Doc = {}
        for start, amount in amounts.items():
            self.merge(holder, self.slot(start, amount))
        return holder

    def merge(self, holder: Doc, addition: Doc) -> None:
        """Do to `holder` what `addition` does on the server. Days are replaced, never edited."""
        for key in self.hashes:
            for day, cells in addition.get(key, _NOTHING).items():
                days = holder.setdefault(key, {})
                merged = {**days.get(day, _NOTHING)}
                for cell, new in cells.items():
                    if cell not in merged:
                        merged[cell] = new
                    elif key == self.readings:
                        both = load_readings(merged[cell]) + load_readings(new)
                        merged[cell] = dump_readings(both)
                    else:
                        merged[cell] += new
                days[day] = merged

    def extend_update(self, update: Doc, addition: Doc) -> Doc:
        """Extend an update so that it adds `addition` to what is stored, and return it."""
        increments, guards = update.setdefault("$inc", {}), update.setdefault("$pop", {})
        for key, day, cells in self.days(addition):
            # Through a corrupt array, `$inc` would pad it with nulls. Popping a key that is never
            # there does nothing in a hash and fails in an array, and unlike a condition in the
            # filter it keeps the server's fast path for `_id`.
            path = f"{self.prefix}{key}.{day}"
            guards[f"{self.prefix}{key}.guard"] = guards[f"{path}.guard"] = 1
            for cell, new in cells.items():
                at = f"{path}.{cell}"
                if key != self.readings:
                    increments[at] = storable(new)
                    continue
                increments.update({f"{at}.sum": new["sum"], f"{at}.count": new["count"]})
                update.setdefault("$min", {})[f"{at}.min"] = new["min"]
                update.setdefault("$max", {}).update(
                    {f"{at}.max": new["max"], f"{at}.last": new["last"]}
                )
        return update

    def days(self, holder: Doc) -> Iterator[tuple[str, str, Doc]]:
        """Yield the hash's key, the day's key and the day's cells, for each day in each hash."""
        for key in self.hashes:
            if key in holder:
                for day, cells in holder[key].items():
                    yield key, day, cells


@lru_cache(maxsize=256, typed=True)
def single_write(layout: Layout, start: int, amount: Amount) -> tuple[Doc, Doc]:
    """Return one amount as a holder and as an update. Most writes repeat, so do not edit them."""
    addition = layout.slot(start, amount)
    return addition, layout.extend_update({}, addition)


def storable(total: Number) -> Number:
    """A sum of amounts can outgrow what BSON holds as an integer."""
    return total if -INT64 <= total < INT64 else float(total)


def dump_readings(readings: Readings) -> Doc:
    # `$max` compares `last` field by field, so the order of these three matters.
    at, order, value = readings.latest
    return {
        "last": {"at": at, "order": order, "value": value},
        "min": readings.min,
        "max": readings.max,
        "sum": readings.sum,
        "count": readings.count,
    }


def load_readings(cell: Doc) -> Readings:
    last = cell["last"]
    latest = last["at"], last["order"], last["value"]
    return Readings(latest, cell["min"], cell["max"], cell["sum"], cell["count"])
