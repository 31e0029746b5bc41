"""What a dashboard was given, and the panels that each kind of source has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from mongoengine import Document

from ..._mongoengine.schema import schema_of
from ...errors import DeclarationError
from ...events import LiveCounter, Rollup, Tail
from .probe import Probe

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
