"""The sources that a dashboard was given, and the panels of them that one request may see.

The application's `scope` function is applied here and nowhere else. The other modules read data
only through the `Panel`s that `panels_in_scope` returns, so they cannot leave the scope.
"""

import logging
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from mongoengine import Document, QuerySet
from werkzeug.exceptions import InternalServerError, ServiceUnavailable

from ..._api.options import AppDefined
from ..._mongoengine.connections import client_of
from ..._mongoengine.pinning import alias_of
from ..._mongoengine.schema import schema_of, trackers_in
from ..._mongoengine.selecting import scope_of, without_filter
from ..._results.day import Day
from ..._results.series import Series
from ..._time.settings import use_timezone
from ..._time.zones import Zone
from ...errors import DeclarationError, UsageError
from ...events import LiveCounter, Rollup, ScopedTail, Tail
from .._requests.mounting import FrameworkRequest
from .._website import Website
from .outages import OUTAGE_MESSAGE, Probe, is_outage

# What `dashboard()` takes as a source.
Showable = type[Document] | Rollup | Website | Tail | LiveCounter
# The application's function from a request and a source to what is shown of that source. It knows
# which sources it was written for, so a narrower type for the source would only get in its way.
ScopeFunction = Callable[[FrameworkRequest, AppDefined], object]
# How a panel looks. It is also the CSS class of the panel's element.
Style = Literal["report", "website", "live", "tail"]

_MAX_LIVE_MINUTES = 60

_log = logging.getLogger("mongoengine_tracking")


@dataclass(frozen=True)
class Panel:
    """One tracker, website, tail or live counter, limited to what one request may see."""

    # What the panel reads: the dashboard's source, or the replacement that the scope returned.
    source: Showable | ScopedTail
    # The documents of a model that are in scope. `None` means all of them, or that it is no model.
    queryset: QuerySet | None
    # The names of the source and of the tracker in an address. A website, a tail or a live counter
    # has "" as its tracker.
    name: str
    tracker: str
    style: Style
    refresh_seconds: int
    probe: Probe  # Panels of one source share a probe if they read through the same connection.

    def read_cheaply(self) -> None:
        """Make the smallest read that shows whether the panel's database answers."""
        source = self.source
        if isinstance(source, LiveCounter):
            source.last_minutes(1)
        elif isinstance(source, Rollup):
            _ = source.total.today
        elif isinstance(source, Website):
            _ = source.views.today
        elif isinstance(source, Tail | ScopedTail):
            _whole_tail(source).scoped("").last(0)
        else:
            documents = source.objects if self.queryset is None else without_filter(self.queryset)
            documents(__raw__={"_id": None}).first()

    @property
    def title(self) -> str:
        if isinstance(self.source, Website):
            return self.source.domain
        is_rollup_total = isinstance(self.source, Rollup) and self.tracker == "total"
        words = self.name if is_rollup_total else f"{self.name} {self.tracker}"
        return words.replace("_", " ").replace("-", " ").strip()


@dataclass(frozen=True)
class DashboardSource:
    """One argument of `dashboard()`, with what its panels have in common."""

    given: Showable
    name: str  # It is unique within the dashboard.
    style: Style
    refresh_seconds: int
    # A scope may give each customer another connection, so there is a probe for each connection.
    probes: dict[Hashable, Probe] = field(default_factory=dict)

    def panels(self, shown: Showable | ScopedTail, queryset: QuerySet | None = None) -> list[Panel]:
        """Return the panels for `shown`, which is `given` or the scope's replacement for it."""
        if isinstance(shown, Rollup):
            trackers = ["total", *shown.uniques]
        elif isinstance(shown, type):
            trackers = list(schema_of(shown).trackers)
        else:
            trackers = [""]
        name = self.name
        if isinstance(shown, Website) and shown is not self.given:
            name = shown.domain  # The domain of `given` may be another customer's.
        probe = self.probes.setdefault(_connection_of(shown, queryset), Probe(self.name))
        return [
            Panel(shown, queryset, name, tracker, self.style, self.refresh_seconds, probe)
            for tracker in trackers
        ]


def _connection_of(shown: Showable | ScopedTail, queryset: QuerySet | None) -> Hashable:
    """Return a key for the connection that a panel reads through. This does no I/O."""
    if queryset is not None:  # A queryset does not know its alias.
        return id(client_of(queryset))
    if isinstance(shown, Tail | ScopedTail):
        return _whole_tail(shown).alias
    if isinstance(shown, Website):
        return alias_of(shown.live._model)
    return alias_of(shown if isinstance(shown, type) else shown._model)


