"""Replacing a span of time with one value, or with nothing: `set`, `erase` and `clear`."""

from .._results.timeline import Number
from .._time.slots import stored_minutes
from .._time.spans import FOREVER, Span
from ..errors import RefusedError
from . import history
from .decoding import Hashes
from .expressions import (
    Expression,
    chunk_within,
    each,
    entries,
    has_old_layout,
    is_rounding,
    keyed,
    let,
    number,
    projection,
    select,
    within,
)
from .layout import Doc, Layout
from .targets import Target

_MINUTES_A_DAY = 1440


class Replacement:
    """The filter and the pipeline that remove the slots which start in a span, and add a value.

    It takes a pipeline, since what is left of a cut hour's total depends on the stored parts.
    """

    def __init__(self, layout: Layout, span: Span, value: Number | None) -> None:
        self.layout = layout
        self.span = span
        self.value = value
        self._minutes = stored_minutes(span)

        self.conditions: Doc = {layout.chunks_path: {"$not": history.straddling(span)}}
        fields = {layout.prefix + layout.history: self._history()}
        if span == FOREVER:  # Reads nothing, so it also removes what is corrupt.
            fields.update({layout.prefix + key: "$$REMOVE" for key in layout.hashes})
            fields[layout.prefix + layout.main] = {"$literal": {}}
        else:
            self.conditions["$expr"] = {"$not": [has_old_layout(layout)]}
            fields.update({layout.prefix + key: self._hash(key) for key in layout.hashes})
        self.pipeline = [{"$set": fields}]

    def apply(self, target: Target, conditions: Doc) -> Doc | None:
        """Change one holder, and return its days in the span. `None` if it does not exist."""
        layout = self.layout
        returned = projection(layout, self.span.utc_days)
        for _ in range(history.ATTEMPTS):
            if document := target.update(conditions | self.conditions, self.pipeline, returned):
                return document
            document = target.find(returned, conditions)
            if document is not None:
                Hashes(layout, layout.holder(document)).check()
                history.restore(target, layout, document, self.span)
            elif target.on_insert is not None and self.value is not None:
                target.update({}, {"$setOnInsert": target.on_insert}, create=True)
            else:
                return None
        raise RefusedError(
            f"Could not change archived days of {layout.path} in {target.label}: they are being "
            f"archived again and again, or are missing from {target.home.history.name}."
        )

    def _history(self) -> Expression:
        """The history without the chunks that lie wholly in the span."""
        whole, chunks = self.span.whole_utc_days, f"${self.layout.chunks_path}"
        covered = chunk_within(whole)
        changed = {
            "rev": {"$add": [f"${self.layout.rev_path}", 1]},
            "chunks": select(chunks, {"$not": [covered]}),
        }
        any_covered = {"$gt": [{"$size": select({"$ifNull": [chunks, []]}, covered)}, 0]}
        return {"$cond": [any_covered, changed, self._stored(self.layout.history)]}

    def _hash(self, key: str) -> Expression:
        """A hash without the span's days, but for what is left of the first and the last."""
        days = range(self._minutes[0] // _MINUTES_A_DAY, self._minutes[-1] // _MINUTES_A_DAY + 1)
        cells = self._hours if key == self.layout.data else self._minute_cells
        ends = [
            {"k": str(day), "v": {"$arrayToObject": cells(key, day)}}
            for day in sorted({days[0], days[-1]})
        ]
        kept = {
            "$concatArrays": [
                _outside(self._stored(key), days),
                select(ends, {"$ne": ["$$this.v", {"$literal": {}}]}),
            ]
        }
        rebuilt: Expression = {"$arrayToObject": "$$kept"}
        if key != self.layout.main:
            rebuilt = {"$cond": [{"$eq": [{"$size": "$$kept"}, 0]}, "$$REMOVE", rebuilt]}
        return let("kept", kept, rebuilt)

    def _minute_cells(self, key: str, day: int) -> Doc:
        """One day of a hash that is keyed by minute: parts, or a gauge's readings."""
        minutes = self._minutes_of(day)
        added = []
        if self.value is not None and minutes.start > 0 and minutes.start % 60:
            added = [{"k": str(minutes.start), "v": self.value}]
        return {"$concatArrays": [_outside(f"{self._stored(key)}.{day}", minutes), added]}

    def _hours(self, key: str, day: int) -> Doc:
        """One day of whole-hour totals."""
        minutes = self._minutes_of(day)
        hours = range(minutes[0] // 60, minutes[-1] // 60 + 1)
        ends = [
            {"k": str(hour), "v": self._hour_total(day, hour, minutes)}
            for hour in sorted({hours[0], hours[-1]})
            if 0 <= hour < 24
        ]
        filled = select(ends, {"$ne": ["$$this.v", None]})
        return {"$concatArrays": [_outside(f"{self._stored(key)}.{day}", hours), filled]}

    def _hour_total(self, day: int, hour: int, minutes: range) -> Expression:
        """The new total of the span's first or last hour, or null if nothing is left of it."""
        in_hour = keyed(
            f"{self._stored(self.layout.parts)}.{day}", range(hour * 60, hour * 60 + 60)
        )
        outside = select(in_hour, {"$not": [within(number("$$this.k"), minutes)]})
        amounts: list[Expression] = [_values(outside)]
        if hour * 60 not in minutes:
            totals = _values(
                keyed(f"{self._stored(self.layout.data)}.{day}", range(hour, hour + 1))
            )
            amounts.append(let("totals", totals, let("parts", _values(in_hour), _REMAINDER)))
        if self.value is not None and minutes.start // 60 == hour:
            amounts.append([self.value])
        total = {"$cond": [{"$eq": [{"$size": "$$left"}, 0]}, None, {"$sum": "$$left"}]}
        return let("left", {"$concatArrays": amounts}, total)

    def _minutes_of(self, day: int) -> range:
        """The span in minutes from one UTC midnight. It may reach past that day on either side."""
        midnight = day * _MINUTES_A_DAY
        return range(self._minutes.start - midnight, self._minutes.stop - midnight)

    def _stored(self, key: str) -> str:
        return f"${self.layout.prefix}{key}"


def _outside(hash_: Expression, numbers: range) -> Doc:
    return select(entries(hash_), {"$not": [within(number("$$this.k"), numbers)]})


def _values(cells: Expression) -> Doc:
    return each(cells, "cell", "$$cell.v")


# What `$$parts` leave of `$$totals`, as an array of one amount or none.
_LARGEST = {"$max": each({"$concatArrays": ["$$totals", "$$parts"]}, "n", {"$abs": "$$n"})}
_NOISE = is_rounding("$$rest", _LARGEST)
_REMAINDER = {
    "$cond": [
        {"$eq": [{"$size": "$$parts"}, 0]},
        "$$totals",
        let(
            "rest",
            {"$subtract": [{"$sum": "$$totals"}, {"$sum": "$$parts"}]},
            {"$cond": [{"$or": [{"$eq": ["$$rest", 0]}, _NOISE]}, [], ["$$rest"]]},
        ),
    ]
}
