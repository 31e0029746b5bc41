"""The keys that a tracker is stored under, and how amounts are added to them.

A *holder* is a mapping with a tracker's keys: a document, an aggregate row, a child's entry or a
history chunk. An amount to add has the same shape, so one piece of code serves a write, a flush,
a migration and the return of archived days.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

from .._results.timeline import Amount, Readings
from .._time.spans import DAY, MINUTE

Doc = dict[str, Any]

CHILDREN = "_tracked_children"
WRITERS = "_tracked_writers"

_NOT_AN_ARRAY = {"$not": {"$type": "array"}}
_INT64 = 2**63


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
        self.keys = self.hashes + self.marks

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
        for key, day, cells in self.days(addition):
            days = holder.setdefault(key, {})
            merged = {**days.get(day, {})}
            for cell, new in cells.items():
                if cell not in merged:
                    merged[cell] = new
                elif key == self.readings:
                    merged[cell] = dump_readings(load_readings(merged[cell]) + load_readings(new))
                else:
                    merged[cell] += new
            days[day] = merged

    def extend_update(self, conditions: Doc, update: Doc, addition: Doc) -> None:
        """Extend a filter and an update so that they add `addition` to what is stored."""
        increments = update.setdefault("$inc", {})
        for key, day, cells in self.days(addition):
            # Through an array, `$inc` would pad it with nulls up to the day's number.
            path = f"{self.prefix}{key}.{day}"
            conditions[self.prefix + key] = conditions[path] = _NOT_AN_ARRAY
            for cell, new in cells.items():
                at = f"{path}.{cell}"
                if key != self.readings:
                    # Merged amounts can outgrow what BSON holds as an integer.
                    increments[at] = new if -_INT64 <= new < _INT64 else float(new)
                    continue
                increments.update({f"{at}.sum": new["sum"], f"{at}.count": new["count"]})
                update.setdefault("$min", {})[f"{at}.min"] = new["min"]
                update.setdefault("$max", {}).update(
                    {f"{at}.max": new["max"], f"{at}.last": new["last"]}
                )

    def days(self, holder: Doc) -> Iterator[tuple[str, str, Doc]]:
        """Yield the hash's key, the day's key and the day's cells, for each day in each hash."""
        for key in self.hashes:
            if key in holder:
                for day, cells in holder[key].items():
                    yield key, day, cells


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
