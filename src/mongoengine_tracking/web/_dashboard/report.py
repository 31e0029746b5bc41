"""One tracker, narrowed to the document, the key and the days that an address names."""

from typing import Any

from werkzeug.exceptions import NotFound

from ..._api.keys import key_text
from ..._api.kind import Options
from ..._api.read import Read
from ..._time.settings import zone_in_force
from ..._time.zones import zone_of
from ...events import Rollup
from . import documents
from .address import DOCUMENTS, Address
from .period import period_of
from .sources import Panel
from .zones import zone_name, zone_named


class Report:
    def __init__(self, panel: Panel, address: Address) -> None:
        self.panel, self.address = panel, address
        source = panel.source
        self._tracker = getattr(source, panel.tracker)
        options: Options = self._tracker._field
        self.kind = options.kind
        # If so, its all-time figure is cheap.
        self.has_totals = bool(options.fmt.codecs) and options.fmt.codec.has_totals

        self.queryset: Any = None  # A rollup has none.
        self.document = None
        if isinstance(source, Rollup):
            self.aggregates = list(source.dimensions)
        else:
            self.aggregates = list(source.aggregate_fields)
            in_scope = source.objects if panel.queryset is None else panel.queryset
            self.queryset = in_scope.with_tracking(days=1)
            if address.id:
                self.queryset = self.queryset(documents.with_id(source, address.id))
                self.document = self.queryset.first()
        if address.id and self.document is None:
            raise NotFound("There is no such document. It may have been deleted.")
        if address.per and address.per not in self.aggregates:
            raise NotFound(f"{panel.name} has no such breakdown.")

        own_zone = options.zone
        if options.zone_from is not None and self.document is not None:
            named = options.zone_from(self.document)
            own_zone = zone_of(named) if named else None
        chosen = zone_named(address.zone)
        self.period = period_of(address, chosen or own_zone or zone_in_force())
        self.in_own_zone = not chosen and zone_name(self.period.zone) != zone_name(zone_in_force())

    def read(self, queryset: Any) -> Read:
        """Return the read of a rollup, or of some of the documents, under the open key."""
        read: Read = (self._tracker if queryset is None else self._tracker.across(queryset))._read
        if not self.address.per:
            return read
        ns = self.address.per
        return read._replace(ns=ns, keys=(key_text(ns, self.address.key),))

    @property
    def lists(self) -> list[str]:
        """The rankings that apply. Keys of two aggregates are not counted together."""
        many = self.queryset is not None and self.document is None
        return [DOCUMENTS] * many + ([] if self.address.per else self.aggregates)
