"""One tracker, narrowed to the document, the keys and the days that an address names."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from inspect import getattr_static
from typing import Any

from mongoengine import StringField, ValidationError
from mongoengine.base import BaseField
from werkzeug.exceptions import NotFound

from ..._api.kind import TrackerOptions
from ..._api.read import Read
from ..._mongoengine.schema import schema_of
from ..._mongoengine.selecting import narrowed
from ..._storage.documents import Doc
from ..._storage.request import Request
from ..._time.settings import zone_in_force
from ...events import Rollup
from .address import ALL_TIME, DOCUMENTS, MONTHS, Address, Period, period_of, zone_name, zone_named
from .sources import Panel


class Report:
    def __init__(self, panel: Panel, address: Address) -> None:
        self.panel, self.address = panel, address
        tracker = getattr(panel.source, panel.tracker)
        self._options: TrackerOptions = tracker._field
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
                self.queryset = narrowed(self.queryset, with_id(panel.source, address.id))
                self.document = self.queryset.first()
                self._reader = tracker.across(self.queryset)
        if address.id and self.document is None:
            raise NotFound("There is no such document. It may have been deleted.")
        self.label = None if self.document is None else label(self.document)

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


_USUAL_NAMES = ("name", "title", "slug", "url", "path", "label", "username", "email")
_SECRET = re.compile("password|secret|token|hash|api_?key", re.IGNORECASE)


def label(document: Any) -> str:
    """Return a document's own text, or else a field that names it, or else its class and id."""
    model: Any = type(document)
    with suppress(Exception):  # It is the user's code.
        # MongoEngine's own text is the same for every document.
        if (text := str(document)).strip() and text != f"{model.__name__} object":
            return _encodable(text)
    for name in _naming_fields(model):
        with suppress(Exception):  # A reference may lead nowhere.
            if (value := getattr(document, name)) not in (None, ""):
                return _encodable(str(value))
    return f"{model.__name__} {id_text(document) or document.pk}"


def id_text(document: Any) -> str:
    """Return what stands for a document in an address. A compound or binary key has nothing."""
    stored = type(document).id.to_mongo(document.pk)
    return "" if isinstance(stored, Mapping | list | bytes) else str(stored)


def with_id(model: Any, text: str) -> Doc:
    """Match the document that an address names, if the text can be a primary key at all."""
    ids = []
    with suppress(ValidationError, ValueError, TypeError, ArithmeticError):
        stored = model.id.prepare_query_value(None, model.id.to_python(text))
        if not isinstance(stored, int) or stored.bit_length() < 64:
            ids.append(stored)
    return {"_id": {"$in": ids}}


def other_names(document: Any) -> list[str]:
    """Return the text of the fields that can be a label. A search of others would disclose them."""
    model: Any = type(document)
    texts = [
        name for name in _naming_fields(model) if isinstance(getattr(model, name), StringField)
    ]
    return [str(getattr(document, name) or "") for name in texts]


@cache
def _naming_fields(model: Any) -> list[str]:
    """Return the unique fields, with text first, and then those with a usual name."""
    members = {name: getattr_static(model, name, None) for name in dir(model)}
    fields = {f.name: f for f in members.values() if isinstance(f, BaseField)}
    unique = [
        field
        for field in sorted(fields.values(), key=lambda field: field.creation_counter)
        if (field.unique or field.primary_key) and not _SECRET.search(field.name)
    ]
    texts = [field.name for field in unique if isinstance(field, StringField)]
    usual = [name for name in _USUAL_NAMES if name in fields]
    return [*texts, *usual, *(field.name for field in unique)]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
