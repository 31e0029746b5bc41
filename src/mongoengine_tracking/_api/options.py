"""The options of `track()` and `gauge()`."""

from collections.abc import Callable
from typing import Any

from .._orm.fields import TrackerField
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import DeclarationError

TimezoneOption = ZoneLike | Callable[[Any], ZoneLike | None] | None

_LONGEST_BUFFER_SECONDS = 3600


class Options(TrackerField):
    """A tracker's field, with its checked options."""

    def __init__(
        self,
        name: str | None,
        *,
        gauge: bool,
        timezone: TimezoneOption,
        buffer_seconds: float | None,
        keep_days: int | None,
    ) -> None:
        if keep_days is not None and (type(keep_days) is not int or keep_days < 1):
            raise DeclarationError(f"keep_days must be None or at least 1, not {keep_days!r}.")
        if buffer_seconds is not None and not (
            type(buffer_seconds) in (int, float) and 0 < buffer_seconds <= _LONGEST_BUFFER_SECONDS
        ):
            raise DeclarationError(
                f"buffer_seconds must be None, or above 0 and at most {_LONGEST_BUFFER_SECONDS}, "
                f"not {buffer_seconds!r}."
            )
        super().__init__(name, gauge=gauge, keep_days=keep_days)
        self.buffer_seconds = buffer_seconds
        self.zone_from = timezone if callable(timezone) else None
        self.zone: Zone | None = None
        if timezone is not None and not callable(timezone):
            self.zone = zone_of(timezone)
