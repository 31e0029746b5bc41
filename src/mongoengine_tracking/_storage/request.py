"""What a reader asks of the stored data, and what each document, row or run of slots answers."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple

from .._results.timeline import Amount, Timeline, TimelineSum
from .._time.spans import ALL_DAYS, DAY, FOREVER, HOUR, Span

End = Literal["first", "last"]
Days = range | frozenset[int]


class Request:
    """The slots and the totals that a reader wants. Nothing else is fetched or decoded.

    Args:
        slots: A span whose slots are wanted one by one, as a timeline.
        sub_hour: Whether the slots within each hour of that span must be told apart. If not, a
            timeline may have one slot for each hour, except on a day when a total cuts an hour.
        totals: Spans of which only the sum is wanted.
        end: With this, a timeline need only hold the first, or the last, hour that has data.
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
        # Every span that is read, for its slots or for its total.
        self.spans = tuple(totals) if slots is None else (slots, *totals)
        # The UTC days from the first that is wanted to the last.
        self.days = Span(min(self.spans).start, max(span.end for span in self.spans)).utc_days
        # The UTC days on which a total begins or ends inside an hour.
        self.cut_days = frozenset(edge // DAY for span in totals for edge in span if edge % HOUR)
        # The UTC days on which a timeline must tell the slots within an hour apart.
        self.sub_hour_days: Days = ALL_DAYS if sub_hour else self.cut_days


EVERY_SLOT = Request(FOREVER, sub_hour=True)


class Answer(NamedTuple):
    """The answer of one document, one row, or some slots of either."""

    # What the read tells documents apart by: an id, the value of a field, or `None`.
    group: Any
    # The row's key, or `None` for a document's own total.
    key: str | None
    # At least the slots that were asked for. It may have others of the same UTC days.
    timeline: Timeline
    # The sum in each of the request's `totals`, which may be `None` if that span has nothing.
    totals: Sequence[Amount | None]
    # The row as it is stored. The row of a pair has another aggregate's key as well.
    row: tuple[str, str] | None = None


class AnswerSum:
    """The sum of some answers to one request."""

    __slots__ = ("_timeline", "totals")

    def __init__(self, request: Request, answers: Iterable[Answer] = ()) -> None:
        self._timeline = TimelineSum()
        self.totals: list[Amount | None] = [None] * len(request.totals)
        for found in answers:
            self.add(found)

    @property
    def timeline(self) -> Timeline:
        return self._timeline.result()

    def add(self, found: Answer) -> None:
        self._timeline.add(found.timeline)
        totals = self.totals
        for index, amount in enumerate(found.totals):
            if amount is None:
                continue
            if totals[index] is None:
                totals[index] = copy(amount)
            else:
                totals[index] += amount
