"""From a holder to a timeline, refusing what is not in the format."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from .._results.timeline import Amount, Timeline
from .._time.spans import ALL_DAYS, DAY, Span
from ..errors import CorruptDataError, TrackingError
from .codec import NOTHING
from .documents import Doc
from .format import TrackerFormat
from .request import Days

MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
# How many of the timelines that it has decoded a decoder keeps, for readers that ask again.
_TIMELINES_KEPT = 8


class Decoder:
    """One holder, of which only the days that readers ask for are decoded."""

    __slots__ = ("_checked", "_timelines", "fmt", "holder")

    def __init__(self, fmt: TrackerFormat, holder: Doc) -> None:
        self.fmt = fmt
        self.holder = holder
        self._checked = False
        self._timelines: dict[tuple[range, Days], Timeline] = {}

    def check(self) -> None:
        """Refuse what would hide amounts from a reader that asks only for some days."""
        if self._checked:
            return
        for hash_ in self.fmt.hashes:
            # Testing for `dict` first is much quicker than for `Mapping` alone.
            if not isinstance(self.holder.get(hash_, NOTHING), (dict, Mapping)):
                raise corrupt(self.fmt, f"{hash_} is not a hash")
        for codec in self.fmt.codecs:
            codec.check(self.holder)
        self._checked = True

    def filled_days(self) -> list[int]:
        """Return the UTC days that hold something, in order."""
        self.check()
        with malformed(self.fmt, "a key is not a day's number"):
            return sorted({int(day) for _, day, cells in self.fmt.days(self.holder) if cells})

    def timeline(self, days: range, sub_hour_days: Days = ALL_DAYS) -> Timeline:
        """Return the slots of some UTC days. Except on `sub_hour_days`, a slot may be an hour."""
        timeline = self._timelines.get((days, sub_hour_days))
        if timeline is None:
            self.check()
            wanted: Sequence[int] = days
            if len(days) > 2 * len(self.holder.get(self.fmt.main, NOTHING)):  # Most are empty.
                wanted = [day for day in self.filled_days() if day in days]
            timeline = self._decode(wanted, sub_hour_days)
            if len(self._timelines) >= _TIMELINES_KEPT:
                self._timelines = {}
            self._timelines[days, sub_hour_days] = timeline
        return timeline

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. The result may be `None` if there are none."""
        codec = self.fmt.codec
        if not codec.has_totals:
            return self.timeline(span.utc_days).total(span)
        self.check()
        whole_days, end_days = _days_of(span)
        try:
            total = codec.total(self.holder, whole_days)
        except MALFORMED as error:
            raise corrupt(self.fmt, "it is not a hash of days of finite numbers") from error
        stored = self.holder.get(self.fmt.main, NOTHING)
        if ends := [day for day in end_days if str(day) in stored]:
            rest = self._decode(ends, ends if span.cuts_an_hour else ()).total(span)
            if rest is not None:
                total += rest
        return total

    def _decode(self, days: Sequence[int], sub_hour_days: Container[int]) -> Timeline:
        slots: dict[int, Amount] = {}
        for codec in self.fmt.codecs:
            for day in days:
                try:
                    codec.decode(self.holder, day, day in sub_hour_days, slots)
                except MALFORMED as error:
                    raise corrupt(self.fmt, f"day {day} is not a hash of finite numbers") from error
        return Timeline.of(slots)


@lru_cache(maxsize=64)
def _days_of(span: Span) -> tuple[range, list[int]]:
    """Return the UTC days that lie wholly in a span, and those that lie partly in it."""
    return span.whole_utc_days, sorted({bound // DAY for bound in span if bound % DAY})


def corrupt(fmt: TrackerFormat, cause: str) -> CorruptDataError:
    return CorruptDataError(
        f"What is stored for {fmt.path} is corrupt: {cause}. "
        "Repair it in the database, or start again with clear()."
    )


def corrupt_in(label: str, error: CorruptDataError) -> CorruptDataError:
    """Return the same error with the document's label, for a call that reads many documents."""
    return CorruptDataError(f"In {label}: {error}")


@contextmanager
def malformed(fmt: TrackerFormat, cause: str) -> Iterator[None]:
    """Report what Python raises on a hash of the wrong shape as corrupt data."""
    try:
        yield
    except TrackingError:
        raise
    except MALFORMED as error:
        raise corrupt(fmt, cause) from error
