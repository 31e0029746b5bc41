"""The answer of `consume`, and the periods that its limits are for."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._time.periods import period_at
from .._time.spans import FOREVER, Span
from .._time.zones import Zone
from ..errors import UsageError

_PERIODS = ("hour", "day", "week", "month", "year", "total")


@dataclass(frozen=True)
class Quota:
    """True if the call was allowed."""

    allowed: bool
    remaining: Any
    """The least room left under any limit, never below 0. `None` without limits."""
    resets_at: datetime | None
    """When that limit's period ends, or the last of those that refused. `None` for `total`."""
    repeat: bool = False
    """Whether it was allowed because its `once` key had been, and so counted nothing."""

    def __bool__(self) -> bool:
        return self.allowed


def check_periods(limits: Mapping[str, Any]) -> None:
    if unknown := [name for name in limits if name not in _PERIODS]:
        raise UsageError(f"consume() has no period {unknown[0]!r}. Use {', '.join(_PERIODS)}.")
    if not limits:
        raise UsageError("consume() needs a limit, such as day=1000. To only count, use add().")


def period_span(name: Any, instant: int, zone: Zone, month_start: int | None) -> Span:
    if name == "total":
        return FOREVER
    return period_at(instant, name, zone, month_start)


def quota(state: str, asked: Any, rooms: Mapping[Span, Any], zone: Zone) -> Quota:
    """`rooms` is each period's limit less what it holds now."""
    allowed = state != "declined" and (state != "looked" or all(r >= 0 for r in rooms.values()))
    if not rooms:
        return Quota(allowed, None, None, state == "repeat")
    least = min(rooms.values())
    deciding = [
        span for span, room in rooms.items() if room == least or (not allowed and room < asked)
    ]
    end = max(span.end for span in deciding)
    resets_at = None if end == FOREVER.end else zone.moment(end)
    return Quota(allowed, max(least, least - least), resets_at, state == "repeat")
