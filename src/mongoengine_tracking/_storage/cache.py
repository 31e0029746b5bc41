"""What one tracker held when it was read, plus what this process has written to it since."""

from contextlib import suppress
from typing import Any

from .._results.timeline import Amount, Number, Timeline, merge
from .._time.spans import FOREVER
from ..errors import CorruptDataError
from .decoding import Hashes, malformed
from .layout import Doc, Layout

ALL_DAYS = FOREVER.utc_days


class Cache:
    """A consistent snapshot: its days and its list of archived chunks come from one read."""

    __slots__ = ("_live", "_shared", "_written", "buffered", "chunks", "days", "layout")

    def __init__(self, layout: Layout, holder: Doc, days: range = ALL_DAYS) -> None:
        self.layout = layout
        self.days = days  # The UTC days that were loaded.
        self.chunks: dict[Any, Hashes] = {}  # The archived chunks fetched so far, by id.
        self.buffered: dict[int, Amount] = {}  # Kept apart until a read, to keep writes cheap.
        self._written: list[Doc] = []  # Likewise, but in order, so floats round as on the server.
        self._live = Hashes(layout, holder)
        self._shared = True

    def covers(self, days: range) -> bool:
        return self.days.start <= days.start and days.stop <= self.days.stop

    @property
    def live(self) -> Hashes:
        """The days that are not archived."""
        if self._written or self.buffered:
            additions = [*self._written, self.layout.slots(self.buffered)]
            self._written, self.buffered = [], {}
            with malformed(self.layout, "it is not a hash of days"):
                for addition in additions:
                    self.layout.merge(self._own_holder(), addition)
                    for day in addition.get(self.layout.main, ()):
                        self._live.decoded.pop(int(day), None)
        return self._live

    def export(self) -> Doc:
        """Return the holder in a form that later writes leave alone."""
        holder = dict(self.live.holder)
        if self.days != ALL_DAYS:
            holder[self.layout.window] = [self.days.start, self.days.stop]
        self._shared = True
        return holder

    def add(self, addition: Doc) -> None:
        """Note a write that the server has accepted."""
        self._written.append(addition)
        if len(self._written) > 100:
            with suppress(CorruptDataError):  # That is for a reader to report.
                _ = self.live

    def absorb(self, holder: Doc, days: range) -> bool:
        """Take some days from a newer read. Refuse if counts have moved in or out meanwhile."""
        if any(self.live.holder.get(mark) != holder.get(mark) for mark in self.layout.marks):
            return False
        with malformed(self.layout, "it is not a hash of days"):
            own = self._own_holder()
            for key in self.layout.hashes:
                kept = {d: cells for d, cells in own.pop(key, {}).items() if int(d) not in days}
                kept.update(
                    (d, cells) for d, cells in holder.get(key, {}).items() if int(d) in days
                )
                if kept or key == self.layout.main:
                    own[key] = kept
        self._live.decoded.clear()
        return True

    def listed(self, days: range = ALL_DAYS) -> list[Doc]:
        """Return the entries of the archived chunks that overlap some days."""
        return listed(self.layout, self._live.holder, days)

    def timeline(self, days: range, parts: bool, *others: Hashes) -> Timeline:
        """Return the slots of some UTC days, whose chunks must be in `chunks`."""
        if not others and not self.chunks:
            return self.live.timeline(days, parts)
        archived = [self.chunks[entry["id"]] for entry in self.listed(days)]
        return merge(hashes.timeline(days, parts) for hashes in (self.live, *archived, *others))

    def total(self, *others: Hashes) -> Number:
        archived: Number = sum(entry["total"] for entry in self.listed())
        return archived + sum(hashes.total() for hashes in (self.live, *others))

    def end_day(self, end: int, *others: Hashes) -> int:
        """Return the first (0) or last (-1) UTC day with data, or any day if there is none."""
        days = [entry[edge] for entry in self.listed() for edge in ("first", "last")]
        days += [day for hashes in (self.live, *others) for day in hashes.filled_days()]
        return int(sorted(days or [0])[end])

    def _own_holder(self) -> Doc:
        holder = self._live.holder
        if self._shared:
            holder.update({key: {**holder[key]} for key in self.layout.hashes if key in holder})
            self._shared = False
        return holder


def listed(layout: Layout, holder: Doc, days: range = ALL_DAYS) -> list[Doc]:
    if layout.history not in holder:
        return []
    with malformed(layout, f"{layout.history} is not a list of chunks"):
        chunks = holder[layout.history].get("chunks", [])
        if chunks and chunks[-1]["last"] < days.start:  # They are in order.
            return []
        return [c for c in chunks if c["first"] < days.stop and c["last"] >= days.start]
