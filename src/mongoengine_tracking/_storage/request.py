"""What a reader asks of the stored data, and what each document, row or run of slots answers."""

from collections.abc import Container, Sequence
from typing import Any, Literal, NamedTuple

from .._results.timeline import Amount, Timeline, TimelineSum
from .._time.spans import ALL_DAYS, DAY, HOUR, Span

End = Literal["first", "last"]


class Request:
    """The slots and the totals that a reader wants. Nothing else is fetched or decoded.

    Args:
        slots: A span whose slots are wanted one by one, as a timeline.
        sub_hour: Whether the slots within each hour of that span must be told apart. If not, a
            timeline may have one slot for each hour, except on a day when a total cuts an hour.
        totals: Spans of which only the sum is wanted.
        end: With this, a timeline need only hold the first, or the last, hour that has data.
        empty_groups: Whether a document or a key must answer even if it has nothing.
        in_order: Whether documents must answer in the order of their ids.
    """

    __slots__ = (
        "cut_days",
        "days",
        "empty_groups",
        "end",
        "in_order",
        "slots",
        "spans",
        "sub_hour",
        "totals",
    )

    def __init__(
        self,
        slots: Span | None = None,
        *,
        sub_hour: bool = False,
        totals: Sequence[Span] = (),
        end: End | None = None,
        empty_groups: bool = False,
        in_order: bool = False,
    ) -> None:
        self.slots = slots
        self.sub_hour = sub_hour
        self.totals = totals
        self.end = end
        self.empty_groups = empty_groups
        self.in_order = in_order
        self.spans = tuple(totals) if slots is None else (slots, *totals)
        # The UTC days from the first that is wanted to the last.
        self.days = Span(min(self.spans).start, max(span.end for span in self.spans)).utc_days
        # The UTC days on which a total begins or ends inside an hour.
        self.cut_days = {bound // DAY for span in totals for bound in span if bound % HOUR}

    @property
    def sub_hour_days(self) -> Container[int]:
        """The UTC days on which a timeline must tell the slots within an hour apart."""
        return ALL_DAYS if self.sub_hour else self.cut_days


class Found(NamedTuple):
    """The answer of one document, one row, or some slots of either."""

    # What the read tells documents apart by: an id, the value of a field, or `None`.
    group: Any
    # The row's key, or `None` for a document's own total.
    key: str | None
    # At least the slots that were asked for. It may have others of the same UTC days.
    timeline: Timeline
    # The sum in each of the request's `totals`, which may be `None` if that span has nothing.
    totals: Sequence[Amount | None]


class Merged:
    """The sum of some answers to one request."""

    __slots__ = ("_timeline", "totals")

    def __init__(self, request: Request) -> None:
        self._timeline = TimelineSum()
        self.totals: list[Amount | None] = [None] * len(request.totals)

    @property
    def timeline(self) -> Timeline:
        return self._timeline.result()

    def add(self, found: Found) -> None:
        self._timeline.add(found.timeline)
        totals = self.totals
        for index, amount in enumerate(found.totals):
            if amount is None:
                continue
            if totals[index] is None:
                totals[index] = +amount
            else:
                totals[index] += amount
