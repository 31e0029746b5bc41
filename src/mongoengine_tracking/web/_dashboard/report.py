"""A `Report` is one tracker, narrowed to the document, keys and dates that an address names.

The report only works out what to read. `overview` and `rankings` do the reading. The second half of
the module says how a document is named: by its *label* on a page, and by its id in an address.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from inspect import getattr_static

from mongoengine import Document, QuerySet, StringField, ValidationError
from mongoengine.base import BaseField
from werkzeug.exceptions import NotFound

from ..._api.options import AppDefined, TrackerDeclaration
from ..._api.read import Read
from ..._kinds.counter import Counter
from ..._kinds.unique import Unique
from ..._mongoengine.schema import schema_of
from ..._mongoengine.selecting import narrowed
from ..._storage.encoding.request import Request
from ..._storage.values.bson_values import Doc
from ..._time.settings import zone_in_force
from .._website import Website
from .address import (
    ALL_TIME,
    DOCUMENT_RANKING,
    MONTH_PRESETS,
    Address,
    Period,
    parse_period,
    parse_zone,
)
from .sources import Panel
from .wording import zone_name

# The values of `Address.show`. A goal's name follows the prefix.
VIEWS, VISITORS, GOAL_PREFIX = "views", "visitors", "goal-"


class Report:
    """The tracker of one panel, narrowed to what an address names.

    Attributes:
        kind: The tracker's kind.
        shown: For a website, the tracker's name as in `Address.show`. Otherwise "".
        shown_beside: For a website, the tracker whose figures a ranking adds. Otherwise "".
        caption: For a website, what the page calls the tracker. Otherwise "".
        has_totals: Whether the tracker stores totals, which make an all-time figure cheap.
        queryset: The documents that the report covers, or `None` for a rollup.
        document: The open document, or `None`.
        label: The open document's label, or `None`.
        period: The report's dates, in the tracker's own zone and months.
        notes: Sentences that say how the report's calendar differs from the page's.

    Raises:
        NotFound: The address names a document outside the scope, or an unknown aggregate.
    """

    def __init__(self, panel: Panel, address: Address) -> None:
        self.panel = panel
        self.address = address
        # A website's panel shows one of its trackers, and a second tracker beside each key.
        self.caption = self.shown = self.shown_beside = ""
        if isinstance(panel.source, Website):
            self.shown = address.show or VIEWS
            self.shown_beside = VIEWS if self.shown == VISITORS else VISITORS
            self.caption = self.shown.removeprefix(GOAL_PREFIX)
            tracker: AppDefined = _website_tracker(panel.source, self.shown)
        else:
            tracker = getattr(panel.source, panel.tracker)
        self._declaration: TrackerDeclaration = tracker._declaration
        self.kind = self._declaration.kind
        self.has_totals = (
            bool(self._declaration.fmt.codecs) and self._declaration.fmt.codec.has_totals
        )

        # `_scope_reader` covers all that the request may see, and `_reader` only what is open.
        self._scope_reader = self._reader = tracker
        self.queryset: QuerySet | None = None
        self.document: Document | None = None
        if isinstance(panel.source, type):
            in_scope = panel.source.objects if panel.queryset is None else panel.queryset
            # Documents are loaded only for their labels, so they need not bring all their days.
            queryset = in_scope.with_tracking(days=1)
            self._scope_reader = self._reader = tracker.across(queryset)
            if address.id:
                queryset = narrowed(queryset, _id_filter(panel.source, address.id))
                self.document = queryset.first()
                self._reader = tracker.across(queryset)
            self.queryset = queryset
        if address.id and self.document is None:
            raise NotFound("There is no such document. It may have been deleted.")
        self.label = None if self.document is None else document_label(self.document)

        self._schema = schema_of(self.read().source.model)
        for index, (aggregate, key) in enumerate(address.open_keys):
            if aggregate not in self._aggregates_within(address.open_keys[:index]):
                raise NotFound(f"{panel.name} has no such breakdown.")
            self._reader = getattr(self._reader, aggregate)(key)

        self.period, self.notes = self._period_and_notes()

    def read(self, aggregate: str | None = None) -> Read:
        """Return the `Read` of what is open. With `aggregate`, it is broken down by those keys."""
        reader = self._reader if aggregate is None else getattr(self._reader, aggregate)
        read: Read = reader._read
        return read

    def showing(self, shown: str) -> "Report":
        """Return the report of another of a website's trackers, for the same keys and dates."""
        return Report(self.panel, replace(self.address, show=shown))

    @property
    def ranking_names(self) -> list[str]:
        """The rankings that the report has: its documents first, and then its aggregates."""
        aggregates = self._aggregates_within(self.address.open_keys)
        if self.queryset is not None and self.document is None:
            return [DOCUMENT_RANKING, *aggregates]
        return aggregates

    def unused_aggregate(self) -> str | None:
        """Return an open key's aggregate if this tracker has never been counted by it."""
        request = Request(totals=[self.period.comparison.current])
        for aggregate, _ in self.address.open_keys:
            # With `with_empty`, a key answers even if all of its counts are outside the range.
            every_key: Read = getattr(self._scope_reader, aggregate)._read._replace(with_empty=True)
            if next(iter(every_key.find(request)), None) is None:
                return aggregate
        return None

    def _aggregates_within(self, open_keys: Sequence[tuple[str, str]]) -> list[str]:
        """Return the aggregates that can break the open keys down further."""
        if not open_keys:
            return list(self._schema.aggregates)
        if len(open_keys) == 1:
            aggregate, _ = open_keys[0]
            return self._schema.crossed_with(aggregate)
        return []  # Counts are stored for pairs of keys, but not for three.

    def _period_and_notes(self) -> tuple[Period, list[str]]:
        """Return the period in the calendar of the tracker or of the open document, with notes."""
        # `month_start` is `None` if each document has its own, and no document is open.
        if self.document is None:
            declared_zone = self._declaration.zone
            month_start = self.read().source.month_start()
        else:
            source = getattr(self.document, self.panel.tracker)._read.source
            declared_zone = source.declared_zone()
            month_start = source.month_start()
        chosen_zone = parse_zone(self.address.zone)
        zone = chosen_zone or declared_zone or zone_in_force()

        period = parse_period(self.address, zone, month_start or 1)
        if period.preset == ALL_TIME:
            first_counted = self._reader.in_zone(zone.info).first_date
            if first_counted is not None:
                period = parse_period(self.address, zone, month_start or 1, first_counted.date())
        period = replace(period, comparison=self.kind.fit_comparison(period.comparison, zone))

        notes = []
        if chosen_zone is None and zone_name(zone) != zone_name(zone_in_force()):
            notes.append(f"{period.heading}, this tracker's own zone")
        if period.preset in MONTH_PRESETS or period.by == "month":
            if month_start is None:
                notes.append("By the calendar month. Open a document to see its own month.")
            elif month_start != 1:
                notes.append(f"{period.heading}, in months that start on day {month_start}")
        return period, notes


