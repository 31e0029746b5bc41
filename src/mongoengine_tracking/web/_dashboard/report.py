"""One tracker, narrowed to the document, the keys and the days that an address names."""

from collections.abc import Sequence
from typing import Any

from werkzeug.exceptions import NotFound

from ..._api.options import TrackerOptions
from ..._api.read import Read
from ..._mongoengine.schema import schema_of
from ..._mongoengine.selecting import narrowed
from ..._storage.request import Request
from ..._time.settings import zone_in_force
from ...events import Rollup
from . import documents
from .address import DOCUMENTS, Address
from .period import ALL_TIME, MONTHS, Period, period_of
from .sources import Panel
from .zones import zone_name, zone_named


class Report:
    def __init__(self, panel: Panel, address: Address) -> None:
        self.panel, self.address = panel, address
        tracker = getattr(panel.source, panel.tracker)
        self._options: TrackerOptions = tracker._options
        self.kind = self._options.kind
        # If so, its all-time figure is cheap.
        self.has_totals = bool(self._options.fmt.codecs) and self._options.fmt.codec.has_totals

        self.queryset: Any = None  # A rollup has none.
        self.document = None
        self._in_scope = self._reader = tracker
        if not isinstance(panel.source, Rollup):
            queryset = panel.source.objects if panel.queryset is None else panel.queryset
            self.queryset = queryset.with_tracking(days=1)
            self._in_scope = self._reader = tracker.across(self.queryset)
            if address.id:
                self.queryset = narrowed(self.queryset, documents.with_id(panel.source, address.id))
                self.document = self.queryset.first()
                self._reader = tracker.across(self.queryset)
        if address.id and self.document is None:
            raise NotFound("There is no such document. It may have been deleted.")
        self.label = None if self.document is None else documents.label(self.document)

        self._schema = schema_of(self.read().source.model)
        for opened, (name, key) in enumerate(address.open_keys):
            if name not in self._aggregates_within(address.open_keys[:opened]):
                raise NotFound(f"{panel.name} has no such breakdown.")
            self._reader = getattr(self._reader, name)(key)

        self.notes: list[str] = []  # How its calendar differs from that of the page.
        self.period = self._own_period()

    def read(self, aggregate: str | None = None) -> Read:
        """Return the read of what is open, or of each key that an aggregate has within that."""
        reader = self._reader if aggregate is None else getattr(self._reader, aggregate)
        read: Read = reader._read
        return read

    @property
    def lists(self) -> list[str]:
        """The rankings that apply."""
        aggregates = self._aggregates_within(self.address.open_keys)
        if self.queryset is not None and self.document is None:
            return [DOCUMENTS, *aggregates]
        return aggregates

    def unused_aggregate(self) -> str | None:
        """Return an open aggregate under which this tracker has no key at all, in any range."""
        request = Request(totals=[self.period.comparison.current])
        for name, _ in self.address.open_keys:
            every_key: Read = getattr(self._in_scope, name)._read._replace(with_empty=True)
            if next(iter(every_key.find(request)), None) is None:
                return name
        return None

    def _aggregates_within(self, keys: Sequence[tuple[str, str]]) -> list[str]:
        """Return the aggregates that break some open keys down further. Only pairs are stored."""
        if not keys:
            return list(self._schema.aggregates)
        if len(keys) == 1:
            return self._schema.crossed_with(keys[0][0])
        return []

    def _own_period(self) -> Period:
        """Return the range in the zone and the months of the tracker, or of the open document."""
        if self.document is None:
            own_zone, month_start = self._options.zone, self.read().source.month_start()
        else:
            source = getattr(self.document, self.panel.tracker)._read.source
            own_zone, month_start = source.declared_zone(), source.month_start()
        chosen = zone_named(self.address.zone)
        zone = chosen or own_zone or zone_in_force()
        period = period_of(self.address, zone, month_start or 1)
        if period.preset == ALL_TIME and (began := self._reader.in_zone(zone.info).first_date):
            period = period_of(self.address, zone, month_start or 1, began.date())

        if not chosen and zone_name(zone) != zone_name(zone_in_force()):
            self.notes.append(f"{period.heading}, this tracker's own zone")
        if period.preset in MONTHS or period.by == "month":
            if month_start is None:
                self.notes.append("By the calendar month. Open a document to see its own month.")
            elif month_start != 1:
                self.notes.append(f"{period.heading}, in months that start on day {month_start}")
        return period
