"""The answer of `consume`, and the periods that its limits are for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from .._results.timeline import Number
from .._storage.metering.quotas import Outcome
from .._time.moments import When, bound_of
from .._time.periods import period_at
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import InputError, UsageError

_PERIODS = ("hour", "day", "week", "month", "year", "total")
# Sums of floats are rounded, so a sum this close to a threshold has reached the threshold.
_NEARLY = 1 - Fraction(1, 10**12)


class Limit(NamedTuple):
    """The most that one period may hold."""

    span: Span
    most: Number


@dataclass(frozen=True)
class Usage:
    """How much of one limit is used, after a call to `consume`. See `Quota`.

    A limit of `None` is not measured, so then every field is `None`.
    """

    used: Any = None
    """What the limit's period holds."""
    limit: Any = None
    remaining: Any = None
    """The room left under the limit, never below 0."""
    resets_at: datetime | None = None
    """When the period ends, or `None` if it never does."""
    counted: Any = field(default=0, repr=False)
    """What this call has added to `used`."""

    def crossed(self, share: float | Decimal) -> bool:
        """Return whether this very call took usage from below a share of the limit to that or more.

        Args:
            share: A number above 0 and up to 1, such as 0.8.

        Returns:
            True for one call among any that race. False for a refusal, a repeat and `consume(0)`.

        Example:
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
        used = Fraction(self.used)
        return used - Fraction(self.counted) < threshold <= used


@dataclass(frozen=True)
class Quota:
    """The answer of `consume`, which is true if the call was allowed.

    Example:
        >>> quota = account.calls.consume(5, day=10, month=200)
        >>> bool(quota), quota.remaining, quota["month"].used
        (True, 5, 120)
    """

    allowed: bool
    remaining: Any
    """The least room left under any limit, never below 0. `None` without limits."""
    resets_at: datetime | None
    """When that limit's period ends, or the last of those that refused. `None` for `total`."""
    repeat: bool = False
    """Whether it was allowed because its `once` key had been, and so counted nothing."""
    refused_by: tuple[str, ...] = field(default=(), compare=False)
    """The names of the limits that refused the call."""
    limits: Mapping[str, Usage] = field(default_factory=dict, compare=False, repr=False)
    """Each limit that the call gave, by its name."""

    def __bool__(self) -> bool:
        return self.allowed

    def __iter__(self) -> Iterator[str]:
        """Yield the names of the limits."""
        return iter(self.limits)

    def __getitem__(self, name: str) -> Usage:
        """Return the usage of one limit, by the name that `consume` was given, such as "month"."""
        if name not in self.limits:
            given = ", ".join(map(repr, self.limits))
            raise UsageError(f"This call to consume() gave no limit {name!r}. It gave {given}.")
        return self.limits[name]


def check_names(names: Mapping[str, object], since: When | None, until: When | None) -> None:
    if unknown := [name for name in names if name not in (*_PERIODS, "limit")]:
        raise UsageError(
            f"consume() has no period {unknown[0]!r}. Use {', '.join(_PERIODS)}, or limit= with "
            "since=."
        )
    if "limit" not in names and (since is not None or until is not None):
        raise UsageError(
            "since= and until= give the period of limit=, which is missing. Write "
            "consume(limit=1000, since=start)."
        )
    if since is None and (names.get("limit") is not None or until is not None):
        raise UsageError(
            "limit= needs since=, the start of its period. For a period of the calendar, use a "
            "name such as month=1000."
        )
    if not names:
        raise UsageError("consume() needs a limit, such as day=1000. To only count, use add().")


def period_span(name: Any, instant: int, zone: Zone, month_start: int | None) -> Span:
    if name == "total":
        return FOREVER
    return period_at(instant, name, zone, month_start)


def own_span(since: When, until: When | None, instant: int, zone: Zone) -> Span:
    """Return the period of `limit=`, which has to hold the instant that is counted in."""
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


def quota(
    outcome: Outcome,
    asked: Number,
    limits: Mapping[str, Limit | None],
    zone: Zone,
    plain: Callable[[Number], Any],
) -> Quota:
    """Return the answer of a call that asked for an amount. `plain` gives a number to the user."""
    state = outcome.state
    counted = plain(asked) if state == "applied" else 0
    usages: dict[str, Usage] = {}
    rooms: list[tuple[Number, int]] = []  # Each limit less what is used, and its period's end.
    refusals: dict[str, int] = {}  # The ends of the periods that refused.
    for name, limit in limits.items():
        if limit is None:
            usages[name] = Usage()
            continue
        used, end = outcome.used[limit.span], limit.span.end
        room = limit.most - used
        remaining = plain(_not_below_zero(room))
        usages[name] = Usage(plain(used), plain(limit.most), remaining, _end(end, zone), counted)
        rooms.append((room, end))
        if state in ("declined", "looked") and used + asked > limit.most:
            refusals[name] = end

    remaining = resets_at = None
    if rooms:
        least = min(room for room, _ in rooms)
        remaining = plain(_not_below_zero(least))
        deciding = [end for room, end in rooms if room == least]
        resets_at = _end(max([*deciding, *refusals.values()]), zone)
    allowed = state != "declined" and not refusals
    return Quota(allowed, remaining, resets_at, state == "repeat", tuple(refusals), usages)


def _not_below_zero(number: Number) -> Number:
    return max(number, number - number)  # The zero has the number's own type.


def _end(instant: int, zone: Zone) -> datetime | None:
    return None if instant == FOREVER.end else zone.moment(instant)