def _whole_tail(tail: Tail | ScopedTail) -> Tail:
    return tail._tail if isinstance(tail, ScopedTail) else tail


def describe_sources(arguments: Iterable[Showable]) -> list[DashboardSource]:
    """Check the sources of a dashboard. A name that repeats gets a number, as in "Page-2"."""
    by_name: dict[str, DashboardSource] = {}
    for given in arguments:
        own_name = _name_of(given)
        name = own_name
        number = 1
        while name in by_name:
            number += 1
            name = f"{own_name}-{number}"
        by_name[name] = _describe(given, name)
    return list(by_name.values())


def _name_of(given: object) -> str:
    if isinstance(given, LiveCounter | Tail | Rollup):
        return given.name
    if isinstance(given, Website):
        return given.domain
    if isinstance(given, type) and issubclass(given, Document) and schema_of(given).trackers:
        return given.__name__
    raise DeclarationError(
        "A dashboard shows tracked models, websites, rollups, tails and live counters, "
        f"not {given!r}."
    )


def _describe(given: Showable, name: str) -> DashboardSource:
    """Choose a source's style, and how often its panels refresh."""
    if isinstance(given, LiveCounter):
        return DashboardSource(given, name, "live", refresh_seconds=2)
    if isinstance(given, Tail):
        return DashboardSource(given, name, "tail", refresh_seconds=2)
    if isinstance(given, Website):
        return DashboardSource(given, name, "website", refresh_seconds=10)
    if isinstance(given, Rollup):
        return DashboardSource(given, name, "report", refresh_seconds=10)
    return DashboardSource(given, name, "report", refresh_seconds=60)


def recent_minutes(live: LiveCounter, zone: Zone) -> Series[Day]:
    """Return the minutes that a live counter's panel shows, with their times in a zone."""
    with use_timezone(zone.info):
        return live.last_minutes(min(live.minutes, _MAX_LIVE_MINUTES))


def show_everything(request: object, source: object) -> object:
    """The default `scope`, which shows all of every source."""
    return source


def panels_in_scope(
    sources: list[DashboardSource], scope: ScopeFunction, request: FrameworkRequest
) -> list[Panel]:
    """Call `scope` for each source, and return the panels that the request may see.

    An error in `scope` may mention another customer, so its text goes only to the log.
    """
    panels = []
    for source in sources:
        try:
            panels += _scoped_panels(source, scope(request, source.given))
        except Exception as error:
            _log.exception("The dashboard's scope() failed for %s.", source.name)
            if is_outage(error):
                raise ServiceUnavailable(OUTAGE_MESSAGE) from error
            raise InternalServerError(
                "The dashboard's scope() failed, so nothing is shown. "
                "The server's log has the cause."
            ) from error
    return panels


def _scoped_panels(source: DashboardSource, shown: object) -> list[Panel]:
    """Return a source's panels. `shown` is what `scope` returned for the source."""
    given = source.given
    if shown is None:
        return []
    if shown is given:
        return source.panels(given)
    if isinstance(given, type):
        _check_queryset(given, shown)
        return source.panels(given, queryset=shown)

    allowed_classes: tuple[type[Tail | ScopedTail | Rollup | Website | LiveCounter], ...]
    if isinstance(given, Tail):
        allowed_classes = (Tail, ScopedTail)
    elif isinstance(given, Rollup):
        allowed_classes = (Rollup,)
    elif isinstance(given, Website):
        allowed_classes = (Website,)
    else:
        allowed_classes = (LiveCounter,)
    if not isinstance(shown, allowed_classes):
        names = " or a ".join(allowed.__name__ for allowed in allowed_classes)
        raise UsageError(
            f"scope() returned a {type(shown).__name__} for {source.name}. Return a {names} "
            "that holds only what this visitor may see, or None to hide it."
        )
    return source.panels(shown)


def _check_queryset(model: type[Document], shown: object) -> None:
    """Refuse what `scope` returned for a model, unless it is an unsliced queryset of the model."""
    name = model.__name__
    try:
        selection = scope_of(model, shown, trackers_in(model)[0].fmt).selection
    except UsageError:
        raise UsageError(
            f"scope() returned a {type(shown).__name__} that is no queryset of {name}. Return "
            f"{name}.objects(...), {name} itself to show all of it, or None to hide it."
        ) from None
    # MongoEngine applies every filter before the slice, even a filter that is added later. So
    # opening a document by its id could reach a document outside the slice.
    if selection is not None and selection.is_slice:
        raise UsageError(
            f"scope() returned a slice of {name}. Return a queryset without skip or limit, "
            f"such as {name}.objects(pk__in=ids)."
        )
