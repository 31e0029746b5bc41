"""The limits that `Counter.consume` is given, and the `Quota` that it returns.

The write itself, which the server declines if it would pass a limit, is in
`_storage/metering/quotas.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from math import inf
from typing import Generic, NamedTuple, cast

from .._results.timeline import Figure, FigureT, Number
from .._storage.metering.quotas import Outcome
from .._time.moments import When, bound_of
from .._time.periods import Unit, period_at
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import InputError, UsageError

_PERIODS = ("hour", "day", "week", "month", "year", "total")
# Sums of floats are rounded, so a sum that is this close to a threshold has reached the threshold.
_NEARLY = 1 - Fraction(1, 10**12)


@dataclass(frozen=True)
class Usage(Generic[FigureT]):
    """How much of one limit is used after a call to `consume`, such as `quota["month"]`.

    A limit of `None` is not measured, so its `used`, `limit`, `remaining` and `resets_at` are
    all `None`.
    """

    used: FigureT | None = None
    """The amount that the limit's period holds."""
    limit: FigureT | None = None
    """The limit that the call gave."""
    remaining: FigureT | None = None
    """The room that is left under the limit. It is never below 0."""
    resets_at: datetime | None = None
    """When the period ends, or `None` if the period has no end."""
    counted: FigureT | int = field(default=0, repr=False)
    """The amount that this call added to `used`."""

    def crossed(self, share: float | Decimal) -> bool:
        """Tell whether this very call took the usage past a share of the limit, to send an alert.

        Args:
            share: A number above 0 and at most 1, such as 0.8.

        Returns:
            `True` if the usage was below that share before the call, and is not below it now. Among
            racing calls, that is true of exactly one. It is `False` for a refused call, for a
            repeated `once` key and for `consume(0)`.

        Raises:
            InputError: The share is out of range.
            UsageError: The share is not a number.

        Examples:
            >>> [account.calls.consume(4, day=10)["day"].crossed(0.8) for _ in range(3)]
            [False, True, False]
        """
        if isinstance(share, bool) or not isinstance(share, int | float | Decimal | Fraction):
            raise UsageError(f"crossed() takes a share of the limit, such as 0.8, not {share!r}.")
        if not 0 < float(share) <= 1:
            raise InputError(f"A share is above 0 and at most 1, such as 0.8, not {share}.")
        if not self.counted:
            return False
        threshold = Fraction(str(share)) * Fraction(str(self.limit))
        if isinstance(self.used, float):
            threshold *= _NEARLY
        after = Fraction(cast("Figure", self.used))
        before = after - Fraction(cast("Figure", self.counted))
        return before < threshold <= after


@dataclass(frozen=True)
class Quota(Generic[FigureT]):
    """The result of `consume`. It is true if the call was allowed, and false if it was refused.

    Iterating over a quota gives the names of its limits.

    Examples:
        >>> quota = account.calls.consume(5, day=10, month=200)
        >>> bool(quota), quota.remaining, quota["month"].remaining
        (True, 5, 195)
    """

    allowed: bool
    """Whether the call was allowed."""
    remaining: FigureT | None
    """The least room that is left under any limit, never below 0. `None` if no limit applied."""
    resets_at: datetime | None
    """When the period with the least room ends or, after a refusal, when the last of the periods
    that refused ends. It is `None` if that period has no end."""
    repeat: bool = False
    """Whether the call counted nothing because its `once` key was already used. It is allowed."""
    refused_by: tuple[str, ...] = field(default=(), compare=False)
    """The names of the limits that refused the call."""
    limits: Mapping[str, Usage[FigureT]] = field(default_factory=dict, compare=False, repr=False)
    """The `Usage` of each limit that the call gave, by the limit's name."""

    def __bool__(self) -> bool:
        return self.allowed

    def __iter__(self) -> Iterator[str]:
        return iter(self.limits)

    def __getitem__(self, name: str) -> Usage[FigureT]:
        """Get the usage of one limit, as in `quota["month"]`.

        Args:
            name: The name under which the limit was given to `consume`.

        Returns:
            The limit's `Usage`.

        Raises:
            UsageError: The call gave no such limit.
        """
        if name not in self.limits:
            given = ", ".join(map(repr, self.limits))
            raise UsageError(f"This call to consume() gave no limit {name!r}. It gave {given}.")
        return self.limits[name]


class Limit(NamedTuple):
    """A period, and the most that the period may hold."""

    span: Span
    maximum: Number


