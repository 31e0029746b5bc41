"""What a dashboard was given, and the panels that each kind of source has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from mongoengine import Document
from werkzeug.exceptions import InternalServerError, ServiceUnavailable

from ..._mongoengine.schema import schema_of, trackers_in
from ..._mongoengine.selecting import scope_of
from ..._time.settings import use_timezone
from ...errors import DeclarationError, UsageError
from ...events import LiveCounter, Rollup, ScopedTail, Tail
from .address import Address, zone_shown
from .outages import AWAY, Probe, is_outage, log

Form = Literal["report", "live", "tail"]


@dataclass(frozen=True)
class Panel:
    """One tracker, tail or live counter, as far as one request may see it."""

    source: Any
    queryset: Any  # The documents of a model that are in scope, or `None` for all.
    name: str  # The source's, in addresses.
    tracker: str
    form: Form
    refresh_seconds: int
    probe: Probe

    @property
    def title(self) -> str:
        is_total = isinstance(self.source, Rollup) and self.tracker == "total"
        words = self.name if is_total else f"{self.name} {self.tracker}"
        return words.replace("_", " ").replace("-", " ").strip()


@dataclass(frozen=True)
class Source:
    """One argument of `dashboard()`."""

    given: Any
    name: str
    form: Form
    refresh_seconds: int
    probe: Probe

    def panels(self, shown: Any, queryset: Any = None) -> list[Panel]:
        """Return the panels of what was given, or of what a scope shows in its place."""
        trackers = [""]
        if isinstance(shown, Rollup):
            trackers = ["total", *shown.uniques]
        elif isinstance(shown, type):
            trackers = list(schema_of(shown).trackers)
        return [
            Panel(shown, queryset, self.name, tracker, self.form, self.refresh_seconds, self.probe)
            for tracker in trackers
        ]


def sources_of(arguments: Iterable[Any]) -> list[Source]:
    """Check what a dashboard was given, and give each source a name of its own."""
    sources: dict[str, Source] = {}
    for given in arguments:
        plain, form, seconds, read = _describe(given)
        name, copies = plain, 1
        while name in sources:
            copies += 1
            name = f"{plain}-{copies}"
        sources[name] = Source(given, name, form, seconds, Probe(name, read))
    return list(sources.values())


def _describe(source: Any) -> tuple[str, Form, int, Callable[[], object]]:
    """Return a source's name, its panels' form and pace, and a cheap read."""
    if isinstance(source, LiveCounter):
        return source.name, "live", 2, lambda: source.last_minutes(1)
    if isinstance(source, Tail):
        return source.name, "tail", 2, lambda: source.scoped("").last(0)
    if isinstance(source, Rollup):
        return source.name, "report", 10, lambda: source.total.today
    is_model = isinstance(source, type) and issubclass(source, Document)
    if is_model and schema_of(source).trackers:
        return source.__name__, "report", 60, lambda: source.objects(__raw__={"_id": None}).first()
    raise DeclarationError(
        f"A dashboard shows tracked models, rollups, tails and live counters, not {source!r}."
    )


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


def minutes(panel: Panel, address: Address) -> Any:
    with use_timezone(zone_shown(address.zone).info):
        return panel.source.last_minutes(min(panel.source.minutes, 60))
