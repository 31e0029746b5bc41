"""Which panels a request may see. All that the dashboard reads, it reads through those panels."""

from collections.abc import Callable
from typing import Any

from werkzeug.exceptions import InternalServerError, ServiceUnavailable

from ..._mongoengine.schema import trackers_in
from ..._mongoengine.selecting import scope_of
from ...errors import UsageError
from ...events import LiveCounter, Rollup, ScopedTail, Tail
from .probe import AWAY, is_outage, log
from .sources import Panel, Source

# The application's function, from a request and a source to what is shown of that source.
ScopeFunction = Callable[[Any, Any], object]


def everything(request: object, source: object) -> object:
    """The scope of a dashboard that was given none."""
    return source


def panels_in_scope(sources: list[Source], scope: ScopeFunction, request: object) -> list[Panel]:
    """Ask `scope` about each source. Its error may name anyone, so only the log gets that."""
    panels = []
    for source in sources:
        try:
            panels += _panels(source, scope(request, source.given))
        except Exception as error:
            log.exception("The dashboard's scope() failed for %s.", source.name)
            if is_outage(error):
                raise ServiceUnavailable(AWAY) from error
            raise InternalServerError(
                "The dashboard's scope() failed, so nothing is shown. "
                "The server's log has the cause."
            ) from error
    return panels


def _panels(source: Source, shown: object) -> list[Panel]:
    given = source.given
    if shown is None:
        return []
    if shown is given:
        return source.panels(given)
    if isinstance(given, type):
        _check_queryset(given, shown)
        return source.panels(given, queryset=shown)

    allowed: tuple[type, ...] = (Tail, ScopedTail)
    if not isinstance(given, Tail):
        allowed = (Rollup,) if isinstance(given, Rollup) else (LiveCounter,)
    if not isinstance(shown, allowed):
        names = " or a ".join(each.__name__ for each in allowed)
        raise UsageError(
            f"scope() returned a {type(shown).__name__} for {source.name}. Return a {names} "
            "that holds only what this visitor may see, or None to hide it."
        )
    return source.panels(shown)


def _check_queryset(model: type, shown: object) -> None:
    name = model.__name__
    try:
        selection = scope_of(model, shown, trackers_in(model)[0].fmt).selection
    except UsageError:
        raise UsageError(
            f"scope() returned a {type(shown).__name__} that is no queryset of {name}. Return "
            f"{name}.objects(...), {name} itself to show all of it, or None to hide it."
        ) from None
    # MongoEngine applies a later filter before the slice, so an id could reach past the slice.
    if selection is not None and selection.is_slice:
        raise UsageError(
            f"scope() returned a slice of {name}. Return a queryset without skip or limit, "
            f"such as {name}.objects(pk__in=ids)."
        )
