"""Filters for the readers that take arguments: `{{ page.visits|last_days:30|sparkline }}`."""

from collections.abc import Callable
from typing import Any

from django import template

from ..errors import UsageError

register = template.Library()


def _filter(name: str, takes: str, call: Callable[..., Any]) -> None:
    """Register a filter that passes the reader of its name, and its own argument, to `call`."""

    def apply(value: Any, argument: Any = ...) -> Any:
        if isinstance(value, str) or value is None:  # An undefined variable, as Django passes it.
            return ""
        reader = getattr(value, name, None)  # Only once, since a property may query.
        if reader is None:
            raise UsageError(f"The {name} filter takes {takes}, not {value!r:.100}.")
        return call(reader, *([] if argument is ... else [argument]))

    register.filter(name, apply)


def _plain(reader: Any, *arguments: Any) -> Any:
    """Templates often pass numbers as text. Other text is left for the reader to judge."""
    return reader(*(int(a) if isinstance(a, str) and a.isdecimal() else a for a in arguments))


def _on(reader: Any, day: Any) -> Any:
    """Read one day, or a range: a pair, or text like "2026-03-01..2026-03-31"."""
    days = day.split("..", 1) if isinstance(day, str) else day
    return reader(*days) if isinstance(days, list | tuple) else reader(day)


def _top(reader: Any, argument: Any = 10) -> Any:
    """Rank: `top:5` over all time, or `top:"5,7"` for the top 5 of the last 7 days."""
    numbers = str(argument).replace(" ", "").split(",", 1)
    return _plain(lambda n, days=None: reader(n, days=days), *numbers)


_TRACKER, _SERIES = "a tracker", "a series, such as page.visits|last_days:30"
_filter("last_days", _TRACKER, _plain)
_filter("last_hours", _TRACKER, _plain)
_filter("in_zone", _TRACKER, lambda reader, zone: reader(zone or None))
_filter("percentile", "a histogram's day or series", lambda reader, n: reader(float(n)))
_filter("on", _TRACKER, _on)
_filter("by", _SERIES, _plain)
_filter("sparkline", _SERIES, _plain)
_filter("sum", _SERIES, lambda total: total)
_filter("top", "a breakdown, such as page.visits.browsers, or an across()", _top)