def _website_tracker(site: Website, shown: str) -> Counter | Unique:
    if shown == VIEWS:
        return site.views
    if shown == VISITORS:
        return site.visitors
    goal = shown.removeprefix(GOAL_PREFIX)
    if goal == shown or goal not in site.goals:
        raise NotFound(f"{site.domain} has no such goal.")
    return site.goal(goal)


# Naming documents

_USUAL_LABEL_FIELDS = ("name", "title", "slug", "url", "path", "label", "username", "email")
# A unique field or a primary key with a name like these is never shown or searched.
_SECRET = re.compile(
    "password|passcode|secret|credential|token|hash(?!tag)|api_?key|(^|_)key$", re.IGNORECASE
)


def document_label(document: Document) -> str:
    """Return a document's `__str__`, or else a field that names it, or else its class and id."""
    model: type = type(document)
    with suppress(Exception):  # `__str__` is the application's code, and may raise anything.
        text = str(document)
        # MongoEngine's default text is the same for every document.
        if text.strip() and text != f"{model.__name__} object":
            return _encodable(text)
    for name in _label_fields(model):
        with suppress(Exception):  # The field may refer to a document that was deleted.
            value = getattr(document, name)
            if value not in (None, ""):
                return _encodable(str(value))
    if _has_secret_id(document):
        return f"{model.__name__} (id hidden)"
    return f"{model.__name__} {id_text(document) or document.pk}"


def searchable_texts(document: Document) -> list[str]:
    """Return the values of the text fields that can be a label.

    No other field is searched, because a visitor could work out its value from what is found.
    """
    model: type = type(document)
    names = [name for name in _label_fields(model) if isinstance(getattr(model, name), StringField)]
    return [str(getattr(document, name) or "") for name in names]


def id_text(document: Document) -> str:
    """Return a document's id for an address, or "" if the id is compound, binary or secret."""
    if _has_secret_id(document):
        return ""
    stored = type(document).id.to_mongo(document.pk)
    return "" if isinstance(stored, Mapping | list | bytes) else str(stored)


def _has_secret_id(document: Document) -> bool:
    return _SECRET.search(type(document).id.name) is not None


def _id_filter(model: type[Document], text: str) -> Doc:
    """Return the filter for the id in an address. It matches nothing if the text is no valid id."""
    ids = []
    with suppress(ValidationError, ValueError, TypeError, ArithmeticError):
        stored = model.id.prepare_query_value(None, model.id.to_python(text))
        is_too_large_for_bson = isinstance(stored, int) and stored.bit_length() >= 64
        if not is_too_large_for_bson:
            ids.append(stored)
    return {"_id": {"$in": ids}}


@cache
def _label_fields(model: type[Document]) -> list[str]:
    """Return the names of the fields that can be a label, best first.

    The order is: unique text fields, fields with a usual name, and any other unique field.
    """
    # `getattr_static` runs no descriptor. `objects`, for one, would connect to the database.
    attributes = [getattr_static(model, name, None) for name in dir(model)]
    fields = {field.name: field for field in attributes if isinstance(field, BaseField)}
    unique_fields = [
        field
        for field in sorted(fields.values(), key=lambda field: field.creation_counter)
        if (field.unique or field.primary_key) and not _SECRET.search(field.name)
    ]
    return [
        *(field.name for field in unique_fields if isinstance(field, StringField)),
        *(name for name in _USUAL_LABEL_FIELDS if name in fields),
        *(field.name for field in unique_fields),
    ]


def _encodable(text: str) -> str:
    """Replace any lone surrogate, which a response could not encode as UTF-8."""
    return text.encode(errors="replace").decode()
