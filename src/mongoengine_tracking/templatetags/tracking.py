"""Filters for the readers that take arguments: `{{ page.visits|last_days:30|sparkline }}`."""

from collections.abc import Callable
from typing import Any

from django import template

register = template.Library()


def _filter(name: str, convert: Callable[[Any], Any] = lambda argument: argument) -> None:
    """Register a filter that calls the reader of its name."""

    def call(value: Any, argument: Any = None) -> Any:
        if isinstance(value, str) or value is None:  # An undefined variable, as Django passes it.
            return ""
        reader = getattr(value, name)
        return reader() if argument is None else reader(convert(argument))

    register.filter(name, call)


def _number(argument: Any) -> Any:
    """Templates often pass numbers as text. Other text is left for the reader to refuse."""
    return int(argument) if isinstance(argument, str) and argument.isdecimal() else argument


for _name in ("last_days", "last_hours", "sparkline"):
    _filter(_name, _number)
for _name in ("by", "in_zone"):
    _filter(_name)


@register.filter  # type: ignore[untyped-decorator]
def on(tracker: Any, day: Any) -> Any:
    """Read one day, or a range: a pair, or text like "2026-03-01..2026-03-31"."""
    if isinstance(tracker, str) or tracker is None:
        return ""
    days = day.split("..", 1) if isinstance(day, str) else day
    return tracker.on(*days) if isinstance(days, list | tuple) else tracker.on(day)


@register.filter  # type: ignore[untyped-decorator]
def top(ranked: Any, argument: Any = 10) -> Any:
    """Rank: `top:5` over all time, or `top:"5,7"` for the top 5 of the last 7 days."""
    if isinstance(ranked, str) or ranked is None:
        return ""
    n, _, days = str(argument).replace(" ", "").partition(",")
    return ranked.top(_number(n), days=_number(days) if days else None)
