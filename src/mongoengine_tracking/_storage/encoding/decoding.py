"""Turning a holder's stored fields into timelines and sums.

The tracker's codec knows how one day is stored. A `Decoder` chooses the days to decode, remembers
the results, and raises `CorruptDataError` for stored data that has the wrong shape.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache

from ..._results.timeline import Amount, Timeline
from ..._time.spans import ALL_DAYS, DAY, Span
from ...errors import CorruptDataError, TrackingError
from ..values.bson_values import Doc
from .codec import NOTHING
from .format import TrackerFormat
from .request import Days

# What Python raises when a codec meets stored data of the wrong shape. Catching these errors is
# quicker than checking every value beforehand.
MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
# How many decoded timelines a decoder keeps, for readers that ask for the same days again.
_MAX_KEPT_TIMELINES = 8


class Decoder:
    """Reads one tracker in one holder, and decodes only the days that are asked for.

    The holder must not change afterwards, because the decoder keeps its results.
    """

    __slots__ = ("_is_checked", "_timelines", "fmt", "holder")

    def __init__(self, fmt: TrackerFormat, holder: Doc) -> None:
        self.fmt = fmt
        self.holder = holder
        self._is_checked = False
        self._timelines: dict[tuple[range, Days], Timeline] = {}  # By the arguments of `timeline`.

    def check(self) -> None:
        """Raise `CorruptDataError` for a fault that a read of only a few days would not notice.

        Such a read would otherwise report zero for amounts that are stored in the wrong shape.
        """
        if self._is_checked:
            return
        for field in self.fmt.hashes:
            # Testing for `dict` first is much quicker than testing for `Mapping` alone.
            if not isinstance(self.holder.get(field, NOTHING), (dict, Mapping)):
                raise corrupt(self.fmt, f"{field} is not a hash")
        for codec in self.fmt.codecs:
            codec.check(self.holder)
        self._is_checked = True

    def filled_days(self) -> list[int]:
        """Return the UTC days that have any amount, in order."""
        self.check()
        with reporting_corruption(self.fmt, "a key is not a day's number"):
            return sorted({int(day) for _, day, cells in self.fmt.days(self.holder) if cells})

    def timeline(self, days: range, sub_hour_days: Days = ALL_DAYS) -> Timeline:
        """Return the slots of a range of UTC days.

        The slots within an hour are told apart on `sub_hour_days`. On other days, the codec may
        give each hour as one slot, which is much quicker.
        """
        timeline = self._timelines.get((days, sub_hour_days))
        if timeline is not None:
            return timeline

        self.check()
        days_to_decode: Sequence[int] = days
        stored_day_count = len(self.holder.get(self.fmt.main, NOTHING))
        if len(days) > 2 * stored_day_count:
            # Most days of the range are empty, so going through the stored days is quicker.
            days_to_decode = [day for day in self.filled_days() if day in days]
        timeline = self._decode(days_to_decode, sub_hour_days)

        if len(self._timelines) >= _MAX_KEPT_TIMELINES:
            self._timelines = {}
        self._timelines[days, sub_hour_days] = timeline
        return timeline

    def total(self, span: Span) -> Amount | None:
        """Add up the slots that start in a span. A span with no slots gives `None` or zero."""
        codec = self.fmt.codec
        if not codec.has_totals:
            return self.timeline(span.utc_days).total(span)

        # A counter's codec adds up whole days without making slots. That leaves at most two days
        # to decode, at the ends of the span.
        self.check()
        whole_days, partial_days = _whole_and_partial_days(span)
        try:
            total: Amount = codec.total(self.holder, whole_days)
        except MALFORMED as error:
            raise corrupt(self.fmt, "it is not a hash of days of finite numbers") from error

        stored_days = self.holder.get(self.fmt.main, NOTHING)
        days_to_decode = [day for day in partial_days if str(day) in stored_days]
        if days_to_decode:
            sub_hour_days = days_to_decode if span.cuts_an_hour else ()
            partial_total = self._decode(days_to_decode, sub_hour_days).total(span)
            if partial_total is not None:
                total += partial_total
        return total

    def _decode(self, days: Sequence[int], sub_hour_days: Container[int]) -> Timeline:
        slots: dict[int, Amount] = {}  # The codecs put each amount here, by the start of its slot.
        for codec in self.fmt.codecs:
            for day in days:
                try:
                    codec.decode(self.holder, day, day in sub_hour_days, slots)
                except MALFORMED as error:
                    raise corrupt(self.fmt, f"day {day} is not a hash of finite numbers") from error
        return Timeline.of(slots)


@lru_cache(maxsize=64)
def _whole_and_partial_days(span: Span) -> tuple[range, list[int]]:
    """Return the UTC days that lie wholly in a span, and the days that lie only partly in it."""
    partial_days = {edge // DAY for edge in (span.start, span.end) if edge % DAY}
    return span.whole_utc_days, sorted(partial_days)


def corrupt(fmt: TrackerFormat, cause: str) -> CorruptDataError:
    """Return the error for a tracker whose stored data is corrupt. `cause` says what is wrong."""
    return CorruptDataError(
        f"What is stored for {fmt.path} is corrupt: {cause}. "
        "Repair it in the database, or start again with clear()."
    )


def corrupt_in(label: str, error: CorruptDataError) -> CorruptDataError:
    """Return the same error with the document's label, for a call that reads many documents."""
    return CorruptDataError(f"In {label}: {error}")


@contextmanager
def reporting_corruption(fmt: TrackerFormat, cause: str) -> Iterator[None]:
    """Turn the errors that Python raises on data of the wrong shape into `CorruptDataError`."""
    try:
        yield
    except TrackingError:  # Some of the library's own errors are also a `ValueError`.
        raise
    except MALFORMED as error:
        raise corrupt(fmt, cause) from error
