"""The options that every kind of tracker is declared with."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias  # noqa: TID251

from mongoengine.base import BaseDocument

from .._mongoengine.fields import TrackerField
from .._storage.encoding.format import TrackerFormat
from .._time.periods import whole_number
from .._time.zones import Zone, ZoneLike, zone_of
from ..errors import DeclarationError
from .kind import Kind

# A value whose type only the application knows, such as the argument of its own callback. With any
# narrower type, a type checker would refuse `lambda request: request.user`.
AppDefined: TypeAlias = Any

ZoneFunction = Callable[[BaseDocument], ZoneLike | None]
TimezoneOption = ZoneLike | ZoneFunction | None
MonthStart = int | Callable[[BaseDocument], int | None]
KeepDays = int | Literal["auto"] | None

_MAX_BUFFER_SECONDS = 3600


class TrackerDeclaration(TrackerField):
    """A tracker's kind and its checked options. `track` describes each option.

    This is the field that the model has. Its base adds `name`, and `fmt`, the stored format.
    """

    def __init__(
        self,
        kind: Kind,
        name: str | None,
        timezone: TimezoneOption,
        buffer_seconds: float | None,
        keep_days: KeepDays,
        month_start: MonthStart,
    ) -> None:
        _check_keep_days(keep_days)
        _check_buffer_seconds(buffer_seconds)

        def format_for(attribute: str) -> TrackerFormat:
            stored_name = attribute if name is None else name
            if keep_days == "auto":
                return kind.storage.format(stored_name, kind.auto_keep_days, by_size=True)
            return kind.storage.format(stored_name, keep_days, by_size=False)

        super().__init__(format_for, kind.storage)
        self.kind = kind
        self.buffer_seconds = buffer_seconds
        self.month_start = month_start if callable(month_start) else checked_month_day(month_start)
        # A tracker has a fixed zone, or a function that gives each document's zone, or neither.
        self.zone: Zone | None = None
        self.zone_function: ZoneFunction | None = None
        if callable(timezone):
            self.zone_function = timezone
        elif timezone is not None:
            self.zone = zone_of(timezone)


def checked_month_day(value: int) -> int:
    return whole_number(value, "month_start", 1, 31)


def _check_keep_days(days: KeepDays) -> None:
    if days in (None, "auto"):
        return
    if type(days) is not int or days < 1:
        raise DeclarationError(f"keep_days must be 'auto', None or at least 1, not {days!r}.")


def _check_buffer_seconds(seconds: float | None) -> None:
    if seconds is None:
        return
    if type(seconds) not in (int, float) or not 0 < seconds <= _MAX_BUFFER_SECONDS:
        raise DeclarationError(
            f"buffer_seconds must be None, or above 0 and at most {_MAX_BUFFER_SECONDS}, "
            f"not {seconds!r}."
        )
