"""From a holder to a timeline, refusing what is not in the format."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager

from .._results.timeline import Amount, Timeline, add_up, merge
from .._time.spans import ALL_DAYS, DAY, Span
from ..errors import CorruptDataError, TrackingError
from .codec import NOTHING
from .documents import Doc
from .format import TrackerFormat

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


class Decoder:
    """One holder, decoded a day at a time as readers ask."""

    __slots__ = ("_by_hour", "_by_slot", "_checked", "_filled_days", "fmt", "holder")

    def __init__(self, fmt: TrackerFormat, holder: Doc) -> None:
        self.fmt = fmt
        self.holder = holder
        self._checked = False
        self._filled_days: list[int] | None = None
        # The days decoded so far: as whole hours, and with the slots within each hour.
        self._by_hour: dict[int, Timeline] = {}
        self._by_slot: dict[int, Timeline] = {}

    def forget(self, day: int) -> None:
        """Take note that one of the holder's days has changed."""
        self._by_hour.pop(day, None)
        self._by_slot.pop(day, None)
        self._filled_days = None

    def check(self) -> None:
        """Refuse what would hide amounts from a reader that asks only for some days."""
        if self._checked:
            return
        for hash_ in self.fmt.hashes:
            if not isinstance(self.holder.get(hash_, NOTHING), (dict, Mapping)):
                raise corrupt(self.fmt, f"{hash_} is not a hash")
        for codec in self.fmt.codecs:
            codec.check(self.holder)
        self._checked = True

    def filled_days(self) -> list[int]:
        """Return the UTC days that hold something, in order."""
        if self._filled_days is None:
            self.check()
            with malformed(self.fmt, "a key is not a day's number"):
                days = {int(day) for _, day, cells in self.fmt.days(self.holder) if cells}
            self._filled_days = sorted(days)
        return self._filled_days

    def timeline(self, days: range, sub_hour_days: Container[int] = ALL_DAYS) -> Timeline:
        """Return the slots of some UTC days. Except on `sub_hour_days`, a slot may be an hour."""
        self.check()
        starts: list[int] = []
        amounts: list[Amount] = []
        # Whichever is shorter is gone through: the days that are wanted, or those that are stored.
        is_short = len(days) <= len(self.holder.get(self.fmt.main, NOTHING))
        for day in days if is_short else [day for day in self.filled_days() if day in days]:
            slots = self._day(day, day in sub_hour_days)
            starts += slots.starts
            amounts += slots.amounts
        return Timeline(starts, amounts)

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. The result may be `None` if there are none."""
        codec = self.fmt.codec
        if not codec.has_totals:
            return self.timeline(span.utc_days).total(span)
        self.check()
        whole_days = span.whole_utc_days
        try:
            amounts: list[Amount] = [codec.total(self.holder, whole_days)]
        except _MALFORMED as error:
            raise corrupt(self.fmt, "it is not a hash of days of finite numbers") from error
        for day in {bound // DAY for bound in span if bound % DAY}:
            amounts.append(self._day(day, span.cuts_an_hour).total(span))
        return add_up(amounts)

    def _day(self, day: int, sub_hour: bool) -> Timeline:
        known = self._by_slot if sub_hour else self._by_hour
        if day not in known:
            try:
                known[day] = merge([c.decode(self.holder, day, sub_hour) for c in self.fmt.codecs])
            except _MALFORMED as error:
                raise corrupt(self.fmt, f"day {day} is not a hash of finite numbers") from error
        return known[day]


def corrupt(fmt: TrackerFormat, cause: str) -> CorruptDataError:
    return CorruptDataError(
        f"What is stored for {fmt.path} is corrupt: {cause}. "
        "Repair it in the database, or start again with clear()."
    )


@contextmanager
def malformed(fmt: TrackerFormat, cause: str) -> Iterator[None]:
    """Report what Python raises on a hash of the wrong shape as corrupt data."""
    try:
        yield
    except TrackingError:
        raise
    except _MALFORMED as error:
        raise corrupt(fmt, cause) from error
