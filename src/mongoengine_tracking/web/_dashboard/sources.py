"""The panels that each kind of source has."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mongoengine import Document

from ...errors import DeclarationError
from ...events import LiveCounter, Rollup, Tail
from .probe import Probe


@dataclass(frozen=True)
class Panel:
    source: Any
    name: str  # The source's, in addresses.
    tracker: str
    form: str  # "report", "live" or "tail".
    refresh_seconds: int
    probe: Probe

    @property
    def title(self) -> str:
        is_total = isinstance(self.source, Rollup) and self.tracker == "total"
        words = self.name if is_total else f"{self.name} {self.tracker}"
        return words.replace("_", " ").replace("-", " ").strip()


def panels_of(sources: Iterable[Any]) -> Iterator[Panel]:
    taken = set()
    for source in sources:
        plain, trackers, form, seconds, read = _describe(source)
        name, copies = plain, 1
        while name in taken:
            name = f"{plain}-{(copies := copies + 1)}"
        taken.add(name)
        probe = Probe(name, read)
        yield from (Panel(source, name, tracker, form, seconds, probe) for tracker in trackers)


def _describe(source: Any) -> tuple[str, Iterable[str], str, int, Callable[[], object]]:
    """Return a source's name, its trackers, its panels' form and pace, and a cheap read."""
    if isinstance(source, LiveCounter):
        return source.name, [""], "live", 2, lambda: source.last_minutes(1)
    if isinstance(source, Tail):
        return source.name, [""], "tail", 2, lambda: source.scoped("").last(0)
    if isinstance(source, Rollup):
        trackers = ["total", *source.uniques]
        return source.name, trackers, "report", 10, lambda: source.total.today
    is_model = isinstance(source, type) and issubclass(source, Document)
    if is_model and (trackers := getattr(source, "tracked_fields", [])):
        absent = {"_id": None}
        return (
            source.__name__,
            trackers,
            "report",
            60,
            lambda: source.objects(__raw__=absent).first(),
        )
    raise DeclarationError(
        f"A dashboard shows tracked models, rollups, tails and live counters, not {source!r}."
    )