def check_names(limits: Mapping[str, object], since: When | None, until: When | None) -> None:
    """Refuse a call to `consume` whose keyword arguments do not describe limits."""
    for name in limits:
        if name not in _PERIODS and name != "limit":
            raise UsageError(
                f"consume() has no period {name!r}. Use {', '.join(_PERIODS)}, or limit= with "
                "since=."
            )
    if "limit" not in limits and (since is not None or until is not None):
        raise UsageError(
            "since= and until= give the period of limit=, which is missing. Write "
            "consume(limit=1000, since=start)."
        )
    if since is None and (limits.get("limit") is not None or until is not None):
        raise UsageError(
            "limit= needs since=, the start of its period. For a period of the calendar, use a "
            "name such as month=1000."
        )
    if not limits:
        raise UsageError("consume() needs a limit, such as day=1000. To only count, use add().")


def custom_period(since: When, until: When | None, instant: int, zone: Zone) -> Span:
    """Return the period of `limit=`. It must contain the instant at which the call counts."""
    span = Span(bound_of(since, zone), FOREVER.end if until is None else bound_of(until, zone))
    if span.end <= span.start:
        raise InputError(f"until ({until}) is not after since ({since}). Give a later until.")
    if not span.start <= instant < span.end:
        period = f"from {since}" if until is None else f"from {since} until {until}"
        raise InputError(
            f"This call would count at {zone.moment(instant)}, outside its period {period}. "
            "Give the period that holds that time."
        )
    return span


def resolve_limits(
    given: Mapping[str, object],
    instant: int,
    zone: Zone,
    custom_span: Span | None,
    month_start: Callable[[], int],
    check_number: Callable[[object], Number],
) -> dict[str, Limit | None]:
    """Find the period of each limit that `consume` was given. An unlimited period is `None`.

    `month_start` is a function because it may have to load the document.
    """
    limits: dict[str, Limit | None] = {}
    for name, value in given.items():
        if value is None or value == inf:
            limits[name] = None
            continue
        if name == "limit":
            assert custom_span is not None
            span = custom_span
        elif name == "total":
            span = FOREVER
        elif name == "month":
            span = period_at(instant, "month", zone, month_start())
        else:
            span = period_at(instant, cast("Unit", name), zone, 1)
        limits[name] = Limit(span, check_number(value))
    return limits


def tightest_by_period(limits: Mapping[str, Limit | None]) -> dict[Span, Number]:
    """Return the most that each period may hold. Two limits can have the same period."""
    maximums: dict[Span, Number] = {}
    for limit in limits.values():
        if limit is not None:
            maximums[limit.span] = min(limit.maximum, maximums.get(limit.span, limit.maximum))
    return maximums


def quota_of(
    outcome: Outcome,
    amount: Number,
    limits: Mapping[str, Limit | None],
    zone: Zone,
    plain: Callable[[Figure], Figure],
) -> Quota[Figure]:
    """Describe the outcome of consuming an amount. `plain` converts each number for the user."""
    state = outcome.state
    counted = plain(amount) if state == "applied" else 0
    usages: dict[str, Usage[Figure]] = {}
    rooms: list[tuple[Number, int]] = []  # For each limit: the room left, and its period's end.
    refusals: dict[str, int] = {}  # For each limit that refused the call: its period's end.
    for name, limit in limits.items():
        if limit is None:
            usages[name] = Usage()
            continue
        used = outcome.used[limit.span]
        room = limit.maximum - used
        end = limit.span.end
        usages[name] = Usage(
            used=plain(used),
            limit=plain(limit.maximum),
            remaining=plain(_not_below_zero(room)),
            resets_at=_end_as_datetime(end, zone),
            counted=counted,
        )
        rooms.append((room, end))
        if state in ("declined", "checked") and used + amount > limit.maximum:
            refusals[name] = end

    remaining = resets_at = None
    if rooms:
        least_room = min(room for room, _ in rooms)
        remaining = plain(_not_below_zero(least_room))
        tightest_ends = [end for room, end in rooms if room == least_room]
        resets_at = _end_as_datetime(max([*tightest_ends, *refusals.values()]), zone)
    return Quota(
        allowed=state != "declined" and not refusals,
        remaining=remaining,
        resets_at=resets_at,
        repeat=state == "repeat",
        refused_by=tuple(refusals),
        limits=usages,
    )


def _not_below_zero(number: Number) -> Number:
    return max(number, number - number)  # Subtracting gives a zero of the number's own type.


def _end_as_datetime(instant: int, zone: Zone) -> datetime | None:
    return None if instant == FOREVER.end else zone.moment(instant)
