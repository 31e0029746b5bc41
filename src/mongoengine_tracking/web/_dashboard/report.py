"""One tracker, narrowed to the document, the key and the days that an address names."""

from functools import cached_property
from typing import Any

from werkzeug.exceptions import NotFound

from mongoengine_tracking.events import Rollup

from . import documents
from .address import DOCUMENTS, Address
from .clock import this_hour, zone_name, zone_named
from .kinds import kind_of
from .period import DAY, period_of
from .sources import Panel
from .wording import Figure, days_text, spelled


class Report:
    def __init__(self, panel: Panel, address: Address) -> None:
        self.panel, self.address = panel, address
        self.document = self.queryset = own_zone = None
        source = panel.source
        self._declared = getattr(source, panel.tracker)
        if isinstance(source, Rollup):
            self.kind = kind_of("counter" if panel.tracker == "total" else "unique")
            self.aggregates = list(source.dimensions)
            own_zone = source.total.last_hours(1).dates[0].tzinfo  # type: ignore[attr-defined]
        else:
            self.kind = kind_of(self._declared.kind, self._declared.percentile)
            self.aggregates = list(source.aggregate_fields)
            self.queryset = source.objects.with_tracking(days=1)
            if address.id:
                self.queryset = self.queryset(documents.with_id(source, address.id))
                self.document = self.queryset.first()
            if callable(own_zone := self._declared.timezone):
                own_zone = None if self.document is None else own_zone(self.document)

        if address.id and self.document is None:
            raise NotFound("There is no such document. It may have been deleted.")
        if address.per and address.per not in self.aggregates:
            raise NotFound(f"{panel.name} has no such breakdown.")
        chosen = zone_named(address.zone)
        self.period = period_of(address, this_hour(chosen or own_zone))
        self.in_own_zone = not chosen and zone_name(self.period.now) != zone_name(this_hour())

    def tracker(self, queryset: Any = None) -> Any:
        """Return the readers for these documents, or for some of them, under the open key."""
        whole = self._declared
        if self.queryset is not None:
            whole = whole.across(self.queryset if queryset is None else queryset)
        whole = whole.in_zone(self.period.now.tzinfo)
        return getattr(whole, self.address.per)(self.address.key) if self.address.per else whole

    @property
    def lists(self) -> list[str]:
        """The rankings that apply. Keys of two aggregates are not counted together."""
        many = self.queryset is not None and self.document is None
        return [DOCUMENTS] * many + ([] if self.address.per else self.aggregates)

    @cached_property
    def days(self) -> Any:
        return self.tracker().on(self.period.first, self.period.last)

    @cached_property
    def earlier_days(self) -> Any:
        return self.tracker().between(*self.period.earlier)

    @property
    def earlier_text(self) -> str:
        start, end = self.period.earlier
        if end.hour:
            return f"{days_text(start.date(), end.date())}, until {end:%H:%M}"
        return days_text(start.date(), end.date() - DAY)

    def figures(self) -> dict[str, Figure]:
        """Return the headline figures by their labels, the main one first."""
        kind, today = self.kind, self.period.now.date()
        if not kind.counts:
            return {spelled(name): measure(self.days) for name, measure in kind.measures.items()}
        current = self.days[-1:] if self.period.last == today else self.tracker().last_days(1)
        figures = {"In this range": kind.figure(self.days), "Today": kind.figure(current)}
        return figures | ({"All time": self.tracker().sum} if kind.all_time else {})
