"""The two messages of a read: the `Request` that a reader makes, and each `Answer` that it gets.

`last_days(7)` requests the slots of seven local days, and `sum` requests one total. A read of one
document gets one answer. A report gets an answer from each document or row, and adds them up.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Literal, NamedTuple

from ..._results.timeline import Amount, Timeline, TimelineSum
from ..._time.spans import ALL_DAYS, DAY, FOREVER, HOUR, Span
from ..values.bson_values import BsonValue

End = Literal["first", "last"]
# A collection of UTC days that can be a dict's key.
Days = range | frozenset[int]


class Request:
    """The slots and the sums that a reader wants. No other days are fetched or decoded.

    Args:
        slots: The span whose slots are wanted one by one, as a timeline. `None` for no timeline.
        sub_hour: Whether the timeline must tell apart the slots within each hour. Otherwise the
            timeline may have one slot for each hour, except on `cut_days`.
        totals: The spans of which only the sum is wanted.
        end: If given, the timeline needs only the first, or the last, hour that has data.

    Attributes:
        spans: Every span that is read, for its slots or for its sum.
        days: The UTC days from the first that is wanted to the last.
        cut_days: The UTC days on which a span in `totals` begins or ends inside an hour.
        sub_hour_days: The UTC days on which the slots within an hour must be told apart.
    """

    __slots__ = ("cut_days", "days", "end", "slots", "spans", "sub_hour", "sub_hour_days", "totals")

    def __init__(
        self,
        slots: Span | None = None,
        *,
        sub_hour: bool = False,
        totals: Sequence[Span] = (),
        end: End | None = None,
    ) -> None:
        self.slots = slots
        self.sub_hour = sub_hour
        self.totals = totals
        self.end = end
        self.spans = tuple(totals) if slots is None else (slots, *totals)
        earliest_start = min(self.spans).start  # Spans compare by their starts.
        latest_end = max(span.end for span in self.spans)
        self.days = Span(earliest_start, latest_end).utc_days
        # A span is a pair of instants, so each `edge` is a start or an end.
        self.cut_days = frozenset(edge // DAY for span in totals for edge in span if edge % HOUR)
        self.sub_hour_days: Days = ALL_DAYS if sub_hour else self.cut_days


EVERY_SLOT = Request(FOREVER, sub_hour=True)


class Answer(NamedTuple):
    """What one document or one row has for a request. A sketch may answer in several pieces."""

    # The group that the document belongs to: its id, or the value of one of its fields. `None` if
    # the read adds all documents together.
    group: BsonValue
    # The aggregate key that was read, or `None` for a document's own total.
    key: str | None
    # The slots that were asked for. The timeline may also have other slots of the same UTC days.
    timeline: Timeline
    # The sum for each span in the request's `totals`. A span with no slots gives `None` or zero.
    totals: Sequence[Amount | None]
    # The row's stored `ns` and `key`. For crossed aggregates, these include the other key too.
    row: tuple[str, str] | None = None


class AnswerSum:
    """The running sum of answers to the same request. It has a `timeline` and `totals` too."""

    __slots__ = ("_timeline", "totals")

    def __init__(self, request: Request, answers: Iterable[Answer] = ()) -> None:
        self._timeline = TimelineSum()
        self.totals: list[Amount | None] = [None] * len(request.totals)
        for answer in answers:
            self.add(answer)

    @property
    def timeline(self) -> Timeline:
        return self._timeline.result()

    def add(self, answer: Answer) -> None:
        self._timeline.add(answer.timeline)
        totals = self.totals
        for index, amount in enumerate(answer.totals):
            if amount is None:
                continue
            total = totals[index]
            if total is None:
                total = copy(amount)  # `+=` may change its left side, which must not be an answer.
            else:
                total += amount
            totals[index] = total
